"""Marked objects as lists of pixels, their values over time or along a line, and their table. No napari and no Qt."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

import n2v

Indices = Mapping[str, Any]
"""For some axes, an index or an array of them."""

PAINTED_SHARE = 0.5  # labels that are in a smaller share of a movie's frames were painted where their cells showed
BLOCK_PIXELS = 2**22  # that are read at a time, so that a trace which is no longer wanted ends soon
MARGIN = 0.5  # of an object's width: the background that a line across it shows on each side
LEAST_MARGIN = 4


@dataclass(frozen=True)
class Outline:
    """One object. It holds at every place along the axes that it lacks."""

    number: int
    pixels: dict[str, np.ndarray]
    """For each of its axes, the index of each pixel."""
    distances: np.ndarray | None = None
    """Of each pixel from the first, if the object is a line in a still image."""

    @property
    def count(self) -> int:
        """Of its pixels."""
        return len(self.pixels["X"])

    def only(self, kept: np.ndarray) -> Outline:
        """Some of its pixels."""
        distances = None if self.distances is None else self.distances[kept]
        return Outline(self.number, {axis: own[kept] for axis, own in self.pixels.items()}, distances)

    def within(self, parts: Mapping[str, slice]) -> Outline:
        """What lies in a part of the image."""
        inside = [(own >= parts[axis].start) & (own < parts[axis].stop) for axis, own in self.pixels.items()]
        return self.only(np.all(inside, axis=0))

    def in_slice(self, place: Indices) -> Outline:
        """In a volume, an object without slices of its own lies in the one that is shown."""
        if "Z" in self.pixels or "Z" not in place:
            return self
        return replace(self, pixels={"Z": np.full(self.count, place["Z"]), **self.pixels})

    def across(self, width: int, step: float) -> Outline:
        """The row through its middle, with some background. ``step`` is a pixel's width."""
        first, last = self.pixels["X"].min(), self.pixels["X"].max()
        margin = max(round(MARGIN * (last - first)), LEAST_MARGIN)
        columns = np.arange(max(first - margin, 0), min(last + margin + 1, width))
        middle = {axis: np.full(len(columns), int(np.median(own))) for axis, own in self.pixels.items()}
        return Outline(self.number, middle | {"X": columns}, step * np.arange(len(columns)))


def follow_objects(labels: n2v.Image) -> bool:
    """Whether labels differ from frame to frame. If not, each holds for all frames, wherever it was painted."""
    if "T" not in labels.axes:
        return False
    others = tuple(index for index, axis in enumerate(labels.axes) if axis != "T")
    data: Any = labels.data
    return bool(np.mean(np.asarray(np.any(data[...], axis=others))) >= PAINTED_SHARE)


def outlines_of(labels: n2v.Image, *, only: int | None = None) -> list[Outline]:
    """One for each label, or for that one if it is there."""
    axes = labels.axes if follow_objects(labels) else labels.axes.replace("T", "")
    found: dict[int, list[dict[str, np.ndarray]]] = {}
    for place, plane in _planes(labels):
        wanted = plane if only is None else np.where(plane == only, plane, 0)
        if wanted.any():
            for number, (rows, columns) in ndimage.value_indices(wanted.astype(np.int64), ignore_value=0).items():
                leading = {axis: np.full(len(rows), index) for axis, index in zip(labels.axes, place, strict=False)}
                found.setdefault(int(number), []).append(leading | {labels.axes[-2]: rows, "X": columns})
    outlines = []
    for number, parts in sorted(found.items()):
        indices = np.unique([np.concatenate([part[axis] for part in parts]) for axis in axes], axis=1)
        outlines.append(Outline(number, dict(zip(axes, indices, strict=True))))
    return outlines


