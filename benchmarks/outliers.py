"""How often padding and outliers are found where they are, and where they are not.

    python benchmarks/outliers.py [--seed 1000] [--scenes 100] [table ...]

The thresholds were chosen on seeds below 1000, on the photographs of ``natural/train400``, and with an eye on the real
microscope files. Later seeds and BSD68 had no part in that.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import tifffile
from common import DATA, header, row
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from specimens import SPECIMENS, camera, log_uniform

from n2v.observing.flaws import Corrections, Tally, find_flaws
from n2v.observing.hot_pixels import find_sharp_pixels
from n2v.observing.padding import find_padding

SHAPE = (256, 256)
Rng = np.random.Generator


def find_hot_pixels(plane: np.ndarray) -> np.ndarray | None:
    return find_sharp_pixels(plane).hot


def specimen(rng: Rng, kind: str | None = None, blur: float | None = None) -> np.ndarray:
    return SPECIMENS[kind or rng.choice(list(SPECIMENS))](rng, SHAPE, blur)


def light(rng: Rng, peaks: tuple[float, float], backgrounds: tuple[float, float]) -> np.ndarray:
    """Mean photon counts of any specimen."""
    return log_uniform(rng, *peaks) * specimen(rng) + log_uniform(rng, *backgrounds)


def ordinary(rng: Rng) -> np.ndarray:
    return camera(rng, light(rng, (5, 200), (0.5, 10)))[0]


def gaussian(rng: Rng) -> np.ndarray:
    return rng.normal(100, log_uniform(rng, 0.3, 100), SHAPE).round()


def poisson(rng: Rng) -> np.ndarray:
    return rng.poisson(log_uniform(rng, 1e-3, 1e3), SHAPE)


def hundredfold(rng: Rng) -> np.ndarray:
    return rng.poisson(log_uniform(rng, 0.01, 100) * (1 + 99 * specimen(rng)))


def counting(rng: Rng) -> np.ndarray:
    return rng.poisson(light(rng, (0.1, 100), (1e-4, 0.1)))


def counting_with_read_noise(rng: Rng) -> np.ndarray:
    return rng.normal(rng.poisson(light(rng, (0.05, 10), (1e-3, 0.1))), log_uniform(rng, 0.05, 0.4))


def emccd(rng: Rng) -> np.ndarray:
    """Each photon gives a pulse of exponential height, on average 3 to 50 times the read noise."""
    pulses = rng.gamma(rng.poisson(light(rng, (0.05, 30), (2e-3, 1))))
    return rng.normal(500 + 10 * log_uniform(rng, 3, 50) * pulses, 10).round()


def photomultiplier(rng: Rng) -> np.ndarray:
    """Pulses that trail along the line, clipped at zero."""
    pulses = rng.gamma(2 * rng.poisson(light(rng, (0.05, 30), (2e-3, 1))), 50)
    trail = rng.uniform(0, 0.7) * np.roll(pulses, 1, axis=1)
    return rng.normal(pulses + trail, log_uniform(rng, 1, 20)).round().clip(0)


def sharpest_fibres(rng: Rng) -> np.ndarray:
    return camera(rng, log_uniform(rng, 5, 3e4) * specimen(rng, "fibres", blur=0.7) + log_uniform(rng, 0.5, 30))[0]


def sharpest_spots(rng: Rng) -> np.ndarray:
    """Each is centred on a pixel."""
    points = ndimage.gaussian_filter(1.0 * (rng.random(SHAPE) < log_uniform(rng, 1e-4, 3e-3)), 0.7)
    return camera(rng, log_uniform(rng, 15, 1e5) * points + log_uniform(rng, 0.5, 30))[0]


def saturated(rng: Rng) -> np.ndarray:
    pixels = camera(rng, light(rng, (50, 5000), (0.5, 10)))[0]
    return pixels.clip(max=np.quantile(pixels, rng.uniform(0.6, 0.99)).round())


def subtracted(rng: Rng) -> np.ndarray:
    pixels = camera(rng, light(rng, (10, 2000), (0.5, 10)))[0]
    return (pixels - np.quantile(pixels, rng.uniform(0.2, 0.9)).round()).clip(0)


def noise_free(rng: Rng) -> np.ndarray:
    return (log_uniform(rng, 20, 6e4) * specimen(rng)).round()


def sparse_pulses(rng: Rng) -> np.ndarray:
    """From a few amplified photons in a plane to one in ten pixels, on an offset that may drift."""
    pulses = rng.gamma(rng.poisson(log_uniform(rng, 1e-4, 0.3) * specimen(rng)), log_uniform(rng, 30, 3000))
    drift = rng.choice([0, 40]) * np.linspace(0, 1, SHAPE[1])
    return rng.normal(500 + drift + pulses, 8).round()


def diffraction(rng: Rng) -> np.ndarray:
    """Peaks of a pixel or less on a lattice of any angle and disorder. Half of the patterns have a central beam."""
    angles = rng.uniform(0, np.pi) + np.array([0, rng.uniform(1, np.pi / 2)])
    basis = rng.uniform(12, 40, (2, 1)) * np.stack([np.sin(angles), np.cos(angles)], axis=1)
    places = (np.argwhere(np.ones((61, 61))) - 30) @ basis
    places += rng.normal(128, rng.choice([0, 1, 3, 30]), places.shape)
    places = places[((places >= 0) & (places < 256)).all(axis=1) & (rng.random(len(places)) < rng.uniform(0.7, 1.3))]
    peaks = np.zeros(SHAPE)
    peaks[tuple(places.astype(int).T)] = log_uniform(rng, 300, 3e4) * rng.exponential(size=len(places))
    radius = np.hypot(*(np.indices(SHAPE) - 128))
    beam = rng.choice([0, 1]) * log_uniform(rng, 10, 1000) / (1 + (radius / log_uniform(rng, 3, 30)) ** 2) ** 2
    return rng.poisson(ndimage.gaussian_filter(peaks, rng.choice([0, 0, 0.4])) + beam + log_uniform(rng, 0.05, 20))


def line_scan(rng: Rng) -> np.ndarray:
    """Rows are time. Cells flash for one row, which no optics blur."""
    across = np.exp(-0.5 * ((np.arange(SHAPE[1]) - rng.uniform(0, 256, (8, 1))) / log_uniform(rng, 0.8, 8)) ** 2)
    flashes = (rng.random((SHAPE[0], 8)) < log_uniform(rng, 1e-3, 0.03)) * log_uniform(rng, 1, 50)
    return camera(rng, log_uniform(rng, 5, 200) * (1 + flashes) @ across + 2)[0]


def ink(rng: Rng) -> np.ndarray:
    """A label and a scale bar, from 0 to 1. Half of the labels are antialiased."""
    canvas = Image.new("L", SHAPE)
    draw = ImageDraw.Draw(canvas)
    draw.fontmode = rng.choice(["1", "L"])
    text = rng.choice(["10 um", "t = 1.5 min", "A", "00:12:41", "i", "GFP-actin, 37 C"])
    draw.text(rng.integers(5, 100, 2), text, 255, ImageFont.load_default(int(rng.integers(9, 28))))
    draw.line([(180, 230), (180 + int(rng.integers(10, 70)), 230)], 255, int(rng.integers(1, 5)))
    return np.asarray(canvas) / 255


def with_ink(rng: Rng, cover: np.ndarray) -> np.ndarray:
    plane = ordinary(rng)
    return (plane + cover * (rng.choice([0, plane.max(), 1000, 65535]) - plane)).round()


def labelled(rng: Rng) -> np.ndarray:
    return with_ink(rng, ink(rng))


FAULTLESS: dict[str, Callable[[Rng], np.ndarray]] = {
    "Gaussian noise": gaussian,
    "Poisson noise": poisson,
    "Poisson noise, 100-fold brightness": hundredfold,
    "camera": ordinary,
    "photon counting": counting,
    "photon counting with read noise": counting_with_read_noise,
    "EMCCD": emccd,
    "photomultiplier": photomultiplier,
    "spots of sigma 0.7": sharpest_spots,
    "fibres of sigma 0.7": sharpest_fibres,
    "saturated": saturated,
    "background subtracted": subtracted,
    "free of noise": noise_free,
    "sparse amplified photons": sparse_pulses,
    "diffraction": diffraction,
    "line scan with flashes": line_scan,
    "burnt-in labels": labelled,
}


def generators(seeds: range) -> Iterator[Rng]:
    return map(np.random.default_rng, seeds)


def found(find: Callable[[np.ndarray], np.ndarray | None], plane: np.ndarray) -> np.ndarray:
    mask = find(plane.astype(np.float32))
    return np.zeros(plane.shape, bool) if mask is None else mask


def count_findings(name: str, planes: Iterator[np.ndarray]) -> None:
    corrections = Corrections(padding=True, hot_pixels=True)
    tallies = [Tally.of(find_flaws(plane.astype(np.float32), corrections), plane.size) for plane in planes]
    sizes, outliers, padding = np.transpose([(tally.pixels, tally.hot_pixels, tally.padding) for tally in tallies])
    row(name, len(sizes), sizes.sum() / 1e6, outliers.sum(), (outliers > 0).sum(), (padding > 0).sum())


FINDINGS = ("planes", "megapixels", "outlying pixels", "planes with outliers", "planes with padding")


def false_alarms(seeds: range) -> None:
    header("no fault", *FINDINGS)
    for name, scene in FAULTLESS.items():
        count_findings(name, map(scene, generators(seeds)))


def real_files(seeds: range) -> None:
    header("file", *FINDINGS)
    rng = np.random.default_rng(seeds[0])
    photographs = [np.asarray(Image.open(path)) for path in sorted(DATA.glob("natural/bsd68/*.png"))]
    for sigma in (0, 5, 25):
        count_findings(f"BSD68, noise {sigma}", (rng.normal(photograph, sigma) for photograph in photographs))
    for folder in ("real", "quality", "cameras", "exposures", "movies"):
        for path in sorted((DATA / folder).rglob("*.tif")):
            pixels = tifffile.imread(path)
            if pixels.shape[-1] == 3:
                pixels = np.moveaxis(pixels, -1, 0)
            count_findings(str(path.relative_to(DATA)), iter(pixels.reshape(-1, *pixels.shape[-2:])))


def scattered(rng: Rng, count: int = 20, shape: tuple[int, int] = (1, 1)) -> np.ndarray:
    """A mask with so many small rectangles."""
    mask = np.zeros(SHAPE, bool)
    mask[tuple(rng.integers(SHAPE, size=(count, 2)).T)] = True
    return ndimage.maximum_filter(mask, shape)


def tracks(rng: Rng) -> np.ndarray:
    mask = np.zeros(SHAPE, bool)
    for _ in range(3):
        angle = rng.uniform(0, np.pi)
        path = rng.uniform(40, 216, 2) + np.arange(rng.integers(4, 40))[:, None] * [np.sin(angle), np.cos(angle)]
        mask[tuple(path.astype(int).T)] = True
    return mask


# Where each fault lies, and the counts that it adds. None stands for pixels that read 0.
FAULTS = {
    "hot, +80": (scattered, 80),
    "hot, +300": (scattered, 300),
    "hot, +3000": (scattered, 3000),
    "hot, +3000, 1 pixel in 200": (partial(scattered, count=328), 3000),
    "hot pairs, +1000": (partial(scattered, shape=(1, 2)), 1000),
    "hot 2 x 2, +1000": (partial(scattered, shape=(2, 2)), 1000),
    "hot 3 x 3, +3000": (partial(scattered, count=5, shape=(3, 3)), 3000),
    "tracks, +1000": (tracks, 1000),
    "dead": (scattered, None),
    "dead pairs": (partial(scattered, shape=(2, 1)), None),
}


def outliers_found(seeds: range) -> None:
    header("fault", "pixels", "found, %", "other pixels taken")
    for name, (place, counts) in FAULTS.items():
        totals = np.zeros(3, int)
        for rng in generators(seeds):
            plane = camera(rng, light(rng, (5, 50), (0.5, 5)))[0]
            faulty = place(rng)
            plane[faulty] = plane[faulty] + counts * rng.uniform(0.75, 1.25, faulty.sum()) if counts else 0
            mask = found(find_hot_pixels, plane)
            totals += faulty.sum(), (mask & faulty).sum(), (mask & ~faulty).sum()
        row(name, totals[0], 100 * totals[1] / totals[0], totals[2])


def shifted(rng: Rng, plane: np.ndarray, fill: float) -> np.ndarray:
    return ndimage.shift(plane, rng.choice([-9, -2, -1, 1, 3, 30], 2), order=0, cval=fill)


def without_tile(rng: Rng, plane: np.ndarray, fill: float) -> np.ndarray:
    top, left, height, width = rng.integers(16, 120, 4)
    plane = plane.copy()
    plane[top : top + height, left : left + width] = fill
    return plane


def rotated(rng: Rng, plane: np.ndarray, fill: float, order: int) -> np.ndarray:
    angle = log_uniform(rng, 1, 45)
    return ndimage.rotate(plane, angle, reshape=False, order=order, mode="grid-constant", cval=fill).round()


def rotated_bicubic(rng: Rng, plane: np.ndarray, fill: float) -> np.ndarray:
    """The plane lies on a canvas of padding, so that the interpolation mixes the two."""
    canvas = Image.fromarray(np.pad(plane.astype(np.float32), 64, constant_values=fill))
    turned = canvas.rotate(log_uniform(rng, 1, 45), Image.Resampling.BICUBIC)
    return np.asarray(turned)[64:-64, 64:-64].round()


def band(rng: Rng, plane: np.ndarray, fill: float) -> np.ndarray:
    """In a small frame."""
    height, width = rng.integers(16, 64, 2)
    return np.where(np.arange(width) < rng.integers(1, 9), fill, plane[:height, :width])


PADDINGS = {
    "borders": shifted,
    "band in a small frame": band,
    "missing tile": without_tile,
    "rotated, nearest": partial(rotated, order=0),
    "rotated, linear": partial(rotated, order=1),
    "rotated, bicubic": rotated_bicubic,
    "rotated, cubic spline": partial(rotated, order=3),
}


def dim_counting(rng: Rng) -> np.ndarray:
    return rng.poisson(light(rng, (1, 10), (0.5, 2))).astype(np.float32)


FILLS = {
    "0": (ordinary, lambda plane: 0),
    "65535": (ordinary, lambda plane: 65535),
    "median": (ordinary, np.median),
    "0, around dim counts": (dim_counting, lambda plane: 0),
}


def padding_found(seeds: range) -> None:
    header("padding", "value", "planes with 99% found, %", "pixels found, %", "image pixels taken, %")
    for name, pad in PADDINGS.items():
        for value, (scene, fill) in FILLS.items():
            shares = []
            for seed, rng in zip(seeds, generators(seeds), strict=True):
                plane = scene(rng)
                mask = found(find_padding, pad(np.random.default_rng(seed), plane, fill(plane)))
                percent_padding = np.abs(pad(np.random.default_rng(seed), np.zeros(SHAPE), 100))
                shares.append((mask[percent_padding > 10].mean(), mask[percent_padding == 0].mean()))
            right, wrong = 100 * np.transpose(shares)
            row(name, value, 100 * np.mean(right >= 99), right.mean(), wrong.mean())


def speed(seeds: range) -> None:
    header("2048 x 2048", "padding, ms per megapixel", "outliers, ms per megapixel")
    for name in ("Gaussian noise", "camera", "photon counting", "EMCCD", "saturated", "background subtracted"):
        planes = [np.tile(FAULTLESS[name](rng), (8, 8)).astype(np.float32) for rng in generators(seeds[:5])]
        times = []
        for find in (find_padding, find_hot_pixels):
            began = time.process_time()
            for plane in planes:
                find(plane)
            times.append(1e9 * (time.process_time() - began) / np.size(planes))
        row(name, *times)


TABLES = {table.__name__: table for table in (false_alarms, outliers_found, padding_found, real_files, speed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    parser.add_argument("--seed", type=int, default=1000, help="the first seed")
    parser.add_argument("--scenes", type=int, default=100, help="for each row")
    options = parser.parse_args()
    for name in options.tables:
        TABLES[name](range(options.seed, options.seed + options.scenes))


if __name__ == "__main__":
    main()
