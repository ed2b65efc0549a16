"""What `auto`'s decisions are worth, and whether training ever does harm. Errors are those of smooth=True.

`worth`: each decision beside what would be done without it, in dB.
`harm`: training beside no training, on generated scenes and instruments. Exits 1 if one loses over 0.1 dB.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
import tifffile
from common import CASES, header, row
from instruments import MOST_LOST_BY_TRAINING, snr
from movies import calcium
from pretraining.instruments import expose
from pretraining.specimens import light

import n2v
from n2v.recipe import course

Scene = tuple[np.ndarray, np.ndarray, str]
"""The noisy image, the truth, and the axes."""


def still(name: str, side: int = 512) -> Scene:
    """The middle of a case's first frame."""
    noisy, truth = (
        own.reshape(-1, *own.shape[-2:])[0] for own in (tifffile.imread(CASES[name].noisy), CASES[name].truth)
    )
    middle = tuple(slice(max(length - side, 0) // 2, (length + side) // 2) for length in noisy.shape)
    return noisy[middle], truth[middle], "YX"


def stains() -> Scene:
    noisy, truth, _ = zip(*(still(name, 256) for name in ("fish", "nuclei", "dense")), strict=True)
    return np.stack(noisy), np.stack(truth), "CYX"


SCENES: dict[str, Callable[[], Scene]] = {name: partial(still, name) for name in CASES} | {
    "small fish": partial(still, "fish", 128),
    "three stains": stains,
    "calcium": lambda: (*(own[:200] for own in calcium(0)[1:]), "TYX"),
}


class Trial(NamedTuple):
    """``without`` has the options that undo a decision, or ``patch`` does where there are none."""

    scenes: tuple[str, ...]
    without: dict[str, object] = {}  # noqa: RUF012
    patch: Callable[[], AbstractContextManager[object]] = nullcontext
    both: dict[str, object] = {}  # noqa: RUF012


def setting(**settings: object) -> dict[str, object]:
    return {"config": n2v.Config(**settings)}


def constant(name: str, value: object) -> Callable[[], AbstractContextManager[object]]:
    return partial(mock.patch.object, course, name, value)


USUAL = ("fish", "dense")
UNTRAINED: dict[str, object] = {"time": 0}
TRIALS = {
    "starting weights; random ones": Trial(USUAL, setting(starting_weights=False), both={"steps": 80}),
    "other frames; none": Trial(("calcium",), setting(time_context=0), both=UNTRAINED),
    "a network for each channel; joint ones": Trial(("three stains",), setting(channels="joint"), both={"steps": 80}),
    "a U-Net for each joint channel; one": Trial(
        ("three stains",), patch=constant("MOST_TOWERS", 1), both=UNTRAINED | setting(channels="joint")
    ),
    "the measured footprint; none": Trial(("widefield", "line_noise"), {"footprint": "none"}, both=UNTRAINED),
    "the budget; no training": Trial(USUAL, UNTRAINED),
    "patches of 64; of 32": Trial(USUAL, setting(patch=(32, 32))),
    "batches of 4; of 2": Trial(USUAL, setting(batch_size=2)),
    "fewer blind spots under a footprint; 20%": Trial(("line_noise",), setting(mask_fraction=0.2), both={"steps": 200}),
    "twin masks; single ones": Trial(USUAL, patch=constant("_twins", lambda *_: (None, ""))),
    "a lower rate; that from random weights": Trial(USUAL, setting(learning_rate=6e-3)),
    "the last layers learn; all": Trial(USUAL, patch=constant("FEW_STEPS", 0)),
    "decay towards the start; none": Trial(("small fish",), patch=constant("TUNING_DECAY", 0.0), both={"steps": 1000}),
}


def score(scene: Scene, **options: object) -> float:
    noisy, truth, axes = scene
    return snr(n2v.denoise(noisy, axes=axes, smooth=True, seed=0, progress=False, **options), truth)


def worth(options: argparse.Namespace) -> bool:
    header("decision; beside", "gain in dB", "on")
    usual: dict[tuple[str, str], float] = {}
    for name, trial in TRIALS.items():
        if options.only not in name:
            continue
        gains = []
        for scene in trial.scenes:
            if (key := (scene, repr(trial.both))) not in usual:
                usual[key] = score(SCENES[scene](), **trial.both)
            with trial.patch():
                gains.append(usual[key] - score(SCENES[scene](), **trial.both | trial.without))
        row(name, ", ".join(f"{gain:.2f}" for gain in gains), ", ".join(trial.scenes))
    return True


SHAPES = {"YX": (1, 224, 224), "ZYX": (1, 16, 80, 80), "TYX": (24, 72, 72)}


def harm(options: argparse.Namespace) -> bool:
    header("axes", "scenes", "mean gain in dB", "most", "least", "losses over 0.1 dB")
    losses = 0
    for axes, (frames, *shape) in SHAPES.items():
        gains = []
        for seed in range(options.seed, options.seed + options.scenes // (1 if axes == "YX" else 3)):
            rng = np.random.default_rng([seed, frames, len(shape)])
            exposure = expose(rng, light(rng, frames, tuple(shape)))
            denoise = partial(n2v.denoise, exposure.noisy.squeeze(), axes=axes, smooth=True, seed=0, progress=False)
            results = denoise(time=0), denoise(steps=options.steps)
            before, after = (np.mean((own - exposure.truth.squeeze()) ** 2, dtype=float) for own in results)
            gains.append(float(10 * np.log10(before / after)))  # not by `score`, which an empty field lacks
        lost = sum(gain < -MOST_LOST_BY_TRAINING for gain in gains)
        row(axes, len(gains), float(np.mean(gains)), max(gains), min(gains), lost)
        losses += lost
    return not losses


def main() -> None:
    parts = {"worth": worth, "harm": harm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--only", default="", help="a part of a decision's name")
    parser.add_argument("--scenes", type=int, default=24, help="in 2D; volumes and movies get a third as many")
    parser.add_argument("--seed", type=int, default=0, help="of the first")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore", n2v.N2VWarning)
    sys.exit(not parts[options.part](options))


if __name__ == "__main__":
    main()
