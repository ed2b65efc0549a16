"""How a long job reports, and the bar that shows it in a terminal or notebook."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Progress:
    """One report from a running job. Plain data, so it can cross a process boundary."""

    stage: Literal["train", "predict"]
    fraction: float = 0.0
    device: str = ""
    step: int = 0
    """Training steps, or blocks predicted."""
    elapsed: float = 0.0
    remaining: float | None = None
    """Seconds, once they can be estimated."""
    loss: float | None = None
    validation_loss: float | None = None
    message: str = ""
    """A choice that was made, in words, such as the footprint."""
    preview: np.ndarray | None = field(default=None, repr=False, compare=False)
    """The preview image, denoised with the weights so far."""


class Cancel(Protocol):
    """What ``threading.Event`` and ``multiprocessing.Event`` have in common."""

    def is_set(self) -> bool: ...


Listener = Callable[[Progress], object]
Reporting = Listener | bool | None


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02d}"


class _Bar:
    """A live bar on stderr; a line every ten seconds where stderr is a log file."""

    def __init__(self) -> None:
        self.live = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self.bar: Any = None
        self.printed = time.monotonic()

    def __call__(self, event: Progress) -> None:
        if event.message:
            self.close()
            print(event.message, file=sys.stderr)
            return
        title = f"{'Training' if event.stage == 'train' else 'Denoising'} on {event.device}"
        parts = [] if event.remaining is None else [f"{clock(event.remaining)} left"]
        details = ", ".join(parts + ([] if event.loss is None else [f"loss {event.loss:.4g}"]))
        if self.live:
            if self.bar is None:
                from tqdm import tqdm

                layout = "{desc} {percentage:3.0f}% |{bar:24}| {unit}"
                self.bar = tqdm(total=1.0, desc=title, unit=details, bar_format=layout, leave=False, miniters=0)
            self.bar.desc, self.bar.unit = title, details
            self.bar.update(min(event.fraction, 0.9999) - self.bar.n)
        elif time.monotonic() - self.printed > 10 or (event.stage == "train" and event.step == 1):
            self.printed = time.monotonic()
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
