"""PSNR of `n2v denoise` on the cases with ground truth. Exits 1 if a case is below its floor."""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from common import CASES, N2V, Case, Finished, header, row, run


def denoise(case: Case, *options: object) -> tuple[float, Finished]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "denoised.tif")
        finished = run([*N2V, "denoise", case.noisy, "-o", output, "--axes", case.axes, *options])
        return case.score(tifffile.imread(output)), finished


def said(label: str, finished: Finished) -> str:
    found = re.search(rf"{label}: (\w+)", finished.output)
    return found[1] if found else "?"


def against_floors(cases: list[Case], time: str, seeds: int) -> bool:
    header("case", "input", "n2v", "range", "floor", "target", "footprint", "verdict", "wall time (s)", "peak MB")
    passed = True
    for case in cases:
        scores, runs = zip(*(denoise(case, "--time", time, "--seed", seed) for seed in range(seeds)), strict=True)
        passed &= min(scores) >= case.floor
        row(
            case.name, case.score(tifffile.imread(case.noisy)), float(np.mean(scores)),
            f"{min(scores):.2f} to {max(scores):.2f}", case.floor, case.target, said("Footprint", runs[0]),
            "/".join(dict.fromkeys(said("Verdict", finished) for finished in runs)),
            round(max(finished.seconds for finished in runs)), round(max(finished.megabytes for finished in runs)),
        )  # fmt: skip
    return passed


def against_footprints(cases: list[Case], steps: int) -> bool:
    """With a seed and a number of steps, the automatic footprint gives exactly what that footprint does by hand."""
    header("case", "automatic", "by hand", "behind the best by")
    passed = True
    for case in cases:
        chosen = run([*N2V, "inspect", case.noisy, "--axes", case.axes]).output.split("footprint: ")[1].split()[0]
        scores = {
            footprint: denoise(case, "--steps", steps, "--seed", 0, "--footprint", footprint)[0]
            for footprint in dict.fromkeys((*case.footprints, chosen))
        }
        behind = max(scores.values()) - scores[chosen]
        passed &= behind <= 0.3
        row(case.name, chosen, ", ".join(f"{name}: {score:.2f}" for name, score in scores.items()), behind)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--time", default="60s")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument(
        "--footprints", type=int, metavar="STEPS", help="compare with footprints chosen by hand instead"
    )
    options = parser.parse_args()
    cases = [CASES[name] for name in options.cases]
    if options.footprints:
        sys.exit(not against_footprints(cases, options.footprints))
    sys.exit(not against_floors(cases, options.time, options.seeds))


if __name__ == "__main__":
    main()
