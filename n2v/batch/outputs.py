"""What the outputs of a batch are called, and which names they may not take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from n2v.batch.source import Source
from n2v.batch.tree import name_of
from n2v.errors import InputError, OutputExistsError
from n2v.images.folders import is_folder, real_path
from n2v.images.protection import Protected

HOLD_ANY_RESULT = (".tif", ".tiff", ".zarr")


def output_paths(sources: Sequence[Source], folder: Path, *, same_dtype: bool) -> list[Path]:
    """A path for each image. Names that would clash keep their old suffix: ``a_png.tif`` and ``a_tif.tif``."""
    plain = [source.subfolder / _name(source, same_dtype=same_dtype, tell_apart=False) for source in sources]
    uses = Counter(str(path).lower() for path in plain)  # many file systems ignore case
    return [
        folder / source.subfolder / _name(source, same_dtype=same_dtype, tell_apart=uses[str(path).lower()] > 1)
        for source, path in zip(sources, plain, strict=True)
    ]


def _name(source: Source, *, same_dtype: bool, tell_apart: bool) -> str:
    """The input's name, with the suffix of a format that can hold the result."""
    stem = source.path.stem
    suffix = source.path.suffix
    if is_folder(source.path):  # a dot in its name starts no suffix
        stem = name_of(source.path)
        suffix = ""
    elif stem.lower().endswith(".ome"):
        stem, _, ome = stem.rpartition(".")
        suffix = f".{ome}{suffix}"
    if tell_apart:
        stem += suffix.replace(".", "_")
    if source.series is not None:
        stem += f"_series{source.series}"
    stays_png = same_dtype and suffix.lower() == ".png"
    if stays_png or suffix.lower().endswith(HOLD_ANY_RESULT):
        return stem + suffix
    return stem + ".tif"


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
