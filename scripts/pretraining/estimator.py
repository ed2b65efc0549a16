"""Fit the estimator of the noise on generated scenes, or print its errors on fresh ones. README.md has the commands."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import fft, ndimage
from torch import Tensor
from torch.nn import functional

from n2v.observing.noise import estimator
from n2v.observing.noise.blocks import cut_blocks, holds_noise
from n2v.observing.noise.estimator import BANDS, COUNTED_WINDOWS, GLANCES, PLANES, Estimate, Neighbours
from n2v.observing.noise.level import calm_groups, finest_level
from n2v.observing.noise.spectrum import AREAS, Colour, plain
from pretraining.description import describe
from pretraining.drawing import Canvas, log_uniform
from pretraining.examples import save
from pretraining.filters import smoothed
from pretraining.instruments import Exposure, expose, processed
from pretraining.networks import orthogonal
from pretraining.specimens import light
from pretraining.train import REPORTS

NEIGHBOURS: dict[Neighbours, float] = {"none": 0.55, "frames": 0.27, "slices": 0.18}  # the share of each
SIDES = {"none": (100, 170), "frames": (80, 128), "slices": (64, 100)}
SMALL_SHARE = 0.12  # of the images have 16 to 64 pixels on a side
SHOTS = 4  # exposures of each scene

# A Gaussian grain that fills the field could be either. Erasing a specimen is the worse mistake, so it is often one.
GRAINY_SHARE = 0.25
FIBROUS_SHARE = 0.2  # of those grains are drawn out along an axis, as a scanner's noise is
CROWDED_SHARE = 0.14  # Spots that fill the field are nearly such a grain
SPARSE_SHARE = 0.14  # A few objects on an even background, whose grain is then more often noise
SMOOTH_SHARE = 0.1  # have noise as wide as such a grain. The instruments alone give too few to learn it from
CLEAN_SHARE = 0.05  # have next to no noise
UNRELATED_SHARE = 0.15  # of the frames show other fields

GRAIN_SHAPES = [143, 144, 147, 148]  # among the features: the skews and the tails of the two middle grains,
GAUSSIAN = 0.2  # which stay under this in noise
FINE = 40  # the variance over the finest detail's, for noise that is blurred by 1.2 pixels
HIDING_TEXTURES = (0.4, 2.5)  # for coloured noise, and for white noise, whose floor shows until then

WIDTH = 80
SUMMARY = 160
BATCH = 128
PEAK_RATE = 3e-3
WEIGHT_DECAY = 0.1
LEAST_EXPECTED_ERROR = 0.03  # so that it does not spend itself on spectra that are easy already


class Case(NamedTuple):
    """One image's windows, and the truth about its noise. In a batch, each has one more axis in front."""

    seen: np.ndarray
    present: np.ndarray
    coloured: np.ndarray
    bands: np.ndarray
    along_z: np.ndarray
    texture: np.ndarray
    log_level: np.ndarray


def _scene(rng: np.random.Generator, neighbours: Neighbours) -> np.ndarray:
    sides = (16, 64) if rng.random() < SMALL_SHARE else SIDES[neighbours]
    plane = tuple(8 * round(log_uniform(rng, *sides) / 8) for _ in "YX")
    frames = 3 if neighbours == "frames" else 1
    shape = (6, *plane) if neighbours == "slices" else plane
    scene = light(rng, frames, shape)
    canvas = Canvas(rng, scene.shape[1:])
    if canvas.chance(GRAINY_SHARE):
        sigma = canvas.between(0.6, 6)
        sigmas = [sigma * canvas.between(0.3, 1), sigma, sigma][-len(canvas.shape) :]
        if canvas.chance(FIBROUS_SHARE):
            sigmas[rng.choice([-1, -2])] *= canvas.between(2, 10)
        grain = ndimage.gaussian_filter(rng.standard_normal(canvas.shape, np.float32), sigmas, mode="wrap")
        grain = _drifting(canvas, grain * canvas.between(0.05, 0.6) / grain.std(), frames)
        scene = scene ** rng.choice([0, 0.3, 1]) * (np.exp(grain) if canvas.chance(0.5) else (1 + grain).clip(0.01))
    elif canvas.chance(CROWDED_SHARE):
        scene = scene ** rng.choice([0, 0, 0.3]) * _spots(canvas, frames, canvas.between(0.004, 0.2))
    elif canvas.chance(SPARSE_SHARE):
        spots = _spots(canvas, frames, canvas.between(0.0003, 0.004))
        scene = scene ** rng.choice([0, 0, 0.1]) * (spots + canvas.between(0.02, 2) * np.ptp(spots))
    if frames > 1 and canvas.chance(UNRELATED_SHARE):
        scene = np.stack([np.roll(frame, rng.integers(plane), (0, 1)) for frame in scene])
    return np.asarray(scene / scene.mean(), np.float32)


