"""Checking a GPU against the CPU before trusting it: whether it is right, and whether it is faster.

The test runs in a child process first, since Metal, and at times CUDA, reports a fault by aborting.
"""

from __future__ import annotations

import functools
import hashlib
import math
import os
import pickle
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from n2v import __version__
from n2v.errors import FileError
from n2v.files import atomic
from n2v.model.graph import Graph, Weights
from n2v.model.objective import Batch, Objective
from n2v.network.backend import tf
from n2v.network.device import DEVICE_FAULT, Device, Speedup, cpu, explain, fall_back, is_out_of_memory, usable
from n2v.network.environment import installed
from n2v.network.forward import Network
from n2v.network.learner import Learner
from n2v.quantities import round_up

# How far a device may differ from the CPU, relative to the norm. Rounding alone gives about 1e-6, but a ReLU that it
# tips the other way moves a gradient much more than it moves an output.
TOLERANCES = {"outputs": 1e-3, "gradients": 3e-2, "updates": 3e-2}
BFLOAT16_GRADIENT_TOLERANCE = 0.2  # its 8 bits moved the gradients of six networks by 0.3% to 5% on a CPU

# The probe is as small as can still run every operation.
_SIDE = 8
_BLIND_SHARE = 0.3
_BIAS = np.float32(0.01)  # added to all weights, so that a device that drops biases is noticed
_RATE = 0.01

# A second probe is a dim field with bright beads along two of its edges.
_WIDE = "outputs for large planes with bright beads"
_WIDE_SIDE = 264  # its planes have more pixels than a 16-bit index reaches
_BEAD = 1e4  # times the noise, as on a 16-bit camera. A pool that keeps a running sum drags its rounding along the row
_BEAD_SPACING = 8

_TIMED_SECONDS = 0.3  # on each device: several steps, of which the quickest counts
_TIMED_PIXELS = 2**14  # in a CPU's batch. A larger one is no faster there
_SMALL_RATE = 1e-4  # with no warm-up, the usual rate might diverge

# The child process
_PACKAGES = ("tensorflow", "tensorflow-metal", "keras", "nvidia-cudnn-cu12")
_CHILD = """
import pickle, sys
sys.path[:] = sys.argv[1:]
from n2v.network import device, selftest
device.gpus()  # lets the GPU's memory grow as needed
selftest.self_test(*pickle.load(sys.stdin.buffer))
"""
_MOST_SECONDS = 300  # generous, for an installation on a network drive and XLA's compilation
_CRASHES = ("SIGABRT", "SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP")  # any other signal comes from outside
_RETRY = "'n2v doctor' has it tried again"

_passed: set[tuple[Device, Graph, Objective | None]] = set()


class Failure(NamedTuple):
    """What does not work, and why."""

    problem: str
    speedup: Speedup | None = None
    """None if it is the device itself."""


def verified(device: Device, graph: Graph, objective: Objective | None = None) -> Device:
    """As much of ``device`` as runs this network correctly, or the CPU. An ``objective`` has training tested too."""
    device = usable(device)
    if not device.gpu or (device, graph, objective) in _passed:
        return device
    for failure in examine(device, graph, objective):
        device = fall_back(device, failure.problem, failure.speedup)
    _passed.add((device, graph, objective))
    return device


def examine(device: Device, graph: Graph, objective: Objective | None = None) -> list[Failure]:
    """Test the device as the job would use it. If that fails, test it plain, and add the speed-ups one by one."""

    @functools.cache
    def problem_of(candidate: Device) -> str | None:
        crash = candidate.gpu and crash_of(candidate, graph, objective)
        return crash or self_test(candidate, graph, objective)

    problem = problem_of(device)
    if problem is None:
        return []
    if objective is not None and device.speedups(objective.mixed_precision):
        problem = problem_of(device.without(*Speedup))
    if problem is not None:
        return [Failure(problem)]
    failed: dict[Speedup, str] = {}
    untried = list(Speedup)
    while untried:
        speedup = untried.pop(0)
        if problem := problem_of(device.without(*failed, *untried)):
            failed[speedup] = problem
    return [Failure(problem, speedup) for speedup, problem in failed.items()]


def self_test(device: Device, graph: Graph, objective: Objective | None = None) -> str | None:
    """What is wrong with running this network on this device, or None."""
    examples = 2 * len(device.names)  # a pair of twins for each GPU
    try:
        found = _probe(device, graph, objective, examples, wide=device.gpu)
    except DEVICE_FAULT as error:
        return explain(error)
    tolerances = {**TOLERANCES, _WIDE: TOLERANCES["outputs"]}
    if objective is not None and Speedup.BFLOAT16 in device.speedups(objective.mixed_precision):
        tolerances["gradients"] = BFLOAT16_GRADIENT_TOLERANCE
    for name, expected in _probe(cpu(), graph, objective, examples, wide=_WIDE in found).items():
        difference = np.linalg.norm(found[name] - expected) / np.linalg.norm(expected)
        if not difference < tolerances[name]:
            return f"its {name} differ from the CPU's by {difference:.1%}"
    return None


def _probe(
    device: Device, graph: Graph, objective: Objective | None, examples: int, *, wide: bool = False
) -> dict[str, np.ndarray]:
    """The results for a fixed batch, through the graphs that a job would use."""
    rng = np.random.default_rng(0)
    weights = {name: array + _BIAS for name, array in graph.initial_weights(rng).items()}
    batch = _random_batch(graph, (examples, *(max(multiple, _SIDE) for multiple in graph.multiple)), rng)
    network = Network(graph, weights, device)
    found = {"outputs": network(batch.inputs)}
    if objective is not None:
        found |= _probe_training(Learner(graph, weights, device, objective), batch, rng)
    if wide:
        found |= _probe_wide_planes(network, rng)
    return found


