"""Train one set of weights against the truth, on generated scenes alone. README.md has the commands."""

from __future__ import annotations

import argparse
import io
import multiprocessing
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from examples import Examples, Kind, draw
from networks import Denoiser, Estimator
from torch import Tensor, nn
from torch.nn import functional

FOLDER = Path(__file__).with_name("weights")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

PEAK_RATE = 2e-3
WARM_UP = 0.01  # of the time. The rate then falls to zero along a line
WEIGHT_DECAY = 0.02
MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Muon's polynomial (Jordan and others, 2024)
LOSS_SCALE = 1024  # keeps gradients within half precision
LOG_FLOOR = 0.01  # of the noise's variance: a gain beyond 20 dB counts for little
LOG_FLOOR_OF_MOVIES = 0.003  # 25 dB, since other frames allow more
BOX_WEIGHTS = {4: 0.25, 16: 1.0}  # the errors of these boxes' means count too, because users measure such means
LEAST_EXPECTED_ERROR = 0.02  # so that the estimator does not spend itself on bands that are easy already
ESTIMATOR_EVERY = 3  # steps of the denoiser
FIRST_BATCHES = 20  # are generated before the first step
REPORTS = 20


@dataclass(frozen=True)
class Course:
    """How one set of weights is trained."""

    kind: Kind
    batch_size: int

    @property
    def rank(self) -> int:
        """2 or 3."""
        return len(self.kind.shape)

    @property
    def is_movie(self) -> bool:
        """Whether the network sees other frames."""
        return self.kind.most_frames > 1


COURSES = {
    "2d": Course(Kind((128, 128), shots=2), batch_size=48),
    "3d": Course(Kind((16, 80, 80), shots=3), batch_size=12),
    "2d_movie": Course(Kind((80, 80), most_frames=600, shots=32), batch_size=96),
    "3d_movie": Course(Kind((10, 48, 48), most_frames=250, shots=24), batch_size=32),
}


def _generate(kind: Kind, seed: list[int], made: multiprocessing.Queue) -> None:
    rng = np.random.default_rng(seed)
    while True:
        examples = draw(rng, kind)
        if all(np.isfinite(part).all() for part in examples):
            made.put(examples)


class Reservoir:
    """The latest examples, on the device. A GPU learns faster than scenes are made, so each is used several times."""

    def __init__(self, kind: Kind, seed: int, workers: int, gigabytes: float) -> None:
        context = multiprocessing.get_context("fork")  # before the GPU is touched
        self._made = context.Queue(4 * workers)
        for worker in range(workers):
            context.Process(target=_generate, args=(kind, [seed, worker], self._made), daemon=True).start()
        first = self._made.get()
        self.capacity = int(gigabytes * 1e9 / sum(part[0].nbytes for part in first))
        self.parts = Examples(*(torch.zeros((self.capacity, *part.shape[1:]), device=DEVICE) for part in first))
        self.count = 0
        self._filled = torch.zeros((), device=DEVICE)
        self._arrived: queue.Queue[Examples] = queue.Queue(16 * workers)
        threading.Thread(target=self._receive, daemon=True).start()

    def _receive(self) -> None:
        while True:
            self._arrived.put(self._made.get())

    def renew(self, least: int = 0) -> None:
        """Take in what has arrived, and wait until ``least`` examples have come in all."""
        waiting = self._arrived.qsize()
        while waiting or self.count < least:
            groups = [self._arrived.get() for _ in range(max(waiting, 1))]
            new = [torch.from_numpy(np.concatenate(parts)) for parts in zip(*groups, strict=True)]
            places = torch.arange(self.count, self.count + len(new[0]), device=DEVICE) % self.capacity
            for part, values in zip(self.parts, new, strict=True):
                part[places] = values.to(DEVICE)
            self.count += len(places)
            waiting = 0
        self._filled.fill_(min(self.count, self.capacity))

    def batch(self, size: int) -> Examples:
        """Random examples, with a Z axis also for planes."""
        picks = (torch.rand(size, device=DEVICE) * (self._filled - 0.5)).long()
        return with_slices(Examples(*(part[picks] for part in self.parts)))


def with_slices(batch: Examples) -> Examples:
    """As the networks take them."""
    if batch.truth.ndim == 4:
        return batch
    images = ("noisy", "level", "truth", "weights", "variances")
    return batch._replace(**{name: getattr(batch, name).unsqueeze(-3) for name in images})


