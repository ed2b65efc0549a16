"""BM3D and a Gaussian filter, at the strength that scores best against the truth, which no user could choose."""

from __future__ import annotations

import numpy as np
from protocol import Trial
from scipy import ndimage, optimize

trial = Trial()
truth = np.load(trial.folder / "truth.npy")


def filtered(image: np.ndarray, strength: float) -> np.ndarray:
    if trial.variant == "gaussian":
        return ndimage.gaussian_filter(image, strength)
    import bm3d

    return np.reshape([bm3d.bm3d(plane, strength) for plane in image.reshape(-1, *image.shape[-2:])], image.shape)


frames = trial.noisy if trial.axes == "SYX" else trial.noisy[None]
# BM3D is slow, so its strength is found on one plane of at most 512 x 512.
part = (0,) if trial.variant == "gaussian" else (0, *[n // 2 for n in frames.shape[1:-2]], slice(512), slice(512))
sample, wanted = frames[part], truth.reshape(frames.shape)[part]
sigma = float(np.std(sample - wanted))
bounds = np.log((0.4, 6) if trial.variant == "gaussian" else (0.7 * sigma, 4 * sigma))
best = optimize.minimize_scalar(
    lambda x: np.mean((filtered(sample, np.exp(x)) - wanted) ** 2), bounds=bounds, options={"xatol": 0.06}
)
trial.keep(0, np.stack([filtered(frame, np.exp(best.x)) for frame in frames]))
trial.finish()
