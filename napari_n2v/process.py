"""napari's end of the child process. Whatever could take time happens on threads; events come out of a queue."""

from __future__ import annotations

import atexit
import json
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import n2v

Message = dict[str, Any]
LAZY_ABOVE = 2**29  # bytes; a larger result stays on disk


class Child:
    """Started on the first job, and again after it has died."""

    def __init__(self) -> None:
        self.events: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.process: subprocess.Popen[str] | None = None
        self._folder: Path | None = None
        self._lock = threading.RLock()
        self._job: Message | None = None
        self._stopping = False

    @property
    def folder(self) -> Path:
        """For models and results. Layers may read from it until napari ends."""
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="n2v-"))
            atexit.register(shutil.rmtree, self._folder, ignore_errors=True)
            atexit.register(self.close)
        return self._folder

    def submit(self, job: Message) -> None:
        """``images`` and ``validation`` hold ``n2v.Image`` objects, which are handed over as files."""
        self._job, self._stopping = job, False
        threading.Thread(target=self._hand_over, args=(job, self.folder), daemon=True).start()

    def _hand_over(self, job: Message, folder: Path) -> None:
        def stored(image: n2v.Image) -> Message:
            n2v.write(path := folder / f"input-{uuid.uuid4().hex}.tif", image)
            return {"path": str(path), "axes": image.axes, "name": image.name, "alpha": bool(image.alpha)}

        try:
            message = {**job, **{key: list(map(stored, job.get(key, ()))) for key in ("images", "validation")}}
            with self._lock:
                if self._job is not job:  # closed meanwhile
                    return
                if self.process is None or self.process.poll() is not None:
                    command = [sys.executable, "-m", "napari_n2v.child", str(folder)]
                    self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
                    threading.Thread(target=self._listen, args=(self.process,), daemon=True).start()
                self.send({**message, **({"stop": True} if self._stopping else {})})
        except Exception as error:  # a lazy layer can fail in any way
            self._fail(str(error))

    def _fail(self, text: str) -> None:
        self.events.put({"kind": "error", "text": text})
        self._finish()

    def _finish(self) -> None:
        self._job = None
        for file in self.folder.glob("input-*"):
            with suppress(OSError):
                file.unlink()
        self.events.put({"kind": "done"})

    def _listen(self, process: subprocess.Popen[str]) -> None:
        with suppress(OSError, ValueError), process:
            for event in map(json.loads, process.stdout or ()):
                if event["kind"] == "done":
                    self._finish()
                    continue
                try:
                    self.events.put(
                        {**event, "data": _load(event["path"])} if event["kind"] in ("preview", "result") else event
                    )
                except Exception as error:
                    self.events.put({"kind": "error", "text": f"The result could not be loaded: {error}"})
        if process is self.process and self._job is not None:
            self._fail(f"The denoising process ended unexpectedly (status {process.poll()}). Was the memory full?")

    def send(self, message: Message) -> None:
        with self._lock, suppress(OSError, ValueError):  # a dead child is reported by the listener
            if self.process is not None and self.process.stdin is not None:
                print(json.dumps(message), file=self.process.stdin, flush=True)

    def stop(self) -> None:
        self._stopping = True
        self.send({"stop": True})

    def close(self) -> None:
        with self._lock:
            process, self.process = self.process, None
            if process is not None:
                process.kill()
            if self._job is not None:
                self._finish()


def _load(path: str) -> Any:
    if path.endswith(".npy"):
        data = np.load(path)
    else:
        image = n2v.read(path)
        if 4 * np.prod(image.shape, dtype=float) > LAZY_ABOVE:
            import dask.array as da

            return da.from_array(image.data, [4096 if axis in "YXC" else 1 for axis in image.axes], name=False)
        data = np.asarray(image)
    with suppress(OSError):
        Path(path).unlink()
    return data
