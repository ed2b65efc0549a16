"""What a model does to known signals that are added to the user's own image: an artificial-star test."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from n2v.errors import InputError
from n2v.imaging.stack import Region, Stack
from n2v.observing.noise.blocks import finest
from n2v.trust.apertures import photon_gain
from n2v.trust.pictures import render, response_curves

RELIABLE_SPOTS = 0.9  # the share that is kept
RELIABLE_TRANSIENTS = 0.85


@dataclass(frozen=True, kw_only=True)
class Response:
    """What ``Denoiser.response`` has measured. Print it, or let Jupyter draw it.

    Parameters
    ----------
    channels : list of dict
        For each channel that was denoised: its number under ``channel``, and its ``spots`` and ``transients``.
        The attributes of those two names are those of the first.

        ``spots`` has an entry for each brightness, by rising ``height``: a spot's peak above its background, in the
        image's units. ``kept`` is the share of its intensity that survives, and ``widening`` its width after
        denoising over that before.

        ``transients`` is empty unless the model uses other frames. Its entries have ``height``; ``kept``, the share
        of the height that survives in the first frame; ``early``, the share that shows in the frame before; and
        ``frames_early``, for how many frames before the onset more than a tenth shows.

    Examples
    --------
    >>> import n2v
    >>> noisy = n2v.sample()
    >>> spots = n2v.train(noisy, time=0, progress=False).response(noisy).spots
    >>> spots[0]["kept"] < 0.9 < spots[-1]["kept"]
    True
    """

    channels: list[dict[str, Any]]

    @property
    def spots(self) -> list[dict[str, float]]:
        """Those of the first channel."""
        return list(self.channels[0]["spots"])

    @property
    def transients(self) -> list[dict[str, float]]:
        """Those of the first channel."""
        return list(self.channels[0]["transients"])

    def to_dict(self) -> dict[str, Any]:
        """Give the response as plain data.

        Returns
        -------
        dict
            ``spots``, ``transients`` and ``channels``, and under ``summary`` the response in words.

        Examples
        --------
        >>> import n2v
        >>> found = n2v.train(n2v.sample(), time=0, progress=False).response(n2v.sample()).to_dict()
        >>> sorted(found["spots"][0])
        ['height', 'kept', 'widening']
        """
        return {"spots": self.spots, "transients": self.transients, **asdict(self), "summary": str(self)}

    def __str__(self) -> str:
        lines = []
        for own in self.channels:
            sentences = [_transients_in_words(own["transients"]), _spots_in_words(own["spots"])]
            name = f"Channel {own['channel']}: " if len(self.channels) > 1 else ""
            lines += [name + sentence for sentence in sentences if sentence]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return render("response.html", lines=str(self).splitlines(), picture=response_curves(self.channels))


def reliable_above(curve: list[dict[str, float]], share: float) -> float | None:
    """The height from which on that share is kept. None if the highest keeps less."""
    short = [index for index, point in enumerate(curve) if point["kept"] < share]
    if not short:
        return curve[0]["height"]
    if short[-1] == len(curve) - 1:
        return None
    below, above = curve[short[-1] : short[-1] + 2]
    return float(np.interp(share, [below["kept"], above["kept"]], [below["height"], above["height"]]))


def _counts(height: float) -> str:
    return np.format_float_positional(height, precision=2, fractional=False, trim="-")


def _spots_in_words(spots: list[dict[str, float]]) -> str:
    if (height := reliable_above(spots, RELIABLE_SPOTS)) is None:
        return (
            f"Spots as high as {_counts(spots[-1]['height'])} counts above their background keep only "
            f"{spots[-1]['kept']:.0%} of their intensity; measure spots in the raw data."
        )
    return (
        f"Spots more than {_counts(height)} counts above their background keep {RELIABLE_SPOTS:.0%} of their "
        "intensity; measure dimmer ones in the raw data."
    )


def _transients_in_words(transients: list[dict[str, float]]) -> str:
    if not transients:
        return ""
    height = reliable_above(transients, RELIABLE_TRANSIENTS)
    if height is None:
        return (
            f"Transients as high as {_counts(transients[-1]['height'])} counts keep only "
            f"{transients[-1]['kept']:.0%} of their height; measure them in the raw data."
        )
    frames = max(point["frames_early"] for point in transients if point["height"] >= height)
    onset = f"start up to {frames} frame(s) early" if frames else "do not start early"
    return (
        f"Transients of more than {_counts(height)} counts keep {RELIABLE_TRANSIENTS:.0%} of their height "
        f"in their first frame, and {onset}."
    )


# In standard deviations of the noise. Other frames make fainter signals measurable.
HEIGHTS = 1.5 ** np.arange(-2, 9)
HEIGHTS_IN_A_MOVIE = 1.8 ** np.arange(-3, 6)
ENOUGH_SIGNALS = 100  # of each height, which give the share that is kept to 0.04
BRIGHT_PERCENTILE = 90  # so that there is room for enough signals
NOISIER = 1.2
MOST_MULTIPLICATIONS = 2e10  # a second or two on a laptop
PART = {2: (192, 192), 3: (24, 72, 72)}  # by rank. In a shallow part, all test spots would lie in its middle slice
PART_OF_A_MOVIE = {2: (96, 96), 3: (8, 48, 48)}
PARTS = 3  # the noisiest
CANDIDATE_PARTS = 96  # one in each well of a usual plate
CLIP_FRAMES = 96  # most of what the longest means can give
MOST_CLIP_VALUES = 2**24  # that the contexts of all passes together are made from

TRANSIENT_SIGMA = 2.5  # pixels: a small cell
DECAY_FRAMES = 10  # it rises at once
FRAMES_BEFORE = 3  # its onset, that are looked at
EARLY_SHARE = 0.1
DECIMALS = 3

Curve = list[dict[str, float]]


class _Clip(NamedTuple):
    """A part of the image as (T, Z, Y, X, C), with the frames that are looked at and their results."""

    pixels: np.ndarray
    frames: range
    results: np.ndarray


def measure_response(stack: Stack, denoise: Denoise, multiplications: float, sigma: float) -> Response:
    """``multiplications`` are the network's, for one pixel."""
    if stack.is_line:
        raise InputError(f"{stack.image.name}: test signals are spots, which a signal along one axis cannot hold")
    clips = _clips(stack, denoise)
    is_movie = len(clips[0].pixels) > 1
    residual = np.concatenate([(clip.pixels[clip.frames] - clip.results).reshape(-1, stack.channels) for clip in clips])
    results = np.concatenate([clip.results.reshape(-1, stack.channels) for clip in clips])
    channels = [
        index
        for index, channel in enumerate(stack.picked)
        if channel in stack.changed and np.nan_to_num(residual[:, index]).any()
    ]

    def probes(width: float, radius: float, frames: int) -> list[Probe]:
        shape = Shape.of(width, radius, slices=clips[0].pixels.shape[1])
        heights = HEIGHTS_IN_A_MOVIE if is_movie else HEIGHTS
        return [
            Probe(shape, index, noise * heights, photon_gain(residual[:, index], results[:, index]), frames, between)
            for index in channels
            for between, noise in _backgrounds(residual[:, index], results[:, index])
        ]

    affordable = MOST_MULTIPLICATIONS / multiplications / (1 + is_movie)
    spots = probes(sigma, RING_IN_SIGMAS[1], 1)
    _send(spots, clips, denoise, np.ones(len(clips[0].pixels)), affordable)
    if not spots or {probe.channel for probe in spots if probe.counts.any()} != set(channels):
        raise InputError(f"{stack.image.name}: it is too small, or has too little noise, for test signals")
    transients = probes(TRANSIENT_SIGMA, RADIUS_IN_SIGMAS, len(clips[0].frames))
    if is_movie:
        since = np.arange(len(clips[0].pixels)) - clips[0].frames[-1]
        _send(transients, clips, denoise, np.where(since < 0, 0, np.exp(-abs(since) / DECAY_FRAMES)), affordable)
    return Response(
        channels=[
            {
                "channel": stack.picked[index],
                "spots": _worst((_spot_curve(own) for own in spots if own.channel == index), RELIABLE_SPOTS),
                "transients": _worst(
                    (_transient_curve(own) for own in transients if own.channel == index), RELIABLE_TRANSIENTS
                ),
            }
            for index in channels
        ]
    )


