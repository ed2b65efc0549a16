"""Layers against Keras' own, and the graphs against the kernels of an Apple GPU."""

import functools

import numpy as np
import pytest
from support import DATA, assert_same, ignoring, noisy, objective_for, slow, thorough, untrained

import n2v
from n2v.model.objective import Batch
from n2v.network import builder, layers
from n2v.network.backend import keras, tf
from n2v.network.builder import STOCK, Style
from n2v.network.device import Device, cpu
from n2v.network.forward import Network
from n2v.network.learner import Learner
from n2v.observing.observation import observe
from n2v.prediction.suitability import fitting_stack
from n2v.prediction.tiles import plan_layout

METAL = Device("metal", "a pretend Apple GPU")
KERNELS = {
    line.split()[0]: int(line.split()[1])
    for line in (DATA / "metal_kernels.txt").read_text().splitlines()
    if not line.startswith("#")
}
KERNELS |= {"Pad": 4, "PadV2": 4, "MirrorPad": 4}  # they take rank 5, but corrupt large tensors there
# TensorFlow registers these for every device.
EVERYWHERE = {"Const", "Identity", "Placeholder", "ReadVariableOp", "Reshape", "Shape", "ShapeN", "ExpandDims"}
EVERYWHERE |= {"Squeeze", "StopGradient", "NoOp", "Size", "Rank"}


def not_on_metal(function, *arguments):
    found = set()
    for op in function.get_concrete_function(*arguments).graph.get_operations():
        tensors = [t for t in (*op.inputs, *op.outputs) if t.dtype.is_floating]
        rank = max((t.shape.rank or 0 for t in tensors), default=0)
        if tensors and rank > (5 if op.type in EVERYWHERE else KERNELS.get(op.type, -1)):
            found.add(op.type)
        if "_XlaMustCompile" in op.node_def.attr or any(t.dtype != tf.float32 for t in tensors):
            found.add(op.type)
    return found


def batch(graph, shape):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((*shape, graph.inputs), np.float32)
    target = rng.standard_normal((*shape, graph.channels), np.float32)
    return Batch(inputs, target, (rng.random(target.shape) < 0.2) / np.float32(0.2 * target.size))


shallow = functools.partial(untrained, depth=1)  # a further level has the same operations
MODELS = {
    "auto 2D": lambda: shallow(channels=2, joint=False, restore=(0, 5), time_context=1),
    "auto 3D": lambda: shallow(rank=3, restore=(3,)),
    "auto movie": lambda: shallow(channels=2, means=True),
    "n2v 2D": lambda: shallow("n2v", residual=True),
    "n2v 3D": lambda: shallow("n2v", 3),
    "n2v2 2D": lambda: shallow("n2v2", channels=3),
    "n2v2 3D": lambda: shallow("n2v2", 3),
    "average 3D": lambda: shallow("n2v", 3, pooling="average"),
    "0.3.x 3D": lambda: n2v.load(DATA / "old_models/plain_3d"),
    "0.3.x per channel": lambda: n2v.load(DATA / "old_models/rgb_per_channel"),
}


QUICK = ("auto 2D", "auto 3D", "auto movie", "n2v2 2D", "n2v2 3D")  # together they have every kind of step


@pytest.mark.thorough
@pytest.mark.parametrize("name", [name if name in QUICK else slow(name) for name in MODELS])
@ignoring("Retrain the model")
def test_metal_has_a_kernel_for_every_operation(name):
    model = MODELS[name]()._model
    graph, objective = model.graph, objective_for(model)
    assert objective.mixed_precision
    learner = Learner(graph, model.weights, METAL, objective)
    data = batch(graph, (2, *[8] * graph.rank))
    assert not not_on_metal(learner.gradients, *data.arrays)
    assert not not_on_metal(learner.update, learner.gradients(*data.arrays)[1], np.float32([0.1, 1]))
    assert not not_on_metal(Network(graph, model.weights, METAL).forward)
    assert not learner.gradients._jit_compile


