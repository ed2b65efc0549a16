"""Telling a network the noise. Its colour sets a gain and a bias for each filter, which fold into ordinary weights.

So a model's weights are always those for one noise, and training, exports and every runtime need know nothing more.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from n2v.model.graph import Graph, Role, Weights
from n2v.model.unet import tower_name
from n2v.observing.noise.spectrum import TRAITS, WHITE, Colour

SUFFIX = ".steering"


@dataclass(frozen=True, eq=False)
class Steering:
    """How a model's weights follow the noise."""

    arrays: Weights = field(repr=False)
    """``reading.first`` and ``reading.second`` turn a colour into a code. For each convolution of a U-Net,
    ``NAME.steering`` is (code, 2, filters), and turns that into the logarithms of gains and into biases."""
    colours: tuple[Colour, ...]
    """For each channel, the noise that the weights are now for."""

    def retold(self, graph: Graph, weights: Weights, colours: Sequence[Colour]) -> Weights:
        """The same weights, with all that training has taught them, for other noise."""
        weights = dict(weights)
        pairs = zip(colours, self.colours, strict=True)
        changes = [self._code(new) - self._code(old) for new, old in pairs]
        for name, steering, channel, filters in self._steered(graph):
            if changes[channel].any():
                log_gain, bias = np.tensordot(changes[channel], steering, 1)
                kernel, biases = (weights[f"{name}.{part}"].copy() for part in ("kernel", "bias"))
                kernel[..., filters] *= np.exp(log_gain)
                biases[filters] += bias
                weights |= {f"{name}.kernel": kernel, f"{name}.bias": biases}
        return weights

    def _code(self, colour: Colour) -> np.ndarray:
        """Zeros for white noise."""
        told = colour.told()
        hidden = told @ self.arrays["reading.first"]
        hidden = hidden * (1 + np.tanh(hidden / 2)) / 2  # SiLU
        return np.concatenate([told[:TRAITS], np.tanh(hidden @ self.arrays["reading.second"])])

    def _steered(self, graph: Graph) -> Iterator[tuple[str, np.ndarray, int, slice]]:
        """Each convolution with its steering, the channel whose noise it follows, and the filters that do so."""
        channels = graph.channels // graph.networks
        # Only a joint network has several, so the two indices add up to a channel.
        towers = graph.unets // graph.networks
        for key in (key for key in self.arrays if key.endswith(SUFFIX)):
            layer, steering = key.removesuffix(SUFFIX), self.arrays[key]
            for network in range(graph.networks):
                first = f"{tower_name(network, 0)}_{layer}"
                if graph.parameters[f"{first}.bias"].step.role is Role.OUTPUT:  # it has each output for all channels
                    for own in range(channels):
                        yield first, steering, network + (own if towers > 1 else 0), slice(own, None, channels)
                else:
                    for tower in range(towers):
                        name = f"{tower_name(network, tower)}_{layer}"
                        yield name, steering, network + tower, slice(steering.shape[-1])

    def check(self, graph: Graph, weights: Weights) -> None:
        """Raise unless it fits the network, and its numbers are finite."""
        steered = {name for name, *_ in self._steered(graph)}
        if len(self.colours) != graph.channels or steered != {step.name for step in graph.convolutions(*Role)}:
            raise ValueError("its steering does not fit its network")
        if not all(np.isfinite(own).all() for own in self.arrays.values()):
            raise ValueError("its steering holds NaN or infinite values")
        self.retold(graph, weights, [replace(colour, doubt=colour.doubt + 1) for colour in self.colours])


def as_seen_by(graph: Graph, colour: Colour) -> Colour:
    """Without what the network has no use for: it may see no other slices, or no means of frames."""
    if graph.rank == 2:
        colour = replace(colour, along_z=WHITE.along_z)
    return colour if graph.context.means else replace(colour, carried=0.0, fixed=0.0)
