"""What a recipe chooses, and the reasons that it gives. Nothing is trained here."""

import json

import numpy as np
import pytest
from scipy import ndimage
from support import filmed, ignoring, noisy

import n2v
from n2v.observing.observation import observe
from n2v.recipe import choose, choose_declared
from n2v.recipe.course import CPU, Course, Hardware
from n2v.recipe.request import Budget, Request
from n2v.recipe.training_set import TrainingSet
from n2v.training.plan import plan_request

IMAGE, TRUTH = noisy((96, 96))
NOISE = ndimage.gaussian_filter(np.random.default_rng(1).standard_normal((160, 160)), 0.7)
CORRELATED = noisy((160, 160))[1] + 20 * NOISE / NOISE.std()


def request_for(image, axes="YX", **options):
    return Request(observations=[observe(image, axes=axes)], seed=0, **options)


def recipe_of(image, axes="YX", hardware=CPU, **options):
    request = request_for(image, axes, **options)
    return choose(TrainingSet(request), request, hardware)


def table_of(recipe):
    return {choice.name: f"{choice.value}, as {choice.reason}" for choice in recipe.model.recipe}


def test_the_table_says_what_the_run_will_do():
    recipe = recipe_of(IMAGE, config=n2v.Config(batch_size=6))
    table = table_of(recipe)
    assert len(table) == len(recipe.model.recipe)
    assert table["footprint"] == "none, as the noise is independent between pixels"
    assert (table["batch size"], recipe.course.batch_size) == ("6, as it was asked for", 6)
    assert (table["patch"][:8], recipe.course.patch) == ("64 x 64,", (64, 64))
    assert not {"channels", "other frames"} & set(table)  # there was nothing to choose
    assert len(table) < 15  # training adds the share that it keeps


@pytest.mark.parametrize(
    ("image", "options", "budget", "last_layers"),
    [
        (IMAGE, {}, "80 steps or 8 s", 7),
        (np.tile(IMAGE, (8, 8)), {}, "180 steps or 18 s", None),
        (IMAGE, {"budget": Budget(steps=80)}, "80 steps", None),
        (IMAGE, {"config": n2v.Config(width=24)}, "8 s", None),
        (CORRELATED, {}, "no training", None),
        (CORRELATED, {"budget": Budget(seconds=5)}, "5 s", None),
        (CORRELATED, {"method": "n2v"}, "38 s", None),
    ],
)
def test_the_default_budget_is_what_can_pay_and_a_given_one_stays(image, options, budget, last_layers):
    course = recipe_of(image, **options).course
    assert (course.budget.in_words(), course.last_layers) == (budget, last_layers)


def test_a_model_keeps_its_table_which_without_training_has_nothing_on_training(tmp_path):
    model = n2v.train(IMAGE, time=0, progress=False)
    model.save(tmp_path / "m.n2v")
    stored = n2v.load(tmp_path / "m.n2v")._model.recipe
    assert stored == model._model.recipe
    assert [choice.name for choice in stored] == ["starting weights", "footprint", "budget"]


@pytest.mark.parametrize("method", ["n2v", "n2v2"])
def test_the_published_methods_get_nothing_of_auto(method):
    recipe = recipe_of(CORRELATED, method=method)
    graph, objective = recipe.model.graph, recipe.course.objective
    assert (objective.optimizer, objective.twins, objective.weight_decay) == ("adam", None, 0)
    assert (graph.width, graph.output, recipe.model.steering) == (32, graph.trained, None)
    assert table_of(recipe)["starting weights"] == "no, as the method is kept as published"


@pytest.mark.parametrize("options", [{}, {"footprint": "5x5"}, {"config": n2v.Config(depth=1)}])
def test_correlated_noise_is_told_or_else_its_detail_is_restored(options):
    model = recipe_of(CORRELATED, **options).model
    is_told = "config" not in options
    assert not model.noise[0].colour.is_white
    assert bool(model.steering) == (not options)  # a given footprint holds for other images too
    assert (model.graph.output == model.graph.trained) == is_told


def test_channels_are_apart_however_alike_they_are_and_an_empty_one_passes_through():
    colour = np.stack([noisy((96, 96), seed=s)[0] - noisy((96, 96), seed=s)[1] + TRUTH for s in (1, 2, 3)], axis=-1)
    assert recipe_of(colour, "YXC").model.used.channels == "independent"
    assert recipe_of(np.tile(colour, 3), "YXC").model.used.channels == "independent"
    colour[..., 1] = 7
    assert (n2v.Denoiser(recipe_of(colour, "YXC").model).predict(colour, axes="YXC")[..., 1] == 7).all()


def test_no_channel_affects_another_that_shows_something_else():
    image = noisy((64, 64, 3), "YXC")[0]
    model = n2v.Denoiser(recipe_of(image, "YXC").model)
    result = model.predict(image, axes="YXC")
    image[..., 2] = image[::-1, :, 2]
    assert np.array_equal(model.predict(image, axes="YXC")[..., :2], result[..., :2])


def test_a_movie_uses_other_frames_even_without_training():
    recipe = recipe_of(filmed(np.zeros((12, 2)), side=48)[0], "TYX", budget=Budget(seconds=0))
    assert recipe.model.graph.context.means
    assert table_of(recipe)["other frames"].startswith("those before and after each frame")


def test_a_recipe_is_sized_for_other_hardware_as_if_chosen_for_it():
    volume = noisy((16, 64, 64), "ZYX")[0]
    for_gpus, for_cpu = recipe_of(volume, "ZYX", Hardware("cuda", 2)), recipe_of(volume, "ZYX")
    assert (for_gpus.batch_shape, for_cpu.batch_shape) == ((8, 16, 64, 64), (4, 8, 32, 32))
    resized = for_gpus.sized_for(CPU)
    assert (resized.course, resized.model.recipe) == (for_cpu.course, for_cpu.model.recipe)


def test_a_course_survives_json_even_with_a_constant_channel():
    recipe = recipe_of(np.stack([IMAGE, 0 * IMAGE]), "CYX")
    assert Course.from_json(json.loads(json.dumps(recipe.course.to_json())), recipe.model.graph) == recipe.course


def test_a_declared_recipe_names_nothing_that_would_be_measured():
    table = table_of(choose_declared(2, np.ones((1, 1), bool), n2v.Config()))
    assert list(table) == ["starting weights", "channels", "footprint"]


@pytest.mark.parametrize(
    ("shape", "axes"), [((13, 48, 48), "ZYX"), ((3, 48, 48), "ZYX"), ((1, 96, 96), "ZYX"), ((9, 128, 16), "SYX")]
)
@pytest.mark.parametrize("method", ["auto", "n2v"])
@ignoring("too small")
def test_the_patch_fits_the_images_and_the_network(shape, axes, method):
    plan = plan_request(request_for(noisy(shape, axes)[0], axes, method=method, config=n2v.Config(width=4)))
    patch = plan.batches(0).inputs.shape[1:-1]
    assert not np.any(np.mod(patch, plan.model.graph.multiple))
    assert np.less_equal(patch, shape[-len(patch) :]).all()