def _spots(canvas: Canvas, frames: int, per_pixel: float) -> np.ndarray:
    """On a background. They may drift."""
    points = canvas.rng.poisson(per_pixel, canvas.shape).astype(np.float32)
    points *= np.exp(canvas.between(0.01, 0.6) * canvas.rng.standard_normal(canvas.shape, np.float32))
    spots = ndimage.gaussian_filter(points, canvas.between(0.6, 2.5), mode="wrap")
    spots = spots / (spots.mean() + 1e-9) + canvas.between(0.03, 3)
    return _drifting(canvas, spots, frames)


def _drifting(canvas: Canvas, image: np.ndarray, frames: int) -> np.ndarray:
    """It may move between frames, so that a change alone is no sign of noise."""
    step = canvas.chance(0.65) * canvas.between(0.2, 3) * canvas.rng.standard_normal(image.ndim)
    waves = fft.fftn(image)
    moved = [fft.ifftn(ndimage.fourier_shift(waves, frame * step)).real for frame in range(frames)]
    return np.stack(moved).clip(image.min())


def _case(rng: np.random.Generator, scene: np.ndarray, neighbours: Neighbours) -> Case | None:
    exposure = expose(rng, scene, partial(processed, through=smoothed) if rng.random() < SMOOTH_SHARE else None)
    if is_clean := rng.random() < CLEAN_SHARE:
        faint = scene.std() * log_uniform(rng, 1e-5, 1e-2) * rng.standard_normal(scene.shape, np.float32)
        step = np.ptp(scene) / log_uniform(rng, 100, 2000) + 1e-9
        exposure = Exposure(np.round(scene / step) * step if rng.random() < 0.5 else scene + faint, scene)
    noisy, truth = (part.reshape(-1, *part.shape[-2:]) for part in exposure[:2])
    windows = estimator.windows([noisy], neighbours, COUNTED_WINDOWS)
    blocks, noise = cut_blocks([noisy]), cut_blocks([noisy - truth])
    is_usable = holds_noise(blocks)
    if not len(windows) or not is_usable.any():
        return None
    blocks, noise = blocks[is_usable], noise[is_usable]
    variances = [np.median(np.mean(noise[group] ** 2, axis=(1, 2))) for group in calm_groups(blocks)]
    log_level = np.median(np.log(np.divide(variances, finest_level(blocks).variances + 1e-30) + 1e-3))
    colour = describe(exposure).colour
    is_coloured = not is_clean and _is_coloured(colour, noisy.size)
    lacking = COUNTED_WINDOWS - len(windows)
    return Case(
        np.pad(estimator.features(windows, neighbours), [(0, lacking), (0, 0)]).astype(np.float16),
        np.pad(np.ones(len(windows), np.float16), (0, lacking)),
        *map(np.float32, (is_coloured, colour.bands, colour.along_z, colour.texture, log_level)),
    )


def _is_coloured(colour: Colour, pixels: int) -> bool:
    """Beyond the chance colour of so few pixels."""
    chance = max(1, 80 / pixels**0.5)
    return not plain(Colour(bands=tuple(np.divide(colour.bands, chance)))).is_white


def generate(count: int, seed: int) -> Case:
    """So many cases, as one batch."""
    rng = np.random.default_rng([seed, len(PLANES)])
    cases: list[Case] = []
    while len(cases) < count:
        neighbours = list(NEIGHBOURS)[rng.choice(len(NEIGHBOURS), p=list(NEIGHBOURS.values()))]
        scene = _scene(rng, neighbours)
        made = (_case(rng, scene, neighbours) for _ in range(SHOTS))
        cases += [case for case in made if case and all(np.isfinite(part).all() for part in case)]
    return Case(*map(np.stack, zip(*cases, strict=True)))


