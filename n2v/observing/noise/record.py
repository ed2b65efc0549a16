"""What is known about the noise of one channel, and whether two images are alike in it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from n2v.observing.noise.spectrum import WHITE, Colour

MAP_REACH = 5  # pixels from the centre of a correlation map to its edge


@dataclass(frozen=True, kw_only=True)
class Noise:
    """The model of one channel's noise, which everything asks. Plain numbers, in the image's units."""

    mean: float
    """The mean of the pixels."""
    std: float
    """The standard deviation of the pixels: of specimen and noise together."""
    low: float
    """The 0.1 percentile of the pixels."""
    high: float
    """The 99.9 percentile of the pixels."""
    footprint: list[int]
    """For each spatial axis, how many pixels to hide around a blind spot, the spot included."""
    cross: bool = False
    """Whether the footprint is 3 x 3 without its corners."""
    sigma: float = 0.0
    """The typical standard deviation of the noise; 0 if it cannot be measured."""
    intensities: list[float] = field(default_factory=list)
    """The intensities at which the noise was measured, from dark to bright."""
    sigmas: list[float] = field(default_factory=list)
    """The noise's standard deviation at each of ``intensities``."""
    correlation: dict[str, list[float]] = field(default_factory=dict)
    """Per axis, at 1, 2, 3... pixels."""
    correlation_map: list[list[float]] = field(default_factory=list, repr=False)
    """The correlation at each offset in Y and X, with no offset at the centre. It is only for display."""
    textured: bool = False
    """Whether the finest detail is mostly the specimen's and not noise."""
    ambiguous: bool = False
    """Whether a fine grain may be correlated noise or the specimen's. The footprint then leaves it visible."""
    smooth: bool = False
    """Whether the noise has a smooth part that the finest detail does not show."""
    repeated: float = 0.0
    """In a movie, the share of the noise's variance that is the same in the next frame."""
    colour: Colour = field(default=WHITE, repr=False)
    """Its spectrum, and what slices and frames share. The correlation, the footprint and the flags follow from it."""
    over_finest: float = field(default=1.0, repr=False)
    """Its variance over the power of the finest detail in calm places, where the level is measured."""

    def variance_at(self, intensities: np.ndarray) -> np.ndarray:
        """It goes on rising in small bright things, where it could not be measured."""
        if not self.sigma:
            return np.zeros_like(intensities)
        variances = np.square(self.sigmas)
        span = self.intensities[-1] - self.intensities[0]
        slope = max(variances[-1] - variances[0], 0) / span if span else 0
        beyond = np.maximum(intensities - self.intensities[-1], 0)
        return np.asarray(np.interp(intensities, self.intensities, variances) + slope * beyond, intensities.dtype)

    def in_units_of(self, unit: float) -> Noise:
        """That of the same pixels, divided by ``unit``."""
        levels = {name: getattr(self, name) / unit for name in ("mean", "std", "low", "high", "sigma")}
        curve = {name: np.divide(getattr(self, name), unit).tolist() for name in ("intensities", "sigmas")}
        return replace(self, **levels, **curve)

    def shifted(self, offset: float) -> Noise:
        """That of the same pixels with an offset added."""
        intensities = [intensity + offset for intensity in self.intensities]
        return replace(
            self, mean=self.mean + offset, low=self.low + offset, high=self.high + offset, intensities=intensities
        )


# A span is the training data's range of intensities, from ``low`` to ``high``.
MEAN_MARGIN = 0.1  # spans by which the image's mean may lie outside that range
BRIGHT_MARGIN = 2  # spans by which its brightest pixels may lie above it
RANGE_FACTOR = 6  # its own range may be narrower than a span by this factor

NOISE_FACTOR = 1.8  # by which the noise may be stronger or weaker, at equal intensity
EXTRA_CORRELATION = 0.25  # by which the correlation between neighbours may be higher


def mismatch(trained: Noise, found: Noise, *, any_intensity: bool = False) -> str | None:
    """Why an image is too unlike the training data, if it is. Some networks take ``any_intensity`` and noise level."""
    if trained.std == 0:  # a constant channel passes through the model
        return None
    if any_intensity:
        return _more_correlated(trained, found)
    return _other_intensities(trained, found) or _other_level(trained, found) or _more_correlated(trained, found)


def _other_intensities(trained: Noise, found: Noise) -> str | None:
    span = trained.high - trained.low
    mean_fits = trained.low - MEAN_MARGIN * span < found.mean < trained.high + MEAN_MARGIN * span
    too_bright = found.high > trained.high + BRIGHT_MARGIN * span
    can_compare_noise = trained.sigma and found.sigma  # which tells a dim field from an image in other units
    too_flat = found.high - found.low < span / RANGE_FACTOR and not can_compare_noise
    if mean_fits and not too_bright and not too_flat:
        return None
    return f"its intensities ({_intensities(found)}) are far from the training data's ({_intensities(trained)})"


def _intensities(noise: Noise) -> str:
    return f"{noise.low:.5g} to {noise.high:.5g}, mean {noise.mean:.5g}"


def _other_level(trained: Noise, found: Noise) -> str | None:
    if not trained.sigma or not found.sigma:
        return None
    expected = np.interp(found.intensities, trained.intensities, trained.sigmas)
    ratio = float(np.median(np.divide(found.sigmas, expected)))
    if 1 / NOISE_FACTOR < ratio < NOISE_FACTOR:
        return None
    return f"its noise (sigma {found.sigma:.3g}) is far from the training data's ({found.sigma / ratio:.3g})"


def _more_correlated(trained: Noise, found: Noise) -> str | None:
    if found.textured:  # then the correlation is the specimen's
        return None
    for axis, values in found.correlation.items():
        if axis not in trained.correlation:
            continue
        now = values[0]
        before = trained.correlation[axis][0]
        if now - before > EXTRA_CORRELATION:
            return f"its noise is more correlated along {axis} ({now:.2f}) than the training data's ({before:.2f})"
    return None
