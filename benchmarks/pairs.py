"""Pairs of exposures and targets, on fresh seeds and on the real pairs. Exits 1 if a figure misses its aim.

Errors are those of smooth=True. Scores are the truth's variance over the squared error, in dB.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial

import numpy as np
from common import DATA, header, rmse, row
from instruments import TARGETS, best_blur, snr
from scipy import fft, ndimage

import n2v

Rng = np.random.Generator
Exposing = tuple[np.ndarray, Callable[[], np.ndarray], str]
"""The truth, a function that gives a new exposure of it, and the axes."""


def cells(rng: Rng, side: int = 192) -> np.ndarray:
    """Textured discs and a few spots, from 0 to about 1."""
    y, x = np.mgrid[:side, :side]
    image = np.zeros((side, side))
    for _ in range(max(2, side**2 // 2600)):
        inside = np.hypot(y - rng.uniform(0, side), x - rng.uniform(0, side)) < rng.uniform(7, 15)
        image = np.maximum(image, rng.uniform(0.4, 1) * inside)
    texture = ndimage.gaussian_filter(rng.normal(size=image.shape), 2)
    image *= (1 + 0.25 * texture / texture.std()).clip(0)
    image[tuple(rng.integers(0, side, (2, side**2 // 1500)))] += 8
    return np.asarray(ndimage.gaussian_filter(image, 1.3))


def camera(rng: Rng, photons: np.ndarray) -> np.ndarray:
    return np.asarray(100 + 2 * rng.poisson(photons.clip(0)) + rng.normal(0, 3, photons.shape)).round()


def white(rng: Rng, side: int = 192, peak: float = 10) -> Exposing:
    photons = peak * cells(rng, side) + 1
    return 100 + 2 * photons, partial(camera, rng, photons), "YX"


def movie(rng: Rng, side: int = 96) -> Exposing:
    course = 1 + 0.3 * np.sin(np.arange(24) / 3 + rng.uniform(0, 6))
    photons = 3 * cells(rng, side) + 3 * cells(rng, side) * course[:, None, None] + 0.5
    return 100 + 2 * photons, partial(camera, rng, photons), "TYX"


def regions(rng: Rng, side: int) -> np.ndarray:
    """Even areas with sharp outlines, as layers of tissue are."""
    smooth = ndimage.gaussian_filter(rng.normal(size=(side, side)), 7)
    return np.asarray(ndimage.gaussian_filter(1.0 * (smooth > smooth.std()), 1.2))


def speckle(rng: Rng, side: int = 192, scene: Callable[[Rng, int], np.ndarray] = regions) -> Exposing:
    truth = 10 + 70 * scene(rng, side)
    width = rng.uniform(0.7, 1.2)

    def expose() -> np.ndarray:
        waves = ndimage.gaussian_filter(rng.normal(size=(2, side, side)), width, mode="wrap", axes=(1, 2))
        power = np.sum(waves**2, axis=0)
        return np.asarray(truth * power * 2 * np.pi * width**2)

    return truth, expose, "YX"


def deconvolved(rng: Rng, side: int = 192) -> Exposing:
    photons = 3 + 20 * cells(rng, side)
    transfer = np.exp(-2 * (rng.uniform(1.2, 1.8) * np.pi * np.hypot(*np.meshgrid(*[fft.fftfreq(side)] * 2))) ** 2)

    def wiener(image: np.ndarray) -> np.ndarray:
        return np.asarray(fft.ifft2(fft.fft2(image) * transfer / (transfer**2 + 0.02)).real)

    return wiener(photons), lambda: wiener(rng.poisson(photons)), "YX"


def tomogram(rng: Rng, side: int = 80) -> Exposing:
    """Vesicles and particles, with the noise of a weighted back-projection over 120 degrees."""
    shape = (side // 2, side, side)
    places = np.indices(shape)
    truth = np.zeros(shape)
    for _ in range(side // 25):
        distance = np.linalg.norm(places - rng.uniform(0, shape)[:, None, None, None], axis=0)
        truth += np.exp(-((distance - rng.uniform(8, 16)) ** 2) / 4)
    truth += ndimage.gaussian_filter(60.0 * (rng.random(shape) < 2e-4), 1.6)
    along_z, along_x = fft.fftfreq(shape[0])[:, None, None], fft.fftfreq(side)
    radius = np.hypot(along_z, along_x)
    window = 0.54 + 0.46 * np.cos(2 * np.pi * radius.clip(0, 0.5))
    transfer = np.sqrt(radius) * window * (abs(along_z) <= 1.73 * abs(along_x))
    transfer /= np.sqrt(np.mean(transfer**2))
    return truth, lambda: truth + fft.ifftn(fft.fftn(rng.normal(size=shape)) * transfer).real, "ZYX"


KINDS: dict[str, Callable[..., Exposing]] = {
    own.__name__: own for own in (white, movie, speckle, deconvolved, tomogram)
}
KINDS["fine_speckle"] = partial(speckle, scene=cells)  # on detail that is as fine as its grain
MOST_OF_A_BLURS_ERROR = 0.9
CHANCE = 0.1  # dB between two runs that are equally good
denoise = partial(n2v.denoise, seed=0, progress=False)


def means(options: argparse.Namespace) -> Iterator[bool]:
    """The result from a pair, beside that from their mean alone."""
    steps = options.steps
    trained = (f"mean, {steps} steps", f"pair, {steps} steps", "its default", "error over the blur's")
    header("noise", "blur", "mean, no training", "pair, no training", *trained)
    for name in options.kinds:
        scores = []
        for seed in options.seeds:
            truth, expose, axes = KINDS[name](np.random.default_rng(seed))
            first, second = expose(), expose()
            mean = (first + second) / 2
            job = partial(n2v.Job, first, axes=axes, pair=second)
            model = n2v.train(job(), steps=steps, seed=0, progress=False)
            results = [
                denoise(mean, axes=axes, time=0, smooth=True),
                denoise(first, axes=axes, pair=second, time=0, smooth=True),
                denoise(mean, axes=axes, steps=steps, smooth=True),
                *(job(smooth=smooth).predict(model, progress=False) for smooth in (True, False)),
            ]
            scores.append([best_blur(mean, truth, axes), *(snr(result, truth) for result in results)])
        blur, of_mean, untrained, mean_trained, of_pair, _ = found = np.mean(scores, axis=0).tolist()
        over_blur = 10 ** ((blur - of_pair) / 20)
        row(name, *found, over_blur)
        yield over_blur < MOST_OF_A_BLURS_ERROR and of_pair > max(untrained, mean_trained) - CHANCE
        yield untrained > of_mean - CHANCE


def gains(options: argparse.Namespace) -> Iterator[bool]:
    """How often the interval of ``check`` holds the true gain of a blur."""
    header("case", "trials", "true gain", "held", '"at least"', "usual width")
    cases = {name: (KINDS[name], 0.0, 1.0) for name in options.kinds}
    cases |= {
        "64 x 64 pixels": (partial(white, side=64), 0.0, 1.0),
        "bright": (partial(white, peak=300), 0.0, 1.0),
        "shifted by 2.4 pixels": (white, 2.4, 1.0),
        "a fifth dimmer": (white, 0.0, 0.8),
    }
    held = []
    for name, (make, shift, brightness) in cases.items():
        trials = []
        for trial in range(options.trials):
            rng = np.random.default_rng([options.seeds[0], trial])
            truth, expose, axes = make(rng)
            first = expose()
            second = expose() if (shift, brightness) == (0, 1) else _other_exposure(rng, truth, shift, brightness)
            result = ndimage.gaussian_filter(first, rng.uniform(0.5, 2), axes=(-2, -1))
            true = 20 * np.log10(rmse(first, truth) / rmse(result, truth))
            low, high = n2v.check(first, result, pair=second, axes=axes).gain_interval_db
            trials.append((true, low <= true <= (high or np.inf), high is None, (high or np.nan) - low))
        true_gains, holds, are_open, widths = np.transpose(trials)
        width = float(np.nanmedian(widths)) if not are_open.all() else ""
        row(name, options.trials, float(true_gains.mean()), f"{holds.mean():.0%}", f"{are_open.mean():.0%}", width)
        held += list(holds)
    row("all", len(held), "", f"{np.mean(held):.1%}", "", "")
    yield bool(np.mean(held) > 0.95 - 2 * np.sqrt(0.95 * 0.05 / len(held)))


def _other_exposure(rng: Rng, truth: np.ndarray, shift: float = 0, brightness: float = 1) -> np.ndarray:
    return camera(rng, brightness * ndimage.shift((truth - 100) / 2, (shift / 2, -shift), order=5, mode="nearest"))


def matching(options: argparse.Namespace) -> Iterator[bool]:
    """Partners that must be taken, and those that must be refused."""
    header("partner", "must be", "trials", "was so")
    taken: dict[str, Callable[[Rng, np.ndarray, np.ndarray], np.ndarray]] = {
        "shifted by up to 20 pixels": lambda rng, truth, _: _other_exposure(rng, truth, rng.uniform(-20, 20)),
        "up to 3 times as bright or dim": lambda rng, truth, _: _other_exposure(rng, truth, 0, 3 ** rng.uniform(-1, 1)),
        "without noise": lambda rng, truth, _: 3 * truth + 7,
    }
    refused: dict[str, Callable[[Rng, np.ndarray, np.ndarray], np.ndarray]] = {
        "another field": lambda rng, truth, _: _other_exposure(rng, truth[::-1, ::-1]),
        "rotated by 3 degrees": lambda rng, truth, _: _other_exposure(
            rng, ndimage.rotate(truth, 3, reshape=False, mode="nearest")
        ),
        "the image, scaled and shifted": lambda rng, truth, first: np.roll(2 * first + 5, 3, axis=1),
        "the image, blurred": lambda rng, truth, first: ndimage.gaussian_filter(first, rng.uniform(0.5, 1.5)),
        "a mean with the image in it": lambda rng, truth, first: (first + _other_exposure(rng, truth)) / 2,
    }

    def is_taken(first: np.ndarray, second: np.ndarray, axes: str) -> bool:
        try:
            n2v.inspect(first, pair=second, axes=axes)
        except n2v.InputError:
            return False
        return True

    def report(name: str, must_be_taken: bool, outcomes: list[bool]) -> bool:
        right = outcomes.count(must_be_taken)
        row(name, "taken" if must_be_taken else "refused", len(outcomes), right)
        return right == len(outcomes)

    def rngs() -> Iterator[Rng]:
        return (np.random.default_rng([options.seeds[0], trial]) for trial in range(options.trials))

    for name, partner in (taken | refused).items():
        outcomes = []
        for rng in rngs():
            truth, expose, axes = white(rng, peak=np.exp(rng.uniform(np.log(3), np.log(300))))
            outcomes.append(is_taken(first := expose(), partner(rng, truth, first), axes))
        yield report(name, name in taken, outcomes)
    for name in options.kinds:
        pairs = (KINDS[name](rng) for rng in rngs())
        yield report(f"{name} noise", True, [is_taken(expose(), expose(), axes) for _, expose, axes in pairs])
        moved = ((expose(), np.roll(expose(), 5, -1), axes) for _, expose, axes in map(KINDS[name], rngs()))
        yield report(f"{name} noise, shifted", True, [is_taken(*pair) for pair in moved])
        others = ((KINDS[name](rng), KINDS[name](rng)) for rng in rngs())
        yield report(f"{name} noise, another field", False, [is_taken(a[1](), b[1](), a[2]) for a, b in others])


REAL = dict.fromkeys(("actin", "tubules"), "exposures") | dict.fromkeys(TARGETS, "instruments")


def halves(name: str) -> tuple[n2v.Image, np.ndarray, n2v.Image, np.ndarray]:
    """The image and the truth to train on, and those to test on: other fields, or else the other half of the field."""
    image, truth = (n2v.read(DATA / REAL[name] / name / f"{part}.tif") for part in ("noisy", "truth"))
    axis = image.axes.index("S" if image.sizes.get("S", 1) > 1 else "Y")
    noisy, clean = (np.array_split(np.asarray(own, np.float32), 2, axis) for own in (image, truth))
    return n2v.Image(noisy[0], image.axes), clean[0], n2v.Image(noisy[1], image.axes), clean[1]


def targets(options: argparse.Namespace) -> Iterator[bool]:
    """Trained on one half and tested on the other. csbdeep's CARE gets the CPU time that n2v took."""
    steps = options.steps
    columns = ("no training", f"alone, {steps} steps", f"targets, {steps} steps", "its default", "CPU seconds")
    header("case", "blur", *columns, "CARE")
    ahead = []
    n2v.train(n2v.sample(), steps=1, progress=False)  # so that loading TensorFlow counts for neither
    for name in options.cases:
        noisy, clean, other, truth = halves(name)
        train = partial(n2v.train, noisy, seed=0, progress=False)
        began = time.process_time()
        taught = train(targets=7 * clean + 300, steps=steps)
        seconds = time.process_time() - began
        models = (train(time=0), train(steps=steps), taught)
        scores = [snr(model.predict(other, smooth=True, progress=False), truth) for model in models]
        default = snr(taught.predict(other, progress=False), truth)
        rival = snr(care(noisy, clean, other, seconds), truth) if name in options.care else ""
        row(name, best_blur(np.asarray(other), truth, other.axes), *scores, default, seconds, rival)
        ahead.append(scores[2] - max(scores[:2]))
        yield ahead[-1] > -CHANCE and (not rival or scores[2] > rival)
    yield bool(np.mean(ahead) > 0)


