"""The job of the menu command: from the macro's options and image to a result and its verdict."""

from __future__ import annotations

import itertools
import math
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

import n2v
from n2v.cli.console import warnings_said_once
from n2v.cli.fiji.session import RunFolder
from n2v.files import check_output
from n2v.imaging.calibration import as_shown
from n2v.imaging.image import relabel
from n2v.quantities import seconds

STACKS = {"Z": "volume", "T": "movie", "S": "separate images"}  # the dialog's choices

_AUTO = "auto"
_NAME_LENGTH = 60  # letters of up to four bytes each, where a file's name may have 255
_COUNTED = {"T": "a movie of {} frames", "Z": "a volume of {} slices", "S": "{} separate images", "C": "{} channels"}
_OF_LINES = {"T": "a line scan of {} lines"}


@dataclass(frozen=True)
class Dialog:
    """The dialog's fields, under the names that ImageJ's recorder gives them."""

    time: str = _AUTO
    stack: str = ""
    smooth: bool = False
    causal: bool = False
    model: str = ""
    save: str = ""

    @classmethod
    def parse(cls, text: str) -> Dialog:
        """Read ``time=1min smooth model=[a b.n2v]``. ImageJ's own parser would pass over a mistyped word."""
        defaults = {field.name: field.default for field in fields(cls)}
        # A path may hold brackets. If they are not in pairs, the one before the next option ends it.
        in_brackets = rf"\[((?:[^][]|\[[^][]*\])*|.*?)\](?=\s*$|\s+(?:{'|'.join(defaults)})(?:=|\s|$))"
        values: dict[str, Any] = {}
        for name, equals, *forms in re.findall(rf"([^\s=]+)(?:(=)(?:{in_brackets}|'(.*?)'(?!\S)|(\S*)))?", text):
            if name not in defaults or bool(equals) == isinstance(defaults[name], bool):
                known = (key if isinstance(default, bool) else f"{key}=" for key, default in defaults.items())
                raise n2v.InputError(f"there is no option {name + equals!r}. The options are: {' '.join(known)}")
            values[name] = "".join(forms).strip() or defaults[name] if equals else True
        options = cls(**values)
        if options.stack and options.stack not in STACKS.values():
            raise n2v.InputError(f"stack must be volume, movie or [separate images], got {options.stack!r}")
        return options


def denoise(session: RunFolder) -> n2v.Check:
    """Do what ``n2v denoise`` does, or with a saved model what ``n2v predict`` does."""
    request = session.request
    options = Dialog.parse(request["options"])
    time = None if options.time.lower() == _AUTO else seconds(options.time)
    model = _saved_model(options)
    saved_as = _new_model_path(options.save, request["title"])
    image = _with_stack(replace(n2v.read(session.image), name=request["title"]), options.stack)
    if options.causal and "Z" in image.axes and "T" not in image.axes:  # each slice would be helped by later ones
        raise n2v.InputError(f"Causal is for movies, but {image.name} is taken for a volume. Choose 'Stack: movie'")
    session.send("say", _in_words(image))
    job = n2v.Job(image, session.result, smooth=options.smooth, dtype=_result_type(image, session))
    progress = _Reporter(session)

    if model is None or time:
        model = n2v.train(
            job, time=time, causal=options.causal or None, model=model, progress=progress, preview=lambda: None
        )
    else:
        session.send("say", f"Applying {options.model}, with no training.")
    if saved_as:
        model.save(saved_as)
        session.send("say", f"Wrote {saved_as}")
    job.predict(model, progress=progress)

    session.send("progress", "Checking the result")
    found = job.check(model)
    if model.history and (time or not options.model):  # it was trained here
        with suppress(n2v.InputError):  # too small for test signals
            session.send("say", str(job.response(model)))
    return found


def _path(text: str) -> Path:
    """Windows' "Copy as path" puts quotes around it."""
    is_quoted = text[0] == text[-1] == '"'
    return Path(text[1:-1] if is_quoted else text).expanduser().absolute()


