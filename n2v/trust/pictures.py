"""Figures, as PNG bytes. They are drawn without pyplot, so they disturb no notebook or GUI."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from n2v.images.image import Image
from n2v.images.stack import Stack
from n2v.noise.measure import MAP_REACH, Noise, covering

MAX_CHANNELS = 4
SIDE, ZOOM = 1024, 96


@dataclass(frozen=True)
class View:
    """One plane of an image and of its result, channels last."""

    noisy: np.ndarray
    denoised: np.ndarray
    caption: str


def view(noisy: Image, denoised: Image) -> View:
    """The middle of the plane with the most to see, out of a few."""
    before, after = Stack(noisy, 2), Stack(Image(denoised.data, noisy.axes, alpha=noisy.alpha), 2)
    region = tuple(slice(max(0, (n - SIDE) // 2), min(n, (n + SIDE) // 2)) for n in before.shape)
    candidates = np.unique(np.linspace(0, before.samples - 1, 9).astype(int)).tolist()
    sample = max(candidates, key=lambda index: after.read(index, region).std())
    key = dict(zip(noisy.axes, before.key(sample, region), strict=True))
    where = [f"{axis} = {key[axis].start}" for axis, n in before.looped.items() if n > 1]
    where += [f"the central {SIDE} pixels"] * (max(before.shape) > SIDE)
    where += [f"the first {MAX_CHANNELS} channels"] * (before.channels > MAX_CHANNELS)
    left, right = (stack.read(sample, region)[..., :MAX_CHANNELS] for stack in (before, after))
    return View(left, right, ", ".join(where))


def _figure(rows: int, columns: int, size: tuple[float, float]) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, dpi=100, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _png(figure: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def comparison(shown: View, *, residual: bool = True) -> bytes:
    """Before, after and residual at one contrast, each with a zoomed crop of the place with most detail."""
    from matplotlib.patches import Rectangle

    height, width, channels = shown.noisy.shape
    columns, tall = 2 + residual, 3.7 * float(np.clip(height / width, 0.3, 1.3)) + 0.3
    figure, panels = _figure(2 * channels, columns, (3.8 * columns, channels * (tall + 4)))
    panels[0, 0].get_gridspec().set_height_ratios([tall, 4] * channels)
    side = min(ZOOM, max(8, min(height, width) // 2), height, width)
    for c in range(channels):
        noisy, denoised = shown.noisy[..., c], shown.denoised[..., c]
        low, high = np.percentile(denoised, 0.1), np.percentile(denoised, 99.8)
        half = max(high - low, float(np.std(noisy - denoised)), 1e-12) / 2
        detail = ndimage.uniform_filter(ndimage.gaussian_gradient_magnitude(denoised, 1.5), side, mode="constant")
        y, x = np.clip(
            np.subtract(np.unravel_index(detail.argmax(), detail.shape), side // 2), 0, (height - side, width - side)
        )
        pictures = [
            ("Noisy", noisy, low),
            ("Denoised", denoised, low),
            ("Residual (noisy − denoised)", noisy - denoised, -half),
        ]
        for column, (title, pixels, black) in enumerate(pictures[:columns]):
            whole, zoomed = panels[2 * c : 2 * c + 2, column]
            for panel, part in ((whole, pixels), (zoomed, pixels[y : y + side, x : x + side])):
                panel.imshow(part, cmap="gray", vmin=black, vmax=black + 2 * half, interpolation="nearest")
                panel.set_axis_off()
            whole.add_patch(Rectangle((x - 0.5, y - 0.5), side, side, fill=False, edgecolor="#f0b400"))
            whole.set_title(title + (f", channel {c}" if channels > 1 else ""))
    return _png(figure)


def noise(noises: Sequence[Noise], footprints: Sequence[np.ndarray] | None = None) -> bytes:
    """For each channel: noise against intensity, correlation along each axis, and its map under the footprint."""
    from matplotlib.patches import Rectangle

    noises = noises[:MAX_CHANNELS]
    figure, panels = _figure(len(noises), 3, (11.4, 3.3 * len(noises)))
    for c, (found, (level, along, plane)) in enumerate(zip(noises, panels, strict=True)):
        level.plot(found.intensities, found.sigmas, "o-")
        title = "Noise level" + (f", channel {c}" if len(noises) > 1 else "")
        level.set(
            xlabel="intensity", ylabel="standard deviation", title=title, ylim=(0, 1.15 * max(found.sigmas, default=1))
        )
        for axis, values in found.correlation.items():
            along.plot(range(1, len(values) + 1), values, "o-", label=axis)
        along.axhline(0, color="grey", linewidth=0.5, label=None if found.correlation else "not measurable")
        along.set(xlabel="distance in pixels", title="Noise correlation", ylim=(-0.4, 1))
        along.legend()
        footprint = covering([found]) if footprints is None else footprints[c]
        footprint = footprint.reshape(-1, *footprint.shape[-2:]).max(axis=0)
        edge = MAP_REACH + 0.5
        picture = plane.imshow(
            found.correlation_map or [[0.0]], cmap="RdBu_r", vmin=-1, vmax=1, extent=(-edge, edge, edge, -edge)
        )
        for y, x in np.argwhere(footprint) - np.array(footprint.shape) // 2:
            plane.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, edgecolor="black"))
        plane.set(xlabel="X", ylabel="Y", title="Correlation map and footprint")
        figure.colorbar(picture, ax=plane)
    return _png(figure)


def loss(history: Sequence[dict[str, float]]) -> bytes:
    figure, ((panel,),) = _figure(1, 1, (7, 3))
    for key, label in (("loss", "training"), ("validation_loss", "validation (held-out pixels)")):
        records = [record for record in history if key in record]
        panel.plot([r["step"] for r in records], [r[key] for r in records], ".-", label=label)
    panel.set(xlabel="step", ylabel="error at the blind spots")
    panel.legend()
    return _png(figure)
