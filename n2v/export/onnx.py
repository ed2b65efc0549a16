"""What an export holds of a model, as an ONNX file: channels last, any size, raw intensities in and out.

Here too is the comparison with n2v's own prediction, which every export must pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from n2v.errors import ModelError
from n2v.imaging.movies.context import SINGLE_FRAME
from n2v.model.graph import INPUT, GraphBuilder
from n2v.model.keeping import as_applied
from n2v.model.model import Model
from n2v.model.onnx import INPUT_NAME, to_onnx
from n2v.prediction.predictor import Predictor
from n2v.prediction.sessions import session_for
from n2v.prediction.tiles import padding

_TEST_SHAPE = (9, 37, 50)  # not multiples of the pooling size, so that the padding is tested too

# The example is like a usual noisy image: blobs of a few pixels, and noise, with a spread of about 1 together.
BLOB_SIGMA = 3
SIGNAL = 0.9
NOISE = 0.4

TOLERANCE = 1e-4  # of the result's range: runtimes sum in different orders
FLOAT32_TOLERANCE = 1e-6  # of its largest value: a few units in the last place, which matters under a large offset


def as_exported(model: Model, *, with_context: bool, smooth: bool) -> Model:
    """The model for raw pixels.

    Without ``with_context``, a single frame stands in for the means of other frames, which few programs can make.
    """
    model = as_applied(model, smooth=smooth)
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


def verified_onnx(model: Model, note: str) -> bytes:
    """The graph, once it has been run and found to predict as n2v does."""
    content = to_onnx(model.graph, model.weights, model.normalisation, note)
    batch = example(model, _TEST_SHAPE[-model.graph.rank :])
    compare("ONNX export", session_for(content).run(None, {INPUT_NAME: batch})[0], predicted(model, batch))
    return content


def example(model: Model, shape: Sequence[int]) -> np.ndarray:
    """A batch of one generated image with the model's intensities. No training data goes into an export."""
    rng = np.random.default_rng(0)
    size = (1, *shape, model.graph.inputs)
    blobs = ndimage.gaussian_filter(rng.standard_normal(size), BLOB_SIGMA, axes=range(1, 1 + len(shape)))
    pixels = SIGNAL * blobs / blobs.std() + NOISE * rng.standard_normal(size)
    normalisation = model.normalisation
    stds = model.graph.context.for_every_frame(normalisation.stds)
    means = model.graph.context.for_every_frame(normalisation.means)
    return np.asarray(pixels * stds + means, np.float32)


def predicted(model: Model, batch: np.ndarray) -> np.ndarray:
    """What n2v makes of a batch of any size, on the CPU."""
    sides = batch.shape[1:-1]
    pads = list(map(padding, sides, model.graph.multiple))
    result = Predictor.on("cpu", model)(np.pad(batch, [(0, 0), *pads, (0, 0)], mode="reflect"))
    inside = (slice(before, before + side) for (before, _), side in zip(pads, sides, strict=True))
    return result[:, *inside]


def compare(what: str, found: np.ndarray, expected: np.ndarray) -> None:
    """Raise a ``ModelError`` unless the two agree."""
    allowed = TOLERANCE * np.ptp(expected) + FLOAT32_TOLERANCE * np.abs(expected).max()
    if found.shape != expected.shape or not np.abs(found - expected).max() <= allowed:
        raise ModelError(f"the {what} does not predict what n2v does, so nothing was written. Please report this")
