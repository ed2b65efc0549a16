"""Training examples: a noisy image, its truth, and a description of its noise that errs as estimates do."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from description import VARIANCE_FLOOR, Description, block_means, describe, near_mean
from instruments import expose
from scipy import ndimage
from specimens import light

from n2v.imaging.movies.context import TimeContext
from n2v.imaging.movies.track import Track
from n2v.imaging.movies.window import Window
from n2v.training.simulation.drawing import log_uniform

CONTEXT = TimeContext(means=True)
FEWEST_FRAMES = 3
DESCRIBED_FRAMES = 4
FOLLOWED_SHARE = 0.4  # of the movies are aligned, cut and evened as in prediction. The others stand for its failures
LAST_FRAME_SHARE = 0.15  # of a movie's examples end it, which is how a causal network sees every frame
SINGLE_FRAME_SHARE = 0.05  # have no context, so that the weights serve for single frames too

MEASURED_SHARE = 0.2  # of the descriptions are exact
UNTOLD_SPECTRUM_SHARE = 0.06
UNTOLD_LEVEL_SHARE = 0.2  # a private model knows neither, and an export must serve other gains and offsets

MASKED_SHARE = 0.1  # of the examples with white noise have blind spots, so that blind-spot training can go on from here
BLIND_SHARE = 0.2  # of their pixels
WHITE = 0.25  # the largest mean logarithm of a spectrum that counts as white
WEIGHT_WINDOW = 9
_TINY = 1e-20


@dataclass(frozen=True)
class Kind:
    """What the examples of one set of weights look like."""

    shape: tuple[int, ...]
    most_frames: int = 1
    shots: int = 1
    """Examples from each scene: frames of a movie, or exposures of a still."""


class Examples(NamedTuple):
    """Each array has one entry for each example."""

    noisy: np.ndarray
    """As (examples, planes, [Z,] Y, X): the frame, and then the means of other frames."""
    level: np.ndarray
    """The standard deviation that is told for the noise's finest detail. Zero where none is told."""
    told: np.ndarray
    truth: np.ndarray
    weights: np.ndarray
    """Of the pixels in the loss. They follow the input, since weights that follow the truth would bias the result."""
    traits: np.ndarray
    """The true spectrum and tails, which the estimator learns."""
    variances: np.ndarray
    """The true variance of the finest detail in each block, likewise."""


def draw(rng: np.random.Generator, kind: Kind) -> Examples:
    """The examples of one new scene."""
    if kind.most_frames > 1:
        shots = _of_movie(rng, kind)
    else:
        scene = light(rng, 1, kind.shape)
        exposures = [expose(rng, scene) for _ in range(kind.shots)]
        shots = [_example(rng, e.noisy, e.truth[0], describe(e.noisy - e.truth, e.truth)) for e in exposures]
    return Examples(*(np.stack(part, dtype=np.float32) for part in zip(*shots, strict=True)))


def with_context(movie: np.ndarray, frames: list[int], track: Track) -> list[np.ndarray]:
    """Each of these frames with the means of the others, as prediction makes them."""
    whole = tuple(slice(0, side) for side in movie.shape[1:])
    window = Window(lambda at, box: movie[at][box][..., None], whole, range(len(movie)), CONTEXT, track, keeps_all=True)
    with closing(window):
        stacks = [np.moveaxis(window.with_context(frame, whole), -1, 0) for frame in frames]
    return [np.where(np.isnan(planes), planes[0], planes) for planes in stacks]


def _of_movie(rng: np.random.Generator, kind: Kind) -> list[tuple[np.ndarray, ...]]:
    count = round(log_uniform(rng, FEWEST_FRAMES, kind.most_frames) + rng.exponential(10))
    noisy, truth, fixed_share, carried_share = expose(rng, light(rng, count, kind.shape))
    some = rng.permutation(count)[:DESCRIBED_FRAMES]
    description = describe(noisy[some] - truth[some], truth[some])
    description = replace(description, fixed_share=fixed_share, carried_share=carried_share)
    frames = rng.permutation(count)[: min(kind.shots, 2 + count // 4)].tolist()  # long movies took longer to make
    track = Track(count, kind.shape if rng.random() < FOLLOWED_SHARE else (1, 1))  # too small a field is not followed
    shots = []
    for frame, planes in zip(frames, with_context(noisy, frames, track), strict=True):
        if rng.random() < LAST_FRAME_SHARE:
            [planes] = with_context(noisy[: frame + 1], [frame], track)
        if rng.random() < SINGLE_FRAME_SHARE:
            planes[1:] = planes[0]
        shots.append(_example(rng, planes, truth[frame], description))
    return shots


def _example(
    rng: np.random.Generator, noisy: np.ndarray, truth: np.ndarray, description: Description
) -> tuple[np.ndarray, ...]:
    if np.abs(description.spectrum).mean() < WHITE and rng.random() < MASKED_SHARE:
        noisy = np.concatenate([_masked(rng, noisy[:1]), noisy[1:]])
    base = near_mean(noisy[0])
    around = ndimage.uniform_filter(description.variance_at(base), WEIGHT_WINDOW, axes=(-2, -1)).clip(0)
    weights = 1 / np.sqrt(around + VARIANCE_FLOOR * around.mean() + _TINY)

    doubt = rng.random() * (rng.random() > MEASURED_SHARE)
    knows_level = rng.random() > UNTOLD_LEVEL_SHARE
    estimate = _misjudged(rng, description, doubt)
    told = estimate.told(doubt, knows_spectrum=rng.random() > UNTOLD_SPECTRUM_SHARE, knows_level=knows_level)
    level = knows_level * np.sqrt(estimate.variance_at(base))
    traits = np.append(description.spectrum, description.tails)
    return noisy, level, told, truth, weights / weights.mean(), traits, description.variance_at(block_means(truth))


def _masked(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """With some pixels replaced by the Gaussian mean of their visible neighbours."""
    is_visible = rng.random(image.shape, np.float32) > BLIND_SHARE
    total, share = (ndimage.gaussian_filter(part * is_visible, 1, radius=2) for part in (image, np.float32(1)))
    return np.where(is_visible, image, total / (share + _TINY))


def _misjudged(rng: np.random.Generator, description: Description, doubt: float) -> Description:
    """With an estimate's errors: too much or too little correlation, the specimen's low frequencies, a wrong level."""

    def error(size: float, shape: tuple[int, ...] = ()) -> np.ndarray:
        return doubt * rng.laplace(0, size, shape)  # whose tails stand for gross mistakes

    shape = description.spectrum.shape
    places = np.indices(shape[-2:]) / (shape[-1] - 1)
    low = np.exp(-np.sum((places / rng.uniform(0.3, 0.9, (2, 1, 1))) ** 4, axis=0))
    spectrum = description.spectrum * np.exp(error(0.2).clip(-1, 0.5)) + error(0.5) * low
    spectrum += ndimage.gaussian_filter(error(0.4, shape), 1)
    variances = description.variances * np.exp(error(0.3) + error(0.15, description.variances.shape))
    return replace(
        description,
        spectrum=spectrum.clip(-6, 14),
        tails=description.tails * float(np.exp(error(0.3))),
        variances=variances,
        fixed_share=min(description.fixed_share * float(np.exp(error(0.4))), 1),
    )
