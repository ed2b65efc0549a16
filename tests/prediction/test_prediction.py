import threading
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, ignoring, need, noisy, untrained

import n2v
from n2v.imaging.precision import convert
from n2v.observing.observation import observe
from n2v.prediction.predictor import Predictor
from n2v.prediction.suitability import fitting_stack
from n2v.prediction.tiles import Axis, padding, plan_layout


@given(st.integers(1, 400), st.sampled_from([1, 2, 4, 16]), st.integers(0, 60), st.integers(1, 12))
def test_tiles_cover_an_axis_once_and_see_their_whole_halo(size, multiple, halo, parts):
    axis, (before, after) = Axis(size, multiple, halo, parts), padding(size, multiple)
    padded, written = np.pad(np.arange(size), (before, after), mode="reflect"), []
    for index in range(axis.count):
        read, gather, crop, write = axis.tile(index)
        seen = np.arange(size)[read] if gather is None else np.arange(size)[read][gather]
        start = write.start + before - crop.start
        assert start % multiple == axis.length % multiple == 0
        assert np.array_equal(seen, padded[start : start + axis.length])
        assert crop.start >= halo or start == 0
        assert axis.length - crop.stop >= halo or start + axis.length == len(padded)
        written += seen[crop].tolist()
    assert written == list(range(size))


def whole(model, image, tta=False):
    pads = [padding(n, m) for n, m in zip(image.shape, model._model.graph.multiple, strict=True)]
    result = Predictor.on("cpu", model._model)(np.pad(image, pads, mode="reflect")[None, ..., None], tta)[0, ..., 0]
    return result[tuple(slice(p, p + n) for (p, _), n in zip(pads, image.shape, strict=True))]


@pytest.mark.parametrize(
    ("method", "settings", "shape", "tta"),
    [
        ("auto", {}, (301, 417), True),
        ("auto", {"restore": (7,)}, (301, 417), False),
        ("n2v", {"kernel": 5}, (301, 417), False),
        ("n2v2", {"depth": 3}, (301, 417), False),
        ("auto", {"depth": 4}, (301, 417), False),
        ("n2v", {"depth": 5, "width": 2}, (301, 1217), False),
        ("auto", {"depth": 6}, (301, 1817), False),
        ("auto", {}, (41, 67, 93), False),
        ("n2v2", {"depth": 1}, (9, 231, 21), True),
    ],
)
@ignoring("smallest tiles need")  # the deep networks
def test_tiled_equals_whole(method, settings, shape, tta):
    model, axes, events = untrained(method, len(shape), **settings), "ZYX"[-len(shape) :], []
    image = noisy(shape, axes)[0]
    tiled = model.predict(image, axes=axes, memory="12MB", tta=tta, progress=events.append)
    assert events[-1].step > 2
    assert_same(tiled, whole(model, image, tta))


@pytest.mark.parametrize("shape", [(67, 93), (5, 7), (1, 1), (9, 33, 47), (2, 5, 3)])
@ignoring("far from the training")
def test_any_size(model, model3d, shape):
    result = (model if len(shape) == 2 else model3d).predict(np.full(shape, 150, "u1"), axes="ZYX"[-len(shape) :])
    assert (result.shape, result.dtype) == (shape, np.float32)
    assert result == pytest.approx(150, abs=15)


@pytest.mark.parametrize("axes", ["TCZYX", "XYZCT", "CYTXZ"])
def test_any_axis_order_in_and_the_same_out(axes):
    model, image = untrained(rank=3, channels=2, depth=1), noisy((3, 2, 8, 24, 20), "TCZYX")[0]
    expected = np.stack([model.predict(frame, axes="CZYX") for frame in image])
    order = ["TCZYX".index(axis) for axis in axes]
    assert_same(model.predict(image.transpose(order), axes=axes), expected.transpose(order))


