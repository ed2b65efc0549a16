"""What the widget has to say, and for how long it holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from napari_n2v.messages import FileDone
from napari_n2v.wording import for_napari

# From the top of the list down.
_ORDER = ("error", "bad", "doubtful", "good", "response", "inspection", "warning", "note")


class Line(NamedTuple):
    """``kind`` is a verdict or the kind of a notice."""

    kind: str
    text: str


@dataclass
class Findings:
    """Those about a result stay while it does. Those of a side job, such as saving, stay until the next job."""

    of_result: list[Line] = field(default_factory=list)
    of_side_job: list[Line] = field(default_factory=list)
    files: list[FileDone] = field(default_factory=list)

    def add(self, kind: str, text: str, *, about_result: bool) -> None:
        """Each line is shown once."""
        line = Line(kind, for_napari(text))
        if line not in self.lines:
            (self.of_result if about_result and kind != "error" else self.of_side_job).append(line)

    @property
    def lines(self) -> list[Line]:
        """The most important first."""
        return sorted([*self.of_side_job, *self.of_result], key=lambda line: _ORDER.index(line.kind))
