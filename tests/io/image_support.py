"""Small images for the tests of files."""

import numpy as np

import n2v

SCALE = {"T": 2.5, "Z": 0.7, "Y": 0.125, "X": 0.11}
NAMES = ("DAPI <&> é", 'GFP "2"')


def pixels(*shape, dtype="u2"):
    return np.random.default_rng(0).integers(0, 250, shape).astype(dtype)


def calibrated(axes="TZCYX", dtype="u2"):
    shape = [{"S": 3, "T": 3, "Z": 4, "C": 2, "Y": 20, "X": 24}[axis] for axis in axes]
    return n2v.Image(pixels(*shape, dtype=dtype), axes, scale=SCALE, channel_names=NAMES if "C" in axes else ())
