"""Training examples: a noisy image, its truth, and the colour of its noise, which errs as estimates do."""

from __future__ import annotations

import io
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from n2v.files import write_bytes
from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.imaging.movies.track import Track
from n2v.imaging.movies.window import Window
from n2v.model.graph import Graph, Weights
from n2v.observing.noise.spectrum import BANDS, Colour, near_mean, plain
from n2v.recipe.starting import starting_graph
from pretraining.description import VARIANCE_FLOOR, Description, describe
from pretraining.drawing import log_uniform
from pretraining.instruments import expose
from pretraining.specimens import light

CONTEXT = TimeContext(means=True)
FEWEST_FRAMES = 3
FOLLOWED_SHARE = 0.4  # of the movies are aligned, cut and evened as in prediction. The others stand for its failures
LAST_FRAME_SHARE = 0.15  # of a movie's examples end it, which is how a causal network sees every frame
SINGLE_FRAME_SHARE = 0.05  # have no context, so that the weights serve for single frames too

MEASURED_SHARE = 0.2  # of the colours are exact
UNTOLD_TEXTURE_SHARE = 0.2  # a texture may fill only a part of an image, and then it is not told

MASKED_SHARE = 0.15  # of the examples with white noise have blind spots, so that such training can go on from here
BLIND_SHARE = 0.2  # of their pixels
WEIGHT_WINDOW = 9
_TINY = 1e-20


class Kind(NamedTuple):
    """What the examples of one set of weights look like."""

    shape: tuple[int, ...]
    most_frames: int = 1
    shots: int = 1
    """Examples from each scene: frames of a movie, or exposures of a still."""


class Course(NamedTuple):
    """How one set of weights is trained on a CPU."""

    kind: Kind
    batch_size: int
    uses: int
    """Of each example, on average. With more, a run sees so few scenes that it learns them by heart."""

    @property
    def graph(self) -> Graph:
        """The network."""
        return starting_graph(len(self.kind.shape), CONTEXT if self.kind.most_frames > 1 else SINGLE_FRAME)


COURSES = {
    "2d": Course(Kind((96, 96), shots=2), batch_size=4, uses=2),
    "3d": Course(Kind((8, 48, 48), shots=3), batch_size=2, uses=2),
    "2d_movie": Course(Kind((64, 64), most_frames=600, shots=8), batch_size=8, uses=3),
    "3d_movie": Course(Kind((8, 32, 32), most_frames=250, shots=6), batch_size=4, uses=3),
}


def save(weights: Weights, path: Path) -> None:
    """In half precision."""
    content = io.BytesIO()
    np.savez_compressed(content, **{name: array.astype(np.float16) for name, array in weights.items()})
    write_bytes(path, content.getvalue())


class Example(NamedTuple):
    """In a batch, each array has one more axis in front."""

    noisy: np.ndarray
    """As (planes, [Z,] Y, X): the frame, and then the means of other frames."""
    truth: np.ndarray
    weights: np.ndarray
    """Of the pixels in the loss. They follow the input, since weights that follow the truth would bias the result."""
    told: np.ndarray


def draw(rng: np.random.Generator, kind: Kind, masked_share: float = MASKED_SHARE) -> list[Example]:
    """The examples of one new scene."""
    if kind.most_frames > 1:
        return _of_movie(rng, kind, masked_share)
    scene = light(rng, 1, kind.shape)
    exposures = [expose(rng, scene) for _ in range(kind.shots)]
    return [_example(rng, own.noisy, own.truth[0], describe(own), masked_share) for own in exposures]


def _with_context(movie: np.ndarray, frames: list[int], track: Track) -> list[np.ndarray]:
    """Each of these frames with the means of the others, as prediction makes them."""
    whole = tuple(slice(0, side) for side in movie.shape[1:])
    window = Window(lambda at, box: movie[at][box][..., None], whole, range(len(movie)), CONTEXT, track, keeps_all=True)
    with closing(window):
        stacks = [np.moveaxis(window.with_context(frame, whole), -1, 0) for frame in frames]
    return [np.where(np.isnan(planes), planes[0], planes) for planes in stacks]


