"""No ordinary job reaches for the network."""

import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from support import need, python, unavailable

WATCH_THE_IMPORT = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watch())
"""

JOBS = """
import dask.array
import n2v
from n2v.cli import main

COMMANDS = [
    "denoise a.tif -o b.tif --steps 1 --set width=4 --set depth=1 --save-model m.n2v",
    "predict m.n2v a.tif -o c.zarr",
    "inspect a.tif --report noise.html",
    "check a.tif c.zarr --model m.n2v --report check.html",
    "export m.n2v -o m.onnx",
    "export m.n2v -o m.bioimageio.zip",
]

if __name__ == "__main__":
    pixels = n2v.sample()[:64, :64]
    n2v.write("a.tif", pixels)
    for command in COMMANDS:
        assert main(command.split()) == 0, command
    for scheduler in ("threads", "processes"):
        n2v.load("m.n2v").predict(dask.array.from_array(pixels)).compute(scheduler=scheduler, num_workers=1)
"""


@pytest.mark.parametrize("job", ["import n2v; n2v.denoise(n2v.sample(), time=0)", "import n2v.prediction.predictor"])
def test_telemetry_is_off_before_onnxruntime_is_imported(job):
    assert python(WATCH_THE_IMPORT + job + "; import onnxruntime", ORT_DISABLE_TELEMETRY="0") == "1\n"


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """The folder in which all ordinary jobs ran, with their calls to the system's network in ``calls.txt``."""
    need("zarr", "dask", "bioimageio.spec")
    if not shutil.which("strace") or subprocess.run(["strace", "true"], capture_output=True).returncode:
        unavailable("strace is not installed, or may not trace here")
    folder = tmp_path_factory.mktemp("offline")
    (folder / "jobs.py").write_text(JOBS)
    command = ["strace", "-f", "--seccomp-bpf", "-e", "trace=network", "-o", "calls.txt", sys.executable, "jobs.py"]
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return folder


def test_no_ordinary_job_opens_a_network_socket(traced):
    calls = (traced / "calls.txt").read_text().splitlines()
    assert any("socketpair(AF_UNIX" in call for call in calls)  # Zarr's event loop wakes itself so: the trace works
    assert [call for call in calls if re.search(r"\bsocket\((?!AF_UNIX)|\bconnect\(", call)] == []


@pytest.mark.parametrize("name", ["noise.html", "check.html"])
def test_a_report_loads_nothing(traced, name):
    text = (traced / name).read_text(encoding="utf-8")
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(text)
    assert {tag for tag, _ in tags}.isdisjoint({"script", "link", "iframe", "object", "embed", "base"})
    targets = [attributes[key] for _, attributes in tags for key in ("src", "srcset", "href") if key in attributes]
    assert {target.partition(",")[0] for target in targets} == {"data:image/png;base64"}
    assert not re.search(r"url\(|@import|https?://", text)


@pytest.mark.thorough
def test_urllib3_still_tries_ipv6_for_the_users_own_requests():
    code = "import n2v.network.backend, socket, urllib3; print(urllib3.util.connection.HAS_IPV6 == socket.has_ipv6)"
    assert python(code) == "True\n"
