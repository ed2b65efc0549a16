"""Tells the noise from the specimen. A small network reads the spectra of many windows, and describes the noise.

It has learnt which windows to believe: calm ones, those whose power follows the finest detail's, and the differences
between planes where the specimen cancels. scripts/pretraining/estimator.py fits it, and relies on every number here.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from n2v.observing.noise.blocks import TINY, lowest
from n2v.observing.noise.spectrum import AREAS, KNOTS, LEAST_POWER, finest_power, in_bands, near_mean, periodogram
from n2v.observing.noise.waves import NO_WAVES, Waves, waves_in

WEIGHTS = Path(__file__).with_name("estimator.npz")
SIDE = 32  # of a window: enough to resolve the spectrum where noise and specimen meet. They overlap by half
MOST_WINDOWS = 600  # more change the estimate by less than its error
COUNTED_WINDOWS = 48  # the most that it has seen together in training
LEAST_RATIO = 1e-4  # of two powers, wherever a logarithm is taken
GLANCES = 4  # ways in which it weighs the windows
BANDS = AREAS.size

ODDS_PER_ERROR = 3  # on generated scenes, that halves how often a specimen is taken for strong noise
CALM_SHARE = 1 / 3  # of the windows
AGREEMENT = 2.5  # of the network's expected errors. It is generous, since the measurement holds none of the specimen
CLEAR_SMEAR = 0.3  # the bands' root mean square at a correlation of 0.2. Less does not explain what the network saw
SMOOTHEST = 6  # the variance over the finest detail's. Smoother noise has too little at the top to be read there
CONFIRMED = 1  # added to the log odds then. It decides for a field that shows nothing but faintly smeared noise
_TOP = slice(-2, None)
_IS_COARSE = np.maximum.outer(KNOTS, KNOTS).ravel() < 0.1  # the bands by which calm windows are chosen

Neighbours = Literal["none", "frames", "slices"]
"""What the planes along a region's first axis are to each other."""
PLANES = {"none": 1, "frames": 2, "slices": 3}


class Estimate(NamedTuple):
    """Arrays of NumPy, or of PyTorch in training."""

    coloured: Any
    """The logarithm of the odds that the noise is not white in the plane."""
    bands: Any
    """Its spectrum if so, as in ``Colour``."""
    log_error: Any
    """Of their expected error."""
    along_z: Any
    texture: Any
    log_level: Any
    """Of the noise's variance over the power of the calm blocks' finest detail."""
    waves: Waves = NO_WAVES
    """They are measured on the same windows, without the network."""

    @property
    def margin(self) -> Any:
        """Above zero, the noise counts as coloured. The less sure its spectrum is, the more a mistake would erase."""
        return self.coloured - ODDS_PER_ERROR * np.exp(self.log_error)


def estimate(regions: Sequence[np.ndarray], neighbours: Neighbours) -> Estimate | None:
    """From (planes, Y, X) regions of one channel. None if no window was measured in whole, and varies."""
    found = windows(regions, neighbours, MOST_WINDOWS)
    if not len(found):
        return None
    seen = features(found, neighbours)[None]
    *parts, _ = network(_weights(), seen, np.ones(seen.shape[:2], np.float32))
    guess = Estimate(*(part[0] for part in parts))._replace(waves=waves_in(found))
    return _sharpened(guess, np.exp(2 * seen[0, :, :BANDS]))


def _sharpened(guess: Estimate, powers: np.ndarray) -> Estimate:
    """The network's spectrum is good to about a tenth. A plain smear that agrees with it can be measured more exactly.

    Most detectors smear along each axis by itself. That shows at the top across the axis, where no specimen reaches.
    """
    if CALM_SHARE * len(powers) < COUNTED_WINDOWS:  # so few are less exact than the network
        return guess
    calm = powers[lowest(powers[:, _IS_COARSE].sum(axis=1), CALM_SHARE, 1)].mean(axis=0).reshape(AREAS.shape)
    smeared = np.outer(calm[:, _TOP].mean(axis=1), calm[_TOP].mean(axis=0)).ravel() / calm[_TOP, _TOP].mean()
    areas, power, bands = AREAS.ravel(), np.exp(guess.bands), np.log(np.maximum(smeared, LEAST_POWER))
    agrees = areas @ np.abs(smeared - power) < AGREEMENT * np.exp(guess.log_error) * (areas @ power)
    if not (agrees and areas @ bands**2 > CLEAR_SMEAR**2 and areas @ smeared < SMOOTHEST):
        return guess
    found = guess._replace(bands=bands, coloured=guess.coloured + CONFIRMED)
    if found.margin <= 0:
        return found
    # The finest detail is then all noise.
    return found._replace(texture=np.float32(0), log_level=guess.log_level + guess.texture.clip(0))


@functools.cache
def _weights() -> dict[str, np.ndarray]:
    with np.load(WEIGHTS) as stored:
        return {name: stored[name].astype(np.float32) for name in stored}


