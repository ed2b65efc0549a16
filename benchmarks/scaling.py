"""Peak memory and time of `n2v denoise` on a volume, and on ten times as much. Exits 1 if either grows too fast."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from common import N2V, header, row, run
from scipy import ndimage

SIDE = 1024


def write_volume(path: Path, depth: int, dtype: str) -> None:
    rng = np.random.default_rng(0)
    scene = ndimage.gaussian_filter(rng.standard_normal((SIDE, SIDE), np.float32), 4, mode="wrap")
    scene = 1000 + 100 * scene / scene.std()
    planes = (np.roll(scene, z, 0) + 60 * rng.standard_normal(scene.shape, np.float32) for z in range(depth))
    options = {"shape": (depth, SIDE, SIDE), "dtype": dtype, "ome": True, "metadata": {"axes": "ZYX"}, "bigtiff": True}
    tifffile.imwrite(path, (plane.astype(dtype) for plane in planes), **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.0, help="the size of the larger volume")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--cap", type=float, default=1500, help="kill a run that holds more megabytes than this")
    parser.add_argument("--suffix", default=".ome.tif", help="the format to write")
    options = parser.parse_args()
    plane = SIDE**2 * np.dtype(options.dtype).itemsize
    depth = int(np.ceil(options.gigabytes * 1e8 / plane))
    header("volume", "input (GB)", "seconds", "peak MB")
    runs = []
    for slices in (depth, 10 * depth):
        with tempfile.TemporaryDirectory() as folder:
            write_volume(source := Path(folder, "noisy.ome.tif"), slices, options.dtype)
            command = [*N2V, "denoise", source, "-o", Path(folder, f"result{options.suffix}"), "--steps", 300]
            runs.append(finished := run(command, cap=options.cap))
        row(f"{slices} x {SIDE} x {SIDE}", slices * plane / 1e9, round(finished.seconds), round(finished.megabytes))
    memory, time = runs[1].megabytes / runs[0].megabytes, runs[1].seconds / runs[0].seconds
    print(f"\nMemory grows by {memory - 1:.1%} (at most 15%), and time {time:.1f} times (at most 11).")
    sys.exit(memory > 1.15 or time > 11)


if __name__ == "__main__":
    main()
