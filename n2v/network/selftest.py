"""Checking a GPU against the CPU before trusting it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from n2v.blindspot.masking import Batch
from n2v.model.architecture import Architecture
from n2v.model.graph import Weights
from n2v.network.backend import tf
from n2v.network.device import Device, cpu
from n2v.network.faults import DEVICE_FAULT, explain, fall_back, usable
from n2v.network.forward import Network
from n2v.network.learner import Learner
from n2v.network.objective import Objective

# How far a device may differ from the CPU, relative to the norm. Rounding alone gives about 1e-6, but a ReLU that it
# tips the other way moves a gradient much more than it moves an output.
TOLERANCES = {"outputs": 1e-3, "gradients": 3e-2, "updates": 3e-2}

# The probe is as small as can still run every operation.
_SIDE = 8
_BLIND_SHARE = 0.3
_BIAS = np.float32(0.01)  # added to all weights, so that a device that drops biases is noticed
_RATE = 0.01

_passed: set[tuple[Device, Architecture, Objective | None]] = set()


def verified(device: Device, architecture: Architecture, objective: Objective | None = None) -> Device:
    """``device`` if it runs this network correctly, else the CPU. With an ``objective``, training is tested too."""
    device = usable(device)
    job = (device, architecture, objective)
    if not device.gpu or job in _passed:
        return device
    if problem := self_test(*job):
        return fall_back(device, problem)
    _passed.add(job)
    return device


def self_test(device: Device, architecture: Architecture, objective: Objective | None = None) -> str | None:
    """What is wrong with running this network on this device, or None."""
    try:
        found = _probe(device, architecture, objective)
    except DEVICE_FAULT as error:
        return explain(error)
    for name, expected in _probe(cpu(), architecture, objective).items():
        difference = np.linalg.norm(found[name] - expected) / np.linalg.norm(expected)
        if not difference < TOLERANCES[name]:
            return f"its {name} differ from the CPU's by {difference:.1%}"
    return None


def _probe(device: Device, architecture: Architecture, objective: Objective | None) -> dict[str, np.ndarray]:
    """The results for a fixed batch, through the graphs that a job would use."""
    rng = np.random.default_rng(0)
    weights = {name: array + _BIAS for name, array in architecture.initial_weights(rng).items()}
    shape = (2, *(max(multiple, _SIDE) for multiple in architecture.multiple))
    target = rng.standard_normal((*shape, architecture.channels), np.float32)
    batch = Batch(
        inputs=rng.standard_normal((*shape, architecture.inputs), np.float32),
        target=target,
        weights=(rng.random(target.shape) < _BLIND_SHARE) / np.float32(_BLIND_SHARE * target.size),
    )
    found = {"outputs": Network(architecture, weights, device)(batch.inputs)}
    if objective is not None:
        first_device = replace(device, names=device.names[:1])
        learner = Learner(architecture, weights, first_device, replace(objective, mixed_precision=False))
        found |= _probe_training(learner, batch, rng)
    return found


def _probe_training(learner: Learner, batch: Batch, rng: np.random.Generator) -> Weights:
    before = learner.weights()
    # The update takes a fixed gradient, so that it is judged by itself.
    fixed = {name: rng.standard_normal(variable.shape, np.float32) for name, variable in learner.trainable.items()}
    with tf.device(learner.device.names[0]):
        _, gradient = learner.gradients(*batch)
        learner.update(learner.optimizer.pack(fixed), np.array([_RATE, 1], np.float32))
    after = learner.weights()
    return {
        "gradients": np.asarray(gradient),
        "updates": np.concatenate([np.ravel(after[name] - before[name]) for name in fixed]),
    }
