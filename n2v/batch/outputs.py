"""What the outputs of a batch are called, and which names they may not take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from n2v.errors import OutputExistsError
from n2v.images.image import Image

HOLD_ANY_RESULT = (".tif", ".tiff", ".zarr")
IMAGE_SUFFIXES = (*HOLD_ANY_RESULT, ".png")


def output_names(sources: Sequence[tuple[Path, Image]], *, same_dtype: bool) -> list[str]:
    """A file name for each image. Names that would clash keep their old suffix: ``a_png.tif`` and ``a_tif.tif``."""
    plain = [_name(file, image, same_dtype=same_dtype, tell_apart=False) for file, image in sources]
    uses = Counter(name.lower() for name in plain)  # many file systems ignore case
    return [
        _name(file, image, same_dtype=same_dtype, tell_apart=uses[name.lower()] > 1)
        for (file, image), name in zip(sources, plain, strict=True)
    ]


def _name(file: Path, image: Image, *, same_dtype: bool, tell_apart: bool) -> str:
    """The input's name, with the suffix of a format that can hold the result."""
    stem = file.stem
    suffix = file.suffix
    if stem.lower().endswith(".ome"):
        stem, _, ome = stem.rpartition(".")
        suffix = f".{ome}{suffix}"
    if tell_apart:
        stem += suffix.replace(".", "_")
    series = image.metadata.get("series")
    if series is not None:
        stem += f"_series{series}"
    stays_png = same_dtype and suffix.lower() == ".png"
    if stays_png or suffix.lower().endswith(HOLD_ANY_RESULT):
        return stem + suffix
    return stem + ".tif"


class TakenPaths:
    """Keeps outputs off the inputs and off each other, whatever ``overwrite`` says."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        self._uses = {path.resolve(): "an input" for path in inputs}

    def claim(self, output: Path) -> None:
        """Reserve a path for one output, or raise if it has another use."""
        resolved = output.resolve()
        if resolved in self._uses:
            raise OutputExistsError(f"{output}: this is also {self._uses[resolved]}. Choose another name")
        self._uses[resolved] = "another output"


def check_distinct(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise if an output would land on an input or on another output."""
    taken = TakenPaths(inputs)
    for output in outputs:
        taken.claim(output)
