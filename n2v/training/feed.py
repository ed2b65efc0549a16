"""Building batches ahead of the steps that use them, so that a GPU does not wait."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait

from n2v.training.blindspot.batches import Batches, Drawn
from n2v.training.blindspot.masking import Batch


class Feed:
    """The batches are the same for any number of threads. With none, each is built when it is asked for."""

    def __init__(self, batches: Batches, threads: int) -> None:
        self.batches = batches
        self.threads = threads
        self._drawer = ThreadPoolExecutor(1, "n2v-draw")  # one, as the pool of blocks moves on in the order of steps
        self._builders = ThreadPoolExecutor(max(threads, 1), "n2v-build")
        self._ahead: deque[Future[Batch]] = deque()
        self._next_step = 0

    def __call__(self, step: int) -> Batch:
        """The batch for a step."""
        if not self.threads:
            return self.batches(step)
        if step != self._next_step:
            self.discard()
        self._next_step = step + 1
        for later in range(step + len(self._ahead), step + self.threads + 2):
            drawn = self._drawer.submit(self.batches.draw, later)
            self._ahead.append(self._builders.submit(self._build, drawn))
        return self._ahead.popleft().result()

    def _build(self, drawn: Future[Drawn]) -> Batch:
        return self.batches.build(drawn.result())

    def discard(self) -> None:
        """Forget what was built ahead. This comes before any change to the batches."""
        wait(self._ahead)
        self._ahead.clear()

    def close(self) -> None:
        """End the threads."""
        self._builders.shutdown()
        self._drawer.shutdown()
