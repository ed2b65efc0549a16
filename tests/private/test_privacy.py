"""Differential privacy at one site."""

import json
import threading
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter
from support import gain, ignoring, need, noisy

import n2v
from n2v.footprint import parse_footprint
from n2v.model.file.archive import to_bytes, write_model
from n2v.model.model import Spending
from n2v.observing.corrected_stack import CorrectedStack
from n2v.privacy import mechanism
from n2v.privacy.accounting import epsilon_of, spending_for
from n2v.privacy.mechanism import Descent, as_vector, clipped_sum, grouped, sensitivity
from n2v.privacy.training import UnitGradients
from n2v.privacy.units import units_of
from n2v.recipe import choose_declared

need("dp_accounting")
pytestmark = ignoring("too few for this epsilon")

IMAGES = noisy((5, 48, 48), "SYX")[0]


def private(images=IMAGES, epsilon=5, steps=2, microbatches=None, **options):
    privacy = n2v.Privacy(epsilon=epsilon, microbatches=microbatches)
    return n2v.train(images, axes="SYX", steps=steps, privacy=privacy, **{"progress": False, **options})


@pytest.fixture(scope="module")
def private_model():
    return private()


@pytest.mark.parametrize(
    ("noise", "rate", "steps", "by_distribution", "by_renyi"),
    [(1.1, 256 / 60000, 14063, 2.3818, 2.5967), (1.0, 0.01, 1000, 1.8282, 2.1014), (4.0, 0.1, 500, 2.3407, 2.5488)],
)
def test_epsilon_matches_the_reference(noise, rate, steps, by_distribution, by_renyi):
    for is_discrete, expected in ((False, by_distribution), (True, by_renyi)):
        run = Spending(noise_multiplier=noise, sampling_rate=rate, steps=steps, is_discrete=is_discrete)
        assert epsilon_of((run,), 1e-5) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("epsilon", [0.05, 1, 8, 300])
def test_the_noise_is_the_least_that_keeps_to_epsilon(epsilon):
    assert 0.97 * epsilon < epsilon_of((spending_for(n2v.Privacy(epsilon=epsilon), 1.0, 16),), 1e-5) <= epsilon


@given(st.integers(0, 12), st.none() | st.integers(1, 7), st.sampled_from([0, 1e-30, 1, -1, 1e30, np.nan, np.inf]))
def test_one_unit_moves_the_sum_by_at_most_the_sensitivity(count, microbatches, size):
    rng = np.random.default_rng(count)
    gradients = rng.normal(size=(count + 1, 6)).astype("f4")
    gradients[0] = size * gradients[1:].sum(axis=0) * 3 if np.isfinite(size) else size
    lots = rng.random(count + 1)

    def total(first):
        groups = grouped(np.arange(first, count + 1), lots[first:], microbatches)
        return clipped_sum((gradients[group] for group in groups), 6)

    assert np.linalg.norm(total(0) - total(1)) <= sensitivity(microbatches) * (1 + 1e-9)


def test_so_it_does_with_real_gradients_and_a_unit_that_is_far_brighter(monkeypatch):
    recipe = choose_declared(channels=1, footprint=np.ones((1, 1), bool), chosen=n2v.Config())
    weights = as_vector(recipe.model.weights, recipe.model.graph)
    stacks = [CorrectedStack(n2v.Image(IMAGES, "SYX")), CorrectedStack(n2v.Image(1e6 * IMAGES, "TYX"))]
    gradients = UnitGradients(recipe, units_of(stacks, "image"), "cpu")
    of_unit = gradients.of_unit
    monkeypatch.setattr(gradients, "of_unit", lambda samples, _: of_unit(samples, np.random.default_rng(0)))
    with_it = gradients.clipped_sum(weights, 1.0)
    gradients.units = gradients.units[:-1]
    assert np.linalg.norm(with_it - gradients.clipped_sum(weights, 1.0)) == pytest.approx(sensitivity(None), rel=1e-4)
    assert not gradients.clipped_sum(weights, 0.0).any()


