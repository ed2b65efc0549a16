"""Things that microscopes and cameras see, before any blur. None is negative, and their heights mean nothing.

The ranges of sizes are not tuned: they reach from what sampling allows to what fills the network's view.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy

from pretraining.drawing import Canvas

MOST_OVALS = 300  # more would take longer to draw than to learn from


def texture(canvas: Canvas, most_contrast: float = 0.8) -> np.ndarray:
    """A factor around 1."""
    kind = canvas.rng.choice(["rough", "smooth", "wavy"], p=[0.55, 0.35, 0.1])
    if kind == "rough":
        field = canvas.rough_field(most_stretch=8 if canvas.chance(0.3) else 1.5)
    elif kind == "smooth":
        field = canvas.smooth_field(canvas.between(0.6, 8), most_stretch=10 if canvas.chance(0.3) else 1.5)
    else:
        field = canvas.wavy_field(canvas.between(3.5, 24))
    return np.exp(canvas.between(most_contrast / 10, most_contrast) * field)


def patches(canvas: Canvas) -> np.ndarray:
    """Areas with a soft or a sharp outline, such as cytoplasm or tissue."""
    field = canvas.smooth_field(canvas.between(4, 25)) + canvas.between(0.03, 0.5) * canvas.rough_field()
    return np.asarray(0.5 + 0.5 * np.tanh((field - canvas.rng.uniform(-0.8, 1.2)) / canvas.between(0.02, 0.8)))


def haze(canvas: Canvas) -> np.ndarray:
    """Light from out of focus, or uneven illumination."""
    return np.exp(canvas.between(0.2, 1) * canvas.smooth_field(canvas.between(4, 30)))


def spots(canvas: Canvas) -> np.ndarray:
    """Points, from sparse to crowded."""
    places = canvas.places(canvas.between(2.5, 40))
    return canvas.dots(places, canvas.rng.lognormal(0, canvas.rng.uniform(0, 1), len(places)))


def curves(canvas: Canvas) -> np.ndarray:
    """Tubules and fibres: short or long, bent or straight, crossing or in bundles."""
    rng = canvas.rng
    length = canvas.between(6, 200)
    starts = canvas.places(canvas.between(3, 25) * length ** (1 / len(canvas.shape)) / 2)
    shape = (len(starts), round(2 * length), len(canvas.shape))
    headings = (
        rng.standard_normal((shape[0], 1, shape[2])) + canvas.chance(0.4) * canvas.between(2, 20) * canvas.direction()
    )
    headings /= np.linalg.norm(headings, axis=-1, keepdims=True)
    turning = rng.standard_normal(shape).cumsum(axis=1) * canvas.between(0.02, 2) / length**0.5 / 5
    headings = headings + turning + turning.cumsum(axis=1) / 30
    steps = 0.5 * headings / np.linalg.norm(headings, axis=-1, keepdims=True)
    brightness = rng.lognormal(0, rng.uniform(0, 0.8), (shape[0], 1))
    beads = rng.lognormal(0, rng.uniform(0, 1), shape[:2])
    places = starts[:, None] + steps.cumsum(axis=1)
    return canvas.dots(places.reshape(-1, shape[2]), (brightness * beads).ravel())


def sheets(canvas: Canvas) -> np.ndarray:
    """Winding membranes, which are lines in a plane."""
    field = canvas.smooth_field(canvas.between(2, 14), most_stretch=5)
    slope = np.sqrt(sum(part**2 for part in np.gradient(field, *canvas.steps))) + 1e-3
    distance = (field - canvas.rng.uniform(-1, 1)) / slope
    return np.exp(-((distance / canvas.between(0.6, 2)) ** 2))


def ovals(canvas: Canvas) -> np.ndarray:
    """Nuclei, vesicles or bacteria: filled or hollow, apart or overlapping."""
    radius = canvas.between(2, 30)
    places = canvas.places(radius * canvas.between(1.5, 6))[:MOST_OVALS]
    radii = radius * canvas.rng.lognormal(0, canvas.rng.uniform(0.1, 0.4), len(places))
    rim = canvas.chance(0.35) * canvas.between(0.3, 8)
    dome = canvas.chance(0.3) * canvas.rng.uniform(0.3, 1)
    join = np.add if canvas.chance(0.4) else np.maximum
    image = canvas.blank()
    for own, (box, distance) in zip(radii, canvas.ovals(radii, places), strict=True):
        inside = (0.5 - distance).clip(0, 1) * ((-distance / own).clip(1e-3, 1) ** dome)
        image[box] = join(image[box], canvas.between(0.3, 1) * (inside + rim * np.exp(-(distance**2))))
    return image


def tissue(canvas: Canvas) -> np.ndarray:
    """Cells that touch, each with a brightness of its own, and the walls between them."""
    size = canvas.between(8, 50)
    seeds = np.concatenate([canvas.places(size), canvas.places(2 * size)])
    bend = canvas.between(0.01, 0.15) * size
    pixels = np.moveaxis(np.indices(canvas.shape), 0, -1) * canvas.steps
    pixels += np.stack([bend * canvas.smooth_field(size / 4) for _ in canvas.shape], axis=-1)
    distances, nearest = scipy.spatial.KDTree(seeds).query(pixels, k=2)
    from_wall = (distances[..., 1] - distances[..., 0]) / 2
    levels = canvas.rng.random(len(seeds))[nearest]
    share = (0.5 + from_wall).clip(0, 1)
    inside = share * levels[..., 0] + (1 - share) * levels[..., 1]
    return np.asarray(canvas.between(0.03, 3) * inside + np.exp(-((from_wall / canvas.between(0.6, 2)) ** 2)))


def collage(canvas: Canvas) -> np.ndarray:
    """Textured objects of all sizes that hide each other, which has the statistics of photographs."""
    surfaces = [texture(canvas, 0.5) for _ in range(3)] + [haze(canvas) ** 0.2] * 2
    count = round(canvas.between(8, MOST_OVALS))
    radii = np.minimum(canvas.between(2, 10) * (1 + canvas.rng.pareto(1.5, count)), 60)
    places = canvas.rng.random((count, len(canvas.shape))) * canvas.shape * canvas.steps
    image = surfaces[0] * canvas.rng.uniform(0.2, 1)
    for box, distance in canvas.ovals(radii, places):
        cover = (0.5 - distance).clip(0, 1)
        surface = surfaces[canvas.rng.integers(len(surfaces))]
        image[box] += cover * (canvas.rng.uniform(0.05, 1) * surface[box] - image[box])
    return np.asarray(image)


def grating(canvas: Canvas) -> np.ndarray:
    """Parallel stripes in an area, as in muscle, crystals and buildings."""
    pixels = np.moveaxis(np.indices(canvas.shape), 0, -1) * canvas.steps
    heading = np.eye(len(canvas.shape))[canvas.rng.integers(-2, 0)] if canvas.chance(0.3) else canvas.direction()
    phase = 2 * np.pi * (pixels @ heading) / canvas.between(3.5, 40) + canvas.between(0.05, 3) * canvas.smooth_field(20)
    return np.asarray((1 + np.tanh(canvas.between(0.5, 4) * np.sin(phase))) * patches(canvas))


STRUCTURES: dict[Callable[[Canvas], np.ndarray], float] = {
    patches: 3,
    haze: 1,
    texture: 1.5,
    spots: 3,
    curves: 4,
    sheets: 1.5,
    ovals: 3,
    tissue: 1,
    grating: 0.3,
}
"""What a microscope's scene is made of, each with how often it comes."""
