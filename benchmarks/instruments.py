"""Real images from other instruments, beside a blur that is tuned on the truth. Exits 1 if a case misses its target.

The scores are the truth's variance over the squared error, in dB.
"""

from __future__ import annotations

import argparse
import sys
import warnings

import numpy as np
from common import DATA, header, rmse, row
from scipy import ndimage

import n2v

TARGETS = {  # for smooth=True without training
    "bacteria": 16.7,
    "photon_counting": 21.3,
    "nanosims_tissue": 14.8,
    "tcspc_cube": 12.3,
    "scmos_nuclei": 18.0,
    "flim_kidney": 20.9,
    "oct_retina": 9.9,
    "stem_lattice": 6.9,
    "neutron": 14.4,
}
MOST_LOST_BY_TRAINING = 0.1
MOST_LOST_BY_DEFAULT = 1.5
BLURS = (0.5, 0.6, 0.7, 0.85, 1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 7)


def snr(result: np.ndarray, truth: np.ndarray) -> float:
    return float(20 * np.log10(truth.std(dtype=np.float64) / rmse(result, truth)))


def best_blur(noisy: np.ndarray, truth: np.ndarray, axes: str) -> float:
    along = np.array([axis in "ZYX" for axis in axes])
    return max(snr(ndimage.gaussian_filter(noisy.astype(np.float32), sigma * along), truth) for sigma in BLURS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    parser.add_argument("--steps", type=int, default=300, help="of the trained column; 0 leaves it out")
    options = parser.parse_args()
    warnings.simplefilter("ignore", n2v.N2VWarning)
    header("case", "footprint", "input", "blur", "target", "no training", "its default", f"{options.steps} steps")
    passed = True
    for name in options.cases:
        image, truth = (n2v.read(DATA / "instruments" / name / f"{part}.tif") for part in ("noisy", "truth"))
        noisy, truth = np.asarray(image.data), np.asarray(truth.data, np.float64)
        model = n2v.train(image, time=0, progress=False)
        smooth, default = (snr(model.predict(image, smooth=own, progress=False), truth) for own in (True, False))
        trained = smooth
        if options.steps:
            further = n2v.train(image, steps=options.steps, seed=0, progress=False)
            trained = snr(further.predict(image, smooth=True, progress=False), truth)
        passed &= round(smooth, 1) >= TARGETS[name]
        passed &= trained >= smooth - MOST_LOST_BY_TRAINING and default >= smooth - MOST_LOST_BY_DEFAULT
        before = (snr(noisy, truth), best_blur(noisy, truth, image.axes), TARGETS[name])
        row(name, model.footprint_names[0], *before, smooth, default, trained if options.steps else "")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
