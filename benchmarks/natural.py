"""The Noise2Void paper's experiment: train on 400 images with Gaussian noise of sigma 25, test on BSD68."""

from __future__ import annotations

import argparse

import numpy as np
from common import DATA, header, psnr, row

import n2v


def with_noise(folder: str, seed: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The noise is drawn once and not clipped. Training never sees the clean images."""
    rng = np.random.default_rng(seed)
    clean = [np.asarray(n2v.read(file), np.float32) for file in sorted((DATA / "natural" / folder).glob("*.png"))]
    return [image + 25 * rng.standard_normal(image.shape, np.float32) for image in clean], clean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", nargs="+", default=["0s", "10s", "1min"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    training, (noisy, clean) = with_noise("train400", 1)[0], with_noise("bsd68", 2)
    header("training", "filters", "steps", "PSNR", "with tta")
    for time in options.times:
        model = n2v.train(training, axes="YX", time=time, seed=options.seed, progress=False)
        scores = [
            float(
                np.mean(
                    [
                        psnr(model.predict(x, smooth=True, tta=tta, progress=False), y)
                        for x, y in zip(noisy, clean, strict=True)
                    ]
                )
            )
            for tta in (False, True)
        ]
        row(time, model.config.width, model.history[-1]["step"] if model.history else 0, *scores)


if __name__ == "__main__":
    main()
