"""The colour of noise: its power in bands of frequencies, and what neighbouring planes share of it.

This is what a network is told. Neither a gain nor an offset changes it. The starting weights rely on every number here.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

# The middles of the bands along Y and X, in cycles a pixel. They crowd near zero, where streaks and smooth noise lie.
KNOTS = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2)
BANDS = (len(KNOTS), len(KNOTS))
AREAS = np.outer(*[np.trapezoid(np.eye(len(KNOTS)), 2 * np.array(KNOTS))] * 2)
"""Each band's share of all frequencies."""
LEAST_POWER = 0.01  # of the finest detail's. Below that, a band is as good as free of noise
TRAITS = 7
"""How many of the numbers that are told come before the bands."""
FINE_GRID = (64, 64)  # it has several frequencies in each band
MOST_ALONG_Z = 0.9  # nearer to 1, a small error of a correlation would change the whole spectrum,
MOST_BEYOND_NEXT = 0.6  # and so for the part of the second that the first does not explain
SHARPENINGS = 3  # more would amplify the errors of an estimate

Wave = tuple[float, float]
"""A plane wave's frequency along Y and X, in cycles a pixel."""


@dataclass(frozen=True, kw_only=True)
class Colour:
    """The defaults are those of white noise."""

    bands: tuple[float, ...] = (0.0,) * AREAS.size
    """Row by row: the logarithm of the power in each band, over that of the finest detail."""
    along_z: tuple[float, float] = (0.0, 0.0)
    """The correlation between slices that are 1 and 2 apart."""
    carried: float = 0.0
    """The correlation between a frame and the next."""
    fixed: float = 0.0
    """The share of the variance that is the same in every frame."""
    texture: float = 0.0
    """The logarithm of a typical place's finest detail over the noise's. A lattice or a mosaic raises it."""
    doubt: float = 0.0
    """From 0 for a measurement to 1 for a guess."""
    waves: tuple[Wave, ...] = ()
    """Those that are no noise: of a lattice, illumination stripes or a mosaic."""
    ripples: tuple[Wave, ...] = ()
    """Those of the detector. The network is told neither kind; ``model.waves`` deals with both."""

    @property
    def is_white(self) -> bool:
        """Whether it is so in the plane."""
        return not any(self.bands)

    @property
    def is_independent(self) -> bool:
        """Whether no pixels share any of it: in a plane, between slices, or between frames."""
        return self.is_white and not (any(self.along_z) or self.carried)

    @property
    def power(self) -> np.ndarray:
        """In each band, over that of the finest detail."""
        return np.asarray(np.exp(np.reshape(self.bands, BANDS)))

    @property
    def variance(self) -> float:
        """That of the whole noise, over that of white noise with as much of the finest detail."""
        return 1.0 if self.is_white else float(np.sum(AREAS * self.power))

    def told(self) -> np.ndarray:
        """As a network takes it. Halved, the logarithms are those of amplitudes, and about as large as the rest."""
        traits = [np.log(self.variance) / 2, self.texture / 2, self.doubt, *self.along_z, self.carried, self.fixed**0.5]
        return np.array([*traits, *np.divide(self.bands, 2)], np.float32)

    def spectrum(self, shape: Sequence[int]) -> np.ndarray:
        """The power at each frequency of a real Fourier transform of a plane, for noise with a variance of 1."""

        def interpolated(logarithms: np.ndarray, shape: Sequence[int]) -> np.ndarray:
            rows, columns = map(shares, frequencies(shape))
            return np.asarray(np.exp(rows.T @ logarithms @ columns))

        # A band is a mean, which flattens peaks. So the heights are raised until their means are the bands.
        heights = bands = np.reshape(self.bands, BANDS)
        for _ in range(SHARPENINGS):
            heights = heights + bands - np.log(in_bands(interpolated(heights, FINE_GRID), FINE_GRID))
        power = interpolated(heights, shape)
        return np.asarray(power / fft.irfft2(power, shape[-2:])[0, 0])

    def correlation(self, reach: int) -> np.ndarray:
        """At each offset in Y and X up to ``reach``, with no offset at the centre."""
        around = np.roll(fft.irfft2(self.spectrum(FINE_GRID), FINE_GRID), reach, axis=(0, 1))
        return np.asarray(around[: 2 * reach + 1, : 2 * reach + 1])

    def drawn(self, rng: np.random.Generator, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Such noise as (patches, [Z,] Y, X) with a variance of 1, and the part of it that other frames have too."""
        gains = np.sqrt(self.spectrum(shape))
        if len(shape) == 4:
            along_z = self._power_along_z(shape[1])
            gains = gains * np.sqrt(along_z / along_z.mean())[:, None, None]
        white = fft.rfftn(rng.standard_normal((2, *shape), np.float32), shape[1:])
        fresh, shared = fft.irfftn(white * gains.astype(np.float32), shape[1:])
        shared *= self.carried**0.5
        return fresh * (1 - self.carried) ** 0.5 + shared, shared

    def _power_along_z(self, slices: int) -> np.ndarray:
        """That of the simplest process with these two correlations, so that they go on falling beyond."""
        first = np.clip(self.along_z[0], -MOST_ALONG_Z, MOST_ALONG_Z)
        second = np.clip((self.along_z[1] - first**2) / (1 - first**2), -MOST_BEYOND_NEXT, MOST_BEYOND_NEXT)
        step = np.exp(2j * np.pi * fft.fftfreq(slices))
        return np.asarray(np.abs(1 - first * (1 - second) * step - second * step**2) ** -2)


WHITE = Colour()


def near_mean(image: np.ndarray) -> np.ndarray:
    """Over 3 x 3 pixels."""
    return np.asarray(ndimage.uniform_filter(image, 3, axes=(-2, -1)))


def finest(image: np.ndarray) -> np.ndarray:
    """What is left after the near mean is taken off twice. Optics pass little of it, so it is mostly noise."""
    detail = image - near_mean(image)
    return detail - near_mean(detail)


def shares(places: np.ndarray, knots: Sequence[float] | np.ndarray = KNOTS) -> np.ndarray:
    """As (knots, places): how much each knot counts in a linear interpolation."""
    return np.stack([np.interp(places, knots, row) for row in np.eye(len(knots))])


def frequencies(shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Their sizes along Y and X in a real Fourier transform."""
    return np.abs(fft.fftfreq(shape[-2])), fft.rfftfreq(shape[-1])


def distances_from(waves: Sequence[Wave], shape: Sequence[int]) -> np.ndarray:
    """For each frequency of a plane's whole Fourier transform, how far it is from the nearest of these waves."""
    along_y, along_x = map(fft.fftfreq, shape[-2:])
    offsets = [(along_y[:, None] - y, along_x - x) for y, x in [*waves, *np.negative(waves)]]
    return np.asarray(np.min([np.hypot(y - y.round(), x - x.round()) for y, x in offsets], axis=0))


def taper(shape: Sequence[int]) -> np.ndarray:
    """Without it, smooth noise and the specimen would leak into all bands. Its mean square is 1."""
    rows, columns = (np.sin(np.pi * (np.arange(side) + 0.5) / side) * 2**0.5 for side in shape[-2:])
    return np.outer(rows, columns).astype(np.float32)


def periodogram(planes: np.ndarray) -> np.ndarray:
    """The power at each frequency, which for white noise is its variance."""
    weights = taper(planes.shape)
    centred = planes - np.mean(planes * weights, axis=(-2, -1), keepdims=True) / weights.mean()
    return np.asarray(np.abs(fft.rfft2(centred * weights, norm="ortho")) ** 2)


def finest_power(power: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A periodogram's mean over the frequencies that ``finest`` lets through."""
    along_y, along_x = ((1 + 2 * np.cos(2 * np.pi * own)) / 3 for own in frequencies(shape))
    passed = (1 - np.outer(along_y, along_x)) ** 4
    return np.asarray(np.tensordot(power, (passed / passed.sum()).astype(power.dtype), 2))


def in_bands(power: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A periodogram's mean in each band."""
    rows, columns = (shares(own).astype(power.dtype) for own in frequencies(shape))
    return np.asarray((rows / rows.sum(1, keepdims=True)) @ power @ (columns / columns.sum(1, keepdims=True)).T)


# A trait below these changes a result by a few hundredths of a decibel, and is within the error of most estimates.
FAINT_BANDS = 0.2  # their root mean square over all frequencies,
FAINT_STREAKS = 0.5  # and over the bands, where the narrow ones count too
FAINT_CORRELATION = 0.08
FAINT_FIXED = 0.01  # a mean of a hundred frames has as much noise
FAINT_TEXTURE = 0.25


def plain(colour: Colour) -> Colour:
    """Without its faint traits. Most images are then exactly white, and share one network."""
    squares = np.square(colour.bands)
    if AREAS.ravel() @ squares < FAINT_BANDS**2 and squares.mean() < FAINT_STREAKS**2:
        colour = replace(colour, bands=WHITE.bands, doubt=0.0)
    is_fixed = colour.fixed >= FAINT_FIXED
    fixed = colour.fixed if is_fixed else 0.0
    return replace(
        colour,
        along_z=colour.along_z if np.abs(colour.along_z).max() >= FAINT_CORRELATION else WHITE.along_z,
        carried=colour.carried if colour.carried - fixed >= FAINT_CORRELATION else fixed,
        fixed=fixed,
        texture=colour.texture if colour.texture >= FAINT_TEXTURE else 0.0,
    )
