"""How a long job reports, and the bar that shows it in a terminal or notebook."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

if TYPE_CHECKING:
    from tqdm import tqdm

LOG_INTERVAL = 10  # seconds between lines in a log file: enough to see that a job lives
LONG_JOB = 45  # seconds. A job of a minute is so announced, even if its forecast is a quarter short
FORECAST_SECONDS = 3  # of work show its pace,
CORRECTING_SHARE = 0.1  # or this share of it, to overrule a forecast
MOST_ERROR = 1 / 3  # that is off by more than this
_UNITS = ((3600, "hours"), (60, "minutes"), (1, "seconds"))
_BAR_LAYOUT = "{desc} {percentage:3.0f}% |{bar:24}| {unit}"
_ALMOST_DONE = 0.9999  # tqdm warns if rounding carries a bar past its total


@dataclass(frozen=True, kw_only=True)
class Progress:
    """One report from a running job. It is plain data, so it can be sent to another process.

    Parameters
    ----------
    stage : str
        What the job is doing: ``"train"`` or ``"predict"``.
    fraction : float
        How much of the stage is done, from 0 to 1.
    device : str
        What the job runs on, in words.
    step : int
        Training steps taken, or blocks predicted.
    elapsed : float
        Seconds since the stage began.
    remaining : float or None
        Seconds to go, once they can be estimated.
    loss : float or None
        The squared error at the blind spots of the latest training patches.
    validation_loss : float or None
        The same on the held-out pixels, at the last check.
    message : str
        A choice that was made, in words, such as the footprint. An event with a message carries no numbers.
    preview : numpy.ndarray or None
        Every few seconds of training: the preview image, denoised with the weights so far.

    Examples
    --------
    >>> import n2v
    >>> events = []
    >>> model = n2v.train(n2v.sample(), steps=2, progress=events.append)
    >>> events[-1].stage, events[-1].step, events[-1].fraction
    ('train', 2, 1.0)
    """

    stage: Literal["train", "predict"]
    fraction: float = 0.0
    device: str = ""
    step: int = 0
    elapsed: float = 0.0
    remaining: float | None = None
    loss: float | None = None
    validation_loss: float | None = None
    message: str = ""
    preview: np.ndarray | None = field(default=None, repr=False, compare=False)


class Cancel(Protocol):
    """What ``threading.Event`` and ``multiprocessing.Event`` have in common."""

    def is_set(self) -> bool:
        """Whether the job should stop."""


Listener = Callable[[Progress], object]
Reporting = Listener | bool | None


class Forecast:
    """Tells how long some work will last. ``nbytes`` is what it writes to disk.

    If a time was ``expected`` beforehand, it speaks only where the pace so far contradicts that.
    """

    def __init__(self, subject: str, nbytes: int, expected: float = 0) -> None:
        self.elapsed = 0.0
        self.remaining: float | None = None
        self.made = 0
        """Blocks that were finished since it began. A resumed job passes others by."""
        self._subject = subject
        self._nbytes = nbytes
        self._expected = expected
        self._began = time.monotonic()
        self._first: tuple[float, float] | None = None
        self._is_said = False

    def after(self, done: float, left: float) -> str:
        """Take note of how much is done and left. Of long work, one such call gives the forecast in words."""
        self.elapsed = time.monotonic() - self._began
        # The pace is taken from the first progress on, as starting takes a time of its own.
        first_time, first_done = self._first or (self.elapsed, done)
        self._first = (first_time, first_done) if done else None
        timed, counted = (self.elapsed - first_time, done - first_done) if done > first_done else (self.elapsed, done)
        self.remaining = timed * left / counted if counted else None
        needed = max(FORECAST_SECONDS, CORRECTING_SHARE * self._expected)
        if self._is_said or not self.remaining or self.elapsed - first_time < needed:
            return ""
        total = self.elapsed + self.remaining
        if total < LONG_JOB or abs(self._expected - total) < MOST_ERROR * total:
            return ""
        self._is_said = True
        return self.in_words(total)

    def in_words(self, seconds: float, when: str = "") -> str:
        """For work of this length."""
        size, unit = (1e9, "GB") if self._nbytes >= 1e9 else (1e6, "MB")
        disk = f", and about {_two_digits(self._nbytes / size)} {unit} of disk" if self._nbytes else ""
        return f"{self._subject} takes about {_in_words(seconds)}{when}{disk}."


def _in_words(seconds: float) -> str:
    seconds = max(seconds, 2)
    length, unit = next(own for own in _UNITS if seconds >= 2 * own[0])
    return f"{_two_digits(seconds / length)} {unit}"


def _two_digits(number: float) -> str:
    return np.format_float_positional(number, precision=2, fractional=False, trim="-")


def _minutes_and_seconds(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02d}"


class _Bar:
    """A live bar on stderr, or a line now and then where stderr is a log file."""

    def __init__(self) -> None:
        self.live = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self.bar: tqdm | None = None
        self.last_line = time.monotonic()

    def __call__(self, event: Progress) -> None:
        if event.message:
            self.close()
            print(event.message, file=sys.stderr)
            return
        activity = "Training" if event.stage == "train" else "Denoising"
        title = f"{activity} on {event.device}"
        details = []
        if event.remaining is not None:
            details.append(f"{_minutes_and_seconds(event.remaining)} left")
        if event.loss is not None:
            details.append(f"loss {event.loss:.4g}")
        show = self._draw if self.live else self._log
        show(event, title, ", ".join(details))

    def _draw(self, event: Progress, title: str, details: str) -> None:
        if self.bar is None:
            from tqdm import tqdm

            self.bar = tqdm(total=1.0, desc=title, unit=details, bar_format=_BAR_LAYOUT, leave=False, miniters=0)
        self.bar.desc = title
        self.bar.unit = details
        self.bar.update(min(event.fraction, _ALMOST_DONE) - self.bar.n)

    def _log(self, event: Progress, title: str, details: str) -> None:
        is_first_step = event.stage == "train" and event.step == 1
        if is_first_step or time.monotonic() - self.last_line > LOG_INTERVAL:
            self.last_line = time.monotonic()
            print(f"{title}: {event.fraction:.0%}, {details}", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None


@contextmanager
def listening(progress: Reporting) -> Iterator[Listener]:
    """Turn a ``progress=`` argument into a listener: a function, None or True for a bar, False for silence."""
    if callable(progress):
        yield progress
    elif progress is False:
        yield lambda event: None
    else:
        bar = _Bar()
        try:
            yield bar
        finally:
            bar.close()
