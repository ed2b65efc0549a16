"""The plugin. The viewer's tests run in a process of their own, because TensorFlow must never share one with napari."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import need, unavailable


@pytest.mark.timeout(900)
def test_a_real_viewer():
    need("importlib", "napari", "pytestqt", "pylibCZIrw")
    screen = []
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        if not shutil.which("xvfb-run"):
            unavailable("there is no screen, and no xvfb-run")
        screen = ["xvfb-run", "-a", "-s", "-screen 0 1366x768x24"]
    folder = Path(__file__).parent / "viewer"
    command = [
        *screen,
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
