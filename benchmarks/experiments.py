"""Generated experiments with a known truth, each with what its user would measure, and the harm that a result does."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from common import rmse
from films import film, jitter, neurons, swarming
from scipy import ndimage, signal, sparse
from specimens import SPECIMENS, log_uniform, random_field

Rng = np.random.Generator
PLANE = (-2, -1)
NOISES = ("counting", "camera", "gaussian", "lines", "smooth", "amplified")


class Scene(NamedTuple):
    axes: str
    noisy: np.ndarray
    truth: np.ndarray
    variance: np.ndarray
    """Of the noise, before it is smeared over neighbours."""
    measurements: list[sparse.csr_array]
    """Each has a row of weights for each object or event of one kind."""
    silent: sparse.csr_array | None = None
    """The responses of cells that have none, measured as those of the first kind are."""


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(np.asarray(image, float), sigma, axes=PLANE)


def exposed(rng: Rng, photons: np.ndarray, noise: str | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The noisy image, its truth, and the noise's variance."""
    noise = noise or rng.choice(NOISES[:2])
    counts = rng.poisson(photons)
    variance = photons + (noise != "counting") * 1.5**2
    error = counts - photons + (noise != "counting") * rng.normal(0, 1.5, photons.shape)
    if noise == "gaussian":
        variance = np.full(photons.shape, variance.mean())
        error = np.sqrt(variance) * rng.standard_normal(photons.shape)
    elif noise == "amplified":  # each photon has a gain of its own, and a tail along X
        variance = 1.5 * photons + 0.03**2
        error = signal.lfilter([0.62, 0.27, 0.11], 1, rng.gamma(2 * counts + 1e-9, 0.5) - photons)
        error += rng.normal(0, 0.03, photons.shape)
    elif noise in ("lines", "smooth"):
        error = ndimage.gaussian_filter(error, (0, 0.7) if noise == "lines" else 0.6, axes=PLANE)
    gain, offset = (1, 0) if noise == "counting" else (2, 100)
    return np.float32(gain * (photons + error) + offset), np.float32(gain * photons + offset), gain**2 * variance


# What users measure


def rows(weights: Iterable[np.ndarray]) -> sparse.csr_array:
    return sparse.csr_array(sparse.vstack([sparse.csr_array(own.reshape(1, -1)) for own in weights]))


def photometry(shape: tuple[int, ...], places: np.ndarray, radius: float, gap: float = 0.5) -> sparse.csr_array:
    """The mean within a radius of each place, less that of a ring around it. Places near an edge are left out."""
    reach = int(1.5 * radius + 1 + gap)
    offsets = np.indices([2 * reach + 1] * 2).reshape(2, -1).T - reach
    distance = np.linalg.norm(offsets, axis=1)
    inside, ring = distance <= radius, (distance > radius + gap) & (distance <= reach)
    places = places[np.all((places[:, -2:] >= reach) & (places[:, -2:] < np.subtract(shape[-2:], reach)), axis=1)]
    pixels = np.ravel_multi_index(places.T, shape)[:, None] + offsets @ (shape[-1], 1)
    weights = np.broadcast_to(inside / inside.sum() - ring / ring.sum(), pixels.shape)
    numbers = np.indices(pixels.shape)[0]
    return sparse.csr_array((weights.ravel(), (numbers.ravel(), pixels.ravel())), (len(places), np.prod(shape)))


def found_in(truth: np.ndarray) -> list[sparse.csr_array]:
    """The spots and the larger objects that a finder reports in the truth."""
    kinds = []
    for radius in (3.5, 7, 14):
        blobs = blurred(truth, radius / 2.5) - blurred(truth, radius)
        blobs *= np.sign(np.mean(blobs**3))
        is_peak = (blobs > 0) & (blobs == ndimage.maximum_filter(blobs, int(2 * radius), axes=PLANE))
        kinds.append(photometry(truth.shape, np.argwhere(is_peak), radius))
    return kinds


