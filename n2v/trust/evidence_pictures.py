"""The figures that back a verdict: the worst place, a movie's traces, and the response to test signals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from n2v.trust.comparison import Pair
from n2v.trust.pictures import COLUMN_WIDTH, MAX_CHANNELS, ZOOM_COLOUR, contrast_range, new_figure, outline, png
from n2v.trust.timing import FEWEST_FRAMES, liveliest_traces
from n2v.trust.verdict import Where, place_in_words

if TYPE_CHECKING:
    from n2v.trust.response import Response

PLACE_SIDE = 48  # pixels that are shown
MARK_SIDE = 11
ROW_HEIGHT = 3.2  # inches
TRACE_HEIGHT = 1.7
RAW_COLOUR = "#9a9a9a"


def worst_place(pair: Pair, where: Where) -> bytes:
    """Before, after and residual around one pixel."""
    source = pair.source
    sample = (
        np.ravel_multi_index([where.get(axis, 0) for axis in source.looped], tuple(source.looped.values()))
        if source.looped
        else 0
    )
    sides = np.minimum((1, PLACE_SIDE, PLACE_SIDE)[-source.rank :], source.shape)
    middle = np.array([where.get(axis, 0) for axis in source.spatial])
    starts = np.clip(middle - sides // 2, 0, source.shape - sides)
    region = tuple(map(slice, starts.tolist(), (starts + sides).tolist()))
    before, after = (pixels[0, ..., where.get("C", 0)] for pixels in pair.read(int(sample), region))
    black, contrast = contrast_range(before, before - after)

    figure = new_figure(3 * COLUMN_WIDTH, ROW_HEIGHT)
    shown = [("Noisy", before, black), ("Denoised", after, black), ("Residual", before - after, -contrast / 2)]
    top, left = (middle - starts)[-2:] - MARK_SIDE // 2
    for panel, (title, pixels, low) in zip(figure.subplots(1, 3), shown, strict=True):
        panel.imshow(pixels, cmap="gray", vmin=low, vmax=low + contrast, interpolation="nearest")
        outline(panel, top, left, MARK_SIDE, ZOOM_COLOUR)
        panel.set_title(title)
        panel.set_axis_off()
    return png(figure)


def traces(pair: Pair) -> bytes | None:
    """The liveliest small areas of a movie's first channels, before and after. None for a still image."""
    if pair.source.sizes.get("T", 1) < FEWEST_FRAMES:
        return None
    chunk = next(pair.chunks())
    channels = min(pair.source.channels, MAX_CHANNELS)
    found = [
        (trace, ({"C": channel} if channels > 1 else {}) | chunk.place(trace.middle), pair.source.offsets[channel])
        for channel in range(channels)
        for trace in liveliest_traces(chunk.before[..., channel], chunk.after[..., channel])
    ]
    if not found:
        return None
    figure = new_figure(3 * COLUMN_WIDTH, TRACE_HEIGHT * len(found))
    panels = figure.subplots(len(found), sharex=True, squeeze=False)[:, 0]
    for panel, (trace, where, offset) in zip(panels, found, strict=True):
        frames = where.pop("T") + np.arange(len(trace.before))
        panel.plot(frames, trace.before + offset, color=RAW_COLOUR, linewidth=0.7, label="noisy")
        panel.plot(frames, trace.after + offset, linewidth=1.2, label="denoised")
        panel.set_title(place_in_words(where), loc="left", fontsize="medium")
    panels[0].legend(ncols=2)
    panels[-1].set_xlabel("frame")
    return png(figure)


def response_curves(response: Response) -> bytes:
    """What is kept at each height, with a line for each channel."""
    plots = [("spots", "kept", "Spots: intensity kept"), ("spots", "widening", "Spots: width, after over before")]
    if response.transients:
        plots += [("transients", "kept", "Transients: height kept"), ("transients", "early", "Share a frame early")]
    figure = new_figure(3 * COLUMN_WIDTH, ROW_HEIGHT)
    for panel, (kind, key, title) in zip(figure.subplots(1, len(plots)), plots, strict=True):
        for own in response.channels[:MAX_CHANNELS]:
            heights, values = ([point[name] for point in own[kind]] for name in ("height", key))
            panel.semilogx(heights, values, "o-", label=f"channel {own['channel']}")
        panel.axhline(0 if key == "early" else 1, color=RAW_COLOUR, linewidth=0.7)
        panel.set(title=title, xlabel="height above the background")
        panel.set_ylim(bottom=min(0, panel.get_ylim()[0]))
        panel.xaxis.set_major_formatter("{x:g}")
        if len(response.channels) > 1:
            panel.legend()
    return png(figure)
