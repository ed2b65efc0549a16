"""Whether the channels of an image share one network."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from n2v.observing.corrected_stack import filled

MOST_NETWORKS = 6  # with more channels, a network each would leave each too little of the budget

# The least correlation of the channels' detail, by trial: different stains stay below it, and bands of one lie above.
MIN_AGREEMENT = 0.7
MIN_AGREEMENT_OF_COLOURS = 0.3  # saturated colours lower the correlation, though the edges are shared
DETAIL_SIGMA = 2  # detail is what lies between this blur, which removes the noise,
BACKGROUND_SIDE = 24  # and this box, which removes the shading that all channels have
ENOUGH_EXCERPTS = 32

_PLANE = (1, 2)


def share_a_network(excerpts: Sequence[np.ndarray], *, is_colour: bool) -> bool:
    """Whether all channels of (Z, Y, X, C) excerpts show the same structures. If not, one could bleed into another."""
    channels = excerpts[0].shape[-1]
    if channels == 1 or channels > MOST_NETWORKS:
        return True
    detail = np.concatenate([_detail(excerpt) for excerpt in excerpts[:ENOUGH_EXCERPTS]])
    if len(detail) == 0 or detail.std(axis=0).min() == 0:
        return False
    return bool(np.corrcoef(detail.T).min() > (MIN_AGREEMENT_OF_COLOURS if is_colour else MIN_AGREEMENT))


def _detail(excerpt: np.ndarray) -> np.ndarray:
    """As (pixels, channels), of the pixels that all channels have measured."""
    whole = filled(excerpt, reach=excerpt.shape[:-1], fallbacks=[0.0] * excerpt.shape[-1])
    calm = ndimage.median_filter(whole, (1, 1, 3, 1))  # hot pixels are in every channel
    smooth = ndimage.gaussian_filter(calm, DETAIL_SIGMA, axes=_PLANE)
    detail = smooth - ndimage.uniform_filter(calm, BACKGROUND_SIDE, axes=_PLANE)
    return detail[~np.isnan(excerpt).any(axis=-1)]
