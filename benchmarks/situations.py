"""Quality away from the main cases: everyday data, a small image, smooth images, and correlated noise."""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict
from functools import partial

import numpy as np
import tifffile
from common import CASES, DATA, best_blur, header, psnr, row
from everyday import EVERYDAY, Ratio
from scipy import ndimage

import n2v


def small() -> None:
    """The central 256 x 256 pixels of one frame: so few that a network can learn their noise by heart."""
    crop = np.s_[0, 128:384, 128:384]
    noisy, truth = tifffile.imread(CASES["fish"].noisy)[crop], CASES["fish"].truth[crop]
    header("training", "PSNR")
    for time in ("0s", "10s", "2min"):
        row(time, psnr(n2v.denoise(noisy, time=time, seed=0, smooth=True, progress=False), truth))


def with_noise(truth: np.ndarray, sigma: float, spread: float) -> np.ndarray:
    """Gaussian noise, which a blur of ``spread`` pixels correlates."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(truth.shape), spread)
    return np.asarray(truth + sigma * noise / noise.std())


def smooth() -> None:
    """Where a blur is hardest to beat, and training has least to add."""
    header("scene", "noise", "Gaussian filter", "n2v, no training", "10 s")
    for name, spread in (("nuclei", 0), ("widefield", 0), ("two_photon", 0.7)):
        truth = ndimage.gaussian_filter(CASES[name].truth[0].astype(np.float32), 2)
        noisy = with_noise(truth, 40, spread)
        results = [n2v.denoise(noisy, time=time, seed=0, smooth=True, progress=False) for time in (0, 10)]
        row(name, "correlated" if spread else "white", *(psnr(x, truth) for x in (best_blur(noisy, truth), *results)))


def exposures() -> None:
    """Short exposures from two other microscopes, each against a long one."""
    header("specimen", "input", "Gaussian filter", "n2v, no training", "10 s")
    for folder in sorted((DATA / "exposures").iterdir()):
        noisy, truth = (tifffile.imread(folder / name).astype(np.float32) for name in ("noisy.tif", "truth.tif"))
        results = [n2v.denoise(noisy, time=time, seed=0, smooth=True, progress=False) for time in (0, 10)]
        row(folder.name, *(psnr(x, truth) for x in (noisy, best_blur(noisy, truth), *results)))


def empty() -> None:
    """What the starting weights make of pure noise, in units of that noise."""
    header("noise", "axes", "spread left", "after a blur of 2 pixels", "highest peak", "after the blur", "mean shift")
    rng = np.random.default_rng(0)
    for axes, shape in (("YX", (1024, 1024)), ("ZYX", (16, 256, 256))):
        noises = {
            "Gaussian": rng.normal(100, 5, shape),
            "0.5 photons": rng.poisson(0.5, shape),
            "8 photons": rng.poisson(8, shape),
            "correlated": ndimage.gaussian_filter(rng.normal(100, 5, shape), 0.6, axes=(-2, -1)),
        }
        for name, noise in noises.items():
            results = (
                n2v.denoise(noise, axes=axes, time=0, smooth=True, progress=False),
                ndimage.gaussian_filter(1.0 * noise, 2, axes=(-2, -1)),
            )
            ours, blurred = ((result - noise.mean()) / noise.std() for result in results)
            row(name, axes, *map(float, (ours.std(), blurred.std(), ours.max(), blurred.max(), ours.mean())))


def correlated() -> None:
    """Small spots on cells, under ever more correlated noise: the PSNR, and how much of the spots' height is kept."""
    cells, rng = ndimage.gaussian_filter(CASES["two_photon"].truth[0].astype(np.float32), 1), np.random.default_rng(2)
    points, places = np.zeros_like(cells), tuple(rng.integers(8, len(cells) - 8, (2, 300)))
    points[places] = rng.uniform(40, 160, 300)
    spots = ndimage.gaussian_filter(points, 1.3) * 2 * np.pi * 1.3**2
    truth = cells + spots
    header(
        "spread",
        "footprint",
        "Gaussian filter",
        "n2v, no training",
        "60 s",
        "height after the filter",
        "after n2v",
        "verdict",
    )
    for spread in (0.45, 0.6, 1.0):
        noisy = with_noise(truth, 14, spread)
        model = n2v.train(noisy, time=60, seed=0, progress=False)
        results = best_blur(noisy, truth), np.asarray(model.predict(noisy, smooth=True, progress=False))
        heights = (f"{(result - cells)[places].sum() / spots[places].sum():.0%}" for result in results)
        untrained = n2v.denoise(noisy, time=0, smooth=True, progress=False)
        scores = (psnr(result, truth) for result in (results[0], untrained, results[1]))
        row(spread, model.footprint_names[0], *scores, *heights, n2v.check(noisy, results[1]).verdict)


def everyday(names: list[str], seeds: list[int], time: str) -> bool:
    """Whether every ratio is within its limit, on every seed."""
    header("situation", "error relative to", "mean", "worst", "at most")
    passed = True
    for name in names:
        found: dict[str, list[Ratio]] = defaultdict(list)
        for seed in seeds:
            train = partial(n2v.train, time=time, seed=seed, progress=False)
            for ratio in EVERYDAY[name](np.random.default_rng(seed), train):
                found[ratio.situation].append(ratio)
        for first, *others in found.values():
            values = [ratio.value for ratio in (first, *others)]
            passed &= max(values) <= first.limit
            row(first.situation, first.against, float(np.mean(values)), max(values), first.limit)
    return passed


def main() -> None:
    situations = {function.__name__: function for function in (small, smooth, exposures, empty, correlated)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("situation", choices=["everyday", *EVERYDAY, *situations])
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102], help="of the everyday scenes")
    parser.add_argument("--time", default="10s", help="of each training on them")
    options = parser.parse_args()
    if options.situation in situations:
        situations[options.situation]()
    else:
        names = list(EVERYDAY) if options.situation == "everyday" else [options.situation]
        sys.exit(not everyday(names, options.seeds, options.time))


if __name__ == "__main__":
    main()
