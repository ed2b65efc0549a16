"""Which hardware to use, and the profile: how arithmetic is done on it."""

from __future__ import annotations

import functools
import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from n2v.errors import DeviceError
from n2v.network.environment import installed
from n2v.network.runtime import tf

PROFILES = ("cpu", "cuda", "metal")
OUT_OF_MEMORY = tf.errors.ResourceExhaustedError


@dataclass(frozen=True)
class Device:
    profile: str
    label: str
    reason: str = ""
    names: tuple[str, ...] = ("/CPU:0",)
    """TensorFlow's names. Training is spread over all of them."""
    gpu: bool = False
    bfloat16: bool = False

    @functools.cached_property
    def strategy(self) -> Any:
        return tf.distribute.MirroredStrategy(list(self.names)) if len(self.names) > 1 else None

    def scope(self) -> Any:
        """Where variables for training are made."""
        return self.strategy.scope() if self.strategy else tf.device(self.names[0])


def cpu(reason: str = "") -> Device:
    return Device("cpu", "the CPU", reason)


@functools.cache
def gpus() -> tuple[Device, ...]:
    found = []
    for index, gpu in enumerate(tf.config.get_visible_devices("GPU")):
        details = tf.config.experimental.get_device_details(gpu)
        name = details.get("device_name", "GPU")
        if name == "METAL":
            found.append(Device("metal", "the Apple GPU", "", (f"/GPU:{index}",), gpu=True))
            continue
        with suppress(RuntimeError, ValueError):  # too late if the caller has used the GPU already
            tf.config.experimental.set_memory_growth(gpu, True)
        tf.config.experimental.enable_tensor_float_32_execution(False)  # its 10 bits would differ between devices
        ampere = (details.get("compute_capability") or (0, 0)) >= (8, 0)
        found.append(Device("cuda", name, "", (f"/GPU:{index}",), gpu=True, bfloat16=ampere))
    return tuple(found)


def _why_no_gpu() -> str:
    if (platform.system(), platform.machine()) == ("Darwin", "arm64") and not installed("tensorflow-metal"):
        return "tensorflow-metal is not installed; it needs Python 3.12 or older"
    if platform.system() == "Windows":
        return "TensorFlow has no GPU support on Windows, outside WSL2"
    if os.path.exists("/proc/driver/nvidia") and not installed("nvidia-cudnn-cu12"):
        return "an NVIDIA driver is there, but not CUDA's libraries: pip install 'tensorflow[and-cuda]'"
    return "no GPU was found"


def forced_profile() -> str | None:
    profile = os.environ.get("N2V_DEVICE_PROFILE", "").strip().lower()
    if profile and profile not in PROFILES:
        raise DeviceError(f"N2V_DEVICE_PROFILE must be one of {', '.join(PROFILES)}, got {profile!r}")
    return profile or None


def choose(request: str | None = None) -> Device:
    """``auto``, ``cpu``, ``gpu``, ``cuda`` or ``metal``; ``cuda:1`` picks one GPU of several."""
    match = re.fullmatch(r"(auto|cpu|gpu|cuda|metal)(?::(\d+))?", str(request or "auto").lower())
    if not match:
        raise DeviceError(f"device must be auto, cpu, gpu, cuda, cuda:N or metal, got {request!r}")
    kind, index, forced = match[1], match[2], forced_profile()
    found = [gpu for gpu in gpus() if kind in ("auto", "gpu", gpu.profile)]
    found = found if index is None else found[int(index) : int(index) + 1]
    if kind == "cpu" or (forced == "cpu" and kind == "auto"):
        device = cpu("it was asked for")
    elif found:
        names = tuple(gpu.names[0] for gpu in found)
        label = found[0].label if len(found) == 1 else f"{len(found)} x {found[0].label}"
        reason = "a GPU was found" if kind == "auto" else "it was asked for"
        device = Device(found[0].profile, label, reason, names, True, all(gpu.bfloat16 for gpu in found))
    elif kind in ("auto", forced):
        device = cpu(_why_no_gpu())
    else:
        others = ", ".join(f"{gpu.profile}:{i}" for i, gpu in enumerate(gpus()))
        raise DeviceError(f"device {request!r} is not available: {f'there is {others}' if others else _why_no_gpu()}")
    if forced in (None, device.profile):
        return device
    label = f"{device.label} with the {forced} profile"
    return Device(str(forced), label, "N2V_DEVICE_PROFILE is set", device.names, device.gpu)


def scope_is_cpu() -> bool:
    """Whether a new tensor would land on the CPU, as inside ``with tf.device("/cpu:0")``."""
    gpus()
    return "CPU" in (tf.zeros(1) + 1).device
