"""Steps after a network, which training does not see: they put back detail from the image.

A network that was trained under a wide footprint has two faults. Its finest detail is a grid of noise, and is smoothed
away. What lay under the footprint is then put back, coarse before fine: much where the result has detail of that size,
and nothing where it is smooth. docs/method.md has the reasons.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from n2v.model.graph import INPUT, Graph, GraphBuilder, Op

# Saved models rely on all of these numbers. The thresholds were picked on ten generated cases and one widefield frame.
COARSE_THRESHOLD = 0.035  # half of the coarse difference is put back where detail has this share of the noise's energy
FINE_THRESHOLD = 0.25  # the same for the whole difference
FINEST_BOX = 3  # the smallest box with a centre, which removes the grid
NOISE_WINDOW = 25  # so wide that a spot is not taken for its own noise


def with_restoration(graph: Graph, boxes: Sequence[int]) -> Graph:
    """The graph with these steps in place of any that follow its networks.

    ``boxes`` has for each network the size of the detail that is put back, or 0 for none.
    """
    builder = GraphBuilder(graph.rank, graph.inputs, graph.needed_for(graph.trained, graph.sensitivity))
    results = []
    for index, estimate in enumerate(graph.estimates):
        name = f"net{index}"
        x = estimate.name
        own_channels = range(index, index + estimate.channels)
        if boxes and boxes[index]:
            x = restore_detail(builder, name, builder.take(f"{name}_noisy", INPUT, own_channels), x, boxes[index])
        results.append(x)
    is_plain = results == [estimate.name for estimate in graph.estimates]
    output = graph.trained if is_plain else builder.concat("output", *results)
    return replace(graph, steps=tuple(builder.steps), output=output)


def restore_detail(graph: GraphBuilder, network: str, noisy: str, blind: str, box: int) -> str:
    """Add the steps that turn the network's estimate ``blind`` into the result. ``box`` is the hidden detail's size."""
    steps = _Steps(graph, network)
    noise = steps.detail_energy(noisy, FINEST_BOX, NOISE_WINDOW)
    x = steps.smooth(blind, FINEST_BOX)
    coarse = steps.smooth(steps.subtract(noisy, x), box)
    x = steps.put_back(x, coarse, box, steps.scale(noise, COARSE_THRESHOLD))
    fine = steps.subtract(noisy, x)
    return steps.put_back(x, fine, FINEST_BOX, steps.scale(noise, FINE_THRESHOLD))


class _Steps:
    """Arithmetic in the plane, with names made up as it goes."""

    def __init__(self, graph: GraphBuilder, network: str) -> None:
        self.graph = graph
        self.network = network

    def _name(self) -> str:
        return f"{self.network}_restoration{len(self.graph.steps)}"

    def _apply(self, op: Op, *inputs: str) -> str:
        return self.graph.apply(op, self._name(), *inputs)

    def _average(self, x: str, height: int, width: int) -> str:
        return self.graph.slide(Op.AVERAGE, self._name(), x, (height, width))

    def scale(self, x: str, factor: float) -> str:
        return self.graph.scale(self._name(), x, factor)

    def subtract(self, a: str, b: str) -> str:
        return self.graph.subtract(self._name(), a, b)

    def smooth(self, x: str, box: int) -> str:
        """Two boxes make a triangle, which does not ring."""
        return self._average(self._average(x, box, box), box, box)

    def detail_energy(self, x: str, box: int, window: int) -> str:
        """The local mean square of what is finer than ``box``."""
        detail = self.subtract(x, self.smooth(x, box))
        squares = self._apply(Op.MULTIPLY, detail, detail)
        return self._average(self._average(squares, window, 1), 1, window)

    def put_back(self, x: str, removed: str, box: int, threshold: str) -> str:
        """Add a share of ``removed`` that grows with the detail of ``x``, and is half at ``threshold``."""
        share = self._apply(Op.SHARE, self.detail_energy(x, box, window=2 * box - 1), threshold)
        return self._apply(Op.ADD, x, self._apply(Op.MULTIPLY, removed, share))
