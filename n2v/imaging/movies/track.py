"""How the whole field of a movie moves and fades, and where it cuts to another scene. No later frame has a part."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from n2v.imaging.movies.matching import SMALLEST_SIDE, Match, match, moved, spectrum_of

# Saved models rely on these numbers. Certainties are in standard errors; benchmarks/tracking.py checks them.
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


class _Template:
    """The mean of the last frames, where the latest has it."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.latest = _brightness(pixels)
        """The means and the noise of the last frame that it took."""
        self._begin(spectrum_of(pixels), self.latest[0])

    def _begin(self, spectrum: np.ndarray, levels: np.ndarray) -> None:
        self.spectrum = spectrum
        self.levels = levels
        self.frames = 1
        self.last: Match | None = None

    def take(self, pixels: np.ndarray) -> np.ndarray | None:
        """Add the next frame, and return its step. None at a cut."""
        step = np.zeros(2, int)
        levels, sigmas = self.latest = _brightness(pixels)
        if np.isnan(levels).all():  # a dropped frame says nothing
            return step
        spectrum = spectrum_of(pixels)
        found = match(spectrum, self.spectrum)
        if self._ends_with(found) or np.any(np.abs(levels - self.levels) > LIGHT_AT_A_CUT * sigmas):
            self._begin(spectrum, levels)
            return None
        is_sure = found.certainty > LEAST_CERTAINTY and found.certainty_of_shift > LEAST_CERTAINTY_OF_SHIFT
        if is_sure and np.hypot(*found.shift) > LEAST_STEP:
            step = np.rint(found.shift * SUBPIXELS).astype(int)
            self.spectrum = moved(self.spectrum, step / SUBPIXELS)
        self.frames = min(self.frames + 1, MEMORY)
        self.spectrum = self.spectrum + (spectrum - self.spectrum) / self.frames
        changes = np.nan_to_num(levels - self.levels) / self.frames
        self.levels = np.where(np.isnan(self.levels), levels, self.levels + changes)
        self.last = found
        return step

    def _ends_with(self, found: Match) -> bool:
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
        self._is_known = np.full(length, min(shape[-2:]) < SMALLEST_SIDE)
        self._templates: dict[int, _Template] = {}

    def follow(self, frames: range, read_view: Callable[[int], np.ndarray]) -> None:
        """Find the steps and cuts of these frames."""
        first = frames.start - frames.start % SEGMENT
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