def denoising_loss(network: nn.Module, batch: Examples) -> Tensor:
    """The mean logarithm of each example's error over its noise, so that every decibel counts alike."""
    axes = (1, 2, 3)
    roots = batch.weights.sqrt()
    errors = (network(batch.noisy, batch.level, batch.told) - batch.truth) * roots
    noise = ((batch.noisy[:, 0] - batch.truth) * roots).square().mean(axes) + 1e-20
    error = errors.square().mean(axes)
    for side, weight in BOX_WEIGHTS.items():
        error = error + weight * functional.avg_pool2d(errors, side).square().mean(axes)
    floor = LOG_FLOOR_OF_MOVIES if batch.noisy.shape[1] > 1 else LOG_FLOOR
    return torch.log(error / noise + floor).mean()


def estimating_loss(network: nn.Module, batch: Examples) -> Tensor:
    """How unlikely the true description is, if the estimate's errors follow Laplace's distribution."""

    def surprise(value: Tensor, log_error: Tensor, truth: Tensor) -> Tensor:
        expected = log_error.clamp(max=4).exp() + LEAST_EXPECTED_ERROR
        return ((value - truth).abs() / expected + expected.log()).mean()

    estimate = network(batch.noisy)
    floor = 1e-4 * batch.variances.mean((1, 2, 3), keepdim=True) + 1e-20  # for blocks without any noise
    of_variances = surprise(estimate.log_variances, estimate.log_variances_error, (batch.variances + floor).log())
    return surprise(estimate.traits, estimate.traits_error, batch.traits) + of_variances / 4


class Learner:
    """Muon for the hidden kernels and Adam for the rest. On a GPU a step is recorded once, and then replayed."""

    def __init__(self, network: nn.Module, loss: Callable[[], Tensor]) -> None:
        self.network = network
        self._loss = loss
        trained = {name: values for name, values in network.named_parameters() if values.requires_grad}
        self._kernels = [trained.pop(name) for name in list(trained) if name.endswith("kernel") or "narrow" in name]
        self._others = list(trained.values())
        self._rate = torch.zeros((), device=DEVICE)
        self._adam_rate = torch.zeros((), device=DEVICE)
        on_gpu = DEVICE.type == "cuda"
        self._adam = torch.optim.AdamW(self._others, self._adam_rate, (0.9, 0.99), fused=True, capturable=on_gpu)
        sides = np.max([(len(kernel), kernel[0].numel()) for kernel in self._kernels], axis=0)
        # Padded with zeros to one size, all kernels are made orthogonal at once.
        self._gradients = torch.zeros((len(self._kernels), *sides), device=DEVICE)
        self._momenta = torch.zeros_like(self._gradients)
        self.losses = torch.zeros(2, device=DEVICE)
        """Their sum and their count."""
        self._replay = self._recorded() if on_gpu else self._step

    def step(self, rate: float) -> None:
        """Learn from one batch."""
        self._rate.fill_(rate)
        self._adam_rate.fill_(rate / 2)
        self._replay()

    def _recorded(self) -> Callable[[], None]:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):  # at a rate of zero, while cuDNN chooses its algorithms
                self._step()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self._step()
        return graph.replay

    def _step(self) -> None:
        loss = self._loss()
        gradients = torch.autograd.grad(loss * LOSS_SCALE, self._kernels + self._others)
        with torch.no_grad():
            # Every batch pulls equally hard, and one that overflowed not at all.
            flat = torch.cat([gradient.flatten() for gradient in gradients])
            flat = (flat / flat.norm()).nan_to_num(0, 0, 0)
            parts = flat.split([gradient.numel() for gradient in gradients])
            for values, part in zip(self._others, parts[len(self._kernels) :], strict=True):
                values.grad = part.view_as(values)
            self._adam.step()
            self._muon(parts[: len(self._kernels)])
            self.losses += torch.stack([loss.nan_to_num(0, 0, 0), loss.isfinite()])

    def _muon(self, gradients: tuple[Tensor, ...]) -> None:
        for padded, kernel, gradient in zip(self._gradients, self._kernels, gradients, strict=True):
            padded[: len(kernel), : kernel[0].numel()] = gradient.view(len(kernel), -1)
        self._momenta.lerp_(self._gradients, 1 - MOMENTUM)
        x = self._gradients.lerp(self._momenta, MOMENTUM)
        x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-20)
        first, third, fifth = NEWTON_SCHULZ
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=third, alpha=fifth), x, beta=first)
        x = x * self._rate
        torch._foreach_mul_(self._kernels, 1 - self._rate * WEIGHT_DECAY)
        for update, kernel in zip(x, self._kernels, strict=True):
            rows, columns = len(kernel), kernel[0].numel()
            size = 0.2 * max(rows, columns) ** 0.5  # as large as Adam's steps usually are
            kernel.view(rows, columns).sub_(update[:rows, :columns], alpha=size)


