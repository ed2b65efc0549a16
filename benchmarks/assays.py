"""Generated experiments, each with the analysis that leads from an image to its final number.

    scene = JOBS["voltage"].make(np.random.default_rng(0), 1.0)
    result = n2v.denoise(scene.noisy, axes=scene.axes, time=0)
    scene.measure(scene.truth), scene.measure(scene.noisy), scene.measure(result)

``make`` takes a random generator, which also draws the sizes and the layout, and a factor on the number of photons.
``measure`` gives one number for each of the job's ``limits``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, sparse, spatial, stats
from specimens import camera, random_field

Rng = np.random.Generator

GAIN, OFFSET, READ_NOISE = 2.1, 100, 3.2  # of the camera, in counts
STANDARD_ERRORS = 4  # by which the objects of the general rule stand out of the raw data
TRIALS = 12  # of a stimulus

filmed = partial(camera, gain=GAIN, offset=OFFSET, read_noise=READ_NOISE)
counted = partial(camera, gain=1, offset=0, read_noise=0)


class Scene(NamedTuple):
    noisy: np.ndarray
    truth: np.ndarray
    axes: str
    measure: Callable[[np.ndarray], tuple[float, ...]]


class Limit(NamedTuple):
    what: str
    must_be: str
    miss: Callable[[float, float, float], float]
    """From the number as found in a result, in the truth and in the raw data. It is 1 at the limit."""

    def is_met(self, found: float, truth: float, raw: float) -> bool:
        return self.miss(found, truth, raw) < 1


class Job(NamedTuple):
    make: Callable[[Rng, float], Scene]
    limits: tuple[Limit, ...]


@dataclass(frozen=True)
class Layout:
    """Objects at random places. Each pixel belongs to the nearest."""

    count: int
    owner: np.ndarray
    offsets: np.ndarray
    """From the owner's centre to the pixel, with the coordinates last."""

    @property
    def distance(self) -> np.ndarray:
        return np.linalg.norm(self.offsets, axis=-1)

    def spots(self, sigma: float | tuple[float, ...]) -> np.ndarray:
        """Gaussians with a peak of 1."""
        return np.exp(-0.5 * np.sum((self.offsets / sigma) ** 2, axis=-1))

    def paint(self, values: np.ndarray) -> np.ndarray:
        """Give each pixel its owner's value. The objects are the last axis of ``values``."""
        return values[..., self.owner]

    def means(self, image: np.ndarray, where: np.ndarray) -> np.ndarray:
        """Each object's mean over its pixels in ``where``, with the objects last."""
        owners = self.owner[where]
        shares = 1 / np.bincount(owners)[owners]
        averaging = sparse.csr_array((shares, (np.arange(len(owners)), owners)), shape=(len(owners), self.count))
        return image[..., where].astype(np.float64) @ averaging

    def photometry(self, image: np.ndarray, radius: float = 3.5) -> np.ndarray:
        """Each object's mean in an aperture, above the mean in a ring around it."""
        ring = (self.distance > radius + 0.5) & (self.distance <= radius + 2)
        return self.means(image, self.distance <= radius) - self.means(image, ring)


def scatter(rng: Rng, shape: tuple[int, ...], spacing: float) -> Layout:
    """Fill a field with objects that are at least ``spacing`` apart, and half of that from its edges."""
    tries = int(8 * np.prod(np.divide(shape, spacing)))
    candidates = rng.uniform(spacing / 2, np.subtract(shape, 1 + spacing / 2), (tries, len(shape)))
    centres = candidates[:1]
    for candidate in candidates[1:]:
        if np.linalg.norm(centres - candidate, axis=1).min() >= spacing:
            centres = np.vstack([centres, candidate])
    pixels = np.moveaxis(np.indices(shape), 0, -1)
    owner = spatial.KDTree(centres).query(pixels)[1]
    return Layout(len(centres), owner, pixels - centres[owner])


