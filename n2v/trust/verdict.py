"""Judging a denoised image by what it took away from the noisy one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from n2v.errors import InputError
from n2v.images.image import Image
from n2v.images.stack import Stack
from n2v.noise import blocks as b
from n2v.noise.measure import measure

GRADES = ("good", "doubtful", "bad")

# For each measure: where doubt starts, where the result is bad, and the reason in words.
_LIMITS = {
    "noise_left": (0.5, 0.8, "too little noise was removed: about {:.0%} of it is still there"),
    "structure": (
        0.08,
        0.2,
        "structure was removed along with the noise (it shows in the residual): the result is blurred",
    ),
    "bias": (0.2, 0.5, "intensities are biased, by {:.2g} times the noise's standard deviation"),
    "peaks": (0.1, 0.25, "the intensity of the brightest structures changed, by {:.0%} or more"),
    "checkerboard": (0.3, 2.0, "the result has a checkerboard or stripe pattern that is one pixel wide"),
}


def judge(noisy: Image, denoised: Image) -> dict[str, Any]:
    """``verdict``, ``reasons``, and the ``measures`` of each channel behind them."""
    if noisy.shape != denoised.shape:
        raise InputError(f"{denoised.name}: its shape {denoised.shape} is not that of {noisy.name}, {noisy.shape}")
    stack = Stack(noisy)
    before = b.excerpts([stack])
    after = b.excerpts([Stack(Image(denoised.data, noisy.axes, name=denoised.name, alpha=noisy.alpha))])
    grade, reasons, measures = 0, [], []
    for c in range(stack.channels):
        found = dict(_measures([part[..., c] for part in before], [part[..., c] for part in after]))
        measures.append({name: round(value, 4) for name, value in found.items()})
        where = f"channel {c}: " if stack.channels > 1 else ""
        for name, value in found.items():
            doubtful, bad, reason = _LIMITS[name]
            if value > doubtful:
                grade = max(grade, 1 + (value > bad))
                reasons.append(where + reason.format(value))
    if not any(measures):
        grade, reasons = 1, ["the image is too small, or has too little noise, for the result to be judged"]
    elif not reasons:
        reasons = ["the noise is gone, and the residual shows no structure, bias or checkerboard"]
    return {"verdict": GRADES[grade], "reasons": reasons, "measures": measures}


def _measures(before: list[np.ndarray], after: list[np.ndarray]) -> Iterator[tuple[str, float]]:
    noisy, result = b.planar(before), b.planar(after)
    live = b.average(b.finest(noisy) ** 2) > 0
    if not live.any():
        return
    noisy, result, noise = noisy[live], result[live], measure(before, 2)
    residual = noisy - result
    flat = b.flattest(noisy)
    energy = b.average(b.detrend(noisy[flat]) ** 2)
    # Noise is left if the residual is weak, or if the flattest places are still rough.
    removed = np.median(b.average(b.detrend(residual[flat]) ** 2) / energy)
    rough = [np.diff(blocks[flat], axis=axis) for blocks in (result, noisy) for axis in (1, 2)]
    y, x, noisy_y, noisy_x = (b.average(step**2) for step in rough)
    remaining = np.median((y + x) / (noisy_y + noisy_x))
    yield "noise_left", float(min(1.0, max(1 - np.sqrt(removed), np.sqrt(remaining))))

    # Structure makes neighbours in the residual agree more than they do in the noise. Look where there is most.
    centred = residual - b.average(residual)[:, None, None]
    busy = np.argsort(-b.coarse_energy(noisy) / b.average(b.finest(noisy) ** 2))[: max(len(noisy) // 8, 8)]
    if removed > 0.01:
        excess = 0.0
        for axis, name in ((1, "Y"), (2, "X")):
            # One estimate of the noise's own correlation runs low, and the other includes some fine texture.
            low, high = noise.correlation[name][0], b.along(b.detrend(noisy[flat]), axis, 1)[0] + 0.02
            own = max(low, high) if noise.footprint[axis - 1] > 1 else (low + high) / 2
            excess += (b.along(centred[busy], axis, 1)[0] - own) / 2
        yield "structure", float(excess - 0.2 / np.sqrt(len(busy)))

    worst = 0.0
    for group in b.intensity_groups((noisy + result) / 2, 6):
        level, offsets = noisy[group].mean(), b.average(residual[group])
        sigma = max(float(np.interp(level, noise.intensities, noise.sigmas)), noise.sigma)
        chance = 3 * offsets.std() / np.sqrt(len(group))
        worst = max(worst, (abs(offsets.mean()) - chance - 0.005 * (level - noise.low)) / sigma)
    yield "bias", float(worst)

    yield "peaks", _peak_change(result, residual)

    # Power at the three patterns that alternate every pixel, beyond that of the frequencies next to them.
    power, base = ((np.abs(np.fft.fft2(b.detrend(blocks))) ** 2).mean(axis=0) for blocks in (result, noisy))
    half = b.SIDE // 2
    peaks = [
        (power[y, x] - 3 * max(power[y - 1, x - 1], power[y + 1, x + 1])) / (base[y, x] + 1e-30)
        for y, x in ((half, half), (0, half), (half, 0))
    ]
    yield "checkerboard", float(max(0, max(peaks) - 2 / np.sqrt(len(noisy))))


def _peak_change(result: np.ndarray, residual: np.ndarray) -> float:
    """Small bright structures vanish in the mean of a block, and they are what people measure."""
    worst, background = 0.0, np.median(result)
    for level in np.quantile(result, (0.99, 0.999)):
        top = result >= level
        removed, height = residual[top], result[top].mean() - background
        if len(removed) >= 30 and height > removed.std():
            # A result follows the noise a little, so where it is brightest the noise tends to be positive.
            change = max(-removed.mean(), removed.mean() - 0.5 * removed.std())
            worst = max(worst, (change - 3 * removed.std() / np.sqrt(len(removed))) / height)
    return float(worst)