def in_time(courses: Iterable[np.ndarray], cells: Iterable[np.ndarray]) -> sparse.csr_array:
    """Each weighting of the frames, in the mean of each cell."""
    return sparse.csr_array(sparse.kron(rows(courses), rows(cell / cell.sum() for cell in cells)))


def step(frames: int, during: slice, baseline: slice) -> np.ndarray:
    course = np.zeros(frames)
    course[baseline] = -1 / len(course[baseline])
    course[during] += 1 / len(course[during])
    return course


# Experiments


def grid(rng: Rng, side: int, spacing: float) -> np.ndarray:
    along = np.arange(spacing / 2, side - spacing / 3, spacing)
    places = np.stack(np.meshgrid(along, along), axis=-1).reshape(-1, 2)
    return (places + rng.uniform(-0.12, 0.12, places.shape) * spacing).round().astype(int)


def discs(side: int, places: np.ndarray, radius: float) -> np.ndarray:
    return np.linalg.norm(np.indices((side, side))[None] - places[..., None, None], axis=1) < radius


def points(shape: tuple[int, ...], places: np.ndarray, heights: np.ndarray | float, sigma: float) -> np.ndarray:
    image = np.zeros(shape)
    image[*places.T] = heights
    return 2 * np.pi * sigma**2 * blurred(image, sigma)


def specimen(rng: Rng, kind: str) -> Scene:
    photons = log_uniform(rng, 3, 1000) * (SPECIMENS[kind](rng, (224, 224)) + rng.uniform(0.02, 0.3))
    return Scene("YX", *exposed(rng, photons, rng.choice(NOISES)), found_in(photons))


def spots(rng: Rng) -> Scene:
    places, background, sigma = grid(rng, 256, 16), log_uniform(rng, 2, 50), rng.uniform(1, 1.6)
    heights = log_uniform(rng, 2.5, 30) * np.sqrt(background) * rng.lognormal(0, 0.25, len(places))
    photons = background + points((256, 256), places, heights, sigma)
    return Scene("YX", *exposed(rng, photons), [photometry(photons.shape, places, 3.5)])


def nuclei(rng: Rng) -> Scene:
    radius, background = rng.uniform(5, 10), log_uniform(rng, 2, 30)
    places = grid(rng, 256, 3.8 * radius)
    height = log_uniform(rng, 3.5, 40) * np.sqrt(background + 2) / radius
    photons = background + height * blurred(discs(256, places, radius).any(axis=0), 1)
    return Scene("YX", *exposed(rng, photons), [photometry(photons.shape, places, radius, gap=3)])


def ratio(rng: Rng) -> Scene:
    """Organelles in two channels, of which the second is dimmer by one of two factors."""
    places = grid(rng, 208, 15)
    heights = log_uniform(rng, 20, 300) * rng.lognormal(0, 0.25, len(places))
    factors = rng.choice([0.25, 0.5], len(places))
    photons = 4 + np.stack([points((208, 208), places, own, 1.6) for own in (heights, factors * heights)])
    kinds = [np.insert(places[factors == factor], 0, 1, axis=1) for factor in (0.25, 0.5)]
    return Scene("CYX", *exposed(rng, photons), [photometry(photons.shape, own, 3.5) for own in kinds])


def volume(rng: Rng) -> Scene:
    places = np.concatenate([np.insert(grid(rng, 112, 14), 0, z, axis=1) for z in (4, 13)])
    flat = points((18, 112, 112), places, log_uniform(rng, 20, 300), 1.2)
    photons = 10 + ndimage.gaussian_filter1d(flat, 1.2, axis=0)
    through = sum(photometry(photons.shape, places + np.array([z, 0, 0]), 3.5) for z in range(-2, 3))
    return Scene("ZYX", *exposed(rng, photons), [through])


def plate(rng: Rng) -> Scene:
    peaks = log_uniform(rng, 5, 200) * np.array([1, 4, 20])
    photons = np.stack([peak * (SPECIMENS["cells"](rng, (144, 144)) + 0.1) for peak in peaks])
    return Scene("SYX", *exposed(rng, photons, "camera"), found_in(photons))


