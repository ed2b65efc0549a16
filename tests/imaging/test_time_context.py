"""What a network is shown of a movie. No network runs here."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import filmed, noisy

import n2v
from n2v.imaging.movies.context import FARTHEST, TimeContext
from n2v.imaging.movies.track import SEGMENT, SUBPIXELS, Track
from n2v.observing.corrected_stack import CorrectedStack
from n2v.observing.noise.blocks import channel_of
from n2v.observing.noise.repeats import frame_runs, repeated_share, show_one_scene

MEANS = TimeContext(means=True)


def stack_of(movie, context=MEANS, axes="TYX"):
    return CorrectedStack(n2v.Image(np.asarray(movie, "f4"), axes), context=context)


def followed(movie, frames=None):
    track = Track(len(movie), movie.shape[1:])
    track.follow(frames or range(len(movie)), lambda frame: movie[frame, ..., None])
    return track


@given(st.integers(0, 2000), st.booleans())
def test_the_bands_hold_each_other_frame_once(frame, causal):
    frames = sorted(other for band in TimeContext(means=True, causal=causal).bands(frame) for other in band)
    assert frames == [other for other in range(frames[0], frames[-1] + 1) if other != frame]
    assert 200 < frame - frames[0] <= FARTHEST
    assert frames[-1] == frame - 1 if causal else 200 < frames[-1] - frame <= FARTHEST


@pytest.mark.parametrize("length", [2, 7, 16, 45, 700])
def test_each_plane_is_the_mean_of_what_was_measured_in_its_frames(length):
    rng = np.random.default_rng(0)
    movie = rng.uniform(1, 2, (length, 5, 6))
    movie[rng.random(movie.shape) < 0.2] = np.nan
    stack = stack_of(movie)

    def mean(*bands):
        frames = [frame for band in bands for frame in band if 0 <= frame < length]
        return np.ma.masked_invalid(movie[frames]).mean(axis=0).filled(np.nan) if frames else movie[0] * np.nan

    def either(plane, stand_in):
        return np.where(np.isnan(plane), stand_in, plane)

    for frame in range(0, length, 1 + length // 50):
        bands = MEANS.bands(frame)
        longest = mean(*bands)
        long = either(mean(*bands[:12]), longest)
        near = [either(mean(bands[index]), either(mean(bands[index ^ 1]), long)) for index in range(10)]
        expected = [movie[frame], *near, long, longest]
        np.testing.assert_allclose(stack.read(frame, stack.whole), np.stack(expected, axis=-1), rtol=1e-5)


def test_movies_and_channels_stay_apart():
    values = 100 * np.arange(3)[:, None] + np.arange(2)
    stack = stack_of(np.broadcast_to(values[None, :, :, None, None], (4, 3, 2, 5, 5)), axes="TSCYX")
    for sample in range(stack.samples):
        assert (MEANS.unpack(stack.read(sample, stack.whole)) == values[stack.place(sample)["S"]]).all()


def test_a_causal_number_of_frames_has_only_earlier_ones():
    stack = stack_of(np.arange(5.0)[:, None, None] * np.ones((4, 4)), TimeContext(2, causal=True))
    found = [stack.read(frame, stack.whole)[0, 0] for frame in (0, 1, 4)]
    np.testing.assert_array_equal(found, [[0, np.nan, np.nan], [1, 0, 0], [4, 3, 2]])


@pytest.mark.parametrize("motion", ["jitter", "drift"])
def test_the_context_is_aligned_and_the_frame_is_not_touched(motion):
    positions = (
        np.random.default_rng(0).normal(0, 3, (40, 2)) if motion == "jitter" else np.outer(range(40), [0.4, -0.7])
    )
    movie, truth = filmed(positions)
    assert np.abs(followed(movie).steps[1:] / SUBPIXELS - np.diff(positions, axis=0)).max() < 0.4
    stack = stack_of(movie)
    planes = stack.read(20, stack.whole)
    np.testing.assert_array_equal(planes[..., 0], movie[20])
    assert np.std((planes[..., -1] - truth[20])[4:-4, 4:-4]) < 0.4 * 8


def test_a_still_scene_is_not_moved_and_a_flash_is_a_cut_only_if_it_lights_the_whole_field():
    movie, _ = filmed(np.zeros((60, 2)), sigma=60)
    movie[30, 20:30, 20:30] += 500
    movie[40] += 300
    track = followed(movie)
    assert track.steps.any(axis=1).sum() <= 1
    assert np.flatnonzero(track.is_cut).tolist() == [40, 41]


def test_no_context_reaches_across_a_cut():
    movie = np.concatenate([filmed(np.zeros((21, 2)), seed=seed)[0] + 1000 * seed for seed in (0, 1)])
    stack = stack_of(movie)
    assert stack.read(20, stack.whole).max() < 500 < stack.read(21, stack.whole).min()


def test_a_track_is_the_same_wherever_it_is_begun():
    movie, _ = filmed(np.random.default_rng(0).normal(0, 1, (SEGMENT + 20, 2)), side=32)
    late = followed(movie, range(SEGMENT + 5, SEGMENT + 20))
    assert not late.steps[:SEGMENT].any()
    np.testing.assert_array_equal(late.steps[SEGMENT:], followed(movie).steps[SEGMENT:])


def test_a_region_reads_as_that_part_of_the_whole():
    movie, _ = filmed(np.cumsum(np.random.default_rng(0).normal(1, 4, (50, 2)), axis=0), side=200)
    region = np.s_[90:110, 0:30]
    for frame in (0, 17, 49):
        stack = stack_of(movie)
        np.testing.assert_allclose(stack.read(frame, region), stack.read(frame, stack.whole)[region], rtol=1e-6)


def test_frames_of_one_scene_are_told_from_unrelated_ones():
    for positions, sigma in ((np.zeros((30, 2)), 300), (np.random.default_rng(0).normal(0, 5, (30, 2)), 20)):
        assert show_one_scene(frame_runs([stack_of(filmed(positions, sigma=sigma)[0])]))
    assert not show_one_scene(frame_runs([stack_of(noisy((30, 64, 64), "SYX")[0])]))


def test_noise_that_repeats_is_told_from_a_specimen_that_does():
    movie, _ = filmed(np.zeros((40, 2)), side=128)

    def share(frames):
        return repeated_share(channel_of(frame_runs([stack_of(frames)]), 0))

    assert share(movie) == 0
    assert share(np.where(np.random.default_rng(1).random((128, 128)) < 0.02, np.nan, movie)) == 0
    assert share(movie + 4 * np.random.default_rng(2).standard_normal((128, 128))) == pytest.approx(0.2, abs=0.03)
    assert share(movie[1:] + movie[:-1]) == pytest.approx(0.5, abs=0.03)
