"""A large image takes one pass for each channel, with the same result."""

import threading

import numpy as np
import pytest
from support import assert_same, filmed, ignoring, noisy

import n2v
from n2v.model.keeping import as_applied
from n2v.observing.observation import Observation
from n2v.prediction.channels import passes_over
from n2v.prediction.suitability import fitting_stack
from n2v.prediction.tiles import CPU_MEMORY, plan_layout

pytestmark = ignoring("smallest tiles")
LITTLE = 2 * 10**6


def passes(model, image, axes, memory=LITTLE):
    stack = fitting_stack(model._model, Observation(n2v.Image(image, axes)))
    return passes_over(model._model, stack, memory, smooth=False, tta=False)


def test_each_channel_keeps_its_own_offset_mask_and_waves():
    image = np.stack([noisy((96, 520), seed=seed)[0] for seed in range(3)]).astype(np.float64)
    image[0] += 1e9
    image[1, 20:30, 40:90] = np.nan
    image[2] += 30 * np.cos(np.arange(520) * 2 * np.pi / 3.3)
    mask = np.ones(image.shape, bool)
    mask[2, :, :24] = False
    model = n2v.train(image, axes="CYX", time=0)
    assert len(passes(model, image, "CYX")) == 3
    whole, parted = (model.predict(image, axes="CYX", mask=mask, dtype="float64", memory=own) for own in (None, LITTLE))
    np.testing.assert_allclose(parted, whole, rtol=0, atol=0.01)


def test_waves_in_one_channel_do_not_change_how_a_gap_in_another_is_filled():
    image = np.float32(np.random.default_rng(0).poisson(np.linspace(20, 320, 520), (2, 96, 520)))
    image[0, :, 150:400] = np.nan
    image[1] += 30 * np.cos(np.arange(520) * 2 * np.pi / 3.3)
    model = n2v.train(image, axes="CYX", time=0)
    whole, parted = (model.predict(image, axes="CYX", memory=own) for own in (None, LITTLE))
    np.testing.assert_allclose(parted, whole, rtol=0, atol=0.01)


@pytest.mark.parametrize("trained_on", [None, [1, 3]])
def test_channels_that_pass_through_are_written(trained_on, tmp_path):
    image = noisy((5, 64, 520), "CYX")[0]
    model = n2v.train(image, axes="CYX", time=0, only_channels=trained_on)
    assert len(passes(model, image, "CYX")) == len(trained_on or image)
    model.predict(image, axes="CYX", only_channels=[1, 3], memory=LITTLE, out=tmp_path / "a.ome.tif")
    result = np.asarray(n2v.read(tmp_path / "a.ome.tif"))
    assert np.array_equal(result[::2], image[::2])
    assert_same(result, model.predict(image, axes="CYX", only_channels=[1, 3]))


def test_the_channels_of_a_movie_follow_one_track():
    """The second is too dim to be followed by itself, and only the first bleaches."""
    bright = filmed([(0, frame) for frame in range(8)])[0]
    dim = 0.01 * bright + np.random.default_rng(0).normal(0, 8, bright.shape)
    movie = np.stack([bright * 0.99 ** np.arange(8)[:, None, None], dim], axis=1).astype(np.float32)
    model = n2v.train(movie, axes="TCYX", time=0)
    assert model._model.graph.context.means
    assert len(passes(model, movie, "TCYX")) == 2
    assert_same(model.predict(movie, axes="TCYX", memory=LITTLE), model.predict(movie, axes="TCYX"))


def test_a_volume_is_resumed_in_its_second_channel(tmp_path):
    pytest.importorskip("zarr")
    image = noisy((2, 5, 32, 400), "CZYX")[0]
    model = n2v.train(image, axes="CZYX", time=0)
    assert len(passes(model, image, "CZYX")) == 2
    options = {"axes": "CZYX", "memory": LITTLE, "out": tmp_path / "a.ome.zarr", "resume": True}
    cancel, fractions = threading.Event(), []
    with pytest.raises(n2v.CancelledError):
        model.predict(image, **options, cancel=cancel, progress=lambda event: event.fraction > 0.6 and cancel.set())
    model.predict(image, **options, progress=lambda event: fractions.append(event.fraction))
    assert fractions == sorted(fractions)
    assert (fractions[0] > 0.5, fractions[-1]) == (True, 1)
    assert_same(np.asarray(n2v.read(tmp_path / "a.ome.zarr")), model.predict(image, axes="CZYX"))


def test_ten_channels_of_a_wide_volume_have_the_tiles_of_one():
    layouts = []
    for channels in (1, 10):
        model = n2v.train(noisy((channels, 4, 32, 32), "CZYX")[0], axes="CZYX", time=0)
        own = passes(model, np.broadcast_to(np.uint8(0), (channels, 100, 2048, 2048)), "CZYX", None)[0]
        layouts.append(plan_layout(as_applied(own.model, smooth=False), own.stack, in_slabs=True))
        assert layouts[-1] == plan_layout(as_applied(own.model, smooth=False), own.stack, CPU_MEMORY, in_slabs=True)
    assert layouts[0] == layouts[1]
