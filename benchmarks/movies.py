"""Movies: quality against two baselines, what time costs where it cannot help, events, and streaming."""

from __future__ import annotations

import argparse
import itertools
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import tifffile
from common import DATA, N2V, header, rmse, row, run
from films import CHANGES, Neurons, fading, film, neurons
from pretraining.instruments import expose
from pretraining.specimens import light
from scipy import ndimage
from specimens import camera

import n2v

Denoise = Callable[..., np.ndarray]
TARGETS = {"calcium": 18.0, "miniscope_still": 21.0, "miniscope_moving": 16.5, "lysosomes": 19.4}
TRIAL_MOVIES = 80
QUIET_FRAMES = 25  # before a transient that is measured, and
RISING_FRAMES = 8  # after it


def snr(result: np.ndarray, truth: np.ndarray) -> float:
    """The truth's variance over the squared error, in dB."""
    return float(20 * np.log10(truth.std(dtype=np.float64) / rmse(result, truth)))


def calcium(seed: int) -> tuple[Neurons, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    scene = neurons(rng)
    return scene, *camera(rng, scene.photons, gain=1, offset=0, read_noise=0.3, rounded=False)


def recorded(name: str, file: str = "noisy.tif") -> tuple[np.ndarray, np.ndarray]:
    folder = DATA / "movies" / name
    return tifffile.imread(folder / file).astype(np.float32), tifffile.imread(folder / "truth_x100.tif") / 100 + 100


def best_blur(noisy: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """A Gaussian filter in T, Y and X that is tuned on the truth."""
    sigmas = itertools.product((0, 0.5, 1, 2, 3, 5, 8), (0.5, 0.7, 1, 1.4, 2, 3))
    blurred = (ndimage.gaussian_filter(noisy, (along_t, side, side)) for along_t, side in sigmas)
    return min(blurred, key=partial(rmse, truth=truth))


def best_low_rank(noisy: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The mean image and the first principal components, of the blurred movie. All is tuned on the truth."""

    def candidates() -> Iterator[np.ndarray]:
        mean = noisy.mean(axis=0)
        for along_t, side in itertools.product((0, 1, 2), (0, 0.7, 1.4)):
            changes = ndimage.gaussian_filter(noisy - mean, (along_t, side, side)).reshape(len(noisy), -1)
            courses = np.linalg.eigh(changes @ changes.T).eigenvectors[:, ::-1]
            for rank in (2, 4, 8, 16, 24, 32, 64):
                yield mean + (courses[:, :rank] @ (courses[:, :rank].T @ changes)).reshape(noisy.shape)

    return min(candidates(), key=partial(rmse, truth=truth))


def trace_error(scene: Neurons, result: np.ndarray) -> float:
    """The RMS error of each cell's mean over time, as a share of its baseline."""
    true = scene.traces(scene.photons)
    return float(np.sqrt(np.mean(((scene.traces(result) - true) / true.min(axis=1, keepdims=True)) ** 2)))


def transients(scene: Neurons, result: np.ndarray) -> tuple[float, float]:
    """Of those that stand alone: the share of their height that is kept, and that shows in the frame before."""
    true, found = scene.traces(scene.photons), scene.traces(result)
    height = kept = early = 0.0
    for cell, frame in np.argwhere(scene.spikes[:, QUIET_FRAMES:-RISING_FRAMES]) + np.array([0, QUIET_FRAMES]):
        if np.count_nonzero(scene.spikes[cell, frame - QUIET_FRAMES : frame + RISING_FRAMES]) == 1:
            peak = frame + true[cell, frame : frame + RISING_FRAMES].argmax()
            height += true[cell, peak] - true[cell, frame]
            kept += found[cell, peak] - true[cell, frame]
            early += found[cell, frame] - true[cell, frame]
    return float(kept / height), float(early / height)


def quality(denoise: Denoise, seed: int) -> None:
    header("movie", "input", "3D blur", "low rank", "n2v", "target")
    scene, *pair = calcium(seed)
    for name, target in TARGETS.items():
        noisy, truth = pair if name == "calcium" else recorded(name)
        results = [noisy, best_blur(noisy, truth), best_low_rank(noisy, truth), denoise(noisy)]
        row(name, *(snr(result, truth) for result in results), target)
        if name == "calcium":
            row("its trace error", *(f"{trace_error(scene, result):.3f}" for result in results), "0.050")
            kept, early = zip(*(transients(scene, result) for result in results), strict=True)
            row("its transients' height", *kept, 0.85)
            row("too high before their onset", *early, "")


def changes(denoise: Denoise, seed: int) -> None:
    """With time, a result may be at most 0.05 dB worse than without."""
    header("the scene", "frame by frame (dB)", "default", "difference")
    for name, make in CHANGES.items():
        rng = np.random.default_rng(seed)
        noisy, truth = camera(rng, 10 * make(rng) + 0.5)
        alone, default = (snr(denoise(noisy, time_context=context), truth) for context in (0, None))
        row(name, alone, default, default - alone)


def events(denoise: Denoise, seed: int) -> None:
    rng = np.random.default_rng(seed)
    header("event", "measure", "value")
    scene, noisy, truth = calcium(seed)
    result = denoise(noisy, causal=True)
    row("calcium, causal", "dB", snr(result, truth))
    row("", "height kept, and too high before the onset", "{:.2f}, {:.2f}".format(*transients(scene, result)))

    specimen = fading(rng)
    noisy, truth = camera(rng, 5 * specimen + 0.5 * specimen.mean(axis=(1, 2), keepdims=True) / specimen[0].mean())
    raw, found, true = ((own - 100)[-4:, specimen[0] > 0.3].mean() for own in (noisy, denoise(noisy), truth))
    row(
        "a scene that fades twentyfold",
        "the last four frames' cells over their truth: raw, and denoised",
        f"{raw / true:.2f}, {found / true:.2f}",
    )

    photons = 10 * film(rng)[0] + 2
    frames = np.arange(10, 90, 10)
    flashes = np.zeros_like(photons)
    flashes[frames, *rng.integers(10, 118, (2, len(frames)))] = 30 * 2 * np.pi * 2**2
    flashes = ndimage.gaussian_filter(flashes, (0, 2, 2))
    noisy, truth = camera(rng, photons + flashes, gain=1, offset=0, read_noise=1)
    extra = denoise(noisy) - photons
    shares = [np.sum(extra[frames + lag] * flashes[frames]) / np.sum(flashes**2) for lag in (-1, 0, 1)]
    row(
        "flashes of 30 photons",
        "height in the frame before, in theirs, and after",
        ", ".join(f"{x:.2f}" for x in shares),
    )

    noisy, truth = recorded("lysosomes", "noisy_fixed_pattern.tif")
    alone, default = (snr(denoise(noisy, time_context=context), truth) for context in (0, None))
    row("lysosomes with a fixed pattern", "dB frame by frame, and by default", f"{alone:.2f}, {default:.2f}")


def trial(denoise: Denoise, seed: int) -> None:
    """How often n2v chooses rightly between other frames and none, with no training."""
    gains, kept = [], []
    for case in range(TRIAL_MOVIES):
        rng = np.random.default_rng([seed, case])
        noisy, truth, *_ = expose(rng, light(rng, int(rng.integers(20, 60)), (112, 112)))
        default, alone = (denoise(noisy, time=0, time_context=context) for context in (None, 0))
        with mock.patch("n2v.recipe.time_use.MOST_EXCESS", np.inf):
            gains.append(snr(denoise(noisy, time=0), truth) - snr(alone, truth))
        kept.append(not np.array_equal(default, alone))
    header("other frames are", "movies", "their median gain (dB)", "least", "most", "movies with a loss")
    for name, is_chosen in (("used", np.array(kept)), ("left out", ~np.array(kept))):
        own = np.array(gains)[is_chosen]
        row(name, len(own), *np.percentile(own, (50, 0, 100)).tolist(), int(np.sum(own < -0.05)))


def streaming(denoise: Denoise, seed: int) -> None:
    rng = np.random.default_rng(seed)
    noisy = camera(rng, 10 * film(rng, frames=1, side=256)[0].repeat(250, axis=0) + 1)[0].astype(np.uint16)
    models = [n2v.train(noisy[:50], axes="TYX", steps=2, time_context=context, progress=False) for context in (0, None)]
    header("prediction", "value")
    speeds = []
    for model in models:
        seconds = timeit.repeat(partial(model.predict, noisy, axes="TYX", progress=False), number=1, repeat=4)
        speeds.append(noisy.size / min(seconds) / 1e6)
    row("megapixels a second, frame by frame and by default", f"{speeds[0]:.2f}, {speeds[1]:.2f}")
    row("their ratio", speeds[1] / speeds[0])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models[1].save(folder / "m.n2v")
        for frames in (1000, 10_000):
            n2v.write(folder / "in.tif", np.tile(noisy[:, :96, :112], (frames // len(noisy), 1, 1)), axes="TYX")
            done = run([*N2V, "predict", folder / "m.n2v", folder / "in.tif", "-o", folder / f"{frames}.tif"])
            row(f"peak memory for {frames:,} frames of 96 x 112 (MB)", round(done.megabytes))


def main() -> None:
    parts = {part.__name__: part for part in (quality, changes, events, trial, streaming)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("--time", help="of each training; by default n2v's own choice")
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    denoise = partial(n2v.denoise, axes="TYX", time=options.time, seed=0, smooth=True, progress=False)
    parts[options.part](denoise, options.seed)


if __name__ == "__main__":
    main()