def care(noisy: n2v.Image, clean: np.ndarray, other: n2v.Image, seconds: float) -> np.ndarray:
    """csbdeep's default network and loss, on small batches, which suit a CPU. Its time begins after the first step."""
    import keras
    from csbdeep.models import CARE, Config

    spatial = "".join(axis for axis in noisy.axes if axis in "ZYX")
    mean, spread = float(np.mean(noisy[...])), float(np.std(noisy[...]))

    def samples(pixels: np.ndarray) -> np.ndarray:
        """Channels are taken one by one, as in n2v."""
        last = np.moveaxis(pixels, list(map(noisy.axes.index, spatial)), range(-len(spatial), 0))
        return (last.reshape(-1, *last.shape[-len(spatial) :]) - mean) / spread

    both = np.stack([samples(noisy[...]), samples(clean)], axis=1)
    sides = np.minimum((8, 32, 32) if len(spatial) == 3 else (64, 64), np.array(both.shape[2:]) // 4 * 4)
    rng = np.random.default_rng(0)

    def patch() -> np.ndarray:
        corner = rng.integers(np.subtract(both.shape[2:], sides) + 1)
        cut = both[rng.integers(len(both)), :, *map(slice, corner, corner + sides)]
        return np.flip(cut, [axis for axis in (-2, -1) if rng.random() < 0.5])

    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        model = CARE(Config(spatial, train_tensorboard=False), "care", basedir=folder)
        model.prepare_for_training()
        end = np.inf
        while time.process_time() < end:
            batch = np.stack([patch() for _ in range(4)])[..., None]
            model.keras_model.train_on_batch(batch[:, 0], batch[:, 1])
            end = min(end, time.process_time() + seconds)
    tested = samples(other[...])
    padded = np.pad(tested, [(0, 0), *((0, -side % 4) for side in tested.shape[1:])], "reflect")
    # Each goes in twice: with one thread, TensorFlow's 5 x 5 convolution never returns from a batch of one.
    results = np.stack([model.keras_model.predict_on_batch(np.stack([own, own])[..., None])[0] for own in padded])
    results = results[*map(slice, tested.shape)]
    shape = np.moveaxis(other[...], list(map(other.axes.index, spatial)), range(-len(spatial), 0)).shape
    arranged = np.moveaxis(results.reshape(shape), range(-len(spatial), 0), list(map(other.axes.index, spatial)))
    return np.asarray(arranged * spread + mean)


PARTS = {own.__name__: own for own in (means, gains, matching, targets)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--kinds", nargs="+", choices=list(KINDS), default=list(KINDS))
    parser.add_argument("--cases", nargs="+", choices=list(REAL), default=list(REAL))
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--care", nargs="*", default=list(REAL), help="the cases that csbdeep's CARE is run on")
    options = parser.parse_args()
    warnings.simplefilter("ignore", n2v.N2VWarning)
    sys.exit(not all([passed for part in options.parts for passed in PARTS[part](options)]))  # noqa: C419


if __name__ == "__main__":
    main()