def save(network: nn.Module, path: Path) -> None:
    """In half precision, whole or not at all."""
    content = io.BytesIO()
    trained = {name: values for name, values in network.named_parameters() if values.requires_grad}
    np.savez_compressed(content, **{name: values.detach().half().cpu().numpy() for name, values in trained.items()})
    partial = path.with_suffix(".partial")
    partial.write_bytes(content.getvalue())
    partial.replace(path)


def load(network: nn.Module, path: Path) -> nn.Module:
    """Take these weights. A larger network begins by computing the same: what it has more gets zeros."""
    parameters = dict(network.named_parameters())
    with np.load(path) as stored, torch.no_grad():
        for name, values in stored.items():
            parameters[name].zero_()
            parameters[name][tuple(map(slice, values.shape))] = torch.from_numpy(values).to(parameters[name])
    return network.to(DEVICE)


def learn(learners: dict[Path, Learner], reservoir: Reservoir, seconds: float, peak_rate: float) -> None:
    """Train for so long, and save at each report. Learners after the first take fewer steps."""
    began = time.monotonic()
    steps = reports = 0
    while reports < REPORTS:
        done = (time.monotonic() - began) / seconds
        rate = peak_rate * max(min(done / WARM_UP, 1 - done), 0)
        for index, learner in enumerate(learners.values()):
            for _ in range(2 if index else 2 * ESTIMATOR_EVERY):
                learner.step(rate)
        steps += 2 * ESTIMATOR_EVERY
        reservoir.renew()
        if done * REPORTS >= reports + 1:
            reports += 1
            for path, learner in learners.items():
                save(learner.network, path)
                total, count = learner.losses.tolist()
                learner.losses.zero_()
                print(f"{path.stem}: {steps} steps, {reservoir.count} examples, loss {total / max(count, 1):.4f}")
        elif DEVICE.type == "cuda":
            torch.cuda.synchronize()  # or the clock would run ahead of the steps


def main() -> None:
    """Train a denoiser, and beside one for stills its estimator."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=list(COURSES))
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--start", type=Path, help="a denoiser's weights to begin with, as those for 2d")
    parser.add_argument("--rate", type=float, default=PEAK_RATE)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int, default=1, help="processes that generate examples")
    parser.add_argument("--gigabytes", type=float, default=2, help="of the device's memory, for examples")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    options = parser.parse_args()
    course = COURSES[options.name]
    reservoir = Reservoir(course.kind, options.seed, options.workers, options.gigabytes)
    torch.manual_seed(options.seed)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    reservoir.renew(FIRST_BATCHES * course.batch_size // 4)

    def learner(network: nn.Module, loss: Callable[[nn.Module, Examples], Tensor], start: Path | None) -> Learner:
        network = load(network, start) if start else network.to(DEVICE)
        return Learner(network, lambda: loss(network, reservoir.batch(course.batch_size)))

    path = options.folder / f"{options.name}.npz"
    learners = {path: learner(Denoiser(course.rank, course.is_movie), denoising_loss, options.start)}
    if not course.is_movie:
        start = options.start and estimator_beside(options.start)
        learners[estimator_beside(path)] = learner(Estimator(course.rank), estimating_loss, start)
    options.folder.mkdir(parents=True, exist_ok=True)
    learn(learners, reservoir, options.seconds, options.rate)


def estimator_beside(denoiser: Path) -> Path:
    """Where the estimator's weights lie."""
    return denoiser.with_stem(f"{denoiser.stem}_estimator")


if __name__ == "__main__":
    main()
