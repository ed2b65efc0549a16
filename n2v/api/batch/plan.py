"""Pairing inputs with outputs, and finding what would fail. This needs no model, and writes nothing."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import DTypeLike

from n2v.api.batch.outputs import TakenPaths, output_paths
from n2v.api.batch.source import open_sources, protected_paths
from n2v.api.batch.tree import find_inputs
from n2v.errors import FileError, InputError, N2VError, OutputExistsError
from n2v.files import PathLike, check_output
from n2v.imaging.image import Image
from n2v.io.folders import images_under, is_folder, real_path
from n2v.io.formats import saver_for
from n2v.io.sources import SeriesChoice
from n2v.io.writing import check_writable, output_dtype
from n2v.prediction.destination import record_in
from n2v.results import FileResult, failed


@dataclass(frozen=True)
class Task:
    """One image to denoise, and where its result goes."""

    input: Path
    image: Image
    output: Path
    folder: Path | None

    def result(self) -> FileResult:
        """The record of this image, before anything is known of its outcome."""
        return FileResult(
            input=self.input, series=self.image.metadata.get("series"), output=self.output, folder=self.folder
        )

    def failure(self, error: N2VError) -> FileResult:
        """The record of this image, failed."""
        return failed(self.result(), error)


@dataclass
class Plan:
    """The images of a batch. Each check moves those that fail it from ``tasks`` to ``refused``."""

    files: list[Path]
    """The input files, in order. A folder whose files are one image stands in their place."""
    protected: list[Path]
    """All files that hold those images."""
    tasks: list[Task]
    refused: list[FileResult]
    dtype: DTypeLike | None

    def in_order(self, results: Iterable[FileResult]) -> list[FileResult]:
        """Records in the order of the inputs."""
        place = {file: index for index, file in enumerate(self.files)}
        return sorted(results, key=lambda result: (place[result.input], result.series or 0))

    def records(self) -> list[FileResult]:
        """What is known of each image before any work."""
        return self.in_order([*self.refused, *(task.result() for task in self.tasks)])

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
        taken = TakenPaths(self.protected, plane_folders=filter(is_folder, self.files))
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
    recursive: bool = False,
    masks: Sequence[Path] = (),
) -> Plan:
    """Open the inputs, without loading their pixels, and give each image an output. ``masks`` are read too."""
    paths = _as_paths(inputs)
    if recursive:
        _check_holds_only_results(Path(out), paths)
    found = find_inputs(paths, Path(out), axes=axes, recursive=recursive, masks=masks)
    files = [entry.path for entry in found]
    sources, refused = open_sources(found, axes=axes, series=series)

    several = len(paths) > 1 or files != paths or len(sources) + len(refused) > 1
    if several:
        _check_can_be_folder(Path(out))
    could_be_several = not isinstance(inputs, str | os.PathLike) or is_folder(paths[0])
    if several or _is_meant_as_folder(out, could_be_several=could_be_several):
        outputs = output_paths(sources, Path(out), dtype=dtype)
    else:
        outputs = [Path(out) for _ in sources]

    tasks = [
        Task(source.path, source.image, output, source.folder) for source, output in zip(sources, outputs, strict=True)
    ]
    protected = [*protected_paths(found, sources), *masks]
    return Plan(files=files, protected=protected, tasks=tasks, refused=refused, dtype=dtype)


def _check_holds_only_results(out: Path, searched: list[Path]) -> None:
    """A search leaves the output folder out, so raw images in it would be missed, and might be replaced."""
    if not is_folder(out) or not any(real_path(top) in real_path(out).parents for top in searched):
        return
    for file in images_under(out):
        if not record_in(file):
            raise InputError(
                f"{out}: it lies among the inputs, and holds {file}, which is no result. Choose another folder"
            )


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


def _is_image_name(path: Path) -> bool:
    """Whether a format is written under such a name."""
    try:
        saver_for(path)
    except InputError:
        return False
    return True


def _check_can_be_folder(out: Path) -> None:
    if out.is_file() or (_is_image_name(out) and not out.exists()):
        raise InputError(f"{out}: there are several images to write, so the output must be a folder")
    for parent in out.parents:
        if parent.is_file():
            raise FileError(f"{out}: cannot be written ({parent} is a file)")


def _is_meant_as_folder(out: PathLike, *, could_be_several: bool) -> bool:
    """Whether the output for a single image is a folder to put it in, and not the file itself."""
    path = Path(out)
    if is_folder(path):
        return True
    if could_be_several and not _is_image_name(path):  # a list or a folder may happen to be just one image
        return True
    return os.fspath(out).endswith(("/", os.sep)) and path.suffix != ".zarr"