def _without_fine_grains(cases: Case) -> Case:
    """Leave out the fine Gaussian grains with no white noise to show above them. They look just like smeared noise.

    No detector records such a specimen, so in a real image that look is the noise's.
    """

    def typical(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.nanmedian(np.where(cases.present[..., None], values.astype(np.float32), np.nan), axis=1))

    is_gaussian = np.abs(typical(cases.seen[..., GRAIN_SHAPES])).max(axis=1) < GAUSSIAN
    is_fine = np.exp(2 * typical(cases.seen[..., :BANDS])) @ AREAS.ravel() < FINE
    hides_noise = cases.texture > np.where(cases.coloured, *HIDING_TEXTURES)
    return Case(*(part[~(is_gaussian & is_fine & hides_noise)] for part in cases))


def _random_weights(features: int) -> dict[str, Tensor]:
    sizes = {
        "first": (features, WIDTH),
        "second": (WIDTH, WIDTH),
        "third": (WIDTH, WIDTH),
        "first_glances": (WIDTH, GLANCES),
        "overview": (GLANCES * WIDTH, WIDTH),
        "second_glances": (WIDTH, GLANCES),
        "summary": (GLANCES * (2 * BANDS + WIDTH) + 1, SUMMARY),
        "thought": (SUMMARY, SUMMARY),
        "shares": (SUMMARY, 2 * GLANCES),
        "traits": (SUMMARY, 8),
        "bands": (SUMMARY, BANDS),
    }
    weights = {}
    for name, (inputs, outputs) in sizes.items():
        gain = 0.1 if name in ("shares", "traits", "bands") else 1
        weights[f"{name}.kernel"] = (gain * inputs**-0.5 * torch.randn(inputs, outputs)).requires_grad_()
        weights[f"{name}.bias"] = torch.zeros(outputs, requires_grad=True)
    return weights


def _loss(found: Estimate, truth: Case) -> Tensor:
    """Absolute errors, whose best answer is a median: between two explanations it takes one, and not their mean."""
    expected = found.log_error.clamp(max=3).exp() + LEAST_EXPECTED_ERROR
    of_bands = (found.bands - truth.bands).abs().mean(1) / expected + expected.log()
    of_kind = functional.binary_cross_entropy_with_logits(found.coloured, truth.coloured, reduction="none")
    of_slices = (found.along_z - truth.along_z).abs().sum(1) * truth.seen[:, 0, -1]
    own = torch.arange(len(truth.coloured)), truth.coloured.long()
    of_levels = (found.texture[own] - truth.texture).abs() + (found.log_level[own] - truth.log_level).abs()
    return (2 * of_kind + truth.coloured * of_bands + 3 * of_slices + of_levels).mean()


def _varied(batch: Case) -> Case:
    """With fewer windows, and at times without the neighbouring planes, so that no case is learnt by heart."""
    windows = torch.randperm(COUNTED_WINDOWS - 1)[: np.random.choice([19, 31, 47])] + 1
    windows = torch.cat([torch.zeros(1, dtype=torch.long), windows])  # the first is always present
    seen = batch.seen[:, windows].float()
    is_alone = torch.rand(len(seen)) < 0.3
    seen[is_alone, :, BANDS : 2 * BANDS + 16] = 0
    seen[is_alone, :, -3:] = 0
    if np.random.random() < 0.5:
        return batch._replace(seen=seen, present=batch.present[:, windows].float())
    columns = torch.arange(seen.shape[-1])
    first = 0
    for side in (7, 7, 4, 5):  # the blocks of bands with which the features begin, to swap Y and X in them
        columns[first : first + side**2] = first + torch.arange(side**2).view(side, side).T.flatten()
        first += side**2
    bands = batch.bands[:, columns[:BANDS]]
    return batch._replace(seen=seen[..., columns], present=batch.present[:, windows].float(), bands=bands)