@pytest.mark.parametrize(("footprint", "teaching"), [("none", "a"), ("1x5", "ab"), ("5x5", "")])
def test_a_channel_teaches_only_if_a_narrow_footprint_covers_its_noise(footprint, teaching):
    white = np.random.default_rng(0).normal(100, 30, (128, 128))
    image = n2v.Image(np.stack([uniform_filter(white, smear) for smear in (1, (1, 3), 3)]), "CYX")
    recipe = choose_declared(3, parse_footprint(footprint, 2), n2v.Config())
    graph = recipe.model.graph
    gradients = UnitGradients(recipe, units_of([CorrectedStack(image)], "image"), "cpu")
    total = mechanism.as_weights(gradients.clipped_sum(as_vector(recipe.model.weights, graph), 1.0), graph)
    assert "".join(name for at, name in enumerate("abc") if total[f"net{at}_out.kernel"].any()) == teaching


def test_correlated_noise_is_not_learnt_and_a_wide_footprint_spends_nothing():
    truth = noisy((20, 64, 64), "SYX")[1]
    images = truth + uniform_filter(np.random.default_rng(1).normal(0, 45, truth.shape), (1, 3, 3))
    start = private(images, steps=None, time=0)
    with pytest.warns(n2v.N2VWarning, match="learns nothing where the noise is correlated"):
        trained = private(images, epsilon=1000, steps=16)
    results = [model.predict(images, axes="SYX", smooth=True, progress=False) for model in (trained, start)]
    assert gain(*results, truth) > -0.1
    with pytest.warns(n2v.N2VWarning, match="learns nothing where a wide footprint"):
        assert private(images, footprint="5x5").privacy["epsilon"] == 0


@pytest.mark.parametrize("microbatches", [None, 3])
def test_each_step_gets_the_stated_noise_even_with_no_unit_in_it(monkeypatch, microbatches):
    seen = []
    down = Descent.down
    monkeypatch.setattr(Descent, "down", lambda self, total, rate: seen.append(total) or down(self, total, rate))
    monkeypatch.setattr("n2v.privacy.training.grouped", lambda *_: [])
    model = private(microbatches=microbatches, config=n2v.Config(batch_size=2))
    assert (model.privacy["sampling_rate"], len(seen)) == (0.4, 2)
    assert np.std(seen) == pytest.approx(model.privacy["noise_multiplier"] * sensitivity(microbatches), rel=0.02)


def test_noise_is_gaussian_and_never_repeats():
    first, second = mechanism.normal(10**5), mechanism.normal(10**5)
    assert np.mean(first**4) == pytest.approx(3, abs=0.25)
    assert abs(np.mean(first * second)) < 0.03
    assert not np.array_equal(*(private(seed=0, steps=1).weights["net0_out.kernel"] for _ in range(2)))


def test_only_the_weights_in_the_file_depend_on_the_images(private_model, tmp_path):
    other = private(1000 + 40 * noisy((9, 70, 90), "SYX", seed=3)[0])
    documents = []
    for model in (private_model, other):
        model.save(tmp_path / "m.n2v")
        with zipfile.ZipFile(tmp_path / "m.n2v") as archive:
            documents.append((json.loads(archive.read("model.json")), archive.namelist()))
    assert documents[0] == documents[1]
    assert n2v.load(tmp_path / "m.n2v").privacy == other.privacy
    assert (other.privacy["steps"], other.privacy["unit"], other.history) == (2, "image", [])
    assert 4.9 < other.privacy["epsilon"] <= 5
    assert other.predict(IMAGES[0], progress=False).std() < IMAGES[0].std()


def test_no_training_gives_a_file_that_holds_nothing_of_the_images():
    images = [noisy((48, 48), seed=seed)[0] * (1 + seed) for seed in (0, 1)]
    first, second = (n2v.train(image, time=0, privacy=n2v.Privacy(epsilon=1), progress=False) for image in images)
    assert to_bytes(first._model) == to_bytes(second._model)
    assert first.privacy["epsilon"] == 0


def untrained(images, **options):
    return n2v.train(images, time=0, privacy=n2v.Privacy(epsilon=1, unit="image"), progress=False, **options)


@pytest.mark.parametrize("odd", [("HER2", "GFP", "DAPI"), ("GFP", "DAPI"), ("DAPI",)])
def test_no_single_image_decides_which_channels_the_file_states(odd):
    def stained(*names):
        return n2v.Image(IMAGES[: len(names)], "CYX", channel_names=names)

    usual = [stained("DAPI", "GFP") for _ in range(2)]
    for images in ([stained(*odd), *usual], [*usual, stained(*odd)]):
        with pytest.raises(n2v.InputError, match="number or order of their channels"):
            untrained(images, only_channels=["DAPI"])
    result = untrained(usual, only_channels=["DAPI"]).predict(IMAGES[:2], axes="CYX", progress=False)
    assert [np.array_equal(*pair) for pair in zip(result, IMAGES[:2], strict=True)] == [False, True]