def windows(regions: Sequence[np.ndarray], neighbours: Neighbours, most: int) -> np.ndarray:
    """As (windows, planes, SIDE, SIDE), from all over the regions."""
    planes = PLANES[neighbours]
    views = []
    for region in (own for own in regions if len(own) >= planes):
        lacking = [(0, max(SIDE - side, 0)) for side in region.shape[1:]]
        padded = np.pad(region, [(0, 0), *lacking], mode="symmetric") if np.any(lacking) else region
        places = sliding_window_view(padded, (planes, SIDE, SIDE))[:, :: SIDE // 2, :: SIDE // 2]
        views += [window for plane in places for row in plane for window in row]
    order = np.random.default_rng(0).permutation(len(views))  # a stride would meet the same columns
    usable = np.empty((0, planes, SIDE, SIDE))
    while len(order) and len(usable) < most:
        picks, order = np.split(order, [most - len(usable)])
        tried = np.array([views[index] for index in picks])
        usable = np.concatenate([usable, tried[np.ptp(tried, axis=(2, 3)).min(axis=1) > 0]])  # which a NaN fails
    return usable


def features(found: np.ndarray, neighbours: Neighbours) -> np.ndarray:
    """A row for each window. It begins with the window's bands, and then has those of its change to the next plane."""
    means = found[:, 0].mean(axis=(1, 2))
    spreads = found[:, 0].std(axis=(1, 2))
    planes = ((found - means[:, None, None, None]) / spreads[:, None, None, None]).astype(np.float32)
    own = planes[:, 0]
    power = periodogram(own)
    finest = finest_power(power, own.shape) + 1e-9  # where float32's rounding begins

    def log_bands(of: np.ndarray) -> np.ndarray:
        return np.log(in_bands(of, own.shape) / finest[:, None, None] + LEAST_RATIO)

    bands = log_bands(power)
    changes = [(planes[:, lag] - own) / np.float32(2**0.5) for lag in range(1, planes.shape[1])]
    kept = [log_bands(periodogram(change)) - bands for change in changes] + [np.zeros_like(bands)] * 2
    # The mean logarithm falls behind the logarithm of the mean where a few peaks hold the power, as in a lattice.
    peaks = bands - in_bands(np.log(power / finest[:, None, None] + LEAST_RATIO), own.shape) - np.euler_gamma
    levels = np.log(finest) + 2 * np.log(spreads)
    brightness = (means - np.median(means)) / np.exp(np.median(levels) / 2)
    columns = [
        bands / 2,
        kept[0] / 2,
        kept[1][:, ::2, ::2] / 2,
        peaks[:, 2:, 2:] / 2,
        (levels - np.median(levels)).clip(-8, 8) / 2,
        np.arcsinh(brightness) / 2,
        2 * (means.argsort().argsort() + 0.5) / len(means) - 1,
        *_shapes_of_grain(own),
        _tails(changes[0] - near_mean(changes[0])) if changes else np.zeros(len(own)),
        np.tile([neighbours == "frames", neighbours == "slices"], (len(own), 1)),
    ]
    return np.concatenate([np.reshape(column, (len(own), -1)) for column in columns], axis=1, dtype=np.float32)


def _shapes_of_grain(planes: np.ndarray) -> list[np.ndarray]:
    """Noise is about Gaussian at each size, and a specimen is not. Photon noise also follows a specimen's grain."""
    near = near_mean(planes)
    wide = ndimage.uniform_filter(near, 5, axes=(1, 2))
    detail = planes - near
    finest = detail - near_mean(detail)
    grains = [_standardised(grain) for grain in (finest, detail, near - near_mean(near), near - wide)]
    skews = [np.arcsinh(np.mean(grain * grain * grain, axis=(1, 2))) for grain in grains]
    roughness = _standardised(np.abs(grains[0]))
    follows = [4 * np.mean(roughness * _standardised(shape), axis=(1, 2)) for shape in (grains[-1], wide)]
    return [*skews, *map(_tails, grains), *follows]


def _standardised(planes: np.ndarray) -> np.ndarray:
    centred = planes - planes.mean(axis=(1, 2), keepdims=True)
    return np.asarray(centred / np.sqrt(np.mean(centred**2, axis=(1, 2), keepdims=True) + TINY))


def _tails(planes: np.ndarray) -> np.ndarray:
    """Zero for a Gaussian."""
    return np.asarray(-4 * np.log(np.abs(_standardised(planes)).mean(axis=(1, 2)) * (np.pi / 2) ** 0.5 + 0.1) + 0.4)


def network(weights: Mapping[str, Any], seen: Any, present: Any, xp: Any = np) -> Estimate:
    """``seen`` is (images, windows, features). ``present`` is 1 for the windows that count. ``xp`` may be PyTorch."""

    def layer(name: str, x: Any) -> Any:
        return x @ weights[f"{name}.kernel"] + weights[f"{name}.bias"]

    def glances(name: str, places: Any, values: Any) -> Any:
        scores = layer(name, places) + 1e4 * (present[..., None] - 1)
        attention = xp.exp(scores - xp.amax(scores, axis=1, keepdims=True))
        return (attention / attention.sum(axis=1, keepdims=True)).swapaxes(1, 2) @ values

    def flat(x: Any) -> Any:
        return x.reshape(len(x), -1)

    # A first look at all windows tells the second which of them show the noise best.
    places = layer("second", layer("first", seen).clip(0)).clip(0)
    overview = layer("overview", flat(glances("first_glances", places, places)))
    places = places + (layer("third", places) + overview[:, None]).clip(0)
    spectra = seen[..., :BANDS], seen[..., :BANDS] + seen[..., BANDS : 2 * BANDS]
    found = glances("second_glances", places, xp.concatenate([*spectra, places], axis=-1))
    count = xp.log(present.sum(axis=1, keepdims=True).clip(1, COUNTED_WINDOWS)) / 2
    summary = layer("summary", xp.concatenate([flat(found), count], axis=-1)).clip(0)
    summary = summary + layer("thought", summary).clip(0)

    # The spectra that it has picked out skip the layers, so that a sure one keeps its precision.
    shares = layer("shares", summary)[..., None]
    picked = shares[:, :GLANCES] * found[..., :BANDS] + shares[:, GLANCES:] * found[..., BANDS : 2 * BANDS]
    traits = layer("traits", summary)
    bands = picked.sum(axis=1) + layer("bands", summary)
    return Estimate(4 * traits[:, 0], bands, traits[:, 1], traits[:, 2:4], traits[:, 4], traits[:, 5])
