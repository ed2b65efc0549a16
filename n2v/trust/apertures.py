"""Measuring an image as its user would: in boxes of several sizes, within outlines, and along traces."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage, sparse

from n2v.observing.noise.blocks import TINY
from n2v.observing.noise.record import Noise

Size = tuple[int, int, int, int]
"""Along T, Z, Y and X."""
Kind = Literal["detail", "spots", "objects", "changes"]

CELLS: dict[int, Kind] = {1: "detail", 2: "spots", 4: "objects", 8: "objects"}  # by their side, which doubles
SIDE = 3  # cells, of a box
WITH_RING = 7  # cells, of a box and the ring that gives its background
WITH_BASELINE = 7  # durations, of an event and the time around it
DURATIONS = (1, 4, 16)  # frames
SLAB = 3  # slices, which are measured together: about a spot's depth
TRACK = 32  # pixels along a row or a column, over which a line adds up
FEWEST_FRAMES = 8  # of a movie. Fewer are measured one by one

OUTLINE_WINDOW = 31  # pixels, within which an outline runs halfway between the darkest and the brightest
NARROWEST = 5  # pixels, of an object that has an outline
RING = (3, 6)  # pixels around it: users take the background from beyond an object's blurred edge
ROUND = 0.8  # of a disc's compactness, as an oval twice as long as wide has. A ragged outline picks lucky pixels
CLEAR_OUTLINE = 4  # standard errors, in the result, which keeps far less than that of pure noise

CACHED = 2**16  # values, of which a few copies fit in a core's own cache
_PLANE = (-2, -1)


class Aperture(NamedTuple):
    """A way to measure. The values of one are averaged together."""

    kind: Kind
    shape: Literal["box", "row", "column", "outline", "all outlines"]
    frames: int
    """Of an event, or 0 for a thing that lasts."""
    width: int = 2 * NARROWEST
    """In pixels. For outlines it is a typical one."""


class Sums(NamedTuple):
    """What an aperture holds at each of its places, and what their background holds.

    Both arrays have four sums along their first axis: of the measured pixels, the result, what was removed, and the
    noise's variance.
    """

    aperture: Aperture
    inner: np.ndarray
    around: np.ndarray
    overlap: Sequence[int]
    """For how many places along each further axis they show the same thing."""
    photon: float
    """The height of one."""
    pixel: Callable[[Sequence[int]], np.ndarray]
    """Gives the middle of a place, along T, Z, Y and X."""


def measure(before: np.ndarray, after: np.ndarray, noise: Noise, least_sigma: float) -> Iterator[Sums]:
    """In (T, Z, Y, X) arrays with NaN in the same places. There are no sums if nothing was removed.

    Objects are measured against their surroundings, in a movie's mean. Events are measured against their baseline.
    """
    is_measured = ~np.isnan(before)
    removed = np.where(is_measured, before - after, 0)
    if not removed.any():
        return
    unit = np.abs(removed).max()  # so that no square leaves the range of float32
    removed /= unit
    result = np.where(is_measured, after - after.mean(where=is_measured), 0) / unit
    variance, photon = _noise(removed, result, is_measured)
    variance = np.maximum(variance, np.float32((least_sigma / unit) ** 2))
    frames, slices = before.shape[:2]
    still = frames if frames >= FEWEST_FRAMES else 1
    depth = SLAB if slices >= SLAB else 1
    pixels = binned(np.stack([is_measured, result, removed, variance * is_measured]), (1, depth))

    yield from _in_boxes(pixels, still, depth, photon)
    yield from _in_outlines(pixels, still, depth, photon, CLEAR_OUTLINE * expected_spread(noise, OUTLINE_WINDOW))
    if frames == slices == 1 and min(before.shape[-2:]) >= TRACK:
        yield from _along_tracks(pixels, photon)


def _in_boxes(pixels: np.ndarray, still: int, depth: int, photon: float) -> Iterator[Sums]:
    overlap = (1, int(depth > 1), SIDE - 1, SIDE - 1)
    cells = pixels
    for side, kind in CELLS.items():
        cells = binned(cells, (1, 1, 2, 2)) if side > 1 else pixels
        if cells.shape[-1] < SIDE or (cells.shape[-2] < SIDE and pixels.shape[-2] > 1):  # a line has its one row
            return
        mean = binned(cells, (still,))
        inner, around = _summed(mean, SIDE), _summed(mean, WITH_RING)
        around -= inner
        pixel = partial(_middle, cell=(still, depth, side, side))
        yield Sums(Aperture(kind, "box", 0, SIDE * side), inner, around, (0, *overlap[1:]), photon, pixel)
        for frames, inner, around in _events(_summed(cells, SIDE)) if still > 1 else ():
            pixel = partial(_middle, cell=(frames, depth, side, side))
            aperture = Aperture("changes" if side > 1 else kind, "box", frames, SIDE * side)
            yield Sums(aperture, inner, around, overlap, photon, pixel)


def _along_tracks(pixels: np.ndarray, photon: float) -> Iterator[Sums]:
    """What rests in a kymograph is a thin line, and may be too faint for any box."""
    for cell, across in ((1, 1, 1, TRACK), -2), ((1, 1, TRACK, 1), -1):
        cells = binned(pixels, cell)
        inner, whole = (with_neighbours(np.add, cells, across, side // 2) for side in (SIDE, WITH_RING))
        overlap = [(SIDE - 1) * (length == 1) for length in cell]
        pixel = partial(_middle, cell=cell)
        yield Sums(
            Aperture("detail", "row" if across == -2 else "column", 0, TRACK),
            inner,
            whole - inner,
            overlap,
            photon,
            pixel,
        )


def _events(traces: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each duration that the traces have room for, their sums over it, and over the time around it."""
    for frames in DURATIONS:
        if traces.shape[1] >= SIDE * frames:
            during = binned(traces, (frames,))
            around = with_neighbours(np.add, during, 1, WITH_BASELINE // 2)
            yield frames, during, np.subtract(around, during, out=around)


def _in_outlines(pixels: np.ndarray, still: int, depth: int, photon: float, least_height: float) -> Iterator[Sums]:
    """Light that has left an object may still be within a box. A response may show only in the mean of all cells."""
    mean = binned(pixels, (still,))
    labels, rings = _segmented(_summed(mean[1], SIDE) / np.maximum(_summed(mean[0], SIDE), 1))
    insides, outsides = (_membership(own, labels.max()) for own in (labels, rings))
    inner, around = (_within(mean.reshape(4, -1), own) for own in (insides, outsides))
    height, _, error = against_background(inner, around)
    clear = np.flatnonzero(height > least_height * error)
    if not clear.size:
        return
    insides = insides[:, clear]
    areas = insides.sum(axis=0)
    places = np.array(np.unravel_index(insides.indices, labels.shape))  # of one object after the other
    middles, squares = (np.add.reduceat(own, insides.indptr[:-1], axis=1) / areas for own in (places, places**2))
    scatter = (squares - middles**2)[-2:].sum(axis=0)
    is_round = areas > ROUND * 2 * np.pi * scatter
    middles = _middle(middles.T.astype(int), (still, depth, 1, 1))
    inner, around = (own[:, clear[is_round]] for own in (inner, around))
    yield Sums(Aperture("objects", "outline", 0), inner, around, (0,), photon, lambda at: middles[is_round][at[0]])
    if still == 1:
        return

    def pixel(at: Sequence[int], frames: int) -> np.ndarray:
        return np.array([at[0] * frames + frames // 2, *middles[at[1], 1:]])

    traces = _within(pixels.reshape(4 * still, -1), insides).reshape(4, still, -1)
    for frames, inner, around in _events(traces):
        place = partial(pixel, frames=frames)
        yield Sums(Aperture("changes", "outline", frames), inner, around, (1, 0), photon, place)
        inner, around = (own.sum(axis=-1, keepdims=True) for own in (inner, around))
        yield Sums(Aperture("changes", "all outlines", frames), inner, around, (1, 0), photon, place)


def _segmented(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels for the bright objects in each plane, and for the rings around them."""
    highest, lowest = (partial(_extreme, own) for own in (np.maximum, np.minimum))
    is_bright = image > (highest(image, OUTLINE_WINDOW) + lowest(image, OUTLINE_WINDOW)) / 2
    is_wide = is_bright & highest(lowest(is_bright, NARROWEST), NARROWEST + 2)
    in_plane = np.pad(np.ones((1, 1, 3, 3)), [(1, 1), (1, 1), (0, 0), (0, 0)])
    labels = ndimage.label(is_wide, in_plane)[0]
    near, far = (2 * reach + 1 for reach in RING)
    return labels, np.where(highest(is_bright, near), 0, highest(labels, far))


def _extreme(combine: np.ufunc, planes: np.ndarray, side: int) -> np.ndarray:
    """The highest or lowest value in a square. Its reach doubles with each pass, which beats SciPy's filters."""
    for axis in _PLANE:
        reach = 0
        while step := min(reach + 1, side // 2 - reach):
            source = planes.swapaxes(axis, 0)
            planes = planes.copy()
            _combine_shifted(combine, source, planes.swapaxes(axis, 0), step)
            reach += step
    return planes


def _membership(labels: np.ndarray, count: int) -> sparse.csc_array:
    """A row for each pixel, with a 1 in the column of its label."""
    members = np.flatnonzero(labels)
    ones = np.ones(len(members), np.float32)
    return sparse.csc_array((ones, (members, labels.flat[members] - 1)), shape=(labels.size, count))


def _within(planes: np.ndarray, membership: sparse.csc_array) -> np.ndarray:
    """Each flat plane's sum in each label. One product for all would first transpose them."""
    by_label = membership.T
    return np.stack([by_label @ plane for plane in planes])


def expected_spread(noise: Noise, width: int) -> float:
    """How much more the mean of a square scatters than for independent noise.

    A result keeps the coarse part of correlated noise, so what it removed understates that.
    """
    variance = 1.0
    for axis, size in zip("YX", noise.footprint[-2:], strict=True):
        shared = noise.correlation.get(axis, [])[: size // 2]
        variance *= 1 + 2 * sum(max(0, own * (1 - lag / width)) for lag, own in enumerate(shared, start=1))
    return float(np.sqrt(variance))


def against_background(inner: np.ndarray, around: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean less the background's, of the result and of what was removed, and the error of independent noise.

    The error is infinite where either has no pixels.
    """
    pixels, others = np.maximum(inner[0], 1), np.maximum(around[0], 1)
    height, removed = inner[1:3] / pixels - around[1:3] / others
    error = np.sqrt(inner[3] / pixels**2 + np.maximum(around[3], 0) / others**2)
    return height, removed, np.where((inner[0] > 0) & (around[0] > 0), error, np.float32(np.inf))


def _middle(at: Sequence[int], cell: Size) -> np.ndarray:
    return np.asarray(np.multiply(at, cell) + np.floor_divide(cell, 2))


def _summed(cells: np.ndarray, side: int) -> np.ndarray:
    """The sum in a square around each cell. A few planes at a time stay in the cache, which halves the time."""
    planes = cells.reshape(-1, *cells.shape[-2:])
    sums = np.empty_like(planes)
    count = CACHED // planes[0].size + 1
    for start in range(0, len(planes), count):
        along_y = with_neighbours(np.add, planes[start : start + count], -2, side // 2)
        sums[start : start + count] = with_neighbours(np.add, along_y, -1, side // 2)
    return sums.reshape(cells.shape)


def with_neighbours(combine: np.ufunc, values: np.ndarray, axis: int, reach: int) -> np.ndarray:
    """Each value combined with its neighbours. For so few, this is several times as quick as SciPy's filters."""
    if reach == 0 or values.shape[axis] == 1:
        return values
    combined = values.copy()
    source, target = values.swapaxes(axis, 0), combined.swapaxes(axis, 0)
    for step in range(1, reach + 1):
        _combine_shifted(combine, source, target, step)
    return combined


def _combine_shifted(combine: np.ufunc, source: np.ndarray, target: np.ndarray, step: int) -> None:
    combine(target[step:], source[:-step], out=target[step:])
    combine(target[:-step], source[step:], out=target[:-step])


def binned(cells: np.ndarray, factors: Sequence[int]) -> np.ndarray:
    """The sums of so many cells along each axis but the first."""
    for axis, factor in enumerate(factors, start=1):
        if factor > 1:
            first, *others = (cells.swapaxes(axis, 0)[start::factor] for start in range(factor))
            total = first.copy(order="K")  # several times as quick as ``np.add.reduceat``
            for other in others:
                total[: len(other)] += other
            cells = total.swapaxes(0, axis)
    return cells


GRAIN_WINDOW = 7  # pixels. What is wider than this is no noise
NOISE_WINDOW = 3 * GRAIN_WINDOW
CLEARLY_MORE = 1.15  # twice what chance gives in that window
LEAST_VARIANCE = 0.05  # of the mean one, for places that are saturated or black
MOST_PIXELS = 2**16  # that give the noise to a per cent


def _noise(removed: np.ndarray, result: np.ndarray, is_measured: np.ndarray) -> tuple[np.ndarray, float]:
    """The noise's variance in each pixel, and the height of a photon. Both show in the grain of what was removed.

    The variance is a line in the result's intensity, or what is measured nearby where that is clearly more. That is
    measured by sizes and not by squares, or an erased spot would count as its own noise.
    """
    grain = removed - _box_mean(removed, GRAIN_WINDOW)
    stride = int(is_measured.sum()) // MOST_PIXELS | 1
    level, sample = (own[is_measured][::stride].astype(float) for own in (result, grain))
    square = sample**2
    least = LEAST_VARIANCE * square.mean() + TINY
    design = np.stack([np.ones_like(level), level], axis=1)
    expected = np.ones_like(level)
    for _ in range(3):  # a square's error is in proportion to its mean
        base, slope = np.linalg.lstsq(design / expected[:, None], square / expected)[0].tolist()
        expected = np.maximum(base + slope * level, least)
    variance = np.maximum(base + slope * result, np.float32(least))
    nearby = np.pi / 2 * _box_mean(np.abs(grain) / np.sqrt(variance), NOISE_WINDOW) ** 2
    variance *= np.maximum(1, nearby / CLEARLY_MORE)
    return variance, photon_gain(sample, level)


def _box_mean(pixels: np.ndarray, side: int) -> np.ndarray:
    """Mirrored at the edges. The side is an odd multiple of ``GRAIN_WINDOW``, from whose sums it is put together."""
    reach = side // 2
    sums = _summed(np.pad(pixels, [(0, 0), (0, 0), (reach, reach), (reach, reach)], "symmetric"), GRAIN_WINDOW)
    starts = range(GRAIN_WINDOW // 2, side, GRAIN_WINDOW)
    rows, columns = pixels.shape[-2:]
    sums = reduce(np.add, (sums[..., start : start + rows, :] for start in starts))
    return np.asarray(reduce(np.add, (sums[..., start : start + columns] for start in starts)) / side**2)


def photon_gain(residual: np.ndarray, result: np.ndarray) -> float:
    """The variance that one unit of intensity brings, which is the height of a photon.

    It shows in how the variance rises with the result. In an even field it shows only in the residual's skew.
    """
    stride = residual.size // MOST_PIXELS | 1
    noise, level = (np.ravel(pixels)[::stride].astype(np.float64) for pixels in (residual, result))
    measured = ~np.isnan(noise)
    if not np.any(noise[measured]):
        return 0.0
    noise, level = (values[measured] - values[measured].mean() for values in (noise, level))
    variance = np.mean(noise**2)
    # The noise's own variance is added to the level's, so that an even field gives no slope.
    slope = np.mean(noise**2 * level) / (np.mean(level**2) + variance / 10 or 1)
    return float(max(0, slope, np.mean(noise**2 * noise) / (variance or 1)))
