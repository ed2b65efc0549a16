"""Masking, patches and batches. No network runs here."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from support import noisy

import n2v
from n2v.imaging.movies.context import TimeContext
from n2v.imaging.stack import Stack
from n2v.imaging.symmetry import symmetries
from n2v.model.normalisation import Normalisation
from n2v.observing.corrected_stack import CorrectedStack
from n2v.observing.observation import Observation
from n2v.recipe.request import Budget, Request
from n2v.training.blindspot import movies
from n2v.training.blindspot.batches import Batches, Feed
from n2v.training.blindspot.masking import Masking, Patch, choose_spots, cover, filtered, hide, reliability
from n2v.training.blindspot.patches import Patches
from n2v.training.plan import plan_request

PLAIN = Normalisation((0.0,), (1.0,))
POINT = np.ones((1, 1), bool)


def rng(seed=0):
    return np.random.default_rng(seed)


@st.composite
def footprints(draw):
    shape = draw(st.lists(st.sampled_from([1, 3, 5]), min_size=2, max_size=3))
    footprint = draw(arrays(bool, shape))
    footprint[tuple(n // 2 for n in shape)] = True
    return footprint


@given(
    footprints(),
    st.sampled_from(["gaussian", "neighbour", "mean", "median"]),
    st.floats(0.001, 0.5),
    st.integers(1, 3),
    st.data(),
)
def test_no_hidden_value_reaches_the_input(footprint, replacement, fraction, radius, data):
    shape = (2, *(data.draw(st.integers(1, 12)) for _ in footprint.shape))
    patches = rng().standard_normal(shape, np.float32)
    spots = choose_spots(np.ones(shape, bool), fraction, rng())
    hidden = np.zeros(shape, bool)
    for sample, *spot in np.argwhere(spots):
        for place in np.argwhere(footprint) - np.array(footprint.shape) // 2 + spot:
            if (place >= 0).all() and (place < shape[1:]).all():
                hidden[(sample, *place)] = True
    assert np.array_equal(cover(spots, footprint), hidden)
    first, second = (
        hide(x, spots, footprint, replacement, rng(1), radius) for x in (patches, patches + np.float32(1e6) * hidden)
    )
    assert np.array_equal(first, second, equal_nan=True)
    assert np.array_equal(first[~hidden], patches[~hidden])


@pytest.mark.parametrize(("replacement", "expected"), [("mean", 17.0), ("median", 5.0)])
def test_replacement_values(replacement, expected):
    patch = np.float32([[[1, 2, 3], [4, -50, 6], [7, 8, 105]]])
    assert hide(patch, patch < 0, POINT, replacement, rng(), 1)[0, 1, 1] == expected


def test_every_neighbour_is_drawn():
    patch = np.float32([[[1, 2, 3], [4, -50, 6], [7, 8, 9]]]).repeat(200, axis=0)
    assert set(hide(patch, patch < 0, POINT, "neighbour", rng(), 1)[:, 1, 1]) == {1, 2, 3, 4, 6, 7, 8, 9}


@pytest.mark.parametrize("shape", [(64, 64), (8, 32, 16)])
@pytest.mark.parametrize("fraction", [0.00198, 0.2])
def test_density_is_as_asked(shape, fraction):
    assert choose_spots(np.ones((200, *shape), bool), fraction, rng()).mean() == pytest.approx(fraction, rel=0.02)


def test_every_patch_has_a_blind_spot():
    assert choose_spots(np.ones((20, 2, 4, 4), bool), 1e-6, rng()).reshape(20, -1).any(axis=1).all()


def test_only_symmetries_that_keep_the_footprint():
    assert len(symmetries([POINT])) == 8
    assert len(symmetries([np.ones((1, 1, 1), bool)])) == 16
    assert not any(symmetry.transpose for symmetry in symmetries([np.ones((1, 5), bool)]))
    assert len(symmetries([np.eye(3, dtype=bool)])) == 4
    volume = rng().random((2, 3, 4, 1))
    for symmetry in symmetries([np.ones((1, 1, 1), bool)]):
        assert len(symmetry.apply(volume)) == 2
        assert np.array_equal(symmetry.undo(symmetry.apply(volume)), volume)


def numbered_batches(footprint):
    stack = Stack(n2v.Image(np.arange(128.0 * 128).reshape(128, 128), "YX"))
    masking = Masking(footprints=[footprint], fractions=[0.1], joint=True, replacement="mean", radius=1)
    return Batches(Patches([stack], PLAIN, (32, 32), 0, hold_out=0.1), masking, 4)


def test_validation_targets_are_fixed_and_never_trained_on():
    batches = numbered_batches(POINT)
    held = [batch.target[batch.weights > 0] for batch in batches.validation((32, 32), 32)]
    trained = np.concatenate([(batch := batches(step)).target[batch.weights > 0] for step in range(200)])
    assert len(np.concatenate(held)) > 500
    assert not np.isin(np.concatenate(held), trained).any()
    assert np.array_equal(batches.validation((32, 32), 32)[0].inputs, batches.validation((32, 32), 32)[0].inputs)


def test_validation_uses_the_footprint():
    batch = numbered_batches(np.ones((1, 5), bool)).validation((32, 32), 8)[0]
    assert (batch.inputs != batch.target).sum() > 2.5 * (batch.weights > 0).sum()


def test_sampling_favours_content():
    image = rng().standard_normal((512, 512))
    image[100:124, 300:324] += 30 * rng(1).random((24, 24))
    patches, generator = Patches([Stack(n2v.Image(image, "YX"))], PLAIN, (32, 32), 0), rng()
    assert np.mean([patches.draw(0, generator)[0].max() > 10 for _ in range(300)]) > 0.15  # by chance: 0.012


def test_large_data_is_read_a_block_at_a_time(monkeypatch):
    class Huge:
        shape, dtype, pixels = (2000, 512, 512), np.dtype("u2"), 0

        def __getitem__(self, key):
            block = np.full([part.stop - part.start for part in key], key[0].start, "u2")
            self.pixels += block.size
            return block

    monkeypatch.setattr("n2v.training.blindspot.patches.POOL_BYTES", 2**21)
    data = Huge()
    patches = Patches([Stack(n2v.Image(data, "SYX"))], PLAIN, (64, 64), 0)
    assert data.pixels * 4 <= 2**21
    planes = {patches.draw(step, rng(step))[0][0, 0, 0] for step in range(0, 800, 4)}
    assert len(planes) > 30
    assert len(patches.pool.blocks) == 8


def test_normalisation_has_exact_statistics():
    images = [noisy((3, 40, 50, 2), "SYXC", seed=seed)[0] + 1e4 * seed for seed in (0, 1)]
    found = Normalisation.fit([Stack(n2v.Image(image, "SYXC")) for image in images])
    pixels = np.concatenate(images).reshape(-1, 2).astype(float)
    assert found.means == pytest.approx(pixels.mean(axis=0))
    assert found.stds == pytest.approx(pixels.std(axis=0))


@given(st.integers(2, 12), st.integers(1, 4), st.data())
def test_a_frame_is_never_its_own_context(frames, reach, data):
    frame = data.draw(st.integers(0, frames - 1))
    context = TimeContext(reach).neighbours(frame, range(frames))
    assert len(context) == 2 * reach
    assert all(0 <= t < frames and t != frame for t in context)


def test_time_runs_both_ways_and_channels_stay_apart(monkeypatch):
    monkeypatch.setattr("n2v.training.blindspot.movies.SHARE_OF_PATCHES", 0)
    movie = np.add.outer(10.0 * np.arange(9), [0, 1])[..., None, None] + np.zeros((8, 8))
    stack = Stack(n2v.Image(movie, "TCYX"), context=TimeContext(2))
    patches = Patches([stack], PLAIN, (8, 8), 0)
    masking = Masking(footprints=[POINT] * 2, fractions=[0.1] * 2, joint=True, replacement="gaussian")
    batch = Batches(patches, masking, 100)(0)
    seen = {tuple(x[0, 0, 2:]) for x, y in zip(batch.inputs, batch.target, strict=True) if y[0, 0, 0] == 40}
    assert seen == {(30, 31, 50, 51, 20, 21, 60, 61), (50, 51, 30, 31, 60, 61, 20, 21)}


def test_noisier_places_count_less():
    noise = np.random.default_rng(0).standard_normal((2, 256, 256, 1), "f4") * np.float32([2, 8]).reshape(2, 1, 1, 1)
    per_patch = reliability(noise + 100, noise, [2.0])  # each in units of its own noise
    assert np.median(per_patch, axis=(1, 2, 3)) == pytest.approx([1, 1 / 16], rel=0.1)
    both = np.concatenate(noise)[None]
    quiet, loud = np.median(reliability(both + 100, both, [2.0]).reshape(2, -1), axis=1)
    assert quiet / loud == pytest.approx(3, rel=0.1)  # not 4, because of the floor


@pytest.mark.parametrize("axis", [0, 1, 2, -2])
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_the_quick_filters_equal_scipys(mode, axis):
    x = np.random.default_rng(0).random((2, 9, 5, 3), "f4")
    expected = ndimage.correlate1d(x, [0.5, 1, -2, 1, 0.5], axis, mode=mode)
    np.testing.assert_allclose(filtered(x, [-2, 1, 0.5], axis, mirror=mode == "reflect"), expected, atol=1e-6)


@pytest.mark.parametrize("through_time", [(), (0,)])
def test_blind_spots_go_through_time_where_the_noise_repeats(through_time):
    pixels = np.random.default_rng(0).normal(size=(16, 16, 3)).astype("f4")
    masking = Masking(
        footprints=[np.ones((1, 1), bool)],
        fractions=[0.1],
        joint=True,
        replacement="gaussian",
        through_time=through_time,
    )
    batch = masking([Patch(pixels, np.ones((16, 16), bool))], np.random.default_rng(0))
    spots = batch.weights[0, ..., 0] > 0
    np.testing.assert_array_equal(batch.inputs[0, ..., 2] != pixels[..., 2], spots & bool(through_time))


def test_a_large_movie_is_trained_on_in_clips_that_fit_and_hold_the_specimen(monkeypatch):
    monkeypatch.setattr(movies, "MOST_VALUES", 3 * 10 * 96**2)
    movie = np.random.default_rng(0).normal(100, 1, (10, 384, 384))
    movie[:, 300:340, 10:50] += 100
    clips = movies.clips(
        [CorrectedStack(n2v.Image(np.float32(movie), "TYX"), context=TimeContext(means=True))], (64, 64)
    )
    assert [clip.shape for clip in clips] == [(96, 96)] * 3
    assert max(clip.read(0, np.s_[0:96, 0:96]).max() for clip in clips) > 150


def test_batches_are_the_same_for_any_number_of_threads(monkeypatch):
    monkeypatch.setattr("n2v.training.blindspot.patches.POOL_BYTES", 1)  # so that blocks come and go
    images = Observation(n2v.Image(noisy((8, 192, 192), "SYX")[0], "SYX"))
    batches = plan_request(Request(observations=[images], budget=Budget(steps=8), seed=0)).batches
    steps = [*range(12, 36), 3, 4]
    feed = Feed(batches, threads=3)
    fed = [feed(step).arrays for step in steps]
    feed.close()
    np.testing.assert_equal(fed, [batches(step).arrays for step in steps])
