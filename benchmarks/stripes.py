"""Row and column offsets: how much of them is left, how often clean planes are taken for striped, and the time."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator

import numpy as np
from common import DATA, header, row
from scipy import ndimage
from specimens import SPECIMENS, camera, log_uniform

import n2v
from n2v.observing.stripes import find_stripes

Shape = tuple[int, int]
STRENGTHS = (0.5, 1, 2, 5, 10)  # the standard deviation of the offsets in counts; the background's noise is 4.1
SIDES = (48, 512)  # of the clean planes


def straight_fibres(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """From one fibre to one for each row, exactly along the rows, over all or part of the width."""
    y, x = np.ogrid[: shape[0], : shape[1]]
    count = round(log_uniform(rng, 1, shape[0]))
    centres = rng.uniform(0, shape[0], count).round(rng.choice([0, 3]))
    across = np.exp(-0.5 * ((y - centres) / rng.choice([0.7, 0.7, 1, 2])) ** 2) * rng.uniform(0.3, 1, count)
    middles = rng.uniform(0, shape[1], (count, 1))
    return np.asarray(across @ (np.abs(x - middles) < rng.choice([0.2, 0.5, 1, 1]) * shape[1]))


def grating(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Waves or bars exactly along the rows."""
    wave = np.cos(2 * np.pi * np.arange(shape[0]) / log_uniform(rng, 2.2, 40) + rng.uniform(0, 2 * np.pi))
    bars = ndimage.gaussian_filter(1.0 * (wave > 0), 0.7)
    return np.outer(bars if rng.random() < 0.5 else (1 + wave) / 2, np.ones(shape[1]))


def seams(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Tiles of unequal brightness with sharp edges, and cells."""
    y, x = np.indices(shape) // rng.integers(20, 150)
    return np.asarray(rng.random((y.max() + 1, x.max() + 1))[y, x] + SPECIMENS["cells"](rng, shape))


def gradient(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return np.outer(np.linspace(0, 1, shape[0]) ** rng.uniform(0.5, 3), np.linspace(rng.random(), 1, shape[1]))


def kymograph(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Columns are time. Many particles rest, in pixels that are coarse for the optics, and some may move."""
    y, x = np.ogrid[: shape[0], : shape[1]]
    resting = rng.poisson(log_uniform(rng, 0.1, 3), (shape[0], 1)) * rng.uniform(0.5, 1, (shape[0], 1))
    paths = [rng.uniform(0, shape[0]) + rng.normal(0, 0.5) * x for _ in range(rng.choice([0, 10]))]
    moving = sum(np.exp(-0.5 * (y - path) ** 2) for path in paths)
    return np.asarray(ndimage.gaussian_filter1d(resting, rng.uniform(0.3, 0.7), axis=0) + moving + np.zeros(shape))


def line_scan(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Rows are time. The whole line follows a trace of spikes, which may last for less than a row, or it flickers."""
    spikes = rng.exponential(size=shape[0]) * (rng.random(shape[0]) < log_uniform(rng, 0.05, 1))
    trace = np.convolve(spikes, np.exp(-np.arange(50) / log_uniform(rng, 0.2, 5)))[: shape[0]]
    if rng.random() < 0.3:
        trace = rng.normal(0, 0.1, shape[0])
    line = SPECIMENS["cells"](rng, shape)[0] * rng.choice([0, 1]) + 0.3
    return np.outer(1 + log_uniform(rng, 0.05, 2) * trace, line)


SCENES: dict[str, Callable[[np.random.Generator, Shape], np.ndarray]] = {
    **SPECIMENS,
    "straight_fibres": straight_fibres,
    "grating": grating,
    "seams": seams,
    "gradient": gradient,
    "kymograph": kymograph,
    "line_scan": line_scan,
}


def clean_plane(rng: np.random.Generator, scene: str) -> np.ndarray:
    """Of any size and brightness, from a camera, a photon counter or a scanner that smears its noise along X."""
    shape = (round(log_uniform(rng, *SIDES)), round(log_uniform(rng, *SIDES)))
    photons = log_uniform(rng, 0.3, 1000) * (SCENES[scene](rng, shape) + log_uniform(rng, 0.01, 0.3))
    detector = rng.choice(["camera", "counter", "scanner"])
    noisy, truth = camera(rng, photons, read_noise=0 if detector == "counter" else 3)
    if detector == "scanner":
        return np.asarray(truth + ndimage.gaussian_filter1d(noisy - truth, rng.uniform(0.5, 3), axis=1))
    return noisy


def photographs(rng: np.random.Generator, sigma: float) -> Iterator[np.ndarray]:
    for file in sorted((DATA / "natural" / "bsd68").glob("*.png")):
        clean = np.asarray(n2v.read(file), np.float32)
        yield clean + sigma * rng.standard_normal(clean.shape, np.float32)


def removed(plane: np.ndarray) -> np.ndarray:
    stripes = find_stripes(plane)
    return np.zeros_like(plane) if stripes is None else stripes.rows[:, None] + stripes.columns


def residual(rng: np.random.Generator, scene: str, strength: float, side: int, peak: float) -> float:
    """The standard deviation of the stripes that are left, where rows and columns each had this strength."""
    clean = camera(rng, peak * SCENES[scene](rng, (side, side)) + 2)[0]
    offsets = strength * (rng.standard_normal((side, 1)) + rng.standard_normal(side))
    return float(np.std(offsets - removed(np.float32(np.rint(clean + offsets)))))


def report_residuals(rng: np.random.Generator, repeats: int) -> None:
    header("median residual in counts", "side", "photons", *(f"of {np.sqrt(2) * s:.2f}" for s in STRENGTHS))
    cases = [(scene, 320, 20) for scene in SCENES]
    cases += [("cells", 64, 20), ("cells", 128, 20), ("cells", 640, 20), ("cells", 320, 3), ("cells", 320, 500)]
    for scene, side, peak in cases:
        left = [[residual(rng, scene, strength, side, peak) for _ in range(repeats)] for strength in STRENGTHS]
        row(scene, side, peak, *np.median(left, axis=1))


def report_false_alarms(rng: np.random.Generator, planes: int) -> None:
    header("clean planes", "number", "false alarms", "largest change in counts rms")
    groups = {scene: map(clean_plane, [rng] * planes, [scene] * planes) for scene in SCENES}
    groups |= {f"BSD68 with noise of {sigma}": photographs(rng, sigma) for sigma in (0, 5, 25)}
    for name, group in groups.items():
        changes = [float(removed(plane).std()) for plane in group]
        row(name, len(changes), np.count_nonzero(changes), max(changes, default=0.0))


def report_times(rng: np.random.Generator) -> None:
    header("side", "clean, ms per megapixel", "striped")
    for side in (256, 1024, 2560):
        clean = camera(rng, np.full((side, side), 2))[0]
        striped = clean + clean[0] + clean[:, :1]
        row(side, *(min(seconds(plane) for _ in range(5)) * 1e9 / side**2 for plane in (clean, striped)))


def seconds(plane: np.ndarray) -> float:
    began = time.process_time()
    find_stripes(plane)
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=9, help="striped planes for each figure")
    parser.add_argument("--planes", type=int, default=1000, help="clean planes of each kind")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    report_residuals(rng, options.repeats)
    report_false_alarms(rng, options.planes)
    report_times(rng)


if __name__ == "__main__":
    main()