def _random_batch(graph: Graph, shape: Sequence[int], rng: np.random.Generator) -> Batch:
    target = rng.standard_normal((*shape, graph.channels), np.float32)
    return Batch(
        inputs=rng.standard_normal((*shape, graph.inputs), np.float32),
        target=target,
        weights=(rng.random(target.shape) < _BLIND_SHARE) / np.float32(_BLIND_SHARE * target.size),
    )


def _probe_wide_planes(network: Network, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The outputs beyond the beads' reach, since their own would drown the dim field's."""
    graph = network.graph
    *depth, height, width = graph.multiple
    reach = min(max(graph.halo[-2:]) + 1, _WIDE_SIDE // 2)
    shape = (2, *depth, round_up(_WIDE_SIDE, height), round_up(_WIDE_SIDE, width), graph.inputs)
    planes = rng.standard_normal(shape, np.float32)
    planes[..., 0, ::_BEAD_SPACING, :] += _BEAD
    planes[..., ::_BEAD_SPACING, 0, :] += _BEAD
    try:
        return {_WIDE: network(planes)[..., reach:, reach:, :]}
    except DEVICE_FAULT as error:
        if is_out_of_memory(error):  # then the job's tiles will be smaller too
            return {}
        raise


def _probe_training(learner: Learner, batch: Batch, rng: np.random.Generator) -> Weights:
    before = learner.weights()
    # The update takes a fixed gradient, so that it is judged by itself.
    fixed = {name: rng.standard_normal(variable.shape, np.float32) for name, variable in learner.trainable.items()}
    with tf.device(learner.device.names[0]):
        _, gradient = learner.gradients(*batch.arrays)
        learner.update(learner.optimizer.pack(fixed), np.array([_RATE, 1], np.float32))
    after = learner.weights()
    return {
        "gradients": np.asarray(gradient),
        "updates": np.concatenate([np.ravel(after[name] - before[name]) for name in fixed]),
    }


def faster(device: Device, graph: Graph, objective: Objective, batch: Sequence[int]) -> Device:
    """A GPU that nobody asked for, or the CPU if that trains faster on a ``batch`` of (patches, *sides).

    A step is some 500 tiny operations, and a GPU may take longer to launch each than a CPU takes to do it.
    """
    if not device.by_default:
        return device
    patches, *sides = batch
    on_cpu = min(patches, round_up(max(_TIMED_PIXELS // math.prod(sides), 1), 2))  # whole pairs of twins
    try:
        # Compiling would take longer than all of this, and only makes a GPU faster.
        gpu_seconds = step_seconds(device.without(Speedup.XLA), graph, objective, batch) / patches
    except DEVICE_FAULT:  # training recovers from it, and says so
        return device
    cpu_seconds = step_seconds(cpu(), graph, objective, (on_cpu, *sides)) / on_cpu
    if gpu_seconds <= cpu_seconds:
        return device
    return cpu(f"it trains {gpu_seconds / cpu_seconds:.1f} times as fast as {device.label}")


def step_seconds(device: Device, graph: Graph, objective: Objective, batch: Sequence[int]) -> float:
    """How long a training step takes on a ``batch`` of (patches, *sides)."""
    rng = np.random.default_rng(0)
    learner = Learner(graph, graph.initial_weights(rng), device, objective)
    examples = _random_batch(graph, batch, rng)
    learner.step(examples, _SMALL_RATE)  # builds the graphs
    times: list[float] = []
    while sum(times) < _TIMED_SECONDS:
        began = time.perf_counter()
        learner.step(examples, _SMALL_RATE)
        times.append(time.perf_counter() - began)
    return min(times)


def crash_of(device: Device, graph: Graph, objective: Objective | None) -> str | None:
    """How the self-test ends a process that runs it, or None if it does not. That is remembered for these versions."""
    path = _crash_folder() / _kernels_digest(device, graph, objective)
    with suppress(OSError):
        return path.read_text(encoding="utf-8") or None
    job = pickle.dumps((replace(device), replace(graph), objective))  # without what the two have cached
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD, *map(str, sys.path)],
            input=job,
            capture_output=True,
            timeout=_MOST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return _remember(path, f"its self-test did not end within {_MOST_SECONDS} s ({_RETRY})")
    except OSError as error:
        return f"its self-test could not be started ({error})"
    if child.returncode == 0:
        return _remember(path, None)
    crashes = {-known: known.name for known in signal.Signals if known.name in _CRASHES}
    if child.returncode in crashes:
        return _remember(path, f"its self-test crashed with {crashes[child.returncode]} ({_RETRY})")
    last_words = child.stderr.decode(errors="replace").strip().splitlines()[-1:]
    return f"its self-test ended with status {child.returncode} ({''.join(last_words)})"


def forget_crashes() -> None:
    """Have every GPU tried anew."""
    with suppress(OSError):
        for path in _crash_folder().iterdir():
            path.unlink()


def _crash_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "n2v", "self-tests")


def _kernels_digest(device: Device, graph: Graph, objective: Objective | None) -> str:
    """A digest of what decides which kernels run. The numbers that come from an image are left out, as they do not."""
    versions = (__version__, platform.platform(), *map(installed, _PACKAGES))
    training = objective and (
        objective.loss,
        objective.optimizer,
        objective.twins is not None,
        device.speedups(objective.mixed_precision),
    )
    steps = [replace(step, factors=()) for step in graph.steps]
    facts = (versions, device.profile, device.label, graph.inputs, steps, training)
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _remember(path: Path, problem: str | None) -> str | None:
    with suppress(FileError), atomic(path) as partial:  # where nothing can be written, each run has its own child
        partial.write_text(problem or "", encoding="utf-8")
    return problem
