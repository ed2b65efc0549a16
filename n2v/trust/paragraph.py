"""A methods paragraph, for users to copy into a paper."""

from __future__ import annotations

from typing import NamedTuple

from n2v import __version__
from n2v.citations import Citation, citations
from n2v.footprint import footprint_name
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
    sentences = [OPENING, _training(model)]
    if model.settings:
        sentences += _network_and_masks(model.settings)
    footprints = list(dict.fromkeys(footprint_name(footprint) for footprint in model.footprints))
    structured = footprints != ["none"]
    if structured:
        names = " and ".join(footprints)
        sentences.append(f"Neighbouring pixels were hidden with each blind spot (footprint: {names}) [2].")
    return Paragraph(" ".join(sentences), citations(model.method, structured))


def _training(model: ModelSummary) -> str:
    clauses = [f"A {model.rank}D U-Net (method {model.method}) was trained on the noisy images alone"]
    if model.steps:
        clauses.append(f"for {model.steps} steps")
    if model.settings:
        patch = "x".join(map(str, model.settings.patch))
        clauses.append(f"on batches of {model.settings.batch_size} patches of {patch} pixels")
    return ", ".join(clauses) + "."


def _network_and_masks(settings: Settings) -> list[str]:
    seed = "" if settings.seed is None else f" (seed {settings.seed})"
    sentences = [
        f"It had depth {settings.depth} and {settings.width} filters at full resolution.",
        f"{settings.mask_fraction:.1%} of the pixels were blind spots, with {settings.replacement} replacement "
        f"and the {settings.loss.upper()} loss{seed}.",
    ]
    if settings.time_context:
        sentences.append(f"The network also saw {settings.time_context} frame(s) on each side.")
    if settings.hot_pixels:
        sentences.append("Any hot or dead pixels were filled in from their neighbours.")
    if settings.stripes:
        sentences.append("Any row and column offsets that could be measured were subtracted.")
    return sentences
