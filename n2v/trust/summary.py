"""What a report says about the noise and the model, and the methods paragraph for users to copy into a paper."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from n2v import __version__
from n2v.errors import InputError
from n2v.footprint import footprint_name, is_planar, parse_footprint
from n2v.imaging.metadata import ResultRecord
from n2v.imaging.movies.context import FARTHEST
from n2v.model.model import SIMULATED_NOISE, Choice, Model, Partners, Unit, promise_in_words
from n2v.observing.noise.footprints import covering
from n2v.observing.noise.record import Noise

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class PrivateTraining:
    """The guarantee of a private model, which has no history to tell its steps."""

    epsilon: float
    delta: float
    unit: Unit
    steps: int


@dataclass(frozen=True, kw_only=True)
class UsedSettings:
    """The settings that a methods paragraph names, as they were used."""

    batch_size: int | None
    patch: tuple[int, int] | tuple[int, int, int] | None
    """Both are None if there was no training."""
    depth: int
    width: int
    mask_fraction: float
    replacement: str
    loss: str
    time_context: int | None = 0
    """None for means of many frames."""
    causal: bool | None = None
    hot_pixels: bool | None = None
    stripes: bool | None = None
    starting_weights: bool | None = None
    simulate_noise: bool | None = None
    """Only in what release 2 has stored."""
    seed: int | None = None
    privacy: PrivateTraining | None = None
    partners: Partners | None = None


@dataclass(frozen=True, kw_only=True)
class LossPoint:
    """The losses at one step of training."""

    step: int
    loss: float | None = None
    validation_loss: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelSummary:
    """A model, as far as it is known. One from n2v 0.3.x has no settings, steps, losses or noise."""

    method: str
    rank: int
    """The number of spatial axes that the network sees."""
    footprints: Sequence[np.ndarray]
    settings: UsedSettings | None
    steps: int | None
    losses: Sequence[LossPoint]
    noise: Sequence[Noise] = ()
    recipe: Sequence[Choice] = ()
    """The noise of each channel of the training data, and what was chosen for it. A result's file keeps neither."""

    @classmethod
    def of(cls, model: Model) -> ModelSummary:
        """From the model itself."""
        privacy = model.guarantee and model.guarantee.to_dict()
        more = {"seed": model.seed, "privacy": privacy, "simulate_noise": SIMULATED_NOISE in model.recipe}
        return cls(
            method=model.method,
            rank=model.graph.rank,
            footprints=model.footprints,
            settings=_valid(UsedSettings, asdict(model.used) | more | {"partners": model.partners}),
            steps=model.history[-1].step if model.history else None,
            losses=_valid(list[LossPoint], [entry.to_dict() for entry in model.history]) or [],
            noise=model.noise,
            recipe=model.recipe,
        )._with_private_steps()

    @classmethod
    def from_record(cls, record: ResultRecord | None, image_rank: int) -> ModelSummary | None:
        """From what a result's file says. Any program may have written that, so parts that make no sense are left out.

        Without a method and footprints there is nothing to tell.
        """
        if not isinstance(record, Mapping):
            return None
        method = _valid(str, record.get("method"))
        names = _valid(list[str], record.get("footprints"))
        if not method or not names:
            return None
        settings = _valid(UsedSettings, record.get("settings"))
        rank = len(settings.patch) if settings and settings.patch else image_rank  # a 2D network also takes volumes
        try:
            footprints = [parse_footprint(name, rank) for name in names]
        except InputError:
            return None
        return cls(
            method=method,
            rank=rank,
            footprints=footprints,
            settings=settings,
            steps=_valid(int, record.get("steps")),
            losses=_valid(list[LossPoint], record.get("history")) or [],
        )._with_private_steps()

    def _with_private_steps(self) -> ModelSummary:
        """A private model stores the same settings with and without training, and its steps have no batch size."""
        settings = self.settings
        if not (settings and settings.privacy):
            return self
        steps = settings.privacy.steps
        settings = replace(settings, batch_size=None, patch=settings.patch if steps else None)
        return replace(self, settings=settings, steps=steps)


