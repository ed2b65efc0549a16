"""What the outputs of a batch are called, and which names they may not take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from numpy.typing import DTypeLike

from n2v.api.batch.source import Source
from n2v.api.batch.tree import name_of
from n2v.errors import InputError, OutputExistsError
from n2v.io.folders import is_folder, real_path
from n2v.io.formats import mrc
from n2v.io.formats.base import Output
from n2v.io.formats.tiff import needs_ome
from n2v.io.storage import Protected
from n2v.io.writing import output_dtype


def output_paths(sources: Sequence[Source], folder: Path, *, dtype: DTypeLike | None) -> list[Path]:
    """A path for each image. Names that would clash keep their old suffix: ``a_png.tif`` and ``a_tif.tif``."""
    plain = [source.subfolder / _name(source, dtype, tell_apart=False) for source in sources]
    uses = Counter(str(path).lower() for path in plain)  # many file systems ignore case
    return [
        folder / source.subfolder / _name(source, dtype, tell_apart=uses[str(path).lower()] > 1)
        for source, path in zip(sources, plain, strict=True)
    ]


def possible_outputs(sources: Sequence[Source], folder: Path) -> list[list[Path]]:
    """For each image, the paths that a batch may have given its result, the usual one first."""
    by_type = [output_paths(sources, folder, dtype=dtype) for dtype in (None, "same", "float64")]
    return [[*paths, paths[0].with_name(_split(paths[0])[0] + ".tif")] for paths in zip(*by_type, strict=True)]


def _split(path: Path) -> tuple[str, str]:
    """A file's name, and the ending that says its format."""
    if path.stem.lower().endswith(".ome"):
        stem, _, ome = path.stem.rpartition(".")
        return stem, f".{ome}{path.suffix}"
    return path.stem, path.suffix


def _name(source: Source, dtype: DTypeLike | None, *, tell_apart: bool) -> str:
    """The input's name, with the suffix of a format that can hold the result."""
    stem, suffix = (name_of(source.path), "") if is_folder(source.path) else _split(source.path)
    if tell_apart:
        stem += suffix.replace(".", "_")
    if source.series is not None:
        stem += f"_series{source.series}"
    return stem + _result_suffix(source, suffix, dtype)


def _result_suffix(source: Source, suffix: str, dtype: DTypeLike | None) -> str:
    """The input's own where that format suits the result, and else the one under which Fiji opens it rightly."""
    own = suffix.lower()
    output = Output(source.path, source.image, output_dtype(dtype, source.image))
    stays_png = own == ".png" and isinstance(dtype, str) and dtype == "same"
    stays_mrc = own in mrc.SAVER.endings and mrc.can_hold(output)
    if stays_png or stays_mrc or own.endswith((".zarr", ".ome.tif", ".ome.tiff")):
        return suffix
    if needs_ome(output):
        return ".ome.tif"
    return suffix if own in (".tif", ".tiff") else ".tif"


class TakenPaths:
    """Keeps outputs off the inputs and off each other, whatever ``overwrite`` says."""

    def __init__(self, inputs: Iterable[Path], plane_folders: Iterable[Path] = ()) -> None:
        self._protected = Protected(inputs, plane_folders)
        self._outputs: set[Path] = set()
        self._folders: set[Path] = set()
        """Those above the outputs."""

    def claim(self, output: Path) -> None:
        """Reserve a path for one output, or raise if it has another use."""
        try:
            self._protected.check(output)
        except InputError as error:  # a batch treats it like any other output that is in the way
            raise OutputExistsError(str(error)) from None
        path = real_path(output)
        if path in self._outputs:
            raise OutputExistsError(f"{output}: this is also another output. Choose another name")
        if path in self._folders or not self._outputs.isdisjoint(path.parents):
            raise OutputExistsError(f"{output}: this holds another output, or lies inside one. Choose another name")
        self._outputs.add(path)
        self._folders.update(path.parents)


def check_distinct(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise if an output would land on an input or on another output."""
    taken = TakenPaths(inputs)
    for output in outputs:
        taken.claim(output)
