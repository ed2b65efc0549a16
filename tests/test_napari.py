"""The plugin. The viewer's tests run in a process of their own, because TensorFlow must never share one with napari."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import need, unavailable


def watching_sockets(log):
    """The start of a command that logs each socket of a process and its children. Empty where strace cannot run."""
    watch = ["strace", "-f", "--seccomp-bpf", "-e", "trace=socket", "-o", log]
    return watch if shutil.which("strace") and subprocess.run([*watch, "true"]).returncode == 0 else []


@pytest.mark.timeout(900)
def test_a_real_viewer(tmp_path):
    need("importlib", "napari", "pytestqt", "pylibCZIrw")
    screen = []
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        if not shutil.which("xvfb-run"):
            unavailable("there is no screen, and no xvfb-run")
        screen = ["xvfb-run", "-a", "-s", "-screen 0 1366x768x24"]
    folder = Path(__file__).parent / "viewer"
    watch = watching_sockets(log := tmp_path / "sockets")
    command = [
        *screen,
        *watch,
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--confcutdir",
        folder,
        *sorted(folder.glob("drive_*.py")),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    if watch:
        assert [line for line in log.read_text().splitlines() if "AF_INET" in line] == []
