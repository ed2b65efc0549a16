"""Pairing inputs with outputs, and finding what would fail. This needs no model, and writes nothing."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from numpy.typing import DTypeLike

from n2v.batch.outputs import IMAGE_SUFFIXES, TakenPaths, output_names
from n2v.batch.result import FileResult
from n2v.errors import InputError, N2VError, OutputExistsError
from n2v.files import PathLike, check_output
from n2v.images.image import Image
from n2v.images.sources import SeriesChoice, find_files, is_folder, read_all
from n2v.images.writing import check_writable, output_dtype


@dataclass(frozen=True)
class Task:
    """One image to denoise, and where its result goes."""

    input: Path
    image: Image
    output: Path

    def result(self) -> FileResult:
        """The record of this image, before anything is known of its outcome."""
        return FileResult(input=self.input, series=self.image.metadata.get("series"), output=self.output)

    def failure(self, error: N2VError) -> FileResult:
        """The record of this image, failed."""
        traceback.clear_frames(error.__traceback__)  # or each failure would keep its pixels in memory
        return replace(self.result(), error=error)


@dataclass
class Plan:
    """The images of a batch. Each check moves those that fail it from ``tasks`` to ``refused``."""

    files: list[Path]
    """The input files, in order."""
    protected: list[Path]
    """The same, and the other parts of images that span several files."""
    tasks: list[Task]
    refused: list[FileResult]
    dtype: DTypeLike | None

    def require(self, check: Callable[[Task], object], refusal: type[N2VError] = N2VError) -> None:
        """Refuse the tasks for which ``check`` raises a ``refusal``. Any other error ends the batch."""
        passed = []
        for task in self.tasks:
            try:
                check(task)
            except refusal as error:
                self.refused.append(task.failure(error))
            else:
                passed.append(task)
        self.tasks = passed

    def check_outputs(self, *, overwrite: bool) -> None:
        """Refuse the tasks whose output is taken or cannot hold the result. Raise if the folder is not writable."""
        taken = TakenPaths(self.protected)
        self.require(lambda task: taken.claim(task.output))
        self.require(lambda task: check_output(task.output, overwrite=overwrite), OutputExistsError)
        self.require(self._check_format)

    def _check_format(self, task: Task) -> None:
        check_writable(task.output, task.image, output_dtype(self.dtype, task.image, task.output))


def plan_batch(
    inputs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    axes: str | None,
    series: SeriesChoice,
    dtype: DTypeLike | None,
) -> Plan:
    """Open the inputs, without loading their pixels, and give each image an output."""
    paths = _as_paths(inputs)
    files = _distinct_files(paths)
    sources: list[tuple[Path, Image]] = []
    refused = []
    for file in files:
        try:
            sources += [(file, image) for image in read_all(file, axes=axes, series=series)]
        except N2VError as error:
            refused.append(FileResult(input=file, error=error))

    several = len(paths) > 1 or is_folder(paths[0]) or len(sources) > 1
    if several:
        _check_can_be_folder(Path(out))
    if several or _is_meant_as_folder(out, for_list=not isinstance(inputs, str | os.PathLike)):
        same_dtype = isinstance(dtype, str) and dtype == "same"
        outputs = [Path(out, name) for name in output_names(sources, same_dtype=same_dtype)]
    else:
        outputs = [Path(out) for _ in sources]

    tasks = [Task(file, image, output) for (file, image), output in zip(sources, outputs, strict=True)]
    parts = [Path(part) for task in tasks for part in task.image.metadata.get("files", ())]
    return Plan(files=files, protected=[*files, *parts], tasks=tasks, refused=refused, dtype=dtype)


def _as_paths(inputs: PathLike | Iterable[PathLike]) -> list[Path]:
    if isinstance(inputs, str | os.PathLike):
        return [Path(inputs)]
    try:
        paths = [Path(path) for path in inputs]
    except TypeError as error:
        raise InputError("inputs must be paths of files or folders. For an array or an Image, use predict") from error
    if not paths:
        raise InputError("no images were given")
    return paths


def _distinct_files(paths: list[Path]) -> list[Path]:
    """The files that the paths name or hold. One that is reached twice counts once."""
    by_real_path = {file.resolve(): file for path in paths for file in find_files(path)}
    return list(by_real_path.values())


def _is_image_name(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _check_can_be_folder(out: Path) -> None:
    if out.is_file() or (_is_image_name(out) and not out.exists()):
        raise InputError(f"{out}: there are several images to write, so the output must be a folder")


def _is_meant_as_folder(out: PathLike, *, for_list: bool) -> bool:
    """Whether the output for a single image is a folder to put it in, and not the file itself."""
    path = Path(out)
    if is_folder(path):
        return True
    if for_list and not _is_image_name(path):  # a script's list may happen to hold just one file
        return True
    return os.fspath(out).endswith(("/", os.sep)) and path.suffix != ".zarr"
