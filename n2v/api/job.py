"""The job behind every front end: one image, from its opening to the verdict on its result."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from n2v.api.checking import Check, Trained, checked
from n2v.api.partners import observed_with
from n2v.errors import InputError, warn
from n2v.files import check_output, working_names
from n2v.imaging.image import ChannelChoice
from n2v.imaging.metadata import ResultRecord
from n2v.io.formats import saver_for
from n2v.io.open_files import keeping_files_open
from n2v.io.sources import announce
from n2v.io.storage import pixel_files_of, pixel_state, unchanged
from n2v.io.writing import output_dtype
from n2v.model.keeping import as_applied
from n2v.model.model import Model
from n2v.observing.corrected_stack import CorrectedStack
from n2v.observing.flaws import Tally
from n2v.prediction.channels import passes_over
from n2v.prediction.cluster import Cluster, connected
from n2v.prediction.dask_arrays import is_dask, lazy_prediction
from n2v.prediction.destination import destination, is_result_of, record_in, result_record
from n2v.prediction.forecast import JUDGING, READING, SLOWEST_PACE, Pace, Work, bytes_on_disk, work_of_a_pixel
from n2v.prediction.predictor import Predictors, Runner, finds_gpu, tta_symmetries
from n2v.prediction.streaming import layout_for, predict_frames, stream
from n2v.prediction.suitability import fitting_stack, told_its_noise, warn_if_single_planes, warn_if_unsuited
from n2v.prediction.tiles import plan_layout
from n2v.progress import LONG_JOB, Cancel, Forecast, Progress, Reporting, listening
from n2v.quantities import byte_count
from n2v.trust.response import MOST_MULTIPLICATIONS, Response, measure_response

SPOT_SIGMA = 1.2  # pixels: a point of light, as a microscope usually samples it
SPOT_SIGMAS = (0.5, 5)  # from one that is a hot pixel to one that hardly fits the parts that are tested
LUCKY_SIZE = 0.75  # of what a compressed result is expected to take


@dataclass(kw_only=True)
class Options:
    """How an image is denoised. ``Denoiser.predict`` describes each.

    A new option is a field here, and a parameter of the same name in each call or command that offers it.
    """

    mask: Any = None
    only_channels: ChannelChoice = None
    memory: Any = None
    """In bytes, once it has been parsed."""
    smooth: bool = False
    tta: bool = False
    device: str | None = None
    dtype: DTypeLike | None = None
    resume: bool = False

    def __post_init__(self) -> None:
        if self.memory is not None:
            self.memory = byte_count(self.memory)


def options_for(callee: Callable[..., object], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a function's ``locals()`` that ``callee`` takes as keywords, so that no layer lists them again."""
    parameters = inspect.signature(callee).parameters.values()
    keywords = {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
    return {name: value for name, value in arguments.items() if name in keywords}


class _Expected(NamedTuple):
    """Seconds, if they have been forecast."""

    denoising: float = 0
    in_all: float = 0


class Job:
    """One image to train on, denoise and judge. What is found out about it serves all those steps.

    ``train`` takes a job in the place of an image. If the pixels change between two steps, the image is looked at anew.

    Parameters
    ----------
    image : array, path or Image
        The noisy image.
    out, axes, series
        As ``Denoiser.predict`` takes them.
    pair : array, path or Image, optional
        A second exposure of the same field. ``train`` then learns from the two, and ``predict`` denoises their mean,
        with any model. ``check`` gives the true gain of a result in `out` that was made without it.
    **options
        Its ``mask``, ``only_channels``, ``memory``, ``smooth``, ``tta``, ``device``, ``dtype`` and ``resume``.

    Examples
    --------
    >>> import n2v
    >>> job = n2v.Job(n2v.sample(), "denoised.tif", dtype="same")
    >>> model = n2v.train(job, time=0, progress=False)
    >>> job.predict(model, progress=False).shape
    (384, 384)
    >>> job.check(model).verdict
    'good'
    >>> print(job.response(model))  # doctest: +ELLIPSIS
    Spots more than ... counts above their background keep 90% of their intensity; measure dimmer ones ...
    """

    def __init__(
        self,
        image: Any,
        out: Any = None,
        *,
        axes: str | None = None,
        series: int | None = None,
        pair: Any = None,
        **options: Any,
    ) -> None:
        self._options = Options(**options)
        self._observation = observed_with(pair, image, axes=axes, series=series, mask=self._options.mask)
        self._image = self._observation.image
        self._states = self._pixel_states()
        self._has_begun = False
        self._out = out
        self._result = out
        self._has_predicted = False
        self._is_of_both: bool | None = None
        """Whether the result that was checked is of the image and its pair. The response is then for the same."""
        self._is_announced = False
        """Whether the user has been told what was assumed about the image."""
        self._is_judged = False
        """Whether a verdict is known to follow."""
        self._expected = _Expected()

    @keeping_files_open()
    def predict(
        self, model: Trained, *, scheduler: Any = None, progress: Reporting = None, cancel: Cancel | None = None
    ) -> Any:
        """Denoise the image.

        Parameters
        ----------
        model : Denoiser
            The model to apply.
        scheduler, progress, cancel
            As ``Denoiser.predict`` takes them.

        Returns
        -------
        numpy.ndarray, Image or dask.array.Array
            What ``Denoiser.predict`` returns.

        Examples
        --------
        >>> import n2v
        >>> job = n2v.Job(n2v.sample())
        >>> job.predict(n2v.train(job, time=0, progress=False), progress=False).dtype.name
        'float32'
        """
        self._refresh()
        result = self._denoised(model._predictors, scheduler, progress, cancel)
        if self._out is None:
            self._result = result
        self._has_predicted = self._is_of_both = True
        return result

    def check(self, model: Trained | None = None) -> Check:
        """Judge the result of ``predict``, or the one that is in `out` already.

        Parameters
        ----------
        model : Denoiser, optional
            The model that made it, as ``n2v.check`` takes it.

        Returns
        -------
        Check
            The verdict.

        Examples
        --------
        >>> import n2v
        >>> n2v.write("truth.tif", n2v.sample(noisy=False))
        >>> n2v.Job(n2v.sample(), "truth.tif").check().verdict
        'good'
        """
        if self._result is None:
            raise InputError(f"{self._image.name}: there is no result to check yet")
        self._refresh()
        found = checked(
            self._observation, self._result, model, is_of_both=self._has_predicted, memory=self._options.memory
        )
        self._is_of_both = found._observation.is_averaged
        return found

    @keeping_files_open()
    def response(self, model: Trained, *, sigma: float = SPOT_SIGMA) -> Response:
        """Measure what a model does to spots and transients in the image.

        Parameters
        ----------
        model : Denoiser
            The model to test.
        sigma : float, default 1.2
            As ``Denoiser.response`` takes it.

        Returns
        -------
        Response
            For each brightness, the share of a signal that is kept.

        Examples
        --------
        >>> import n2v
        >>> job = n2v.Job(n2v.sample())
        >>> "keep 90%" in str(job.response(n2v.train(job, time=0, progress=False)))
        True
        """
        if not (isinstance(sigma, Real) and SPOT_SIGMAS[0] <= sigma <= SPOT_SIGMAS[1]):
            raise InputError(f"sigma must be from {SPOT_SIGMAS[0]} to {SPOT_SIGMAS[1]} pixels, got {sigma!r}")
        self._refresh()
        observation = self._observation.seen_as(is_averaged=self._is_of_both)
        stack = fitting_stack(model._model, observation, only_channels=self._options.only_channels)
        multiplications = model._model.graph.multiplications
        # Not one of the model's own predictors: after a large job, TensorFlow would build a graph for these parts.
        pixels = int(MOST_MULTIPLICATIONS / multiplications)
        told = told_its_noise(model._model, observation, stack)
        runner = Predictors(told).for_job(self._options.device, pixels, smooth=self._options.smooth)
        return measure_response(stack, partial(predict_frames, runner), multiplications, sigma)

    def _pixel_states(self) -> list[object]:
        mask = self._observation.mask
        return [pixel_state(image) for image in (*self._observation.images, *([mask.source] if mask else []))]

    def _refresh(self) -> None:
        """Forget all that was found out, and read, if the image, its partner or its mask may have changed since."""
        states = self._pixel_states()
        if states != self._states or (self._has_begun and None in states):
            self._observation = self._observation.anew()
        self._states = states
        self._has_begun = True

    def _stack(self, predictors: Predictors) -> CorrectedStack:
        """The image as the model reads it. Raises if it does not suit the model."""
        return fitting_stack(predictors.model, self._observation, only_channels=self._options.only_channels)

    def _check_result_type(self) -> None:
        """Raise now what would otherwise be raised after the training."""
        self._observation.stack.check_result_type(output_dtype(self._options.dtype, self._image, self._out))

    @cached_property
    def _bytes_on_disk(self) -> int:
        if not isinstance(self._out, str | os.PathLike):
            return 0
        path = Path(self._out)
        return bytes_on_disk(self._observation.stack, path, output_dtype(self._options.dtype, self._image, path))

    @property
    def _is_half_done(self) -> bool:
        """Whether it takes up a Zarr that an interrupted run has left."""
        return self._options.resume and self._bytes_on_disk > 0 and working_names(Path(self._out))[0].exists()

    def _work(self, stored: Model, *, is_judged: bool) -> Work:
        options = self._options
        model = as_applied(stored, smooth=options.smooth)
        stack = fitting_stack(model, self._observation, only_channels=options.only_channels)
        first = passes_over(stored, stack, options.memory, smooth=options.smooth, tta=options.tta)[0]
        applied = as_applied(first.model, smooth=options.smooth)
        tiling = plan_layout(applied, first.stack, options.memory, in_slabs=not options.tta).tiling
        views = len(tta_symmetries(model)) if options.tta else 1
        return Work.of(model.graph, stack, tiling, views, is_judged=is_judged)

    def _is_in_its_file(self, predictors: Predictors) -> bool:
        """Whether `out` holds what some release made of this image, with this model and these options."""
        dtype = output_dtype(self._options.dtype, self._image, self._out)
        stack = self._stack(predictors)
        wanted = self._record(predictors.model, stack, dtype)
        has_same_pair = record_in(self._out).get("pair") == wanted.get("pair")
        return has_same_pair and is_result_of(self._out, predictors.model, stack, wanted)

    def _record(self, model: Model, stack: CorrectedStack, dtype: np.dtype) -> ResultRecord:
        record = result_record(model, stack, smooth=self._options.smooth, tta=self._options.tta, dtype=dtype)
        if model.partners:
            record["settings"]["partners"] = model.partners
        if partner := self._observation.partner:
            record["pair"] = partner.digest
        return record

    def _denoised(self, predictors: Predictors, scheduler: Any, progress: Reporting, cancel: Cancel | None) -> Any:
        options = self._options
        model = as_applied(predictors.model, smooth=options.smooth)
        stack = self._stack(predictors)
        partners = self._observation.images[1:]
        is_lazy = is_dask(stack.image.data) and self._out is None and options.dtype is None and scheduler is None
        is_lazy = is_lazy and not partners
        if self._out is not None:
            for partner in partners:  # which raises if the output would harm it
                destination(
                    self._out, replace(stack.image, data=partner.data), options.dtype, options.resume, [partner]
                )
        masks = [mask.source for mask in stack.masks]
        target = None if is_lazy else destination(self._out, stack.image, options.dtype, options.resume, masks)
        if not self._is_announced:
            announce([stack.image])
        warn_if_single_planes(model, stack)
        if target is None:
            return lazy_prediction(predictors.model, stack, **options_for(lazy_prediction, vars(options)))

        stack.check_result_type(target.dtype)
        check_room([self])
        if scheduler is None:
            say_forecast([self], progress, predictors.model)
        warn_if_unsuited(model, self._observation, stack)
        told = told_its_noise(predictors.model, self._observation, stack)
        passes = passes_over(told, stack, options.memory, smooth=options.smooth, tta=options.tta)
        pixels = stack.pixels * (len(tta_symmetries(model)) if options.tta else 1)
        with ExitStack() as closing:
            client = None if scheduler is None else closing.enter_context(connected(scheduler))

            def runner_for(own: Model, pixels: int = 0) -> Runner:
                if client is None:
                    return predictors.for_job(options.device, pixels, smooth=options.smooth, told=own)
                return Cluster(client, as_applied(own, smooth=options.smooth), options.device)

            # Filters for waves widen a channel's overlap, and all passes must have the same tiles.
            widest = max(passes, key=lambda own: as_applied(own.model, smooth=options.smooth).graph.halo)
            runner = runner_for(widest.model, pixels)
            layout = layout_for(runner, widest.stack, options.memory, tta=options.tta)
            record = self._record(predictors.model, stack, target.dtype)
            writer = closing.enter_context(target.open(layout.block_shape(widest.stack), record))
            for partner in partners:
                closing.enter_context(unchanged(pixel_files_of(partner), partner.name))
            listener = closing.enter_context(listening(progress))
            forecast = forecast_for([self], self._expected.denoising)
            self._expected = _Expected()
            denoise = partial(stream, tta=options.tta, listener=listener, cancel=cancel, forecast=forecast)
            reach = runner.model.graph.halo
            for index, own in enumerate(passes):
                runner = runner_for(own.model) if len(passes) > 1 else runner
                denoise(runner, own.stack, writer, layout, passes=(index, len(passes)), reach=reach)
            tally = Tally.total(own.stack.tally for own in passes)
            if tally.padding:
                message = f"{stack.image.name}: {tally.padding_in_words}, which stays as it is."
                listener(Progress(stage="predict", fraction=1.0, message=message))
        for change in tally.changes():
            warn(change.about(stack.image.name))
        return target.result()


def check_room(jobs: Sequence[Job]) -> None:
    """Raise if the disk cannot hold the results, even if they compress somewhat better than expected."""
    if new := [job for job in jobs if job._bytes_on_disk and not job._is_half_done]:
        sizes = [job._bytes_on_disk * (LUCKY_SIZE if saver_for(Path(job._out)).compresses else 1) for job in new]
        check_output(Path(new[0]._out), overwrite=True, size=int(sum(sizes)))


def forecast_for(jobs: Sequence[Job], expected: float = 0) -> Forecast:
    """Its clock starts now."""
    subject = f"{jobs[0]._image.name}: denoising" if len(jobs) == 1 else f"Denoising these {len(jobs)} images"
    return Forecast(subject, sum(job._bytes_on_disk for job in jobs), expected)


def say_forecast(jobs: Sequence[Job], progress: Reporting, stored: Model, training: float | None = None) -> None:
    """Say once what long jobs on a CPU will take. ``training`` is the seconds of one that comes first, if known.

    On a GPU, and for a job that is half done, only the pace of the work itself can tell.
    """
    if progress is False or not jobs or any(job._expected.in_all or job._is_half_done for job in jobs):
        return
    options = jobs[0]._options
    model = as_applied(stored, smooth=options.smooth)
    values = sum(math.prod(job._image.shape) for job in jobs)
    views = len(tta_symmetries(model)) if options.tta else 1
    most = values * (views * work_of_a_pixel(model.graph) / model.graph.channels + READING + JUDGING[0])
    if most * SLOWEST_PACE + (training or 0) < LONG_JOB or finds_gpu(stored, options.device, views * values):
        return
    pace = Pace.of(model)
    for job in jobs:
        job._expected = _Expected(
            *(pace.seconds_for(job._work(stored, is_judged=own)) for own in (False, job._is_judged))
        )
    seconds = sum(job._expected.in_all for job in jobs)
    if seconds + (training or 0) >= LONG_JOB:
        words = forecast_for(jobs).in_words(seconds, "" if training is None else " after the training")
        with listening(progress) as listener:
            listener(Progress(stage="predict" if training is None else "train", message=words))
