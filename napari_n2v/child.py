"""The process that runs TensorFlow. It ends as soon as its input closes, so it cannot outlive napari."""

from __future__ import annotations

import itertools
import os
import pickle
import queue
import sys
import threading
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any, NamedTuple, assert_never

import numpy as np

import n2v
from napari_n2v import messages
from napari_n2v.messages import Line, Status

WARM_UP_SHAPE = (64, 64)  # of an image that is denoised at the start, so that all is imported for the first picture


class _Denoising(NamedTuple):
    """A job, with what it was made of."""

    image: n2v.Image
    options: messages.PredictionOptions
    output: Path
    job: n2v.Job


class Worker:
    """Takes messages on one thread, and runs their orders on another."""

    def __init__(self, folder: Path, events: IO[bytes]) -> None:
        self._folder = folder
        self._events = events
        self._sending = threading.Lock()  # a warning may come from any thread
        self._orders: queue.SimpleQueue[messages.Order | messages.FirstPicture] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._view: messages.Region = ()
        self._previewed: messages.Region = ()
        self._file_numbers = itertools.count()

    def listen(self, pipe: IO[bytes]) -> None:
        """Take messages, and end the process when no more can come."""
        try:
            for message in messages.receive(pipe):
                self._take(message)
        except Exception:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def _take(self, message: messages.Order | messages.FirstPicture | messages.Control) -> None:
        match message:
            case messages.Stop():
                self._stop.set()
            case messages.ViewMoved():
                self._view = message.view
            case _:
                if isinstance(message, messages.Train):
                    self._view = message.view
                self._stop.clear()
                self._orders.put(message)

    def work(self) -> None:
        """Run the orders as they come, for ever."""
        while True:
            order = self._orders.get()
            if isinstance(order, messages.FirstPicture):
                self._first_picture(order)
                continue
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                warnings.simplefilter("always", n2v.N2VWarning)
                warnings.showwarning = lambda message, *_, **__: self._send(Line("warning", str(message)))
                self._run_and_report(order)
            self._send(messages.Done())

    def _first_picture(self, order: messages.FirstPicture) -> None:
        self._send(Status("Making a first picture…"))
        # A crop may be empty where the image is not. What is wrong with the image itself is said in training.
        with suppress(n2v.N2VError), warnings.catch_warnings(action="ignore"):
            self._send(messages.Preview(_untrained_result(order.crop), order.region))

    def _run_and_report(self, order: messages.Order) -> None:
        try:
            self._run(order)
        except n2v.CancelledError:
            self._send(Line("stopped", "Stopped."))
        except n2v.N2VError as error:
            if isinstance(error, n2v.TrainingError) and isinstance(error.model, n2v.Denoiser):
                self._keep(error.model)
            self._send(Line("error", str(error)))
        except Exception as error:
            traceback.print_exc()
            self._send(Line("error", f"{type(error).__name__}: {error}"))

    def _run(self, order: messages.Order) -> None:
        match order:
            case messages.Train():
                self._train(order)
            case messages.Apply():
                self._apply(order)
            case messages.ApplyToFolder():
                self._apply_to_folder(order)
            case messages.Inspect():
                self._send(Line("inspection", str(n2v.inspect(order.image))))
            case messages.Load():
                self._keep(n2v.load(order.path))
            case messages.Save():
                n2v.load(order.model).save(order.path)
                self._send(messages.ModelSaved(order.path))
                self._send(Line("note", f"Wrote {order.path}"))
            case messages.Export():
                n2v.load(order.model).export(order.path, smooth=order.smooth)
                self._send(Line("note", f"Wrote {order.path}"))
            case messages.SaveImage():
                n2v.write(order.path, order.image)
                self._send(Line("note", f"Wrote {order.image.name} to {order.path}"))
            case messages.Report():
                model = n2v.load(order.model)
                n2v.check(order.noisy, order.denoised, model=model).save_report(order.path, model=model)
                self._send(Line("note", f"Wrote the report on {order.denoised.name} to {order.path}"))
            case _:
                assert_never(order)

    def _train(self, order: messages.Train) -> None:
        def preview() -> n2v.Image | None:
            if order.shown is None:
                return None
            self._previewed = self._view
            return replace(order.shown, data=order.shown[self._previewed])

        folders = order.folders
        denoising = None if order.shown is None else self._denoising(order.shown, order.prediction)

        def source(image: n2v.Image | Path) -> n2v.Job | Path | None:
            """A layer keeps its own axes as a job, while the files of a folder get those of the controls."""
            if isinstance(image, Path):
                return image
            return denoising.job if denoising and image is order.shown else n2v.Job(image)

        has_folders = any(isinstance(image, Path) for image in (*order.images, *order.validation))
        start = n2v.load(order.model) if order.model else None
        self._send(Status("Measuring the noise, and setting up the training…"))
        model = n2v.train(
            [source(image) for image in order.images],
            validation=[source(image) for image in order.validation] or None,
            axes=folders.axes if has_folders else None,
            series=folders.series,
            recursive=folders.recursive,
            region=order.region,
            model=start,
            **order.training.keywords(),
            progress=self._send_progress,
            preview=preview,
            cancel=self._stop,
        )
        has_learnt = model.history != (start.history if start else [])
        if self._stop.is_set() and order.replaces_a_model and not has_learnt:
            raise n2v.CancelledError("stopped before the first step")
        path = self._keep(model)
        self._stop.clear()  # a stopped training still gives a result
        if denoising is not None:
            self._predict(denoising, model, path)

    def _apply(self, order: messages.Apply) -> None:
        self._predict(self._denoising(order.image, order.prediction), n2v.load(order.model), order.model)

    def _denoising(self, image: n2v.Image, options: messages.PredictionOptions, dtype: Any = None) -> _Denoising:
        """The result goes to a file, since it may be larger than the memory."""
        output = self._new_file(".ome.tif" if dtype == "float64" else ".tif")
        return _Denoising(image, options, output, n2v.Job(image, output, dtype=dtype, **asdict(options)))

    def _predict(self, denoising: _Denoising, model: n2v.Denoiser, model_path: Path) -> None:
        image, options, output, job = denoising
        self._send(Status("Denoising…"))
        try:
            job.predict(model, progress=self._send_progress, cancel=self._stop)
        except n2v.InputError as error:
            if error.notice.code != "offset":
                raise
            # float32 cannot hold the result. The error comes before any work, and names a type that can.
            image, options, output, job = self._denoising(image, options, error.notice.value)
            job.predict(model, progress=self._send_progress, cancel=self._stop)
        self._send(Status("Checking the result…"))
        found = job.check(model)
        self._send(messages.ResultWritten(output, model_path, found.verdict, found.reasons))
        self._send(Status("Measuring what happens to test signals…"))
        with suppress(n2v.InputError):  # too small for them
            self._send(Line("response", str(job.response(model))))

    def _apply_to_folder(self, order: messages.ApplyToFolder) -> None:
        with warnings.catch_warnings(action="ignore"):  # each is in its file's row
            results = n2v.load(order.model).predict_files(
                order.folder,
                order.output,
                **asdict(order.folders),
                **asdict(order.prediction),
                progress=lambda progress: None if progress.message else self._send_progress(progress),
                on_result=lambda result: self._send(_row(result, order.folder)),
                cancel=self._stop,
            )
        counts = Counter(_row(result, order.folder).outcome for result in results)
        written = sum(result.error is None for result in results)
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.items()).replace(
            "exists", "there already"
        )
        kind = "note" if set(counts) == {"good"} else "warning"
        self._send(Line(kind, f"Wrote {written} of {len(results)} image(s) to {order.output}: {outcomes}."))

    def _keep(self, model: n2v.Denoiser) -> Path:
        path = self._new_file(".n2v")
        model.save(path)
        self._send(messages.ModelReady(path, _describe(model), bool(model.history), _settings(model)))
        return path

    def _new_file(self, suffix: str) -> Path:
        """A name that no earlier child has used in the folder."""
        return self._folder / f"{os.getpid()}-{next(self._file_numbers)}{suffix}"

    def _send_progress(self, progress: n2v.Progress) -> None:
        self._send(replace(progress, preview=None))
        if progress.preview is not None:
            self._send(messages.Preview(progress.preview, self._previewed))

    def _send(self, event: messages.Event) -> None:
        with self._sending:
            pickle.dump(event, self._events)
            self._events.flush()


