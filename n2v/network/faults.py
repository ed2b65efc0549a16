"""What a device's failure means, and giving up on a GPU."""

from __future__ import annotations

from n2v.errors import warn
from n2v.network.backend import tf
from n2v.network.device import Device, cpu

DEVICE_FAULT = tf.errors.OpError
_MESSAGE_LENGTH = 200  # TensorFlow's messages run to pages

_given_up: dict[tuple[str, ...], str] = {}
"""Why, by the devices' names."""


def is_out_of_memory(error: Exception) -> bool:
    """Whether less work at once may succeed."""
    return isinstance(error, tf.errors.ResourceExhaustedError)


def explain(error: Exception) -> str:
    """A device's failure, as the end of a sentence about it."""
    if is_out_of_memory(error):
        return "it is out of memory"
    lines = [line.strip() for line in str(getattr(error, "message", error)).strip().split("\n")]
    about_kernels = [line for line in lines if "kernel" in line.lower()]
    telling = about_kernels[0] if about_kernels else lines[-1]
    return f"an operation failed on it ({telling[:_MESSAGE_LENGTH]})"


def fall_back(device: Device, problem: str) -> Device:
    """Give up on a GPU for the rest of this process, say so once, and return the CPU."""
    if device.names not in _given_up:
        _given_up[device.names] = f"{device.label} cannot be used: {problem}"
        warn(f"{_given_up[device.names]}. Going on with the CPU")
    return usable(device)


def usable(device: Device) -> Device:
    """``device``, or the CPU if it was given up on."""
    return cpu(_given_up[device.names]) if device.names in _given_up else device
