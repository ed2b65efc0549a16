"""How often the verdict is wrong, on results whose truth is known; and how well the response tells what spots keep.

Whether a result is sound or harmful follows from the truth alone, as experiments.py says.
"""

from __future__ import annotations

import argparse
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import header, row
from experiments import FITTED_ON, OTHERS, Scene, blurred, label
from scipy import ndimage
from specimens import camera, log_uniform

import n2v

OWN = {"n2v": False, "n2v, smooth": True}


def denoised(scene: Scene, kept_as: Path | None, *, smooth: bool) -> np.ndarray:
    if kept_as and kept_as.exists():
        return np.load(kept_as)
    result = np.asarray(n2v.denoise(scene.noisy, axes=scene.axes, time=0, smooth=smooth, progress=False))
    if kept_as:
        np.save(kept_as, result)
    return result


def spoilt(rng: np.random.Generator, scene: Scene) -> Iterator[tuple[str, np.ndarray]]:
    """What other tools do wrong."""
    noisy, truth = scene.noisy, scene.truth
    sigma = np.sqrt(scene.variance.mean())
    blob = np.zeros(truth.shape)
    blob[tuple(rng.integers(side // 8, side - side // 8) for side in truth.shape)] = 1
    blob = blurred(blob, rng.uniform(2, 6))
    yield "blurred", blurred(noisy, log_uniform(rng, 1, 4))
    yield "shifted", truth + rng.choice([-1, 1]) * log_uniform(rng, 0.4, 1.5) * sigma
    yield "flattened", truth.mean() + rng.uniform(0.5, 0.85) * (truth - truth.mean())
    yield "partly unchanged", np.where(np.arange(truth.shape[-1]) < 0.8 * truth.shape[-1], noisy, truth)
    yield "damaged", truth + rng.choice([-1, 1]) * log_uniform(rng, 3, 20) * sigma * blob / blob.max()
    if scene.axes == "TYX":
        yield "smeared in time", ndimage.gaussian_filter(noisy, (rng.uniform(2, 6), 0.7, 0.7))
        yield "moved in time", truth[np.maximum(np.arange(len(truth)) - rng.integers(2, 5), 0)]


def rates(seeds: list[int], cache: Path | None, *, with_spoilt: bool) -> None:
    """The limits were set on ``FITTED_ON`` with seeds up to 302."""
    verdicts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for seed in seeds:
        for kind, make in (FITTED_ON | OTHERS).items():
            rng = np.random.default_rng([seed, zlib.crc32(kind.encode())])
            scene = make(rng)
            results = [("the truth", scene.truth), *(spoilt(rng, scene) if with_spoilt else ())]
            for name, smooth in OWN.items():
                kept_as = cache and cache / f"{kind}-{seed}-{'smooth' if smooth else 'default'}.npy"
                results.append((name, denoised(scene, kept_as, smooth=smooth)))
            for name, result in results:
                truth, found = label(scene, result), n2v.check(scene.noisy, result, axes=scene.axes)
                if truth == ("harmful" if found.verdict == "good" else "sound"):
                    print(f"{kind}, seed {seed}, {name}: {truth}, but {found}", flush=True)
                groups = ["n2v, both", "n2v, both, on other scenes"][: (name in OWN) * (1 + (kind in OTHERS))]
                for group in (name, *groups):
                    verdicts[group, truth][found.verdict] += 1
    header("result", "by the truth", "cases", "good", "doubtful", "bad", "share of good")
    for (name, truth), counts in sorted(verdicts.items()):
        share = f"{counts['good'] / counts.total():.1%}"
        row(name, truth, counts.total(), counts["good"], counts["doubtful"], counts["bad"], share)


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
        found, true = (
            ndimage.correlate(x - 10, disc)[*places] for x in (model.predict(noisy, smooth=True, progress=False), truth)
        )
        curve = model.response(noisy, smooth=True).spots
        for height in heights:
            said = np.interp(height, [point["height"] for point in curve], [point["kept"] for point in curve])
            row(f"{time} s", height, float(found[peaks == height].sum() / true[peaks == height].sum()), float(said))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["rates", "response"])
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(310, 315)))
    parser.add_argument("--cache", type=Path, help="a folder that keeps n2v's results for the next run")
    parser.add_argument("--spoilt", action="store_true", help="also judge blurred, shifted and damaged results")
    options = parser.parse_args()
    warnings.simplefilter("ignore", n2v.N2VWarning)
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    if options.part == "rates":
        rates(options.seeds, options.cache, with_spoilt=options.spoilt)
    else:
        response(options.seeds)


if __name__ == "__main__":
    main()