def _untrained_result(image: n2v.Image) -> np.ndarray:
    return np.asarray(n2v.denoise(image, time=0, device="cpu", progress=False))


def _row(result: n2v.FileResult, folder: Path) -> messages.FileDone:
    name = str(result.input.relative_to(folder)) if folder in result.input.parents else result.input.name
    if result.series is not None:
        name += f" (series {result.series})"
    if result.error is None:
        return messages.FileDone(name, str(result.verdict), "; ".join([*result.reasons, *result.warnings]))
    return messages.FileDone(
        name, "exists" if isinstance(result.error, FileExistsError) else "failed", str(result.error)
    )


def _settings(model: n2v.Denoiser) -> messages.ModelSettings:
    config = model.config
    return messages.ModelSettings(
        axes=model.axes,
        method=model.method,
        footprints=tuple(dict.fromkeys(model.footprint_names)),
        time_context=0 if config == n2v.Config() else config.time_context,  # a model of 0.3.x has no settings
        causal=bool(config.causal),
        corrects_flaws=config.hot_pixels or config.stripes,
    )


def _describe(model: n2v.Denoiser) -> str:
    channels = "1 channel" if model.channels == 1 else f"{model.channels} channels"
    settings = _settings(model)
    footprints = " and ".join(settings.footprints)
    movies = "" if settings.time_context == 0 else ", causal" if settings.causal else ", for movies"
    steps = f", {model.history[-1]['step']} steps" if model.history else ""
    return f"{len(model.axes)}D, {channels}{movies}, footprint {footprints}{steps}"


def _take_over_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Keep stdin and stdout from the libraries: they may print, and on Windows a pending read blocks their loading."""
    stdin = sys.stdin.fileno()
    stdout = sys.stdout.fileno()
    incoming = os.fdopen(os.dup(stdin), "rb")
    outgoing = os.fdopen(os.dup(stdout), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), stdin)
    os.dup2(os.open(os.devnull, os.O_WRONLY), stdout)
    return incoming, outgoing


def main() -> None:
    """Serve napari. The one argument is the folder for models and results."""
    incoming, outgoing = _take_over_pipes()
    worker = Worker(Path(sys.argv[1]), outgoing)
    threading.Thread(target=worker.listen, args=(incoming,), daemon=True).start()
    with suppress(n2v.N2VError), warnings.catch_warnings(action="ignore"):
        _untrained_result(n2v.Image(np.random.default_rng(0).random(WARM_UP_SHAPE), "YX"))
    with n2v.Notice.spelt_by(messages.as_control):
        worker.work()


if __name__ == "__main__":
    main()