def _backgrounds(noise: np.ndarray, result: np.ndarray) -> list[tuple[tuple[float, float], float]]:
    """Ranges of intensity, each with its noise. Bright areas are tested by themselves if they are noisier."""
    middle = float(np.mean(np.nanpercentile(result, [100 - BRIGHT_PERCENTILE, BRIGHT_PERCENTILE])))
    in_dark, in_bright = (float(np.nanstd(noise[where])) for where in (result <= middle, result >= middle))
    if in_bright > NOISIER * in_dark:
        return [((middle, np.inf), in_bright), ((-np.inf, middle), in_dark or in_bright)]
    return [((-np.inf, np.inf), float(np.nanstd(noise)))]


def _worst(curves: Iterable[Curve], share: float) -> Curve:
    """The one that keeps this share last. Empty if all are."""
    return max(filter(None, curves), key=lambda curve: reliable_above(curve, share) or np.inf, default=[])


def _clips(stack: Stack, denoise: Denoise) -> list[_Clip]:
    is_movie = bool(stack.context) and stack.looped.get("T", 1) > 1
    frames = stack.without_context()
    size = np.minimum((PART_OF_A_MOVIE if is_movie else PART)[stack.rank], stack.shape).tolist()
    clips = []
    candidates = frames.spread(size, PARTS if is_movie and "S" not in stack.sizes else CANDIDATE_PARTS)
    candidates.sort(key=lambda place: -_noisiness(frames.read(place[0], _middle(place[1], size))))
    for sample, region in candidates[: 1 if is_movie and stack.rank == 3 else PARTS]:
        movie = stack.samples_along("T", sample) if is_movie else range(sample, sample + 1)
        first = max(0, (len(movie) - CLIP_FRAMES) // 2)  # the same frames for all, whose flaws are then found once
        pixels = np.stack([frames.read(other, _middle(region, size)) for other in movie[first : first + CLIP_FRAMES]])
        pixels = pixels.reshape(len(pixels), -1, *pixels.shape[-3:])
        onset = len(pixels) // 2
        looked_at = range(max(0, onset - FRAMES_BEFORE), onset + 1)
        clips.append(_Clip(pixels, looked_at, denoise(pixels, looked_at)))
    return clips


def _noisiness(pixels: np.ndarray) -> float:
    return float(np.nansum(np.square(finest(np.moveaxis(pixels, -1, 0)), dtype=float)))


def _middle(region: Region, size: Sequence[int]) -> Region:
    """All parts have one size, for which a network is built once."""
    starts = [(part.start + part.stop - side) // 2 for part, side in zip(region, size, strict=True)]
    return tuple(slice(start, start + side) for start, side in zip(starts, size, strict=True))


def _send(probes: Sequence[Probe], clips: Sequence[_Clip], denoise: Denoise, course: np.ndarray, pixels: float) -> None:
    """Pass after pass, each time at other places, until there are enough signals or ``pixels`` are spent."""
    if not probes:
        return
    rng = np.random.default_rng(0)
    count = probes[0].frames
    passes = pixels / (count * math.prod(clips[0].pixels.shape[1:-1]))
    for turn in range(math.ceil(min(passes, MOST_CLIP_VALUES / clips[0].pixels.size))):
        if min(probe.counts.min() for probe in probes) >= ENOUGH_SIGNALS:
            break
        clip = clips[turn % len(clips)]
        frames = clip.frames[-count:]
        with_signals = clip.pixels.copy()
        room = clip.results[0].copy()
        by_need = sorted(probes, key=lambda probe: probe.counts.sum())  # the first takes most of the room
        placed = [probe.add_to(with_signals, room, course, rng) for probe in by_need]
        found = denoise(with_signals, frames) - clip.results[-count:]
        for probe, own in zip(by_need, placed, strict=True):
            probe.note(own, with_signals[frames] - clip.pixels[frames], found)


def _spot_curve(probe: Probe) -> list[dict[str, float]]:
    """Light that spreads into the ring is lost twice, since it also raises the background."""
    added, found = (
        probe.intensities(sums - sums[..., probe.shape.is_in_ring].mean(axis=-1)[..., None, None, None])[:, 0]
        for sums in (probe.added, probe.found)
    )
    return [
        {
            "height": float(probe.heights[level]),
            "kept": round(float(found[level] / added[level]), DECIMALS),
            "widening": round(probe.shape.widening(probe.found[level, 0]), DECIMALS),
        }
        for level in np.flatnonzero(added)
    ]


def _transient_curve(probe: Probe) -> list[dict[str, float]]:
    added, found = probe.intensities(probe.added)[:, -1], probe.intensities(probe.found)
    curve = []
    for level in np.flatnonzero(added):
        *before, kept = (found[level] / added[level]).round(DECIMALS).tolist()
        frames_early = int(np.cumprod(np.greater(before[::-1], EARLY_SHARE)).sum())
        curve.append(
            {"height": float(probe.heights[level]), "kept": kept, "early": before[-1], "frames_early": frames_early}
        )
    return curve


Denoise = Callable[[np.ndarray, Sequence[int]], np.ndarray]
"""Given a (T, Z, Y, X, C) clip and some of its frames, returns those frames denoised."""

RADIUS_IN_SIGMAS = 3.5 / 1.2  # within which a spot's intensity is counted
RING_IN_SIGMAS = (4 / 1.2, 5 / 1.2)  # which gives its background, as in a spot finder
SPACING_IN_RADII = (2.5, 4, 4)  # along Z, Y and X: so far apart that a network takes each for a lone spot
MOST_PLACES = 2**11  # that are tried in one pass, which fills a part
MOST_UNMEASURED = 0.05  # of a signal's pixels
MOST_PHOTONS = 1e9  # beyond so many their noise is nothing, and NumPy cannot draw it
WIDENINGS = np.linspace(0.5, 3, 126)


class Shape(NamedTuple):
    """A Gaussian on a small grid, which is flat along the axes that the network does not see."""

    squared_distances: np.ndarray
    """In sigmas."""

    @classmethod
    def of(cls, sigma: float, radius: float, slices: int) -> Shape:
        """One that reaches ``radius`` sigmas, as far as it fits in so many slices."""
        reach = int(radius * sigma + 0.5)
        reaches = np.array([min(reach, (slices - 1) // 2), reach, reach])
        offsets = np.indices(2 * reaches + 1) - reaches[:, None, None, None]
        return cls(np.sum(np.square(offsets / sigma), axis=0))

    def pixels(self, widening: float = 1) -> np.ndarray:
        """With a peak of 1."""
        return np.asarray(np.exp(-self.squared_distances / (2 * widening**2)))

    @property
    def is_counted(self) -> np.ndarray:
        """The pixels within the radius."""
        return self.squared_distances <= RADIUS_IN_SIGMAS**2

    @property
    def is_in_ring(self) -> np.ndarray:
        """The pixels that give the background."""
        inner, outer = np.square(RING_IN_SIGMAS)
        return np.asarray((inner < self.squared_distances) & (self.squared_distances <= outer))

    def widening(self, found: np.ndarray) -> float:
        """The width of the Gaussian that fits best, over this one's."""
        fits = [np.sum(found * self.pixels(factor)) / np.linalg.norm(self.pixels(factor)) for factor in WIDENINGS]
        return float(WIDENINGS[np.argmax(fits)])


@dataclass
class Probe:
    """One kind of test signal in one channel, at each of some heights. It sums up what comes out."""

    shape: Shape
    channel: int
    heights: np.ndarray
    gain: float
    """The height of a photon."""
    frames: int = 1
    """How many are looked at."""
    backgrounds: tuple[float, float] = (-np.inf, np.inf)
    """Signals go only where the image lies between these."""

    def __post_init__(self) -> None:
        self.found = np.zeros((len(self.heights), self.frames, *self.shape.squared_distances.shape))
        self.added = np.zeros_like(self.found)
        self.counts = np.zeros(len(self.heights), int)
        downwards = list(reversed(range(len(self.heights))))
        self._turns = itertools.cycle(downwards[::2] + downwards[1::2])  # so that even a few cover the whole range

    def add_to(
        self, clip: np.ndarray, room: np.ndarray, course: np.ndarray, rng: np.random.Generator
    ) -> list[tuple[int, tuple[slice, ...]]]:
        """Add signals that follow ``course`` over the frames, with their noise. Returns their levels and places.

        ``room`` is a denoised frame, which gets NaN around each signal.
        """
        placed = []
        for box in self._boxes(room[..., self.channel], rng):
            pixels = self._inside(clip, box)
            if np.isnan(pixels[:, self.shape.is_counted]).mean() < MOST_UNMEASURED:
                level = next(self._turns)
                signal = self.heights[level] * np.multiply.outer(course, self.shape.pixels())
                pixels += self._with_noise(signal, rng)
                placed.append((level, box))
        return placed

    def _inside(self, clip: np.ndarray, box: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(clip[..., self.channel][(slice(None), *box)])

    def _with_noise(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.gain * MOST_PHOTONS <= signal.max():
            return signal
        return np.asarray(self.gain * rng.poisson(signal / self.gain))

    def _boxes(self, room: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[slice, ...]]:
        """At random places that have the right background, and are far enough apart."""
        sides = self.shape.squared_distances.shape
        reaches = np.floor_divide(sides, 2)
        middles = room[*map(slice, reaches, room.shape - reaches)]
        gaps = np.maximum(sides, SPACING_IN_RADII * reaches).astype(int)
        low, high = self.backgrounds
        for corner in rng.permutation(np.argwhere((low <= middles) & (middles < high)))[:MOST_PLACES]:
            if not np.isnan(middles[*corner]):
                middles[*map(slice, np.maximum(corner - gaps + 1, 0), corner + gaps)] = np.nan
                yield tuple(map(slice, corner, corner + sides))

    def note(self, placed: Sequence[tuple[int, tuple[slice, ...]]], added: np.ndarray, found: np.ndarray) -> None:
        """Take what the signals have added to the frames that are looked at, before and after denoising."""
        for level, box in placed:
            self.counts[level] += 1
            self.added[level] += np.nan_to_num(self._inside(added, box))
            self.found[level] += np.nan_to_num(self._inside(found, box))

    def intensities(self, sums: np.ndarray) -> np.ndarray:
        """For each height and frame, the total within the radius."""
        return np.asarray(sums[..., self.shape.is_counted].sum(axis=-1))
