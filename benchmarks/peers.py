"""PSNR against training time, beside n2v 0.3.3, CAREamics, BM3D and a Gaussian filter.

Each peer gets an environment of its own, made with uv on first use. Finished trials are kept in the results file
and not repeated, so a run can be stopped and continued. With `--tools n2v`, the others' figures come from
peers_measured.jsonl, which holds each one's mean at 60 s and its best reading.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from common import CASES, Case, run
from peers_report import plot, tables

ENVIRONMENTS = {
    "original": ("3.10", ["tensorflow==2.13.*", "n2v==0.3.3", "numpy<1.25"]),
    "careamics": ("3.11", ["careamics==0.3.5", "bm3d"]),
}
# Each tool's environment, runner and variant.
TOOLS = {
    "n2v": (None, "ours", ""),
    "n2v 0.3.3": ("original", "original", ""),
    "CAREamics N2V": ("careamics", "careamist", "n2v"),
    "CAREamics N2V2": ("careamics", "careamist", "n2v2"),
    "BM3D": ("careamics", "filters", "bm3d"),
    "Gaussian filter": (None, "filters", "gaussian"),
}
MASKS = {"widefield": [5, 5], "line_noise": [1, 3]}  # set by hand for the peers, which cannot measure the noise
MARKS = (2, 5, 15, 30, 60, 120, 240, 420, 600)


def interpreter(name: str | None, folder: Path) -> Path:
    if name is None:
        return Path(sys.executable)
    python = folder / name / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        version, packages = ENVIRONMENTS[name]
        subprocess.run(["uv", "venv", "--python", version, folder / name], check=True)
        subprocess.run(["uv", "pip", "install", "--compile-bytecode", "--python", python, *packages], check=True)
    return python


def trial(tool: str, case: Case, seed: int, marks: list[int], environments: Path) -> dict[str, Any]:
    environment, runner, variant = TOOLS[tool]
    python = interpreter(environment, environments)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        np.save(folder / "noisy.npy", tifffile.imread(case.noisy).astype(np.float32))
        if runner == "filters":
            np.save(folder / "truth.npy", case.truth)
        spec = {"variant": variant, "seed": seed, "axes": case.axes, "marks": marks, "launched": time.time()}
        (folder / "spec.json").write_text(json.dumps({**spec, "footprint": MASKS.get(case.name, [1, 1])}))
        finished = run([python, Path(__file__).parent / "runners" / f"{runner}.py", folder], limit=2 * sum(marks) + 900)
        scores = {int(file.stem.split("_")[1]): case.score(np.load(file)) for file in folder.glob("result_*.npy")}
        found = json.loads((folder / "found.json").read_text())
    curve = [[seconds, round(score, 3)] for seconds, score in sorted(scores.items())]
    return {"tool": tool, "case": case.name, "seed": seed, "curve": curve, "megabytes": finished.megabytes, **found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=["fish", "two_photon", "volume"])
    parser.add_argument("--tools", nargs="+", choices=list(TOOLS), default=list(TOOLS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=600, help="how long each peer trains")
    parser.add_argument("--ours", type=int, nargs="+", default=[0, 2, 10, 60], help="our budgets, in seconds")
    parser.add_argument("--folder", type=Path, default=Path("build/peers"), help="for environments, results and plot")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    results = options.folder / "results.jsonl"
    kept = map(json.loads, results.read_text().splitlines() if results.exists() else [])
    found = {(result["tool"], result["case"], result["seed"]): result for result in kept}
    for seed, name, tool in ((s, c, t) for s in range(options.seeds) for c in options.cases for t in options.tools):
        key, trains = (tool, name, seed), TOOLS[tool][1] != "filters"
        marks = options.ours if tool == "n2v" else [mark for mark in MARKS if mark <= options.seconds]
        done = key in found and (not trains or set(marks) <= {seconds for seconds, _ in found[key]["curve"]})
        if done or (seed and not trains):
            continue
        found[key] = trial(tool, CASES[name], seed, marks, options.folder)
        print(found[key], file=sys.stderr, flush=True)
        with results.open("a") as file:
            print(json.dumps(found[key]), file=file)
    measured = {(tool, name) for tool, name, _ in found}
    earlier = map(json.loads, Path(__file__).with_name("peers_measured.jsonl").read_text().splitlines())
    others = [old for old in earlier if old["case"] in options.cases and (old["tool"], old["case"]) not in measured]
    trials = sorted([*found.values(), *others], key=lambda result: list(CASES).index(result["case"]))
    tables(trials)
    plot(trials, options.folder / "psnr_against_time.png")


if __name__ == "__main__":
    main()
