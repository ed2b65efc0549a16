"""A job for each image of some files and folders. It is planned once, and one bad image does not stop the rest."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from n2v.api.checking import Check, Trained
from n2v.api.inspection import Inspection, inspect
from n2v.api.job import Job, Options, check_room, forecast_for, say_forecast
from n2v.api.partners import pairing, partner_files
from n2v.api.paths import (
    Inputs,
    TakenPaths,
    as_paths,
    check_holds_only_results,
    existing_results,
    in_folder,
    open_inputs,
    outputs_for,
    resumed_name,
)
from n2v.errors import (
    CancelledError,
    DeviceError,
    FileError,
    InputError,
    MissingFileError,
    N2VError,
    Notice,
    OutputExistsError,
    noting_warnings,
)
from n2v.files import PathLike, check_output, reserved
from n2v.imaging.stack import check_pixels
from n2v.io.formats import is_folder
from n2v.io.sources import SeriesChoice, mask_files
from n2v.io.writing import check_writable, output_dtype
from n2v.prediction.cluster import connected
from n2v.prediction.destination import is_of_this_release, record_in
from n2v.progress import Cancel, Progress, Reporting, listening
from n2v.results import FileResult, failed

WORST_FIRST = ("bad", "doubtful", "good")


class Outcome(NamedTuple):
    """What became of one image, with all that was found."""

    record: FileResult
    job: Job | None = None
    inspection: Inspection | None = None
    check: Check | None = None


def examine(job: Job, record: FileResult, model: Trained | None = None) -> Outcome:
    """Fill in the record with the image's noise and warnings, and with a verdict if it has an output."""
    inspection = inspect(job._observation)
    record = with_inspection(record, inspection)
    if record.output is None:
        return Outcome(record, job, inspection)
    check = job.check(model)
    return Outcome(replace(record, verdict=check.verdict, reasons=check.reasons), job, inspection, check)


def with_inspection(record: FileResult, inspection: Inspection) -> FileResult:
    """The record with the noise of an inspection, and with its warnings before any others."""
    warnings = [*(warning["message"] for warning in inspection.warnings), *record.warnings]
    return replace(record, noise=[noise.sigma for noise in inspection.noise], warnings=list(dict.fromkeys(warnings)))


