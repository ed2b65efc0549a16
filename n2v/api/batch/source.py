"""The images of a batch, opened without loading their pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from n2v.api.batch.tree import Input
from n2v.errors import InputError, N2VError
from n2v.imaging.image import Image
from n2v.io.folders import files_of, is_folder
from n2v.io.sources import SeriesChoice, read_all
from n2v.results import FileResult, failed


@dataclass(frozen=True)
class Source:
    """One image of an input."""

    path: Path
    subfolder: Path
    folder: Path | None
    image: Image

    @property
    def series(self) -> int | None:
        """Which image of its file this is, if that holds several."""
        return self.image.metadata.get("series")

    def result(self) -> FileResult:
        """The record of this image, before anything is known of its outcome."""
        return FileResult(input=self.path, series=self.series, folder=self.folder)


def open_sources(
    inputs: Sequence[Input], *, axes: str | None, series: SeriesChoice
) -> tuple[list[Source], list[FileResult]]:
    """The images of the inputs that open, and a record for each input or series that does not."""
    sources = []
    refused = []
    for entry in inputs:
        record = FileResult(input=entry.path, folder=entry.folder)
        errors: dict[int, InputError] = {}
        try:
            images = read_all(entry.path, axes=axes, series=series, errors=errors)
        except N2VError as error:
            refused.append(failed(record, error))
        else:
            sources += [Source(entry.path, entry.subfolder, entry.folder, image) for image in images]
            refused += [failed(replace(record, series=index), error) for index, error in errors.items()]
    return sources, refused


def protected_paths(inputs: Sequence[Input], sources: Sequence[Source]) -> list[Path]:
    """The files that no output may touch: the inputs, and all parts of images that span several files."""
    parts = [Path(part) for source in sources for part in source.image.metadata.get("files", ())]
    opened = {source.path for source in sources}
    unopened = [file for entry in inputs if entry.path not in opened for file in files_of(entry.path)]
    return [*(path for path in opened if not is_folder(path)), *parts, *unopened]
