"""napari's end of the child process. Whatever could take time happens on threads; events come out of a queue."""

from __future__ import annotations

import atexit
import io
import pickle
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

import n2v
from napari_n2v import messages
from napari_n2v.to_layers import lazy

LAZY_ABOVE_BYTES = 512 * 2**20  # a larger result stays on disk. A choice, to leave a laptop its memory
GRACE_SECONDS = 0.4  # for the child to end a job by itself, which spares the next one a new child
INPUT_PREFIX = "input-"
_DESCRIPTION = ("axes", "scale", "channel_names", "name", "alpha", "metadata")


class Child:
    """The child process. A job starts it again after it has died."""

    arguments: tuple[str, ...] = ("-m", "napari_n2v.child")

    def __init__(self) -> None:
        self.events: queue.SimpleQueue[messages.Event] = queue.SimpleQueue()
        self.process: subprocess.Popen[bytes] | None = None
        self._folder: Path | None = None
        self._lock = threading.RLock()
        self._writing = threading.Lock()
        self._job: messages.Order | None = None
        self._cancelled: messages.Order | None = None

    @property
    def folder(self) -> Path:
        """For models and results. Layers may read from it until napari ends."""
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="n2v-"))
            atexit.register(shutil.rmtree, self._folder, ignore_errors=True)
            atexit.register(self.close)
        return self._folder

    def start(self) -> None:
        """Start it ahead of the first job, so that it has imported what the first picture needs."""
        with self._lock:
            if self.process is None or self.process.poll() is not None:
                command = [sys.executable, *self.arguments, str(self.folder)]
                self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                threading.Thread(target=self._listen, args=(self.process,), daemon=True).start()

    def submit(self, job: messages.Order) -> None:
        """Start a job, and return at once. Its last event is ``Done``."""
        self._job = job
        threading.Thread(target=self._hand_over, args=(job, self.folder), daemon=True).start()

    def send(self, control: messages.Control) -> None:
        """Steer the job that is running."""
        self._write(self.process, pickle.dumps(control))

    def cancel(self) -> None:
        """End the job within a second, whatever it is doing."""
        if (job := self._job) is not None and job is not self._cancelled:
            self._cancelled = job
            timer = threading.Timer(GRACE_SECONDS, self._abandon, [job])
            timer.daemon = True
            timer.start()
            self.send(messages.CancelJob())

    def _abandon(self, job: messages.Order) -> None:
        """Go on with a new child. The old one removes its unfinished files when its input closes, and ends."""
        with self._lock:
            if self._job is not job:
                return
            process, self.process = self.process, None
            self.events.put(messages.CANCELLED)
            self._finish()
            self.start()
        if process is not None and process.stdin is not None:
            with suppress(OSError):
                process.stdin.close()

    def close(self) -> None:
        """End the child, and the job with it."""
        with self._lock:
            process = self.process
            self.process = None
            if process is not None:
                process.kill()
            if self._job is not None:
                self._finish()

    def _is_wanted(self, job: messages.Order) -> bool:
        return self._job is job and self._cancelled is not job

    def _hand_over(self, job: messages.Order, folder: Path) -> None:
        def report(status: messages.Status) -> None:
            with self._lock:
                if not self._is_wanted(job):
                    raise n2v.CancelledError("cancelled")
                self.events.put(status)

        try:
            if isinstance(job, messages.Train) and job.shown and job.view and job.starts_trained:
                crop = n2v.Image(job.shown[job.view], job.shown.axes, alpha=job.shown.alpha)
                self._deliver(job, pickle.dumps(messages.FirstPicture(crop, job.view)))
            pickled = io.BytesIO()
            _ImagesAsFiles(pickled, folder, report).dump(job)
            report(messages.Status("Starting…"))
            self._deliver(job, pickled.getvalue())
        except Exception as error:  # a lazy layer can fail in any way
            with self._lock:
                if self._is_wanted(job):  # else it is ended elsewhere, and the next may have begun
                    self._fail(str(error))

    def _deliver(self, job: messages.Order, message: bytes) -> None:
        with self._lock:
            if not self._is_wanted(job):
                return
            self.start()
            process = self.process
        self._write(process, message)

    def _write(self, process: subprocess.Popen[bytes] | None, message: bytes) -> None:
        with self._writing, suppress(OSError, ValueError):  # a dead child is reported by the listener
            if process is not None and process.stdin is not None:
                process.stdin.write(message)
                process.stdin.flush()

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout is not None
        with suppress(OSError, ValueError), process:
            for event in messages.receive(process.stdout):
                loaded = _load(event) if isinstance(event, messages.ResultWritten) else event
                with self._lock:
                    if process is not self.process:  # it was abandoned
                        continue
                    if isinstance(event, messages.Done):
                        self._finish()
                    else:
                        self.events.put(loaded)
        with self._lock:
            if process is self.process and self._job is not None:
                self._fail(f"The denoising process ended unexpectedly (status {process.poll()}). Was the memory full?")

    def _fail(self, text: str) -> None:
        self.events.put(messages.Line("error", text))
        self._finish()

    def _finish(self) -> None:
        self._job = None
        for file in self.folder.glob(f"{INPUT_PREFIX}*"):
            with suppress(OSError):
                file.unlink()
        self.events.put(messages.Done())


class _ImagesAsFiles(pickle.Pickler):
    """Pickles a job with its images in files, since a layer may be lazy and larger than the memory."""

    def __init__(self, pickled: IO[bytes], folder: Path, report: Callable[[messages.Status], None]) -> None:
        super().__init__(pickled)
        self._folder = folder
        self._report = report

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, n2v.Image):
            return NotImplemented
        path = self._folder / f"{INPUT_PREFIX}{uuid.uuid4().hex}.npy"
        if shutil.disk_usage(self._folder).free < value.dtype.itemsize * np.prod(value.shape, dtype=float):
            raise n2v.FileError(f"{value.name} does not fit into {self._folder.parent}. Use Apply to folder")
        stored = np.lib.format.open_memmap(path, "w+", value.dtype, value.shape)
        percent = -1

        def after_chunk(_key: object, _chunk: object, _graph: object, state: dict[str, Any], _worker: object) -> None:
            nonlocal percent
            done, left = len(state["finished"]), len(state["waiting"]) + len(state["ready"])
            if (now := 100 * done // (done + left)) != percent:
                percent = now
                self._report(messages.Status(f"Reading {value.name}…", percent / 100))

        callbacks = [(None, None, None, after_chunk, None)]  # in Dask's order: the fourth follows each task
        lazy(value.data, value.axes).store(stored, lock=False, scheduler="synchronous", callbacks=callbacks)
        stored.flush()
        return messages.reopened, (path, {name: getattr(value, name) for name in _DESCRIPTION})


def _load(result: messages.ResultWritten) -> messages.ResultLoaded | messages.Line:
    try:
        image = n2v.read(result.path)
        pixels = lazy(image.data, image.axes)
        if pixels.nbytes <= LAZY_ABOVE_BYTES:
            pixels = np.asarray(pixels)
            with suppress(OSError):
                result.path.unlink()
        record = dict(image.metadata["n2v"])
        return messages.ResultLoaded(pixels, record, result.found, result.levels, result.checking_seconds)
    except Exception as error:  # the listener must go on, whatever it is
        return messages.Line("error", f"The result could not be loaded: {error}")
