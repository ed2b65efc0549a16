"""The scale on which a network sees intensities.

It is written once, with the operators of ``Pixels``. Training and prediction run it on NumPy arrays, and the two
exports on Keras tensors and on ONNX values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.imaging.stack import Stack, scan


class Pixels(Protocol):
    """A tensor with channels last. The other operand is a float32 array or a tensor; indexing picks channels."""

    def __add__(self, other: Any, /) -> Any: ...
    def __sub__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...
    def __truediv__(self, other: Any, /) -> Any: ...
    def __getitem__(self, key: Any, /) -> Any: ...


P = TypeVar("P", bound=Pixels)


@dataclass(frozen=True)
class Normalisation:
    """Gives each channel a mean of 0 and a spread of 1. A channel that was constant passes by the network."""

    means: tuple[float, ...]
    stds: tuple[float, ...]
    """0 for a constant channel."""
    offsets: tuple[float, ...] = ()
    """The large offsets of the training images, if any. A ``Stack`` takes them off first, so the means lack them."""

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, self.means + self.stds)) or min(self.stds) < 0:
            raise ValueError("its normalisation is not valid")

    @classmethod
    def fit(cls, stacks: Sequence[Stack]) -> Self:
        """Pool the blocks' means and variances (Chan et al. 1979), which stays exact far from zero.

        Reading the images also finds damage.
        """
        count = mean = squares = np.zeros(1)
        low = np.full(1, np.inf)
        high = np.full(1, -np.inf)
        for added, own_mean, own_variance, own_low, own_high in scan(stacks, _summary):
            shift = own_mean - mean
            between = shift**2 * count * added / np.maximum(count + added, 1)
            count = count + added
            squares = squares + (added * own_variance + between)
            mean = mean + shift * added / np.maximum(count, 1)
            low = np.fmin(low, own_low)
            high = np.fmax(high, own_high)
        stds = np.where(high > low, np.sqrt(squares / np.maximum(count, 1)), 0.0)
        offsets = stacks[0].offsets
        return cls(tuple(mean.tolist()), tuple(stds.tolist()), tuple(offsets.tolist()) if offsets.any() else ())

    def uncentred(self) -> Normalisation:
        """The same without subtracting the means, which would round away the digits of a much dimmer image."""
        return Normalisation((0.0,) * len(self.means), self.stds)

    def for_raw_pixels(self) -> Normalisation:
        """The same for an export, which no ``Stack`` reads for."""
        return Normalisation(tuple(np.add(self.means, self.offsets or 0).tolist()), self.stds)

    def around(self, network: Callable[[P], P], x: P, context: TimeContext) -> P:
        """Denoise raw intensities with a network."""
        return self._after(network(self.before(x, context)), x)

    def before(self, x: P, context: TimeContext = SINGLE_FRAME) -> P:
        """Subtract the mean, and divide by the spread."""
        if len(self.means) == 1:  # a single number is several times faster to apply
            context = SINGLE_FRAME
        means = context.for_every_frame(self.means)
        spreads = context.for_every_frame([std or 1.0 for std in self.stds])
        centred = x - np.array(means, np.float32) if any(means) else x
        return centred / np.array(spreads, np.float32)

    def _after(self, y: P, x: P) -> P:
        """Go back to the units of the input ``x``."""
        stds = np.array(self.stds, np.float32)
        means = np.array(self.means, np.float32)
        if stds.all():
            return y * stds + means
        constant = (stds == 0).astype(np.float32)
        return y * stds + means * (1 - constant) + x[..., : len(stds)] * constant


def _summary(block: np.ndarray) -> np.ndarray:
    """``_moments``, the lowest and the highest value, each for all channels."""
    channels = np.ascontiguousarray(block.reshape(-1, block.shape[-1]).T)
    return np.transpose([(*_moments(own), np.fmin.reduce(own), np.fmax.reduce(own)) for own in channels])


def _moments(pixels: np.ndarray) -> tuple[float, float, float]:
    """The count, the mean and the variance of the measured pixels."""
    is_missing = np.isnan(pixels)
    if is_missing.any():
        pixels = pixels[~is_missing]
    if len(pixels) == 0:
        return 0, 0, 0
    return len(pixels), float(pixels.mean(dtype=np.float64)), float(pixels.var(dtype=np.float64))
