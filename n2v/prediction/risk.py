"""By how much two networks differ in their error, with no truth at hand.

Stein's unbiased risk estimate is what a network removes, plus twice the noise that it lets through. The second is
measured by adding a little noise like the image's (Ramani, Blu and Unser 2008). That noise has the measured colour, so
a network gains nothing by copying what neighbours or frames share, as it would at blind spots.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from n2v.observing.noise.record import Noise

PROBE = 0.1  # of the noise: so small that the networks answer in proportion

Network = Callable[[np.ndarray], np.ndarray]
"""From a batch with the channels of all its frames last, to the results for the first frame."""


class Change(NamedTuple):
    """What one network makes otherwise than another, pixel by pixel.

    Going a share s of the way changes the squared error by s² ``size`` - 2 s (``fit`` - ``leak``), on average.
    """

    size: np.ndarray
    """The square of the results' difference."""
    fit: np.ndarray
    """That difference times what the first network removes."""
    leak: np.ndarray
    """The part of ``fit`` that only comes from letting more noise through."""
    variance: np.ndarray
    """The noise's."""

    @property
    def excess(self) -> np.ndarray:
        """The second network's squared error, less the first's."""
        return np.asarray(self.size - 2 * (self.fit - self.leak))


class Baseline:
    """One network's answers to a batch, with which others are compared. ``noises`` are in the batch's units."""

    def __init__(self, network: Network, inputs: np.ndarray, noises: Sequence[Noise], rng: np.random.Generator) -> None:
        channels = len(noises)
        self._inputs = inputs
        self._result = network(inputs)
        self._variance = np.stack([own.variance_at(self._result[..., at]) for at, own in enumerate(noises)], axis=-1)
        probe = np.empty_like(inputs)
        for at, noise in enumerate(noises):
            own, shared = noise.colour.drawn(rng, inputs.shape[:-1])
            sigmas = np.sqrt(self._variance[..., at])
            probe[..., at::channels] = (sigmas * shared)[..., None]
            probe[..., at] = sigmas * own
        self._noise = probe[..., :channels]
        self._probed = inputs + np.float32(PROBE) * probe
        self._response = network(self._probed) - self._result

    def with_noise_as_removed(self) -> Baseline:
        """With more noise, if the network removes more than there should be. Heavy tails hide from a noise's measure.

        What a good denoiser removes has the noise's variance, less the part that it lets through.
        """
        axes = tuple(range(self._result.ndim - 1))
        removed = np.mean((self._inputs[..., : self._result.shape[-1]] - self._result) ** 2, axis=axes)
        expected = np.mean(self._variance - self._noise * self._response / PROBE, axis=axes)
        factor = np.divide(removed, expected, out=np.ones_like(expected), where=expected > 0)
        raised = copy.copy(self)
        raised._noise = self._noise * np.maximum(factor, 1)
        return raised

    def compared_with(self, network: Network) -> Change:
        """What this other network changes."""
        result = network(self._inputs)
        difference = result - self._result
        removed = self._inputs[..., : result.shape[-1]] - self._result
        leak = self._noise * (network(self._probed) - result - self._response) / PROBE
        return Change(difference**2, difference * removed, leak, self._variance)
