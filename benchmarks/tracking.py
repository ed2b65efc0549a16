"""How often the measurements on a movie are wrong: its motion, its cuts, and what its frames share. No training."""

from __future__ import annotations

import argparse
from collections import defaultdict

import numpy as np
from common import header, row
from films import drift, film, jitter, still
from specimens import SPECIMENS, camera, log_uniform

import n2v
from n2v.imaging.movies.track import SUBPIXELS, Track
from n2v.imaging.stack import Stack
from n2v.observing.noise.blocks import channel_of
from n2v.observing.noise.repeats import frame_runs, repeated_share, show_one_scene

FRAMES = 40
SIDE = 96
SHARP = 0.4  # pixels of blur, as in a binned recording
KINDS = [kind for kind in SPECIMENS if kind not in ("periodic", "haze", "fibres")]  # those do not show every shift


def followed(noisy: np.ndarray) -> Track:
    track = Track(len(noisy), noisy.shape[1:])
    track.follow(range(len(noisy)), lambda frame: noisy[frame, ..., None])
    return track


def runs(noisy: np.ndarray) -> list[np.ndarray]:
    return frame_runs([Stack(n2v.Image(noisy, "TYX"))])


def trial(rng: np.random.Generator, kind: str) -> dict[str, float]:
    peak = log_uniform(rng, 3, 300)

    def exposed(specimen: np.ndarray) -> np.ndarray:
        return camera(rng, peak * (specimen + 0.1))[0]

    found = {}
    for motion in (drift, jitter):
        specimen, positions = film(rng, motion, kind, FRAMES, SIDE)
        track = followed(noisy := exposed(specimen))
        errors = (track.steps[1:] / SUBPIXELS - np.diff(positions, axis=0))[~track.is_cut[1:]]
        found[f"{motion.__name__}: steps that are over a pixel off"] = np.mean(np.hypot(*errors.T) > 1)
        found[f"{motion.__name__}: frames taken for a cut"] = track.is_cut.mean()
        found[f"{motion.__name__}: movies taken for unrelated frames"] = not show_one_scene(runs(noisy))

    scene = film(rng, still, kind, FRAMES, SIDE)[0]
    track = followed(noisy := exposed(scene))
    found["still: frames that are moved"] = track.steps.any(axis=1).mean()
    found["still: frames taken for a cut"] = track.is_cut.mean()
    found["still: movies taken for unrelated frames"] = not show_one_scene(runs(noisy))
    found["still: movies whose noise is said to repeat"] = repeated_share(channel_of(runs(noisy), 0)) > 0

    sharp = exposed(SPECIMENS[kind](rng, (SIDE, SIDE), SHARP)[None].repeat(FRAMES, axis=0))
    found["sharp specimens that are taken for a pattern"] = repeated_share(channel_of(runs(sharp), 0)) > 0

    others = np.stack([SPECIMENS[kind](rng, (SIDE, SIDE)) for _ in range(12)])
    found["unrelated frames taken for a movie"] = show_one_scene(runs(exposed(others)))
    found["cuts that are missed"] = not followed(exposed(np.concatenate([scene[:20], others[[0] * 5]]))).is_cut[20]

    truth = camera(rng, peak * (scene + 0.1))[1]
    sigma = np.std(noisy - truth)
    patterned = noisy + 0.3 * sigma * rng.standard_normal(noisy.shape[1:])
    found["fixed patterns of 0.3 times the noise, missed"] = repeated_share(channel_of(runs(patterned), 0)) == 0
    averaged = (noisy[1:] + noisy[:-1]) / 2
    found["running averages of two frames, missed"] = repeated_share(channel_of(runs(averaged), 0)) == 0
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(200, 220), help="the limits were set on others")
    rates = defaultdict(list)
    for seed in parser.parse_args().seeds:
        for number, kind in enumerate(KINDS):
            for name, rate in trial(np.random.default_rng([seed, number]), kind).items():
                rates[name].append(rate)
    header("error", "share", "movies")
    for name, values in rates.items():
        row(name, f"{np.mean(values):.1%}", len(values))


if __name__ == "__main__":
    main()
