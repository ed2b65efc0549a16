"""What an image holds and what its noise is like, without training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from n2v.footprint import footprint_name
from n2v.images.image import Image
from n2v.images.sources import assumptions
from n2v.images.stack import Stack
from n2v.noise.blocks import excerpts
from n2v.noise.defects import defects
from n2v.noise.measure import Noise, covering, measure


def survey(parts: Sequence[np.ndarray], rank: int, jpeg: bool) -> tuple[list[Noise], list[dict[str, str]]]:
    """The noise of each channel of (Z, Y, X, C) excerpts, and one warning for each kind of defect."""
    channels = parts[0].shape[-1]
    noises, found = [], dict[tuple[str, str], list[int]]()
    for c in range(channels):
        volumes = [part[..., c] for part in parts]
        noises.append(measure(volumes, rank))
        for defect in defects(volumes, noises[-1], jpeg):
            found.setdefault(defect, []).append(c)
    warnings = [
        {"code": code, "message": text if len(where) == channels else f"channel {', '.join(map(str, where))}: {text}"}
        for (code, text), where in found.items()
    ]
    return noises, warnings


@dataclass(frozen=True, kw_only=True)
class InspectionData:
    name: str
    axes: str
    shape: list[int]
    dtype: str
    scale: dict[str, float]
    channel_names: list[str]
    footprint: list[int]
    """One size per spatial axis: the largest over the channels."""
    channel_footprints: list[list[int]]
    noise: list[Noise]
    """One entry per channel."""
    series: list[dict[str, Any]]
    warnings: list[dict[str, str]] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data: what ``--json`` prints."""
        return asdict(self)

    def __str__(self) -> str:
        steps = ", ".join(f"{a} {step:.4g} {'s' if a == 'T' else 'µm'}" for a, step in self.scale.items())
        lines = [self.name, f"  axes {self.axes}, shape {tuple(self.shape)}, {self.dtype}, {steps or 'no calibration'}"]
        if len(self.series) > 1:
            lines.append(f"  the file holds {len(self.series)} images; choose one with --series:")
            lines += [f"    {s['index']}: {s['name']} {s['axes']} {tuple(s['shape'])}" for s in self.series]
        for c, noise in enumerate(self.noise):
            title = f"channel {c} {self.channel_names[c] if self.channel_names else ''}".strip()
            lines.append(f"  {title}: intensities {noise.low:.5g} to {noise.high:.5g}")
            if noise.sigma:
                ends = (f"{noise.sigmas[i]:.3g} at intensity {noise.intensities[i]:.4g}" for i in (0, -1))
                lines.append(f"    noise (standard deviation): {', '.join(dict.fromkeys(ends))}")
                along = ", ".join(f"{axis} {values[0]:+.2f}" for axis, values in noise.correlation.items())
                lines.append(f"    correlation between neighbours: {along}")
            lines.append(f"    footprint: {footprint_name(covering([noise]))}")
        return "\n".join(lines + [f"  warning: {warning['message']}" for warning in self.warnings])


def inspect_image(image: Image, series: list[dict[str, Any]] | None = None) -> dict[str, Any]:
    """The fields of ``InspectionData``."""
    stack = Stack(image)
    rank = 2 + ("Z" in image.axes)
    noises, warnings = survey(excerpts([stack]), rank, bool(image.metadata.get("jpeg")))
    described = {"name": image.name, "axes": image.axes, "shape": list(image.shape), "dtype": image.dtype.name}
    return {
        **described,
        "scale": dict(image.scale),
        "channel_names": list(image.channel_names),
        "footprint": np.max([noise.footprint for noise in noises], axis=0).tolist(),
        "channel_footprints": [noise.footprint for noise in noises],
        "noise": noises,
        "series": series or [{"index": 0, **described}],
        "warnings": [{"code": code, "message": text} for code, text in assumptions(image)] + warnings,
    }
