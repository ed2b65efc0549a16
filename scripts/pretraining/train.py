"""Train one set of starting weights against the truth, on generated scenes alone. README.md has the commands."""

from __future__ import annotations

import argparse
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from n2v.model.graph import Role
from n2v.recipe.starting import FOLDER
from pretraining.examples import COURSES, Course, Example, Kind, draw, save
from pretraining.networks import Network, orthogonal, random_steering

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

PEAK_RATE = 1.5e-3  # a run of a few thousand steps that goes on from good weights needs a quarter of it
STEERING_RATE = 6e-4  # it changes nothing for white noise, so it can learn fast in any run
WARM_UP = 0.01  # of the steps. The rate then falls to zero along a line
WEIGHT_DECAY = 0.02
MOMENTUM = 0.95
LOG_FLOOR = 0.01  # of the noise's variance: a gain beyond 20 dB counts for little
LOG_FLOOR_OF_MOVIES = 0.003  # 25 dB, since other frames allow more
BOX_WEIGHTS = {4: 0.25, 16: 1.0}  # the errors of these boxes' means count too, because users measure such means
KEPT_EXAMPLES = 3000  # that a batch is drawn from
REPORTS = 20


class Scenes(IterableDataset):
    """Examples without end."""

    def __init__(self, kind: Kind, seed: int, only_told: bool) -> None:
        self.kind = kind
        self.only_told = only_told
        self.seed = seed

    def __iter__(self) -> Iterator[Example]:
        worker = get_worker_info()
        rng = np.random.default_rng([self.seed, worker.id if worker else 0])
        while True:
            usable = (own for own in draw(rng, self.kind) if all(np.isfinite(part).all() for part in own))
            yield from (own for own in usable if own.told.any() or not self.only_told)


def batches(course: Course, seed: int, workers: int, only_told: bool) -> Iterator[list[Tensor]]:
    """Drawn from the latest examples, and flipped, which leaves the colour of their noise as it is."""
    rng = np.random.default_rng(seed)
    source = iter(DataLoader(Scenes(course.kind, seed, only_told), batch_size=None, num_workers=workers))
    kept = deque((next(source) for _ in range(KEPT_EXAMPLES // 5)), maxlen=KEPT_EXAMPLES)
    while True:
        kept.extend(next(source) for _ in range(rng.binomial(course.batch_size, 1 / course.uses)))
        picked = [kept[index] for index in rng.integers(len(kept), size=course.batch_size)]
        *images, told = (torch.stack(parts).to(DEVICE) for parts in zip(*picked, strict=True))
        axes = [-1 - axis for axis in range(len(course.kind.shape)) if rng.random() < 0.5]
        yield [*(image.flip(axes) for image in images), told]


def losses(network: Network, noisy: Tensor, truth: Tensor, weights: Tensor, told: Tensor) -> Tensor:
    """The logarithm of each example's error over its noise, so that every decibel counts alike."""

    def mean_square(x: Tensor) -> Tensor:
        return x.square().flatten(1).mean(1)

    errors = (network(noisy, told) - truth) * weights.sqrt()
    noise = mean_square((noisy[:, 0] - truth) * weights.sqrt()) + 1e-20
    of_boxes = sum(weight * mean_square(functional.avg_pool2d(errors, side)) for side, weight in BOX_WEIGHTS.items())
    floor = LOG_FLOOR_OF_MOVIES if network.graph.context else LOG_FLOOR
    return torch.log((mean_square(errors) + of_boxes) / noise + floor)


class Optimizer:
    """Muon for the hidden kernels, and Adam for the rest."""

    def __init__(self, network: Network) -> None:
        hidden = {f"{step.name}.kernel" for step in network.graph.convolutions(Role.HIDDEN, Role.PROJECTION)}
        self._all = list(network.parameters())
        self._momenta = {
            network.named[name]: torch.zeros_like(network.named[name])
            for name in sorted(hidden)
            if network.named[name].requires_grad
        }
        others = [network.named[name] for name in network.graph.parameters if name not in hidden]
        steering = [values for name, values in network.named.items() if name not in network.graph.parameters]
        self._adam = torch.optim.Adam([{"params": others}, {"params": steering}], betas=(0.9, 0.99), fused=True)

    @torch.no_grad()
    def step(self, peak: float, share: float) -> None:
        """Every batch pulls equally hard, and one that overflowed not at all."""
        if torch.nn.utils.clip_grad_norm_(self._all, 1e-2).isfinite():
            rate = peak * share
            self._adam.param_groups[0]["lr"] = rate / 2
            self._adam.param_groups[1]["lr"] = STEERING_RATE * share
            self._adam.step()
            for kernel, momentum in self._momenta.items():
                momentum.lerp_(kernel.grad, 1 - MOMENTUM)
                update = orthogonal(kernel.grad.lerp(momentum, MOMENTUM).flatten(0, -2)).reshape(kernel.shape)
                kernel.mul_(1 - rate * WEIGHT_DECAY).sub_(update, alpha=rate)
        for values in self._all:
            values.grad = None


def arguments(description: str | None, rate: float) -> argparse.ArgumentParser:
    """Those of every run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--start", type=Path, help="weights of this set to go on from; by default, random ones")
    parser.add_argument("--rate", type=float, default=rate)
    parser.add_argument("--seed", type=int, default=1, help="take a new one for each run that goes on")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    return parser


def run(network: Network, all_losses: Iterator[Tensor], name: str, options: argparse.Namespace) -> None:
    """Train on the losses of batch after batch, and save at each report."""
    optimizer = Optimizer(network)
    torch.set_flush_denormal(True)
    began = time.monotonic()
    seen = []
    for step in range(1, options.steps + 1):
        loss = next(all_losses).mean()
        loss.backward()
        done = step / options.steps
        optimizer.step(options.rate, min(done / WARM_UP, 1 - done))
        seen.append(loss.item())
        if step * REPORTS % options.steps < REPORTS:
            gain = -10 / np.log(10) * np.nanmean(seen)
            print(f"step {step}: {gain:.2f} dB, {time.monotonic() - began:.0f} s", flush=True)
            seen.clear()
            weights = {key: values.detach().cpu().numpy() for key, values in network.named.items()}
            save(weights, options.folder / f"{name}.npz")


def main() -> None:
    """One of the sets for images."""
    parser = arguments(__doc__, PEAK_RATE)
    parser.add_argument("name", choices=list(COURSES))
    parser.add_argument("--larger", type=int, default=1, help="a factor on the batch's size, for a GPU")
    parser.add_argument("--workers", type=int, default=0, help="further processes that generate examples")
    parser.add_argument("--steering", action="store_true", help="change nothing for white noise")
    options = parser.parse_args()
    course = COURSES[options.name]
    course = course._replace(batch_size=course.batch_size * options.larger)
    graph = course.graph
    rng = np.random.default_rng(options.seed)
    start = dict(np.load(options.start)) if options.start else graph.initial_weights(rng) | random_steering(graph, rng)
    network = Network(graph, start).to(DEVICE)
    for name in graph.parameters:
        network.named[name].requires_grad_(not options.steering)
    all_losses = (losses(network, *batch) for batch in batches(course, options.seed, options.workers, options.steering))
    run(network, all_losses, options.name, options)


if __name__ == "__main__":
    main()
