"""The means of labelled objects in a noisy image and in its result, side by side, and a CSV table of them."""

from __future__ import annotations

import csv
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from n2v.errors import InputError, warn
from n2v.files import atomic
from n2v.imaging.image import Image
from n2v.imaging.stack import Region, Stack, grid
from n2v.observing.flaws import ALL_CORRECTIONS, Corrections
from n2v.observing.noise.record import Noise
from n2v.observing.observation import Observation
from n2v.observing.padding import WIDEST_RIM
from n2v.observing.planes import EIGHT_WAYS, dilated
from n2v.results import text_cell
from n2v.trust.labels import Labelled, Labels
from n2v.trust.raw_error import SampleNoise, sample_noises

Row = dict[str, Any]

BLOCK_SIDE = 1024  # a block takes some tens of megabytes for each channel: this side in the plane,
BLOCK_PIXELS = 2**20  # and as many small slices as make up this count
ONLY_PADDING = Corrections(padding=True)


class Measuring:
    """Iterating gives the rows by sample, frame, label and channel. It reads one block at a time."""

    def __init__(self, observation: Observation, denoised: Image, labels: object) -> None:
        noisy = observation.image
        if noisy.shape != denoised.shape:
            raise InputError(f"{denoised.name}: its shape {denoised.shape} is not that of {noisy.name}, {noisy.shape}")
        self.observation = observation
        self._image = noisy
        self._result = Stack(Image(denoised.data, noisy.axes, name=denoised.name, alpha=noisy.alpha))
        observation = observation.seen_as(corrections=ALL_CORRECTIONS, rank=None, picked=None, region=None)
        self._corrected = observation.stack
        self._labels = Labels(labels, self._corrected)
        self._source = observation.seen_as(corrections=ONLY_PADDING).stack
        self._has_warned = False

    def __iter__(self) -> Iterator[Row]:
        source = self._source
        slices = max(1, BLOCK_PIXELS // math.prod(source.shape[-2:]))
        regions = list(grid(source.shape, (slices, BLOCK_SIDE, BLOCK_SIDE)[-source.rank :]))
        plane = list(zip(source.spatial, source.whole, strict=True))
        has_objects = False
        for sample, noise in enumerate(sample_noises(self._corrected)):
            for frame in range(source.sizes.get("T", 1)):
                place = {"S": sample, "T": frame}
                if "T" in source.spatial:  # a line scan's frame is one line of its picture
                    regions = [tuple(slice(frame, frame + 1) if axis == "T" else part for axis, part in plane)]
                found = ((region, self._labels.objects(place, region, noise.steps)) for region in regions)
                parts = [(own.numbers, self._sums(place, at, own, noise)) for at, own in found if len(own.numbers)]
                if parts:
                    has_objects = True
                    yield from self._rows(sample, frame, noise, *_merged(parts))
        if not has_objects:
            raise InputError(f"{self._labels.name}: it holds no objects, only the background's 0")

    def _sums(self, place: dict[str, int], region: Region, objects: Labelled, noise: SampleNoise) -> np.ndarray:
        """The objects' sums within one block, as (objects, kinds of sum, channels)."""
        source = self._source
        at = source.sample_at(place), region
        raw, denoised = (stack.stored(*at)[objects.places][:, source.picked] for stack in (source, self._result))
        is_measured = ~self._left_out(*at, objects, noise)
        if not np.isfinite(denoised[is_measured]).all():
            names = self._result.image.name, self._image.name
            raise InputError("{}: it is NaN or infinite at labelled pixels that {} has measured".format(*names))
        sums = [objects.sums(np.where(is_measured, values, 0)) for values in (1, raw, denoised)]
        area = objects.sums(np.ones(raw.shape))
        correlation = np.array([[model.correlation.get(step, 0) for step in noise.steps] for model in noise.models])
        stripes = np.array([model.stripes for model in noise.models])
        return np.stack([*sums, area, 2 * objects.pairs @ correlation.T, objects.in_line @ stripes.T], axis=1)

    def _left_out(self, sample: int, region: Region, objects: Labelled, noise: SampleNoise) -> np.ndarray:
        """(labelled pixels, channels): what is NaN, masked or padding. Padding is a guess, so it gets a warning."""
        flagged = self._source.unmeasured(sample, region)
        if not flagged[objects.places].any():
            return np.asarray(flagged[objects.places])
        pixels = self._source.uncorrected(sample, region)
        for *depth, channel in np.ndindex(*pixels.shape[:-3], pixels.shape[-1]):
            plane = np.s_[*depth, :, :, channel]
            flagged[plane] = _without_clipping(flagged[plane], pixels[plane], noise.records[channel])
        left_out = np.asarray(flagged[objects.places])
        if not self._has_warned and (left_out & ~np.isnan(pixels[objects.places])).any():
            self._has_warned = True
            warn(f"{self._image.name}: some labelled pixels lie in constant padding, and are left out of the means")
        return left_out

    def _rows(
        self, sample: int, frame: int, noise: SampleNoise, numbers: np.ndarray, sums: np.ndarray
    ) -> Iterator[Row]:
        pixels, raw, denoised, area, shared, stripes = np.moveaxis(sums, 1, 0)
        count = np.where(pixels > 0, pixels, np.nan)
        raw, denoised = raw / count, denoised / count
        levels = raw - self._source.offsets
        variance = np.transpose(
            [model.variance_of_sum(levels[:, at], count[:, at]) for at, model in enumerate(noise.models)]
        )
        # The variance of a sum is that of its pixels, and twice the covariance of each pair of them.
        error = np.sqrt(variance * np.maximum(1 + shared / area, 0) / count**2 + stripes / area**2)

        image = self._image
        when: Row = {"sample": sample} if "S" in image.axes else {}
        when["frame"] = frame
        if "times" in image.metadata:
            when["seconds"] = float(image.metadata["times"][frame])
        elif "T" in image.scale:
            when["seconds"] = frame * image.scale["T"]
        for (index, number), channel in itertools.product(enumerate(numbers.tolist()), self._source.picked):
            name = {"channel_name": image.channel_names[channel]} if image.channel_names else {}
            yield {
                "label": int(number),
                **when,
                "channel": channel,
                **name,
                "pixels": int(pixels[index, channel]),
                "raw": float(raw[index, channel]),
                "raw_error": float(error[index, channel]),
                "denoised": float(denoised[index, channel]),
            }


def _without_clipping(flagged: np.ndarray, plane: np.ndarray, noise: Noise) -> np.ndarray:
    """Of the pixels that denoising passes by, those that are NaN or padding.

    A steeply clipped object passes for ink or padding too. That does a picture no harm, but a mean would lose its
    brightest or darkest pixels. So padding must be darker than saturation, and reach the edge or be a missing tile.
    """
    is_missing = np.isnan(plane)
    if noise.std == 0:  # a constant channel would be padding throughout
        return is_missing
    saturated = flagged & (plane >= noise.high)
    rim = dilated(saturated, WIDEST_RIM) & (plane > noise.low)
    areas, _ = ndimage.label(flagged & ~saturated & ~rim, EIGHT_WAYS)
    at_edge = np.concatenate([areas[0], areas[-1], areas[:, 0], areas[:, -1]])
    tiles = [number for number, box in enumerate(ndimage.find_objects(areas), 1) if areas[box].all()]
    return np.asarray(is_missing | np.isin(areas, np.setdiff1d(np.union1d(at_edge, tiles), 0)))


def _merged(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Labels and their sums, from those of several blocks."""
    numbers, sums = (np.concatenate(own) for own in zip(*parts, strict=True))
    numbers, owners = np.unique(numbers, return_inverse=True)
    totals = np.zeros((len(numbers), *sums.shape[1:]))
    np.add.at(totals, owners, sums)
    return numbers, totals


def write_table(path: Path, rows: Measuring | list[Row]) -> None:
    """Write rows as they come. The file appears whole or not at all."""
    text = "".join(rows.observation.image.channel_names) if isinstance(rows, Measuring) else str(rows)
    # Excel takes a file for UTF-8 only by its byte order mark, which other readers take for a part of the first name.
    encoding = "ascii" if text.isascii() else "utf-8-sig"
    with atomic(path) as partial, partial.open("w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.writer(file)
        for index, row in enumerate(rows):
            if index == 0:
                writer.writerow(row)
            writer.writerow(map(_cell, row.values()))


def _cell(value: str | float) -> str | float:
    if isinstance(value, str):
        return text_cell(value)
    return "" if math.isnan(value) else value
