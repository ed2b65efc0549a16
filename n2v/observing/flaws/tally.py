"""Counting the flaws that were found, and the words for them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from n2v.observing.flaws.flaws import Flaws

TURN_OFF = "To keep them, train with the setting {}=false"


@dataclass
class Tally:
    """The flaws in the planes that were searched so far. A pixel counts once for each channel."""

    pixels: int = 0
    padding: int = 0
    outliers: int = 0
    striped_pixels: int = 0
    stripe_squares: float = 0.0
    """The sum, over those pixels, of the squared offsets."""

    @classmethod
    def of(cls, flaws: Flaws, pixels: int) -> Tally:
        """That of one plane."""
        stripes = flaws.stripes or ()
        return cls(
            pixels=pixels,
            padding=flaws.padding.count if flaws.padding else 0,
            outliers=flaws.outliers.count if flaws.outliers else 0,
            striped_pixels=pixels if stripes else 0,
            stripe_squares=pixels * sum(float(np.mean(np.square(offsets, dtype=np.float64))) for offsets in stripes),
        )

    @classmethod
    def total(cls, tallies: Iterable[Tally]) -> Tally:
        """The sum of several."""
        return cls(*map(sum, zip(*(vars(tally).values() for tally in tallies), strict=True)))

    @property
    def padding_in_words(self) -> str:
        """How much padding there is."""
        return f"{100 * self.padding / self.pixels:.3g}% of the pixels are constant padding"

    @property
    def stripes_in_words(self) -> str:
        """How strong the stripes are."""
        return f"row or column offsets of about {math.sqrt(self.stripe_squares / self.striped_pixels):.2g}"

    def changes(self, *, with_numbers: bool = True) -> list[str]:
        """What the corrections change in a result, a sentence for each kind."""
        sentences = []
        if self.outliers:
            count = f" ({self.outliers:,} in all)" if with_numbers else ""
            sentences.append(f"hot or dead pixels are filled in{count}. {TURN_OFF.format('hot_pixels')}")
        if self.striped_pixels:
            strength = f" ({self.stripes_in_words})" if with_numbers else ""
            sentences.append(f"stripes are removed{strength}. {TURN_OFF.format('stripes')}")
        return sentences
