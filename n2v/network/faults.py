"""What a device's failure means, and giving up on a GPU or on one way of using it."""

from __future__ import annotations

import re

from n2v.errors import warn
from n2v.network.backend import tf
from n2v.network.device import Device, Speedup, cpu

DEVICE_FAULT = tf.errors.OpError
_MESSAGE_LENGTH = 200  # TensorFlow's messages run to pages

# Only TensorFlow's allocator raises ResourceExhaustedError. A copy to the GPU, CUDA, cuDNN and cuBLAS say it in words.
_NO_MEMORY = re.compile(
    r"Dst tensor is not initialized|out[ _]of[ _]memory|\bOOM\b|RESOURCE_EXHAUSTED|ALLOC(ATION)?_FAILED"
    r"|(failed|unable) to allocate|cudaErrorMemoryAllocation",
    re.IGNORECASE,
)

_given_up: dict[tuple[str, Speedup | None], str] = {}
"""Why, by the name of the first GPU and what was given up. None stands for the GPU itself."""


def _message(error: Exception) -> str:
    return str(getattr(error, "message", error))


def is_out_of_memory(error: Exception) -> bool:
    """Whether less work at once may succeed."""
    return isinstance(error, tf.errors.ResourceExhaustedError) or bool(_NO_MEMORY.search(_message(error)))


def explain(error: Exception) -> str:
    """A device's failure, as the end of a sentence about it."""
    if is_out_of_memory(error):
        return "it is out of memory"
    lines = [line.strip() for line in _message(error).strip().split("\n")]
    about_kernels = [line for line in lines if "kernel" in line.lower()]
    telling = about_kernels[0] if about_kernels else lines[-1]
    return f"an operation failed on it ({telling[:_MESSAGE_LENGTH]})"


def failure(device: Device, problem: str, speedup: Speedup | None = None) -> str:
    """What cannot be used and why, as a sentence."""
    if speedup is None:
        return f"{device.label} cannot be used: {problem}"
    return f"{device.label} cannot train with {speedup}: {problem}"


def fall_back(device: Device, problem: str, speedup: Speedup | None = None) -> Device:
    """Give up on a speed-up, or else on the GPU, for the rest of this process. Say so once, and return what is left."""
    key = (device.names[0], speedup)
    if key not in _given_up:
        _given_up[key] = failure(device, problem, speedup)
        warn(f"{_given_up[key]}. Going on {'without that' if speedup else 'with the CPU'}")
    return usable(device)


def usable(device: Device) -> Device:
    """``device`` without what was given up on, which may leave the CPU."""
    name = device.names[0]
    if (name, None) in _given_up:
        return cpu(_given_up[name, None])
    return device.without(*(speedup for speedup in Speedup if (name, speedup) in _given_up))
