"""``n2v doctor``: what is installed, which device is used and why, and whether it works."""

from __future__ import annotations

import os
import platform
import time
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

from typer import Exit

import n2v
from n2v.cli.console import Status

if TYPE_CHECKING:
    from n2v.network.device import Device

PACKAGES = (
    "tensorflow",
    "tensorflow-metal",
    "keras",
    "numpy",
    "scipy",
    "tifffile",
    "imagecodecs",
    "h5py",
    "csbdeep",
    "zarr",
    "dask",
    "distributed",
    "napari",
    "onnxruntime",
    "bioimageio.spec",
    "pylibCZIrw",
    "nd2",
    "liffile",
    "mrcfile",
)
VARIABLES = ("N2V_DEVICE_PROFILE", "TF_ENABLE_ONEDNN_OPTS", "CUDA_VISIBLE_DEVICES", "KERAS_BACKEND")
SAMPLES = ("2d", "3d")
TIMED_SECONDS = 1  # for each device and sample: some twenty steps on a CPU
SMALL_RATE = 1e-4  # with no warm-up, the usual rate might diverge


def doctor() -> None:
    """Print versions, the device in use and why, and a self-test, to paste into a bug report."""
    problems = [*_examine_packages(), *_examine_devices()]
    for problem in problems:
        print(f"Problem: {problem}")
    raise Exit(Status.PARTLY_FAILED if problems else Status.SUCCESS)


def _examine_packages() -> list[str]:
    """Print the versions, and return the problems."""
    from n2v.network.environment import installed

    print(f"n2v {n2v.__version__}, Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} cores")
    for package in PACKAGES:
        print(f"  {package}: {installed(package) or 'not installed'}")
    if installed("napari-n2v"):
        return [
            "napari-n2v is installed, and overwrites this plugin. Run: pip uninstall napari-n2v, then install n2v again"
        ]
    return []


def _examine_devices() -> list[str]:
    """Print how each device does and which is used, and return the problems."""
    try:
        from n2v.network.device import choose, cpu, gpus

        chosen = choose()
    except n2v.DeviceError as error:
        return [str(error)]
    print("Environment: " + ", ".join(f"{name}={os.environ[name]}" for name in VARIABLES if name in os.environ))

    problems = []
    in_use = f"{chosen.label} (profile {chosen.profile}), because {chosen.reason}"
    devices = {device.label: device for device in (cpu(), *gpus(), chosen)}
    for label, device in devices.items():
        if problem := _examine_device(device):
            problems.append(problem)
            if label == chosen.label:
                in_use = f"the CPU, because {problem}"
    print(f"Device in use: {in_use}")
    return problems


def _examine_device(device: Device) -> str | None:
    """Print the device's speed, or return why it fails the self-test."""
    rates = []
    for sample in SAMPLES:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            complaint, rate = _measure(device, sample)
        if complaint:
            return f"self-test on {device.label} failed: {complaint}"
        rates.append(f"{sample.upper()} {rate:.0f}")
    print(f"Self-test on {device.label}: passed. Training steps per second: {', '.join(rates)}")
    return None


def _measure(device: Device, sample: str) -> tuple[str | None, float]:
    """The self-test's complaint, and the training steps per second on a sample."""
    from n2v.network.learner import Learner
    from n2v.network.selftest import self_test
    from n2v.training.plan import plan_run
    from n2v.training.request import Budget, Request
    from n2v.training.study import study_images

    study = study_images(Request(images=[n2v.sample(sample)], footprint="none"))
    # Every device gets a CPU's batches, so that their rates can be compared.
    plan = plan_run(study, Budget(seconds=TIMED_SECONDS), seed=0, hardware="cpu", devices=len(device.names))
    if problem := self_test(device, plan.model.architecture, plan.objective):
        return problem, 0.0
    learner = Learner(
        plan.model.architecture, plan.model.weights, device, replace(plan.objective, mixed_precision=False)
    )
    learner.step(plan.batches(0), SMALL_RATE)  # builds the graphs
    began = time.perf_counter()
    steps = 0
    while time.perf_counter() - began < TIMED_SECONDS:
        steps += 1
        learner.step(plan.batches(steps), SMALL_RATE)
    return None, steps / (time.perf_counter() - began)
