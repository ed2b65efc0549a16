"""The models that the dock holds, and whether one can do what the controls say."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import n2v
from napari_n2v.messages import ModelSettings, TrainingOptions

ALL_FRAMES = "all frames, if they help"


@dataclass(kw_only=True, eq=False)
class ListedModel:
    """``path`` is the plugin's own copy."""

    path: Path
    name: str
    description: str
    settings: ModelSettings
    state: Literal["untrained", "not saved", "saved", "loaded"]
    is_trained_further: bool = False

    def __str__(self) -> str:
        return f"Model: {self.name} ({self.description}{', not saved' if self.state == 'not saved' else ''})"

    def check(self, asked: TrainingOptions, *, trains: bool = False) -> None:
        """Refuse settings that would not hold. Only training can change the footprint and the corrections."""
        own = self.settings
        unmet = []
        if own.time_context != 0 and asked.causal != own.causal:
            unmet.append("is causal (tick Causal)" if own.causal else "is not causal (untick Causal)")
        if asked.time_context not in (None, own.time_context):
            unmet.append(f"treats movies otherwise (set Movies to '{context_in_words(own.time_context)}')")
        if asked.method not in ("auto", own.method):
            unmet.append(f"has another method (set Method to {own.method})")
        has_footprint = all(_plain(asked.footprint) in ("auto", _plain(name)) for name in own.footprints)
        if not trains and not has_footprint:
            unmet.append(f"has the footprint {' and '.join(own.footprints)} (set Footprint to auto)")
        if not trains and own.corrects_flaws not in (None, asked.corrects_flaws):
            unmet.append("fixes flaws (tick Fix flaws)" if own.corrects_flaws else "fixes no flaws (untick Fix flaws)")
        if unmet:
            raise n2v.InputError(
                f"The model '{self.name}' {' and '.join(unmet)}. "
                "Change that under 'Model and more settings', or train a new model."
            )

    def limits(self, asked: TrainingOptions, axes: str, *, trains: bool = False) -> list[str]:
        """Where it does less, for an image with these axes, than a new model would."""
        own = self.settings
        found = []
        if "Z" in axes and "Z" not in own.axes:
            found.append("is 2D, so each slice is denoised by itself")
        if "T" in axes and own.time_context == 0 and asked.time_context is None:
            found.append("uses no other frames, so each is denoised by itself")
        if asked.corrects_flaws and own.corrects_flaws is None and not trains:
            found.append("is older than Fix flaws, so hot pixels and stripes are not corrected")
        return [f"The model '{self.name}' {limit}." for limit in found]


def check_time_settings(asked: TrainingOptions, image: n2v.Image) -> None:
    """Refuse those that need time points, where a movie may have been taken for something else."""
    if "T" in image.axes:
        return
    advice = f"but {image.name} has no time points. If it is a movie, say so under Contains"
    if asked.causal and "Z" in image.axes:  # each slice would be denoised with the help of later ones
        raise n2v.InputError(f"Causal is ticked, {advice}")
    if asked.time_context:
        raise n2v.InputError(f"Movies is set to '{context_in_words(asked.time_context)}', {advice}")


def context_in_words(frames: int | None) -> str:
    """A ``time_context`` as its control names it."""
    if frames is None:
        return ALL_FRAMES
    return f"with {frames} on each side" if frames else "frame by frame"


def _plain(footprint: str) -> str:
    """One spelling for 1x5, 1×5 and 1x1x5."""
    return re.sub(r"^(1x)+", "", footprint.lower().replace("×", "x").replace("none", "1"))
