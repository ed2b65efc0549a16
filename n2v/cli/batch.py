"""Pairing inputs with outputs, and working through them so that one bad file does not stop the rest."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from n2v.cli import say
from n2v.denoiser import Denoiser
from n2v.errors import DeviceError, InputError, N2VError, OutputExistsError
from n2v.files import check_output
from n2v.images.image import Image
from n2v.images.reading import read
from n2v.images.sources import find_files, is_folder, read_all
from n2v.images.writing import check_writable, output_dtype
from n2v.prediction.cluster import connected
from n2v.prediction.record import is_same_result, result_record
from n2v.prediction.suitability import fitting_stack


@dataclass
class Item:
    source: Path
    image: Image
    output: Path = Path()


def check_distinct(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """No output may land on an input or on another output, whatever --overwrite says."""
    taken = {path.resolve(): "an input" for path in inputs}
    for output in filter(None, outputs):
        if use := taken.get(output.resolve()):
            raise InputError(f"{output}: this is also {use}. Choose another name")
        taken[output.resolve()] = "another output"


def _name(item: Item, dtype: str | None, tell_apart: bool) -> str:
    """The input's name, with a suffix of a format that can hold the result."""
    stem, suffix = item.source.stem, item.source.suffix
    if stem.lower().endswith(".ome"):
        stem, suffix = stem[:-4], stem[-4:] + suffix
    if tell_apart:
        stem += suffix.replace(".", "_")
    if (series := item.image.metadata.get("series")) is not None:
        stem += f"_series{series}"
    if suffix.lower().endswith((".tif", ".tiff", ".zarr")) or (suffix.lower() == ".png" and dtype == "same"):
        return stem + suffix
    return stem + ".tif"


class Batch:
    def __init__(
        self, inputs: Sequence[Path], output: str, axes: str | None, series: str | None, dtype: str | None
    ) -> None:
        self.dtype, self.failed, self.items = dtype, 0, list[Item]()
        self.files = list({file.resolve(): file for path in inputs for file in find_files(path)}.values())
        self.several = len(inputs) > 1 or is_folder(inputs[0])
        for file in self.files:
            try:
                self.items += [Item(file, image) for image in read_all(file, axes=axes, series=series)]
            except N2VError as error:
                self.fail(error)
        self.several |= len(self.items) > 1
        target = Path(output)
        if not (self.several or is_folder(target) or (output.endswith(("/", os.sep)) and target.suffix != ".zarr")):
            self.items[0].output = target
            return
        if target.is_file() or (not target.exists() and target.suffix.lower() in (".tif", ".tiff", ".png", ".zarr")):
            raise InputError(f"{target}: there are several images to write, so the output must be a folder")
        names = Counter(_name(item, dtype, False).lower() for item in self.items)
        for item in self.items:
            item.output = target / _name(item, dtype, names[_name(item, dtype, False).lower()] > 1)

    def fail(self, error: N2VError) -> None:
        if len(self.files) == 1 and len(self.items) <= 1:
            raise error
        say(f"error: {error}")
        self.failed += 1

    def keep(self, test: Callable[[Item], object]) -> None:
        """Report and drop the items for which ``test`` raises."""
        kept = []
        for item in self.items:
            try:
                test(item)
                kept.append(item)
            except N2VError as error:
                self.fail(error)
        self.items = kept

    def check_outputs(self, others: Sequence[Path | None], protected: Sequence[Path], *, overwrite: bool) -> None:
        parts = [Path(part) for item in self.items for part in item.image.metadata.get("files", ())]
        check_distinct([*(item.output for item in self.items), *others], [*self.files, *parts, *protected])
        for path in (*(item.output for item in self.items), *filter(None, others)):
            check_output(path, overwrite=overwrite)
        self.keep(
            lambda item: check_writable(item.output, item.image, output_dtype(self.dtype, item.image, item.output))
        )

    def skip_finished(self, model: Denoiser, *, tta: bool, overwrite: bool) -> int:
        """Drop the items whose output this model made, from this input, with these options."""

        def finished(item: Item) -> bool:
            if not item.output.exists():
                return False
            image = fitting_stack(model._model, item.image).image
            wanted = result_record(model._model, image, tta=tta, dtype=output_dtype(self.dtype, image, item.output))
            try:
                found = read(item.output).metadata.get("n2v", {})
            except N2VError:
                found = {}
            if is_same_result(found, wanted, model._model):
                return True
            if overwrite:
                return False
            raise OutputExistsError(
                f"{item.output}: exists, but was not made from this input by this model with these options. "
                "Choose another name, or pass --overwrite"
            )

        before = len(self.items)
        self.items = [item for item in self.items if not finished(item)]
        return before - len(self.items)

    def predict(self, model: Denoiser, after: Callable[[Item, Image], object] | None = None, **options: Any) -> None:
        with ExitStack() as closing:
            if options.get("scheduler") and self.items:
                options["scheduler"] = closing.enter_context(connected(options["scheduler"]))
            written = []
            for item in self.items:
                try:
                    result = model.predict(item.image, out=item.output, dtype=self.dtype, **options)
                    say(f"Wrote {item.output}")
                    written.append(item)
                    if after is not None:
                        after(item, result)
                except DeviceError:
                    raise
                except N2VError as error:
                    self.fail(error)
            self.items = written

    def status(self, skipped: int = 0) -> int:
        if self.failed:
            say(f"{self.failed} of {self.failed + len(self.items) + skipped} images failed.")
        return 0 if not self.failed else 1 if self.items or skipped else 2
