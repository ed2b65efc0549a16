"""What happens to intensities before the network, and is undone after it.

A step is written once, with the operators of ``Pixels``. Training and prediction run it on NumPy arrays, and the two
exports on Keras tensors and on ONNX values. To add one, subclass ``PreprocessingStep`` and list it in ``STEPS``.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from n2v.config import Config
from n2v.images.stack import Stack, scan
from n2v.movies.context import SINGLE_FRAME, TimeContext

ChannelValues = Mapping[str, tuple[float, ...]]
"""A step's numbers as a model file keeps them: under each name, one number per channel."""


class Pixels(Protocol):
    """A tensor with channels last. The other operand is a float32 array or a tensor; indexing picks channels."""

    def __add__(self, other: Any, /) -> Any: ...
    def __sub__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...
    def __truediv__(self, other: Any, /) -> Any: ...
    def __getitem__(self, key: Any, /) -> Any: ...


P = TypeVar("P", bound=Pixels)


class PreprocessingStep(ABC):
    """One step, fitted to the training images. It treats each pixel by itself, so tiling cannot change its result."""

    kind: ClassVar[str]
    """Its name in model files."""

    @classmethod
    @abstractmethod
    def fit(cls, blocks: Iterable[np.ndarray], settings: Config) -> Self | None:
        """The step for these pixels, which have been through the steps before it. None if it is not wanted.

        NaN marks the pixels that were not measured.
        """

    @classmethod
    @abstractmethod
    def from_values(cls, values: ChannelValues) -> Self:
        """The step that was stored. Raises ValueError if the numbers make no sense."""

    @abstractmethod
    def values(self) -> ChannelValues:
        """What to store."""

    @abstractmethod
    def before(self, x: P, context: TimeContext) -> P:
        """Prepare an input, which holds the frames of ``context``."""

    @abstractmethod
    def after(self, y: P, x: P) -> P:
        """Undo that on the result ``y``. ``x`` is what ``before`` was given."""


@dataclass(frozen=True)
class Normalisation(PreprocessingStep):
    """Gives each channel a mean of 0 and a spread of 1. A channel that was constant passes by the network."""

    kind = "normalisation"

    means: tuple[float, ...]
    stds: tuple[float, ...]
    """0 for a constant channel."""

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, self.means + self.stds)) or min(self.stds) < 0:
            raise ValueError("its normalisation is not valid")

    @classmethod
    def fit(cls, blocks: Iterable[np.ndarray], settings: Config) -> Self:
        """Pool the blocks' means and variances (Chan et al. 1979), which stays exact far from zero."""
        count = mean = squares = np.zeros(1)
        low = np.full(1, np.inf)
        high = np.full(1, -np.inf)
        for block in blocks:
            pixels = np.ascontiguousarray(block.reshape(-1, block.shape[-1]).T)
            added, own_mean, own_variance = np.transpose([_moments(channel) for channel in pixels])
            shift = own_mean - mean
            between = shift**2 * count * added / np.maximum(count + added, 1)
            count = count + added
            squares = squares + (added * own_variance + between)
            mean = mean + shift * added / np.maximum(count, 1)
            low = np.fmin(low, np.fmin.reduce(pixels, axis=1))
            high = np.fmax(high, np.fmax.reduce(pixels, axis=1))
        stds = np.where(high > low, np.sqrt(squares / np.maximum(count, 1)), 0.0)
        return cls(tuple(mean.tolist()), tuple(stds.tolist()))

    @classmethod
    def from_values(cls, values: ChannelValues) -> Self:
        """The step that was stored."""
        return cls(means=values["means"], stds=values["stds"])

    def values(self) -> ChannelValues:
        """What to store."""
        return {"means": self.means, "stds": self.stds}

    def before(self, x: P, context: TimeContext) -> P:
        """Subtract the mean, and divide by the spread."""
        if len(self.means) == 1:  # a single number is several times faster to apply
            context = SINGLE_FRAME
        means = context.for_every_frame(self.means)
        spreads = context.for_every_frame([std or 1.0 for std in self.stds])
        return (x - np.array(means, np.float32)) / np.array(spreads, np.float32)

    def after(self, y: P, x: P) -> P:
        """Go back to the image's units."""
        stds = np.array(self.stds, np.float32)
        means = np.array(self.means, np.float32)
        if stds.all():
            return y * stds + means
        constant = (stds == 0).astype(np.float32)
        return y * stds + means * (1 - constant) + x[..., : len(stds)] * constant


