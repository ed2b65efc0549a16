"""What an export holds of a model, and what it lacks: the steps that search whole planes, and often other frames."""

from __future__ import annotations

from dataclasses import replace

from n2v.imaging.movies.context import SINGLE_FRAME
from n2v.model.graph import INPUT, GraphBuilder
from n2v.model.model import Model


def as_exported(model: Model, *, with_context: bool) -> Model:
    """The model for raw pixels.

    Without ``with_context``, a single frame stands in for the means of other frames, which few programs can make.
    """
    graph = model.graph
    model = replace(model, normalisation=model.normalisation.for_raw_pixels())
    if with_context or not graph.context.means:
        return model
    builder = GraphBuilder(graph.rank, graph.channels)
    frames = builder.concat("as_context", *[INPUT] * graph.context.frames)
    for step in graph.steps:
        builder.append(replace(step, inputs=tuple(frames if name == INPUT else name for name in step.inputs)))
    return replace(model, graph=replace(graph, context=SINGLE_FRAME, steps=tuple(builder.steps)))


def lacking_steps(model: Model, *, with_context: bool) -> str:
    """What the user of an export must do before it. Empty if it does all that the model does."""
    corrections = model.corrections
    steps = {
        "leave out padding, NaN or masked pixels": corrections.padding,
        "fill in hot pixels": corrections.hot_pixels,
        "remove stripes": corrections.stripes,
        "use other frames": model.graph.context.means and not with_context,
        "align the other frames, or stop at a cut": model.graph.context.means and with_context,
        "pick channels": bool(model.picked_channels),
    }
    lacking = [step for step, is_used in steps.items() if is_used]
    if not lacking:
        return ""
    text = f"Unlike n2v, the export does not {', nor '.join(lacking)}. On images that need none of that, the two agree."
    if model.picked_channels:
        numbers = [str(number) for number, is_picked in enumerate(model.picked_channels) if is_picked]
        text += f" Give it only channel(s) {', '.join(numbers)}."
    return text
