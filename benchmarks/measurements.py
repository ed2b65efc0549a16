"""Is a number measured in the result the number in the specimen? Exits 1 if the default misses a limit.

``jobs`` are analyses from raw data to the final number. ``rule`` is the light kept by objects that stand 4 standard
errors out of the raw data. ``empty`` and ``price`` are what keeping measurements costs beside ``smooth=True``.
"""

from __future__ import annotations

import argparse
import secrets
import sys
import warnings
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import movies
import numpy as np
import tifffile
from assays import EMPTY, JOBS, RULE, Job, Scene
from common import CASES, header, rmse, row
from scipy import ndimage

import n2v

TABLES = {"jobs": JOBS, "rule": RULE, "empty": EMPTY}
ALL_JOBS = JOBS | RULE | EMPTY
COMPARED = ("blur", "smooth")

MOST_LOST = 0.5  # dB beside smooth=True, on average over the real cases
LEAST_LEAD = 2  # dB over the tuned blur, on the calcium movie
MOST_TRACE_ERROR = 0.85  # of the raw traces'


@dataclass(frozen=True)
class Methods:
    """What is done to each noisy image."""

    steps: int = 0
    compared: Sequence[str] = COMPARED

    @property
    def names(self) -> list[str]:
        return ["truth", "raw", "default", *self.compared]

    def denoised(self, noisy: np.ndarray, axes: str) -> dict[str, np.ndarray]:
        """Both modes' results, from one model."""
        budget = {"steps": self.steps} if self.steps else {"time": 0}
        model = n2v.train(noisy, axes=axes, seed=0, progress=False, **budget)
        results = {"default": model.predict(noisy, axes=axes, progress=False)}
        if "smooth" in self.compared:
            results["smooth"] = model.predict(noisy, axes=axes, smooth=True, progress=False)
        return results

    def numbers(self, scene: Scene) -> np.ndarray:
        """The scene's numbers, as (limits, names)."""
        images = {"truth": scene.truth, "raw": scene.noisy, **self.denoised(scene.noisy, scene.axes)}
        if "blur" in self.compared:
            images["blur"] = tuned_blur(scene)
        return np.transpose([scene.measure(images[name]) for name in self.names])


def scene_of(name: str, seed: int, brightness: float = 1) -> Scene:
    """A job's scene. One seed gives each job another layout, and the same one at every brightness."""
    return ALL_JOBS[name].make(np.random.default_rng([seed, zlib.crc32(name.encode())]), brightness)


def tuned_blur(scene: Scene) -> np.ndarray:
    """The Gaussian filter that comes closest to the truth. It runs along Z and T too, but not across channels."""

    def candidates() -> Iterator[np.ndarray]:
        for sigma in (0.3, 0.5, 0.7, 1, 1.4, 2, 3):
            blurred = ndimage.gaussian_filter(scene.noisy, sigma, axes=(-2, -1))
            yield blurred
            if scene.axes[0] in "TZ":
                yield from (ndimage.gaussian_filter1d(blurred, depth, axis=0) for depth in (0.5, 1, 2, 4))

    return min(candidates(), key=lambda image: rmse(image, scene.truth))


def answer(is_met: bool) -> str:
    return "yes" if is_met else "**no**"


def table(jobs: dict[str, Job], methods: Methods, seeds: Sequence[int], brightnesses: Sequence[float]) -> bool:
    """Print each number's mean over the seeds, on which the limit is judged, and on how many seeds it holds."""
    header("job", "number", "brightness", *methods.names, "the default must be", "met", "on seeds")
    passed = True
    for name, job in jobs.items():
        for brightness in brightnesses:
            numbers = np.stack([methods.numbers(scene_of(name, seed, brightness)) for seed in seeds], axis=1)
            for limit, by_seed in zip(job.limits, numbers, strict=True):
                means = by_seed.mean(axis=0)
                is_met, *on_seeds = (limit.is_met(found, truth, raw) for truth, raw, found, *_ in (means, *by_seed))
                passed &= is_met
                cells = (f"{mean:z.3f}" for mean in means)
                count = f"{sum(on_seeds)} of {len(seeds)}"
                row(name, limit.what, f"{brightness:g}", *cells, limit.must_be, answer(is_met), count)
    return passed


def price_on_real_images(methods: Methods) -> bool:
    header("PSNR (dB)", "raw", "default", "smooth", "lost", "must be", "met")
    losses = []
    for case in CASES.values():
        noisy = tifffile.imread(case.noisy)
        results = Methods(methods.steps).denoised(noisy.astype(np.float32), case.axes)
        default, smooth = case.score(results["default"]), case.score(results["smooth"])
        losses.append(smooth - default)
        row(case.name, case.score(noisy), default, smooth, losses[-1], "", "")
    lost = float(np.mean(losses))
    row("mean", "", "", "", lost, f"at most {MOST_LOST}", answer(lost <= MOST_LOST))
    return lost <= MOST_LOST


def price_on_calcium(methods: Methods, seeds: Sequence[int]) -> bool:
    names = ["raw", "blur", "default", *(name for name in methods.compared if name == "smooth")]
    header("calcium movie", *names, "the default must be", "met")
    decibels, errors = [], []
    for seed in seeds:
        neurons, noisy, truth = movies.calcium(seed)
        images = {"raw": noisy, "blur": movies.best_blur(noisy, truth), **methods.denoised(noisy, "TYX")}
        decibels.append([movies.snr(images[name], truth) for name in names])
        errors.append([movies.trace_error(neurons, images[name]) for name in names])
    snr, error = (dict(zip(names, np.mean(own, axis=0).tolist(), strict=True)) for own in (decibels, errors))
    leads = snr["default"] >= snr["blur"] + LEAST_LEAD
    is_closer = error["default"] <= MOST_TRACE_ERROR * error["raw"]
    row("signal to error (dB)", *snr.values(), f"{LEAST_LEAD} over the blur", answer(leads))
    cells = (f"{value:.3f}" for value in error.values())
    row("the traces' error", *cells, f"at most {MOST_TRACE_ERROR} of raw", answer(is_closer))
    return leads and is_closer


def main() -> None:
    groups = [*TABLES, "price"]
    choices = [*groups, *ALL_JOBS, "real", "calcium"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=choices, default=groups, metavar="JOB", help=", ".join(choices))
    parser.add_argument("--seeds", type=int, nargs="+", help="by default, three fresh ones")
    parser.add_argument("--brightness", type=float, nargs="+", default=[0.5, 1, 4], help="factors on the photons")
    parser.add_argument("--steps", type=int, default=0, help="of each training; by default there is none")
    parser.add_argument("--compare", nargs="*", choices=COMPARED, default=COMPARED, help="give none to save time")
    options = parser.parse_args()
    warnings.simplefilter("ignore", n2v.N2VWarning)
    seeds = options.seeds or [secrets.randbelow(10**6) for _ in range(3)]
    methods = Methods(options.steps, options.compare)
    print(f"Seeds {' '.join(map(str, seeds))}, with {options.steps} steps of training.")

    passed = True
    for group, jobs in TABLES.items():
        if chosen := {name: job for name, job in jobs.items() if {name, group} & {*options.jobs}}:
            passed &= table(chosen, methods, seeds, options.brightness)
    if {"price", "real"} & {*options.jobs}:
        passed &= price_on_real_images(methods)
    if {"price", "calcium"} & {*options.jobs}:
        passed &= price_on_calcium(methods, seeds)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