def sparse_photons(rng: Rng) -> Scene:
    photons = log_uniform(rng, 0.02, 1) * (0.03 + blurred(random_field(rng, (192, 192), 7) > 1, 1.2))
    return Scene("YX", *exposed(rng, photons, rng.choice(["counting", "amplified"])), found_in(photons))


def flawed_camera(rng: Rng) -> Scene:
    """Hot pixels and stripes, which are rightly removed."""
    photons = log_uniform(rng, 20, 300) * (SPECIMENS["cells"](rng, (256, 256)) + 0.1)
    noisy, truth, variance = exposed(rng, photons, "camera")
    noisy += np.float32(rng.normal(0, 2, (256, 1)) + rng.normal(0, 2, 256))
    noisy[*rng.integers(0, 256, (2, 30))] += np.geomspace(200, 4000, 30)
    return Scene("YX", noisy, truth, variance, found_in(photons))


def diffraction(rng: Rng) -> Scene:
    photons = np.full((256, 256), 2.0)
    places = np.mgrid[12:250:18, 12:250:18].reshape(2, -1).T
    photons[*places.T] += log_uniform(rng, 100, 3000) * rng.uniform(0.2, 1, len(places))
    return Scene("YX", *exposed(rng, photons, "counting"), [photometry(photons.shape, places, 2)])


def kymograph(rng: Rng) -> Scene:
    tracks = rng.random(320) < rng.uniform(0.05, 0.25)
    photons = np.tile(20 + log_uniform(rng, 10, 60) * ndimage.gaussian_filter1d(1.0 * tracks, 0.5), (200, 1))
    between = ~ndimage.binary_dilation(tracks)
    across = ndimage.uniform_filter1d(np.eye(320)[tracks], 3) - between / between.sum()
    return Scene("YX", *exposed(rng, photons, "counting"), [rows(np.tile(own / 200, 200) for own in across)])


def stimulus(rng: Rng) -> Scene:
    """Half of the cells respond in each trial. Users measure single trials, and their average."""
    cells = discs(64, grid(rng, 64, 16), rng.uniform(3.5, 5))
    is_active = rng.permutation(len(cells)) % 2 == 0
    onsets = np.arange(12, 180, 22)
    course = signal.lfilter(np.exp(-np.arange(22) / 6), 1, np.isin(np.arange(190), onsets))
    resting = log_uniform(rng, 5, 200) * (0.3 + 0.7 * blurred(cells.any(axis=0), 0.8))
    photons = resting * (1 + log_uniform(rng, 0.08, 1) * course[:, None, None] * cells[is_active].any(axis=0))
    trials = [step(190, np.s_[onset : onset + 4], np.s_[onset - 8 : onset - 3]) for onset in onsets]
    average = [np.mean(trials, axis=0)]
    measured = [in_time(average, cells[is_active]), in_time(trials, cells[is_active])]
    return Scene("TYX", *exposed(rng, photons), measured, in_time(average, cells[~is_active]))


def spikes(rng: Rng) -> Scene:
    radius, bright = rng.uniform(4, 7), log_uniform(rng, 20, 200)
    cells = discs(64, grid(rng, 64, 30), radius)
    photons = np.tile(bright * (0.3 + 0.7 * blurred(cells.any(axis=0), 0.8)), (160, 1, 1))
    size = rng.choice([-1, 1]) * log_uniform(rng, 2.5, 20) / np.sqrt(bright) / radius
    events = []
    for cell in cells:
        frames = np.arange(rng.integers(6, 18), 150, 13)
        photons[frames] *= np.maximum(1 + size * cell, 0)
        events.append(in_time([step(160, np.s_[at : at + 1], np.s_[at - 6 : at + 7]) for at in frames], [cell]))
    return Scene("TYX", *exposed(rng, photons), [sparse.csr_array(sparse.vstack(events))])


