"""Generated movies with no noise, in photons and as TYX: neurons that fire, and specimens that move, fade or cut."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal
from specimens import SPECIMENS, random_field

BORDER = 48  # pixels around the field of view, from which a moving specimen comes in
RISE = 1.5  # frames, and
DECAY = 12  # of a calcium transient at 30 Hz


class Neurons(NamedTuple):
    photons: np.ndarray
    cells: np.ndarray
    """Each cell's pixels, as booleans."""
    spikes: np.ndarray
    """(cells, frames): the height of the transient that begins in the frame after."""

    def traces(self, movie: np.ndarray) -> np.ndarray:
        return np.stack([movie[:, cell].mean(axis=1) for cell in self.cells])


def neurons(rng: np.random.Generator, frames: int = 600, side: int = 80, mean_photons: float = 1.5) -> Neurons:
    """Two-photon calcium imaging: cells with dark nuclei, in neuropil that waxes and wanes."""
    centres = rng.uniform(5, side - 5, (1, 2))
    for centre in rng.uniform(5, side - 5, (side * side, 2)):
        if len(centres) < side * side // 260 and np.linalg.norm(centres - centre, axis=1).min() > 9:
            centres = np.vstack([centres, centre])
    count = len(centres)
    distances = np.linalg.norm(np.indices((side, side))[None] - centres[..., None, None], axis=1)
    beyond_edge = distances - rng.uniform(3, 4.5, (count, 1, 1))
    cells = beyond_edge < 0
    rings = ndimage.gaussian_filter(np.where(beyond_edge > -2, 1, 0.5) * cells, (0, 0.7, 0.7))

    fires = rng.random((count, frames)) < rng.uniform(0.004, 0.02, (count, 1))
    spikes = fires * rng.lognormal(0, 0.5, fires.shape)
    transient = np.exp(-np.arange(8 * DECAY) / DECAY) - np.exp(-np.arange(8 * DECAY) / RISE)
    activity = rng.uniform(0.5, 1.5, (count, 1)) * (1 + signal.lfilter(transient / transient.max(), 1, spikes))
    neuropil = np.multiply.outer(
        1 + 0.1 * random_field(rng, (frames,), 15), 0.5 * np.exp(0.35 * random_field(rng, (side, side), 1.5))
    )
    photons = neuropil + np.tensordot(activity.T, rings, 1)
    return Neurons(photons * mean_photons / photons.mean(), cells, spikes)


def filmed(specimen: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The middle of a specimen that lies at each of these positions in turn."""
    spectrum = np.fft.fft2(specimen)
    frames = [np.fft.ifft2(ndimage.fourier_shift(spectrum, position)).real for position in positions]
    return np.maximum(frames, 0)[:, BORDER:-BORDER, BORDER:-BORDER]


def still(rng: np.random.Generator, frames: int) -> np.ndarray:
    return np.zeros((frames, 2))


def drift(rng: np.random.Generator, frames: int) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi)
    return np.outer(np.linspace(-30, 30, frames), [np.sin(angle), np.cos(angle)])


def jitter(rng: np.random.Generator, frames: int) -> np.ndarray:
    return rng.normal(0, 2, (frames, 2))


def film(
    rng: np.random.Generator,
    motion: Callable[[np.random.Generator, int], np.ndarray] = still,
    kind: str = "cells",
    frames: int = 100,
    side: int = 128,
) -> tuple[np.ndarray, np.ndarray]:
    """A specimen from 0 to about 1, and where it is in each frame."""
    positions = motion(rng, frames)
    return filmed(SPECIMENS[kind](rng, (side + 2 * BORDER,) * 2), positions), positions


def fading(rng: np.random.Generator) -> np.ndarray:
    return film(rng, frames=24)[0] * np.geomspace(1, 1 / 20, 24)[:, None, None]


def cutting(rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([film(rng, kind=kind, frames=12)[0] for kind in ("cells", "filaments", "cells", "membranes")])


def swarming(rng: np.random.Generator) -> np.ndarray:
    """Spots that each go their own way, and quickly."""
    places = rng.uniform(0, 128, (150, 2)) + np.cumsum(rng.normal(0, 2, (60, 150, 2)), axis=0)
    counts = [np.histogram2d(*(frame % 128).T, bins=128, range=[(0, 128)] * 2)[0] for frame in places]
    return 10 * ndimage.gaussian_filter(np.stack(counts), (0, 1.3, 1.3))


CHANGES: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "still": lambda rng: film(rng)[0],
    "drifts": lambda rng: film(rng, drift)[0],
    "jitters": lambda rng: film(rng, jitter)[0],
    "bleaches": fading,
    "cuts": cutting,
    "swarms": swarming,
}
