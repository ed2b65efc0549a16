"""Following a training run, for the commands that train."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from n2v.cli.termination import termination

if TYPE_CHECKING:
    from n2v import Config, Progress


class Watch:
    """The ``progress=`` of a command's training. From the first step on, SIGTERM waits for ``termination.release``."""

    def __init__(self, bar: Callable[[Progress], object]) -> None:
        self._bar = bar
        self.is_finished = False

    def __call__(self, event: Progress) -> None:
        """Draw the bar, and note how far the run is."""
        if event.step:
            termination.hold()
        if event.fraction >= 1:
            self.is_finished = True
        self._bar(event)


@contextmanager
def watching() -> Iterator[Watch]:
    """A watch with a progress bar."""
    from n2v.progress import listening

    with listening(True) as bar:
        yield Watch(bar)


def preview_for(config: Config) -> Callable[[], None] | None:
    """The ``preview=`` of a command's training. Previews cost time, and only TensorBoard can show them."""
    return None if config.tensorboard else lambda: None
