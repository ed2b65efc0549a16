"""Models that use other frames."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support import assert_same, correcting, filmed, gain, ignoring, need, noisy, thorough, untrained

import n2v
from n2v.imaging.movies.context import TimeContext
from n2v.observing.corrected_stack import CorrectedStack
from n2v.observing.observation import observe


def predict(model, movie, axes="TYX", **options):
    return model.predict(movie, axes=axes, progress=False, **options)


def wandering(frames, side=64, seed=0):
    return filmed(np.cumsum(np.random.default_rng(seed).normal(0, 1, (frames, 2)), axis=0), side, seed=seed)[0]


@pytest.fixture(scope="module")
def still():
    return filmed(np.zeros((60, 2)), sigma=30)


@pytest.fixture(scope="module")
def movie_model(still):
    return n2v.train(still[0], axes="TYX", steps=150, seed=0, progress=False)


@pytest.mark.thorough
def test_other_frames_are_used_by_default_and_help(still, movie_model):
    movie, truth = still
    frame_by_frame = n2v.denoise(movie, axes="TYX", time=0, time_context=0, progress=False)
    assert gain(predict(movie_model, movie), frame_by_frame, truth) > 3


@pytest.mark.parametrize("blur", [0, thorough(0.6)], ids=["independent noise", "correlated noise"])
@pytest.mark.parametrize("axes", ["TYX", pytest.param("TZYX", marks=pytest.mark.slow)])
def test_they_help_with_no_training(axes, blur):
    truth = noisy((4, 48, 48)[1 - len(axes) :], axes[1:])[1]
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(30, *truth.shape)), blur, axes=(-2, -1))
    movie = truth + 30 * noise / noise.std()
    default, alone = (n2v.train(movie, axes=axes, time=0, time_context=own, progress=False) for own in (None, 0))
    assert gain(*(model.predict(movie, axes=axes, smooth=True) for model in (default, alone)), truth) > 3
    assert default.predict(movie, axes=axes).mean() == pytest.approx(movie.mean(), abs=0.03 * 30)


def swarm(blur=0):
    rng = np.random.default_rng(0)
    places = rng.uniform(0, 96, (80, 2)) + np.cumsum(rng.normal(0, 2, (30, 80, 2)), axis=0)
    counts = np.stack([np.histogram2d(*(frame % 96).T, bins=96, range=[(0, 96)] * 2)[0] for frame in places])
    noise = ndimage.gaussian_filter(rng.normal(size=counts.shape), (0, 0, blur))
    return 300 * ndimage.gaussian_filter(counts, (0, 1.3, 1.3)) + noise / noise.std()


@pytest.mark.parametrize("blur", [0, thorough(0.8)], ids=["independent noise", "correlated noise"])
def test_a_swarm_of_fast_particles_goes_frame_by_frame(blur):
    movie = swarm(blur)
    events = []
    default = n2v.denoise(movie, axes="TYX", time=0, progress=events.append)
    assert_same(default, n2v.denoise(movie, axes="TYX", time=0, time_context=0, progress=False))
    assert any("other frames would mislead" in event.message for event in events)


@pytest.mark.thorough
def test_a_channel_that_other_frames_mislead_is_named():
    movie = np.stack([filmed(np.zeros((30, 2)), side=96, sigma=3)[0], swarm()], axis=1)
    with pytest.warns(n2v.N2VWarning, match="channel 1: it changes so fast"):
        n2v.train(movie, axes="TCYX", time=0, progress=False)


@pytest.mark.thorough
@pytest.mark.parametrize("course", [np.sin(np.arange(60)), np.arange(60) == 30], ids=["waves", "a flash"])
def test_a_change_of_the_whole_field_far_below_the_noise_is_kept(still, movie_model, course):
    light = 0.1 * 30 * np.float32(course)
    extra = predict(movie_model, still[0] + light[:, None, None]) - predict(movie_model, still[0])
    np.testing.assert_allclose(extra.mean(axis=(1, 2)), light, atol=0.05 * light.max())


@pytest.mark.thorough
def test_a_scene_too_faint_for_two_frames_to_show_is_still_a_movie():
    movie, truth = filmed(np.zeros((12, 2)), side=128, sigma=1)
    movie = movie + np.random.default_rng(1).normal(0, 500, movie.shape).astype("f4")
    default, alone = (n2v.denoise(movie, axes="TYX", time=0, time_context=own, progress=False) for own in (None, 0))
    assert gain(default, alone, truth) > 0.5


@pytest.mark.thorough
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_unit_changes_nothing(unit):
    movie = wandering(12, side=48)
    plain, scaled = (n2v.denoise(own, axes="TYX", time=0, progress=False) for own in (movie, unit * movie))
    np.testing.assert_allclose(scaled / unit, plain, atol=0.1)


@pytest.mark.parametrize(("rate", "least_gain"), [(0.002, -0.5), (0.1, 4)])
def test_single_photons_are_not_laid_on_each_other(rate, least_gain):
    truth = rate * np.pad(np.ones((30, 30)), 17)
    movie = np.random.default_rng(0).poisson(truth, (60, 64, 64)).astype(np.uint8)
    result, alone = (n2v.denoise(movie, axes=axes, time=0, smooth=True, progress=False) for axes in ("TYX", "SYX"))
    assert gain(result, alone, truth) > least_gain


def test_short_scenes_between_cuts_gain_from_their_few_frames():
    scenes = [filmed(np.zeros((5, 2)), sigma=15, seed=seed) for seed in range(10)]
    movie, truth = map(np.concatenate, zip(*scenes, strict=True))
    default, alone = (n2v.denoise(movie, axes="TYX", time=0, time_context=own, progress=False) for own in (None, 0))
    assert gain(default, alone, truth) > 2


@pytest.mark.thorough
def test_a_flash_stays_in_its_frame(still, movie_model):
    movie = still[0].copy()
    y, x = np.ogrid[-32:32, -32:32]
    flash = 200 * np.exp(-(y**2 + x**2) / 18)
    movie[30] += flash
    extra = predict(movie_model, movie) - predict(movie_model, still[0])
    before, own, after = (extra[29:32] * flash).sum(axis=(1, 2)) / (flash**2).sum()
    assert own > 0.85
    assert max(before, after) < 0.1


@pytest.mark.thorough
@pytest.mark.parametrize("frames", [slice(30, None), slice(30, 31)], ids=["a step", "one frame"])
@pytest.mark.parametrize("factor", [2, 10])
def test_a_change_of_the_light_spoils_no_frame(still, movie_model, frames, factor):
    light = np.ones((len(still[0]), 1, 1), "f4")
    light[frames] = factor
    truth = light * still[1]
    movie = truth + np.sqrt(light) * (still[0] - still[1])
    for result, raw, true in zip(predict(movie_model, movie), movie, truth, strict=True):
        assert gain(result, raw, true) > 5


def fading(movie, truth, fold):
    light = np.geomspace(1, 1 / fold, len(movie), dtype="f4")[:, None, None]
    return movie + (light - 1) * (truth - truth.min()), truth + (light - 1) * (truth - truth.min())


@pytest.mark.parametrize("causal", [False, True])
def test_the_near_means_of_a_fading_movie_are_as_bright_as_the_frame(still, causal):
    movie, truth = fading(*still, fold=20)
    stack = CorrectedStack(n2v.Image(movie, "TYX"), 2, TimeContext(means=True, causal=causal))
    is_bright = truth[0] > np.quantile(truth[0], 0.7)
    for frame in (20, 40, len(movie) - 1):
        near = stack.read(frame, stack.whole)[is_bright][:, 1:-1].mean(axis=0)
        np.testing.assert_allclose(near, truth[frame][is_bright].mean(), atol=0.1 * 30)


@pytest.mark.parametrize("change", ["brightens", "begins with dropped frames"])
def test_so_they_are_in_a_movie_that(still, change):
    movie, truth = fading(*still, fold=2)
    is_bright = truth[0] > np.quantile(truth[0], 0.7)
    if change == "brightens":
        movie, truth = movie[::-1], truth[::-1]
    else:
        movie[:20] = np.nan
    stack = CorrectedStack(n2v.Image(movie, "TYX"), 2, TimeContext(means=True))
    for frame in (21, len(movie) - 1):
        near = stack.read(frame, stack.whole)[is_bright][:, 1:-1].mean(axis=0)
        np.testing.assert_allclose(near, truth[frame][is_bright].mean(), atol=0.1 * 30)


@pytest.mark.slow
def test_a_fading_movie_keeps_its_decay_to_the_last_frame(still):
    movie, truth = fading(*(array[:24] for array in still), fold=10)
    result = n2v.denoise(movie, axes="TYX", steps=150, seed=0, progress=False)
    is_bright = truth[0] > np.quantile(truth[0], 0.7)
    found, true = ((frames[-4:] - truth.min())[:, is_bright].mean() for frames in (result, truth))
    assert found == pytest.approx(true, rel=0.07)


@pytest.mark.thorough
def test_a_movie_that_brightens_threefold_keeps_its_course(still, movie_model):
    movie, truth = (array[::-1] for array in fading(*still, fold=3))
    is_bright = truth[-1] > np.quantile(truth[-1], 0.7)
    found, true = ((frames - truth.min())[:, is_bright].mean(axis=1) for frames in (predict(movie_model, movie), truth))
    np.testing.assert_allclose(found, true, rtol=0.07)


@pytest.mark.thorough
def test_a_dropped_frame_is_no_cut(still, movie_model):
    movie, truth = still[0].copy(), still[1]
    movie[30] = np.nan
    others = np.arange(len(movie)) != 30
    with_gap, whole = (predict(movie_model, frames)[others] for frames in (movie, still[0]))
    assert gain(with_gap, whole, truth[others]) > -0.2


@pytest.mark.thorough
def test_two_frames_are_no_worse_than_one(still, movie_model):
    movie, truth = (array[:2] for array in still)
    assert gain(predict(movie_model, movie), predict(movie_model, movie, "SYX"), truth) > -0.5


@pytest.mark.thorough
@ignoring("the export does not")
def test_a_movie_model_takes_a_single_frame_and_exports_for_one(still, movie_model, tmp_path):
    need("onnx")
    runtime = need("onnxruntime")
    frame, truth = (array[0] for array in still)
    result = predict(movie_model, frame, "YX")
    assert gain(result, frame, truth) > 5
    movie_model.export(tmp_path / "frame.onnx")
    movie_model.export(tmp_path / "context.onnx", with_context=True)
    single, whole = (runtime.InferenceSession(tmp_path / name) for name in ("frame.onnx", "context.onnx"))
    [wanted] = single.get_inputs()
    [exported] = single.run(None, {wanted.name: frame[None, ..., None]})
    assert np.abs(exported[0, ..., 0] - result).max() < 0.1
    assert whole.get_inputs()[0].shape[-1] == 13


@pytest.mark.thorough
def test_a_movie_model_is_saved_whole(still, movie_model, tmp_path):
    movie_model.save(tmp_path / "m.n2v")
    assert np.array_equal(predict(n2v.load(tmp_path / "m.n2v"), still[0][:9]), predict(movie_model, still[0][:9]))


def test_a_model_of_stills_takes_a_movie_frame_by_frame(model):
    movie = noisy((5, 48, 48), "TYX")[0]
    assert_same(predict(model, movie), np.stack([predict(model, frame, "YX") for frame in movie]))


@pytest.fixture(scope="module")
def causal_models():
    return [correcting(untrained(means=True, causal=True)), correcting(untrained(time_context=2, causal=True))]


@ignoring("hot or dead", "stripe", "corrected", "filled", "offsets")
@pytest.mark.parametrize(("which", "last", "future"), [(0, 20, "jump"), (1, 9, "hot pixel")])
def test_no_later_frame_affects_a_causal_result(causal_models, which, last, future):
    assert_causal(causal_models[which], last, future)


@pytest.mark.slow
@ignoring("hot or dead", "stripe", "corrected", "filled", "offsets")
@settings(max_examples=12)
@given(
    which=st.integers(0, 1),
    last=st.integers(0, 34),
    future=st.sampled_from(["cut", "jump", "hot pixel", "stripes", "padding", "NaN", "none"]),
)
def test_no_future_at_all_affects_a_causal_result(causal_models, which, last, future):
    assert_causal(causal_models[which], last, future)


def assert_causal(model, last, future):
    rng = np.random.default_rng(last)
    movie = wandering(36, seed=last)
    movie[:, 20, 20] += 45  # a pixel so faintly hot that only many frames could tell
    movie[3, 40, 9] += 3000
    other = movie.copy()
    later = other[last + 1 :]
    match future:
        case "cut":
            later[:] = 5 * wandering(len(later), seed=99)
        case "jump":
            later[:] = np.roll(later, (7, -5), axis=(1, 2))
        case "hot pixel":
            later[:, 30, 30] += 5000
        case "stripes":
            later += rng.normal(0, 30, 64).astype("f4")
        case "padding":
            later[:, :, :20] = 0
        case "NaN":
            later[:, 10:30] = np.nan
        case "none":
            other = other[: last + 1]
    first, second = (predict(model, each)[: last + 1] for each in (movie, other))
    np.testing.assert_allclose(first, second, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize(
    ("rank", "channels", "causal"),
    [
        (2, 1, False),
        pytest.param(2, 2, True, marks=pytest.mark.slow),
        pytest.param(3, 1, False, marks=pytest.mark.slow),
    ],
)
def test_tiled_and_dask_results_equal_the_whole(rank, channels, causal):
    da = need("dask.array")
    model = untrained(rank=rank, channels=channels, means=True, causal=causal, joint=False)
    movie = wandering(20 if rank == 2 else 6, side=176)[:, None, :, :120, None]
    movie = movie + noisy((1, 1 + 3 * (rank - 2), 176, 120, channels), "TZYXC", sigma=1)[0]
    movie, axes = (movie, "TZYXC") if rank == 3 else (movie[:, 0], "TYXC")
    whole = predict(model, movie, axes)
    assert_same(predict(model, movie, axes, memory="30MB" if rank == 2 else "100MB"), whole)
    chunks = [{"T": 7, "Y": 100}.get(axis, -1) for axis in axes]
    assert_same(predict(model, da.from_array(movie, chunks), axes).compute(), whole)


@pytest.mark.thorough
def test_a_resumed_movie_equals_the_whole(tmp_path):
    need("zarr")
    model = untrained(means=True)
    movie = wandering(150)
    cancel = threading.Event()
    options = {"axes": "TYX", "out": tmp_path / "out.zarr", "resume": True}
    with pytest.raises(n2v.CancelledError):
        model.predict(movie, progress=lambda _: cancel.set(), cancel=cancel, **options)
    assert_same(np.asarray(model.predict(movie, progress=False, **options)), predict(model, movie))


@pytest.mark.parametrize("frames", [100, pytest.param(900, marks=pytest.mark.slow)])
def test_each_frame_of_a_long_movie_is_read_a_few_times(frames):
    movie = noisy((frames, 48, 48), "TYX")[0]
    reads = np.zeros(len(movie))

    class Counting:
        shape, dtype = movie.shape, movie.dtype

        def __getitem__(self, key):
            reads[key[0]] += 1
            return movie[key]

    observation = observe(Counting(), axes="TYX")
    assert observation.noise
    assert reads.sum() <= len(movie) + 200  # its excerpts, and a fixed number of pairs and runs
    reads[:] = 0
    predict(correcting(untrained(means=True)), observation)
    assert reads.min() >= 1
    assert reads.mean() <= 4


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("shape", "axes"), [pytest.param((8, 4, 32, 32), "TZYX", marks=pytest.mark.slow), ((8, 2, 48, 48), "TCYX")]
)
def test_volumes_and_channels_use_time_too(shape, axes):
    truth = noisy(shape[1:], axes[1:])[1]
    movie = truth + np.random.default_rng(1).normal(0, 15, shape).astype("f4")
    events = []
    model = n2v.train(movie, axes=axes, steps=3, progress=events.append)
    assert any("before and after each frame" in event.message for event in events)
    assert gain(predict(model, movie, axes), movie, truth) > 5


@pytest.mark.thorough
def test_an_unnamed_stack_that_looks_like_a_movie_gets_a_notice(still):
    with pytest.warns(n2v.N2VWarning) as caught:
        n2v.train(still[0], steps=1, progress=False)
    assert any("axes='TYX'" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("pattern", [0, 10])
def test_a_specimen_as_sharp_as_the_pixels_is_told_from_a_pattern(pattern):
    rng = np.random.default_rng(0)
    specimen = np.full((64, 64), 100.0)
    specimen[20:44, 20:44] += rng.exponential(15, (24, 24))
    movie = specimen + rng.normal(0, pattern, (64, 64)) + rng.normal(0, 10, (100, 64, 64))
    assert (n2v.inspect(movie, axes="TYX").noise[0].repeated > 0) == (pattern > 0)


@pytest.mark.slow
def test_a_fixed_pattern_is_not_passed_off_as_signal(still):
    pattern = np.random.default_rng(5).normal(0, 20, (64, 64)).astype("f4")
    with pytest.warns(n2v.N2VWarning, match="repeats"):
        result = n2v.denoise(still[0] + pattern, axes="TYX", steps=60, seed=0, smooth=True, progress=False)
    assert np.mean((result - still[1]) * pattern) / pattern.var() < 0.25


def test_nor_is_it_with_no_training(still):
    pattern = np.random.default_rng(5).normal(0, 20, (64, 64)).astype("f4")
    with pytest.warns(n2v.N2VWarning, match="repeats"):
        result = n2v.denoise(still[0] + pattern, axes="TYX", time=0, smooth=True, progress=False)
    assert np.mean((result - still[1]) * pattern) / pattern.var() < 0.25
