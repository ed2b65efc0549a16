"""How cost grows with the data. Exits 1 if a limit is passed.

`memory`: peak memory and time of `n2v denoise` on a volume, and on ten times as much.
`limit`: peak memory and time of `n2v denoise` with the default `--memory`, and with half of it.
`reading`: the CPU time of set-up and of prediction on compressed and many-file input, beside that on plain files.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
import zarr
from common import N2V, forecast_in, header, row, run
from scipy import ndimage

import n2v
from n2v.io.sources import as_images
from n2v.observing.observation import Observation
from n2v.prediction.tiles import CPU_MEMORY
from n2v.recipe.request import Budget, Request
from n2v.training.plan import plan_request

SIDE = 1024
MAX_SLOWING = 11  # at ten times the size
MAX_RATIO = 1.5  # to the CPU time on plain files


def write_volume(path: Path, depth: int, dtype: str, compression: str | None) -> None:
    rng = np.random.default_rng(0)
    scene = ndimage.gaussian_filter(rng.standard_normal((SIDE, SIDE), np.float32), 4, mode="wrap")
    scene = 1000 + 100 * scene / scene.std()
    planes = (np.roll(scene, z, 0) + 60 * rng.standard_normal(scene.shape, np.float32) for z in range(depth))
    options = {"shape": (depth, SIDE, SIDE), "dtype": dtype, "ome": True, "metadata": {"axes": "ZYX"}, "bigtiff": True}
    tifffile.imwrite(path, (plane.astype(dtype) for plane in planes), compression=compression, **options)


def memory(options: argparse.Namespace) -> bool:
    plane = SIDE**2 * np.dtype(options.dtype).itemsize
    depth = int(np.ceil(options.gigabytes * 1e8 / plane))
    header("volume", "input (GB)", "seconds", "peak MB", "forecast")
    runs = []
    for slices in (depth, 10 * depth):
        with tempfile.TemporaryDirectory() as folder:
            write_volume(source := Path(folder, "noisy.ome.tif"), slices, options.dtype, options.compression)
            command = [*N2V, "denoise", source, "-o", Path(folder, f"result{options.suffix}"), "--steps", 300]
            runs.append(finished := run(command, cap=options.cap))
        costs = round(finished.seconds), round(finished.megabytes), forecast_in(finished.output)
        row(f"{slices} x {SIDE} x {SIDE}", slices * plane / 1e9, *costs)
    growth = runs[1].megabytes / runs[0].megabytes
    slowing = runs[1].seconds / runs[0].seconds
    print(f"\nMemory grows by {growth - 1:.1%} (at most 15%), and time {slowing:.1f} times (at most {MAX_SLOWING}).")
    return growth <= 1.15 and slowing <= MAX_SLOWING


TILED = {"YX": (6144, 6144), "ZYX": (48, 1024, 1024), "TZYX": (40, 32, 256, 256)}  # too large for one tile in memory
MAX_SLOWING_AT_HALF = 1.5


def limit(options: argparse.Namespace) -> bool:
    """The idle process is one that denoises a tiny image."""
    header("axes", "shape", "--memory (MB)", "MB above the idle process", "seconds")
    rng, passed = np.random.default_rng(0), True
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "noisy.ome.tif")
        command = [*N2V, "denoise", source, "-o", Path(folder, f"result{options.suffix}"), "--overwrite", "--time", 0]
        n2v.write(source, rng.poisson(9, (64, 64)), dtype="uint16")
        idle = run(command).megabytes
        for axes, shape in TILED.items():
            scene = ndimage.zoom(rng.uniform(3, 15, [side // 8 for side in shape["T" in axes :]]), 8, order=1)
            n2v.write(source, rng.poisson(scene, shape), axes=axes, dtype="uint16")
            seconds = []
            for megabytes in (CPU_MEMORY // 10**6, CPU_MEMORY // 10**6 // 2):
                finished = run([*command, "--memory", f"{megabytes}MB"])
                seconds.append(finished.seconds)
                row(axes, " x ".join(map(str, shape)), megabytes, round(finished.megabytes - idle), round(seconds[-1]))
                passed &= finished.megabytes - idle <= megabytes
            passed &= seconds[1] <= MAX_SLOWING_AT_HALF * seconds[0]
    return passed


@dataclass(frozen=True)
class Storage:
    """A way to store pixels. At ten times the size, the first axis is ten times as long."""

    name: str
    axes: str
    shape: tuple[int, ...]
    write: Callable[[Path, np.ndarray], Path]


def as_zlib_tiff(folder: Path, pixels: np.ndarray) -> Path:
    tifffile.imwrite(folder / "a.tif", pixels, compression="zlib", compressionargs={"level": 1}, metadata=None)
    return folder / "a.tif"


def as_one_chunk(folder: Path, pixels: np.ndarray) -> Path:
    zarr.create_array(folder / "a.zarr", data=pixels, chunks=pixels.shape)
    return folder / "a.zarr"


def as_deep_chunks(folder: Path, pixels: np.ndarray) -> Path:
    zarr.create_array(folder / "a.zarr", data=pixels, chunks=(16, 256, 256))
    return folder / "a.zarr"


def as_four_movies(folder: Path, pixels: np.ndarray) -> Path:
    for index, movie in enumerate(np.split(pixels, 4)):
        tifffile.imwrite(folder / f"{index}.ome.tif", movie, metadata={"axes": "TYX"})
    return folder


def as_file_per_plane(folder: Path, pixels: np.ndarray) -> Path:
    for index, plane in enumerate(pixels):
        tifffile.imwrite(folder / f"z{index}.tif", plane, compression="zlib", compressionargs={"level": 1})
    return folder


STORAGES = (
    Storage("zlib TIFF", "ZYX", (16, 1100, 1100), as_zlib_tiff),
    Storage("Zarr in one chunk", "YX", (2048, 2048), as_one_chunk),
    Storage("Zarr in deep chunks", "ZYX", (16, 1024, 1024), as_deep_chunks),
    Storage("four OME-TIFF movies", "TYX", (1600, 32, 32), as_four_movies),
    Storage("a zlib TIFF per slice", "ZYX", (32, 512, 512), as_file_per_plane),
)


def cpu_seconds(action: Callable[[], object]) -> float:
    began = time.process_time()
    action()
    return time.process_time() - began


def costs(source: Path, axes: str, model: n2v.Denoiser) -> np.ndarray:
    """Of opening and decoding everything once, of set-up, and of prediction."""

    def decode() -> None:
        for image in as_images(source, axes):
            np.asarray(image)

    def set_up() -> None:
        plan_request(Request(observations=list(map(Observation, as_images(source, axes))), budget=Budget(steps=1)))

    def predict() -> None:
        for image in as_images(source, axes):
            model.predict(image, progress=False)

    return np.array([cpu_seconds(action) for action in (decode, set_up, predict)])


def compare(storage: Storage, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The costs in this storage, and for the same pixels in one plain TIFF."""
    rng = np.random.default_rng(0)
    pixels = np.empty(shape, np.uint16)
    shading = 1000 + 100 * np.sin(np.arange(shape[-1]) / 9)
    for part in pixels:
        part[...] = shading + 60 * rng.standard_normal(part.shape, np.float32)
    corner = pixels[tuple(slice(0, 64) for _ in shape)]
    # The smallest network, so that it hides as little of the reading as it can.
    model = n2v.train(corner, axes=storage.axes, steps=1, config=n2v.Config(width=2), progress=False)
    model.predict(corner, axes=storage.axes, progress=False)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
        tifffile.imwrite(plain := Path(other, "plain.tif"), pixels, metadata=None)
        return costs(storage.write(Path(folder), pixels), storage.axes, model), costs(plain, storage.axes, model)


