"""How often the automatic footprint is wrong, on generated scenes, and what it is for the real files.

It uses only ``n2v.inspect``, so any release on the path can be measured on the same scenes.
The limits in n2v/observing/noise were set on seeds 0 to 5, so the default seeds are others.
"""

from __future__ import annotations

import argparse
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from common import DATA, row
from scipy import ndimage
from specimens import BLURS, SPECIMENS, Specimen, camera, log_uniform, random_field

import n2v

PEAK_PHOTONS = (2, 1000)
BACKGROUNDS = (0.01, 0.5)  # as a share of the peak
PHOTON_NOISE_SHARE = 2 / 3  # of the scenes. The others have Gaussian noise of one level
STILL_SIDES = (128, 256, 256, 384)
STACK_SHAPE = (128, 128)
PLANES = 8
CORRELATED = 0.1  # noise with a correlation above this calls for a footprint
LAYOUTS = {"still": "YX", "movie": "TYX", "volume": "ZYX"}
OUTCOMES = ("specimen taken for noise", "noise missed", "ambiguous")
RIGHT_LEVEL = 0.1
REAL_FILES = ("quality/*/noisy.tif", "real/*.tif", "cameras/*.tif", "exposures/*/noisy.tif", "movies/*/noisy*.tif")


@dataclass(frozen=True)
class Scene:
    specimen: str
    layout: str
    noise: str
    noisy: np.ndarray
    sigma: float
    """The true standard deviation of the noise."""
    reaches: tuple[int, ...]
    """Along each spatial axis, over how many pixels the noise is truly correlated."""