class FileBatch:
    """Planning opens the images, but loads no pixels, needs no model and writes nothing."""

    def __init__(
        self, inputs: Inputs, outputs: Sequence[Path | None], partners: Sequence[object], options: dict[str, Any]
    ) -> None:
        self.inputs = inputs
        self.records = list(inputs.records)
        """What is known of each image so far, in the order of the inputs."""
        self.worst: Outcome | None = None
        """The first with the worst verdict. Few jobs are kept, so that a long batch does not fill the memory."""
        self.noisiest: Outcome | None = None
        """Of those with a verdict. Signals must be highest there to be kept, so its response holds for all."""
        self._options = Options(**options)
        self._waiting: dict[int, Job] = {}
        self._refused = [number for number, record in enumerate(self.records) if record.error is not None]
        for source, output, pair in zip(inputs.sources, outputs, partners, strict=True):
            folder = output and output.parents[len(source.subfolder.parts)]
            self.records[source.number] = replace(source.record, output=output, output_folder=folder)
            try:
                if isinstance(pair, N2VError):
                    raise pair
                self._waiting[source.number] = Job(source.image, output, pair=pair, **options)
                self._waiting[source.number]._is_judged = True
            except N2VError as error:
                self._refuse(source.number, error)

    @classmethod
    def to_denoise(
        cls,
        inputs: PathLike | Iterable[PathLike],
        out: PathLike,
        *,
        axes: str | None,
        series: SeriesChoice,
        recursive: bool,
        pair: object = None,
        **options: Any,
    ) -> FileBatch:
        """Give each image an output. ``options`` are those of its job."""
        paths = as_paths(inputs)
        if recursive:
            check_holds_only_results(Path(out), paths)
        others = [*mask_files(options.get("mask")), *partner_files(pair, recursive=recursive)]
        opened = open_inputs(paths, Path(out), axes=axes, series=series, recursive=recursive, others=others)
        is_list = not isinstance(inputs, str | os.PathLike)
        outputs = outputs_for(opened, out, dtype=options.get("dtype"), is_list=is_list)
        if options.get("resume") and Path(out) not in outputs:
            outputs = list(map(resumed_name, opened.sources, outputs))
        return cls(opened, outputs, _partners(opened, pair, recursive=recursive), options)

    @classmethod
    def to_examine(
        cls,
        paths: Sequence[Path],
        denoised: Path | None,
        *,
        axes: str | None,
        series: SeriesChoice,
        recursive: bool,
        pair: object = None,
        **options: Any,
    ) -> FileBatch:
        """Given the folder ``denoised``, pair each image with the result that a batch would have put there."""
        if denoised is not None and not is_folder(denoised):
            raise InputError(
                f"{denoised}: there are several images to check, so this must be the folder of their results"
            )
        others = [*mask_files(options.get("mask")), *partner_files(pair, recursive=recursive)]
        series = "all" if series is None else series
        opened = open_inputs(paths, denoised, axes=axes, series=series, recursive=recursive, others=others)
        partners = _partners(opened, pair, recursive=recursive)
        if denoised is None:
            return cls(opened, [None] * len(opened.sources), partners, options)
        results = existing_results(opened.sources, denoised)
        expected = in_folder(opened.sources, denoised, dtype=None)
        batch = cls(opened, [result or path for result, path in zip(results, expected, strict=True)], partners, options)
        found = set(results)
        batch._require(lambda job: _check_has_result(job, found))
        return batch

    @property
    def jobs(self) -> list[Job]:
        """Those that are neither refused nor done."""
        return list(self._waiting.values())

    @property
    def outputs(self) -> list[Path]:
        """Where their results go."""
        return [job._out for job in self.jobs if job._out is not None]

    def take_refused(self) -> list[FileResult]:
        """The records of the images that were refused since the last call, so that each is reported once."""
        refused, self._refused = self._refused, []
        return [self.records[number] for number in refused]

    def check_outputs(self, *, overwrite: bool) -> None:
        """Refuse the jobs whose output is taken or cannot hold the result. Raise if their folder cannot take them."""
        plane_folders = filter(is_folder, {record.input for record in self.records})
        taken = TakenPaths(self.inputs.protected, plane_folders)
        dtype = self._options.dtype
        self._require(lambda job: taken.claim(job._out))
        self._require(lambda job: check_output(job._out, overwrite=overwrite), OutputExistsError)
        self._require(lambda job: check_writable(job._out, job._image, output_dtype(dtype, job._image, job._out)))
        self._require(lambda job: job._bytes_on_disk)
        check_room([job for job in self.jobs if not job._out.exists()])

    def check_pixels(self) -> None:
        """Refuse the jobs that would waste a training. That reads the pixels too, but stops at the first bad file."""
        self._require(Job._check_result_type)
        if len(self.records) > 1:
            self._require(lambda job: check_pixels([job._observation.stack]))

    def examine(self, model: Trained | None = None) -> Iterator[Outcome]:
        """Inspect one image after another, and check its result if it has one."""
        for number, record in enumerate(self.records):
            if number not in self._waiting:
                yield Outcome(record)
                continue
            try:
                outcome = examine(self._waiting.pop(number), record, model)
            except N2VError as error:
                outcome = Outcome(failed(record, error))
            self._keep(number, outcome)
            yield outcome

    def predict(
        self,
        model: Trained,
        *,
        overwrite: bool,
        check: bool = True,
        scheduler: Any = None,
        progress: Reporting = None,
        on_result: Callable[[FileResult], object] | None = None,
        cancel: Cancel | None = None,
    ) -> list[FileResult]:
        """Report what is refused, then what is finished, then denoise the rest, as ``predict_files`` describes."""
        run = _Run(model=model, overwrite=overwrite, check=check, progress=progress, cancel=cancel)
        report = on_result or run.say_error
        self._require(lambda job: job._stack(model._predictors))
        finished = {number: job for number, job in self._waiting.items() if run.is_finished(job)}
        for number in finished:
            del self._waiting[number]
        self.check_outputs(overwrite=overwrite or self._options.resume)
        if self._options.resume:  # second, so that its advice to overwrite is never about an input
            self._require(run.check_is_no_foreign_file)

        for record in self.take_refused():
            report(record)
        if finished:
            run.say(f"Skipping {len(finished)} finished image(s).")
        if outdated := [job._out for job in self.jobs if job._out.exists() and run.resumes(job)]:
            run.say(f"Redoing {len(outdated)} result(s) of another release under their names, such as {outdated[0]}.")
        for number in list(finished):
            report(self._keep(number, run.outcome(finished.pop(number), self.records[number], is_finished=True)))
        with connected(scheduler) if scheduler is not None and self._waiting else nullcontext() as client:
            values = {number: math.prod(job._image.shape) for number, job in self._waiting.items()}
            for job in self.jobs:
                job._is_judged = check
            if client is None:
                say_forecast(self.jobs, progress, model._model)
            forecast = forecast_for(self.jobs, sum(job._expected.in_all for job in self.jobs))
            done, total = 0, sum(values.values())
            for number, own in values.items():
                report(self._keep(number, run.outcome(self._waiting.pop(number), self.records[number], client)))
                done += own
                if done < total and (words := forecast.after(done, left=total - done)):
                    run.say(words)
        return self.records

    def _require(self, check: Callable[[Job], object], refusal: type[N2VError] = N2VError) -> None:
        """Refuse the jobs for which ``check`` raises a ``refusal``. Any other error ends the batch."""
        for number, job in list(self._waiting.items()):
            try:
                check(job)
            except refusal as error:
                del self._waiting[number]
                self._refuse(number, error)

    def _refuse(self, number: int, error: N2VError) -> None:
        self.records[number] = failed(self.records[number], error)
        self._refused.append(number)

    def _keep(self, number: int, outcome: Outcome) -> FileResult:
        self.records[number] = outcome.record
        if outcome.check and (self.worst is None or _rank(outcome) < _rank(self.worst)):
            self.worst = outcome
        if outcome.check and (self.noisiest is None or _noise(outcome) > _noise(self.noisiest)):
            self.noisiest = outcome
        return outcome.record


