"""Keeping pixel values intact from one number type to another.

Values are rounded and clipped, never wrapped. Some lie so far from zero that float32, which n2v computes in, would
round their detail away. Such an offset is taken off on reading, and put back on the result, both in double precision.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from n2v.errors import InputError
from n2v.imaging.image import REAL_KINDS

# Distances from zero, in differences between neighbours.
FAR = 10_000  # up to here, float32's rounding and the network's floor on the noise are a hundredth of it at most
NEAR = 1000  # what may stay of an offset. That lets it be a round number, the same for all images of one detector

# Rounding to steps of a quarter of the usual difference between neighbours adds 0.5% to the variance of white noise,
# and some 10% to that of a good result. Coarser steps soon take over.
MAX_STEP = 0.25
# An image that a type renders in so many levels is sound however smooth it is: it has the depth of a 16-bit camera.
ENOUGH_LEVELS = 2**16
_RANGE = (0.1, 99.9)  # percentiles, so that a hot pixel does not count
_BULK = (10, 90)  # the same, where dead pixels must not count either
_FEWEST_PIXELS = 16  # of fine detail in a part. Fewer may be two kinds of marks that lie side by side
_BEYOND_FLOAT64 = 2**11 - 1  # the bits of a 64-bit integer that float64 may have no room for


class Level(NamedTuple):
    """Where one channel's values lie, and how finely they must be kept."""

    offset: float = 0.0
    """What to take off. It is 0 for all but a few images."""
    ends: tuple[float, ...] = ()
    """The usual value in the darkest and in the brightest part that was looked at."""
    coarsest_step: float = math.inf
    """That rounding may have, without harm to the picture."""

    def fits(self, dtype: np.dtype, less: float = 0.0) -> bool:
        """Whether this type holds the values, once ``less`` is taken off."""
        ends = [end - less for end in self.ends]
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        if not all(float(limits.min) <= end <= float(limits.max) for end in ends):
            return not self.offset  # large values without an offset are clipped or refused, as any others are
        # An integer type was asked for, so its rounding is wanted.
        return dtype.kind != "f" or all(np.spacing(dtype.type(abs(end))) <= self.coarsest_step for end in ends)

    def covers(self, stored: np.ndarray, dtype: np.dtype, less: float) -> bool:
        """Whether a float type is fine enough for even the largest of these pixels. That is quick to see."""
        reach = max(abs(float(end.reduce(stored, axis=None)) - less) for end in (np.fmin, np.fmax))
        return bool(self.ends) and reach * float(np.finfo(dtype).eps) <= self.coarsest_step


class Detail(NamedTuple):
    """The pixels of one part and channel that differ from their neighbour. Constant padding is not among them."""

    values: np.ndarray
    differences: np.ndarray

    @classmethod
    def of(cls, stored: np.ndarray, is_measured: np.ndarray) -> Detail:
        """From pixels in their own type, with X last."""
        with np.errstate(over="ignore", invalid="ignore"):
            differences = np.diff(stored.astype(np.float64 if stored.dtype.kind == "f" else np.int64))
        counts = is_measured[..., 1:] & is_measured[..., :-1] & np.isfinite(differences) & (differences != 0)
        return cls(stored[..., 1:][counts].astype(np.float64), np.abs(differences[counts].astype(np.float64)))


def level_of(parts: Sequence[Detail], dtype: np.dtype) -> Level:
    """The level of a channel, from parts of it."""
    parts = [part for part in parts if len(part.values)]
    if not parts:
        return Level()
    values, differences = map(np.concatenate, zip(*parts, strict=True))
    roughness = float(np.median(differences))
    low, high = np.percentile(values, _BULK).tolist()
    offset = 0.0
    if max(low, -high) > FAR * roughness:
        unit = 10.0 ** math.floor(math.log10(NEAR * roughness))
        offset = math.floor(low / unit) * unit

    # A jump by half its value is the edge of padding, a dead pixel or a detector's mark for one, and no fine detail.
    fine = [part.values[part.differences < np.abs(part.values) / 2] for part in parts]
    fine = [own for own in fine if len(own) >= _FEWEST_PIXELS]
    ends = [float(np.median(own)) for own in fine] + ([low] if offset else [])
    if not ends:
        return Level()
    contrast = max((float(np.ptp(np.percentile(own, _RANGE))) for own in fine), default=0)
    own_step = float(np.spacing(dtype.type(max(map(abs, ends))))) if dtype.kind == "f" else 1.0
    return Level(offset, (min(ends), max(ends)), max(MAX_STEP * roughness, contrast / ENOUGH_LEVELS, own_step))


def taken_off(stored: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Pixels with channels last, less their offsets, in float32."""
    if offsets.any() and _is_long_integer(stored.dtype):
        last_bits = stored & _BEYOND_FLOAT64
        stored = (stored - last_bits) - offsets + last_bits
    elif offsets.any():
        stored = stored - offsets
    with np.errstate(over="ignore", invalid="ignore"):
        return stored.astype(np.float32, copy=False)


def put_back(estimate: np.ndarray, offsets: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Undo ``taken_off``, for an image of this type. Where even float64 would round to whole numbers, it is kept."""
    if not offsets.any():
        return estimate
    if not _is_long_integer(dtype) or np.spacing(np.abs(offsets).max()) < 1:
        return np.asarray(estimate + offsets)
    limits = np.iinfo(dtype)
    # A little inside the type's ends, which a float cannot name exactly.
    room = [np.nextafter(float(end), 0) - offsets for end in (limits.min, limits.max)]
    return np.asarray(np.rint(estimate).clip(*room).astype(np.int64).astype(dtype) + offsets.astype(dtype))


def _is_long_integer(dtype: np.dtype) -> bool:
    return dtype.name in ("int64", "uint64")


def resolve_dtype(requested: npt.DTypeLike, source: np.dtype) -> np.dtype:
    """The type to store, given the user's choice. The choice ``"same"`` stands for ``source``."""
    problem = f"dtype must be 'same' or a number type such as float32 or uint16, got {requested!r}"
    same = isinstance(requested, str) and requested == "same"
    try:
        dtype = source if same else np.dtype(requested)
    except (TypeError, ValueError, SyntaxError):  # NumPy parses text with commas as Python
        raise InputError(problem) from None
    if dtype.kind not in REAL_KINDS:
        raise InputError(problem)
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return dtype.newbyteorder("=")


def convert(block: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, int]:
    """Round and clip to ``dtype``, never wrapping. Also returns how many values were clipped.

    An integer type has no NaN, which becomes 0 and counts as clipped.
    """
    if np.can_cast(block.dtype, dtype):
        return block.astype(dtype, copy=False), 0
    values = block.astype(np.float64) if dtype.kind == "f" else np.rint(block, dtype=np.float64)
    low, high = _value_range(dtype)
    is_clipped = ~((low <= values) & (values <= high))
    if dtype.kind == "f":
        is_clipped &= np.isfinite(values)
    values[is_clipped] = np.clip(np.nan_to_num(values[is_clipped]), low, high)
    return values.astype(dtype), int(np.count_nonzero(is_clipped))


def _value_range(dtype: np.dtype) -> tuple[float, float]:
    """The lowest and the highest float that ``dtype`` can take."""
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    high = float(limits.max)
    if high > limits.max:  # the top of a 64-bit integer rounds upwards as a float
        high = math.nextafter(high, 0)
    return float(limits.min), high
