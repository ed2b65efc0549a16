"""The benchmark data, the metric, and running a command while watching its memory."""

from __future__ import annotations

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np
import psutil
import tifffile
from scipy import ndimage

sys.path.append(str(Path(__file__).resolve().parents[1] / "scripts"))  # for the generated scenes in pretraining/

DATA = Path(os.environ.get("N2V_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
N2V = [sys.executable, "-m", "n2v"]
TARGET_SECONDS = (0, 10, 60)


@dataclass(frozen=True)
class Case:
    name: str
    axes: str
    floor: float
    """The PSNR that a minute of training must reach."""
    targets: tuple[float, float, float]
    """What it aims for at each of ``TARGET_SECONDS``."""
    footprints: tuple[str, ...]
    """What an expert would try by hand."""

    @property
    def noisy(self) -> Path:
        return DATA / "quality" / self.name / "noisy.tif"

    @property
    def truth(self) -> np.ndarray:
        return tifffile.imread(self.noisy.with_name("truth.tif"))

    def score(self, result: np.ndarray) -> float:
        if self.axes == "SYX":
            return float(np.mean([psnr(*pair) for pair in zip(result, self.truth, strict=True)]))
        return psnr(result, self.truth)


CASES = {
    case.name: case
    for case in (
        Case("fish", "SYX", 32.86, (32.8, 32.95, 33.1), ("none", "1x3")),
        Case("two_photon", "SYX", 34.46, (34.4, 34.55, 34.7), ("none", "1x3")),
        Case("nuclei", "SYX", 38.24, (38.1, 38.35, 38.6), ("none", "1x3")),
        Case("dense", "SYX", 33.31, (32.9, 33.3, 33.5), ("none", "1x3", "3x3")),
        Case("widefield", "SYX", 32.6, (32.3, 32.8, 33.0), ("5x5", "7x7", "9x9")),
        Case("line_noise", "YX", 27.15, (26.9, 27.3, 27.5), ("none", "1x3", "1x5")),
        Case("volume", "ZYX", 42.72, (42.0, 42.8, 43.2), ("none", "1x1x3")),
    )
}


def psnr(result: np.ndarray, truth: np.ndarray, peak: float = 255.0) -> float:
    """With no rescaling and no clipping."""
    return float(10 * np.log10(peak**2 / np.mean((np.asarray(result, np.float64) - truth) ** 2)))


def rmse(result: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((np.asarray(result, np.float64) - truth) ** 2)))


def best_blur(noisy: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """A Gaussian filter that is tuned on the truth."""
    blurred = (ndimage.gaussian_filter(noisy, sigma) for sigma in np.arange(0.375, 10, 0.125))
    return np.asarray(min(blurred, key=lambda image: rmse(image, truth)))


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor())
    return f"{os.cpu_count()} cores of {name}, {platform.system()}, TensorFlow {metadata.version('tensorflow')}"


@dataclass(frozen=True)
class Finished:
    seconds: float
    megabytes: float
    """Peak resident memory, mapped file pages included."""
    output: str


def run(command: Sequence[object], limit: float = 3600, cap: float | None = None) -> Finished:
    """Run a command to its end. It is killed after ``limit`` seconds, or once it holds more than ``cap`` megabytes."""
    began, peak = time.monotonic(), 0.0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([str(part) for part in command], stdout=log, stderr=log)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            peak = max(peak, _peak(watched))
            if time.monotonic() - began > limit or (cap and peak > cap):
                process.kill()
            time.sleep(0.05)
        log.seek(0)
        finished = Finished(time.monotonic() - began, peak, log.read())
    if process.returncode:
        sys.exit(f"{command} failed after {finished.seconds:.0f} s at {peak:.0f} MB:\n{finished.output[-3000:]}")
    return finished


def _peak(process: psutil.Process) -> float:
    """Linux keeps the exact high-water mark. Elsewhere, samples have to do."""
    try:
        if sys.platform != "linux":
            return process.memory_info().rss / 1e6
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    except (psutil.Error, OSError, IndexError):  # it has just ended
        return 0.0


def row(*cells: object) -> None:
    """A line of a Markdown table."""
    print("| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def header(*names: str) -> None:
    print(f"\n{machine()}\n")
    row(*names)
    row(*["---"] * len(names))


def forecast_in(output: str) -> str:
    """What a command said that it would take."""
    return "; then ".join(re.findall(r"takes about (.*)\.", output))
