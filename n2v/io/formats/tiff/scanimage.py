"""ScanImage, from version 2016 on. It writes a page for each channel of each frame, and its header says what for."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError, Notice
from n2v.io.formats.base import Series, skipping_odd_entry
from n2v.io.formats.tiff.dialect import Dialect, TiffImage
from n2v.io.formats.tiff.pages import PageSet, light_pages, stack_of, stopped_notice

_CHANNELS = "SI.hChannels.channelSave"

# The first restarts with each acquisition of a loop. Both go on counting from one file of a run to the next.
_FRAME_COUNTERS = ("frameNumberAcquisition", "frameNumbers")

_EVEN_STEPS_TOLERANCE = 0.02  # of the step, for depths that were rounded. A choice.


class _Header:
    """The settings at the start of the file."""

    def __init__(self, file: Any) -> None:
        self.entries = (file.scanimage_metadata or {}).get("FrameData", {})

    def number(self, *names: str) -> float:
        """The first of these settings that is finite and not zero, without its sign, or else 0."""
        for name in names:
            value = self.entries.get(f"SI.{name}")
            if isinstance(value, int | float) and 0 < abs(value) < math.inf:
                return abs(value)
        return 0

    def count(self, *names: str) -> int:
        return int(self.number(*names))

    def is_off(self, name: str) -> bool:
        return self.entries.get(f"SI.{name}") in (False, 0)

    @property
    def averaged(self) -> int:
        """How many scanned frames make one stored frame."""
        return self.count("hScan2D.logAverageFactor") or 1

    @property
    def is_fast(self) -> bool:
        """Whether the focus sweeps through the volume without stopping."""
        return self.count("hFastZ.enable") > 0


@dataclass(frozen=True)
class _Volume:
    """The frames of one pass through the depths, after which the pattern repeats."""

    slices: int = 1
    repeats: int = 1
    """Frames at each depth."""
    flyback: int = 0
    """Frames that are recorded while the focus returns, and show nothing of use."""

    @property
    def frames(self) -> int:
        return self.slices * self.repeats + self.flyback


def _volume(header: _Header, frames: int) -> _Volume:
    repeats = header.count("hStackManager.framesPerSlice") // header.averaged
    slices = header.count("hStackManager.actualNumSlices", "hStackManager.numSlices")
    if not slices and repeats:
        slices = frames // repeats
    if slices <= 1 or header.is_off("hStackManager.enable"):
        return _Volume()
    if not header.is_fast:
        return _Volume(slices, max(repeats, 1))
    useful = header.count("hStackManager.numFramesPerVolume")
    with_flyback = header.count("hStackManager.numFramesPerVolumeWithFlyback")
    if useful and with_flyback:
        flyback = with_flyback - useful
    elif header.is_off("hFastZ.discardFlybackFrames"):
        flyback = 0
    else:
        flyback = header.count("hFastZ.numDiscardFlybackFrames")
    if useful:
        repeats = useful // slices // header.averaged
    return _Volume(slices, max(repeats, 1), flyback)


def _frames_before(page: Any, header: _Header) -> int:
    """How many frames the run has in its earlier files."""
    for counter in _FRAME_COUNTERS:
        match = re.search(rf"{counter} = ([1-9]\d*)", page.description)
        if match:
            return (int(match[1]) - 1) // header.averaged
    return 0


def arrange(path: Path, file: Any) -> list[PageSet]:
    """The whole volumes or frames in a ScanImage file. None if it is another program's."""
    if not file.is_scanimage or file.is_shaped or file.is_ome or file.is_imagej:
        return []
    header = _Header(file)
    if _CHANNELS not in header.entries:
        return []
    pages = light_pages(file)
    channels = np.size(header.entries[_CHANNELS]) or 1
    frames = len(pages) // channels
    before = _frames_before(pages[0], header)
    planned = volume = _volume(header, frames)
    skipped = -before % volume.frames
    if frames - skipped < volume.frames and not header.is_fast:  # a part of one slow stack
        skipped = -before % volume.repeats
        slices = (frames - skipped) // volume.repeats
        volume = _Volume(max(slices, 1), volume.repeats)
    times = (frames - skipped) // volume.frames
    if times < 1:
        raise InputError(f"{path}: planes are missing: the file does not hold one whole time point or slice")

    numbers = np.arange(skipped * channels, (skipped + times * volume.frames) * channels)
    numbers = numbers.reshape(times, volume.frames, channels)[:, : volume.frames - volume.flyback]
    if times == 1:
        sizes = {"Z": volume.slices, "T": volume.repeats, "C": channels}
    else:
        sizes = {"T": times, "Z": volume.slices, "I": volume.repeats, "C": channels}
    notices = _shortfall(header, planned, volume, times)
    left_out = len(pages) - times * volume.frames * channels
    if left_out:
        message = f"{left_out} pages at the start or the end make no whole time point or slice, and are left out"
        notices.append(Notice("partial", message))
    found = stack_of([pages[number] for number in numbers.flat], sizes, "scanimage")
    return [replace(found, notices=tuple(notices))]


def _shortfall(header: _Header, planned: _Volume, found: _Volume, times: int) -> list[Notice]:
    """A notice if the file holds less than the run was to record."""
    if found.slices < planned.slices:
        return [stopped_notice(found.slices, planned.slices, "Z")]
    if planned.slices > 1:
        wanted = header.count("hStackManager.actualNumVolumes", "hStackManager.numVolumes", "hFastZ.numVolumes")
    else:
        wanted = header.count("hStackManager.framesPerSlice") // header.averaged
    return [stopped_notice(times, wanted)] if times < wanted else []


def _z_step(header: _Header) -> float:
    """The distance between slices, or 0 if they are uneven. The step in the settings may be left from another run."""
    depths = np.squeeze(np.array(header.entries.get("SI.hStackManager.zs", ()), float))
    if depths.size < 2:
        if header.entries.get("SI.hStackManager.stackDefinition") == "arbitrary":
            return 0
        return header.number("hStackManager.actualStackZStepSize", "hStackManager.stackZStepSize")
    if depths.ndim > 1:  # several beams, each at its own depths
        return 0
    steps = np.diff(depths)
    steps = steps[steps != 0]  # a depth may be listed for each of its frames
    is_even = steps.size > 0 and np.allclose(steps, steps.mean(), rtol=_EVEN_STEPS_TOLERANCE, atol=0)
    return abs(float(steps.mean())) if is_even else 0


def _describe(source: TiffImage, series: Series) -> None:
    header = _Header(source.file)
    with skipping_odd_entry():
        series.scale["Z"] = _z_step(header)
    volume_rate = header.number("hRoiManager.scanVolumeRate")
    if not series.axes.startswith("TZ"):
        series.scale["T"] = header.number("hRoiManager.scanFramePeriod") * header.averaged
    elif header.is_fast and volume_rate:
        series.scale["T"] = 1 / volume_rate


DIALECT = Dialect(matches=lambda source: source.pages.kind == "scanimage", describe=_describe)
