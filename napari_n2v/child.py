"""The process that runs TensorFlow. Jobs and events are lines of JSON; pixels and models are files.

It ends as soon as its input closes, so it cannot outlive napari, however that ends.
"""

from __future__ import annotations

import itertools
import json
import os
import queue
import sys
import threading
import traceback
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np

import n2v

Message = dict[str, Any]


class Worker:
    def __init__(self, folder: Path, events: TextIO) -> None:
        self.folder, self.events = folder, events
        self.stop = threading.Event()
        self.view: list[list[int]] = []
        self.previewed: list[list[int]] = []
        self.numbers = itertools.count()

    def send(self, kind: str, **fields: Any) -> None:
        print(json.dumps({"kind": kind, **fields}), file=self.events, flush=True)

    def file(self, suffix: str) -> str:
        return str(self.folder / f"{os.getpid()}-{next(self.numbers)}{suffix}")

    def progress(self, event: n2v.Progress) -> None:
        self.send("progress", **{name: value for name, value in vars(event).items() if name != "preview"})
        if event.preview is not None:
            np.save(path := self.file(".npy"), event.preview)
            self.send("preview", path=path, region=self.previewed)

    def _keep(self, model: n2v.Denoiser) -> None:
        """A model lives in a file, so that it survives this process."""
        model.save(path := self.file(".n2v"))
        sizes = dict.fromkeys(model.footprint_names)
        channels = f"{model.channels} channel{'s' * (model.channels > 1)}"
        self.send("model", path=path, text=f"{len(model.axes)}D, {channels}, footprint {' and '.join(sizes)}")

    def _predict(self, model: n2v.Denoiser, image: n2v.Image, job: Message) -> None:
        path = self.file(".tif")
        result = model.predict(image, out=path, progress=self.progress, cancel=self.stop, **job["prediction"])
        found = n2v.check(image, result)
        self.send("result", path=path, verdict=found.verdict, reasons=found.reasons)

    def train(self, job: Message) -> None:
        images = [_image(source) for source in job["images"]]

        def preview() -> n2v.Image | None:
            self.previewed = self.view
            return (
                replace(images[0], data=images[0][tuple(slice(*part) for part in self.previewed)])
                if job["shown"]
                else None
            )

        def folder(path: str | None) -> list[Any]:
            if path and job["folder_axes"]:  # these axes are for the files, and not for the layers
                return [n2v.read(file, axes=job["folder_axes"]) for file in _files(Path(path))]
            return [path] if path else []

        model = n2v.train(
            images[job["skip"] :] + folder(job["folder"]),
            validation=[_image(source) for source in job["validation"]] + folder(job["validation_folder"]) or None,
            model=n2v.load(job["model"]) if job["model"] else None,
            config=n2v.Config(**job["config"]),
            progress=self.progress,
            preview=preview,
            cancel=self.stop,
            **job["training"],
        )
        self._keep(model)
        self.stop.clear()
        if job["shown"]:
            self._predict(model, images[0], job)

    def apply(self, job: Message) -> None:
        self._predict(n2v.load(job["model"]), _image(job["images"][0]), job)

    def apply_folder(self, job: Message) -> None:
        model, source, target = n2v.load(job["model"]), Path(job["folder"]), Path(job["output"])
        written = 0
        for file in _files(source):
            output = target / (file.name if file.suffix.lower() in (".tif", ".tiff", ".zarr") else f"{file.name}.tif")
            try:
                if output.exists():
                    raise n2v.FileError(f"{output}: already exists, and was left as it is")
                model.predict(
                    file, axes=job["axes"], out=output, progress=self.progress, cancel=self.stop, **job["prediction"]
                )
                written += 1
            except (n2v.InputError, n2v.FileError) as error:
                self.send("warning", text=str(error))
        self.send("note", text=f"Wrote {written} image(s) to {target}")

    def load(self, job: Message) -> None:
        self._keep(n2v.load(job["path"]))
        self.send("note", text=f"Loaded {job['path']}")

    def write(self, job: Message) -> None:
        getattr(n2v.load(job["model"]), job["how"])(job["path"])
        self.send("note", text=f"Wrote {job['path']}")

    def run(self, job: Message) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", n2v.N2VWarning)
            warnings.showwarning = lambda message, *_, **__: self.send("warning", text=str(message))
            try:
                getattr(self, job["job"])(job)
            except n2v.CancelledError:
                self.send("note", text="Stopped.")
            except Exception as error:
                if isinstance(kept := getattr(error, "model", None), n2v.Denoiser):
                    self._keep(kept)
                if not isinstance(error, n2v.N2VError):
                    traceback.print_exc()
                self.send(
                    "error", text=str(error) if isinstance(error, n2v.N2VError) else f"{type(error).__name__}: {error}"
                )
        self.send("done")


def _files(folder: Path) -> list[Path]:
    stray = ("", ".db", ".ini", ".txt", ".json", ".xml", ".csv", ".log", ".md", ".html", ".index", ".n2v")
    return [
        file for file in sorted(folder.iterdir()) if not file.name.startswith(".") and file.suffix.lower() not in stray
    ]


def _image(source: Message) -> n2v.Image:
    return n2v.Image(n2v.read(source["path"]).data, source["axes"], name=source["name"], alpha=source["alpha"])


def main() -> None:
    if hasattr(os, "nice"):  # training takes every core, and napari must stay responsive
        os.nice(10)
    # Libraries may print, and on Windows a pending read of stdin blocks their loading, so both are set aside.
    commands, events = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    worker, jobs = Worker(Path(sys.argv[1]), events), queue.SimpleQueue[Message]()

    def listen() -> None:
        for message in map(json.loads, commands):
            if "view" in message:
                worker.view = message["view"]
            if "job" in message:
                worker.stop.clear()
                jobs.put(message)
            if "stop" in message:
                worker.stop.set()
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        worker.run(jobs.get())


if __name__ == "__main__":
    main()
