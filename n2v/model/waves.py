"""Steps around a network, for an image with plane waves. Ripple goes before it, and other waves come back after it.

A network sees a few periods at a time, and is told only broad bands. So it takes a fine wave for noise, and a coarse
ripple for the specimen. A narrow filter does better. The steps follow from the image, and are never stored.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy import fft

from n2v.model.graph import INPUT, Graph, GraphBuilder, Op, Role, Step, Weights
from n2v.model.model import Model
from n2v.observing.noise.spectrum import FINE_GRID, Colour, Wave, distances_from

# How far from a wave's frequency a filter passes, in cycles a pixel.
WIDE = 0.07  # with 3% of the noise. Narrower bands blur the outlines of stripes, and wider ones only add noise
NARROW = 0.03  # with a fifth as much, so that a faint wave stands out
SHORT_REACH = 10  # pixels: where the main lobe of the wide filter ends,
LONG_REACH = 16  # and most of the narrow one's
WINDOW = 17  # pixels. Two such boxes tell where a wave is
BACKGROUND = 7  # and two of these leave under a twentieth of any ripple

# The power in the narrow band, at which half of a wave is dealt with.
CLEAR_WAVE = 1.6  # over the noise's
CLEAR_RIPPLE = 3  # over that beside the band. Most of what is removed is then ripple


def colours_of(model: Model) -> Sequence[Colour]:
    """For each channel, the noise that the model is now for. Empty for the papers' methods, which stay as published."""
    if model.steering:
        return model.steering.colours
    return [noise.colour for noise in model.noise] if model.method == "auto" else []


def has_waves(model: Model) -> bool:
    """Whether ``with_waves`` adds steps. A flip turns a wave, so only half a turn leaves such a model as it is."""
    return any(colour.waves or _ripples(model.graph, colour) for colour in colours_of(model))


def _ripples(graph: Graph, colour: Colour) -> Sequence[Wave]:
    """A network that sees other planes is left to tell ripple from the specimen by those."""
    return colour.ripples if graph.rank == 2 and not graph.context else ()


def is_trained_amiss(model: Model) -> np.ndarray:
    """For each network, whether training has taught it a task that these steps take from it.

    It has learnt a ripple that it will not see. And it has learnt a part of a wave, whose rest the filter may then
    miss. A partner shows the whole wave, so there training goes on to learn it.
    """
    flags = [
        bool(_ripples(model.graph, colour) or (colour.waves and not model.partners)) for colour in colours_of(model)
    ]
    return np.asarray(np.reshape(flags or [False] * model.graph.channels, (model.graph.networks, -1)).any(axis=1))


def with_room_for_waves(model: Model) -> Model:
    """A model whose steps will reach as far as those for any image, to cut an image before it is measured."""
    any_wave = ((0.25, 0.0),)
    return model.told([replace(colour, waves=any_wave, ripples=any_wave) for colour in colours_of(model)])


def with_waves(model: Model) -> Model:
    """The model with these steps around its own, or itself if it needs none."""
    if not has_waves(model):
        return model
    graph = model.graph
    steps = _Steps(GraphBuilder(graph.rank, graph.inputs), dict(model.weights))
    colours = list(enumerate(colours_of(model)))
    seen = INPUT
    if any(_ripples(graph, colour) for _, colour in colours):
        seen = steps.joined(_without_ripples(steps, steps.channel(INPUT, at), colour) for at, colour in colours)
    for step in graph.steps:
        steps.graph.append(replace(step, inputs=tuple(seen if name == INPUT else name for name in step.inputs)))
    output = steps.joined(
        _with_lost_waves(steps, steps.channel(seen, at), steps.channel(graph.output, at), colour)
        for at, colour in colours
    )
    return replace(model, graph=replace(graph, steps=tuple(steps.graph.steps), output=output), weights=steps.weights)


def _with_lost_waves(steps: _Steps, noisy: str, estimate: str, colour: Colour) -> str:
    """With what the residual has near the waves' frequencies, wherever that is more than noise."""
    if not colour.waves:
        return estimate
    residual = steps.less(noisy, estimate)
    lost = steps.filtered(residual, _passing(colour.waves, WIDE, SHORT_REACH))
    evidence = steps.filtered(residual, _levelled(_passing(colour.waves, NARROW, SHORT_REACH), colour))
    is_wave = steps.exceeds(evidence, steps.less(residual, lost), CLEAR_WAVE)
    return steps.apply(Op.ADD, estimate, steps.apply(Op.MULTIPLY, lost, is_wave))