def _of_movie(rng: np.random.Generator, kind: Kind, masked_share: float) -> list[Example]:
    count = round(log_uniform(rng, FEWEST_FRAMES, kind.most_frames) + rng.exponential(10))
    exposure = expose(rng, light(rng, count, kind.shape))
    description = describe(exposure)
    frames = rng.permutation(count)[: min(kind.shots, 2 + count // 4)].tolist()  # long movies took longer to make
    track = Track(count, kind.shape if rng.random() < FOLLOWED_SHARE else (1, 1))  # too small a field is not followed
    shots = []
    for frame, planes in zip(frames, _with_context(exposure.noisy, frames, track), strict=True):
        if rng.random() < LAST_FRAME_SHARE:
            [planes] = _with_context(exposure.noisy[: frame + 1], [frame], track)
        if rng.random() < SINGLE_FRAME_SHARE:
            planes[1:] = planes[0]
        shots.append(_example(rng, planes, exposure.truth[frame], description, masked_share))
    return shots


def _example(
    rng: np.random.Generator, noisy: np.ndarray, truth: np.ndarray, description: Description, masked_share: float
) -> Example:
    colour = description.colour
    is_white = plain(colour).is_white
    if is_white and rng.random() < masked_share:
        noisy = np.concatenate([_masked(rng, noisy[:1]), noisy[1:]])
    around = description.variance_at(near_mean(noisy[0]))
    around = ndimage.uniform_filter(around, WEIGHT_WINDOW, axes=(-2, -1)).clip(0)
    weights = 1 / np.sqrt(around + VARIANCE_FLOOR * around.mean() + _TINY)
    told = plain(_misjudged(rng, colour, is_white)).told()
    return Example(*(np.asarray(part, np.float32) for part in (noisy, truth, weights / weights.mean(), told)))


def _masked(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """With some pixels replaced by the Gaussian mean of their visible neighbours."""
    is_visible = rng.random(image.shape, np.float32) > BLIND_SHARE
    total, share = (ndimage.gaussian_filter(part * is_visible, 1, radius=2) for part in (image, np.float32(1)))
    return np.where(is_visible, image, total / (share + _TINY))


def _misjudged(rng: np.random.Generator, colour: Colour, is_white: bool) -> Colour:
    """With an estimate's errors: too much or too little correlation, and the specimen's low frequencies."""
    doubt = rng.random() * (rng.random() > (1 - MEASURED_SHARE if is_white else MEASURED_SHARE))

    def error(size: float, shape: tuple[int, ...] = ()) -> np.ndarray:
        return doubt * rng.laplace(0, size, shape)  # whose tails stand for gross mistakes

    places = np.indices(BANDS) / (BANDS[0] - 1)
    low = np.exp(-np.sum((places / rng.uniform(0.3, 0.9, (2, 1, 1))) ** 4, axis=0))
    bands = np.reshape(colour.bands, BANDS) * np.exp(error(0.2).clip(-1, 0.5)) + error(0.5) * low
    bands += ndimage.gaussian_filter(error(0.4, BANDS), 1)
    shared = float(np.exp(rng.laplace(0, 0.15)))
    first, second = np.clip(np.multiply(colour.along_z, shared) + error(0.03, (2,)), -1, 1)
    is_texture_told = colour.texture > 1 or rng.random() > UNTOLD_TEXTURE_SHARE
    return replace(
        colour,
        bands=tuple(bands.clip(-6, 14).ravel()),
        along_z=(first, second) if any(colour.along_z) else (0, 0),
        carried=min(colour.carried * shared, 1),
        fixed=min(colour.fixed * shared, 1),
        texture=is_texture_told * min(colour.texture * float(np.exp(rng.laplace(0, 0.2))), 6),
        doubt=doubt,
    )
