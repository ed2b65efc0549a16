"""Inspecting an image and checking a result. Neither needs TensorFlow."""

from __future__ import annotations

import os
from dataclasses import InitVar, asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from n2v.files import PathLike, check_output, write_bytes
from n2v.footprint import parse_footprint
from n2v.images.image import Image
from n2v.images.reading import list_series
from n2v.images.sources import as_image
from n2v.images.stack import spatial_rank
from n2v.noise.inspection import InspectionData, inspect_image
from n2v.trust import page, pictures
from n2v.trust.verdict import judge

if TYPE_CHECKING:
    from n2v.denoiser import Denoiser


def _write_page(path: PathLike, text: str) -> None:
    check_output(Path(path), overwrite=True)
    write_bytes(Path(path), text.encode(errors="replace"))


class Inspection(InspectionData):
    """What ``inspect`` found. Print it, or let Jupyter draw it."""

    def _repr_html_(self) -> str:
        return page.inspection_html(str(self), self.noise)

    def save_report(self, path: PathLike) -> None:
        """Write one self-contained HTML page."""
        _write_page(path, page.page("n2v inspection", self._repr_html_()))


@dataclass(frozen=True, kw_only=True)
class Check:
    """What ``check`` found. Print it, or let Jupyter draw it."""

    verdict: str
    """``good``, ``doubtful`` or ``bad``."""
    reasons: list[str]
    measures: list[dict[str, float]]
    """For each channel, the numbers behind the verdict."""
    images: InitVar[tuple[Image, Image]]

    def __post_init__(self, images: tuple[Image, Image]) -> None:
        vars(self)["_images"] = images

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data: what ``--json`` prints."""
        return asdict(self)

    def __str__(self) -> str:
        return f"{self.verdict}: {'; '.join(self.reasons)}"

    def _repr_html_(self) -> str:
        return page.check_html(self.verdict, self.reasons, pictures.view(*vars(self)["_images"]))

    def save_report(self, path: PathLike, *, model: Denoiser | None = None) -> None:
        """Write one self-contained HTML page. ``model`` adds its loss curve and settings."""
        noisy, denoised = vars(self)["_images"]
        found = inspect_image(noisy)
        summary = model._summary() if model else _recorded(denoised, noisy)
        warnings = [warning["message"] for warning in found["warnings"]]
        _write_page(
            path, page.report_page((noisy.name, denoised.name), self._repr_html_(), found["noise"], warnings, summary)
        )


def _recorded(denoised: Image, noisy: Image) -> dict[str, Any] | None:
    """What a result's own file says of the model that made it."""
    record, rank = denoised.metadata.get("n2v", {}), spatial_rank(noisy)
    try:
        footprints = [parse_footprint(size, rank) for size in record["footprints"]]
        known = {key: record[key] for key in ("method", "settings", "steps")}
    except (KeyError, TypeError, ValueError):
        return None
    return {**known, "axes": "ZYX"[-rank:], "footprints": footprints, "history": record.get("history", [])}


def inspect(image: Any, *, axes: str | None = None, series: int | None = None) -> Inspection:
    """Measure the noise of an array, a path or an ``Image``, and find the footprint that it calls for.

    Of a file with several images, the first is described and all are listed.
    """
    listing = list_series(image) if isinstance(image, str | os.PathLike) else None
    return Inspection(**inspect_image(as_image(image, axes, series or 0), listing))


def check(noisy: Any, denoised: Any, *, axes: str | None = None, series: int | None = None) -> Check:
    """Judge a denoised image without ground truth. ``axes`` and ``series`` describe the noisy one."""
    before = as_image(noisy, axes, series)
    after = as_image(denoised)
    if after.shape != before.shape or (after.axes != before.axes and "n2v" in after.metadata):
        after = _rearranged(after, before)
    return Check(**judge(before, after), images=(before, after))


def _rearranged(after: Image, before: Image) -> Image:
    """The OME formats store axes in an order of their own, and TIFF drops those of length one."""
    sizes = [{axis: n for axis, n in image.sizes.items() if n > 1} for image in (before, after)]
    return replace(after, data=_Reordered(after, before), axes=before.axes) if sizes[0] == sizes[1] else after


class _Reordered:
    def __init__(self, image: Image, like: Image) -> None:
        self.image, self.axes, self.shape, self.dtype = image, like.axes, like.shape, image.dtype

    def __getitem__(self, key: tuple[slice, ...]) -> Any:
        parts = dict(zip(self.axes, key, strict=True))
        block = self.image[tuple(parts.get(axis, slice(None)) for axis in self.image.axes)]
        order = sorted(range(block.ndim), key=lambda i: self.axes.find(self.image.axes[i]))
        return block.transpose(order).reshape([part.stop - part.start for part in key])