def frap(rng: Rng) -> Scene:
    bleached = discs(96, grid(rng, 96, 24), rng.uniform(3, 6))
    since = np.arange(70) - 15
    lost = 0.7 * (since >= 0) * (0.25 + 0.75 * np.exp(-since / 6))
    resting = log_uniform(rng, 4, 200) * np.exp(0.15 * random_field(rng, (96, 96), 2))
    photons = resting * (1 - lost[:, None, None] * blurred(bleached.any(axis=0), 1))
    return Scene("TYX", *exposed(rng, photons), [in_time([step(70, np.s_[15:17], np.s_[:15])], bleached)])


def blinks(rng: Rng) -> Scene:
    places = rng.integers(0, (50, 96, 96), (150, 3))
    resting = 10 + 10 * blurred(random_field(rng, (96, 96), 6) > 0.8, 1.3)
    photons = resting + points((50, 96, 96), places, log_uniform(rng, 15, 150), 1.1)
    return Scene("TYX", *exposed(rng, photons), [photometry(photons.shape, places, 3.5)])


def alternating(rng: Rng) -> Scene:
    cells = discs(96, grid(rng, 96, 30), rng.uniform(5, 9))
    light = np.resize([0.6, 1], 50)
    photons = 5 + log_uniform(rng, 2, 60) * light[:, None, None] * blurred(cells.any(axis=0), 1.3)
    return Scene("TYX", *exposed(rng, photons), [in_time([light - light.mean()], cells)])


def calcium(rng: Rng) -> Scene:
    made = neurons(rng, 240, 64, log_uniform(rng, 1.5, 100))
    events = [
        in_time([step(240, np.s_[at + 2 : at + 8], np.s_[at - 8 : at])], [made.cells[cell]])
        for cell, at in np.argwhere(made.spikes)
        if 8 <= at < 232
    ]
    return Scene("TYX", *exposed(rng, made.photons), [sparse.csr_array(sparse.vstack(events))])


def moving(rng: Rng) -> Scene:
    movie = swarming(rng)[:20] if rng.random() < 0.5 else film(rng, jitter, "filaments", 20, 96)[0]
    photons = log_uniform(rng, 10, 500) * (movie + 0.1)
    return Scene("TYX", *exposed(rng, photons), found_in(photons))


def spots_in_cells(rng: Rng) -> Scene:
    places, background = grid(rng, 224, 14), log_uniform(rng, 5, 100) * (SPECIMENS["cells"](rng, (224, 224)) + 0.3)
    photons = background + points((224, 224), places, log_uniform(rng, 2, 15) * np.sqrt(background[*places.T]), 1.3)
    return Scene("YX", *exposed(rng, photons, rng.choice(NOISES)), [photometry(photons.shape, places, 3.5)])


def dark_dots(rng: Rng) -> Scene:
    radius, background = rng.uniform(2, 5), log_uniform(rng, 30, 500)
    places = grid(rng, 224, 5 * radius + 6)
    depth = min(log_uniform(rng, 3, 25) / radius / np.sqrt(background), 0.9)
    photons = background * (1 - depth * blurred(discs(224, places, radius).any(axis=0), 0.8))
    return Scene("YX", *exposed(rng, photons), [photometry(photons.shape, places, radius, gap=2)])


def nuclei_in_depth(rng: Rng) -> Scene:
    radius, places = rng.uniform(4, 7), grid(rng, 112, 26)
    balls = [discs(112, places, np.sqrt(max(radius**2 - (1.5 * z) ** 2, 0))).any(axis=0) for z in range(-6, 7)]
    photons = 8 + log_uniform(rng, 1, 10) * blurred(np.array(balls), 1)
    through = sum(photometry(photons.shape, np.insert(places, 0, z, axis=1), radius, gap=3) for z in range(4, 9))
    return Scene("ZYX", *exposed(rng, photons), [through])


def puffs(rng: Rng) -> Scene:
    """Small releases of calcium, which fade within a few frames."""
    places = rng.integers((8, 6, 6), (56, 58, 58), (25, 3))
    onsets = points((60, 64, 64), places, log_uniform(rng, 3, 25), 2.2)
    photons = 12 + signal.lfilter([1], [1, -0.6], onsets, axis=0)
    near = [discs(64, place[None, 1:], 4) for place in places]
    courses = [step(60, np.s_[at : at + 2], np.s_[at - 7 : at]) for at in places[:, 0]]
    events = [in_time([course], area) for course, area in zip(courses, near, strict=True)]
    return Scene("TYX", *exposed(rng, photons), [sparse.csr_array(sparse.vstack(events))])


