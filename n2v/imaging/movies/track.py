"""How the whole field of a movie moves and fades, and where it cuts to another scene. No later frame has a part.

Each frame's spectrum is matched with that of a template, which is the mean of the frames before it.
"""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

# Saved models rely on the numbers in this file.
FINE_SIGMA = 1  # pixels. What is finer is mostly noise, or a camera's pattern, which does not move with the specimen
COARSE_SIGMA = 3  # nor does uneven light
TAPERED_SHARE = 0.3  # of each side fades to zero, so that the edges match nothing
COARSENESS = 2  # only so much of the spectrum is kept that a first search finds every second pixel
FARTHEST_SHIFT = 24  # pixels, and
FARTHEST_SHARE = 0.25  # of a side
REFINEMENTS = 3  # of Newton's steps
SMALLEST_SIDE = 16
ROUNDING = float(np.finfo(np.float32).eps)


class TemplateFit(NamedTuple):
    """How a plane compares with a template. Certainties are in standard errors."""

    shift: np.ndarray
    """By how many pixels the template must move."""
    slope: float
    """The plane's contrast over the moved template's."""
    certainty: float
    """That the two show the same at all."""
    certainty_in_place: float
    """That they do without any shift."""
    certainty_of_shift: float
    """That they agree better with it than without."""


class _Grid(NamedTuple):
    taper: np.ndarray
    rows: np.ndarray
    """Which of the whole spectrum are kept."""
    weights: np.ndarray


def taper(height: int, width: int) -> np.ndarray:
    """Tukey's window. scipy.signal has one, and takes most of a second to import."""

    def along(side: int) -> np.ndarray:
        from_edge = 1 - np.abs(np.linspace(-1, 1, side, dtype=np.float32))
        return np.square(np.sin(np.pi / 2 * np.minimum(from_edge / TAPERED_SHARE, 1)))

    return np.outer(along(height), along(width))