def _without_ripples(steps: _Steps, noisy: str, colour: Colour) -> str:
    """Nothing is taken from around a bright spot, which has as much power at the frequencies beside theirs."""
    if not colour.ripples:
        return noisy
    bands = (NARROW, (NARROW + WIDE) / 2, WIDE)
    narrow, between, wide = (_passing(colour.ripples, band, LONG_REACH) for band in bands)
    detail = steps.less(noisy, steps.smoothed(noisy, BACKGROUND))  # or the image's edge would be a step
    ripple = steps.filtered(detail, narrow)
    beside = steps.filtered(detail, _levelled(wide - between, colour))
    is_ripple = steps.exceeds(ripple, beside, CLEAR_RIPPLE * _noise_passed(narrow, colour))
    return steps.less(noisy, steps.apply(Op.MULTIPLY, ripple, is_ripple))


def _passing(waves: Sequence[Wave], band: float, reach: int) -> np.ndarray:
    """A kernel that passes these waves whole, with all within ``band`` of them, and none of the mean."""
    whole = fft.ifft2(np.exp(-((distances_from(waves, FINE_GRID) / band) ** 4))).real
    kernel = np.roll(whole, reach, axis=(0, 1))[: 2 * reach + 1, : 2 * reach + 1]
    kernel -= kernel.mean()
    phases = 2 * np.pi * np.tensordot(waves, np.indices(kernel.shape) - reach, 1)
    return np.asarray(kernel / np.sum(kernel * np.cos(phases), axis=(1, 2)).mean())


def _levelled(kernel: np.ndarray, colour: Colour) -> np.ndarray:
    """Scaled so that noise of this colour keeps its variance."""
    return np.asarray(kernel / np.sqrt(_noise_passed(kernel, colour)))


def _noise_passed(kernel: np.ndarray, colour: Colour) -> float:
    """As a share of its variance."""
    return float(fft.irfft2(colour.spectrum(FINE_GRID) * np.abs(fft.rfft2(kernel, FINE_GRID)) ** 2, FINE_GRID)[0, 0])


class _Steps:
    """Adds steps on single channels, with the weights of their filters. Each plane is taken by itself."""

    def __init__(self, graph: GraphBuilder, weights: Weights) -> None:
        self.graph = graph
        self.weights = weights

    def next_name(self) -> str:
        return f"waves{len(self.graph.steps)}"

    def apply(self, op: Op, *inputs: str) -> str:
        return self.graph.apply(op, self.next_name(), *inputs)

    def channel(self, x: str, channel: int) -> str:
        return self.graph.take(self.next_name(), x, range(channel, channel + 1))

    def less(self, a: str, b: str) -> str:
        return self.graph.subtract(self.next_name(), a, b)

    def joined(self, channels: Iterable[str]) -> str:
        parts = list(channels)
        return self.graph.concat(self.next_name(), *parts)

    def smoothed(self, x: str, side: int = WINDOW) -> str:
        for box in [(side, 1), (1, side)] * 2:
            x = self.graph.slide(Op.AVERAGE, self.next_name(), x, box)
        return x

    def exceeds(self, x: str, other: str, factor: float) -> str:
        """Near 1 where the local power of ``x`` is more than ``factor`` times the other's, and near 0 elsewhere."""
        sizes = [self.apply(Op.ROOT, self.smoothed(self.apply(Op.MULTIPLY, own, own))) for own in (x, other)]
        ratio = self.apply(Op.DIVIDE, *sizes)
        odds = self.apply(Op.CLIP, self.graph.scale(self.next_name(), ratio, factor**-0.5))
        for _ in range(3):  # the fourth power of the powers' ratio
            odds = self.apply(Op.MULTIPLY, odds, odds)
        return self.apply(
            Op.DIVIDE, odds, self.graph.append(Step(Op.RAISE, self.next_name(), (odds,), 1, factors=(1.0,)))
        )

    def filtered(self, x: str, kernel: np.ndarray) -> str:
        size = (1, *kernel.shape)[-self.graph.rank :]
        name = self.graph.conv(self.next_name(), x, 1, size, Role.ARITHMETIC)
        self.weights[f"{name}.kernel"] = kernel.reshape(*size, 1, 1).astype(np.float32)
        self.weights[f"{name}.bias"] = np.zeros(1, np.float32)
        return name
