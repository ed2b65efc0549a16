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
ODDS_PER_STRENGTH = 0.35  # the smoother a false colour is, the more of the specimen it erases
CALM_SHARE = 1 / 3  # of the windows
SURE_TEXTURE = 1  # under a colour, a quarter of the lower ones are false. The networks have learnt to do without
MOST_LACKING = 0.5  # of the network's bands, on average. Plain smears lack under 0.4, wedges and speckle over 0.7
MOST_BEYOND = 0.3  # of them, in any band. Deconvolution, which is no plain smear, would get too much at the bottom
CLEAR_SMEAR = 0.3  # the bands' root mean square at a correlation of 0.2. Less does not explain what the network saw
SMOOTHEST = 15  # the variance over the finest detail's. Smoother noise has too little at the top to be read there
CONFIRMED = 1  # added to the log odds of a smear that is measured, unless it is strong
WHOLLY_CONFIRMED = 3  # if it is all that the calm windows show. A specimen's grain would lie on a floor of white noise,
NO_FLOOR = 0.2  # which sets a third of their power or more apart from a plain smear's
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
    """Of the noise's variance over the power of the calm blocks' finest detail. Infinite if a measurement is better.

    The network gives these last two twice: if the noise is white, and if it is coloured. One answer would lie between.
    """
    waves: Waves = NO_WAVES
    """They are measured on the same windows, without the network."""

    @property
    def margin(self) -> Any:
        """Above zero, the noise counts as coloured. A mistake erases more if its spectrum is unsure, or strong."""
        return self.coloured - ODDS_PER_ERROR * np.exp(self.log_error) - ODDS_PER_STRENGTH * self.strength.clip(0)

    @property
    def strength(self) -> Any:
        """The logarithm of that colour's variance over its finest detail's."""
        return np.log(np.exp(self.bands) @ AREAS.ravel())

    @property
    def is_strong(self) -> Any:
        """Whether most of its variance is beyond the finest detail."""
        return self.strength > np.log(2)

    @property
    def is_fine_grain(self) -> bool:
        """Whether it is strong, and still twice the finest detail at a period of four pixels. Wider ones are shapes."""
        bands, at = self.bands.reshape(AREAS.shape), KNOTS.index(1 / 4)
        return bool(self.is_strong and max(bands[0, at], bands[at, 0]) > np.log(2))


def estimate(regions: Sequence[np.ndarray], neighbours: Neighbours) -> Estimate | None:
    """From (planes, Y, X) regions of one channel. None if no window was measured in whole, and varies."""
    found = windows(regions, neighbours, MOST_WINDOWS)
    if not len(found):
        return None
    seen = features(found, neighbours)[None]
    *parts, _ = network(_weights(), seen, np.ones(seen.shape[:2], np.float32))
    guess = Estimate(*(part[0] for part in parts))._replace(waves=waves_in(found))
    own, of_change = seen[0, :, :BANDS], seen[0, :, BANDS : 2 * BANDS]
    powers = np.exp(2 * (own + of_change * (neighbours == "frames")))  # most of a specimen cancels between frames
    calm = powers[lowest(powers[:, _IS_COARSE].sum(axis=1), CALM_SHARE, 1)].mean(axis=0)
    has_many = CALM_SHARE * len(powers) >= COUNTED_WINDOWS  # fewer are less exact than the network
    sharpened = _sharpened(guess, calm.reshape(AREAS.shape)) if has_many else None
    best = sharpened or guess
    if best.margin <= 0:
        # Slices share no more of white noise than of their finest detail.
        changing = np.exp(2 * of_change.mean(axis=0)).reshape(AREAS.shape)[_TOP, _TOP].mean()
        along_z = np.minimum(best.along_z, max(1 - changing, 0))
        return best._replace(texture=best.texture[0], log_level=best.log_level[0], along_z=along_z)
    if sharpened:  # none of the calm windows' finest detail is the specimen's
        return best._replace(texture=np.float32(0), log_level=np.inf)
    return best._replace(texture=best.texture[1] * (best.texture[1] > SURE_TEXTURE), log_level=best.log_level[1])


def _sharpened(guess: Estimate, calm: np.ndarray) -> Estimate | None:
    """The network's spectrum is good to about a tenth. A plain smear that agrees with it can be measured more exactly.

    Most detectors smear along each axis by itself. That shows at the top across the axis, where no specimen reaches.
    """
    smeared = np.outer(calm[:, _TOP].mean(axis=1), calm[_TOP].mean(axis=0)).ravel() / calm[_TOP, _TOP].mean()
    areas, bands = AREAS.ravel(), np.log(np.maximum(smeared, LEAST_POWER))
    agrees = areas @ (guess.bands - bands).clip(0) < MOST_LACKING
    if not (agrees and areas @ bands**2 > CLEAR_SMEAR**2 and areas @ smeared < SMOOTHEST):
        return None
    found = guess._replace(bands=np.minimum(bands, guess.bands + MOST_BEYOND))
    falls_both_ways = min(calm[0, _TOP].mean(), calm[_TOP, 0].mean()) > 2 * calm[_TOP, _TOP].mean()  # unlike fibres
    is_all = falls_both_ways and areas @ np.abs(calm.ravel() - smeared) < NO_FLOOR * (areas @ smeared)
    bonus = WHOLLY_CONFIRMED if is_all else CONFIRMED * (not found.is_strong)
    return found._replace(coloured=guess.coloured + bonus)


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
    return Estimate(4 * traits[:, 0], bands, traits[:, 1], traits[:, 2:4], traits[:, 4:6], traits[:, 6:8])
