"""The sets of weights in this package: for 2D and 3D, stills and movies, and independent and correlated noise."""

from __future__ import annotations

import functools
from pathlib import Path

import numpy as np

from n2v.model.graph import Weights

FOLDER = Path(__file__).parent
WIDTH = 16
KERNEL = 3


def set_name(rank: int, *, correlated: bool, for_movies: bool = False) -> str:
    """What a set is called, and its file with it."""
    return f"{rank}d{'_movie' * for_movies}{'_correlated' * correlated}"


@functools.cache
def shipped(name: str, folder: Path = FOLDER) -> Weights:
    """Those of one U-Net for one channel, by their names within it, such as ``out.bias``."""
    with np.load(folder / f"{name}.npz") as arrays:
        return {key.removeprefix("net0_"): arrays[key] for key in arrays}
