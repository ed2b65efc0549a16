"""Correlated noise, measured well enough to simulate it: its spectrum, and its level at each intensity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from n2v.observing.noise.blocks import TINY, centred, evenly_spaced, intensity_groups, lowest
from n2v.observing.noise.record import Noise

SIDE = 32  # of the blocks: twice the usual, to resolve the spectrum where noise and specimen meet
MOST_BLOCKS = 4096
FEWEST_BLOCKS = 16
FLAT_SHARE = 1 / 4
# In cycles per pixel.
STRUCTURE_BELOW = 0.065  # blocks are chosen by their power here, so
LEVEL_BELOW = 0.08  # up to here the spectrum cannot be measured. It is taken to be level,
LEVEL_UP_TO = 0.12  # at the mean from there to here
NOISE_ABOVE = 0.16  # a calm block has next to no specimen here
ACROSS_ABOVE = 0.24  # and even a crowded one has little here
SMOOTHING = 0.5  # of the spectrum, in its own steps

_FREQUENCY = np.hypot(*np.meshgrid(fft.fftfreq(SIDE), fft.fftfreq(SIDE)))
_TAPER = np.sin(np.pi * (np.arange(SIDE) + 0.5) / SIDE) * np.sqrt(2)


class NoiseProfile(NamedTuple):
    """One channel's noise, in the image's units."""

    spectrum: np.ndarray
    """In Y and X, in the order of an FFT, with a mean of 1."""
    along_z: list[float]
    """The correlation at 1, 2... slices, as far as there is one."""
    intensities: list[float]
    sigmas: list[float]

    def scaled(self, zero: float, unit: float) -> NoiseProfile:
        """The same on another scale of intensities."""
        intensities = [(intensity - zero) / unit for intensity in self.intensities]
        return self._replace(intensities=intensities, sigmas=[sigma / unit for sigma in self.sigmas])


def noise_profile(noise: Noise, volumes: Sequence[np.ndarray], pairs: Sequence[np.ndarray]) -> NoiseProfile:
    """From what ``measure`` has found in these (Z, Y, X) excerpts and (2, Y, X) pairs of planes."""
    along_z = noise.correlation["Z"][: noise.footprint[0] // 2] if len(noise.footprint) == 3 else []
    blocks = _blocks([volume[index : index + 1] for volume in volumes for index in range(len(volume))])[:, 0]
    if len(blocks) < FEWEST_BLOCKS or min(noise.footprint[-2:]) == 1:  # along one axis, its correlation says all
        spectrum = np.outer(*(_along_axis(noise, axis) for axis in "YX"))
        return NoiseProfile(spectrum / spectrum.mean(), along_z, noise.intensities, noise.sigmas)

    power = _power(blocks)
    shape = _shape(power, chosen_by=power)
    if not noise.smooth:
        shape = np.minimum(shape, _separable(shape))
    slices = [volume[index : index + 2] for volume in volumes for index in range(0, len(volume) - 1, 2)]
    if len(paired := _blocks(pairs or slices, planes=2)) >= FEWEST_BLOCKS and not along_z:
        # Each of the two can only be too high: one by the specimen's grain, the other by its movement.
        changes = _power(paired[:, 1] - paired[:, 0])
        shape = np.minimum(shape, _shape(changes, chosen_by=_power(paired.sum(axis=1))))

    profile = NoiseProfile(shape / shape.mean(), along_z, intensities=[], sigmas=[])
    for group in intensity_groups(blocks):
        calm = group[_flattest(power[group])]
        profile.intensities.append(float(blocks[calm].mean()))
        profile.sigmas.append(float(np.sqrt(_fine(power[calm]).mean() * shape.mean())))
    return profile


def _separable(spectrum: np.ndarray) -> np.ndarray:
    """The spectrum of noise that is smeared along each axis, as read at the high frequencies across it."""
    high = np.abs(fft.fftfreq(SIDE)) > ACROSS_ABOVE
    return np.outer(spectrum[:, high].mean(axis=1), spectrum[high].mean(axis=0)) / spectrum[high][:, high].mean()


def _along_axis(noise: Noise, axis: str) -> np.ndarray:
    """The spectrum that follows from the correlation along an axis, as far as the footprint and one pixel more."""
    size = noise.footprint["YX".index(axis) - 2]
    lags = noise.correlation[axis][: size // 2 + 1] if size > 1 else []
    return axis_spectrum(lags, SIDE)


def axis_spectrum(correlation: Sequence[float], length: int) -> np.ndarray:
    """The power at each frequency of an FFT of this length, for a correlation at 1, 2... pixels."""
    return np.maximum(2 * fft.fft([0.5, *correlation], length).real, 0)


def _blocks(regions: Sequence[np.ndarray], planes: int = 1) -> np.ndarray:
    """Those that overlap by half, are whole and vary in every way, as (blocks, planes, SIDE, SIDE)."""
    views = [
        view
        for region in regions
        if min(region.shape[1:]) >= SIDE
        for row in sliding_window_view(region, (planes, SIDE, SIDE))[0, :: SIDE // 2, :: SIDE // 2]
        for view in row
    ]
    if not views:
        return np.zeros((0, planes, SIDE, SIDE))
    blocks = np.array([views[index] for index in evenly_spaced(len(views), MOST_BLOCKS)], np.float64)
    varies = (np.ptp(blocks, axis=(2, 3)) > 0).all(axis=1)
    return blocks[varies & (planes == 1 or np.ptp(blocks, axis=1).any(axis=(1, 2)))]


def _power(blocks: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(fft.fft2(centred(blocks) * np.outer(_TAPER, _TAPER), norm="ortho")) ** 2)


def _fine(power: np.ndarray) -> np.ndarray:
    return np.asarray(power[:, _FREQUENCY > NOISE_ABOVE].mean(axis=1) + TINY)


def _flattest(power: np.ndarray) -> np.ndarray:
    return lowest(power[:, _FREQUENCY < STRUCTURE_BELOW].sum(axis=1) / _fine(power), FLAT_SHARE, FEWEST_BLOCKS)


def _shape(power: np.ndarray, chosen_by: np.ndarray) -> np.ndarray:
    """The spectrum of the flattest blocks, relative to that of the finest detail."""
    flat = power[_flattest(chosen_by)]
    spectrum = np.mean(flat / _fine(flat)[:, None, None], axis=0)
    level = spectrum[(_FREQUENCY >= LEVEL_BELOW) & (_FREQUENCY < LEVEL_UP_TO)].mean()
    return np.asarray(
        ndimage.gaussian_filter(np.where(_FREQUENCY < LEVEL_BELOW, level, spectrum), SMOOTHING, mode="wrap")
    )


def noise_field(
    rng: np.random.Generator, spectrum: np.ndarray, along_z: Sequence[float], least_shape: Sequence[int]
) -> np.ndarray:
    """Noise with a variance of 1, this power spectrum in the plane, and this correlation at 1, 2... slices."""
    plane = np.maximum(least_shape[-2:], spectrum.shape).tolist()
    shape = [*least_shape[:-2], *plane]
    gains = np.abs(fft.rfft2(fft.fftshift(fft.ifft2(np.sqrt(spectrum)).real), plane))
    if along_z:
        gains = gains * np.sqrt(axis_spectrum(along_z, shape[0]))[:, None, None]
    noise = fft.irfftn(fft.rfftn(rng.standard_normal(shape, np.float32)) * gains.astype(np.float32), shape)
    return np.asarray(noise / noise.std(), np.float32)
