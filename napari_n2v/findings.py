"""What the dock says: a verdict with its one remedy, the details that are folded away, and the news of other jobs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import n2v
from napari_n2v.messages import CheckSummary, FileDone, Line

VERDICTS = ("bad", "doubtful", "good")
# From the top of the list down.
_ORDER = ("error", "stopped", *VERDICTS, "fault", "warning", "note", "inspection", "response", "detail")
_ALWAYS_SHOWN = (*VERDICTS, "note")

MINUTES_ABOVE = 100  # seconds,
HOURS_ABOVE = 6000  # so that a duration has at most two digits


class RemedyStep(Enum):
    """What a remedy does, once its controls are set."""

    TRAIN = auto()
    TRAIN_MORE = auto()
    APPLY = auto()
    COMPARE = auto()
    SHOW_RAW = auto()


@dataclass(frozen=True)
class Remedy:
    """The one thing to try, as a button."""

    words: str
    step: RemedyStep
    settings: dict[str, object] = field(default_factory=dict)
    """Values for the controls, by their name in the dock."""


# By the code of the verdict's notice
REMEDIES = {
    "smooth": Remedy("Redo without smoothing", RemedyStep.APPLY, {"smooth": False}),
    "hot_pixels": Remedy("Redo and keep them", RemedyStep.TRAIN, {"corrects": False}),
    "stripes": Remedy("Redo and keep them", RemedyStep.TRAIN, {"corrects": False}),
    "short_training": Remedy("Train for 1 minute more", RemedyStep.TRAIN_MORE, {"time": "1min", "steps": ""}),
    "method": Remedy("Redo with n2v's own method", RemedyStep.TRAIN, {"method": "auto"}),
    "footprint": Remedy("Redo for smeared noise", RemedyStep.TRAIN, {"footprint": "5x5"}),
    "other_noise": Remedy("Train a new model", RemedyStep.TRAIN),
    "look": Remedy("Compare before and after", RemedyStep.COMPARE),
    "measure_raw": Remedy("Show the raw data", RemedyStep.SHOW_RAW),
}


def remedy_for(notice: n2v.Notice | None, footprints: tuple[str, ...], *, is_trial: bool) -> Remedy | None:
    """None if it has been tried already, or if a trial's short training is the cause."""
    if notice is None or (is_trial and notice.code == "short_training"):
        return None
    if notice.code == "footprint" and all(name.endswith(str(notice.value)) for name in footprints):
        return None
    return REMEDIES.get(notice.code)


def lines_of(found: CheckSummary) -> list[Line]:
    """The headline, and a line for each other fault. The advice is left to the button, if there is one."""
    places = {detail["text"]: tuple((detail["place"] or {}).items()) for detail in found.details}
    sentences = [found.headline]
    if (notice := found.remedy) and notice.code != "look":  # which says no more than its button
        sentences.append(notice.facts if notice.code in REMEDIES else str(notice))
    headline = Line(found.verdict, f"Verdict: {found.verdict}. {' '.join(map(_sentence, sentences))}")
    others = [Line("fault", _sentence(text), place) for text, place in places.items() if text != found.headline]
    return [headline._replace(place=places.get(found.headline, ())), *others]


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def forecast(name: str, seconds: float, training: str, size: float) -> Line:
    """For the whole image, after a trial. ``training`` is its length in words, or empty."""
    after = f", after {training} of training" if training else ""
    return Line("note", f"All of {name} takes about {_duration(seconds)}{after}, and gives {_size(size)}.")


def _duration(seconds: float) -> str:
    if seconds > HOURS_ABOVE:
        return f"{seconds / 3600:.1f} hours"
    if seconds > MINUTES_ABOVE:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds:.0f} seconds" if round(seconds) > 1 else "a second"


def _size(size: float) -> str:
    unit, factor = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / factor:.{size < 10 * factor:d}f} {unit}"


@dataclass
class Findings:
    """Those about a result stay while it does. Those of a side job, such as saving, stay until the next job."""

    of_result: Callable[[], list[Line]]
    of_side_job: list[Line] = field(default_factory=list)
    files: list[FileDone] = field(default_factory=list)

    def add(self, kind: str, text: str) -> None:
        """To the side job's."""
        self.of_side_job.append(Line(kind, text))

    @property
    def lines(self) -> list[Line]:
        """Each once, and the most important first."""
        distinct = dict.fromkeys([*self.of_side_job, *self.of_result()])
        return sorted(distinct, key=lambda line: _ORDER.index(line.kind))

    @property
    def news(self) -> list[Line]:
        """Of the last job, if that gave no result."""
        return [line for line in self.lines if line in self.of_side_job and line.kind != "detail"]

    @property
    def headlines(self) -> list[Line]:
        """Of the selected result, or of the run that is under way."""
        return [line for line in self.lines if line not in self.of_side_job and line.kind in _ALWAYS_SHOWN]

    @property
    def details(self) -> list[Line]:
        """All others."""
        shown = {*self.news, *self.headlines}
        return [line for line in self.lines if line not in shown]
