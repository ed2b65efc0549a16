"""Which hardware to use, what its failures mean, and giving up on a GPU or on one way of using it."""

from __future__ import annotations

import functools
import os
import re
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, get_args

from n2v.errors import DeviceError, Notice, warn
from n2v.model.objective import Profile
from n2v.network.backend import tf
from n2v.network.environment import cuda_fails_to_load, why_no_gpu

_AMPERE = (8, 0)  # the first compute capability with bfloat16
_REQUEST = re.compile(r"(?P<kind>auto|cpu|gpu|cuda|metal)(:(?P<which>all|\d+(,\d+)*))?")

_warn_once = functools.cache(warn)

DEVICE_FAULT = tf.errors.OpError
_MESSAGE_LENGTH = 200  # TensorFlow's messages run to pages

# Only TensorFlow's allocator raises ResourceExhaustedError. A copy to the GPU, CUDA, cuDNN and cuBLAS say it in words.
_NO_MEMORY = re.compile(
    r"Dst tensor is not initialized|out[ _]of[ _]memory|\bOOM\b|RESOURCE_EXHAUSTED|ALLOC(ATION)?_FAILED"
    r"|(failed|unable) to allocate|cudaErrorMemoryAllocation",
    re.IGNORECASE,
)


class Speedup(StrEnum):
    """What training on a GPU can do without."""

    SEVERAL = "several GPUs together"
    XLA = "XLA"
    BFLOAT16 = "bfloat16"


@dataclass(frozen=True)
class Device:
    """The CPU, or one or more GPUs of a kind."""

    profile: Profile
    label: str
    reason: str = ""
    """Why it was chosen."""
    names: tuple[str, ...] = ("/CPU:0",)
    """TensorFlow's names. Training is spread over all of them."""
    gpu: bool = False
    bfloat16: bool = False
    may_compile: bool = True
    by_default: bool = False
    """Whether it is a GPU that nobody asked for, which gives way to a faster CPU."""

    @property
    def hardware(self) -> Profile:
        """What it really is, whichever profile was forced on it."""
        return self.profile if self.gpu else "cpu"

    @property
    def mixes_precision(self) -> bool:
        """Whether it can train in bfloat16. A CPU does so only to test the cuda profile."""
        return self.profile == "cuda" and (self.bfloat16 or not self.gpu)

    @property
    def xla(self) -> bool:
        """Whether training is compiled."""
        return self.hardware == "cuda" and len(self.names) == 1 and self.may_compile

    def speedups(self, mixed_precision: bool) -> list[Speedup]:
        """Those that training uses."""
        in_use = {
            Speedup.SEVERAL: len(self.names) > 1,
            Speedup.XLA: self.xla,
            Speedup.BFLOAT16: mixed_precision and self.mixes_precision,
        }
        return [speedup for speedup in Speedup if in_use[speedup]]

    def without(self, *speedups: Speedup) -> Device:
        """The same hardware, with these turned off."""
        device = self
        if Speedup.SEVERAL in speedups:
            device = replace(device, names=self.names[:1], label=self.label.removeprefix(f"{len(self.names)} x "))
        if Speedup.XLA in speedups:
            device = replace(device, may_compile=False)
        if Speedup.BFLOAT16 in speedups:
            device = replace(device, bfloat16=False)
        return device

    @functools.cached_property
    def strategy(self) -> Any:
        """TensorFlow's strategy for several devices, or None for one."""
        return tf.distribute.MirroredStrategy(list(self.names)) if len(self.names) > 1 else None

    def scope(self) -> AbstractContextManager[object]:
        """Where variables for training are made."""
        return self.strategy.scope() if self.strategy else tf.device(self.names[0])


def cpu(reason: str = "") -> Device:
    """The CPU."""
    return Device("cpu", "the CPU", reason)


@functools.cache
def gpus() -> tuple[Device, ...]:
    """Each GPU that TensorFlow sees, set up for use."""
    found = []
    for index, gpu in enumerate(tf.config.get_visible_devices("GPU")):
        details = tf.config.experimental.get_device_details(gpu)
        label = details.get("device_name", "GPU")
        names = (f"/GPU:{index}",)
        if label == "METAL":
            found.append(Device("metal", "the Apple GPU", names=names, gpu=True))
            continue
        with suppress(RuntimeError, ValueError):  # too late if the caller has used the GPU already
            tf.config.experimental.set_memory_growth(gpu, True)
        tf.config.experimental.enable_tensor_float_32_execution(False)  # its 10 bits would differ between devices
        capability = details.get("compute_capability") or (0, 0)
        found.append(Device("cuda", label, names=names, gpu=True, bfloat16=capability >= _AMPERE))
    return tuple(found)


def choose(request: str | None = None) -> Device:
    """``auto``, ``cpu``, ``gpu``, ``cuda`` or ``metal``; ``cuda:1``, ``cuda:0,1`` and ``cuda:all`` pick among GPUs."""
    forced = _forced_profile()
    device = _find(str(request or "auto"), forced)
    if forced is None or forced == device.profile:
        return device
    label = f"{device.label} with the {forced} profile"
    return replace(device, profile=forced, label=label, reason="N2V_DEVICE_PROFILE is set", bfloat16=False)


def _find(request: str, forced: Profile | None) -> Device:
    match = _REQUEST.fullmatch(request.lower())
    if not match:
        raise DeviceError(f"device must be auto, cpu, gpu, cuda, cuda:N, cuda:N,M, cuda:all or metal, got {request!r}")
    kind = match["kind"]
    if kind == "cpu" or (kind == "auto" and forced == "cpu"):
        return cpu("it was asked for")
    found = [gpu for gpu in gpus() if kind in ("auto", "gpu", gpu.profile)]
    if match["which"] != "all":  # the network is so small that several GPUs mostly wait for each other
        indices = sorted(set(map(int, (match["which"] or "0").split(","))))
        found = [found[index] for index in indices] if indices[-1] < len(found) else []
    if found:
        return _together(found, by_default=kind == "auto")
    if kind in ("auto", forced):
        if cuda_fails_to_load():
            _warn_once(f"{why_no_gpu()}. Going on with the CPU")
        return cpu(why_no_gpu())
    others = ", ".join(f"{gpu.profile}:{index}" for index, gpu in enumerate(gpus()))
    why = f"there is {others}" if others else why_no_gpu()
    facts = f"device {request!r} is not available: {why}"
    raise DeviceError(Notice("no_such_device", facts, "To take what there is, give {}", "device", "auto"))


def _together(devices: list[Device], *, by_default: bool) -> Device:
    first = devices[0]
    return replace(
        first,
        label=first.label if len(devices) == 1 else f"{len(devices)} x {first.label}",
        reason="a GPU was found" if by_default else "it was asked for",
        by_default=by_default,
        names=tuple(device.names[0] for device in devices),
        bfloat16=all(device.bfloat16 for device in devices),
    )


def _forced_profile() -> Profile | None:
    wanted = os.environ.get("N2V_DEVICE_PROFILE", "").strip().lower()
    if not wanted:
        return None
    for profile in get_args(Profile):
        if profile == wanted:
            return profile
    raise DeviceError(f"N2V_DEVICE_PROFILE must be one of {', '.join(get_args(Profile))}, got {wanted!r}")


def scope_is_cpu() -> bool:
    """Whether a new tensor would land on the CPU, as inside ``with tf.device("/cpu:0")``."""
    gpus()  # memory growth must be set before the first tensor
    return "CPU" in (tf.zeros(1) + 1).device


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
