"""What the widget has to say, and for how long it holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from napari_n2v.messages import FileDone
from napari_n2v.wording import for_napari

# From the top of the list down.
_ORDER = ("error", "stopped", "bad", "doubtful", "good", "response", "inspection", "warning", "note")


class Line(NamedTuple):
    """``kind`` is a verdict or the kind of a notice."""

    kind: str
    text: str


@dataclass
class Findings:
    """Those about a result stay while it does. Those of a side job, such as saving, stay until the next job."""

    of_result: Callable[[], list[Line]]
    of_side_job: list[Line] = field(default_factory=list)
    files: list[FileDone] = field(default_factory=list)

    def add(self, kind: str, text: str, lines: list[Line] | None = None) -> None:
        """To these lines, or else to the side job's."""
        (self.of_side_job if lines is None else lines).append(Line(kind, for_napari(text)))

    @property
    def lines(self) -> list[Line]:
        """Each once, and the most important first."""
        distinct = dict.fromkeys([*self.of_side_job, *self.of_result()])
        return sorted(distinct, key=lambda line: _ORDER.index(line.kind))