def test_a_2d_model_takes_stacks_plane_by_plane(model):
    stack = noisy((10, 64, 64), "SYX")[0]
    assert_same(model.predict(stack, axes="ZYX")[7], model.predict(stack[7]))
    with pytest.warns(n2v.N2VWarning, match="axes='ZYX'"):
        assert_same(model.predict(stack), model.predict(stack, axes="TYX"))


def test_a_3d_model_takes_one_plane_and_says_so(model3d):
    with pytest.warns(n2v.N2VWarning, match="model is 3D"):
        result = model3d.predict(image := noisy((40, 40))[0])
    assert_same(result, model3d.predict(np.stack([image] * 3), axes="ZYX")[1])


def test_tta_does_not_turn_line_noise():
    model, image = untrained(), noisy((32, 32))[0]
    assert_same(model.predict(image.T, tta=True).T, model.predict(image, tta=True))
    lines = n2v.Denoiser(replace(model._model, footprints=(np.ones((1, 3), bool),)))
    flips = [np.flip(model.predict(np.flip(image, axes)), axes) for axes in ((), 0, 1, (0, 1))]
    assert_same(lines.predict(image, tta=True), np.mean(flips, axis=0))


def test_alpha_passes_through_and_a_mismatch_names_both_counts(model_rgb):
    image = noisy((40, 40, 4), "YXC")[0].clip(0, 255).astype("u1")
    with pytest.warns(n2v.N2VWarning, match="transparency"):
        result = model_rgb.predict(image, axes="YXC")
    assert np.array_equal(result[..., 3], image[..., 3])
    assert_same(result[..., :3], model_rgb.predict(image[..., :3], axes="YXC"))
    with pytest.raises(n2v.InputError, match=r"has 2 channel.*trained on 3"):
        model_rgb.predict(image[..., :2], axes="YXC")


@pytest.fixture(scope="module")
def papers_model():
    return n2v.train(noisy((128, 128))[0], method="n2v", steps=1, config=n2v.Config(width=4), progress=False)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (noisy((128, 128))[0] * 20 / 150, "intensities .* far from the training"),
        (noisy((128, 128))[0] - 130, "intensities .* far from the training"),
        (noisy((128, 128))[0] * 256, "intensities .* far from the training"),
        (noisy((128, 128), sigma=45)[0], "noise .* far from the training"),
    ],
)
def test_unlike_images_get_a_warning_unless_brightness_makes_no_difference(model, papers_model, image, message):
    with pytest.warns(n2v.N2VWarning, match=message):
        papers_model.predict(image)
    model.predict(image)


def test_like_images_get_none(model):
    with warnings.catch_warnings():
        warnings.simplefilter("error", n2v.N2VWarning)
        assert model.predict(noisy((200, 100), seed=5)[0]).shape == (200, 100)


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


COUNTS = np.random.default_rng(0).poisson(noisy((96, 96))[1] / 5)
OFFSETS = [("u4", 4_000_000_000), ("i4", -2_000_000_123), ("i8", 10**12 + 345), ("f8", -1e9 - 0.5), ("f4", 10**7)]


def raised(pixels, dtype, offset):
    return pixels.astype(dtype) + np.dtype(dtype).type(offset)


@pytest.mark.parametrize(("dtype", "offset"), OFFSETS)
def test_an_offset_changes_nothing_but_the_level(model, dtype, offset):
    counts = COUNTS.copy()
    counts[40, 40] = 3000  # a hot pixel
    image = raised(counts, dtype, offset)
    image[:, :30] = counts[:, :30] = 0  # padding
    with pytest.warns(n2v.N2VWarning, match="hot"):
        found, expected = (model.predict(pixels, dtype="f8") for pixels in (image, counts))
    assert not found[:, :30].any()
    assert np.abs(found[:, 30:] - offset - expected[:, 30:]).max() < 0.02  # of a noise of 5.5

    noise, plain_noise = (n2v.inspect(pixels).noise[0] for pixels in (image, counts))
    assert (noise.mean - offset, noise.sigma) == pytest.approx((plain_noise.mean, plain_noise.sigma), rel=1e-3)
    assert n2v.check(image, found).measures[0] == pytest.approx(n2v.check(counts, expected).measures[0], abs=0.01)


