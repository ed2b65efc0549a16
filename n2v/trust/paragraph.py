"""A methods paragraph, for users to copy into a paper."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from n2v import __version__
from n2v.citations import Citation, citations
from n2v.footprint import footprint_name, is_planar
from n2v.imaging.movies.context import FARTHEST
from n2v.model.model import promise_in_words
from n2v.trust.summary import ModelSummary, Settings

OPENING = f"Images were denoised with n2v {__version__}, an independent implementation of Noise2Void [1]."


class Paragraph(NamedTuple):
    """Plain text, and the papers that its numbers in brackets stand for."""

    text: str
    references: list[Citation]


def methods_paragraph(model: ModelSummary | None) -> Paragraph:
    """Say how a result was made, as far as that is known."""
    if model is None:
        return Paragraph(f"{OPENING} The result does not record the settings that made it.", citations())
    settings = model.settings
    sentences = [OPENING, _training(model)]
    if settings:
        sentences += _network_and_masks(settings, model)
    footprints = [footprint for footprint in model.footprints if _was_masked(settings, footprint)]
    names = list(dict.fromkeys(map(footprint_name, footprints)))
    structured = bool(set(names) - {"none"})
    if structured:
        sentences.append(
            f"Neighbouring pixels were hidden with each blind spot (footprint: {' and '.join(names)}) [2]."
        )
    return Paragraph(" ".join(sentences), citations(model.method, structured))


def _was_masked(settings: Settings | None, footprint: np.ndarray) -> bool:
    return settings is None or bool(settings.patch and not (settings.simulate_noise and is_planar(footprint)))


def _training(model: ModelSummary) -> str:
    settings = model.settings
    network = f"A {model.rank}D U-Net (method {model.method})"
    clauses = [f"{network} was trained on the noisy images alone"]
    if settings and settings.starting_weights:
        network += " with n2v's starting weights, which were learnt from generated scenes,"
        if not settings.patch:
            return f"{network} was applied without training."
        clauses = [f"{network} was trained further without any clean image of the specimen"]
    if model.steps:
        clauses.append(f"for {model.steps} steps")
    if settings and settings.patch and settings.batch_size:
        clauses.append(f"on batches of {settings.batch_size} patches of {'x'.join(map(str, settings.patch))} pixels")
    if privacy := settings and settings.privacy:
        clauses.append(f"with differential privacy ({promise_in_words(privacy.epsilon, privacy.delta, privacy.unit)})")
    return ", ".join(clauses) + "."


def _network_and_masks(settings: Settings, model: ModelSummary) -> list[str]:
    seed = "" if settings.seed is None else f" (seed {settings.seed})"
    sentences = [f"It had depth {settings.depth} and {settings.width} filters at full resolution."]
    if any(_was_masked(settings, footprint) for footprint in model.footprints):
        sentences.append(
            f"{settings.mask_fraction:.1%} of the pixels were blind spots, with {settings.replacement} replacement "
            f"and the {settings.loss.upper()} loss{seed}."
        )
    if settings.patch and settings.simulate_noise:
        sentences.append(
            "Where the noise was correlated between pixels, the network learnt to remove simulated noise of the "
            f"measured spectrum from generated scenes and from its own results{seed}."
        )
    side = "before it" if settings.causal else "on each side"
    if settings.time_context is None:
        sentences.append(f"With each frame, the network saw means of up to {FARTHEST} frames {side}, aligned to it.")
    elif settings.time_context:
        sentences.append(f"With each frame, the network saw {settings.time_context} frame(s) {side}.")
    if settings.hot_pixels:
        sentences.append("Any hot or dead pixels were filled in from their neighbours.")
    if settings.stripes:
        sentences.append("Any row and column offsets that could be measured were subtracted.")
    return sentences
