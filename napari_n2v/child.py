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
from dataclasses import replace
from pathlib import Path
from typing import IO, assert_never

import n2v
from napari_n2v import messages
from napari_n2v.messages import Notice

NICENESS = 10  # the default of the nice command. Training takes every core, and napari must stay responsive
SIDE_FILES = ("", ".db", ".ini", ".txt", ".json", ".xml", ".csv", ".log", ".md", ".html", ".index", ".n2v")


class Worker:
    """Takes messages on one thread, and runs their jobs on another."""

    def __init__(self, folder: Path, events: IO[bytes]) -> None:
        self._folder = folder
        self._events = events
        self._sending = threading.Lock()  # a warning may come from any thread
        self._jobs: queue.SimpleQueue[messages.Job] = queue.SimpleQueue()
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

    def _take(self, message: messages.Job | messages.Control) -> None:
        match message:
            case messages.Stop():
                self._stop.set()
            case messages.ViewMoved():
                self._view = message.view
            case _:
                if isinstance(message, messages.Train):
                    self._view = message.view
                self._stop.clear()
                self._jobs.put(message)

    def work(self) -> None:
        """Run the jobs as they come, for ever."""
        while True:
            job = self._jobs.get()
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                warnings.simplefilter("always", n2v.N2VWarning)
                warnings.showwarning = lambda message, *_, **__: self._send(Notice("warning", str(message)))
                self._run_and_report(job)
            self._send(messages.Done())

    def _run_and_report(self, job: messages.Job) -> None:
        try:
            self._run(job)
        except n2v.CancelledError:
            self._send(Notice("note", "Stopped."))
        except n2v.N2VError as error:
            if isinstance(error, n2v.TrainingError) and isinstance(error.model, n2v.Denoiser):
                self._keep(error.model)
            self._send(Notice("error", str(error)))
        except Exception as error:
            traceback.print_exc()
            self._send(Notice("error", f"{type(error).__name__}: {error}"))

    def _run(self, job: messages.Job) -> None:
        match job:
            case messages.Train():
                self._train(job)
            case messages.Apply():
                self._predict(n2v.load(job.model), job.image, job.prediction)
            case messages.ApplyToFolder():
                self._apply_to_folder(job)
            case messages.Load():
                self._keep(n2v.load(job.path))
                self._send(Notice("note", f"Loaded {job.path}"))
            case messages.Save():
                n2v.load(job.model).save(job.path)
                self._send(Notice("note", f"Wrote {job.path}"))
            case messages.Export():
                n2v.load(job.model).export(job.path)
                self._send(Notice("note", f"Wrote {job.path}"))
            case _:
                assert_never(job)

    def _train(self, job: messages.Train) -> None:
        def preview() -> n2v.Image | None:
            if job.shown is None:
                return None
            self._previewed = self._view
            return replace(job.shown, data=job.shown[self._previewed])

        options = job.training
        model = n2v.train(
            _with_folder_axes(job.images, job.folder_axes),
            validation=_with_folder_axes(job.validation, job.folder_axes) or None,
            model=n2v.load(job.model) if job.model else None,
            time=options.time,
            steps=options.steps,
            seed=options.seed,
            method=options.method,
            footprint=options.footprint,
            device=options.device,
            config=n2v.Config(time_context=options.time_context),
            progress=self._send_progress,
            preview=preview,
            cancel=self._stop,
        )
        self._keep(model)
        self._stop.clear()  # a stopped training still gives a result
        if job.shown is not None:
            self._predict(model, job.shown, job.prediction)

    def _predict(self, model: n2v.Denoiser, image: n2v.Image, options: messages.PredictionOptions) -> None:
        path = self._new_file(".tif")
        result = model.predict(
            image, out=path, tta=options.tta, device=options.device, progress=self._send_progress, cancel=self._stop
        )
        found = n2v.check(image, result)
        self._send(messages.ResultWritten(path, found.verdict, found.reasons))

    def _apply_to_folder(self, job: messages.ApplyToFolder) -> None:
        results = n2v.load(job.model).predict_files(
            job.folder,
            job.output,
            axes=job.axes,
            check=False,
            tta=job.prediction.tta,
            device=job.prediction.device,
            progress=self._send_progress,
            on_result=self._warn_of_failure,
            cancel=self._stop,
        )
        written = [result for result in results if result.error is None]
        self._send(Notice("note", f"Wrote {len(written)} image(s) to {job.output}"))

    def _warn_of_failure(self, result: n2v.FileResult) -> None:
        if isinstance(result.error, FileExistsError):  # its own message names a flag of the command
            self._send(Notice("warning", f"{result.output}: already exists, and was left as it is"))
        elif result.error is not None:
            self._send(Notice("warning", str(result.error)))

    def _keep(self, model: n2v.Denoiser) -> None:
        path = self._new_file(".n2v")
        model.save(path)
        self._send(messages.ModelReady(path, _describe(model)))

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


def _describe(model: n2v.Denoiser) -> str:
    channels = "1 channel" if model.channels == 1 else f"{model.channels} channels"
    footprints = " and ".join(dict.fromkeys(model.footprint_names))
    return f"{len(model.axes)}D, {channels}, footprint {footprints}"


def _with_folder_axes(sources: list[n2v.Image | Path], axes: str | None) -> list[n2v.Image | Path]:
    """Give ``axes`` to the folders' files alone. ``n2v.train(axes=)`` would relabel the layers too."""
    if axes is None:
        return sources
    opened: list[n2v.Image | Path] = []
    for source in sources:
        if isinstance(source, Path):
            opened += [n2v.read(file, axes=axes) for file in sorted(source.iterdir()) if not _is_side_file(file)]
        else:
            opened.append(source)
    return opened


def _is_side_file(file: Path) -> bool:
    return file.name.startswith(".") or file.suffix.lower() in SIDE_FILES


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
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    incoming, outgoing = _take_over_pipes()
    worker = Worker(Path(sys.argv[1]), outgoing)
    threading.Thread(target=worker.listen, args=(incoming,), daemon=True).start()
    worker.work()


if __name__ == "__main__":
    main()
