"""Noise-free images: structures, seen by fluorescence, in transmitted light or electrons, or by a camera."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from pretraining.drawing import Canvas, log_uniform, standardised
from pretraining.structures import STRUCTURES, collage, patches, texture

KINDS = {"fluorescence": 0.62, "transmission": 0.16, "photograph": 0.19, "empty": 0.03}
BLURS = (0.55, 3.0)  # the optics' standard deviation in pixels: from undersampled to oversampled
LENS_BLURS = (0.2, 0.9)  # photographs are sharper
SLICE_STEPS = (1, 5)  # in pixels along X
AXIAL_BLURS = (1, 3.5)  # as a multiple of the lateral one
MOST_STRUCTURES = 4
BRIGHT_PERCENTILE = 99.5
_TINY = 1e-9


def scene(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """A float32 image that is never negative, and has a mean of 1."""
    canvas = Canvas(rng, shape, log_uniform(rng, *SLICE_STEPS))
    kind = rng.choice(list(KINDS), p=list(KINDS.values()))
    if kind == "empty":
        return canvas.blank() + 1
    if kind == "photograph":
        image = blurred(canvas, collage(canvas), canvas.between(*LENS_BLURS))
    elif kind == "transmission":
        image = _transmitted(canvas, _specimen(canvas))
    else:
        image = _specimen(canvas)
        image += canvas.between(0.003, 1.5) * image.mean()
    image = np.maximum(image, 0) + _TINY
    return np.asarray(image / image.mean(), np.float32)


def _specimen(canvas: Canvas) -> np.ndarray:
    """A few structures through the same optics, with some light from out of focus."""
    structures = list(STRUCTURES)
    shares = np.array(list(STRUCTURES.values()))
    blur = canvas.between(*BLURS)
    outline = patches(canvas)
    image = canvas.blank()
    for index in canvas.rng.choice(len(shares), canvas.rng.integers(MOST_STRUCTURES) + 1, p=shares / shares.sum()):
        layer = structures[index](canvas)
        if canvas.chance(0.65):
            layer = layer * texture(canvas)
        if canvas.chance(0.4):
            layer = layer * outline
        layer = blurred(canvas, layer, blur * (canvas.between(1, 2.5) if canvas.chance(0.25) else 1))
        height = max(np.percentile(layer, BRIGHT_PERCENTILE), 0.2 * layer.max(), _TINY)
        image += canvas.between(0.15, 1) * layer / height
    if canvas.chance(0.6):
        image += canvas.between(0.1, 2) * blurred(canvas, image, blur * canvas.between(1.5, 6))
    return image


def _transmitted(canvas: Canvas, specimen: np.ndarray) -> np.ndarray:
    """Absorption on a bright field, often with the halo of phase contrast or the relief of DIC."""
    image = np.exp(-canvas.between(0.2, 2.5) * specimen)
    if canvas.chance(0.35):
        relief = specimen - blurred(canvas, specimen, canvas.between(1, 5))
    elif canvas.chance(0.4):
        slopes = np.gradient(specimen, axis=(-2, -1))
        relief = canvas.rng.normal() * slopes[0] + canvas.rng.normal() * slopes[1]
    else:
        return np.asarray(image)
    return np.asarray(image * np.exp(canvas.between(0.05, 0.4) * standardised(relief).clip(-6, 6)))


def blurred(canvas: Canvas, image: np.ndarray, sigma: float) -> np.ndarray:
    """Through optics with this lateral blur. Axes before the canvas's own are left as they are."""
    axial = sigma * canvas.between(*AXIAL_BLURS) / canvas.slice_step
    sigmas = (axial, sigma, sigma)[-len(canvas.shape) :]
    leading = (0,) * (image.ndim - len(sigmas))
    return np.asarray(ndimage.gaussian_filter(image, leading + sigmas, truncate=3), np.float32)
