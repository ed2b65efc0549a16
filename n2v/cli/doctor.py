"""What is installed, which device is used and why, and whether it works."""

from __future__ import annotations

import os
import platform
import time
import warnings
from typing import Any

import n2v
from n2v.network.environment import installed

_PACKAGES = (
    "tensorflow", "tensorflow-metal", "keras", "numpy", "scipy", "tifffile", "imagecodecs", "h5py", "csbdeep", "zarr",
    "dask", "distributed", "napari", "onnxruntime", "bioimageio.spec", "pylibCZIrw", "nd2", "liffile", "mrcfile",
)  # fmt: skip
_VARIABLES = ("N2V_DEVICE_PROFILE", "TF_ENABLE_ONEDNN_OPTS", "CUDA_VISIBLE_DEVICES", "KERAS_BACKEND")


def _measure(device: Any, name: str) -> tuple[str | None, float]:
    """The self-test's complaint, and the training steps per second on a sample."""
    from n2v.network.learner import Learner, Objective
    from n2v.network.selftest import self_test
    from n2v.training.plan import plan_run, study

    data = study([n2v.sample(name)], [], "auto", "none", n2v.Config(), None)
    run = plan_run(data, 10, None, 0, "cpu", len(device.names))
    if problem := self_test(run.model.architecture, device):
        return problem, 0.0
    learner = Learner(run.model.architecture, run.model.weights, device, Objective(**{**run.objective, "mixed": False}))
    learner.step(run.batches(0), 1e-4)
    began, steps = time.perf_counter(), 0
    while time.perf_counter() - began < 1:
        steps += 1
        learner.step(run.batches(steps), 1e-4)
    return None, steps / (time.perf_counter() - began)


def diagnose() -> int:
    """Print the findings. Returns 1 if something is broken."""
    print(f"n2v {n2v.__version__}, Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} cores")
    for package in _PACKAGES:
        print(f"  {package}: {installed(package) or 'not installed'}")
    problems = []
    if installed("napari-n2v"):
        problems.append(
            "napari-n2v is installed, and overwrites this plugin. Run: pip uninstall napari-n2v, then install n2v again"
        )
    try:
        from n2v.network.device import choose, cpu, gpus

        chosen = choose()
    except n2v.DeviceError as error:
        problems.append(str(error))
    else:
        print("Environment: " + ", ".join(f"{name}={os.environ[name]}" for name in _VARIABLES if name in os.environ))
        in_use = f"{chosen.label} (profile {chosen.profile}), because {chosen.reason}"
        for device in {device.label: device for device in (cpu(), *gpus(), chosen)}.values():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                results = {name.upper(): _measure(device, name) for name in ("2d", "3d")}
            if problem := next((problem for problem, _ in results.values() if problem), None):
                problems.append(f"self-test on {device.label} failed: {problem}")
                in_use = f"the CPU, because {problems[-1]}" if device.label == chosen.label else in_use
            else:
                rates = ", ".join(f"{name} {rate:.0f}" for name, (_, rate) in results.items())
                print(f"Self-test on {device.label}: passed. Training steps per second: {rates}")
        print(f"Device in use: {in_use}")
    for problem in problems:
        print(f"Problem: {problem}")
    return 1 if problems else 0
