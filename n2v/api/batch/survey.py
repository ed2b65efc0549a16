"""Inspecting the images of folders, and checking their results. Neither needs a model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from n2v.api import analysis
from n2v.api.batch.outputs import possible_outputs
from n2v.api.batch.source import Source, open_sources, protected_paths
from n2v.api.batch.tree import find_inputs, name_of
from n2v.errors import InputError, MissingFileError, N2VError
from n2v.imaging.image import Image
from n2v.io.folders import is_folder, real_path
from n2v.io.sources import SeriesChoice, mask_files
from n2v.results import FileResult, failed


@dataclass(frozen=True)
class Finding:
    """What was found out about one image."""

    result: FileResult
    details: analysis.Inspection | analysis.Check | None = None
    """None after an error."""


@dataclass(frozen=True)
class Survey:
    """Images to inspect, or to check against their results."""

    records: list[FileResult]
    """One for each image, in order. It has an error if the image did not open, and an output if it is to be checked."""
    images: dict[tuple[Path, int | None], Image]
    """By the input and series of their records."""
    protected: list[Path]
    """Every file that is read."""
    mask: Path | None

    def findings(self) -> Iterator[Finding]:
        """Look at one image after another. A bad one does not stop the rest."""
        for record in self.records:
            if record.error is not None:
                yield Finding(record)
                continue
            try:
                yield examine(self.images[record.input, record.series], record, self.mask)
            except N2VError as error:
                yield Finding(failed(record, error))


def examine(image: Image, record: FileResult, mask: object) -> Finding:
    """Fill in the record with the image's noise and warnings, and with a verdict if it has an output."""
    inspection = analysis.inspect(image, mask=mask)
    record = with_inspection(record, inspection)
    if record.output is None:
        return Finding(record, inspection)
    check = analysis.check(image, record.output, mask=mask)
    return Finding(replace(record, verdict=check.verdict, reasons=check.reasons), check)


def with_inspection(record: FileResult, inspection: analysis.Inspection) -> FileResult:
    """The record with the noise of an inspection, and with its warnings before any others."""
    warnings = [*(warning["message"] for warning in inspection.warnings), *record.warnings]
    return replace(record, noise=[noise.sigma for noise in inspection.noise], warnings=list(dict.fromkeys(warnings)))


def plan_survey(
    paths: Sequence[Path],
    denoised: Path | None,
    *,
    axes: str | None,
    series: SeriesChoice,
    recursive: bool,
    mask: Path | None,
) -> Survey:
    """Open the images. Given the folder ``denoised``, pair each with the result that a batch would have put there."""
    if denoised is not None and not is_folder(denoised):
        raise InputError(f"{denoised}: there are several images to check, so this must be the folder of their results")
    masks = mask_files(mask)
    inputs = find_inputs(paths, denoised, axes=axes, recursive=recursive, masks=masks)
    sources, refused = open_sources(inputs, axes=axes, series="all" if series is None else series)
    records = [source.result() for source in sources]
    images = {(record.input, record.series): source.image for record, source in zip(records, sources, strict=True)}
    if denoised is not None:
        records = _paired(sources, denoised)
    place = {entry.path: index for index, entry in enumerate(inputs)}
    records = sorted([*records, *refused], key=lambda record: (place[record.input], record.series or 0))
    outputs = [record.output for record in records if record.output is not None]
    return Survey(records, images, [*protected_paths(inputs, sources), *outputs, *masks], mask)


def _paired(sources: Sequence[Source], folder: Path) -> list[FileResult]:
    """A result has the name that a batch gives it, whatever its type of pixels, or else its input's own."""
    inputs = {real_path(source.path) for source in sources}
    records = []
    for source, names in zip(sources, possible_outputs(sources, folder), strict=True):
        expected = names[0]
        if source.series is None:
            names.append(expected.with_name(name_of(source.path)))
        output = next((path for path in names if path.exists() and real_path(path) not in inputs), None)
        record = replace(source.result(), output=output or expected)
        if output is None:
            record = failed(record, MissingFileError(f"{source.image.name}: there is no result for it at {expected}"))
        records.append(record)
    return records