@functools.lru_cache(maxsize=4)
def _grid(height: int, width: int) -> _Grid:
    rows = np.rint(fft.fftfreq(height // COARSENESS) * (height // COARSENESS)).astype(int)
    along_y, along_x = _angles((len(rows), width // COARSENESS // 2 + 1))
    squared = along_y**2 + along_x**2
    weights = np.exp(-squared * FINE_SIGMA**2 / 2) * (1 - np.exp(-squared * COARSE_SIGMA**2 / 2))
    return _Grid(taper(height, width), rows, weights.astype(np.float32))


@functools.lru_cache(maxsize=4)
def _angles(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A spectrum's frequencies along Y and X, in radians per pixel."""
    along_y = fft.fftfreq(shape[0], COARSENESS)[:, None]
    along_x = fft.rfftfreq(2 * (shape[1] - 1), COARSENESS)[None]
    return (2 * np.pi * along_y).astype(np.float32), (2 * np.pi * along_x).astype(np.float32)


def spectrum_of(pixels: np.ndarray) -> np.ndarray:
    """That of a channels-last plane or volume, with its slices and channels summed. NaN counts as the mean."""
    height, width = (side - side % (2 * COARSENESS) for side in pixels.shape[-3:-1])
    planes = np.moveaxis(pixels[..., :height, :width, :], -1, 0).reshape(-1, height, width)
    measured = ~np.isnan(planes)
    totals = planes.sum(axis=(1, 2), where=measured, keepdims=True, dtype=np.float64)
    means = totals / np.maximum(measured.sum(axis=(1, 2), keepdims=True), 1)
    plane = (planes - means.astype(np.float32)).sum(axis=0, where=measured)
    grid = _grid(height, width)
    along_x = fft.rfft(plane * grid.taper)[:, : grid.weights.shape[1]]
    return np.asarray(fft.fft(along_x, axis=0)[grid.rows] * grid.weights, np.complex128)


def moved(spectrum: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The spectrum of the same plane, moved by so many pixels."""
    along_y, along_x = _angles(spectrum.shape)
    return np.asarray(spectrum * np.exp(-1j * along_y * shift[0]) * np.exp(-1j * along_x * shift[1]))


def match(spectrum: np.ndarray, template: np.ndarray) -> TemplateFit:
    """Compare two spectra."""
    shift = _best_shift(spectrum * template.conj())
    shifted = moved(template, shift)
    slope = _product(spectrum, shifted) / (_product(template, template) or 1)
    unexplained = np.square(np.abs(spectrum - slope * shifted))

    def certainty(pattern: np.ndarray) -> float:
        variance = np.sum(unexplained * np.square(np.abs(pattern))) / 2
        agreement = _product(spectrum, pattern)
        # Equal planes leave nothing unexplained but rounding.
        return agreement / (float(np.hypot(np.sqrt(variance), ROUNDING * agreement)) or 1)

    return TemplateFit(shift, slope, certainty(shifted), certainty(template), certainty(shifted - template))


def _product(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.sum(a.real * b.real + a.imag * b.imag))


def _best_shift(cross_spectrum: np.ndarray) -> np.ndarray:
    correlation = fft.irfft2(cross_spectrum)
    reaches = [int(min(FARTHEST_SHIFT / COARSENESS, FARTHEST_SHARE * side)) for side in correlation.shape]
    near = correlation[np.ix_(*(np.arange(-reach, reach + 1) for reach in reaches))]
    shift = COARSENESS * np.subtract(np.unravel_index(near.argmax(), near.shape), reaches, dtype=float)
    for _ in range(REFINEMENTS):
        rest = moved(cross_spectrum, -shift)
        for axis, angles in enumerate(_angles(rest.shape)):
            profile = rest.sum(axis=1 - axis, keepdims=True)
            curvature = np.sum(angles**2 * profile.real)
            if curvature > 0:
                shift[axis] -= np.clip(np.sum(angles * profile.imag) / curvature, -1, 1)
    return shift


# Certainties are in standard errors; benchmarks/tracking.py checks them.
SUBPIXELS = 16  # steps are whole multiples of one, so that their sums are exact wherever they begin
MEMORY = 32  # frames in the template: enough for a photon a pixel, and few enough to follow a specimen that changes
SEGMENT = 256  # after so many frames the template begins anew, so that no frame needs all those before it
WARM_UP = 16  # frames before its segment
LEAST_CERTAINTY = 5  # the best of a few hundred shifts reaches 4 by chance
LEAST_CERTAINTY_OF_SHIFT = 2.5  # a field that is still seldom passes it
LEAST_STEP = 0.1  # pixels: less is not worth the blur of interpolating
CERTAINTY_BEFORE_A_CUT = 10
CHANGE_AT_A_CUT = 0.5  # of the certainty, and of the slope, which a flash leaves as it is
LIGHT_AT_A_CUT = 1  # a change in the whole field's mean, in standard deviations of a pixel's noise
VIEW = (16, 512, 512)  # the most that is looked at, in the middle of a frame


def _brightness(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, the mean and the noise. Both are NaN where nothing was measured."""
    axes = tuple(range(pixels.ndim - 1))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        variance = np.nanmean(np.square(np.diff(pixels, axis=-2)), axes, dtype=np.float64) / 2
        return np.asarray(np.nanmean(pixels, axes, dtype=np.float64)), np.sqrt(variance)


FEWEST_PHOTONS = 2  # times the root of the number of pixels. Where there are fewer, one chance meeting seems certain
MOST_SHARED = 0.25  # the correlation of neighbouring rows. The sharpest spots give 0.6, and lone photons 0


def is_a_few_photons(frames: np.ndarray) -> bool:
    """Whether the contrast of these frames together lies in a few lone pixels, which show no scene."""
    means, _ = _brightness(frames)
    plane = np.nansum(frames - means, axis=(0, -1))
    power = np.sum(plane**2)
    is_few = power**2 <= FEWEST_PHOTONS * np.sqrt(plane.size) * np.sum(plane**4)
    return bool(is_few and np.sum(plane[..., 1:, :] * plane[..., :-1, :]) <= MOST_SHARED * power)


class _Template:
    """The mean of the last frames, where the latest has it."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.latest = _brightness(pixels)
        """The means and the noise of the last frame that it took."""
        self._begin(spectrum_of(pixels), self.latest[0])
        self._sigmas = self.latest[1]

    def _begin(self, spectrum: np.ndarray, levels: np.ndarray) -> None:
        self.spectrum = spectrum
        self.levels = levels
        self.frames = 1
        self.last: TemplateFit | None = None

    def take(self, pixels: np.ndarray) -> np.ndarray | None:
        """Add the next frame, and return its step. None at a cut."""
        step = np.zeros(2, int)
        levels, sigmas = self.latest = _brightness(pixels)
        if np.isnan(levels).all():  # a dropped frame says nothing
            return step
        spectrum = spectrum_of(pixels)
        found = match(spectrum, self.spectrum)
        self._sigmas = np.where(sigmas == 0, self._sigmas, sigmas)  # a frame without a photon does not show its noise
        is_other_scene = self._ends_with(found) and not is_a_few_photons(pixels[None])
        if is_other_scene or np.any(np.abs(levels - self.levels) > LIGHT_AT_A_CUT * self._sigmas):
            self._begin(spectrum, levels)
            return None
        is_sure = found.certainty > LEAST_CERTAINTY and found.certainty_of_shift > LEAST_CERTAINTY_OF_SHIFT
        if is_sure and np.hypot(*found.shift) > LEAST_STEP and not is_a_few_photons(pixels[None]):
            step = np.rint(found.shift * SUBPIXELS).astype(int)
            self.spectrum = moved(self.spectrum, step / SUBPIXELS)
        self.frames = min(self.frames + 1, MEMORY)
        self.spectrum = self.spectrum + (spectrum - self.spectrum) / self.frames
        changes = np.nan_to_num(levels - self.levels) / self.frames
        self.levels = np.where(np.isnan(self.levels), levels, self.levels + changes)
        self.last = found
        return step

    def _ends_with(self, found: TemplateFit) -> bool:
        if self.last is None or self.last.certainty < CERTAINTY_BEFORE_A_CUT:
            return False
        is_less_certain = found.certainty < (1 - CHANGE_AT_A_CUT) * self.last.certainty
        return is_less_certain and abs(found.slope / self.last.slope - 1) > CHANGE_AT_A_CUT


class Track:
    """Frames are looked at when they are first asked about."""

    def __init__(self, length: int, shape: Sequence[int], channels: int = 1) -> None:
        self.steps = np.zeros((length, 2), np.int16)
        """For each frame, how far the field has moved since the one before, in Y and X and in ``SUBPIXELS``."""
        self.is_cut = np.zeros(length, bool)
        """For each frame, whether it is the first of another scene."""
        self._brightness = np.full((2, length, channels), np.nan)
        sides = map(min, shape, VIEW[-len(shape) :])
        self.view = tuple(
            slice((whole - side) // 2, (whole + side) // 2) for whole, side in zip(shape, sides, strict=True)
        )
        self._is_too_small = min(shape[-2:]) < SMALLEST_SIDE
        self._is_known = np.full(length, self._is_too_small)
        self._templates: dict[int, _Template] = {}
        self._following = threading.Lock()  # all uses of an image share its tracks, from any thread

    def lengthen(self, length: int) -> None:
        """Make room for at least so many frames, in a movie that is still growing."""
        if length > len(self.steps):
            more = (0, 2 * length - len(self.steps))
            self.steps = np.pad(self.steps, [more, (0, 0)])
            self.is_cut = np.pad(self.is_cut, more)
            self._brightness = np.pad(self._brightness, [(0, 0), more, (0, 0)], constant_values=np.nan)
            self._is_known = np.pad(self._is_known, more, constant_values=self._is_too_small)

    def follow(self, frames: range, read_view: Callable[[int], np.ndarray]) -> None:
        """Find the steps and cuts of these frames."""
        first = frames.start - frames.start % SEGMENT
        with self._following:
            for frame in first + np.flatnonzero(~self._is_known[first : frames.stop]):
                self._take(int(frame), read_view)

    def _take(self, frame: int, read_view: Callable[[int], np.ndarray]) -> None:
        segment, place = divmod(frame, SEGMENT)
        if place == 0:
            oldest = max(frame - WARM_UP, 0)
            self._templates[segment] = _Template(read_view(oldest))
            for earlier in range(oldest + 1, frame):
                self._templates[segment].take(read_view(earlier))
        if frame > 0:
            step = self._templates[segment].take(read_view(frame))
            self.is_cut[frame] = step is None
            self.steps[frame] = 0 if step is None else step
        self._brightness[:, frame] = self._templates[segment].latest
        self._is_known[frame] = True
        if place == SEGMENT - 1 or frame == len(self.steps) - 1:
            del self._templates[segment]

    def scene(self, frame: int, within: range) -> range:
        """The frames of ``within`` that no cut parts from ``frame``."""
        cuts = (within.start + np.flatnonzero(self.is_cut[within.start : within.stop])).tolist()
        start = max([within.start, *(cut for cut in cuts if cut <= frame)])
        return range(start, min([within.stop, *(cut for cut in cuts if cut > frame)]))

    def brightness(self, frames: range) -> np.ndarray:
        """The field's mean and a pixel's noise, each as (frames, channels). NaN where they are not known."""
        return self._brightness[:, frames.start : frames.stop]

    def positions(self, frames: range) -> np.ndarray:
        """Where the field is in each of these frames, from an origin that means nothing."""
        return np.cumsum(self.steps[frames.start : frames.stop], axis=0, dtype=np.int64)


class ChannelTrack(Track):
    """A track as one of its channels sees it. It shares all that is found, for which every channel is still read."""

    def __init__(self, track: Track, channel: int, read_view: Callable[[int], np.ndarray]) -> None:
        vars(self).update(vars(track))
        self._channel = channel
        self._read_view = read_view

    def follow(self, frames: range, read_view: Callable[[int], np.ndarray]) -> None:
        """The reader of this one channel is not used."""
        super().follow(frames, self._read_view)

    def brightness(self, frames: range) -> np.ndarray:
        """That of this channel."""
        return super().brightness(frames)[..., self._channel, None]