def longest_axis(function, shape, *others):
    """Of all tensors around convolutions, pools and their gradients, in the graph for inputs of these shapes."""
    specs = [tf.TensorSpec(each) for each in (shape, *others)]
    graph = tf.function(function.python_function, autograph=False).get_concrete_function(*specs).graph
    sliding = [op for op in graph.get_operations() if op.type.startswith(("Conv", "MaxPool", "AvgPool"))]
    if function.input_signature:  # that graph serves every shape, so it has no pieces
        general = function.get_concrete_function().graph.get_operations()
        assert sum(op.type == "Conv2D" for op in general) == sum(op.type == "Conv2D" for op in sliding)
    return max(max(t.shape) for op in sliding for t in (*op.inputs, *op.outputs) if t.dtype.is_floating)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "shape", "memory"),
    [
        ("auto 3D", (1, 10, 1024, 1024), None),
        slow("auto 3D", (9000, 8, 8, 8), 64 * 10**9),
        slow("n2v2 3D", (1, 10, 1024, 1024), None),
        slow("0.3.x 3D", (1, 64, 2048, 2048), 64 * 10**9),
        ("0.3.x 3D", (1, 70_000, 8, 8), None),
        ("n2v2 2D", (1, 8, 65_535), None),
        ("n2v 2D", (100_000, 8, 8), 64 * 10**9),
    ],
)
def test_metal_predicts_real_layouts_within_its_size_limit(name, shape, memory):
    model = MODELS[name]()._model
    graph = model.graph
    pixels = np.broadcast_to(np.float32(0), (*shape, graph.channels))
    stack = fitting_stack(model, observe(n2v.Image(pixels, "SZYXC" if graph.rank == 3 else "SYXC")))
    tiling, batch_size, *_ = plan_layout(model, stack, memory, gpu=True)
    tiles = (batch_size, *(axis.length for axis in tiling.axes), graph.inputs)
    assert longest_axis(Network(graph, model.weights, METAL).function_for(tiles), tiles) < 2**16


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "shape"), [("auto 3D", (2, 8, 512, 512)), ("n2v2 3D", (8192, 8, 8, 8)), ("auto 2D", (2, 70_000, 8))]
)
def test_metal_trains_within_its_size_limit(name, shape):
    model = MODELS[name]()._model
    graph = model.graph
    learner = Learner(graph, model.weights, METAL, objective_for(model))
    target = (*shape, graph.channels)
    assert longest_axis(learner.gradients, (*shape, graph.inputs), target, target) < 2**16


def test_metal_refuses_a_length_that_its_graph_could_not_cut():
    layer = layers.Conv(1, (3, 3), "metal")
    layer.build((None, None, None, 1))
    general = tf.function(layer.call, input_signature=[tf.TensorSpec((None, None, None, 1))], autograph=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Apple GPU"):
        general(tf.zeros((2, 1, 2**16, 1)))


def test_metal_predicts_a_very_long_image():
    model, image = untrained("n2v2", depth=1), noisy((2, 4, 70_000), "SYX")[0][..., None]
    x = model._model.normalisation.before(image)
    found, expected = (Network(model._model.graph, model._model.weights, on)(x) for on in (METAL, cpu()))
    assert_same(found, expected)


def outputs_and_gradients(network, x, weights):
    with tf.GradientTape() as tape:
        y = network(x, training=True)
        loss = tf.reduce_sum(tf.square(y) * weights)
    return y, tape.gradient(loss, network.trainable_variables)


def test_a_stock_3d_network_fails_that_check():
    network = builder.build(shallow("n2v", 3)._model.graph, STOCK)
    step = tf.function(lambda x: outputs_and_gradients(network, x, 1.0))
    assert {"Conv3D", "MaxPool3D", "Conv3DBackpropFilterV2"} <= not_on_metal(step, tf.zeros((2, 8, 8, 8, 1)))


@pytest.mark.parametrize(
    ("name", "profile", "shape"),
    [
        slow("n2v 3D", "metal", (4, 32, 64, 64)),  # the batch on which n2v 0.3 stops
        ("n2v2 3D", "metal", (2, 8, 8, 12)),
        ("n2v2 3D", "metal in pieces", (1, 24, 4, 28)),
        ("auto 3D", "metal", (2, 5, 8, 12)),
        ("n2v2 2D", "metal in pieces", (2, 24, 40)),
        ("n2v2 3D", "cuda", (2, 8, 8, 12)),
        ("average 3D", "cpu", (2, 4, 8, 12)),
        ("auto 3D", "cpu", (2, 5, 8, 12)),
        ("n2v2 2D", "cpu", (1, 16, 20)),
    ],
)
def test_layers_match_the_stock_ones(name, profile, shape, monkeypatch):
    if profile == "metal in pieces":
        profile = "metal"
        monkeypatch.setattr(layers, "LONGEST_AXIS", 21)
    model = MODELS[name]()._model
    x, _, weights = batch(model.graph, shape).arrays
    results = []
    for kind in (Style(profile), STOCK):
        network = builder.build(model.graph, kind)
        builder.set_weights(network, model.graph, model.weights)
        y, gradients = outputs_and_gradients(network, x, weights)
        state = builder.get_weights(network, model.graph).values()
        results.append([np.concatenate([np.ravel(a) for a in part]) for part in ([y], gradients, state)])
    for ours, stock, tolerance in zip(*results, (1e-3, 1e-2, 1e-4), strict=True):
        assert np.abs(ours - stock).max() <= tolerance * np.ptp(stock)


@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 3, 4, 5, 6), -1), ((2, 3, 4, 5, 6), 1), ((2, 4, 5, 3), -1), ((8, 3), 1)]
)
def test_batch_norm_is_a_drop_in(shape, axis, tmp_path):
    x, weights = np.random.default_rng(0).normal(3, 2, (2, *shape)).astype("f4")
    ours, stock = (
        keras.Sequential([keras.Input(shape[1:]), kind(axis=axis, momentum=0.5)])
        for kind in (n2v.BatchNorm, keras.layers.BatchNormalization)
    )
    found, expected = (tf.nest.flatten(outputs_and_gradients(network, x, weights)) for network in (ours, stock))
    for a, b in zip(found + ours.get_weights(), expected + stock.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3)
    ours.save(tmp_path / "m.keras")
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "m.keras")(x), stock(x), atol=1e-4)


