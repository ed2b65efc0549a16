"""What is installed, what must be settled before TensorFlow is imported, and why it sees no GPU."""

from __future__ import annotations

import atexit
import functools
import gc
import os
import platform
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, metadata
from typing import Any

from n2v.cores import THREADS, allowed_cores
from n2v.errors import DeviceError

_NEWEST_KNOWN_METAL = (1, 2)
_TENSORFLOW_FOR_METAL = ("2.18.", "2.19.")  # the releases whose symbols it links against
_ERRORS_ONLY = "3"  # TensorFlow's quietest log level

_OPTIONAL_FOR_KERAS = ("matplotlib", "scipy.signal")  # for its galleries and sounds: a quarter of its import's time
_left_out: set[str] = set()

_DRIVER_FILES = ("/proc/driver/nvidia", "/usr/lib/wsl/lib/libcuda.so.1")  # on Linux, and in WSL2
_START_UP = "import tensorflow; tensorflow.config.list_physical_devices()"
_VERBOSE = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}  # only then is a missing library named
_START_UP_SECONDS = 120  # generous, for an installation on a network drive
_COMPLAINT = re.compile(
    r"\] ((?:Could not load dynamic library|Cannot dlopen|failed call to cuInit|Ignoring visible gpu"
    r"|kernel version .* does not match|cudaGetDevice).*)",
    re.IGNORECASE,
)
_MESSAGE_LENGTH = 300


def installed(package: str) -> str | None:
    """A package's version, or None."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def metal_problem() -> str | None:
    """Why the installed TensorFlow and tensorflow-metal cannot load together, if they cannot."""
    metal = installed("tensorflow-metal")
    tensorflow = installed("tensorflow") or installed("tensorflow-macos")
    if metal is None or tensorflow is None:
        return None
    release = tuple(map(int, metal.split(".")[:2]))
    if release > _NEWEST_KNOWN_METAL:
        return None
    if release == _NEWEST_KNOWN_METAL and tensorflow.startswith(_TENSORFLOW_FOR_METAL):
        return None
    return (
        f"tensorflow-metal {metal} cannot load with TensorFlow {tensorflow}. Install a pair that can: "
        "pip install 'tensorflow>=2.18,<2.20' tensorflow-metal==1.2.0. "
        "Or, to use the CPU: pip uninstall tensorflow-metal"
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """TensorFlow's C++ start-up notes ignore its own log level, and look like errors."""
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] != _ERRORS_ONLY or sys.__stderr__ is None:
        yield
        return
    sys.__stderr__.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)


def _import_urllib3() -> None:
    """TensorFlow imports it, and it would then open a socket to try IPv6. An ordinary job opens none."""
    if "urllib3" in sys.modules:
        return
    has_ipv6, socket.has_ipv6 = socket.has_ipv6, False
    try:
        # For the user's own requests, it then tries each address of a host, as Python does.
        import_module("urllib3.util.connection").HAS_IPV6 = has_ipv6  # type: ignore[attr-defined]
    finally:
        socket.has_ipv6 = has_ipv6


def claim_process() -> None:
    """Say that only n2v runs in this process, so that it may start and end sooner at nobody else's cost."""
    _left_out.update(_OPTIONAL_FOR_KERAS)
    atexit.register(gc.freeze)  # or Python would take a second to collect TensorFlow's objects


@contextmanager
def _hurried() -> Iterator[None]:
    """Collect no garbage, since an import makes little. What is left out seems not to be installed."""
    absent = _left_out - set(sys.modules)
    was_collecting = gc.isenabled()
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]
        if was_collecting:
            gc.enable()


@functools.cache
def load() -> tuple[Any, Any]:
    """Import and return TensorFlow and Keras."""
    if "tensorflow" not in sys.modules:
        if problem := metal_problem():
            raise DeviceError(problem)
        if platform.machine().lower() in ("x86_64", "amd64"):
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        if allowed_cores() < (os.cpu_count() or 1):  # TensorFlow knows nothing of quotas and of cluster jobs
            os.environ.setdefault(THREADS, str(allowed_cores()))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", _ERRORS_ONLY)
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    try:
        _import_urllib3()
        with _quiet(), _hurried():
            import keras
            import tensorflow

            tensorflow.config.list_physical_devices()
    except Exception as error:
        raise DeviceError(f"TensorFlow cannot be loaded ({error}). 'n2v doctor' lists what is installed") from error
    if keras.backend.backend() != "tensorflow":
        raise DeviceError(f"Keras is set to {keras.backend.backend()}; n2v needs KERAS_BACKEND=tensorflow")
    # TensorFlow takes the first trace of several models for the retracing of one, and warns at length.
    tensorflow.get_logger().addFilter(
        lambda record: not re.search(r"(Network|Learner)\..*retracing", record.getMessage())
    )
    return tensorflow, keras


def has_nvidia_driver() -> bool:
    """Whether NVIDIA's driver is there."""
    return any(map(os.path.exists, _DRIVER_FILES))


def has_cuda_libraries() -> bool:
    """Whether CUDA's libraries were installed as Python packages."""
    return installed("nvidia-cudnn-cu12") is not None


@functools.cache
def cuda_load_errors() -> tuple[str, ...]:
    """What TensorFlow says when CUDA does not load.

    Its log level is fixed at import, and is quiet in this process. So another one is asked, which takes seconds.
    """
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _START_UP],
            env=os.environ | _VERBOSE,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_START_UP_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ()
    return tuple(dict.fromkeys(line[:_MESSAGE_LENGTH] for line in _COMPLAINT.findall(done.stderr)))


def _gpus_are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def may_have_gpu() -> bool:
    """Whether TensorFlow could find one, as far as can be told without loading it."""
    return installed("tensorflow-metal") is not None or (has_nvidia_driver() and not _gpus_are_hidden())


def cuda_fails_to_load() -> bool:
    """Whether TensorFlow complains, although all that an NVIDIA GPU needs seems to be there."""
    return has_nvidia_driver() and has_cuda_libraries() and not _gpus_are_hidden() and bool(cuda_load_errors())


def why_no_gpu() -> str:
    """Why TensorFlow sees none, as a clause."""
    if (platform.system(), platform.machine()) == ("Darwin", "arm64") and not installed("tensorflow-metal"):
        return "tensorflow-metal is not installed; it needs Python 3.12 or older"
    if platform.system() == "Windows":
        return "TensorFlow has no GPU support on Windows, outside WSL2"
    if _gpus_are_hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    if cuda_fails_to_load():
        return f"the NVIDIA GPU cannot be used, since CUDA does not load ({'; '.join(cuda_load_errors())})"
    if has_nvidia_driver() and not has_cuda_libraries():
        return "an NVIDIA driver is there, but not CUDA's libraries: pip install 'tensorflow[and-cuda]'"
    return "no GPU was found"
