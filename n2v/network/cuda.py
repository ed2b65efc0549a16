"""Why TensorFlow does not see an NVIDIA GPU."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys

from n2v.network.environment import installed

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


def has_driver() -> bool:
    """Whether NVIDIA's driver is there."""
    return any(map(os.path.exists, _DRIVER_FILES))


def has_libraries() -> bool:
    """Whether CUDA's libraries were installed as Python packages."""
    return installed("nvidia-cudnn-cu12") is not None


@functools.cache
def load_errors() -> tuple[str, ...]:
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
