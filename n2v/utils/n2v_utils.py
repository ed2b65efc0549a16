"""A path that scripts for n2v 0.3.x import from. The code is in ``n2v.legacy``."""

from n2v.legacy.manipulators import (
    MANIPULATORS,
    pm_identity,
    pm_mean,
    pm_median,
    pm_normal_additive,
    pm_normal_fitted,
    pm_normal_withoutCP,
    pm_uniform_withCP,
    pm_uniform_withoutCP,
)
from n2v.legacy.masking import manipulate_val_data
from n2v.legacy.neighbourhoods import get_subpatch, mask_center, normal_int, random_neighbor, sample_coords
from n2v.legacy.utils import autocorrelation, tta_backward, tta_forward

__all__ = [
    "MANIPULATORS",
    "autocorrelation",
    "get_subpatch",
    "manipulate_val_data",
    "mask_center",
    "normal_int",
    "pm_identity",
    "pm_mean",
    "pm_median",
    "pm_normal_additive",
    "pm_normal_fitted",
    "pm_normal_withoutCP",
    "pm_uniform_withCP",
    "pm_uniform_withoutCP",
    "random_neighbor",
    "sample_coords",
    "tta_backward",
    "tta_forward",
]
