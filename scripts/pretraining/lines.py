"""Train the starting weights for signals along one axis, against the truth. README.md has the commands."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from n2v.model.graph import INPUT, Op
from n2v.prediction.tiles import padding
from n2v.recipe.starting import line_graph
from pretraining.networks import Network, _computed
from pretraining.signals import draw_signal
from pretraining.train import arguments, run

PEAK_RATE = 3e-3
BATCH_SAMPLES = 2**13
LENGTHS = {64: 0.04, 128: 0.08, 256: 0.18, 512: 0.3, 1024: 0.28, 2048: 0.12}  # and the share of the batches with each
KEPT_EXAMPLES = 1000  # of each length, that a batch is drawn from
USES = 2.5  # of each, on average
MASKED_SHARE = 0.08  # of the examples have blind spots, so that such training can go on from here
BLIND_SHARE = 0.2  # of their samples
LOG_FLOOR = 0.01  # of the noise's variance: a gain beyond 20 dB counts for little
BOX_WEIGHTS = {8: 0.5, 32: 0.5}  # the errors of these stretches' means count too, because users measure areas


class LineNetwork(Network):
    """It is told nothing of the noise."""

    def forward(self, noisy: Tensor) -> Tensor:
        """From and to (examples, samples)."""
        tensors = {INPUT: noisy[:, None, None]}
        for step in self.steps:
            x, *others = (tensors[name] for name in step.inputs)
            margins = [side // 2 for side in step.size]
            if step.op is Op.CONV:
                kernel, bias = (self.named[name] for name in step.weight_names.values())
                x = x.contiguous(memory_format=torch.channels_last)
                tensors[step.name] = functional.conv2d(x, kernel.permute(3, 2, 0, 1), bias, padding=margins)
            elif step.same:
                tensors[step.name] = functional.avg_pool2d(x, step.size, 1, margins, count_include_pad=False)
            else:
                tensors[step.name] = _computed(step, x, *others)
        return tensors[self.graph.trained][:, 0, 0]


def _example(rng: np.random.Generator, length: int, multiple: int) -> np.ndarray:
    """A noisy signal and its truth. Half of them end in a mirror image, as prediction pads them."""
    own = max(length - rng.integers(multiple) * rng.integers(2), multiple // 4)
    noisy, truth = draw_signal(rng, own)
    if rng.random() < MASKED_SHARE:
        is_visible = rng.random(own) > BLIND_SHARE
        total, share = (ndimage.gaussian_filter1d(part * is_visible, 1) for part in (noisy, 1.0))
        noisy = np.where(is_visible, noisy, total / (share + 1e-20))
    return np.pad(np.array([noisy, truth], np.float32), [(0, 0), padding(own, multiple)], "reflect")


def batches(rng: np.random.Generator, multiple: int) -> Iterator[tuple[Tensor, ...]]:
    """Each is of one length. It is drawn from the latest examples, and may be reversed."""
    kept: dict[int, deque[np.ndarray]] = {length: deque(maxlen=KEPT_EXAMPLES) for length in LENGTHS}
    while True:
        length = int(rng.choice(list(LENGTHS), p=list(LENGTHS.values())))
        size = BATCH_SAMPLES // length
        examples = kept[length]
        fresh = size if len(examples) < KEPT_EXAMPLES // 2 else rng.binomial(size, 1 / USES)
        examples.extend(_example(rng, length, multiple) for _ in range(fresh))
        picked = [examples[index][:, :: rng.choice([-1, 1])] for index in rng.integers(len(examples), size=size)]
        yield torch.tensor(np.array(picked)).unbind(1)


def losses(network: LineNetwork, noisy: Tensor, truth: Tensor) -> Tensor:
    """The logarithm of each example's error over its noise, so that every decibel counts alike."""
    errors = (network(noisy) - truth)[:, None]
    error = errors.square().mean((1, 2))
    for side, weight in BOX_WEIGHTS.items():
        error = error + weight * functional.avg_pool1d(errors, side).square().mean((1, 2))
    return torch.log(error / ((noisy - truth).square().mean(1) + 1e-10) + LOG_FLOOR)


def main() -> None:
    """The set for signals."""
    options = arguments(__doc__, PEAK_RATE).parse_args()
    graph = line_graph()
    rng = np.random.default_rng(options.seed)
    network = LineNetwork(graph, dict(np.load(options.start)) if options.start else graph.initial_weights(rng))
    run(network, (losses(network, *batch) for batch in batches(rng, graph.multiple[-1])), "1d", options)


if __name__ == "__main__":
    main()
