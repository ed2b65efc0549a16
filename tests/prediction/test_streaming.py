"""The prediction loop: axes, views, outputs and cancelling."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from support import assert_same, noisy, untrained

import n2v
from n2v.imaging.precision import convert


@pytest.mark.parametrize("axes", ["TCZYX", "XYZCT", "CYTXZ"])
def test_any_axis_order_in_and_the_same_out(axes):
    model, image = untrained(rank=3, channels=2, depth=1), noisy((3, 2, 8, 24, 20), "TCZYX")[0]
    expected = np.stack([model.predict(frame, axes="CZYX") for frame in image])
    order = ["TCZYX".index(axis) for axis in axes]
    assert_same(model.predict(image.transpose(order), axes=axes), expected.transpose(order))


def test_tta_does_not_turn_line_noise():
    model, image = untrained(), noisy((32, 32))[0]
    assert_same(model.predict(image.T, tta=True).T, model.predict(image, tta=True))
    lines = n2v.Denoiser(replace(model._model, footprints=(np.ones((1, 3), bool),)))
    flips = [np.flip(model.predict(np.flip(image, axes)), axes) for axes in ((), 0, 1, (0, 1))]
    assert_same(lines.predict(image, tta=True), np.mean(flips, axis=0))


def test_integers_are_rounded_and_clipped_and_never_wrap(model):
    assert convert(np.float32([-3, 0.4, 1.6, 7e4]), np.dtype("u2"))[0].tolist() == [0, 0, 2, 65535]
    assert convert(np.float32([-3, 1e30]), np.dtype("u8"))[0][1] > 2**63
    image = noisy((64, 64))[0]
    expected = model.predict(image).round()
    with pytest.warns(n2v.N2VWarning, match=f"{(expected > 127).sum():,} pixels .* clipped"):
        assert np.array_equal(model.predict(image, dtype="int8"), expected.clip(max=127))


def test_out_takes_a_memmap_but_never_the_input(model, tmp_path):
    source, out = (np.lib.format.open_memmap(tmp_path / name, "w+", "f4", (3, 64, 64)) for name in "ab")
    source[:] = image = noisy(source.shape, "SYX")[0]
    assert model.predict(source, axes="SYX", out=out) is out
    assert_same(out, model.predict(image, axes="SYX"))
    with pytest.raises(n2v.InputError, match="must not be the input"):
        model.predict(source, axes="SYX", out=source[:])


def test_cancelling_is_noticed_while_the_last_batch_runs(model):
    cancel = threading.Event()

    def cancel_before_the_last(event):
        if event.fraction > 0.6:
            cancel.set()

    with pytest.raises(n2v.CancelledError):
        model.predict(noisy((12, 256, 256), "SYX")[0], axes="SYX", cancel=cancel, progress=cancel_before_the_last)


def test_prediction_goes_on_once_python_refuses_work_for_threads(model, monkeypatch):
    image = noisy((64, 64))[0]
    expected = model.predict(image)
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)  # as after the main thread has ended
    assert_same(model.predict(image), expected)


def test_cancelling_leaves_no_file(model, tmp_path):
    cancel = threading.Event()
    with pytest.raises(n2v.CancelledError):
        model.predict(
            noisy((600, 600))[0], out=tmp_path / "a.tif", memory="99MB", cancel=cancel, progress=lambda _: cancel.set()
        )
    assert not list(tmp_path.iterdir())
