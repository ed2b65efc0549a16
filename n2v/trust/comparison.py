"""The same excerpts of a noisy image and of its result, without the pixels that were not measured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n2v.corrections.corrected_stack import CorrectedStack
from n2v.corrections.filling import with_stand_ins
from n2v.corrections.flaws import ALL_CORRECTIONS
from n2v.errors import InputError
from n2v.images.image import Image
from n2v.images.mask import Mask
from n2v.noise.blocks import channel_of
from n2v.noise.excerpts import excerpt_places, read_excerpts


class Comparison(NamedTuple):
    """Matching (Z, Y, X) excerpts of one channel, with NaN in the same places."""

    before: Sequence[np.ndarray]
    after: Sequence[np.ndarray]

    @property
    def is_unchanged(self) -> bool:
        """Whether the result is the noisy image itself."""
        return all(np.array_equal(*pair, equal_nan=True) for pair in zip(self.before, self.after, strict=True))

    @property
    def holds_signal(self) -> bool:
        """Whether any of it was measured. A constant channel counts as padding."""
        return not all(np.isnan(part).all() for part in self.before)

    @property
    def distance(self) -> float:
        """The sum of the squared differences."""
        pairs = zip(self.before, self.after, strict=True)
        return sum(float(np.nansum(np.square(before - after, dtype=np.float64))) for before, after in pairs)


def compare(noisy: Image, denoised: Image, mask: Mask | None) -> list[Comparison]:
    """One for each channel. Its noisy pixels keep their stripes if the result does."""
    source = CorrectedStack(noisy, corrections=ALL_CORRECTIONS, masks=[mask])
    [(_, places)] = excerpt_places([source])
    corrected = read_excerpts(source, places)
    result = CorrectedStack(Image(denoised.data, noisy.axes, name=denoised.name, alpha=noisy.alpha), masks=[mask])
    after = read_excerpts(result, places)
    if any((np.isnan(theirs) & ~np.isnan(ours)).any() for ours, theirs in zip(corrected, after, strict=True)):
        raise InputError(f"{denoised.name}: it is NaN, infinite or masked at pixels that {noisy.name} has measured")

    versions = [corrected]
    if any(tally.striped_pixels for tally in source.tallies):
        versions.append(read_excerpts(source.with_stripes(), places))
    candidates = zip(*(_by_channel(before, after) for before in versions), strict=True)
    return [min(options, key=lambda option: option.distance) for options in candidates]


def _by_channel(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> list[Comparison]:
    pairs = [
        with_stand_ins([noisy, np.where(np.isnan(noisy), noisy, result)])
        for noisy, result in zip(before, after, strict=True)
    ]
    before, after = zip(*pairs, strict=True)
    return [Comparison(channel_of(before, number), channel_of(after, number)) for number in range(before[0].shape[-1])]