def _partners(inputs: Inputs, pair: object, *, recursive: bool) -> list[object]:
    """For each image its second exposure, or the error that says why it has none."""
    if pair is None:
        return [None] * len(inputs.sources)
    found = pairing([source.image for source in inputs.sources], pair, "pair", recursive=recursive)
    found.warn_of_left_over()
    return found.sources


def _rank(outcome: Outcome) -> int:
    return WORST_FIRST.index(str(outcome.record.verdict))


def _noise(outcome: Outcome) -> float:
    return max(outcome.record.noise, default=0)


def _check_has_result(job: Job, results: set[Path | None]) -> None:
    if job._out not in results:
        raise MissingFileError(f"{job._image.name}: there is no result for it at {job._out}")


@dataclass(kw_only=True)
class _Run:
    """What one call of ``FileBatch.predict`` does with each job."""

    model: Trained
    overwrite: bool
    check: bool
    progress: Reporting
    cancel: Cancel | None

    def outcome(self, job: Job, record: FileResult, client: Any = None, *, is_finished: bool = False) -> Outcome:
        """Denoise one image, unless it is finished, and judge its output."""
        name = job._image.name
        if self.cancel is not None and self.cancel.is_set():
            raise CancelledError(f"{name}: cancelled")
        try:
            with noting_warnings() as noted:
                skipped = is_finished or not self._write(job, client)
            warnings = [str(notice).removeprefix(f"{name}: ") for notice in noted]
            done = replace(record, skipped=skipped, warnings=warnings)
            return examine(job, done, self.model) if self.check else Outcome(done)
        except (CancelledError, DeviceError):  # these are not the fault of one file
            raise
        except N2VError as error:
            return Outcome(failed(record, error))

    def _write(self, job: Job, client: Any) -> bool:
        """Whether the output was written. Another run may have been at it since the batch was planned."""
        with reserved(job._out):
            if self.is_finished(job):
                return False
            if job._out.exists() and not self._may_replace(job):
                raise FileError(f"{job._out}: another run has written it meanwhile, so it is left as it is")
            job.predict(self.model, scheduler=client, progress=self.progress, cancel=self.cancel)
        return True

    def is_finished(self, job: Job) -> bool:
        """Whether resuming skips the job. It redoes what another release made, so that no batch mixes two."""
        return self.resumes(job) and is_of_this_release(job._out)

    def resumes(self, job: Job) -> bool:
        """Whether resuming finds the job's result, from any release."""
        return job._options.resume and job._is_in_its_file(self.model._predictors)

    def _may_replace(self, job: Job) -> bool:
        return self.overwrite or self.resumes(job)

    def check_is_no_foreign_file(self, job: Job) -> None:
        """Raise if resuming would replace some other file than the job's result."""
        if not job._out.exists() or self._may_replace(job):
            return
        if record_in(job._out):
            cause = "was not made from this input by this model with these options"
        else:
            cause = "holds no record of how it was made, so it cannot be taken as finished"
        facts = f"{job._out}: exists, but {cause}"
        raise OutputExistsError(Notice("exists", facts, "Choose another name, or pass {}", "overwrite", True))

    def say(self, message: str) -> None:
        """Send a message to ``progress``."""
        with listening(self.progress) as listener:
            listener(Progress(stage="predict", message=message))

    def say_error(self, record: FileResult) -> None:
        """Say why an image failed, since a script that ignores the records must not fail in silence."""
        if record.error is not None:
            self.say(f"error: {record.error}")
