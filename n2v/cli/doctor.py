"""``n2v doctor``: what is installed, which device is used and why, and whether it works."""

from __future__ import annotations

import os
import platform
import warnings
from typing import TYPE_CHECKING

from typer import Exit

import n2v
from n2v.cli.console import ExitStatus

if TYPE_CHECKING:
    from n2v.model.objective import Profile
    from n2v.network.device import Device
    from n2v.training.plan import TrainingPlan

PACKAGES = (
    "tensorflow",
    "tensorflow-metal",
    "nvidia-cudnn-cu12",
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
    "mrc",
    "ncempy",
    "hdf5plugin",
    "bioio",
)
VARIABLES = ("N2V_DEVICE_PROFILE", "TF_ENABLE_ONEDNN_OPTS", "CUDA_VISIBLE_DEVICES", "KERAS_BACKEND")
SAMPLES = ("2d", "3d")


def doctor() -> None:
    """Print versions, the device in use and why, and a self-test, to paste into a bug report."""
    problems = [*_examine_packages(), *_examine_devices()]
    for problem in problems:
        print(f"Problem: {problem}")
    raise Exit(ExitStatus.PARTLY_FAILED if problems else ExitStatus.SUCCESS)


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
        from n2v.network.selftest import forget_crashes

        with warnings.catch_warnings(action="ignore", category=n2v.N2VWarning):  # the reason is printed below
            chosen = choose()
    except n2v.DeviceError as error:
        return [str(error)]
    print("Environment: " + ", ".join(f"{name}={os.environ[name]}" for name in VARIABLES if name in os.environ))

    forget_crashes()
    problems = [] if gpus() else _cuda_problems()
    in_use = chosen
    devices = {device.label: device for device in (cpu(), *gpus(), chosen)}
    for label, device in devices.items():
        working, found = _examine_device(device)
        problems += found
        if label == chosen.label:
            in_use = working
    print(f"Device in use: {in_use.label} (profile {in_use.profile}), because {in_use.reason}")
    if in_use.by_default:
        print(
            "Faster for training: " + ", ".join(f"{_faster(in_use, sample)} in {sample.upper()}" for sample in SAMPLES)
        )
    return problems


def _cuda_problems() -> list[str]:
    """CUDA's errors. They count as problems only on a machine with NVIDIA's driver."""
    from n2v.network import environment

    if environment.has_nvidia_driver():
        return [f"CUDA: {error}" for error in environment.cuda_load_errors()]
    if environment.has_cuda_libraries():
        for error in environment.cuda_load_errors():
            print(f"CUDA: {error}")
    return []


def _examine_device(device: Device) -> tuple[Device, list[str]]:
    """Print the device's speed. Return what a job would be left with, and the problems."""
    from n2v.network.device import cpu, failure
    from n2v.network.selftest import examine, step_seconds

    problems: list[str] = []
    rates = []
    for sample in SAMPLES:
        plan = _plan(sample, "cpu", len(device.names))  # a CPU's batches, so that the devices' rates can be compared
        for problem, speedup in examine(device, plan.model.graph, plan.objective):
            if speedup is None:
                complaint = f"self-test on {device.label} failed: {problem}"
                return cpu(complaint), [*problems, complaint]
            problems.append(failure(device, problem, speedup))
            device = device.without(speedup)
        seconds = step_seconds(device, plan.model.graph, plan.objective, plan.batch_shape)
        rates.append(f"{sample.upper()} {1 / seconds:.0f}")
    speedups = device.speedups(plan.objective.mixed_precision)
    passed = f"passed, with {' and '.join(speedups)}" if speedups else "passed"
    print(f"Self-test on {device.label}: {passed}. Training steps per second: {', '.join(rates)}")
    return device, problems


def _faster(device: Device, sample: str) -> str:
    """Which device a default run takes for the sample."""
    from n2v.network.selftest import faster

    plan = _plan(sample, device.hardware, len(device.names))
    return faster(device, plan.model.graph, plan.objective, plan.batch_shape).label


def _plan(sample: str, hardware: Profile, devices: int) -> TrainingPlan:
    from n2v.observing.observation import Observation
    from n2v.recipe.course import Hardware
    from n2v.recipe.request import Request
    from n2v.training.plan import plan_request

    request = Request(observations=[Observation(n2v.sample(sample))], footprint="none")
    with warnings.catch_warnings(action="ignore"):
        return plan_request(request, Hardware(hardware, devices))
