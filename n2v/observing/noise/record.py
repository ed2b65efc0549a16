"""What is known about the noise of one channel."""

from __future__ import annotations

from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Noise:
    """Plain numbers, in the image's units. Saved with a model."""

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

    def shifted(self, offset: float) -> Noise:
        """That of the same pixels with an offset added."""
        intensities = [intensity + offset for intensity in self.intensities]
        return replace(
            self, mean=self.mean + offset, low=self.low + offset, high=self.high + offset, intensities=intensities
        )
