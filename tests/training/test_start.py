"""Whole runs: what they learn, how they are resumed, stopped and reported, and what they survive."""

import itertools
import os
import shutil
import signal
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage
from support import gain, ignoring, noisy

import n2v
from n2v.model.file.archive import read_model, write_model
from n2v.model.model import Choice
from n2v.network.learner import Learner
from n2v.training.blindspot.batches import Feed

IMAGE, TRUTH = noisy((96, 96))
SMALL = n2v.Config(width=4, depth=1)


def train(image=IMAGE, **options):
    return n2v.train(image, **{"seed": 0, "config": SMALL, "progress": False, **options})


def slow(*cases):
    return [pytest.param(*case, marks=pytest.mark.slow) for case in cases]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A model after three steps, and its checkpoint."""
    path = tmp_path_factory.mktemp("finished") / "run.n2v"
    return train(steps=3, checkpoint=path), path


def same_weights(a, b):
    return all(np.array_equal(a.weights[name], weights) for name, weights in b.weights.items())


def untrained():
    """A run that is cancelled before its first step has the weights that ``train`` begins with."""
    cancel = threading.Event()
    cancel.set()
    return train(steps=3, cancel=cancel)


def test_it_denoises_unseen_images_and_keeps_their_mean(model):
    image, truth = noisy((128, 128), seed=1)
    result = model.predict(image)
    assert gain(result, image, truth) > 8
    assert result.mean() == pytest.approx(image.mean(), abs=0.5)
    assert n2v.check(image, result).verdict == "good"


@pytest.mark.parametrize("method", ["n2v", "n2v2"])
@pytest.mark.slow
def test_the_published_methods_denoise(method):
    result = train(steps=150, method=method, config=n2v.Config(width=8, depth=1)).predict(IMAGE)
    assert gain(result, IMAGE, TRUTH) > 3


QUICK_COMBINATIONS = [(3, "auto", "none", 1), (2, "n2v", "none", 3), (2, "n2v2", "1x3", 1)]


@pytest.mark.parametrize(
    ("rank", "method", "footprint", "channels"),
    [
        pytest.param(*case, marks=() if case in QUICK_COMBINATIONS else pytest.mark.slow)
        for case in itertools.product([2, 3], ["auto", "n2v", "n2v2"], ["none", "1x3"], [1, 3])
    ],
)
def test_every_combination_trains(rank, method, footprint, channels):
    axes = "ZYXC"[-rank - 1 :]
    image = noisy((8, 16, 16, channels)[-rank - 1 :], axes)[0]
    config = replace(SMALL, batch_size=2, channels="joint" if footprint == "none" else "independent")
    model = train(image, axes=axes, steps=2, method=method, footprint=footprint, config=config)
    assert np.isfinite(model.history[-1]["loss"])
    assert model.footprints[-1].shape[-2:] == ((1, 1) if footprint == "none" else (1, 3))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [*slow(((13, 96, 96), "ZYX"), ((3, 96, 96), "ZYX"), ((1, 96, 96), "ZYX"), ((50, 128, 16), "SYX")), ((5, 7), "YX")],
)
@ignoring("too small")
def test_patch_and_pooling_follow_the_data(shape, axes):
    image = noisy(shape, axes)[0]
    result = n2v.denoise(image, axes=axes, steps=2, config=n2v.Config(width=4), progress=False)
    assert result.shape == shape
    assert np.isfinite(result).all()


@pytest.mark.parametrize("size", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_any_batch_size_and_images_of_mixed_sizes(size):
    images = [IMAGE, IMAGE[:10, :70], IMAGE[:80, :80]]
    model = train(images, steps=8, method="n2v", config=replace(SMALL, batch_size=size))
    assert model.config.batch_size == size
    assert model.history[-1]["skipped"] == 0


@pytest.mark.thorough
def test_a_seed_reproduces_the_weights(finished):
    assert same_weights(finished[0], train(steps=3, progress=lambda event: None))
    assert not same_weights(finished[0], train(steps=3, seed=1))
    assert not same_weights(finished[0], untrained())


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["auto", pytest.param("n2v", marks=pytest.mark.slow)])
def test_a_resumed_run_equals_an_unbroken_one(method, tmp_path):
    options, cancel = {"steps": 100, "method": method, "checkpoint": tmp_path / "run.n2v"}, threading.Event()
    part = train(**options, cancel=cancel, progress=lambda event: event.step >= 40 and cancel.set())
    assert 40 <= part.history[-1]["step"] < 100
    with pytest.raises(n2v.InputError, match="other images"):
        train(IMAGE + 1, **options, resume=True)
    resumed = train(**options, resume=True)
    assert same_weights(resumed, train(steps=100, method=method))
    assert not same_weights(resumed, part)


@pytest.mark.parametrize("stored_by", ["this release", "release 1"])
def test_a_finished_checkpoint_stands_only_for_its_own_run(stored_by, finished, tmp_path):
    model, path = finished
    run = {"steps": 3, "checkpoint": shutil.copy(path, tmp_path), "resume": True}
    if stored_by == "release 1":  # which left a plain model
        model.save(run["checkpoint"])
    assert same_weights(train(**run), model)
    changes = {"image": noisy((96, 96), seed=1)[0], "steps": 4, "seed": 1, "method": "n2v", "footprint": "1x3"}
    for name, value in changes.items():
        with pytest.raises(n2v.InputError, match="that run had"):
            train(**{**run, name: value})


@pytest.mark.thorough
def test_resuming_needs_the_same_pixels_and_the_same_model_to_start_from(finished, tmp_path):
    start, cancel = finished[0], threading.Event()
    run = {"steps": 9, "checkpoint": tmp_path / "run.n2v"}
    train(**run, model=start, cancel=cancel, progress=lambda event: event.step == 3 and cancel.set())
    with pytest.raises(n2v.InputError, match="another model to start from"):
        train(**run, resume=True)
    with pytest.raises(n2v.InputError, match="other images"):
        train(IMAGE[::-1], **run, model=start, resume=True)
    assert train(**run, model=start, resume=True).history[-1]["step"] == 3 + 9


def test_a_resumed_run_follows_its_stored_recipe_and_refuses_a_damaged_one(tmp_path):
    path, cancel = tmp_path / "run.n2v", threading.Event()
    part = train(steps=6, checkpoint=path, cancel=cancel, progress=lambda event: event.step == 2 and cancel.set())
    model, checkpoint = read_model(path)
    assert model.recipe == part._model.recipe != ()

    write_model(path, model, replace(checkpoint, recipe=checkpoint.recipe | {"patch": [64]}))
    with pytest.raises(n2v.ModelError, match="recipe does not fit"):
        train(checkpoint=path, resume=True)

    other = replace(model, recipe=(Choice("patch", "16 x 16", "another machine chose it"),))
    write_model(path, other, replace(checkpoint, recipe=checkpoint.recipe | {"patch": [16, 16]}))
    resumed = train(checkpoint=path, resume=True)
    assert (resumed.history[-1]["step"], resumed._model.recipe) == (6, other.recipe)
    assert read_model(path).checkpoint.recipe["patch"] == [16, 16]


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_returns_the_model_so_far():
    before = signal.getsignal(signal.SIGINT)
    model = train(steps=10**6, progress=lambda event: event.step == 5 and os.kill(os.getpid(), signal.SIGINT))
    assert model.history[-1]["step"] == 5
    assert signal.getsignal(signal.SIGINT) is before


@pytest.fixture
def clock(monkeypatch):
    """A clock for the budget, on which a step takes an eighth of a second, and nothing else takes any time."""
    clock, step = SimpleNamespace(now=0.0, monotonic=lambda: clock.now), Learner.step

    def timed_step(*arguments):
        clock.now += 0.125
        return step(*arguments)

    monkeypatch.setattr("n2v.training.schedule.time", clock)
    monkeypatch.setattr(Learner, "step", timed_step)
    return clock


@pytest.mark.thorough
def test_a_time_budget_counts_neither_start_up_nor_the_listener(clock):
    def slow_listener(event):
        clock.now += 100

    assert train(time="1s", progress=slow_listener).history[-1]["step"] == 1 + 8


@pytest.mark.thorough
def test_a_default_run_on_a_small_image_is_a_few_steps_of_the_last_layers(clock, monkeypatch, tmp_path):
    monkeypatch.setattr("n2v.recipe.course.FEWEST_STEPS", 3)
    monkeypatch.setattr("n2v.training.weights._best_shares", lambda *_: np.array([[1], [0]]))
    image, cancel = IMAGE[:48, :48], threading.Event()
    run = {"config": None, "checkpoint": tmp_path / "run.n2v"}
    part = train(image, **run, cancel=cancel, progress=lambda event: event.step == 2 and cancel.set())
    start, tuned = train(image, config=None, time=0), train(image, **run, resume=True)
    changed = {name for name, array in tuned.weights.items() if not np.array_equal(array, start.weights[name])}
    layers = ("narrow1", "up1_0", "up1_1", "narrow0", "up0_0", "up0_1", "out")
    assert changed == {f"net0_{layer}.{part}" for layer in layers for part in ("kernel", "bias")}
    assert (part.history[-1]["step"], tuned.history[-1]["step"]) == (2, 3)


def test_progress_has_the_device_the_time_left_and_previews(clock):
    events = []
    train(time="5s", progress=events.append)
    assert [event.elapsed for event in events if event.preview is not None] == [1, 4, 5]
    assert [event.remaining for event in events if event.elapsed == 1] == [4]
    assert "Footprint: none" in events[0].message
    assert (events[-1].fraction, events[-1].remaining, events[-1].preview.shape) == (1, 0, IMAGE.shape)
    assert events[-1].device


def test_further_training_leaves_the_first_model_alone(model):
    before = {name: array.copy() for name, array in model.weights.items()}
    further = n2v.train(IMAGE, model=model, steps=5, progress=False)
    assert further.history[-1]["step"] == model.history[-1]["step"] + 5
    assert all(np.array_equal(before[name], weights) for name, weights in model.weights.items())
    assert gain(further.predict(IMAGE), IMAGE, TRUTH) > 7
    with pytest.raises(n2v.InputError, match="depth"):
        n2v.train(IMAGE, model=model, steps=5, config=n2v.Config(depth=4))


@pytest.mark.thorough
@ignoring("non-finite gradient")
def test_weights_that_validate_clearly_worse_are_not_returned(model):
    wrecked = n2v.train(IMAGE, model=model, steps=3, seed=0, config=n2v.Config(learning_rate=1.0), progress=False)
    assert gain(wrecked.predict(IMAGE), IMAGE, TRUTH) > 7


@ignoring("non-finite gradient")
def test_nor_are_they_in_a_run_from_random_weights(finished):
    wrecked = train(model=finished[0], steps=3, config=replace(SMALL, learning_rate=1.0))
    assert wrecked.history[-1]["step"] == 3 + 3
    assert same_weights(wrecked, finished[0])


@pytest.mark.thorough
def test_separate_validation_data(finished):
    plain, louder = finished[0], train(steps=3, validation=noisy((64, 64), sigma=60, seed=3)[0])
    assert louder.history[-1]["validation_loss"] > 5 * plain.history[-1]["validation_loss"]


def poison(monkeypatch, when):
    draw = Feed.__call__

    def poisoned(self, step):
        batch = draw(self, step)
        batch.inputs[...] *= np.nan if when(step) else 1
        return batch

    monkeypatch.setattr(Feed, "__call__", poisoned)


def test_a_non_finite_step_is_skipped_and_counted(monkeypatch):
    poison(monkeypatch, lambda step: step == 2)
    with pytest.warns(n2v.N2VWarning, match="1 of 6 training steps"):
        model = train(steps=6, method="n2v")
    assert all(np.isfinite(weights).all() for weights in model.weights.values())


def test_lasting_divergence_stops_and_keeps_the_last_good_weights(monkeypatch):
    poison(monkeypatch, lambda step: step > 2)
    with pytest.raises(n2v.TrainingError, match="diverged") as caught:
        train(steps=100, method="n2v")
    assert np.isfinite(caught.value.model.predict(IMAGE)).all()


@pytest.mark.thorough
def test_a_diverged_run_names_its_checkpoint_only_if_that_was_written(monkeypatch, tmp_path):
    def full(*_):
        raise n2v.FileError("the disk is full")

    poison(monkeypatch, lambda step: True)
    with pytest.raises(n2v.TrainingError, match=r"were kept in .*run\.n2v$"):
        train(steps=2, checkpoint=tmp_path / "run.n2v")
    monkeypatch.setattr("n2v.training.callbacks.write_model", full)
    with (
        pytest.warns(n2v.N2VWarning, match="without checkpoints"),
        pytest.raises(n2v.TrainingError, match=r"were kept$"),
    ):
        train(steps=2, checkpoint=tmp_path / "run.n2v")


@pytest.mark.slow
def test_channels_keep_their_content_and_are_independent():
    image, truth = (x + np.float32([0, 500, 2000]) for x in noisy((96, 96, 3), "YXC"))
    model = train(image, axes="YXC", steps=80, config=n2v.Config(depth=1))
    result = model.predict(image, axes="YXC")
    assert model.config.channels == "independent"
    assert all(gain(result[..., c], image[..., c], truth[..., c]) > 6 for c in range(3))
    assert result.mean(axis=(0, 1)) == pytest.approx(image.mean(axis=(0, 1)), abs=0.5)
    image[..., 2] = image[::-1, :, 2]
    assert np.array_equal(model.predict(image, axes="YXC")[..., :2], result[..., :2])


@pytest.mark.slow
def test_noise_that_is_correlated_both_ways_is_removed():
    truth = noisy((160, 160))[1]
    noise = ndimage.gaussian_filter(np.random.default_rng(1).standard_normal(truth.shape), 0.6)
    image = truth + 20 * noise / noise.std()
    model = n2v.train(image, steps=150, seed=0, progress=False)
    assert min(model.footprints[0].shape) >= 3
    assert gain(model.predict(image), image, truth) > 5


@pytest.mark.parametrize(
    ("shape", "axes", "seed"),
    [
        ((90, 130), "YX", 0),
        *slow(((90, 130), "YX", 1)),
        *slow(*((*case, seed) for case in [((7, 100, 128), "ZYX"), ((1100, 1200), "YX")] for seed in (0, 1))),
    ],
)
def test_even_one_step_keeps_the_mean_of_an_uneven_image(shape, axes, seed):
    image = noisy(shape, axes)[0] + np.linspace(-15, 15, shape[-1]) ** 2
    result = n2v.denoise(image, axes=axes, steps=1, seed=seed, config=SMALL, progress=False)
    assert result.mean() == pytest.approx(image.mean(), abs=0.02 * image.std())


@pytest.mark.thorough
def test_sparse_photon_counts_keep_their_mean():
    image = np.random.default_rng(0).poisson(0.1, (256, 256)).astype("u1")
    model = train(image, steps=100)
    assert model.predict(image).mean() == pytest.approx(image.mean(), rel=0.01)
    assert model.predict(image, smooth=True).std() < 0.2 * image.std()


@ignoring("hot or dead pixels")
@pytest.mark.parametrize("budget", [{"time": 0}, pytest.param({"steps": 120}, marks=pytest.mark.slow)])
def test_hot_pixels_in_a_sparse_image_leave_no_checkerboard(budget):
    image = np.random.default_rng(0).normal(100, 5, (192, 192))
    image[80:110, 80:110] += TRUTH[:30, :30]
    image.flat[::1013] = 3000
    result = n2v.denoise(image, **budget, seed=0, progress=False)
    assert n2v.check(image, result).measures[0]["checkerboard"] < 0.3


@pytest.mark.thorough
@ignoring("hot or dead pixels")
def test_one_hot_pixel_neither_joins_channels_nor_lifts_the_mean():
    image, truth = noisy((2, 256, 256), "CYX", sigma=5)
    image[:, 60, 60] = 60000
    model = train(image, axes="CYX", steps=60, config=n2v.Config(depth=1, width=8))
    assert model.config.channels == "independent"
    assert np.median(model.predict(image, axes="CYX") - truth) == pytest.approx(0, abs=0.4)


@pytest.mark.parametrize(("shape", "axes"), [((2, 32, 32), "CYX"), *slow(((32, 32), "YX"), ((4, 16, 16, 5), "ZYXC"))])
def test_tensorboard_gets_losses_and_pictures(shape, axes, tmp_path):
    train(noisy(shape, axes)[0], axes=axes, steps=2, config=replace(SMALL, channels="joint", tensorboard=tmp_path))
    log = next(tmp_path.glob("events.*")).read_bytes()
    assert b"loss" in log
    assert log.count(b"\x89PNG") == dict(zip(axes, shape, strict=True)).get("C", 1)


@pytest.mark.thorough
def test_a_logging_fault_does_not_end_training(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(n2v.N2VWarning, match="TensorBoard"):
        assert train(steps=20, config=replace(SMALL, tensorboard=tmp_path / "file")).history[-1]["step"] == 20


def test_single_frames_as_a_context_train():
    model = train(noisy((4, 32, 32), "TYX")[0], axes="TYX", steps=2, time_context=1)
    assert (model.config.time_context, np.isfinite(model.history[-1]["loss"])) == (1, True)


@pytest.mark.slow
def test_time_context_helps_and_keeps_a_flash_in_its_frame():
    truth = np.repeat(noisy((64, 64))[1][None], 12, axis=0)
    movie = truth + np.random.default_rng(0).normal(0, 25, truth.shape).astype("f4")
    model = n2v.train(movie, axes="TYX", steps=400, seed=0, config=n2v.Config(time_context=1), progress=False)
    calm = model.predict(movie, axes="TYX")
    assert all(gain(calm[t], movie[t], truth[t]) > 9 for t in (0, 5, 11))
    movie[5, 24:36, 24:36] += 200
    change = (model.predict(movie, axes="TYX") - calm)[:, 26:34, 26:34].mean(axis=(1, 2)) / 200
    assert change[5] > 0.85
    assert np.abs(np.delete(change, 5)).max() < 0.05
