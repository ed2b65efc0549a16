"""The methods, and every choice that follows from the data and the budget. docs/method.md gives the reasons."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from n2v.config import Config
from n2v.model.architecture import Architecture

_CLASSIC = Config(
    depth=2, width=32, kernel=3, batch_norm=True, pooling="max", top_skip=True, residual=False, learning_rate=2e-3,
    loss="mse", mask_fraction=0.03, replacement="neighbour", radius=5, augment=True,
)  # fmt: skip
METHODS = {
    "auto": replace(
        _CLASSIC, width=None, batch_norm=False, pooling="average", learning_rate=3e-3, mask_fraction=0.2,
        replacement="gaussian", radius=2,
    ),
    "n2v": _CLASSIC,
    "n2v2": replace(_CLASSIC, pooling="blur", top_skip=False, replacement="median", radius=2),
}  # fmt: skip
NETWORK_SETTINGS = (
    "depth",
    "width",
    "kernel",
    "batch_norm",
    "pooling",
    "top_skip",
    "residual",
    "channels",
    "time_context",
)

# Rough throughput of the smallest network, in pixels a second. Fixed numbers, so that a choice is repeatable.
PIXEL_RATE = {"cpu": 1e6, "metal": 4e6, "cuda": 2e7}
BATCH_PIXELS = {"cpu": 2**14, "metal": 2**16, "cuda": 2**17}


def default_seconds(pixels: int, hardware: str) -> float:
    """A minute for 512 x 512 pixels on a CPU, slowly growing with the data."""
    return round(float(np.clip(60 * (pixels / 512**2) ** 0.2, 20, 150)) * (1 if hardware == "cpu" else 0.5))


def design(
    method: str,
    config: Config,
    shape: Sequence[int],
    levels: Sequence[float],
    joint: bool,
    pixels: int,
    work: float,
    structured: bool = False,
) -> Architecture:
    """The network for images of ``shape``, with ``pixels`` to learn from and a budget of ``work`` pixels.

    ``levels`` is each channel's noise, as a share of its standard deviation. ``structured`` is for a footprint.
    """
    assert config.depth is not None
    assert config.kernel is not None
    auto, rank = method == "auto", len(shape)
    # A wider network pays only if there is both the time to train it and the data to keep it from memorising.
    width = config.width or (32 if work > 6e8 and pixels > 6e6 else 24 if work > 1.5e8 and pixels > 3e6 else 16)
    amplify = min(levels) < (0.1 if structured else 0.42)
    widths = [width << level for level in range(config.depth + 1)]
    sides = np.minimum(shape, config.patch or shape)
    pools = [[2 if n >> level >= 4 else 1 for n in sides] for level in range(config.depth)]
    if rank == 3:
        for level, pool in enumerate(pools):
            pool[0] = 2 if not auto and sides[0] >> level >= 8 else 1
    if auto:
        widths = [min(w, 4 * width) for w in widths]
        middle: tuple[int, ...] = (widths[-1],)
        up = [(w,) * (4 - rank) for w in widths[:-1]]
    else:
        middle = (widths[-1], widths[max(0, config.depth - 1)])
        up = [(w, widths[max(0, level - 1)]) for level, w in enumerate(widths[:-1])]
    return Architecture(
        channels=len(levels),
        pools=tuple(map(tuple, pools)),
        down=tuple((w, w) for w in widths[:-1]),
        middle=middle,
        up=tuple(up),
        kernel=(config.kernel,) * rank,
        joint=joint or len(levels) == 1,
        time_context=config.time_context,
        pooling=str(config.pooling),
        merge="add" if auto else "concat",
        top_skip=bool(config.top_skip),
        batch_norm=bool(config.batch_norm),
        residual=bool(config.residual),
        separable=auto and rank == 3,
        sensitivity=auto,
        gains=tuple(round(1 / min(level, 1.0), 2) for level in levels) if auto and amplify else (),
    )


def patch_shape(config: Config, shape: Sequence[int], architecture: Architecture, hardware: str) -> tuple[int, ...]:
    usual = (64, 64) if len(shape) == 2 else (8, 32, 32) if hardware == "cpu" else (16, 64, 64)
    multiple = np.array(architecture.multiple)
    wanted = np.minimum(config.patch or np.maximum(usual, 2 * multiple), shape)
    return tuple(np.maximum(wanted // multiple * multiple, multiple).tolist())


def batch_size(patch: Sequence[int], hardware: str) -> int:
    return int(np.clip(BATCH_PIXELS[hardware] // math.prod(patch) // 2 * 2, 4 if math.prod(patch) <= 2**16 else 2, 64))


def mask_fraction(usual: float, footprint: np.ndarray) -> float:
    """Fewer blind spots under a footprint, so that most pixels stay visible."""
    return min(usual, 0.45 / int(footprint.sum()) ** 0.95 if footprint.sum() > 3 else 0.3 / int(footprint.sum()))


def weight_decay(passes: float, footprint: np.ndarray) -> float:
    """Stronger the more often each pixel is seen, which keeps the network from learning the noise by heart.

    Strong under a wide footprint too, or the network learns to recognise the holes, which prediction does not have.
    """
    return float(np.clip(0.1 * (passes / 100) ** 0.6, 0.7 if restore_box(footprint) else 0.1, 1.0))


def restore_box(footprint: np.ndarray) -> int:
    """For a footprint that is wide in both Y and X, the scale of the detail that it hides. A cross is not wide."""
    rows = footprint[..., 1:, :] & footprint[..., :-1, :]
    wide = (rows[..., 1:] & rows[..., :-1]).any()
    return max(3, min(footprint.shape[-2:]) - 2) if wide else 0


def channels_agree(parts: Sequence[np.ndarray], colour: bool = False) -> bool:
    """Whether all channels show the same structures. Then they are denoised jointly.

    A ``colour`` picture needs less evidence: saturated colours lower the correlation, though the edges are shared.
    """
    from scipy import ndimage

    calm = (ndimage.median_filter(part, (1, 1, 3, 1)) for part in parts[:32])  # hot pixels are in every channel
    detail = [ndimage.gaussian_filter(p, (0, 2, 2, 0)) - ndimage.uniform_filter(p, (1, 24, 24, 1)) for p in calm]
    pixels = np.concatenate([part.reshape(-1, part.shape[-1]) for part in detail])
    return bool(pixels.std(axis=0).min() > 0 and np.corrcoef(pixels.T).min() > (0.3 if colour else 0.7))
