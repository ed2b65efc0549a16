"""What a method knows when it makes its choices."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np

from n2v.config import Config, Loss, Pooling, Replacement, stated
from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.model.objective import Profile


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings for which a method has a fixed default. ``Config`` says what they mean."""

    depth: int
    kernel: int
    batch_norm: bool
    pooling: Pooling
    top_skip: bool
    residual: bool
    learning_rate: float
    loss: Loss
    mask_fraction: float
    replacement: Replacement
    radius: int
    augment: bool

    def overridden_by(self, chosen: Config) -> Recipe:
        """The recipe with the user's choices in it."""
        own = {field.name for field in fields(self)}
        return replace(self, **{name: value for name, value in stated(chosen).items() if name in own})


@dataclass(frozen=True, kw_only=True)
class Task:
    """The images, the budget and the hardware of a run."""

    chosen: Config
    """The user's settings."""
    recipe: Recipe
    """The method's defaults, overridden by those."""
    shape: tuple[int, ...]
    """The spatial size of a typical image."""
    pixels: int
    """How many there are to learn from, in each channel."""
    noise_levels: tuple[float, ...]
    """Each channel's noise, as a share of its standard deviation. Infinite for a constant channel."""
    footprints: tuple[np.ndarray, ...]
    joint: bool
    work: float
    """About how many pixels each network will be shown."""
    context: TimeContext = SINGLE_FRAME
    repeating: tuple[int, ...] = ()
    """The channels in which a part of the noise repeats from frame to frame."""
    from_starting_weights: bool = False
    """Whether the model begins, or once began, with the weights that come with n2v."""
    can_simulate: frozenset[int] = frozenset()
    """The channels whose noise is correlated in both Y and X, and was measured for simulating it."""
    is_further: bool = False
    """Whether a trained model is trained further."""
    hardware: Profile = "cpu"
    devices: int = 1

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.shape)

    @property
    def channels(self) -> int:
        """The number of channels."""
        return len(self.noise_levels)
