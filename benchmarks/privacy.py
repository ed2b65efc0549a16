"""What privacy costs at one site, and what sharing the work among three sites costs. It needs the federated extra."""

from __future__ import annotations

import argparse
import socket
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from common import DATA, N2V, header, psnr, row
from natural import with_noise

import n2v
from n2v.federated.server import ROUNDS
from n2v.federated.site import STEPS_IN_A_ROUND

SITES = "abc"
NO_PRIVACY = 1e6  # an epsilon at which the same steps have no noise to speak of
STUDY_SECONDS = 900


class Data:
    """400 noisy photographs to train on, and the middles of every fourth of BSD68 as the test."""

    def __init__(self) -> None:
        self.training = np.stack(with_noise("train400", 1)[0])
        self._noisy, self._clean = ([x[32:288, 32:288] for x in part[::4]] for part in with_noise("bsd68", 2))

    def train(self, units: int = 400, **options: object) -> n2v.Denoiser:
        return n2v.train(self.training[:units], axes="SYX", progress=False, **options)

    def score(self, model: n2v.Denoiser) -> float:
        results = model.predict(np.stack(self._noisy), axes="SYX", smooth=True, progress=False)
        return float(np.mean([psnr(*pair) for pair in zip(results, self._clean, strict=True)]))


def one_site() -> None:
    data = Data()
    header("units", "epsilon", "noise multiplier", "dB", "gain")
    start = data.score(data.train(time=0))
    row("the starting weights", 0, "", start, "")
    for units, epsilon in ((400, NO_PRIVACY), (400, 5), (400, 1), (100, 5), (30, 5)):
        model = data.train(units, privacy=n2v.Privacy(epsilon=epsilon))
        score = data.score(model)
        name = "no privacy" if epsilon == NO_PRIVACY else epsilon
        row(units, name, model.privacy["noise_multiplier"], score, score - start)


def correlated() -> None:
    """200 tiles of widefield images, whose noise a run must not learn to copy."""
    noisy, truth = (np.asarray(n2v.read(DATA / f"quality/widefield/{name}.tif")) for name in ("noisy", "truth"))
    tiles = noisy.reshape(-1, 8, 64, 8, 64).swapaxes(2, 3).reshape(-1, 64, 64)
    tiles = np.random.default_rng(0).permutation(tiles)[:200]
    header("private run", "dB")
    for name, options in (("no training", {"time": 0}), ("no footprint", {}), ("7x7", {"footprint": "7x7"})):
        model = n2v.train(tiles, axes="SYX", privacy=n2v.Privacy(epsilon=5), progress=False, **options)
        row(name, psnr(model.predict(noisy[0], smooth=True, progress=False), truth.reshape(-1, 512, 512)[0]))


def study(data: Data, *options: str) -> tuple[float, int]:
    """With a server and three sites as processes on loopback. Gives the score and the seconds."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:

        def start(*arguments: str) -> subprocess.Popen[bytes]:
            return subprocess.Popen([*N2V, "federate", *arguments], cwd=folder, stderr=subprocess.DEVNULL)

        for site, images in zip(SITES, np.array_split(data.training, len(SITES)), strict=True):
            np.save(Path(folder, f"{site}.npy"), images)
        began = time.monotonic()
        start("init", "study", "--address", address, "--sites", ",".join(SITES), *options).wait()
        processes = [start("serve", "study", "-o", "m.n2v")]
        processes += [start("join", f"study/{site}.ticket", f"{site}.npy", "--axes", "SYX") for site in SITES]
        try:
            assert [process.wait(STUDY_SECONDS) for process in processes] == [0] * len(processes)
        finally:
            for process in processes:
                process.kill()
        seconds = round(time.monotonic() - began)
        return data.score(n2v.load(Path(folder, "m.n2v"))), seconds


def three_sites() -> None:
    data = Data()
    header("epsilon", "at one site (dB)", "among three (dB)", "the study's seconds")
    row("no privacy", data.score(data.train(steps=ROUNDS * STEPS_IN_A_ROUND, seed=0)), *study(data))
    row(5, data.score(data.train(privacy=n2v.Privacy(epsilon=5))), *study(data, "--epsilon", "5"))


def main() -> None:
    parts = {part.__name__: part for part in (one_site, correlated, three_sites)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    warnings.simplefilter("ignore", n2v.N2VWarning)
    parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
