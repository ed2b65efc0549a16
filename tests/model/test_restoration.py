"""Putting back the detail that a wide footprint hides."""

import numpy as np
import pytest
from scipy import ndimage
from support import untrained

from n2v.network import builder
from n2v.network.backend import keras
from n2v.network.builder import Style


def restored(noisy, blind):
    graph = untrained(restore=(3,), depth=0)._model.graph
    x = builder.new_input(graph)
    tensors = builder.apply(graph.steps, x, Style("cpu"))
    restore = keras.Model([x, tensors[graph.trained]], tensors[graph.output])
    return np.asarray(restore([np.float32([y, y])[..., None] for y in (noisy, blind)]))[0, ..., 0]


def test_under_a_wide_footprint_spots_are_restored_and_flat_noise_is_not():
    spot = np.exp(-((np.indices((80, 80)) - 24) ** 2).sum(axis=0) / 8)
    noisy = 6 * spot + np.random.default_rng(0).normal(0, 0.2, spot.shape)
    result = restored(noisy, 4 * spot)

    def box(y, *sides):
        return box(ndimage.uniform_filter(y, sides[0]), *sides[1:]) if sides else y

    expected, noise = box(4 * spot, 3, 3), box((noisy - box(noisy, 3, 3)) ** 2, 25)
    for sides, threshold in (((3, 3), 0.035), ((), 0.25)):
        detail = box((expected - box(expected, 3, 3)) ** 2, 5)
        expected = expected + box(noisy - expected, *sides) * detail / (detail + threshold * noise)
    assert result[16:-16, 16:-16] == pytest.approx(expected[16:-16, 16:-16], abs=1e-3)
    assert 5.5 < result.max() < 6.5
    assert np.abs(result[56:]).max() < 1e-3


@pytest.mark.parametrize("reach", [2, 3, 4])
def test_under_a_wide_footprint_no_grid_is_left(reach):
    """The mean of the ring around a footprint turns noise into lines along the axes."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((128, 128)), 0.6)
    ring = np.pad(np.zeros((2 * reach - 1,) * 2), 1, constant_values=1 / (8 * reach))
    blind = ndimage.convolve(noise, ring)
    lines = [np.diff(y, 2, axis=0)[16:-16, 16:-16].std() for y in (blind, restored(noise, blind))]
    assert lines[1] < 0.35 * lines[0]