def _faint_grain(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """The hardest specimen: an even grain with little contrast and no skew, on a background that may vary."""
    background = np.exp(rng.uniform(0, 0.5) * random_field(rng, shape, 20))
    return np.asarray(background * (1 + log_uniform(rng, 0.05, 0.4) * random_field(rng, shape, 0.5)).clip(0))


KINDS = {**SPECIMENS, "faint_grain": Specimen(_faint_grain)}


def still(rng: np.random.Generator, specimen: Specimen) -> np.ndarray:
    side = rng.choice(STILL_SIDES)
    return specimen(rng, (side, side))


def movie(rng: np.random.Generator, specimen: Specimen) -> np.ndarray:
    """A specimen that rests, drifts, or is all new in each frame, as blinking molecules are."""
    blur = log_uniform(rng, *BLURS)
    manner = rng.choice(["rests", "drifts", "blinks"])
    if manner == "blinks":
        return np.stack([specimen(rng, STACK_SHAPE, blur) for _ in range(PLANES)])
    first = specimen(rng, STACK_SHAPE, blur)
    step = rng.uniform(-1.5, 1.5, 2) if manner == "drifts" else np.zeros(2)
    return np.stack([ndimage.shift(first, frame * step, mode="reflect") for frame in range(PLANES)]).clip(0)


def volume(rng: np.random.Generator, specimen: Specimen) -> np.ndarray:
    """Unrelated layers, which the optics mix along Z."""
    blur = log_uniform(rng, *BLURS)
    layers = np.stack([specimen(rng, STACK_SHAPE, blur) for _ in range(PLANES)])
    mixed = ndimage.gaussian_filter1d(layers, rng.uniform(0.5, 2), axis=0)
    return np.asarray(mixed / mixed.max())


def white(rng: np.random.Generator, noise: np.ndarray) -> np.ndarray:
    return noise


def along_lines(rng: np.random.Generator, noise: np.ndarray) -> np.ndarray:
    """A scanner's detector that is slower than its pixels."""
    return np.asarray(ndimage.convolve1d(noise, rng.uniform(0.15, 0.6) ** np.arange(6), axis=-1))


def smeared(rng: np.random.Generator, noise: np.ndarray) -> np.ndarray:
    """Noise that was blurred, or interpolated in a shift by part of a pixel."""
    if rng.random() < 1 / 4:
        shift = [0] * (noise.ndim - 2) + rng.uniform(0.25, 0.5, 2).tolist()
        return np.asarray(ndimage.shift(noise, shift, order=1, mode="wrap"))
    return np.asarray(ndimage.gaussian_filter(noise, log_uniform(rng, 0.45, 1.2), axes=(-2, -1)))


def mixed(rng: np.random.Generator, noise: np.ndarray) -> np.ndarray:
    """Smooth noise beneath white noise."""
    smooth = ndimage.gaussian_filter(noise, rng.uniform(0.7, 1.2), axes=(-2, -1))
    return np.asarray(smooth / smooth.std() + rng.uniform(0.3, 0.8) * rng.standard_normal(noise.shape))


NOISES = {"white": white, "along lines": along_lines, "smeared": smeared, "smooth beneath white": mixed}
NOISE_TURNS = ("white", "white", "white", "along lines", "smeared", "smeared", "smooth beneath white")


def make_scene(rng: np.random.Generator, specimen: str, layout: str, noise: str) -> Scene:
    shown = {"still": still, "movie": movie, "volume": volume}[layout](rng, KINDS[specimen])
    photons = log_uniform(rng, *PEAK_PHOTONS) * (shown + log_uniform(rng, *BACKGROUNDS))
    gain = log_uniform(rng, 1, 10)
    noisy, truth = camera(rng, photons, gain, read_noise=gain * rng.uniform(0, 2), rounded=False)
    plain = noisy - truth
    if rng.random() > PHOTON_NOISE_SHARE:
        plain = plain.std() * rng.standard_normal(plain.shape)
    coloured = NOISES[noise](rng, plain)
    noisy = np.rint(truth + coloured * plain.std() / coloured.std()).astype(np.float32)
    error = noisy - truth
    spatial_axes = range(-3 if layout == "volume" else -2, 0)
    reaches = tuple(true_reach(error, axis) for axis in spatial_axes)
    return Scene(specimen, layout, noise, noisy, float(error.std()), reaches)


def true_reach(noise: np.ndarray, axis: int) -> int:
    noise = np.moveaxis(noise - noise.mean(), axis, 0)
    return sum(int(np.mean(noise[lag:] * noise[:-lag]) > CORRELATED * noise.var()) for lag in range(1, 6))


def scenes(seeds: range) -> Iterator[Scene]:
    """For each seed, every specimen in every layout under every noise: 231 scenes."""
    for seed in seeds:
        for index, kinds in enumerate(itertools.product(KINDS, LAYOUTS, NOISE_TURNS)):
            yield make_scene(np.random.default_rng([seed, index]), *kinds)


def outcome(scene: Scene, found: n2v.Inspection) -> str:
    """The worst that can be said of a footprint. It may reach one pixel further than the noise, or less far."""
    reaches = np.array(found.footprint) // 2
    true = np.array(scene.reaches)
    if np.any((reaches > 0) & (true == 0)) or np.any(reaches > true + 1):
        return "specimen taken for noise"
    if any(warning["code"] == "ambiguous_grain" for warning in found.warnings):
        return "ambiguous"
    if np.any((reaches == 0) & (true > 0)):
        return "noise missed"
    return "right"


def generated(seeds: range) -> None:
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    level_errors: dict[str, list[float]] = defaultdict(list)
    for scene in scenes(seeds):
        found = n2v.inspect(scene.noisy, axes=LAYOUTS[scene.layout])
        for group in (scene.noise, scene.layout, "all"):
            outcomes[group][outcome(scene, found)] += 1
            level_errors[group].append(abs(found.noise[0].sigma / scene.sigma - 1))
    table("noise or layout", "scenes", *OUTCOMES, f"sigma within {RIGHT_LEVEL:.0%}")
    for group in (*NOISES, *LAYOUTS, "all"):
        total = outcomes[group].total()
        shares = [outcomes[group][name] / total for name in OUTCOMES]
        shares.append(float(np.mean(np.less(level_errors[group], RIGHT_LEVEL))))
        row(group, total, *(f"{share:.1%}" for share in shares))


def real() -> None:
    table("file", "footprint of each channel", "sigma", "warnings")
    for path in itertools.chain.from_iterable(sorted(DATA.glob(pattern)) for pattern in REAL_FILES):
        found = n2v.inspect(path)
        footprints = ", ".join("x".join(map(str, sizes)) for sizes in found.channel_footprints)
        sigmas = ", ".join(f"{noise.sigma:.3g}" for noise in found.noise)
        row(path.relative_to(DATA), footprints, sigmas, ", ".join(warning["code"] for warning in found.warnings))


def table(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", choices=["generated", "real"])
    parser.add_argument("--seeds", type=int, nargs=2, default=(100, 105), metavar=("FIRST", "STOP"))
    arguments = parser.parse_args()
    if arguments.images == "real":
        real()
    else:
        generated(range(*arguments.seeds))


if __name__ == "__main__":
    main()
