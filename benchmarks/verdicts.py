"""How often the verdict is wrong, on results whose truth is known; and how well the response tells what spots keep.

Whether a result is sound or harmful follows from the truth alone, by the limits in ``FAULTS``.
"""

from __future__ import annotations

import argparse
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from common import header, rmse, row
from films import film, jitter, neurons, swarming
from scipy import ndimage
from specimens import SPECIMENS, camera, log_uniform

import n2v

SIDE = 192
PLANE = (-2, -1)
FITTED_ON = ("cells", "crowded_spots", "filaments", "sparse_spots", "fine_texture")
OTHERS = ("fibres", "membranes", "haze", "brightfield", "periodic")


class Scene(NamedTuple):
    name: str
    axes: str
    noisy: np.ndarray
    truth: np.ndarray

    @property
    def noise(self) -> np.ndarray:
        return self.noisy - self.truth

    @property
    def sigma(self) -> np.ndarray:
        """The noise's standard deviation in each image."""
        return np.std(self.noise, axis=PLANE if self.axes == "SYX" else None, keepdims=True)


# What is wrong with a result, from the truth


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(image, sigma, axes=PLANE)


def images(scene: Scene, *arrays: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    return zip(*arrays, strict=True) if scene.axes == "SYX" else iter([arrays])


def error(scene: Scene, result: np.ndarray) -> float:
    """The RMS error over the noisy image's."""
    return max(
        rmse(ours, true) / rmse(raw, true) for ours, raw, true in images(scene, result, scene.noisy, scene.truth)
    )


def bias(scene: Scene, result: np.ndarray) -> float:
    """The mean error, in standard deviations of the noise."""
    return max(abs(float(part.mean())) for [part] in images(scene, (result - scene.truth) / scene.sigma))


def local_error(scene: Scene, result: np.ndarray) -> float:
    """The largest mean error in 7 x 7 pixels, in standard deviations of the noise there or all over."""
    variance = np.maximum(ndimage.uniform_filter(scene.noise**2, 15, axes=PLANE), scene.sigma**2)
    return float(np.max(np.abs(ndimage.uniform_filter(result - scene.truth, 7, axes=PLANE)) / np.sqrt(variance)))


def lost(scene: Scene, result: np.ndarray, band: Callable[[np.ndarray], np.ndarray]) -> float:
    """The share that is lost of what a filter passes, in the places where that is stronger than its noise."""
    losses = [0.0]
    for true, ours, noise in images(scene, band(scene.truth), band(result), band(scene.noise)):
        power, noise_power = (ndimage.uniform_filter(x**2, 15) for x in (true, noise))
        clear = power > noise_power
        if clear.mean() > 0.02:
            losses.append(1 - float(np.sum(ours * true, where=clear) / np.sum(true**2, where=clear)))
    return max(losses)


def contrast_lost(scene: Scene, result: np.ndarray) -> float:
    return max(lost(scene, result, lambda x, s=s: blurred(x, s) - blurred(x, 1.5 * s)) for s in (1, 2))


def events_lost(scene: Scene, result: np.ndarray) -> float:
    def band(movie: np.ndarray) -> np.ndarray:
        quick, slow = (ndimage.gaussian_filter(movie, (frames, 2, 2)) for frames in (1, 3))
        return quick - slow

    return lost(scene, result, band) if scene.axes == "TYX" else 0


FAULTS = {
    error: (0.6, 0.85),
    bias: (0.1, 0.4),
    local_error: (1, 2),
    contrast_lost: (0.2, 0.45),
    events_lost: (0.2, 0.45),
}
"""A sound result is below the first number in all. A harmful one is above the second in any."""


def label(scene: Scene, result: np.ndarray) -> str:
    values = [(fault(scene, result), *limits) for fault, limits in FAULTS.items()]
    if any(value > harmful for value, _, harmful in values):
        return "harmful"
    return "sound" if all(value < sound for value, sound, _ in values) else "between"


# Scenes


def exposed(rng: np.random.Generator, photons: np.ndarray, noise: str) -> tuple[np.ndarray, np.ndarray]:
    if noise == "counting":
        return camera(rng, photons, gain=1, offset=0, read_noise=0)
    noisy, truth = camera(rng, photons)
    if noise == "gaussian":
        return truth + np.std(noisy - truth) * rng.standard_normal(truth.shape, np.float32), truth
    spread = {"camera": (0, 0), "lines": (0, 0.7), "smooth": (0.6, 0.6)}[noise]
    return truth + ndimage.gaussian_filter(noisy - truth, spread, axes=PLANE), truth


def scenes(rng: np.random.Generator, kinds: tuple[str, ...]) -> Iterator[Scene]:
    def lit(specimen: np.ndarray) -> np.ndarray:
        return log_uniform(rng, 5, 100) * (specimen + rng.uniform(0.02, 0.3))

    for kind, noise in zip(
        kinds * 2, rng.permutation(["counting", "camera", "gaussian", "lines", "smooth"] * 2), strict=True
    ):
        yield Scene(f"{kind}, {noise}", "YX", *exposed(rng, lit(SPECIMENS[kind](rng, (SIDE, SIDE))), noise))
    wells = [peak * (SPECIMENS[rng.choice(kinds)](rng, (128, 128)) + 0.1) for peak in (5, 20, 100, 300)]
    yield Scene("plate", "SYX", *exposed(rng, np.stack(wells), "camera"))
    slices = ndimage.gaussian_filter1d([SPECIMENS[kinds[1]](rng, (96, 96)) for _ in range(10)], 1, axis=0)
    yield Scene("volume", "ZYX", *exposed(rng, lit(slices), "camera"))
    yield Scene("neurons", "TYX", *exposed(rng, neurons(rng, 200, 64, log_uniform(rng, 1.5, 8)).photons, "counting"))
    moving = swarming(rng)[:24] if rng.random() < 0.5 else film(rng, jitter, kinds[1], 24, 96)[0]
    yield Scene("moving", "TYX", *exposed(rng, lit(moving), "camera"))


def results(rng: np.random.Generator, scene: Scene) -> Iterator[tuple[str, np.ndarray]]:
    noisy, truth, sigma = scene.noisy, scene.truth, scene.sigma
    ours = n2v.denoise(noisy, axes=scene.axes, time=0, progress=False)
    yield "the truth", truth
    yield "n2v", ours
    yield "the truth with some noise", truth + rng.uniform(0.1, 0.4) * scene.noise

    def sound() -> np.ndarray:
        return (truth if rng.random() < 0.5 else ours).copy()

    def in_one_image(spoilt: np.ndarray) -> np.ndarray:
        is_spoilt = np.arange(len(truth)) == rng.integers(len(truth))
        return np.where(is_spoilt[:, None, None], spoilt, sound()) if scene.axes == "SYX" else spoilt

    yield "unchanged", in_one_image(noisy - rng.choice([0, 0.1]) * scene.noise)
    yield "blurred", in_one_image(blurred(noisy, log_uniform(rng, 1, 2.5)))
    yield "blurred", in_one_image(blurred(sound(), log_uniform(rng, 2, 5)))
    yield "biased", in_one_image(sound() + rng.choice([-1, 1]) * log_uniform(rng, 0.4, 1.5) * sigma)
    yield "biased", in_one_image(truth.mean() + rng.uniform(0.3, 0.55) * (sound() - truth.mean()))

    yield "partly unchanged", np.where(np.arange(truth.shape[-1]) < 0.8 * truth.shape[-1], noisy, sound())

    blob = np.zeros(truth.shape)
    blob[tuple(rng.integers(side // 8, side - side // 8) for side in truth.shape)] = 1
    blob = blurred(blob, rng.uniform(2, 6))
    yield "damaged", sound() + rng.choice([-1, 1]) * log_uniform(rng, 3, 20) * sigma * blob / blob.max()
    if scene.axes == "TYX":
        yield "smeared in time", ndimage.uniform_filter1d(sound(), rng.integers(8, 16), axis=0)
        yield "smeared in time", ndimage.gaussian_filter(noisy, (rng.uniform(3, 6), 0.7, 0.7))
        yield "moved in time", truth[np.maximum(np.arange(len(truth)) - rng.integers(2, 5), 0)]
        yield "events dropped", np.broadcast_to(noisy.mean(axis=0), noisy.shape)


def cases(seeds: list[int], kinds: tuple[str, ...]) -> Iterator[tuple[Scene, str, np.ndarray, str]]:
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for scene in scenes(rng, kinds):
            for name, result in results(rng, scene):
                yield scene, name, result, label(scene, result)


def rates(seeds: list[int]) -> None:
    """The limits were set on ``FITTED_ON`` with seeds 0 to 9."""
    verdicts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for half, kinds in enumerate((FITTED_ON, OTHERS)):
        for scene, name, result, truth in cases(seeds[half::2], kinds):
            verdict = n2v.check(scene.noisy, result, axes=scene.axes).verdict
            for group in (name, "all", "all on other kinds of specimen" if half else ""):
                verdicts[truth, group][verdict] += 1
    header("by the truth", "result", "cases", "good", "doubtful", "bad", "share of good")
    for (truth, name), counts in sorted(verdicts.items()):
        if name and (truth != "between" or name == "all"):
            row(
                truth,
                name,
                counts.total(),
                counts["good"],
                counts["doubtful"],
                counts["bad"],
                f"{counts['good'] / counts.total():.1%}",
            )


def response(seeds: list[int]) -> None:
    """Real spots of known heights on a background of 10 photons, against what test signals in that image say."""
    heights = (5, 10, 20, 60)
    header("training", "photons", "real spots keep", "the response says")
    for seed, time in zip(seeds, (0, 10), strict=False):
        rng = np.random.default_rng(seed)
        grid = np.mgrid[12:512:24, 12:512:24].reshape(2, -1)
        places = grid + rng.integers(-4, 5, grid.shape)
        peaks = np.resize(heights, places.shape[1])
        points = np.zeros((524, 524))
        points[*places] = peaks
        noisy, truth = camera(rng, 10 + 2 * np.pi * 1.2**2 * blurred(points, 1.2), gain=1, offset=0, read_noise=0)
        model = n2v.train(noisy, time=time, seed=0, progress=False)
        disc = np.hypot(*np.mgrid[-3:4, -3:4]) <= 3.5
        found, true = (ndimage.correlate(x - 10, disc)[*places] for x in (model.predict(noisy, progress=False), truth))
        curve = model.response(noisy).spots
        for height in heights:
            said = np.interp(height, [point["height"] for point in curve], [point["kept"] for point in curve])
            row(f"{time} s", height, float(found[peaks == height].sum() / true[peaks == height].sum()), float(said))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["rates", "response"])
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(300, 310)))
    options = parser.parse_args()
    warnings.simplefilter("ignore", n2v.N2VWarning)
    {"rates": rates, "response": response}[options.part](options.seeds)


if __name__ == "__main__":
    main()
