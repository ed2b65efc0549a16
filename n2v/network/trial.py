"""Trying a GPU in a child process first, since Metal, and at times CUDA, reports a fault by aborting."""

from __future__ import annotations

import hashlib
import os
import pickle
import platform
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from n2v import __version__
from n2v.errors import FileError
from n2v.files import atomic
from n2v.model.graph import Graph
from n2v.network.device import Device
from n2v.network.environment import installed
from n2v.network.objective import Objective

_PACKAGES = ("tensorflow", "tensorflow-metal", "keras", "nvidia-cudnn-cu12")
_CHILD = """
import pickle, sys
sys.path[:] = sys.argv[1:]
from n2v.network import device, selftest
device.gpus()  # lets the GPU's memory grow as needed
selftest.self_test(*pickle.load(sys.stdin.buffer))
"""
_MOST_SECONDS = 300  # generous, for an installation on a network drive and XLA's compilation
_CRASHES = ("SIGABRT", "SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP")  # any other signal comes from outside
_RETRY = "'n2v doctor' has it tried again"


def crash_of(device: Device, graph: Graph, objective: Objective | None) -> str | None:
    """How the self-test ends a process that runs it, or None if it does not. That is remembered for these versions."""
    path = _folder() / _name(device, graph, objective)
    with suppress(OSError):
        return path.read_text(encoding="utf-8") or None
    job = pickle.dumps((replace(device), replace(graph), objective))  # without what the two have cached
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD, *map(str, sys.path)],
            input=job,
            capture_output=True,
            timeout=_MOST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return _remember(path, f"its self-test did not end within {_MOST_SECONDS} s ({_RETRY})")
    except OSError as error:
        return f"its self-test could not be started ({error})"
    if child.returncode == 0:
        return _remember(path, None)
    crashes = {-known: known.name for known in signal.Signals if known.name in _CRASHES}
    if child.returncode in crashes:
        return _remember(path, f"its self-test crashed with {crashes[child.returncode]} ({_RETRY})")
    last_words = child.stderr.decode(errors="replace").strip().splitlines()[-1:]
    return f"its self-test ended with status {child.returncode} ({''.join(last_words)})"


def forget_trials() -> None:
    """Have every GPU tried anew."""
    with suppress(OSError):
        for path in _folder().iterdir():
            path.unlink()


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "n2v", "self-tests")


def _name(device: Device, graph: Graph, objective: Objective | None) -> str:
    """A digest of what decides which kernels run. The objective's numbers do not, and differ for every image."""
    versions = (__version__, platform.platform(), *map(installed, _PACKAGES))
    training = objective and (
        objective.loss,
        objective.optimizer,
        objective.twins is not None,
        device.speedups(objective.mixed_precision),
    )
    facts = (versions, device.profile, device.label, graph, training)
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _remember(path: Path, problem: str | None) -> str | None:
    with suppress(FileError), atomic(path) as partial:  # where nothing can be written, each run has its own trial
        partial.write_text(problem or "", encoding="utf-8")
    return problem
