"""Which layers are the channels of one image."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from napari_n2v.axes import leading_axes, pixels
from napari_n2v.origins import origin_of


def channel_layers(layer: Any, images: Sequence[Any], selected: Collection[Any]) -> list[Any]:
    """The layer with those that belong to it, in the order of ``images``.

    n2v's reader says which do. Other layers must lie on each other in different colours, and be blended, come from
    one file, or be selected together.
    """
    if layer.rgb or "C" in leading_axes(layer):
        return [layer]
    alike = [other for other in images if lies_on(other, layer)]
    if group := origin_of(layer).get("group"):
        own = [other for other in alike if origin_of(other).get("group") == group]
        if len(own) > 1 and _are_distinct([origin_of(other).get("channel") for other in own]):
            return sorted(own, key=lambda other: origin_of(other).get("channel", 0))
    else:
        run = _run_with(layer, [other for other in alike if _source(other) == _source(layer)])
        if len(run) > 1 and (layer.source.path or all(other.blending == "additive" for other in run[1:])):
            return run
    chosen = [other for other in alike if other in selected]
    return chosen if layer in chosen and _are_distinct([other.colormap.name for other in chosen]) else [layer]


def lies_on(one: Any, other: Any) -> bool:
    """Whether each pixel of one layer is at the place of the other's."""
    return (
        (pixels(one).shape, one.rgb) == (pixels(other).shape, other.rgb)
        and np.allclose(one.scale, other.scale, atol=0)
        and np.allclose(one.translate, other.translate)
    )


def _are_distinct(values: Sequence[Hashable]) -> bool:
    return len(set(values)) == len(values)


def _source(layer: Any) -> Hashable:
    return origin_of(layer).get("group"), layer.source.path


def _run_with(layer: Any, candidates: Sequence[Any]) -> list[Any]:
    """A colour that comes again begins the next image, and so does an opaque layer after blended ones."""
    runs: list[list[Any]] = [[]]
    for other in candidates:
        run = runs[-1]
        is_opaque_again = run and other.blending != "additive" and not other.source.path
        if is_opaque_again or other.colormap.name in [member.colormap.name for member in run]:
            runs.append([])
        runs[-1].append(other)
    return next((run for run in runs if layer in run), [layer])