def _planes(image: n2v.Image) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Several are read at a time, since each read of a lazy layer has a price."""
    if image.ndim == len("YX"):
        yield (), np.asarray(image)
        return
    count = max(1, BLOCK_PIXELS // math.prod(image.shape[-2:]))
    for outer in np.ndindex(image.shape[:-3]):
        for first in range(0, image.shape[-3], count):
            for index, plane in enumerate(np.asarray(image[*outer, first : first + count]), first):
                yield (*outer, index), plane


# Values


@dataclass(frozen=True)
class PixelSource:
    """Pixels to read values from. They may be lazy, and may be a part of the image."""

    data: Any
    axes: str
    corner: Mapping[str, int]
    """Where its first pixel lies in the image."""

    def at(self, indices: Indices) -> np.ndarray:
        """Only the box around them is read."""
        own = [np.asarray(indices[axis]) - self.corner.get(axis, 0) for axis in self.axes]
        box = np.asarray(self.data[tuple(slice(int(index.min()), int(index.max()) + 1) for index in own)])
        return np.asarray(box[tuple(index - index.min() for index in own)], np.float64)


def values_at(indices: Indices, sources: Sequence[PixelSource], mask: PixelSource | None) -> np.ndarray:
    """(sources, pixels), with NaN in all where the first was not measured."""
    values = np.array([source.at(indices) for source in sources])
    is_measured = np.isfinite(values[0]) & (mask is None or mask.at(indices) != 0)
    return np.where(is_measured, values, np.nan)


def means_over_time(
    outline: Outline, place: Indices, frames: range, sources: Sequence[PixelSource], mask: PixelSource | None
) -> Iterator[np.ndarray]:
    """(sources, frames) for one run of frames after another. NaN where the object has no measured pixel."""
    box = math.prod(np.ptp(own) + 1 for axis, own in outline.pixels.items() if axis != "T")
    length = max(1, BLOCK_PIXELS // int(box))
    for first in frames[::length]:
        run = range(first, min(first + length, frames.stop))
        pixels = _in_frames(outline, run)
        means = np.full((len(sources), len(run)), np.nan)
        if len(pixels["T"]):
            values = values_at({**place, **pixels}, sources, mask)
            is_measured = ~np.isnan(values[0])
            owners = pixels["T"][is_measured] - first
            counts = np.bincount(owners, minlength=len(run))
            sums = [np.bincount(owners, own[is_measured], len(run)) for own in values]
            np.divide(sums, counts, out=means, where=counts > 0)
        yield means


def _in_frames(outline: Outline, frames: range) -> dict[str, np.ndarray]:
    if "T" in outline.pixels:
        return outline.only((outline.pixels["T"] >= frames.start) & (outline.pixels["T"] < frames.stop)).pixels
    repeated = {axis: np.tile(own, len(frames)) for axis, own in outline.pixels.items()}
    return repeated | {"T": np.repeat(frames, outline.count)}


# The table


def table(
    noisy: n2v.Image, denoised: n2v.Image, marks: n2v.Image | list[Outline], place: Indices, mask: n2v.Image | None
) -> list[dict[str, Any]]:
    """The rows of ``n2v.measure``. Each pixel of a line has its own, with its ``distance``.

    In a volume, objects that are flat by their kind have their ``slice``.
    """
    # Labels in every frame may be too many to list.
    if isinstance(marks, n2v.Image) and follow_objects(marks) and ("Z" in marks.axes or "Z" not in noisy.axes):
        return n2v.measure(noisy, denoised, marks, mask=mask)
    outlines = outlines_of(marks) if isinstance(marks, n2v.Image) else marks
    outlines = [outline.in_slice(place) for outline in outlines if outline.count]
    if not outlines:
        raise n2v.InputError(f"nothing is marked on {noisy.name}")
    has_lines = any(outline.distances is not None for outline in outlines)
    is_flat = "Z" in noisy.axes and not (isinstance(marks, n2v.Image) and "Z" in marks.axes)
    slices = {outline.number: {"slice": int(outline.pixels["Z"][0])} if is_flat else {} for outline in outlines}
    rows = []
    for sheet in _sheets(outlines, noisy.sizes):
        for row in n2v.measure(noisy, denoised, sheet.labels, mask=mask):
            number, distance = sheet.meanings[row.pop("label") - 1]
            rows.append({"label": number, **slices[number], **({"distance": distance} if has_lines else {}), **row})
    return sorted(rows, key=lambda row: row["label"])


@dataclass(frozen=True)
class _Sheet:
    """A label image, and for each of its labels the object and the distance along it."""

    labels: n2v.Image
    meanings: list[tuple[int, float]]


def _sheets(outlines: Sequence[Outline], sizes: Mapping[str, int]) -> Iterator[_Sheet]:
    """Objects that overlap go on different ones, so that each keeps all its pixels."""
    while outlines:
        axes = "".join(axis for axis in sizes if axis in outlines[0].pixels)
        labels = np.zeros([sizes[axis] for axis in axes], np.int32)
        meanings: list[tuple[int, float]] = []
        left = []
        for outline in outlines:
            key = tuple(outline.pixels[axis] for axis in axes)
            if labels[key].any():
                left.append(outline)
                continue
            distances = [math.nan] if outline.distances is None else outline.distances.tolist()
            labels[key] = len(meanings) + 1 + np.arange(len(distances))
            meanings += [(outline.number, distance) for distance in distances]
        yield _Sheet(n2v.Image(labels, axes, name="the marks"), meanings)
        outlines = left