def fit(cases: Case, steps: int, start: Path | None, path: Path) -> None:
    """Muon for the hidden kernels, and Adam for the rest. The rates fall to zero along a line. It saves as it goes."""
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    np.random.seed(0)
    stored = Case(*map(torch.from_numpy, cases))
    weights = _random_weights(cases.seen.shape[-1])
    if start:
        weights = {
            name: torch.tensor(own.astype(np.float32), requires_grad=True) for name, own in np.load(start).items()
        }
    hidden = [weights[f"{name}.kernel"] for name in ("first", "second", "third", "overview", "summary", "thought")]
    others = [values for values in weights.values() if not any(values is own for own in hidden)]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.99), fused=True)
    momenta = [torch.zeros_like(kernel) for kernel in hidden]
    for step in range(1, steps + 1):
        picks = torch.randint(len(cases.seen), (BATCH,))
        batch = _varied(Case(*(part[picks] for part in stored)))
        loss = _loss(estimator.network(weights, batch.seen, batch.present, torch), batch)
        loss.backward()
        rate = PEAK_RATE * min(20 * step / steps, 1 - step / steps)
        with torch.no_grad():
            torch.nn.utils.clip_grad_norm_(weights.values(), 1)
            adam.param_groups[0]["lr"] = rate / 2
            adam.step()
            for kernel, momentum in zip(hidden, momenta, strict=True):
                momentum.lerp_(kernel.grad, 0.1)
                kernel.mul_(1 - rate * WEIGHT_DECAY).sub_(orthogonal(momentum), alpha=rate)
        for values in weights.values():
            values.grad = None
        if step * REPORTS % steps < REPORTS:
            print(f"step {step}", flush=True)
            save({name: values.detach().numpy() for name, values in weights.items()}, path)


def print_errors(weights: dict[str, np.ndarray], cases: Case) -> None:
    """A table for docs/benchmarks.md."""
    found = estimator.network(weights, cases.seen.astype(np.float32), cases.present.astype(np.float32))
    is_called = found.margin > 0
    log_variances = np.log(np.exp(cases.bands) @ AREAS.ravel())
    is_strong = (cases.coloured > 0) & (np.abs(log_variances) > np.log(2))
    bands = np.abs(found.bands * is_called[:, None] - cases.bands).mean(axis=1) * 10 / np.log(10)
    is_frames, is_slices = cases.seen[:, 0, -2:].T > 0
    is_called_strong = is_called & found.is_strong
    print("| planes | cases | white called coloured | strongly so | strong colour missed | spectrum, dB |")
    for name, rows in {"one": ~is_frames & ~is_slices, "frames": is_frames, "slices": is_slices}.items():
        false, strongly = (own[rows & (cases.coloured == 0)].mean() for own in (is_called, is_called_strong))
        missed = 1 - is_called[rows & is_strong].mean()
        of_bands = "{:.2f}; {:.2f}".format(*np.quantile(bands[rows & (cases.coloured > 0)], (0.5, 0.9)))
        print(f"| {name} | {rows.sum()} | {false:.1%} | {strongly:.1%} | {missed:.1%} | {of_bands} |")


def main() -> None:
    """Each seed's cases are kept in a folder, since making them takes longer than the fit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["generate", "fit", "errors"])
    parser.add_argument("--cases", type=Path, required=True, help="a folder")
    parser.add_argument("--seeds", type=int, nargs="+", required=True, help="each gives 1,000 cases")
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--start", type=Path, help="weights to go on from; by default, random ones")
    parser.add_argument("--weights", type=Path, default=estimator.WEIGHTS)
    options = parser.parse_args()
    options.cases.mkdir(parents=True, exist_ok=True)
    paths = {seed: options.cases / f"{seed}.npz" for seed in options.seeds}
    for seed, path in paths.items():
        if not path.exists():
            np.savez(path, *generate(1000, seed))
    cases = Case(*map(np.concatenate, zip(*(np.load(path).values() for path in paths.values()), strict=True)))
    if options.task == "fit":
        fit(_without_fine_grains(cases), options.steps, options.start, options.weights)
    if options.task != "generate":
        print_errors({name: array.astype(np.float32) for name, array in np.load(options.weights).items()}, cases)


if __name__ == "__main__":
    main()
