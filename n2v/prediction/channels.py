"""A large image goes through the network one channel at a time, where each channel has a network of its own.

Memory then does not grow with the channels, and the tiles stay as large as those of one channel, and overlap as little.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from n2v.model.graph import INPUT, Graph
from n2v.model.keeping import as_applied
from n2v.model.model import Model
from n2v.model.normalisation import Normalisation
from n2v.model.unet import tower_name
from n2v.observing.corrected_stack import CorrectedStack
from n2v.prediction.tiles import fits_one_tile


class Pass(NamedTuple):
    """Some channels of an image, and the model for them."""

    model: Model
    stack: CorrectedStack


def passes_over(model: Model, stack: CorrectedStack, memory: int | None, *, smooth: bool, tta: bool) -> list[Pass]:
    """One for all channels, or one for each. The results are the same."""
    is_interleaved = stack.image.axes.endswith("C")  # then a file can only be read and written with all its channels
    # The views of `tta` follow from all channels together.
    if tta or is_interleaved or not _splits(model) or fits_one_tile(as_applied(model, smooth=smooth), stack, memory):
        return [Pass(model, stack)]
    graph = _first_network(model.graph)
    return [Pass(_of_channel(model, graph, index), stack.of_channel(index)) for index in range(stack.channels)]


def _splits(model: Model) -> bool:
    """Not if a channel is constant, if steps follow that join the networks, or if an old network reads another's."""
    graph = model.graph
    if graph.joint or graph.output != graph.trained or not all(model.normalisation.stds):
        return False
    return [step.picks.start for step in graph.steps if INPUT in step.inputs] == list(range(graph.channels))


def _first_network(graph: Graph) -> Graph:
    """All networks have the same steps, so one graph serves them in turn."""
    output = graph.estimates[0].name
    picking, *rest = graph.needed_for(output)
    steps = tuple(
        replace(step, inputs=tuple(INPUT if name == picking.name else name for name in step.inputs)) for step in rest
    )
    return replace(graph, channels=1, steps=steps, output=output, trained=output, sensitivity="")


def _of_channel(model: Model, graph: Graph, index: int) -> Model:
    own = slice(index, index + 1)
    first, name = tower_name(0, 0), tower_name(index, 0)
    scale = model.normalisation
    return replace(
        model,
        graph=graph,
        weights={key: model.weights[name + key.removeprefix(first)] for key in graph.parameters},
        normalisation=Normalisation(scale.means[own], scale.stds[own], scale.offsets[own]),
        footprints=model.footprints[own],
        steering=model.steering and replace(model.steering, colours=model.steering.colours[own]),
        noise=model.noise[own],
    )