def test_the_response_is_that_without_the_offset(model):
    found, expected = (model.response(pixels).spots for pixels in (raised(COUNTS, *OFFSETS[0]), COUNTS))
    assert [spot["kept"] for spot in found] == pytest.approx([spot["kept"] for spot in expected], abs=0.01)


@ignoring("far from the training", "Unlike n2v")
@pytest.mark.parametrize("method", ["auto", "n2v"])
def test_training_under_an_offset_learns_the_same(method, tmp_path):
    options = {"method": method, "steps": 2, "seed": 0, "config": n2v.Config(width=4, depth=1), "progress": False}
    counts = [COUNTS + 960, COUNTS + 990]  # whose own offsets are rounded differently
    expected = n2v.train(counts, **options).predict(counts[1])
    images = [raised(pixels, "u4", 4_000_000_000) for pixels in counts]
    n2v.train(images, **options).save(tmp_path / "a.n2v")
    found = n2v.load(tmp_path / "a.n2v").predict(images[1], dtype="f8")
    assert np.abs(found - 4e9 - expected).max() < 0.05


@ignoring("far from the training", "Unlike n2v")
def test_an_export_takes_raw_pixels_with_their_offset(tmp_path):
    image = raised(COUNTS, "f4", 200_000)
    model = n2v.train(image, method="n2v", steps=1, config=n2v.Config(width=4, depth=1), progress=False)
    model.export(tmp_path / "a.onnx")
    session = need("onnxruntime").InferenceSession(tmp_path / "a.onnx")
    assert np.abs(session.run(None, {"noisy": image[None, ..., None]})[0].squeeze() - model.predict(image)).max() < 0.05


@pytest.mark.parametrize(("dtype", "offset"), [("i8", -(2**62) + 7), ("u8", 2**63 + 2**62)])
def test_an_offset_beyond_float64_is_kept_in_the_images_own_type(model, dtype, offset):
    image = raised(COUNTS, dtype, offset)
    found = model.predict(image, dtype="same") - image.dtype.type(offset)
    assert np.abs(found - model.predict(COUNTS)).max() < 0.52
    with pytest.raises(n2v.InputError, match="dtype='same'"):
        model.predict(image, dtype="f8")


@pytest.mark.parametrize("settings", [{}, {"means": True}])
def test_a_dask_array_has_its_offset_taken_off_too(settings):
    da = need("dask.array")
    model, counts = untrained(depth=1, **settings), np.stack([COUNTS, COUNTS.T])
    found = model.predict(da.from_array(raised(counts, "u4", 10**7), chunks=48), axes="TYX").compute()
    assert np.abs(found.astype("f8") - 1e7 - model.predict(counts, axes="TYX")).max() < 0.52
    with pytest.raises(n2v.InputError, match="offset"):
        model.predict(da.from_array(raised(counts, *OFFSETS[0])), axes="TYX").compute()


def test_a_type_that_cannot_hold_the_offset_is_refused_before_any_work(model, cli):
    image = raised(COUNTS, *OFFSETS[0])
    beside = n2v.Image(np.stack([COUNTS.astype("u4"), image]), "CYX")
    for action in (
        lambda: model.predict(image),
        lambda: model.predict(image, dtype="u2"),
        lambda: model.predict(beside, only_channels=[0]),
        lambda: n2v.denoise(image, time="1h"),
    ):
        with pytest.raises(n2v.InputError, match=r"around 4e\+09\. Under that offset.*dtype='float64'"):
            action()
    n2v.write("a.tif", image)
    assert "Under that offset" in cli("denoise", "a.tif", "-o", "b.tif", "--time", "1h")[2]
    assert n2v.denoise(image, time=0, dtype="same", progress=False).std() < 0.9 * image.std()


