"""Quality away from the main cases: a movie, one small image trained for long, and smooth, very noisy images."""

from __future__ import annotations

import argparse

import numpy as np
import tifffile
from common import CASES, DATA, header, psnr, row
from scipy import ndimage

import n2v


def movie() -> None:
    """A nearly clean time-lapse of moving cells, with Gaussian noise added, in multiples of its standard deviation."""
    truth = tifffile.imread(DATA / "real" / "cancer_cell_migration_crop.tif").astype(np.float32)
    header("noise", "gain without context (dB)", "with 4 frames on each side", "difference")
    for strength in (1.0, 3.0, 5.0):
        noisy = truth + strength * truth.std() * np.random.default_rng(0).standard_normal(truth.shape, np.float32)
        gains = []
        for context in (0, 4):
            config = n2v.Config(time_context=context)
            result = n2v.denoise(noisy, axes="TYX", time=60, seed=0, config=config, progress=False)
            gains.append(psnr(result, truth) - psnr(noisy, truth))
        row(strength, *gains, gains[1] - gains[0])


def small() -> None:
    """The central 256 x 256 pixels of one frame: so few that a network can learn their noise by heart."""
    crop = np.s_[0, 128:384, 128:384]
    noisy, truth = tifffile.imread(CASES["fish"].noisy)[crop], CASES["fish"].truth[crop]
    header("training", "PSNR")
    for time in ("1min", "10min"):
        row(time, psnr(n2v.denoise(noisy, time=time, seed=0, progress=False), truth))


def smooth() -> None:
    """Where a blur is hardest to beat. Its width is chosen against the truth."""
    header("scene", "noise", "Gaussian filter", "n2v, 30 s")
    for name, spread in (("nuclei", 0), ("widefield", 0), ("two_photon", 0.7)):
        truth = ndimage.gaussian_filter(CASES[name].truth[0].astype(np.float32), 2)
        noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(truth.shape), spread)
        noisy = truth + 40 * noise / noise.std()
        blurred = max(psnr(ndimage.gaussian_filter(noisy, sigma), truth) for sigma in np.arange(1, 10, 0.25))
        result = n2v.denoise(noisy, time=30, seed=0, progress=False)
        row(f"{name}, blurred", "sigma 40, " + ("correlated" if spread else "white"), blurred, psnr(result, truth))


def main() -> None:
    situations = {function.__name__: function for function in (movie, small, smooth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("situation", choices=list(situations))
    situations[parser.parse_args().situation]()


if __name__ == "__main__":
    main()
