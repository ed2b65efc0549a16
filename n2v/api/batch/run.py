"""Working through a plan, so that one bad image does not stop the rest."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from n2v.api.batch.plan import Plan, Task
from n2v.api.batch.survey import examine
from n2v.errors import CancelledError, DeviceError, FileError, N2VError, OutputExistsError, noting_warnings
from n2v.files import reserved
from n2v.imaging.image import ChannelChoice, Image
from n2v.io.writing import output_dtype
from n2v.model.model import Model
from n2v.observing.corrected_stack import CorrectedStack
from n2v.observing.observation import observe
from n2v.prediction.cluster import connected
from n2v.prediction.destination import is_of_this_release, is_result_of, record_in
from n2v.prediction.suitability import fitting_stack
from n2v.progress import Cancel, Progress, Reporting, listening
from n2v.results import FileResult


@dataclass(kw_only=True)
class BatchRun:
    """One call of ``Denoiser.predict_files``, which describes the options."""

    plan: Plan
    model: Model
    predict: Callable[..., Image]
    """The ``Denoiser.predict`` of that model."""
    mask: Any
    only_channels: ChannelChoice
    overwrite: bool
    resume: bool
    check: bool
    memory: int | None
    tta: bool
    device: str | None
    scheduler: Any
    progress: Reporting
    on_result: Callable[[FileResult], object] | None
    cancel: Cancel | None

    def run(self) -> list[FileResult]:
        """Report what is refused, then what is finished, then denoise the rest."""
        plan = self.plan
        plan.require(self._stack)
        finished = self._set_finished_aside() if self.resume else []
        plan.check_outputs(overwrite=self.overwrite or self.resume)  # resuming has refused what it may not replace

        results = [self._reported(result) for result in plan.refused]
        if finished:
            self._say(f"Skipping {len(finished)} finished image(s).")
        for task in finished:
            results.append(self._reported(self._outcome(task, skipped=True)))

        needs_cluster = self.scheduler is not None and plan.tasks
        with connected(self.scheduler) if needs_cluster else nullcontext() as client:
            for task in plan.tasks:
                results.append(self._reported(self._outcome(task, client=client)))

        return plan.in_order(results)

    def _stack(self, task: Task) -> CorrectedStack:
        return fitting_stack(self.model, observe(task.image, mask=self.mask), only_channels=self.only_channels)

    def _outcome(self, task: Task, *, skipped: bool = False, client: Any = None) -> FileResult:
        """Denoise one image, unless it is skipped, and judge its output."""
        if self.cancel is not None and self.cancel.is_set():
            raise CancelledError(f"{task.image.name}: cancelled")
        try:
            with noting_warnings() as noted:
                if not skipped:
                    skipped = not self._write(task, client)
            warnings = [str(notice).removeprefix(f"{task.image.name}: ") for notice in noted]
            result = replace(task.result(), skipped=skipped, warnings=warnings)
            return examine(task.image, result, self.mask).result if self.check else result
        except (CancelledError, DeviceError):  # these are not the fault of one file
            raise
        except N2VError as error:
            return task.failure(error)

    def _write(self, task: Task, client: Any) -> bool:
        """Whether the output was written. Another run may have been at it since the plan was checked."""
        with reserved(task.output):
            if self.resume and self._is_finished(task):
                return False
            if task.output.exists() and not self._may_replace(task):
                raise FileError(f"{task.output}: another run has written it meanwhile, so it is left as it is")
            self._denoise(task, client)
        return True

    def _denoise(self, task: Task, client: Any) -> None:
        self.predict(
            task.image,
            mask=self.mask,
            only_channels=self.only_channels,
            out=task.output,
            dtype=self.plan.dtype,
            resume=self.resume,
            memory=self.memory,
            tta=self.tta,
            device=self.device,
            scheduler=client,
            progress=self.progress,
            cancel=self.cancel,
        )

    def _set_finished_aside(self) -> list[Task]:
        """Take the finished tasks out of the plan, and refuse those whose output is some other file."""
        finished = []
        unfinished = []
        for task in self.plan.tasks:
            if self._is_finished(task):
                finished.append(task)
            else:
                unfinished.append(task)
        self.plan.tasks = unfinished
        self.plan.require(lambda task: None if self._may_replace(task) else _refuse_foreign_output(task))
        return finished

    def _is_finished(self, task: Task) -> bool:
        return self._is_result(task) and is_of_this_release(task.output)

    def _may_replace(self, task: Task) -> bool:
        """Resuming redoes what another release made, so that no batch mixes two."""
        return self.overwrite or (self.resume and self._is_result(task))

    def _is_result(self, task: Task) -> bool:
        """Whether this model made the output, from this input, with these options."""
        stack = self._stack(task)
        dtype = output_dtype(self.plan.dtype, stack.image, task.output)
        return is_result_of(task.output, self.model, stack, tta=self.tta, dtype=dtype)

    def _reported(self, result: FileResult) -> FileResult:
        if self.on_result is not None:
            self.on_result(result)
        elif result.error is not None:  # a script that ignores the records must not fail in silence
            self._say(f"error: {result.error}")
        return result

    def _say(self, message: str) -> None:
        with listening(self.progress) as listener:
            listener(Progress(stage="predict", message=message))


def _refuse_foreign_output(task: Task) -> None:
    if not task.output.exists():
        return
    if record_in(task.output):
        cause = "was not made from this input by this model with these options"
    else:
        cause = "holds no record of how it was made, so it cannot be taken as finished"
    raise OutputExistsError(f"{task.output}: exists, but {cause}. Choose another name, or pass --overwrite")