def _saved_model(options: Dialog) -> n2v.Denoiser | None:
    if not options.model:
        return None
    model = n2v.load(_path(options.model))
    context = model._model.graph.context
    if options.causal and context and not context.causal:
        raise n2v.InputError(
            f"{options.model}: this model uses later frames, so it cannot be causal. Leave out the model, or Causal"
        )
    return model


def _new_model_path(text: str, title: str) -> Path | None:
    """A .n2v file as it is named, or in a folder one that is named after the image. ImageJ browses for no new file."""
    if not text:
        return None
    path = _path(text)
    if path.suffix.lower() != ".n2v":
        name = re.sub(r"[^\w-]+", "_", re.sub(r"\.[A-Za-z]\w*$", "", title))[:_NAME_LENGTH]
        numbered = (path / f"{name}-model-{number}.n2v" for number in itertools.count(1))
        path = next(file for file in numbered if not file.exists())
    check_output(path, overwrite=False)
    return path


def _with_stack(image: n2v.Image, stack: str) -> n2v.Image:
    """ImageJ calls any plain stack slices, so the user may know better. Slices and frames together are clear."""
    if "Y" not in image.axes:  # kymographs, which are denoised one by one
        return relabel(image, image.axes.replace("Z", "S")) if {"Z", "T"} <= set(image.axes) else image
    stacked = [axis for axis in image.axes if axis in STACKS]
    if not stack or len(stacked) != 1:
        return image
    letter = next(letter for letter, words in STACKS.items() if words == stack)
    return relabel(image, image.axes.replace(stacked[0], letter))


def _in_words(image: n2v.Image) -> str:
    sizes = image.sizes
    counted, plane = (_COUNTED, "{X} x {Y} pixels") if "Y" in sizes else (_COUNTED | _OF_LINES, "{X} pixels")
    parts = [words.format(sizes[axis]) for axis, words in counted.items() if sizes.get(axis, 1) > 1]
    return f"{image.name}: {', '.join([*parts, plane.format(**sizes)])}."


def _result_type(image: n2v.Image, session: RunFolder) -> str | None:
    """Floats, unless they would lose a calibration of the values. ImageJ applies a curve only to whole numbers."""
    if "calibration" not in image.metadata:
        if session.request["calibrated"] == "1":
            session.send("say", "Warning: the result has the raw values, as ImageJ does not pass on this calibration.")
        return None
    if as_shown(image, np.dtype("float32"))[1]:
        return None
    session.send("say", "The result is rounded to the image's own type, since a 32-bit image cannot keep its curve.")
    return "same"


class _Reporter:
    """Passes progress on, whenever it would look different in the status bar."""

    def __init__(self, session: RunFolder) -> None:
        self._session = session
        self._shown = ("", 0.0)

    def __call__(self, event: n2v.Progress) -> None:
        if event.message:
            self._session.send("say", event.message)
            return
        activity = "Training" if event.stage == "train" else "Denoising"
        shown = (activity, round(event.fraction, 2))
        if shown != self._shown:
            self._shown = shown
            left = f", {math.ceil(event.remaining)} s left" if event.remaining else ""
            self._session.send("progress", activity + left, event.fraction)


def _in_the_dialog(option: str, value: object) -> str | None:
    """An option of the Python calls, as the dialog has it. Advice about the others is left out."""
    if option == "axes":
        stacked = [STACKS[axis] for axis in str(value or "") if axis in STACKS]
        return f"'Stack: {stacked[0]}'" if len(stacked) == 1 else "Image > Properties"
    if option == "time":
        return f"'Time for training: {value}'"
    return f"'{option.capitalize()}'" if option in ("smooth", "causal") else None


def main(folder: str) -> None:
    """End with a verdict or an error. Any other exception is a crash, which the supervisor reports."""
    session = RunFolder(Path(folder))
    with warnings_said_once(lambda text: session.send("say", f"Warning: {text}")), n2v.Notice.spelt_by(_in_the_dialog):
        try:
            found = denoise(session)
        except (n2v.N2VError, OSError) as error:
            session.send("error", str(error))
        except MemoryError:
            session.send("error", "memory ran out. Close other images or programs")
        else:
            reason = found.reasons[0]
            session.send(found.verdict, f"Verdict: {found.verdict}. {reason[:1].upper()}{reason[1:]}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
