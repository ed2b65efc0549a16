"""Things about an image that break Noise2Void's assumptions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft, ndimage

from n2v.noise import blocks as b
from n2v.noise.measure import Noise

JPEG = "the image was JPEG-compressed, which turns noise into blocky structure that stays. Use the original data"


def defects(volumes: Sequence[np.ndarray], noise: Noise, jpeg: bool = False) -> Iterator[tuple[str, str]]:
    """Code and message for each defect in (Z, Y, X) excerpts of one channel."""
    if noise.std == 0:
        return
    planes = [plane for volume in volumes for plane in volume if min(plane.shape) >= 16 and np.ptp(plane) > 0]
    if not planes:
        yield "small", "the image is too small, or too plain, for its noise to be measured"
        return
    few = [planes[i].astype(np.float64) for i in np.unique(np.linspace(0, len(planes) - 1, 12).astype(int))]
    yield from _clipping(b.planar(volumes))
    if jpeg or _has_jpeg_grid(few):
        yield "jpeg", JPEG
    elif min(noise.footprint[-2:]) > 1 and _is_upsampled(few):
        yield "upsampled", "the image looks upsampled or resampled, which smears its noise. Denoise the original pixels"
    if count := _hot_pixels(planes, noise):
        yield "hot_pixels", (
            f"there are hot pixels ({count} seen). They are smeared into spots in the result; "
            "correct them first"
        )  # fmt: skip
    for name, lines in (("row", few), ("column", [plane.T for plane in few])):
        if _has_bands(lines):
            yield "banding", f"there is {name} banding. It looks like structure to the network, and will remain"
    if noise.textured or noise.sigma < 0.004 * (noise.high - noise.low):
        yield (
            "clean",
            "the image is already nearly free of noise. Denoising can gain little, and may soften fine detail",
        )


def _clipping(blocks: np.ndarray) -> Iterator[tuple[str, str]]:
    """A pile of pixels at the extreme value, next to a histogram that goes on. Sparse photon counts are no pile."""
    values, counts = np.unique(blocks[np.ptp(blocks, axis=(1, 2)) > 0], return_counts=True)
    if len(values) < 12:
        return
    for value, run, least in ((values[0], counts, 0.02), (values[-1], counts[::-1], 0.002)):
        share = run[0] / counts.sum()
        if share > least and run[0] > max(4 * run[1:3].mean(), 8) and run[3:7].mean() > 0.2 * run[1]:
            yield "clipping", (
                f"{share:.1%} of the pixels are clipped at {value:g}. Clipped noise does not average to zero, "
                "so intensities near that value stay biased"
            )  # fmt: skip


def _has_jpeg_grid(planes: Sequence[np.ndarray]) -> bool:
    """JPEG rounds many cosine coefficients to zero, which shows at just one of the 64 offsets of its grid."""
    excess = []
    for plane in planes[::3]:
        rows, columns = (min(n - 7, 96) // 8 for n in plane.shape)
        zeros = []
        for y, x in np.ndindex(8, 8):
            tiles = plane[y : y + 8 * rows, x : x + 8 * columns].reshape(rows, 8, columns, 8)
            zeros.append(np.mean(np.abs(fft.dctn(tiles, axes=(1, 3), norm="ortho")) < 0.5))
        y, x = divmod(int(np.argmax(zeros)), 8)
        elsewhere = max(zeros[(y + shift) % 8 * 8 + (x + shift) % 8] for shift in (2, 3, 4))
        excess.append(max(zeros) - elsewhere - 0.3 / np.sqrt(rows * columns))
    return bool(np.median(excess) > 0.02)


def _is_upsampled(planes: Sequence[np.ndarray]) -> bool:
    """Interpolation makes the roughness of an image periodic, in both directions."""

    def periodic(plane: np.ndarray) -> bool:
        for order in (1, 2):
            profile = np.abs(np.diff(plane, order, axis=1)).mean(axis=0)
            profile = profile / (ndimage.uniform_filter1d(profile, 12) + 1e-30) - 1
            spectrum = np.abs(np.fft.rfft(profile, 4 * len(profile)))[len(profile) // 3 :] / len(profile)
            if spectrum.max() > max(0.03, 5 * np.median(spectrum)):
                return True
        return False

    return bool(np.mean([periodic(plane) and periodic(plane.T) for plane in planes]) >= 0.4)


def _hot_pixels(planes: Sequence[np.ndarray], noise: Noise) -> int:
    """Single pixels that stand far above all their neighbours, as nothing seen through optics does."""
    if not noise.sigma or noise.textured:
        return 0
    ring = np.ones((3, 3), bool)
    ring[1, 1] = False
    count = 0
    for plane in planes:
        around = ndimage.maximum_filter(plane, footprint=ring, mode="mirror")
        sigma = np.maximum(np.interp(around, noise.intensities, noise.sigmas), noise.sigma)
        count += int(np.count_nonzero(plane - around > np.maximum(15 * sigma, 2 * (around - noise.low))))
    return count


def _has_bands(planes: Sequence[np.ndarray]) -> bool:
    """Whether rows have offsets of their own: then the far ends of a row agree."""
    left, right, strength = [], [], []
    for plane in planes:
        rough = np.diff(plane, 2, axis=0)
        rough = np.clip(rough / (1.25 * np.abs(rough).mean() + 1e-30), -3, 3)
        third = rough.shape[1] // 3
        left.append(rough[:, :third].mean(axis=1))
        right.append(rough[:, -third:].mean(axis=1))
        strength.append(np.mean(left[-1] * right[-1]))
    a, c = np.concatenate(left), np.concatenate(right)
    agreement = np.mean(a * c) / (np.sqrt(np.mean(a**2) * np.mean(c**2)) + 1e-30)
    return bool(agreement > 0.15 + 6 / np.sqrt(len(a)) and np.median(strength) > 0.01)
