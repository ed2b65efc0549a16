"""A label image laid over another image: which pixels belong to which object."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from n2v.errors import InputError
from n2v.imaging.image import Image, with_axes
from n2v.imaging.mask import Mask
from n2v.imaging.stack import Region, Stack
from n2v.io.sources import as_image, as_mask

KEPT_REGIONS = 4  # whose objects are remembered, so that labels which hold for all frames are sorted once
_BEYOND_INT64 = 2.0**63

Steps = tuple[tuple[int, ...], ...]
"""Each leads from one pixel to another, along the spatial axes."""


class Labelled(NamedTuple):
    """Those in one region."""

    numbers: np.ndarray
    """Their labels, in rising order."""
    places: tuple[np.ndarray, ...]
    """The indices of their pixels, in the region."""
    owners: np.ndarray
    """For each of those pixels, its object's index in ``numbers``."""
    pairs: np.ndarray
    """(objects, steps): how many of an object's pixels have another of them one such step away."""
    in_line: np.ndarray
    """(objects, 2): the pairs of its pixels that lie in one row, and in one column. Each pairs with itself too."""

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Add up (pixels, columns) to (objects, columns)."""
        return np.stack([np.bincount(self.owners, column, len(self.numbers)) for column in values.T], axis=-1)


class Labels:
    """Each number but 0 and NaN is an object. Labels hold at every place along the axes that they lack."""

    def __init__(self, source: object, stack: Stack) -> None:
        laid = _laid_over(source, stack.image)
        self.name = laid.source.name
        image = replace(laid.source, axes=laid.axes, metadata={})
        if any(image.sizes.get(axis, 1) != stack.sizes.get(axis, 1) for axis in set(stack.spatial[-2:]) - {"T"}):
            raise InputError(f"{self.name}: its shape {image.shape} does not fit {stack.image.name}, {stack.shape}")
        self._stack = Stack(image, stack.rank)
        self._shape = stack.shape
        self._remembered = lru_cache(KEPT_REGIONS)(self._objects)

    def objects(self, place: dict[str, int], region: Region, steps: Steps) -> Labelled:
        """Those in a region of the image's sample at this place, with their pairs at these steps."""
        own = {axis: index for axis, index in place.items() if self._stack.sizes.get(axis, 1) > 1}
        return self._remembered(self._stack.sample_at(own), steps, *((part.start, part.stop) for part in region))

    def _objects(self, sample: int, steps: Steps, *bounds: tuple[int, int]) -> Labelled:
        moves = np.array(steps, int).reshape(-1, len(bounds))
        # A margin, since a pair of pixels may lie across the region's edge.
        reach = np.abs(moves).max(axis=0, initial=0)
        starts, stops = np.transpose(bounds)
        first, last = np.maximum(starts - reach, 0), np.minimum(stops + reach, self._shape)
        wide = np.pad(self._read(sample, first, last), np.transpose([first - starts + reach, stops + reach - last]))

        def shifted(step: np.ndarray | int) -> np.ndarray:
            return wide[tuple(map(slice, reach + step, reach + step + stops - starts))]

        places = np.nonzero(shifted(0))
        values = shifted(0)[places]
        numbers, owners = np.unique(values, return_inverse=True)
        pairs = [np.bincount(owners, shifted(step)[places] == values, len(numbers)) for step in moves]
        in_line = [_pairs_in_line(owners, (*places[:-2], line), len(numbers)) for line in places[-2:]]
        return Labelled(numbers, places, owners, np.reshape(pairs, (len(pairs), len(numbers))).T, np.transpose(in_line))

    def _read(self, sample: int, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """The labels between two corners, as integers."""
        ends = zip(first.tolist(), last.tolist(), self._stack.shape, strict=True)
        region = tuple(slice(start, stop) if length > 1 else slice(0, 1) for start, stop, length in ends)
        colours = self._stack.stored(sample, region)[..., self._stack.picked]
        if colours.dtype.kind == "f":
            colours = _whole_numbers(colours, self.name)
        if (colours != colours[..., :1]).any():
            raise InputError(
                f"{self.name}: its channels differ, as in a coloured picture of labels. Labels have one channel, with "
                "a number for each object: save that as a 16-bit TIFF"
            )
        return np.broadcast_to(colours[..., 0], tuple(last - first))


def _laid_over(source: object, image: Image) -> Mask:
    """Match the labels' axes with the image's, as a mask's are."""
    if source is None:
        raise InputError("labels must be an array, a file or an Image, got None")
    labels = as_image(source.filled(0) if isinstance(source, np.ma.MaskedArray) else source)
    if not isinstance(source, Image | str | os.PathLike):
        labels = replace(labels, name="the labels")
    labels = with_axes(labels, "".join(axis for axis, length in labels.sizes.items() if length > 1 or axis in "YX"))
    # Labels have no channels of their own, so any other reading of an unnamed axis goes first.
    sizes = {axis: length for axis, length in image.sizes.items() if axis != "C"}
    one_channel = replace(image, data=np.broadcast_to(0, tuple(sizes.values())), axes="".join(sizes), alpha=False)
    with suppress(InputError):
        return cast(Mask, as_mask(labels, one_channel))
    return cast(Mask, as_mask(labels, image, "label image"))


def _pairs_in_line(owners: np.ndarray, line: tuple[np.ndarray, ...], count: int) -> np.ndarray:
    """For each object, the sum of the squares of its numbers of pixels in each line."""
    shape = [own.max(initial=0) + 1 for own in (owners, *line)]
    found, pixels = np.unique(np.ravel_multi_index((owners, *line), shape), return_counts=True)
    return np.bincount(np.unravel_index(found, shape)[0], pixels**2, count)


def _whole_numbers(values: np.ndarray, name: str) -> np.ndarray:
    values = np.where(np.isnan(values), 0, values.astype(np.float64))
    is_wrong = (values != np.rint(values)) | (np.abs(values) >= _BEYOND_INT64)
    if is_wrong.any():
        raise InputError(
            f"{name}: labels are whole numbers, but it holds {values[is_wrong][0]:g}. Threshold a map of "
            "probabilities first, and resize labels without interpolation"
        )
    return values.astype(np.int64)
