"""Checking a GPU against the CPU before trusting it, and falling back."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from n2v.errors import warn
from n2v.model.architecture import Architecture
from n2v.network import unet
from n2v.network.device import OUT_OF_MEMORY, Device, cpu
from n2v.network.learner import Learner, Objective
from n2v.network.runtime import tf

DEVICE_FAULT = tf.errors.OpError

_passed: set[tuple[Device, Architecture]] = set()
_failed: dict[tuple[str, ...], str] = {}


def probe(architecture: Architecture, device: Device) -> dict[str, np.ndarray]:
    """The prediction, the gradients and one update for a fixed batch, through the graphs that a job would use."""
    rng = np.random.default_rng(0)
    weights = {name: w + np.float32(0.01) for name, w in architecture.initial_weights(rng).items()}
    shape = (2, *(max(n, 8) for n in architecture.multiple))
    inputs = rng.standard_normal((*shape, architecture.inputs), np.float32)
    target = rng.standard_normal((*shape, architecture.channels), np.float32)
    spots = (rng.random(target.shape) < 0.3) / np.float32(0.3 * target.size)
    twins = (0.3,) * architecture.channels if architecture.sensitivity else ()
    objective = Objective(twins=twins, optimizer="muon" if architecture.merge == "add" else "adam")
    learner = Learner(architecture, weights, replace(device, names=device.names[:1]), objective)
    with tf.device(device.names[0]):
        _, gradient = learner.gradients(inputs, target, spots)
        fixed = {name: rng.standard_normal(v.shape, np.float32) for name, v in learner.trainable.items()}
        learner.update(learner.optimizer.pack(fixed), np.array([0.01, 1], "f4"))
    after = learner.weights()
    return {
        "outputs": unet.Network(architecture, weights, device)(inputs),
        "gradients": np.asarray(gradient),
        "updates": np.concatenate([np.ravel(after[name] - weights[name]) for name in fixed]),
    }


def self_test(architecture: Architecture, device: Device) -> str | None:
    """What is wrong with running this network on this device, or None."""
    try:
        found = probe(architecture, device)
    except DEVICE_FAULT as error:
        return describe(error)
    for name, expected in probe(architecture, cpu()).items():
        difference = np.linalg.norm(found[name] - expected) / np.linalg.norm(expected)
        # A ReLU that rounding tips the other way moves a gradient much more than it moves an output.
        if not difference < (1e-3 if name == "outputs" else 3e-2):
            return f"its {name} differ from the CPU's by {difference:.1%}"
    return None


def describe(error: Exception) -> str:
    if isinstance(error, OUT_OF_MEMORY):
        return "it is out of memory"
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines() if line.strip()]
    telling = next((line for line in lines if "kernel" in line.lower()), lines[-1] if lines else "")
    return f"an operation failed on it ({telling[:200]})"


def fall_back(device: Device, problem: str) -> Device:
    """Give up on a GPU for the rest of this process, and say so once."""
    if device.names not in _failed:
        _failed[device.names] = f"{device.label} cannot be used: {problem}"
        warn(f"{_failed[device.names]}. Going on with the CPU")
    return cpu(_failed[device.names])


def verified(device: Device, architecture: Architecture) -> Device:
    """``device`` if it runs this network correctly, else the CPU."""
    if not device.gpu or ((device, architecture) in _passed and device.names not in _failed):
        return device
    if problem := _failed.get(device.names) or self_test(architecture, device):
        return fall_back(device, problem)
    _passed.add((device, architecture))
    return device
