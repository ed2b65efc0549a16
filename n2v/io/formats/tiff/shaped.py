"""The dialect of tifffile itself, which it calls "shaped". It holds any axes in any order, and any JSON."""

from __future__ import annotations

import json

from tifffile import EXTRASAMPLE

from n2v.io.formats.base import Output, Series
from n2v.io.formats.note import apply_note, is_note, make_note
from n2v.io.formats.tiff.dialect import Dialect, Layout, Source, skipping_odd_entry
from n2v.io.formats.tiff.tags import is_interleaved, is_rgb, standard_tags


def _describe(source: Source, series: Series) -> None:
    """The dialect has no calibration of its own, so only a file that n2v wrote has anything to add."""
    entries = json.loads(source.pages.keyframe.shaped_description)
    if is_note(entries):
        apply_note(series, entries)
        for axis, step in entries.get("scale", {}).items():
            with skipping_odd_entry():
                series.scale[axis] = float(step)


DIALECT = Dialect(matches=lambda source: source.pages.kind == "shaped", describe=_describe)


def layout(output: Output) -> Layout:
    """The axes as they are, with the calibration and the note in the description."""
    image = output.image
    letters = image.axes.replace("S", "Q")  # for tifffile, Q is an axis without a meaning and S is colour
    tags = standard_tags(image)
    if is_interleaved(image):
        letters = letters.replace("C", "S")
        colours = 3 if is_rgb(image) else 1
        extra_kind = EXTRASAMPLE.UNASSALPHA if image.alpha else EXTRASAMPLE.UNSPECIFIED
        tags["planarconfig"] = "contig"
        tags["extrasamples"] = [extra_kind] * (image.sizes["C"] - colours)
    metadata = {"axes": letters, "scale": dict(image.scale), **make_note(image, omit=["min_is_white"])}
    return Layout(order=list(range(image.ndim)), metadata=metadata, tags=tags)