@pytest.mark.parametrize("profile", [thorough("metal"), slow("cuda")])
def test_a_model_trained_under_one_profile_predicts_the_same_under_another(profile, monkeypatch, tmp_path):
    image = noisy((8, 24, 24), "ZYX")[0]
    monkeypatch.setenv("N2V_DEVICE_PROFILE", profile)
    config = n2v.Config(width=4, depth=1, mixed_precision=False)
    model = n2v.train(image, axes="ZYX", steps=2, method="n2v2", config=config, progress=False)
    there = model.predict(image, axes="ZYX")
    model.save(tmp_path / "m.n2v")
    monkeypatch.delenv("N2V_DEVICE_PROFILE")
    assert_same(n2v.load(tmp_path / "m.n2v").predict(image, axes="ZYX"), there)


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["auto", "n2v"])
def test_two_devices_give_the_loss_of_one(method, two_cpus):
    model = untrained(method, depth=0)._model
    data = batch(model.graph, (4, 16, 16))
    objective = objective_for(model)
    losses = []
    for device in (cpu(), Device("cpu", "two", names=two_cpus)):
        learner = Learner(model.graph, model.weights, device, objective)
        losses.append([learner.step(data, 1e-3).mse for _ in range(4)])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
    assert losses[0][-1] < losses[0][0]


def test_mixed_precision_keeps_float32_at_both_ends():
    graph = untrained()._model.graph
    network = builder.build_for_training(graph, Style("cuda", mixed_precision=True))
    assert network.get_layer("net0_middle_0").compute_dtype == "bfloat16"
    assert {network.get_layer(name).compute_dtype for name in ("net0_down0_0", "net0_out")} == {"float32"}
    assert {variable.dtype for variable in network.weights} | {network.outputs[0].dtype} == {"float32"}


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 1, 8, 8)])
def test_a_cpu_is_given_no_convolution_for_which_onednn_has_only_a_reference_kernel(shape):
    model = untrained("n2v", len(shape) - 1, depth=0, batch_norm=False)._model
    learner = Learner(model.graph, model.weights, cpu(), objective_for(model))
    operations = learner.gradients.get_concrete_function(*batch(model.graph, shape).arrays).graph.get_operations()
    assert {op.inputs[0].shape[0] for op in operations if op.type == "Conv2D"} == {2}
    assert not [op for op in operations if op.type.startswith("Conv3D")]
