"""The process that runs TensorFlow. It ends when its input closes, so it cannot outlive napari."""

from __future__ import annotations

import _thread
import itertools
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any, NamedTuple, assert_never

import numpy as np

import n2v
from napari_n2v import messages, objects
from napari_n2v.messages import Line, Status

WARM_UP_SHAPE = (64, 64)  # of an image that is denoised at the start, so that all is imported for the first picture
TIDYING_SECONDS = 3  # that an interrupted job has to remove its unfinished files
BRIGHT_PERCENTILE = 99.9  # of a plane: a few cells of a field reach it, and a few stray pixels do not
TABLE_NAME = "summary"
STATUSES: dict[type, str] = {
    messages.Train: "Measuring the noise, and getting ready…",
    messages.ApplyToFolder: "Looking through the folder…",
    messages.Inspect: "Measuring the noise…",
    messages.Load: "Loading the model…",
    messages.Save: "Saving the model…",
    messages.Export: "Exporting and checking…",
    messages.SaveImage: "Saving the result…",
    messages.SaveTable: "Measuring…",
    messages.Report: "Writing the report…",
}


class _Denoising(NamedTuple):
    """A job, with what it was made of."""

    image: n2v.Image
    order: messages.Train | messages.Apply
    output: Path
    job: n2v.Job


