"""Dividing the training images into the units that the guarantee is about."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds
from scipy.cluster.hierarchy import DisjointSet

from n2v.errors import InputError, Notice, warn
from n2v.imaging.metadata import are_samples_assumed
from n2v.imaging.stack import Stack
from n2v.io.open_files import FileArray
from n2v.io.plane_folder import FolderArray
from n2v.io.storage import file_identity, places
from n2v.model.model import Unit
from n2v.observing.noise.measure import measure
from n2v.observing.noise.record import Noise
from n2v.training.blindspot.masking import Patch
from n2v.training.blindspot.patches import at_least

TRIES = 8  # to find a patch with something measured in it

# By rank. A faint correlation between neighbours is often missed in less, and more takes longer than a gradient.
MEASURED_SHAPE = {2: (256, 256), 3: (8, 96, 96)}

Sample = tuple[Stack, int]
Samples = list[Sample]
"""The planes or volumes of one unit."""


@dataclass(frozen=True, eq=False)
class _Source:
    """Samples that are stored together."""

    stack: Stack
    samples: Sequence[int]
    homes: list[Hashable]
    """Its files, or its array in memory."""
    part: Hashable
    """Which of their images it is."""
    path: Path | None
    """As it was given. None for an array in memory."""
    has_own_samples: bool = True
    """Whether S runs within it, and not from file to file."""


def units_of(stacks: Sequence[Stack], unit: Unit | None) -> list[Samples]:
    """What was given twice is still one unit. With no unit named each image is one, unless that is in doubt."""
    sources = [source for stack in stacks for source in _sources(stack)]
    origins = _origins(sources)
    if unit is None and (doubt := _doubt(stacks, origins)):
        advice = "Name the unit that holds all images of a patient, image, file or folder, with {}"
        raise InputError(Notice("privacy_unit", f"the privacy unit is in doubt: {doubt}", advice, "unit"))
    if unit == "folder":
        _check_folders(origins)
    units: dict[Hashable, Samples] = {}
    for source, origin in origins.items():
        whole = file_identity(_folder(source)) if unit == "folder" else origin
        for sample in source.samples:
            index = source.stack.place(sample).get("S", 0) if source.has_own_samples else 0
            within = None if unit in ("file", "folder") else (source.part, index)
            units.setdefault((whole, within), []).append((source.stack, sample))
    unit_counts = Counter(stack for samples in units.values() for stack in {stack for stack, _ in samples})
    for stack in stacks:
        if unit_counts[stack] > 1:
            stack.use_offsets(0)  # its own come from all its units, so each would have a part in the others' patches
    return list(units.values())


def _sources(stack: Stack) -> list[_Source]:
    """One, except for a folder that was read with a file for each S index."""
    image = stack.image
    data = image.data
    series = image.metadata.get("series")
    samples = range(stack.samples)
    if isinstance(data, FolderArray) and image.axes[data.axis] == "S":
        by_file: dict[Path, list[int]] = {}
        for sample in samples:
            by_file.setdefault(data.parts[stack.place(sample)["S"]].path, []).append(sample)
        return [
            _Source(stack, own, [file_identity(path)], (series, frozenset()), path, has_own_samples=False)
            for path, own in by_file.items()
        ]
    on_disk = {(place.home, place.part) for place in places(image) if isinstance(place.home, Path)}
    if not on_disk:
        home = (byte_bounds(data), data.strides) if isinstance(data, np.ndarray) else id(data)
        return [_Source(stack, samples, [home], None, None)]
    files = sorted({file for file, _ in on_disk})
    parts = frozenset(part for _, part in on_disk if part is not None)
    path = data.source_files()[0] if isinstance(data, FileArray | FolderArray) else files[0]
    return [_Source(stack, samples, [file_identity(file) for file in files], (series, parts), path)]


def _origins(sources: Sequence[_Source]) -> dict[_Source, Hashable]:
    """The same for all that share a file. A set of several files may have been opened by any of them."""
    joined = DisjointSet(home for source in sources for home in source.homes)
    for source in sources:
        for home in source.homes:
            joined.merge(source.homes[0], home)
    return {source: joined[source.homes[0]] for source in sources}


def _doubt(stacks: Sequence[Stack], origins: dict[_Source, Hashable]) -> str | None:
    """Why one specimen may be spread over several images. Neither names nor sizes can rule that out."""
    for stack in stacks:
        if stack.looped.get("S", 1) > 1 and are_samples_assumed(stack.image.metadata):
            return f"{stack.image.name} does not name its axes as independent, and its planes may show one specimen"
    count = len({(origin, source.part) for source, origin in origins.items()})
    if count > 1 and len(stacks) > 1 and not all(map(_is_built_by_hand, stacks)):
        return f"some of the {count} images may show one specimen"
    return None


def _is_built_by_hand(stack: Stack) -> bool:
    """Whether the caller has made an array an image by naming its axes, and it is no part of another array."""
    data = stack.image.data
    return isinstance(data, np.ndarray) and data.base is None and "axes_guessed" not in stack.image.metadata


def _folder(source: _Source) -> Path:
    """That of a link, and not of the file that it leads to. An array of another library may have lost it."""
    image = source.stack.image
    if source.path is None or not isinstance(image.data, FileArray | FolderArray):
        raise InputError(
            f"{image.name} is an array, which is in no folder. Give the files' paths, or the privacy unit 'file'"
        )
    return source.path.parent


def _check_folders(origins: dict[_Source, Hashable]) -> None:
    first_in: dict[Hashable, _Source] = {}
    for source, origin in origins.items():
        other = first_in.setdefault(origin, source)
        if file_identity(_folder(other)) != file_identity(_folder(source)):
            raise InputError(
                f"{other.path} and {source.path} are one file in two folders, and would be in two privacy units. "
                "Give only the folders that each hold one patient"
            )
    folders = sorted({Path(os.path.abspath(_folder(source))) for source in origins})
    if len({os.path.realpath(folder.parent) for folder in folders}) > 1:
        warn(
            f"each folder that directly holds images is one unit, such as {folders[0]}, and these do not lie side by "
            "side. If one patient's images are in several of them, the guarantee does not hold for that patient"
        )


def _anywhere(side: int, length: int, rng: np.random.Generator) -> slice:
    start = int(rng.integers(max(length - side, 0) + 1))
    return slice(start, min(start + side, length))


def _draw(samples: Samples, shape: Sequence[int], rng: np.random.Generator) -> tuple[Sample, np.ndarray]:
    for _ in range(TRIES):
        stack, sample = samples[rng.integers(len(samples))]
        pixels = stack.read(sample, tuple(_anywhere(*sides, rng) for sides in zip(shape, stack.shape, strict=True)))
        stack.release_frames()
        if not np.isnan(pixels).all():
            break
    return (stack, sample), pixels


def draw_patch(samples: Samples, shape: Sequence[int], rng: np.random.Generator) -> tuple[Sample, Patch]:
    """A patch from anywhere in a unit, on a scale of its own, and where it is from. No other unit has a part in it."""
    (stack, sample), pixels = _draw(samples, shape, rng)
    own = np.ma.masked_invalid(pixels[..., : stack.channels].reshape(-1, stack.channels))
    spreads = own.std(axis=0, dtype=np.float64).filled(0)
    spreads = np.array(stack.context.for_every_frame(np.where(spreads > 0, spreads, 1).tolist()), np.float32)
    return (stack, sample), Patch(at_least(pixels / spreads, shape), np.ones(shape, bool))


def noise_of(sample: Sample, rng: np.random.Generator) -> list[Noise]:
    """That of each channel, from this plane or volume alone. The next one may be another unit's."""
    stack = sample[0]
    _, pixels = _draw([sample], MEASURED_SHAPE[stack.rank], rng)
    volume = pixels.reshape(-1, *pixels.shape[-3:])
    return [measure([volume[..., channel]], stack.rank) for channel in range(stack.channels)]
