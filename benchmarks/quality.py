"""PSNR of `n2v denoise` on the cases with ground truth. Exits 1 if one is below its floor, or training harms it."""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from pathlib import Path

import tifffile
from common import CASES, N2V, TARGET_SECONDS, Case, Finished, header, row, run

MOST_LOST_BY_TRAINING = 0.05  # dB


def denoise(case: Case, *options: object) -> tuple[float, Finished]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "denoised.tif")
        finished = run([*N2V, "denoise", case.noisy, "-o", output, "--axes", case.axes, "--smooth", *options])
        return case.score(tifffile.imread(output)), finished


def said(label: str, finished: Finished) -> str:
    found = re.search(rf"{label}: (\w+)", finished.output)
    return found[1] if found else "?"


def against_floors(cases: list[Case], times: list[int], seed: int) -> bool:
    header("case", "input", *(f"{time} s (target)" for time in times), "footprint", "verdicts", "peak MB")
    passed = True
    for case in cases:
        scores, runs = zip(*(denoise(case, "--time", time, "--seed", seed) for time in times), strict=True)
        targets = dict(zip(TARGET_SECONDS, case.targets, strict=True))
        by_time = dict(zip(times, scores, strict=True))
        passed &= by_time.get(60, case.floor) >= case.floor
        passed &= min(scores) >= by_time.get(0, 0) - MOST_LOST_BY_TRAINING
        row(
            case.name,
            case.score(tifffile.imread(case.noisy)),
            *(f"{score:.2f} ({targets.get(time, 'none')})" for time, score in by_time.items()),
            said("Footprint", runs[0]),
            "/".join(dict.fromkeys(said("Verdict", finished) for finished in runs)),
            round(max(finished.megabytes for finished in runs)),
        )
    return passed


def against_footprints(cases: list[Case], steps: int) -> bool:
    header("case", "automatic", "by hand", "behind the best by")
    passed = True
    for case in cases:
        chosen = run([*N2V, "inspect", case.noisy, "--axes", case.axes]).output.split("footprint: ")[1].split()[0]
        scores = {
            footprint: denoise(case, "--steps", steps, "--seed", 0, "--footprint", footprint)[0]
            for footprint in ("auto", *case.footprints)
        }
        behind = max(scores.values()) - scores["auto"]
        passed &= behind <= 0.3
        row(case.name, chosen, ", ".join(f"{name}: {score:.2f}" for name, score in scores.items()), behind)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--times", type=int, nargs="+", default=list(TARGET_SECONDS), help="in seconds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--footprints", type=int, metavar="STEPS", help="compare with footprints chosen by hand instead"
    )
    options = parser.parse_args()
    cases = [CASES[name] for name in options.cases]
    if options.footprints:
        sys.exit(not against_footprints(cases, options.footprints))
    sys.exit(not against_floors(cases, options.times, options.seed))


if __name__ == "__main__":
    main()