class Worker:
    """Takes messages on one thread, and runs their orders on another."""

    def __init__(self, folder: Path, events: IO[bytes]) -> None:
        self._folder = folder
        self._events = events
        self._sending = threading.Lock()  # a warning may come from any thread
        self._orders: queue.SimpleQueue[messages.Order | messages.FirstPicture | None] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._cancel = threading.Event()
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
        self._take(messages.CancelJob())
        self._orders.put(None)
        _thread.interrupt_main()
        time.sleep(TIDYING_SECONDS)
        os._exit(0)

    def _take(self, message: messages.Order | messages.FirstPicture | messages.Control) -> None:
        match message:
            case messages.StopTraining():
                self._stop.set()
            case messages.CancelJob():
                self._cancel.set()
                self._stop.set()
            case messages.ViewMoved():
                self._view = message.view
            case _:
                if isinstance(message, messages.Train):
                    self._view = message.view
                self._stop.clear()
                self._cancel.clear()
                self._orders.put(message)

    def work(self) -> None:
        """Run the orders as they come."""
        while (order := self._orders.get()) is not None:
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
        # A crop may be empty where the image is not. What is wrong with the image itself is said in training.
        with suppress(n2v.N2VError), warnings.catch_warnings(action="ignore"):
            self._send(messages.NewPreview(_untrained_result(order.crop), order.region))

    def _run_and_report(self, order: messages.Order) -> None:
        try:
            self._run(order)
        except n2v.CancelledError:
            self._send(messages.CANCELLED)
        except n2v.N2VError as error:
            if isinstance(error, n2v.TrainingError) and isinstance(error.model, n2v.Denoiser):
                self._keep(error.model)
            self._send(Line("error", str(error)))
        except Exception as error:
            traceback.print_exc()
            self._send(Line("error", f"{type(error).__name__}: {error}"))

    def _run(self, order: messages.Order) -> None:
        if type(order) in STATUSES:
            self._send(Status(STATUSES[type(order)]))
        match order:
            case messages.Train():
                self._train(order)
            case messages.Apply():
                self._apply(order)
            case messages.ApplyToFolder():
                self._apply_to_folder(order)
            case messages.Inspect():
                self._send(Line("inspection", str(n2v.inspect(order.image, mask=order.mask))))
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
                n2v.write(order.path, order.image, dtype=order.dtype)
                self._send(Line("note", f"Wrote {order.image.name} to {order.path}"))
            case messages.SaveTable():
                rows = objects.table(order.noisy, order.denoised, order.marks, order.place, order.mask)
                n2v.write_table(order.path, rows)
                self._send(Line("note", f"Wrote {len(rows):,} row{'s' * (len(rows) > 1)} to {order.path}"))
            case messages.Report():
                model = n2v.load(order.model)
                found = n2v.check(order.noisy, order.denoised, mask=order.mask, pair=order.pair, model=model)
                found.save_report(order.path, model=model)
                self._send(Line("note", f"Wrote the report on {order.denoised.name} to {order.path}"))
            case _:
                assert_never(order)

    def _train(self, order: messages.Train) -> None:
        def preview() -> n2v.Image | None:
            if order.shown is None or not order.view:
                return None
            self._previewed = self._view
            return replace(order.shown, data=order.shown[self._previewed])

        folders = order.folders
        denoising = None if order.shown is None else self._denoising(order.shown, order)

        def source(image: n2v.Image | Path) -> n2v.Job | Path | None:
            """A layer keeps its own axes as a job, while the files of a folder get those of the controls."""
            if isinstance(image, Path):
                return image
            return denoising.job if denoising and image is order.shown else n2v.Job(image)

        has_folders = any(isinstance(image, Path) for image in (*order.images, *order.validation))
        start = n2v.load(order.model) if order.model else None
        model = n2v.train(
            [source(image) for image in order.images],
            validation=[source(image) for image in order.validation] or None,
            axes=folders.axes if has_folders else None,
            series=folders.series,
            recursive=folders.recursive,
            region=order.region,
            targets=order.targets,
            model=start,
            **order.training.keywords(),
            progress=self._send_progress,
            preview=preview,
            cancel=self._stop,
        )
        self._end_if_cancelled()
        self._keep(model)
        if denoising is not None:
            self._predict(denoising, model)

    def _end_if_cancelled(self) -> None:
        if self._cancel.is_set():
            raise n2v.CancelledError("cancelled")

    def _apply(self, order: messages.Apply) -> None:
        self._predict(self._denoising(order.image, order), n2v.load(order.model))

    def _denoising(self, image: n2v.Image, order: messages.Train | messages.Apply, dtype: Any = None) -> _Denoising:
        """The result goes to a file, since it may be larger than the memory."""
        output = self._new_file(".ome.tif" if dtype == "float64" else ".tif")
        job = n2v.Job(image, output, dtype=dtype, mask=order.mask, pair=order.pair, **asdict(order.prediction))
        return _Denoising(image, order, output, job)

    def _predict(self, denoising: _Denoising, model: n2v.Denoiser) -> None:
        image, order, output, job = denoising
        self._send(Status("Denoising…"))
        try:
            result = job.predict(model, progress=self._send_progress, cancel=self._cancel)
        except n2v.InputError as error:
            if error.notice.code != "offset":
                raise
            # float32 cannot hold the result. The error comes before any work, and names a type that can.
            image, order, output, job = self._denoising(image, order, error.notice.value)
            result = job.predict(model, progress=self._send_progress, cancel=self._cancel)
        self._send(Status("Checking the result…"))
        began = time.monotonic()
        found = job.check(model)
        judgement = messages.CheckSummary(found.verdict, found.headline, found.reasons, found.remedy, found.details)
        levels = _levels(image, result)
        self._end_if_cancelled()
        self._send(messages.ResultWritten(output, judgement, levels, time.monotonic() - began))
        self._send(Status("Testing how faint a signal may be…"))
        with suppress(n2v.InputError):  # too small for test signals
            self._send(Line("response", str(job.response(model))))

    def _apply_to_folder(self, order: messages.ApplyToFolder) -> None:
        results: list[n2v.FileResult] = []

        def take(result: n2v.FileResult) -> None:
            results.append(result)
            self._send(_row(result, order.folder))

        table = _free_file(order.output)
        try:
            with warnings.catch_warnings(action="ignore"):  # each is in its file's row
                results = n2v.load(order.model).predict_files(
                    order.folder,
                    order.output,
                    mask=order.mask,
                    **asdict(order.folders),
                    **asdict(order.prediction),
                    progress=lambda progress: None if progress.message else self._send_progress(progress),
                    on_result=take,
                    cancel=self._cancel,
                )
        finally:  # the results of a batch that is cancelled stay, and so do their verdicts
            if results:
                with _uninterrupted():
                    n2v.write_table(table, results)
        counts = Counter(_row(result, order.folder).outcome for result in results)
        written = sum(result.error is None for result in results)
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        kind = "note" if set(counts) == {"good"} else "warning"
        self._send(
            Line(kind, f"{outcomes}. Wrote {written} of {len(results)} images and {table.name} to {order.output}")
        )

    def _keep(self, model: n2v.Denoiser) -> None:
        path = self._new_file(".n2v")
        model.save(path)
        self._send(messages.ModelReady(path, _describe(model), bool(model.history), _settings(model)))

    def _new_file(self, suffix: str) -> Path:
        """A name that no earlier child has used in the folder."""
        return self._folder / f"{os.getpid()}-{next(self._file_numbers)}{suffix}"

    def _send_progress(self, progress: n2v.Progress) -> None:
        self._send(replace(progress, preview=None))
        if progress.preview is not None:
            self._send(messages.NewPreview(progress.preview, self._previewed))

    def _send(self, event: messages.Event) -> None:
        with self._sending:
            pickle.dump(event, self._events)
            self._events.flush()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """For what a cancelled job still has to write, just when napari gives up waiting for it."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _untrained_result(image: n2v.Image) -> np.ndarray:
    return np.asarray(n2v.denoise(image, time=0, device="cpu", progress=False))


def _levels(noisy: n2v.Image, result: n2v.Image) -> list[messages.Levels]:
    """For each channel."""
    levels = []
    for channel in range(noisy.sizes.get("C", 1)):
        before, after = (np.array([*_plane_levels(image, channel)] or [np.zeros(3)]) for image in (noisy, result))
        both = np.concatenate([before, after])
        levels.append(messages.Levels(float(both.min()), float(both.max()), float(after[:, 1].max())))
    return levels


def _plane_levels(image: n2v.Image, channel: int) -> Iterator[np.ndarray]:
    """The lowest value, a bright one and the highest, of one plane after another."""
    steps: dict[str, Any] = {"C": [channel]} | {axis: [slice(None)] for axis in image.axes.replace("C", "")[-2:]}
    for key in itertools.product(*(steps.get(axis, range(size)) for axis, size in image.sizes.items())):
        plane = np.asarray(image[key], np.float64)
        if (values := plane[np.isfinite(plane)]).size:
            yield np.percentile(values, [0, BRIGHT_PERCENTILE, 100])


def _free_file(folder: Path) -> Path:
    """For a batch's table, which replaces no earlier one."""
    names = (f"{TABLE_NAME} {number}.csv" if number > 1 else f"{TABLE_NAME}.csv" for number in itertools.count(1))
    return next(folder / name for name in names if not (folder / name).exists())