def _moments(pixels: np.ndarray) -> tuple[float, float, float]:
    """The count, the mean and the variance of the measured pixels."""
    is_missing = np.isnan(pixels)
    if is_missing.any():
        pixels = pixels[~is_missing]
    if len(pixels) == 0:
        return 0, 0, 0
    return len(pixels), float(pixels.mean(dtype=np.float64)), float(pixels.var(dtype=np.float64))


@dataclass(frozen=True)
class Offset(PreprocessingStep):
    """The large offset of the training images. A ``Stack`` takes it off before float32, so nothing is left to do."""

    kind = "offset"

    offsets: tuple[float, ...]

    @classmethod
    def fit(cls, blocks: Iterable[np.ndarray], settings: Config) -> None:
        """The blocks lack it already."""

    @classmethod
    def from_values(cls, values: ChannelValues) -> Self:
        """The step that was stored."""
        if not all(map(math.isfinite, values["offsets"])):
            raise ValueError("its offset is not valid")
        return cls(values["offsets"])

    def values(self) -> ChannelValues:
        """What to store."""
        return {"offsets": self.offsets}

    def before(self, x: P, context: TimeContext) -> P:
        """Change nothing."""
        return x

    def after(self, y: P, x: P) -> P:
        """Change nothing."""
        return y


STEPS: tuple[type[PreprocessingStep], ...] = (Offset, Normalisation)
"""The steps of a new model, in order."""


@dataclass(frozen=True)
class Preprocessing:
    """The steps of one model."""

    steps: tuple[PreprocessingStep, ...] = ()

    @classmethod
    def fit(cls, stacks: Sequence[Stack], settings: Config) -> Preprocessing:
        """Fit every step to the training images. Reading them also finds damage."""
        fitted = cls((Offset(tuple(stacks[0].offsets.tolist())),) if stacks[0].offsets.any() else ())
        for kind in STEPS:
            if step := kind.fit(map(fitted.before, scan(stacks)), settings):
                fitted = cls((*fitted.steps, step))
        return fitted

    @property
    def normalisation(self) -> Normalisation:
        """What the network's 0 and its unit stand for, in raw intensities less the ``offsets``."""
        earlier = []
        for step in self.steps:
            if isinstance(step, Normalisation):
                break
            earlier.append(step)
        assert isinstance(step, Normalisation), "every model has one"
        if not earlier:
            return step
        ends = np.array([step.means, np.add(step.means, step.stds)])
        zero, one = Preprocessing(tuple(earlier)).around(lambda _: ends, ends, SINGLE_FRAME)
        return Normalisation(tuple(zero.tolist()), tuple(np.abs(one - zero).tolist()))

    @property
    def offsets(self) -> tuple[float, ...] | float:
        """What a ``Stack`` must take off the pixels."""
        return next((step.offsets for step in self.steps if isinstance(step, Offset)), 0.0)

    def uncentred(self) -> Preprocessing:
        """The same without subtracting the means, which would round away the digits of a much dimmer image."""
        return self._with_means(np.zeros_like)

    def for_raw_pixels(self) -> Preprocessing:
        """The same for an export, which no ``Stack`` reads for."""
        return self._with_means(lambda means: means + self.offsets)

    def _with_means(self, change: Callable[[np.ndarray], np.ndarray]) -> Preprocessing:
        """With other means, and no offsets."""
        return Preprocessing(
            tuple(
                replace(step, means=tuple(change(np.array(step.means)).tolist()))
                if isinstance(step, Normalisation)
                else step
                for step in self.steps
                if not isinstance(step, Offset)
            )
        )

    def before(self, x: np.ndarray, context: TimeContext = SINGLE_FRAME) -> np.ndarray:
        """The network's input, for training."""
        for step in self.steps:
            x = step.before(x, context)
        return x

    def around(self, network: Callable[[P], P], x: P, context: TimeContext) -> P:
        """Denoise raw intensities with a network."""
        inputs = []
        for step in self.steps:
            inputs.append(x)
            x = step.before(x, context)
        y = network(x)
        for step in reversed(self.steps):
            y = step.after(y, inputs.pop())
        return y
