"""napari's end of the child process. Whatever could take time happens on threads; events come out of a queue."""

from __future__ import annotations

import atexit
import io
import math
import pickle
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

import n2v
from napari_n2v import messages

LAZY_ABOVE_BYTES = 512 * 2**20  # a larger result stays on disk. A choice, to leave a laptop its memory
LAZY_CHUNK_SIDE = 4096  # a choice: the plane of a usual camera is one chunk
INPUT_PREFIX = "input-"


class Child:
    """The child process. It is started on the first job, and again after it has died."""

    def __init__(self) -> None:
        self.events: queue.SimpleQueue[messages.Event] = queue.SimpleQueue()
        self.process: subprocess.Popen[bytes] | None = None
        self._folder: Path | None = None
        self._lock = threading.RLock()
        self._job: messages.Job | None = None
        self._stopping = False

    @property
    def folder(self) -> Path:
        """For models and results. Layers may read from it until napari ends."""
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="n2v-"))
            atexit.register(shutil.rmtree, self._folder, ignore_errors=True)
            atexit.register(self.close)
        return self._folder

    def submit(self, job: messages.Job) -> None:
        """Start a job, and return at once. Its last event is ``Done``."""
        self._job = job
        self._stopping = False
        threading.Thread(target=self._hand_over, args=(job, self.folder), daemon=True).start()

    def send(self, control: messages.Control) -> None:
        """Steer the job that is running."""
        self._write(pickle.dumps(control))

    def stop(self) -> None:
        """Stop the job, even if it has not reached the child yet."""
        self._stopping = True
        self.send(messages.Stop())

    def close(self) -> None:
        """End the child, and the job with it."""
        with self._lock:
            process = self.process
            self.process = None
            if process is not None:
                process.kill()
            if self._job is not None:
                self._finish()

    def _hand_over(self, job: messages.Job, folder: Path) -> None:
        try:
            pickled = io.BytesIO()
            _ImagesAsFiles(pickled, folder).dump(job)
            with self._lock:
                if self._job is not job:  # closed meanwhile
                    return
                if self.process is None or self.process.poll() is not None:
                    self._launch(folder)
                self._write(pickled.getvalue())
                if self._stopping:
                    self.send(messages.Stop())
        except Exception as error:  # a lazy layer can fail in any way
            self._fail(str(error))

    def _launch(self, folder: Path) -> None:
        command = [sys.executable, "-m", "napari_n2v.child", str(folder)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        threading.Thread(target=self._listen, args=(self.process,), daemon=True).start()

    def _write(self, message: bytes) -> None:
        with self._lock, suppress(OSError, ValueError):  # a dead child is reported by the listener
            if self.process is not None and self.process.stdin is not None:
                self.process.stdin.write(message)
                self.process.stdin.flush()

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout is not None
        with suppress(OSError, ValueError), process:
            for event in messages.receive(process.stdout):
                match event:
                    case messages.Done():
                        self._finish()
                    case messages.ResultWritten():
                        self.events.put(_load(event))
                    case _:
                        self.events.put(event)
        if process is self.process and self._job is not None:
            self._fail(f"The denoising process ended unexpectedly (status {process.poll()}). Was the memory full?")

    def _fail(self, text: str) -> None:
        self.events.put(messages.Notice("error", text))
        self._finish()

    def _finish(self) -> None:
        self._job = None
        for file in self.folder.glob(f"{INPUT_PREFIX}*"):
            with suppress(OSError):
                file.unlink()
        self.events.put(messages.Done())


class _ImagesAsFiles(pickle.Pickler):
    """Pickles a job with its images in files, since a layer may be lazy and larger than the memory."""

    def __init__(self, pickled: IO[bytes], folder: Path) -> None:
        super().__init__(pickled)
        self._folder = folder

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, n2v.Image):
            return NotImplemented
        path = self._folder / f"{INPUT_PREFIX}{uuid.uuid4().hex}.tif"
        n2v.write(path, value)
        return _reopen, (path, value.axes, value.name, value.alpha)


def _reopen(path: Path, axes: str, name: str, alpha: bool) -> n2v.Image:
    """The image that the child gets for one in a job."""
    return n2v.Image(n2v.read(path).data, axes, name=name, alpha=alpha)


def _load(result: messages.ResultWritten) -> messages.ResultLoaded | messages.Notice:
    try:
        return messages.ResultLoaded(_read_pixels(result.path), result.verdict, result.reasons)
    except Exception as error:  # the listener must go on, whatever it is
        return messages.Notice("error", f"The result could not be loaded: {error}")


def _read_pixels(path: Path) -> Any:
    image = n2v.read(path)
    if math.prod(image.shape) * image.dtype.itemsize > LAZY_ABOVE_BYTES:
        import dask.array as da

        chunks = [LAZY_CHUNK_SIDE if axis in "YXC" else 1 for axis in image.axes]
        return da.from_array(image.data, chunks, name=False)
    pixels = np.asarray(image)
    with suppress(OSError):
        path.unlink()
    return pixels