def _row(result: n2v.FileResult, folder: Path) -> messages.FileDone:
    name = str(result.input.relative_to(folder)) if folder in result.input.parents else result.input.name
    if result.series is not None:
        name += f" (series {result.series})"
    if result.error is None:
        return messages.FileDone(name, str(result.verdict), result.reasons[0], result)
    if isinstance(result.error, FileExistsError):
        return messages.FileDone(name, "skipped", "its result is there already")
    return messages.FileDone(name, "failed", str(result.error).removeprefix(f"{result.input}: "))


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
    """What it is for, and whatever is unusual about it."""
    settings = _settings(model)
    is_3d = "Z" in model.axes
    words = [{"ZYX": "for volumes", "X": "for lines"}.get(model.axes, "for single planes")]
    if settings.time_context != 0 and model.axes != "X":
        words = ["for movies of volumes" if is_3d else "for movies", *["causal"] * settings.causal]
    if model.channels > 1:
        words.append(f"{model.channels} channels")
    if model.method != "auto":
        words.append(f"method {model.method}")
    return ", ".join(words)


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
    signal.signal(signal.SIGINT, signal.default_int_handler)  # it is ignored if napari was started in the background
    with suppress(KeyboardInterrupt, BrokenPipeError):
        threading.Thread(target=worker.listen, args=(incoming,), daemon=True).start()
        with suppress(n2v.N2VError), warnings.catch_warnings(action="ignore"):
            _untrained_result(n2v.Image(np.random.default_rng(0).random(WARM_UP_SHAPE), "YX"))
        with n2v.Notice.spelt_by(messages.as_control):
            worker.work()
    os._exit(0)


if __name__ == "__main__":
    main()