def test_planes_with_offsets_far_apart_are_refused(model):
    planes = np.stack([raised(COUNTS, "u4", offset) for offset in (0, 4 * 10**9)])
    with pytest.raises(n2v.InputError, match="not one offset"):
        model.predict(planes, axes="SYX", dtype="f8")


def test_large_values_are_fine_where_float32_holds_their_detail():
    image, truth = (x.astype("f8") for x in noisy((64, 64)))
    saturated = image.astype("u4")
    saturated[3, 3] = 2**32 - 1
    marked = np.random.default_rng(0).poisson(0.01, (64, 256)).astype("u4")  # as X-ray detectors mark gaps and faults
    marked[:, 100:110] = marked[::9, 200] = 2**32 - 1
    marked[5, 110] = 2**32 - 2
    spot = 100 + 50 * np.exp(-np.square(np.indices((64, 64)) - 32).sum(axis=0) / 8)
    for pixels in ((image * 1e7).astype("u4"), image + 1e6, truth / 3, saturated, marked, spot):
        assert n2v.inspect(pixels).shape == list(pixels.shape)
        with warnings.catch_warnings(action="ignore"):
            assert untrained(depth=1).predict(pixels).dtype == np.float32


def test_signal_in_a_channel_that_was_constant_gets_a_warning():
    image = np.stack([noisy((600, 600))[0], np.zeros((600, 600), "f4")])
    model = n2v.train(image[:, :128, :128], axes="CYX", steps=1, config=n2v.Config(width=4), progress=False)
    model.predict(image, axes="CYX")
    image[1, 599, 599] = 50
    with pytest.warns(n2v.N2VWarning, match="channel 1: it was constant") as caught:
        assert np.array_equal(model.predict(image, axes="CYX")[1], image[1])
    assert len(caught) == 1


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


def test_a_large_volume_gets_tiles_that_waste_little_on_overlap():
    """Half the memory would double the work."""
    model = untrained(rank=3, width=16)._model
    volume = n2v.Image(np.broadcast_to(np.float32(0), (48, 1024, 1024)), "ZYX")
    tiling = plan_layout(model, fitting_stack(model, observe(volume))).tiling
    assert tiling.axes[0].count == 1
    assert len(tiling) * tiling.pixels < 4.5 * 48 * 1024 * 1024


def test_cancelling_leaves_no_file(model, tmp_path):
    cancel = threading.Event()
    with pytest.raises(n2v.CancelledError):
        model.predict(
            noisy((400, 400))[0], out=tmp_path / "a.tif", memory="10MB", cancel=cancel, progress=lambda _: cancel.set()
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "shape", "axes"),
    [
        ({}, (2203, 2101), "YX"),
        ({"rank": 3, "channels": 2}, (2, 9, 2, 33, 30), "TZCYX"),
        ({"time_context": 1}, (21, 17, 18), "TYX"),
    ],
)
def test_dask_in_gives_lazy_dask_out(settings, shape, axes):
    da, reads = need("dask.array"), []
    model, image = untrained("n2v2", **settings), noisy(shape, axes)[0]
    source = da.from_array(image, chunks=[max(1, n // 3) for n in shape])
    result = model.predict(source.map_blocks(lambda x: reads.append(1) or x, meta=source._meta), axes=axes)
    assert isinstance(result, da.Array)
    assert not reads
    assert_same(result.compute(), model.predict(image, axes=axes))


def test_an_absurd_memory_gets_the_usual_tiles_and_a_small_one_is_kept():
    model = untrained()._model
    stack = fitting_stack(model, observe(n2v.Image(np.zeros((900, 900)), "YX")))
    usual = plan_layout(model, stack)
    with pytest.warns(n2v.N2VWarning, match="4 bytes.*'4GB'"):
        assert plan_layout(model, stack, 4) == usual
    assert plan_layout(model, stack, 4 * 10**6).tiling.pixels < usual.tiling.pixels / 4
