"""The terms of the loss and the optimizers, against values that are worked out by other means."""

import numpy as np
import pytest

from n2v.model.objective import Twins
from n2v.network.backend import keras, tf
from n2v.network.learner import INITIAL_LOG_SENSITIVITY, OWN_GAIN, blind_spot_loss, twin_loss
from n2v.network.optimizers import MUON_RATE, Adam, Muon


def test_the_loss_is_per_example():
    prediction = np.float32([1, 2, 3]).reshape(3, 1, 1, 1) * np.ones((3, 2, 2, 1), "f4")
    weights = np.float32([[1, 0], [0, 0]]).reshape(1, 2, 2, 1).repeat(3, axis=0)
    assert blind_spot_loss(prediction, 0 * prediction, weights).numpy().tolist() == [1, 4, 9]
    assert blind_spot_loss(prediction, 0 * prediction, weights, "mae").numpy().tolist() == [1, 2, 3]


def twin_gradients(answers, hidden, sensitivity, value, *, span=1, learns=True):
    """For one pixel of ``value`` in two twins: the gradients of their answers, and of their log sensitivities."""

    def pair(values):
        return tf.constant(np.reshape(values, (2, 1, 1, 1)), "float32")

    prediction = pair(answers)
    reported = pair([np.log(sensitivity) - INITIAL_LOG_SENSITIVITY] * 2)
    twins = Twins(channels=(learns,), fractions=(0.5,), spans=(span,))
    with tf.GradientTape() as tape:
        tape.watch([prediction, reported])
        loss = twin_loss(prediction, reported, pair([value] * 2), pair(hidden), twins)
    return [np.ravel(gradient) for gradient in tape.gradient(loss, [prediction, reported])]


@pytest.mark.parametrize(("sensitivity", "span"), [(0.01, 1), (0.5, 1), (0.5, 5)])
def test_a_seen_pixel_is_taught_the_blind_estimate_moved_towards_its_value(sensitivity, span):
    blind, value = 10, 14
    worth = OWN_GAIN / span * sensitivity
    lesson = blind + worth / (1 + worth) * (value - blind)
    for miss in (-1, 0, 1):
        of_answers, _ = twin_gradients([blind, lesson + miss], [1, 0], sensitivity, value, span=span)
        # The blind answer learns nothing here. The other has a squared error, weighted by 1 / (1 - fraction).
        assert of_answers == pytest.approx([0, 4 * miss], abs=1e-4)


def test_the_sensitivity_is_taught_the_twins_disagreement_over_the_residual():
    # The twins differ by 1, which counts 4 times at a fraction of 0.5. The first one's residual is 4.
    right = 4 * 1**2 / 4**2
    slopes = [twin_gradients([10, 11], [1, 1], right * factor, 14)[1][0] for factor in (0.5, 1, 2)]
    assert slopes[0] < 0 < slopes[2]
    assert slopes[1] == pytest.approx(0, abs=1e-5)
    assert not twin_gradients([10, 11], [1, 1], right, 14)[0].any()


def test_a_huge_sensitivity_is_pulled_back_by_a_bounded_gradient():
    large, huge = (twin_gradients([10, 11], [1, 1], sensitivity, 14)[1] for sensitivity in (1e3, 1e30))
    assert huge == pytest.approx(large)
    assert (huge > 0).all()


def test_twins_teach_nothing_where_no_pixel_is_hidden_or_the_channel_has_none():
    assert not np.any(twin_gradients([10, 11], [0, 0], 0.5, 14))
    assert not np.any(twin_gradients([10, 11], [1, 0], 0.5, 14, learns=False))


def test_adam_takes_the_steps_of_keras():
    rng = np.random.default_rng(0)
    start = {"kernel": rng.standard_normal((3, 3, 2, 4), "f4"), "bias": rng.standard_normal(4, "f4")}
    ours = Adam({name: tf.Variable(array) for name, array in start.items()}, beta2=0.99)
    expected = [keras.Variable(array) for array in start.values()]
    stock = keras.optimizers.Adam(0.01, beta_2=0.99, epsilon=1e-9)
    for scale in (1, 0.1, 5, 1, 2):
        gradients = {name: scale * rng.standard_normal(array.shape, "f4") for name, array in start.items()}
        ours.apply(ours.pack(gradients), tf.constant(0.01))
        stock.apply([tf.constant(gradient) for gradient in gradients.values()], expected)
    for found, wanted in zip(ours.variables.values(), expected, strict=True):
        assert found.numpy() == pytest.approx(wanted.numpy(), abs=1e-5)


def after_muon(gradients, start=0.0, weight_decay=0.0):
    variables = {name: tf.Variable(np.full_like(gradient, start)) for name, gradient in gradients.items()}
    muon = Muon(variables, [name for name in variables if name != "bias"], weight_decay, beta2=0.99)
    muon.apply(muon.pack(gradients), tf.constant(1 / MUON_RATE))
    return {name: variable.numpy() for name, variable in variables.items()}


def test_muon_steps_orthogonally_downhill_whatever_shares_its_batch():
    rng = np.random.default_rng(0)
    gradients = {"small": rng.standard_normal((3, 3, 2, 8), "f4"), "bias": rng.standard_normal(8, "f4")}
    alone = after_muon(gradients)["small"]
    padded = after_muon({"large": rng.standard_normal((3, 3, 8, 8), "f4"), **gradients})["small"]
    assert padded == pytest.approx(alone, abs=1e-4)
    assert np.linalg.svd(alone.reshape(18, 8), compute_uv=False) == pytest.approx(np.ones(8), abs=0.35)
    assert np.sum(alone * gradients["small"]) < 0


def test_weight_decay_shrinks_only_the_hidden_kernels():
    found = after_muon({"kernel": np.zeros((3, 3, 2, 8), "f4"), "bias": np.zeros(8, "f4")}, 1.0, weight_decay=0.25)
    assert found["kernel"] == pytest.approx(0.75)
    assert found["bias"] == pytest.approx(1)