@pytest.mark.parametrize(
    ("footprint", "smear", "axis"),
    [("none", 1, None), ("none", (1, 3), "X"), ("1x5", (1, 3), None), ("1x5", (3, 1), "Y"), ("5x5", 3, None)],
)
def test_only_a_model_that_is_not_told_warns_of_noise_beyond_its_footprint(footprint, smear, axis, recwarn, tmp_path):
    image = uniform_filter(np.random.default_rng(0).normal(100, 30, (160, 160)), smear)
    model = untrained(IMAGES[0], footprint=footprint)
    assert model.predict(image, smooth=True, progress=False).std() < 0.3 * image.std()
    write_model(tmp_path / "m.n2v", replace(model._model, steering=None))  # as those of release 2
    n2v.load(tmp_path / "m.n2v").predict(image, progress=False)
    said = [str(warning.message) for warning in recwarn if warning.category is n2v.N2VWarning]
    assert [f"correlated along {axis}" in message for message in said] == ([True] if axis else [])


def test_the_methods_paragraph_says_what_private_training_did(private_model, tmp_path):
    for name, model, told, untrue in (
        ("none", untrained(IMAGES[0]), "was applied without training", ("was trained", "blind spots")),
        ("some", private_model, "for 2 steps, with differential privacy (epsilon ", ("batches", "no training steps")),
    ):
        result, report = tmp_path / f"{name}.tif", tmp_path / f"{name}.html"
        model.predict(IMAGES[0], out=result, progress=False)
        n2v.check(IMAGES[0], result).save_report(report)
        for page in (model._repr_html_(), report.read_text(encoding="utf-8")):
            assert told in page
            assert not any(words in page for words in untrue)


def test_further_training_cannot_understate_the_guarantee(private_model, model):
    further = private(model=private_model)
    assert further.privacy["steps"] == 4
    assert 7 < further.privacy["epsilon"] < 10
    assert further._model.steering is private_model._model.steering
    with pytest.warns(n2v.N2VWarning, match="no guarantee"):
        assert n2v.train(IMAGES, axes="SYX", steps=1, model=private_model, progress=False).privacy is None
    with pytest.raises(n2v.InputError, match="without privacy"):
        private(model=model)


def test_a_resumed_run_carries_what_it_has_spent(tmp_path):
    cancel = threading.Event()
    options = {"steps": 4, "checkpoint": tmp_path / "c.n2v", "resume": True}
    half = private(progress=lambda event: event.step == 2 and cancel.set(), cancel=cancel, **options)
    assert (half.privacy["steps"], half.privacy["epsilon"] < 4) == (2, True)
    with pytest.raises(n2v.InputError, match="other privacy"):
        private(epsilon=1, **options)
    whole = private(**options)
    assert (whole.privacy["steps"], 4.9 < whole.privacy["epsilon"] <= 5) == (4, True)


@pytest.mark.parametrize(("shape", "axes"), [((3, 6, 24, 24), "SZYX"), ((3, 2, 20, 30), "SCYX"), ((4, 20, 20), "TYX")])
def test_volumes_channels_and_movies_work(shape, axes):
    images = noisy(shape, axes)[0]
    model = n2v.train(images, axes=axes, steps=1, privacy=n2v.Privacy(epsilon=3, microbatches=7), progress=False)
    assert model.predict(images, axes=axes, progress=False).std() < images.std()


def test_the_command_warns_of_too_few_units_and_refuses_what_would_leak(cli):
    n2v.write("a.tif", IMAGES, axes="SYX")
    status, _, said = cli("train", "a.tif", "-o", "m.n2v", "--epsilon", 2, "--delta", 1e-6, "--steps", 1)
    assert (status, n2v.load("m.n2v").privacy["delta"]) == (0, 1e-6)
    assert "5 unit(s) are too few" in said
    for options, cause in (
        (("--epsilon", 2, "--time", 5), "steps and not time"),
        (("--epsilon", 2, "--tensorboard", "logs"), "TensorBoard"),
        (("--epsilon", 2, "--set", "starting_weights=false"), "starting weights"),
        (("--epsilon", 0), "epsilon must be"),
        (("--delta", 1e-6), "need --epsilon"),
    ):
        status, _, said = cli("train", "a.tif", "-o", "other.n2v", *options)
        assert (status, cause in said) == (2, True)
