"""Refusing images whose detail float32 cannot hold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from n2v.errors import InputError
from n2v.images.stack import Region, Stack

# Rounding to steps of a quarter of the mean difference between neighbours adds 0.7% to the variance of white noise,
# and some 10% to that of a good result. Coarser steps soon take over.
MAX_STEP = 0.25
# An image that float32 renders in so many levels is sound however smooth it is: it has the depth of a 12-bit camera.
ENOUGH_LEVELS = 4096
_RANGE = (0.1, 99.9)  # percentiles, so that a hot pixel does not count


def check_precision(stack: Stack, regions: Sequence[tuple[int, Region]]) -> None:
    """Raise if, in these regions, a large offset leaves too few of float32's seven digits for the picture."""
    if np.can_cast(stack.image.dtype, np.float32) or stack.shape[-1] < 2:
        return
    blocks = [_measured(stack, sample, region) for sample, region in regions]
    for channel in range(stack.channels):
        values = np.concatenate([block[..., channel].ravel() for block in blocks])
        values = values[~np.isnan(values)]
        if not (np.abs(values) <= np.finfo(np.float32).max).all():  # reading says what is wrong with those
            return
        if np.array_equal(values.astype(np.float32), values):
            continue
        level = np.median(values)
        step = float(np.spacing(np.float32(abs(level))))
        low, high = np.percentile(values, _RANGE)
        differences = np.concatenate([np.abs(np.diff(block[..., channel])).ravel() for block in blocks])
        roughness = np.nansum(differences) / max(np.count_nonzero(~np.isnan(differences)), 1)
        if 0 < MAX_STEP * roughness < step and high - low < ENOUGH_LEVELS * step:
            raise InputError(
                f"{stack.image.name}: its values lie around {level:.10g} and differ by only about {roughness:.3g}. "
                f"n2v computes in float32, which would round them to steps of {step:.3g}. Subtract the offset first"
            )


def _measured(stack: Stack, sample: int, region: Region) -> np.ndarray:
    """The pixels in float64, with NaN for those that were not measured."""
    block = stack.stored(sample, region)[..., stack.picked].astype(np.float64)
    return np.where(stack.unmeasured(sample, region), np.nan, block)
