"""Score the weights, with no correction of flaws, on the real cases in the folder that N2V_DATA names."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
import torch
from description import Description, band_shape, block_means, fit_curve, near_mean
from examples import with_context
from networks import Denoiser, Estimator
from train import DEVICE, FOLDER, estimator_beside, load

from n2v.imaging.movies.track import Track

DATA = Path(os.environ.get("N2V_DATA", Path(__file__).resolve().parents[3] / "shared" / "data"))
VOLUMES = ("volume", "tcspc_cube")
DOUBT = 0.4  # what the denoiser is told of an estimate
MULTIPLE = 16  # of an input's sides
MARGIN = 32  # pixels that are added by reflection
SCORED_FRAMES = 40  # of a movie, evenly spread


def as_input(image: np.ndarray, rank: int) -> torch.Tensor:
    """One example, with a Z axis."""
    example = torch.from_numpy(np.ascontiguousarray(image, np.float32))[None].to(DEVICE)
    return example if rank == 3 else example.unsqueeze(-3)


def estimated(estimator: Estimator, images: np.ndarray, intensities: np.ndarray) -> Description:
    """The noise in ``images``, which lie along the first axis. Its variance is set against ``intensities``."""
    rank = images.ndim - 1
    whole = (..., *(slice(side - side % MULTIPLE) for side in images.shape[-2:]))
    found = estimator(torch.cat([as_input(image[whole][None], rank) for image in images]))
    variances, trust = found.log_variances.exp().cpu().numpy(), (-found.log_variances_error).exp().cpu().numpy()
    curve = fit_curve(block_means(intensities[whole]), variances, trust)
    *spectrum, tails = found.traits.mean(0).tolist()
    return Description(np.reshape(spectrum, band_shape(rank)), tails, *curve)


def denoised(denoiser: Denoiser, planes: np.ndarray, noise: Description, doubt: float, knows_level: bool) -> np.ndarray:
    """The estimate of the first of ``planes``."""
    rank = planes.ndim - 1
    margins = [(MARGIN, MARGIN + -side % MULTIPLE) for side in planes.shape[-2:]]
    padded = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + margins, mode="reflect")
    level = knows_level * np.sqrt(noise.variance_at(near_mean(padded[0])))
    told = torch.from_numpy(noise.told(doubt, knows_level=knows_level))[None].to(DEVICE)
    result = denoiser(as_input(padded, rank), as_input(level, rank), told).cpu().numpy().reshape(padded.shape[1:])
    return np.asarray(result[..., *(slice(before, -after) for before, after in margins)])


def decibels(peak: float, result: np.ndarray, truth: np.ndarray) -> float:
    """The square of ``peak`` over the squared error."""
    return float(10 * np.log10(peak**2 / np.mean((result - truth) ** 2, dtype=np.float64)))


def stills(folder: Path, rank: int, doubt: float, knows_level: bool) -> Iterator[tuple[str, float]]:
    """PSNR for the cases in quality/, and the truth's variance over the squared error for those in instruments/."""
    weights = folder / f"{rank}d.npz"
    denoiser = load(Denoiser(rank, is_movie=False), weights)
    estimator = load(Estimator(rank), estimator_beside(weights))
    for case in [*sorted(DATA.glob("quality/*")), *sorted(DATA.glob("instruments/*"))]:
        if (case.name in VOLUMES) != (rank == 3):
            continue
        noisy, truth = (tifffile.imread(case / name).astype(np.float32) for name in ("noisy.tif", "truth.tif"))
        noisy, truth = (image.reshape(-1, *image.shape[-rank:]) for image in (noisy, truth))
        noise = estimated(estimator, noisy, noisy)
        result = np.stack([denoised(denoiser, image[None], noise, doubt, knows_level) for image in noisy])
        if case.parent.name == "quality":
            yield case.name, float(np.mean([decibels(255, *pair) for pair in zip(result, truth, strict=True)]))
        else:
            yield case.name, decibels(truth.std(), result, truth)


def movies(folder: Path, doubt: float, knows_level: bool) -> Iterator[tuple[str, float]]:
    """The truth's variance over the squared error. The noise is estimated in the differences between frames."""
    denoiser = load(Denoiser(2, is_movie=True), folder / "2d_movie.npz")
    estimator = load(Estimator(2), estimator_beside(folder / "2d.npz"))
    for case in sorted(DATA.glob("movies/*")):
        noisy = tifffile.imread(case / "noisy.tif").astype(np.float32)
        truth = tifffile.imread(case / "truth_x100.tif") / 100 + 100
        frames = np.linspace(0, len(noisy) - 1, SCORED_FRAMES).round().astype(int)
        earlier, later = noisy[frames[:-1]], noisy[frames[:-1] + 1]
        noise = estimated(estimator, (later - earlier) / 2**0.5, (later + earlier) / 2)
        inputs = with_context(noisy, frames.tolist(), Track(len(noisy), noisy.shape[1:]))
        result = np.stack([denoised(denoiser, planes, noise, doubt, knows_level) for planes in inputs])
        yield case.name, decibels(truth.std(), result, truth[frames])


def main() -> None:
    """Print a row for each case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["2d", "3d", "2d_movie"])
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--doubt", type=float, default=DOUBT)
    parser.add_argument("--untold-level", action="store_true", help="tell the spectrum alone")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    telling = options.doubt, not options.untold_level
    is_movie = options.name == "2d_movie"
    scores = movies(options.folder, *telling) if is_movie else stills(options.folder, int(options.name[0]), *telling)
    for case, score in scores:
        print(f"| {case} | {score:.2f} |", flush=True)


if __name__ == "__main__":
    main()