def field(rng: Rng, side: int) -> tuple[int, int]:
    """A height and a width near ``side``."""
    height, width = rng.integers(round(0.85 * side), round(1.15 * side), 2).tolist()
    return height, width


def somata(rng: Rng, side: int, radius: float, gap: float) -> tuple[Layout, np.ndarray]:
    """Round cells of about this radius, and their pixels."""
    radius *= rng.uniform(0.85, 1.15)
    cells = scatter(rng, field(rng, side), 2 * radius + gap)
    return cells, cells.distance < cells.paint(radius * rng.uniform(0.9, 1.1, cells.count))


def soft(mask: np.ndarray, blur: float = 0.8) -> np.ndarray:
    return ndimage.gaussian_filter(mask.astype(np.float64), blur)


def one_in(rng: Rng, count: int, kinds: int) -> np.ndarray:
    """Deal objects at random into equally many of each kind."""
    return rng.permutation(count) % kinds


def stimuli(rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """The frames of a repeated stimulus, and a response to it that peaks at 1."""
    period = int(rng.integers(22, 29))
    onsets = 12 + period * np.arange(TRIALS)
    pulses = np.isin(np.arange(onsets[-1] + period), onsets)
    return onsets, signal.lfilter(np.exp(-np.arange(period) / rng.uniform(5, 7)), 1, pulses)


def responses(traces: np.ndarray, onsets: np.ndarray) -> np.ndarray:
    """dF/F for each trial and cell."""
    return np.stack([traces[at : at + 4].mean(axis=0) / traces[at - 8 : at - 3].mean(axis=0) - 1 for at in onsets])


def silent_cells(rng: Rng, brightness: float) -> Scene:
    """Half of the cells answer a stimulus by 30%, and the others never change."""
    cells, inside = somata(rng, 88, radius=4.5, gap=rng.uniform(3, 7))
    is_active = one_in(rng, cells.count, 2) == 0
    onsets, course = stimuli(rng)
    change = 0.3 * np.multiply.outer(course, inside & cells.paint(is_active))

    def measure(movie: np.ndarray) -> tuple[float, float]:
        found = responses(cells.means(movie, inside), onsets)
        silent, active = found[:, ~is_active], found[:, is_active]
        error = silent.std(axis=0, ddof=1) / np.sqrt(TRIALS)
        # The floor keeps the truth, which has no noise, from responding by its rounding.
        responds = silent.mean(axis=0) > np.maximum(stats.t.isf(0.01 / 2, TRIALS - 1) * error, 1e-6)
        return responds.mean(), silent.mean() / active.mean()

    return Scene(*counted(rng, brightness * (3 + 7 * soft(inside)) * (1 + change)), "TYX", measure)


def crowded_cells(rng: Rng, brightness: float) -> Scene:
    """Half of the cells light up in single frames, and lie about 3 pixels from the others."""
    cells, inside = somata(rng, 88, radius=4.5, gap=2)
    is_active = one_in(rng, cells.count, 2) == 0
    is_on = np.arange(120) % 4 == 2
    change = 0.1 * np.multiply.outer(is_on, inside & cells.paint(is_active))

    def measure(movie: np.ndarray) -> tuple[float]:
        traces = cells.means(movie, inside)
        found = traces[is_on].mean(axis=0) - traces[~is_on].mean(axis=0)
        return (found[~is_active].mean() / found[is_active].mean(),)

    return Scene(*counted(rng, brightness * (10 + 20 * soft(inside)) * (1 + change)), "TYX", measure)


def small_responses(rng: Rng, brightness: float, cell: float = 10, around: float = 3, share: float = 0.1) -> Scene:
    """All cells answer a stimulus by a share of their photons."""
    cells, inside = somata(rng, 72, radius=4.5, gap=rng.uniform(6, 11))
    onsets, course = stimuli(rng)
    resting = brightness * (around + (cell - around) * soft(inside))
    photons = resting * (1 + share * np.multiply.outer(course, inside))
    return Scene(*counted(rng, photons), "TYX", lambda movie: (responses(cells.means(movie, inside), onsets).mean(),))


def voltage(rng: Rng, brightness: float) -> Scene:
    """Each cell dims by 5% in single frames."""
    cells, inside = somata(rng, 72, radius=6, gap=rng.uniform(6, 14))
    spikes = rng.random((rng.integers(180, 240), cells.count)) < 0.07

    def measure(movie: np.ndarray) -> tuple[float]:
        traces = cells.means(movie, inside)
        return (1 - (traces / traces.mean(axis=0, where=~spikes))[spikes].mean(),)

    photons = brightness * (20 + 50 * soft(inside)) * (1 - 0.05 * cells.paint(spikes) * inside)
    return Scene(*counted(rng, photons), "TYX", measure)


def frap(rng: Rng, brightness: float) -> Scene:
    """Spots about 7 pixels wide are bleached, and recover in part."""
    _, inside = somata(rng, 112, radius=3.5, gap=rng.uniform(13, 20))
    bleach = int(rng.integers(12, 20))
    since = np.arange(rng.integers(70, 100)) - bleach
    lost = 0.7 * (since >= 0) * (0.25 + 0.75 * np.exp(-np.abs(since) / rng.uniform(5, 8)))
    photons = 6 * np.exp(0.15 * random_field(rng, inside.shape, 2)) * (1 - np.multiply.outer(lost, soft(inside, 1)))

    def measure(movie: np.ndarray) -> tuple[float]:
        curve = movie[:, inside].mean(axis=1, dtype=np.float64)
        return (1 - curve[bleach : bleach + 2].mean() / curve[:bleach].mean(),)

    return Scene(*counted(rng, brightness * photons), "TYX", measure)


def nuclei(rng: Rng, brightness: float) -> Scene:
    """Nuclei of one photon on a background of three."""
    _, inside = somata(rng, 384, radius=8.5, gap=rng.uniform(8, 14))
    outside = ndimage.distance_transform_edt(~inside) > 3
    pair = filmed(rng, brightness * (3 + soft(inside, 1)))
    return Scene(*pair, "YX", lambda image: (image[inside].mean(dtype=float) - image[outside].mean(dtype=float),))


def ratio(rng: Rng, brightness: float) -> Scene:
    """Two groups of organelles, whose ratio of two channels differs twofold."""
    spots = scatter(rng, field(rng, 448), rng.uniform(12, 15))
    is_high = one_in(rng, spots.count, 2) == 0
    peaks = rng.lognormal(np.log(25), 0.25, spots.count) * [np.ones(spots.count), np.where(is_high, 0.5, 0.25)]

    def measure(image: np.ndarray) -> tuple[float]:
        light = spots.photometry(image)
        high, low = light[:, is_high].sum(axis=1), light[:, ~is_high].sum(axis=1)
        return (high[1] / high[0] / (low[1] / low[0]),)

    photons = 4 + spots.paint(peaks) * spots.spots(rng.uniform(1.4, 1.8))
    return Scene(*filmed(rng, brightness * photons), "CYX", measure)


def bleed(rng: Rng, brightness: float) -> Scene:
    """Two stains of the same cells. Puncta are in both channels, in the first alone or in the second alone."""
    shape = field(rng, 352)
    body = soft(random_field(rng, shape, 14) > -0.4, 1.5) * np.exp(0.25 * random_field(rng, shape, 2.5))
    puncta = scatter(rng, shape, rng.uniform(12, 15))
    kind = one_in(rng, puncta.count, 3)
    peaks = np.stack([60 * (kind != 2), 15 * (kind != 1)])
    photons = 3 + np.multiply.outer([40, 10], body) + puncta.paint(peaks) * puncta.spots(rng.uniform(1.2, 1.6))

    def measure(image: np.ndarray) -> tuple[float]:
        light = puncta.photometry(image[1], radius=3)
        return (light[kind == 1].mean() / light[kind != 1].mean(),)

    return Scene(*filmed(rng, brightness * photons), "CYX", measure)


def alternating(rng: Rng, brightness: float) -> Scene:
    """Two excitations take turns, as with Fura-2."""
    blobs = random_field(rng, field(rng, 96), rng.uniform(4, 8))
    inside = blobs > np.quantile(blobs, 0.85)
    background = 5 * brightness
    light = np.resize([0.6, 1.0], 2 * rng.integers(25, 35))

    def measure(movie: np.ndarray) -> tuple[float]:
        trace = movie[:, inside].mean(axis=1, dtype=np.float64) - background
        return (trace[::2].mean() / trace[1::2].mean(),)

    photons = background + 4 * brightness * np.multiply.outer(light, soft(inside, 1.3))
    return Scene(*counted(rng, photons), "TYX", measure)


def blinks(rng: Rng, brightness: float) -> Scene:
    """Molecules give 60 photons in one frame each."""
    shape = (int(rng.integers(50, 70)), *field(rng, 96))
    cells = brightness * (10 + 10 * soft(random_field(rng, shape[1:], 6) > 0.8, 1.3))
    places = tuple(rng.integers((0, 5, 5), np.subtract(shape, (0, 5, 5)), (300, 3)).T)
    flashes = np.zeros(shape)
    flashes[places] = 60 * brightness
    flashes = ndimage.gaussian_filter(flashes, rng.uniform(1, 1.3), axes=(1, 2))

    def light(movie: np.ndarray) -> float:
        return ndimage.uniform_filter(movie, (1, 7, 7))[places].mean()

    return Scene(*counted(rng, cells + flashes), "TYX", lambda movie: (light(movie - cells) / light(flashes),))


def smfish(rng: Rng, brightness: float) -> Scene:
    """Dim spots in a volume, which are 17% brighter in one condition than in the other."""
    shape = (int(rng.integers(26, 34)), *field(rng, 224))
    spots = scatter(rng, shape, 11)
    is_treated = one_in(rng, spots.count, 2) == 0
    peaks = 14 * np.where(is_treated, 1.17, 1) * rng.lognormal(0, 0.1, spots.count)
    haze = 30 * np.exp(0.1 * random_field(rng, shape, (3, 7, 7)))
    sigma = rng.uniform(1.1, 1.4)

    def measure(volume: np.ndarray) -> tuple[float]:
        light = spots.photometry(volume, radius=3)
        return (light[is_treated].mean() / light[~is_treated].mean(),)

    photons = haze + spots.paint(peaks) * spots.spots((1.2 * sigma, sigma, sigma))
    return Scene(*filmed(rng, brightness * photons), "ZYX", measure)


def neighbours(rng: Rng, brightness: float) -> Scene:
    """Cells that nearly touch, and fire independently."""
    cells, inside = somata(rng, 72, radius=4.5, gap=rng.uniform(1, 3))
    fires = rng.random((rng.integers(280, 340), cells.count)) < 0.03
    activity = signal.lfilter(np.exp(-np.arange(50) / rng.uniform(6, 10)), 1, fires, axis=0)
    pairs = [(cells.owner[1:], cells.owner[:-1]), (cells.owner[:, 1:], cells.owner[:, :-1])]
    are_adjacent = np.zeros((cells.count, cells.count), bool)
    for pair in pairs:
        are_adjacent[pair] = True
    np.fill_diagonal(are_adjacent, False)

    def measure(movie: np.ndarray) -> tuple[float]:
        return (np.corrcoef(cells.means(movie, inside).T)[are_adjacent].mean(),)

    glow = ndimage.gaussian_filter(inside * (1 + 0.6 * cells.paint(activity)), 0.8, axes=(1, 2))
    return Scene(*counted(rng, brightness * (1.5 + 3 * glow)), "TYX", measure)


def dim_spots(rng: Rng, brightness: float) -> Scene:
    """Spots with a peak of 10 photons on a background of 10."""
    spots = scatter(rng, field(rng, 320), rng.uniform(13, 20))
    noisy, truth = counted(rng, 10 * brightness * (1 + spots.spots(1.2)))
    return Scene(noisy, truth, "YX", lambda image: (spots.photometry(image).mean() / spots.photometry(truth).mean(),))


def beads(rng: Rng, brightness: float) -> Scene:
    """Beads with a peak of 50,000 counts, on a background whose noise is 2."""
    spots = scatter(rng, field(rng, 256), rng.uniform(40, 60))
    light = 50_000 * brightness * spots.spots(rng.uniform(1.1, 1.6))
    noisy, truth = camera(rng, light + 3, gain=1, read_noise=1)
    near = spots.distance <= 8

    def measure(image: np.ndarray) -> tuple[float, ...]:
        parts = (near, near & (light < 1))
        return tuple(np.linalg.norm((image - truth)[part]) / np.linalg.norm((noisy - truth)[part]) for part in parts)

    return Scene(noisy, truth, "YX", measure)


class Shape(NamedTuple):
    """A kind of object for the general rule."""

    draw: Callable[[Rng, Layout, float], tuple[np.ndarray, np.ndarray]]
    """Gives the objects' profile and the pixels in which they are measured, for a size."""
    size: float
    """How far it reaches from its centre, in pixels."""


def _spot(rng: Rng, layout: Layout, size: float) -> tuple[np.ndarray, np.ndarray]:
    return layout.spots(size / 2.5), layout.distance <= size


def _disc(rng: Rng, layout: Layout, size: float) -> tuple[np.ndarray, np.ndarray]:
    return soft(layout.distance <= size), layout.distance <= size


def _hole(rng: Rng, layout: Layout, size: float) -> tuple[np.ndarray, np.ndarray]:
    return -soft(layout.distance <= size), layout.distance <= size


def _ring(rng: Rng, layout: Layout, size: float) -> tuple[np.ndarray, np.ndarray]:
    from_rim = np.abs(layout.distance - (size - 2))
    return np.exp(-0.5 * from_rim**2), from_rim <= 2


def _rod(rng: Rng, layout: Layout, size: float) -> tuple[np.ndarray, np.ndarray]:
    headings = rng.standard_normal((layout.count, layout.owner.ndim))
    heading = (headings / np.linalg.norm(headings, axis=1, keepdims=True))[layout.owner]
    along = np.sum(layout.offsets * heading, axis=-1, keepdims=True).clip(2 - size, size - 2)
    from_axis = np.linalg.norm(layout.offsets - along * heading, axis=-1)
    return np.exp(-0.5 * from_axis**2), from_axis <= 2


def _height(profile: np.ndarray, inside: np.ndarray, count: int, background: float) -> float:
    """The factor on the profile at which the sum over one object is ``STANDARD_ERRORS`` of its noise."""
    pixels, light = inside.sum() / count, profile[inside].sum() / count
    noise = pixels * (background + (READ_NOISE / GAIN) ** 2)
    # The object's own photons add to the noise: photons² = errors² (noise ± photons).
    own = np.sign(light) * STANDARD_ERRORS**2 / 2
    return (own + np.sqrt(own**2 + STANDARD_ERRORS**2 * noise)) / abs(light)


def _standing_out(
    rng: Rng, axes: str, background: np.ndarray, profile: np.ndarray, inside: np.ndarray, around: np.ndarray, count: int
) -> Scene:
    """Add objects to a background. Their light is measured ``inside``, above what is found ``around`` them."""
    height = _height(profile, inside, count, background[inside].mean())
    noisy, truth = filmed(rng, np.maximum(background + height * profile, 0))

    def light(image: np.ndarray) -> float:
        extra = image - GAIN * background
        return extra[inside].mean() - extra[around].mean()

    return Scene(noisy, truth, axes, lambda image: (light(image) / light(truth),))


def objects(rng: Rng, brightness: float, shape: Shape, axes: str) -> Scene:
    """Objects in a still or a volume that just stand out, on an uneven background."""
    size = shape.size * rng.uniform(0.85, 1.15)
    spacing = 2 * size + rng.uniform(8, 12)
    extent = field(rng, round(14 * spacing)) if axes == "YX" else (round(2 * spacing), *field(rng, round(8 * spacing)))
    layout = scatter(rng, extent, spacing)
    profile, inside = shape.draw(rng, layout, size)
    beyond = ndimage.distance_transform_edt(~inside)
    background = 10 * brightness * np.exp(0.1 * random_field(rng, extent, spacing))
    return _standing_out(rng, axes, background, profile, inside, (beyond > 2) & (beyond <= 5), layout.count)


def events(rng: Rng, brightness: float, shape: Shape, frames: int, at_rest: float) -> Scene:
    """Events of some ``frames`` that just stand out. Between them, the objects are ``at_rest`` times the background."""
    size = shape.size * rng.uniform(0.85, 1.15)
    layout = scatter(rng, field(rng, 96), 2 * size + rng.uniform(6, 10))
    profile, inside = shape.draw(rng, layout, size)
    period = frames + int(rng.integers(10, 15))
    rounds = 120 // period
    starts = period * np.arange(rounds)[:, None] + rng.integers(2, period - frames - 1, (rounds, layout.count))
    since = np.arange(rounds * period)[:, None, None] - starts
    is_on = layout.paint(((since >= 0) & (since < frames)).any(axis=1))
    resting = 10 * brightness * np.exp(0.1 * random_field(rng, inside.shape, 3)) * (1 + at_rest * profile)
    background = np.broadcast_to(resting, is_on.shape)
    return _standing_out(rng, "TYX", background, is_on * profile, is_on & inside, ~is_on & inside, starts.size)


def empty(rng: Rng, brightness: float, axes: str, photons: float, smear: float) -> Scene:
    """Nothing but an even background, whose noise is blurred by ``smear``."""
    shape = field(rng, 256) if axes == "YX" else (int(rng.integers(12, 20)), *field(rng, 96))
    noisy, truth = counted(rng, np.full(shape, photons * brightness))
    noisy = ndimage.gaussian_filter(noisy, smear, axes=(-2, -1))
    blurred = np.std(ndimage.gaussian_filter(noisy, 2, axes=(-2, -1)))

    def measure(image: np.ndarray) -> tuple[float, float]:
        return np.std(image) / blurred, np.abs(image - truth).max() / noisy.std()

    return Scene(noisy, truth, axes, measure)


def share_of_truth(what: str, share: float) -> Limit:
    return Limit(what, f"within {share:.0%}", lambda found, truth, raw: abs(found / truth - 1) / share)


def share_of_raw(what: str, share: float) -> Limit:
    return Limit(what, f"within {share:.0%} of raw", lambda found, truth, raw: abs(found / raw - 1) / share)


def near_truth(what: str, most: float) -> Limit:
    return Limit(what, f"within {most}", lambda found, truth, raw: abs(found - truth) / most)


def near_raw(what: str, most: float) -> Limit:
    return Limit(what, f"within {most} of raw", lambda found, truth, raw: abs(found - raw) / most)


def under(what: str, most: float) -> Limit:
    return Limit(what, f"under {most}", lambda found, truth, raw: abs(found) / most)


def job(make: Callable[[Rng, float], Scene], *limits: Limit) -> Job:
    return Job(make, limits)


JOBS = {
    "silent_cells": job(
        silent_cells,
        # Three scenes have about 40 silent cells, and chance may put one or two more of them over the line.
        Limit(
            "silent cells that respond at p < 0.01, as a share",
            "at most 0.05 over raw",
            lambda found, truth, raw: (found - raw) / 0.05,
        ),
        under("their response over the active cells'", 0.02),
    ),
    "small_responses": job(small_responses, share_of_raw("a small response's dF/F", 0.1)),
    "voltage": job(voltage, share_of_raw("the height of voltage spikes", 0.1)),
    "frap": job(frap, share_of_truth("the depth of a bleach", 0.15)),
    "nuclei": job(nuclei, share_of_truth("dim nuclei above the background", 0.1)),
    "ratio": job(ratio, share_of_truth("a twofold change of a ratio", 0.05)),
    "bleed": job(bleed, near_raw("the share of a punctum in the other channel", 0.03)),
    "alternating": job(alternating, near_truth("the ratio of odd to even frames", 0.05)),
    "blinks": job(blinks, share_of_truth("light kept by blinks", 0.15)),
    "smfish": job(smfish, near_truth("smFISH in 3D: the ratio of two conditions", 0.05)),
    "neighbours": job(neighbours, near_raw("the correlation of independent neighbours", 0.03)),
    "dim_spots": job(dim_spots, share_of_truth("light kept by dim spots", 0.1)),
    "beads": job(
        beads,
        under("the error within 8 pixels of a bead, over the input's", 1),
        under("the same, where the bead's light has ended", 1),
    ),
}

# The general rule. It is judged against the raw data, whose noise every result shares.
RULE = {
    name: job(make, share_of_raw(f"light kept by {what}", 0.1))
    for name, what, make in (
        ("spots", "spots", partial(objects, shape=Shape(_spot, 3), axes="YX")),
        ("blobs", "wide spots", partial(objects, shape=Shape(_spot, 7), axes="YX")),
        ("discs", "discs 10 pixels wide", partial(objects, shape=Shape(_disc, 5), axes="YX")),
        ("large_discs", "discs 28 pixels wide", partial(objects, shape=Shape(_disc, 14), axes="YX")),
        ("holes", "dark discs", partial(objects, shape=Shape(_hole, 5), axes="YX")),
        ("rings", "rings", partial(objects, shape=Shape(_ring, 9), axes="YX")),
        ("rods", "rods", partial(objects, shape=Shape(_rod, 10), axes="YX")),
        ("spots_3d", "spots in 3D", partial(objects, shape=Shape(_spot, 3), axes="ZYX")),
        ("balls", "balls", partial(objects, shape=Shape(_disc, 5), axes="ZYX")),
        ("rods_3d", "rods in 3D", partial(objects, shape=Shape(_rod, 7), axes="ZYX")),
        ("flashes", "spots that last a frame", partial(events, shape=Shape(_spot, 3), frames=1, at_rest=0)),
        ("puffs", "wide spots that last 5 frames", partial(events, shape=Shape(_spot, 7), frames=5, at_rest=0)),
        ("spikes", "a frame's rise in a cell", partial(events, shape=Shape(_disc, 6), frames=1, at_rest=2)),
        ("plateaus", "8 frames' rise in a cell", partial(events, shape=Shape(_disc, 4), frames=8, at_rest=2)),
        ("dendrites", "3 frames' rise in a rod", partial(events, shape=Shape(_rod, 9), frames=3, at_rest=2)),
        # These stand out only in the mean of a cell's trials.
        ("faint_responses", "responses of 4%", partial(small_responses, share=0.04)),
        ("dim_cells", "responses of dim cells", partial(small_responses, cell=5)),
        ("dark_cells", "responses of dark cells", partial(small_responses, cell=12, around=20, share=0.06)),
    )
}
RULE["crowded_cells"] = job(crowded_cells, near_raw("silent cells' response over that of close neighbours", 0.02))

# Empty means less noise than a blur leaves, and no peak of a third of the raw ones' height.
EMPTY = {
    f"empty_{name}{suffix}": job(
        partial(empty, axes=axes, photons=photons, smear=smear),
        under("the noise that is left, over that of a blur of 2 pixels", 1),
        under("the largest error, over the input's noise", 1.5),
    )
    for name, axes in (("plane", "YX"), ("volume", "ZYX"), ("movie", "TYX"))
    for suffix, photons, smear in (("", 8, 0), ("_dark", 0.5, 0), ("_correlated", 8, 0.6))
}