def _valid(kind: type[T], value: object) -> T | None:
    """``value`` as a ``kind``, or None if it is not one. Entries that ``kind`` does not know are dropped."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        return None


OPENING = f"Images were denoised with n2v {__version__}, an independent implementation of Noise2Void [1]."
_TRAINED_ON = {"pair": "on pairs of exposures", "targets": "on noisy images with brighter ones as their targets"}
_WITH_PARTNERS = {
    "pair": "The noise was measured in the difference of two exposures of each field, matched in place and gain [2].",
    "targets": "The noise was measured against a brighter image of each field, matched in place and gain [2].",
}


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
    partners = settings.partners if settings else None
    if partners:
        sentences.append(_WITH_PARTNERS[partners])
    if settings:
        sentences += _network_and_masks(settings, model)
    footprints = [footprint for footprint in model.footprints if _was_masked(settings, footprint)]
    names = list(dict.fromkeys(map(footprint_name, footprints)))
    structured = bool(set(names) - {"none"})
    if structured:
        sentences.append(
            f"Neighbouring pixels were hidden with each blind spot (footprint: {' and '.join(names)}) [2]."
        )
    return Paragraph(" ".join(sentences), citations(model.method, structured, partners))


def _was_masked(settings: UsedSettings | None, footprint: np.ndarray) -> bool:
    if settings is None:
        return True
    return bool(settings.patch and not settings.partners and not (settings.simulate_noise and is_planar(footprint)))


def _training(model: ModelSummary) -> str:
    settings = model.settings
    network = f"A {model.rank}D U-Net (method {model.method})"
    partners = settings and settings.partners
    clauses = [f"{network} was trained {_TRAINED_ON[partners] if partners else 'on the noisy images alone'}"]
    if settings and settings.starting_weights:
        network += " with n2v's starting weights, which were learnt from generated scenes,"
        if not settings.patch:
            return f"{network} was applied without training."
        how = _TRAINED_ON[partners] if partners else "without any clean image of the specimen"
        clauses = [f"{network} was trained further {how}"]
    if model.steps:
        clauses.append(f"for {model.steps} steps")
    if settings and settings.patch and settings.batch_size:
        clauses.append(f"on batches of {settings.batch_size} patches of {'x'.join(map(str, settings.patch))} pixels")
    if privacy := settings and settings.privacy:
        clauses.append(f"with differential privacy ({promise_in_words(privacy.epsilon, privacy.delta, privacy.unit)})")
    return ", ".join(clauses) + "."


def _network_and_masks(settings: UsedSettings, model: ModelSummary) -> list[str]:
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


def intensity_in_words(value: float, noise: Noise, digits: int = 4) -> str:
    """With as many more digits as an offset takes up, so that the channel's intensities can be told apart."""
    if abs(value) > noise.high - noise.low > 0:
        digits += int(math.log10(abs(value) / (noise.high - noise.low)))
    return f"{value:.{digits}g}"


def noise_in_words(noise: Noise) -> list[str]:
    """Lines of text on the level, the correlation and the footprint of one channel."""
    footprint = f"footprint: {footprint_name(covering([noise]))}"
    if not noise.sigma:
        return [footprint]
    darkest, brightest = (
        f"{noise.sigmas[end]:.3g} at intensity {intensity_in_words(noise.intensities[end], noise)}" for end in (0, -1)
    )
    level = darkest if darkest == brightest else f"{darkest}, {brightest}"
    correlation = ", ".join(f"{axis} {values[0]:+.2f}" for axis, values in noise.correlation.items())
    return [f"noise (standard deviation): {level}", f"correlation between neighbours: {correlation}", footprint]


class Citation(NamedTuple):
    """One paper."""

    text: str
    doi: str


_NOISE2VOID = Citation(
    "Krull A, Buchholz T-O, Jug F. Noise2Void - learning denoising from single noisy images. CVPR 2019.",
    "10.1109/CVPR.2019.00223",
)
_STRUCTURED = Citation(
    "Broaddus C, Krull A, Weigert M, Schmidt U, Myers G. Removing structured noise with self-supervised "
    "blind-spot networks. ISBI 2020.",
    "10.1109/ISBI45749.2020.9098336",
)
_N2V2 = Citation(
    "Höck E, Buchholz T-O, Brachmann A, Jug F, Freytag A. N2V2 - fixing Noise2Void checkerboard artifacts with "
    "modified sampling strategies and a tweaked network architecture. 2022.",
    "10.48550/arXiv.2211.08512",
)
_OF_PARTNERS = {
    "pair": Citation(
        "Lehtinen J, Munkberg J, Hasselgren J, Laine S, Karras T, Aittala M, Aila T. Noise2Noise: learning image "
        "restoration without clean data. ICML 2018.",
        "10.48550/arXiv.1803.04189",
    ),
    "targets": Citation(
        "Weigert M, Schmidt U, Boothe T and others. Content-aware image restoration: pushing the limits of "
        "fluorescence microscopy. Nature Methods 2018.",
        "10.1038/s41592-018-0216-7",
    ),
}


def citations(method: str = "n2v", structured: bool = False, partners: str | None = None) -> list[Citation]:
    """The papers behind a method. ``structured`` says that a footprint hid more than the blind spot."""
    papers = [_NOISE2VOID]
    if partners:
        papers.append(_OF_PARTNERS[partners])
    elif structured:
        papers.append(_STRUCTURED)
    if method == "n2v2":
        papers.append(_N2V2)
    return papers