def reading(options: argparse.Namespace) -> bool:
    warnings.simplefilter("ignore", n2v.N2VWarning)
    header("input", "shape", "decoding", "set-up", "plain", "ratio", "prediction", "plain", "ratio", "growth")
    passed = True
    for storage in STORAGES:
        totals = []
        for factor in (1, 10):
            shape = (factor * storage.shape[0], *storage.shape[1:])
            (decoding, *own), (_, *plain) = compare(storage, shape)
            ratios = (np.array(own) - decoding) / plain
            totals.append(sum(own))
            growth = totals[-1] / totals[0]
            figures = [float(figure) for triple in zip(own, plain, ratios, strict=True) for figure in triple]
            row(storage.name, " x ".join(map(str, shape)), float(decoding), *figures, float(growth))
            passed &= bool(ratios.max() <= MAX_RATIO and growth <= MAX_SLOWING)
    print(
        f"\nCPU seconds. A ratio leaves out one decoding, and is at most {MAX_RATIO}; growth is at most {MAX_SLOWING}."
    )
    return passed


def main() -> None:
    parts = {"memory": memory, "limit": limit, "reading": reading}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default, all")
    parser.add_argument("--gigabytes", type=float, default=2.0, help="the size of the larger volume")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--compression", help="of that volume, such as zlib")
    parser.add_argument("--cap", type=float, default=1500, help="kill a run that holds more megabytes than this")
    parser.add_argument("--suffix", default=".ome.tif", help="the format to write")
    options = parser.parse_args()
    passed = [part(options) for name, part in parts.items() if options.part in (None, name)]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