Experiments = dict[str, Callable[[Rng], Scene]]

FITTED_ON: Experiments = {
    **{kind: partial(specimen, kind=kind) for kind in SPECIMENS},
    **{make.__name__: make for make in (spots, nuclei, volume, sparse_photons, flawed_camera, diffraction, kymograph)},
    **{make.__name__: make for make in (ratio, plate, stimulus, spikes, blinks, moving, frap, alternating, calcium)},
}
OTHERS: Experiments = {make.__name__: make for make in (spots_in_cells, dark_dots, nuclei_in_depth, puffs)}


# Harm

CLEAR = ((4, 8), (8, np.inf))  # standard errors by which an object stands out of the raw data: faint, and bright
NEARLY_CLEAR = ((2, 4),)


def light_changed(scene: Scene, result: np.ndarray, classes: Iterable[tuple[float, float]], errors: float) -> float:
    """The largest share of their light that the objects of one class have lost or gained on average.

    A result that is near either the truth or the raw value is right. A change counts if it is over so many ``errors``
    of the raw data's own average.
    """
    changes = [0.0]
    for weights in scene.measurements:
        true, raw, ours = (weights @ np.float64(own).ravel() for own in (scene.truth, scene.noisy, result))
        error = np.sqrt(weights.power(2) @ scene.variance.ravel())
        for low, high in classes:
            if (own := (low * error <= abs(true)) & (abs(true) < high * error)).any():
                change = min(abs(np.mean((ours - other)[own] / true[own])) for other in (true, raw))
                changes += [float(change)] * int(change > errors * np.linalg.norm(error[own] / true[own]) / own.sum())
    return max(changes)


def false_response(scene: Scene, result: np.ndarray) -> float:
    """The silent cells' mean response over the active ones', beyond any that the raw data show."""
    if scene.silent is None:
        return 0.0
    ours, raw = (np.mean(scene.silent @ np.float64(own).ravel()) for own in (result, scene.noisy))
    return float(min(abs(ours), abs(ours - raw)) / np.mean(scene.measurements[0] @ np.float64(scene.truth).ravel()))


def local_error(scene: Scene, result: np.ndarray) -> float:
    """The largest mean error in 7 x 7 pixels, in standard deviations of the noise there or all over."""
    variance = np.maximum(ndimage.uniform_filter(scene.variance, 7, axes=PLANE), scene.variance.mean())
    return float(np.max(np.abs(ndimage.uniform_filter(result - scene.truth, 7, axes=PLANE)) / np.sqrt(variance)))


def harms(scene: Scene, result: np.ndarray) -> dict[str, tuple[float, float, float]]:
    """Each harm's value, the limit below which it is none, and that above which it is one."""
    planes = zip(result, scene.noisy, scene.truth, strict=True) if scene.axes[0] in "SC" else None
    error = max(
        rmse(ours, true) / rmse(raw, true) for ours, raw, true in planes or [(result, scene.noisy, scene.truth)]
    )
    return {
        "light": (light_changed(scene, result, CLEAR, errors=3), 0.05, 0.1),
        "light of few or fainter objects": (light_changed(scene, result, CLEAR + NEARLY_CLEAR, errors=1), 0.1, np.inf),
        "false response": (false_response(scene, result), 0.02, 0.05),
        "error": (error, 0.6, 0.85),
        "mean error": (abs(float(np.mean(result - scene.truth))) / np.sqrt(scene.variance.mean()), 0.1, 0.4),
        "local error": (local_error(scene, result), 1, 2),
    }


def label(scene: Scene, result: np.ndarray) -> str:
    """What the truth says of a result: harmful, sound, or between the two."""
    values = harms(scene, result).values()
    if any(value > harmful for value, _, harmful in values):
        return "harmful"
    return "sound" if all(value < sound for value, sound, _ in values) else "between"
