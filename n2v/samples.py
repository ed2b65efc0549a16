"""Generated cell-like images, for trying n2v without any download."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from n2v.errors import InputError
from n2v.images.image import Image

NAMES = ("2d", "3d", "rgb", "line_noise")


def _texture(rng: np.random.Generator, shape: tuple[int, ...], sigma: float) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), sigma, mode="wrap")
    return np.asarray(field / field.std())


def _cells(rng: np.random.Generator, shape: tuple[int, ...], radius: float) -> np.ndarray:
    """Three stains, channels last: membranes with vesicles, filaments, and nuclei."""
    places = np.indices(shape, np.float32) + np.stack([_texture(rng, shape, radius / 3) for _ in shape]) * radius / 12
    centres: list[np.ndarray] = []
    for centre in rng.uniform(0, shape, (300, len(shape))):
        if all(np.linalg.norm(centre - other) > 1.9 * radius for other in centres):
            centres.append(centre)
    distance = np.full(shape, np.inf, np.float32)
    for centre in centres:
        offsets = np.moveaxis(places, 0, -1) - centre.astype(np.float32)
        distance = np.minimum(distance, np.linalg.norm(offsets, axis=-1) / (radius * rng.uniform(0.8, 1.05)))
    cytoplasm = (distance > 0.45) & (distance < 1)
    vesicles = ndimage.gaussian_filter((rng.random(shape) < 0.002) * cytoplasm * 1.0, 1.2)
    membranes = np.exp(-(((distance - 1) * radius / 1.3) ** 2)) + 1.5 * vesicles / vesicles.max()
    filaments = cytoplasm * (0.15 + 0.7 * np.exp(-((_texture(rng, shape, 4) / 0.2) ** 2)))
    nuclei = (distance < 0.42) * np.clip(0.7 + 0.18 * _texture(rng, shape, 2), 0, None)
    return np.stack([ndimage.gaussian_filter(stain, 0.9) for stain in (membranes, filaments, nuclei)], axis=-1)


def sample(name: str = "2d", *, noisy: bool = True) -> Image:
    """A generated image: ``2d``, ``3d``, ``rgb`` or ``line_noise``. ``noisy=False`` gives its ground truth."""
    if not isinstance(name, str) or name.lower() not in NAMES:
        raise InputError(f"there is no sample {name!r}; choose from {', '.join(NAMES)}")
    name = name.lower()
    rng = np.random.default_rng(NAMES.index(name))
    shape, radius = {"3d": ((32, 128, 128), 20), "rgb": ((256, 256), 40)}.get(name, ((384, 384), 48))
    stains = _cells(rng, shape, radius)
    photons = 1 + 14 * (stains if name == "rgb" else stains.sum(axis=-1))
    offset, gain, dtype = (25, 7, np.uint8) if name == "rgb" else (100, 10, np.uint16)
    pixels = (offset + gain * photons).astype(np.float32)
    if noisy:
        noise = rng.poisson(photons) - photons + rng.normal(0, 1.0, photons.shape)
        if name == "line_noise":  # a slow amplifier smears the noise along the scan line
            noise = ndimage.convolve1d(noise, [0.4, 0.82, 0.4], axis=-1)
        pixels = np.clip(np.rint(pixels + gain * noise), 0, np.iinfo(dtype).max).astype(dtype)
    axes = {"3d": "ZYX", "rgb": "YXC"}.get(name, "YX")
    return Image(pixels, axes, scale=dict.fromkeys("ZYX", 0.2), name=f"sample {name}")
