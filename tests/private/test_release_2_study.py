"""A study that release 2 left midway goes on. See ../data/release_2/README.md."""

import json
import shutil
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, DATA, assert_same, need

import n2v

need("flwr", "opendp", "dp_accounting")

RELEASE = DATA / "release_2"


def edit(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


@pytest.fixture
def study(cli):
    """A copy of the server's folder and the site's, on a port that is free. Runs both, and gives the site's end."""
    for folder in ("study", "site"):
        shutil.copytree(RELEASE / folder, folder)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    for path in ("study/study.json", "site/a.ticket"):
        edit(path, lambda content: content["address"].update(port=port))

    def run():
        serve = [*COMMAND, "federate", "serve", "study", "-o", "shared.n2v", "--wait", "100"]
        with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
            try:
                status, _, said = cli("federate", "join", "site/a.ticket", "site/images.tif")
                return status, said, server.communicate(timeout=100)[1]
            finally:
                server.kill()

    return run


def test_the_study_goes_on_with_its_ticket_ledger_and_weights(study):
    status, said, server_said = study()
    assert (status, "Resuming after round 2" in server_said) == (0, True), said + server_said
    assert [f"Round {number} of 3" in said for number in (1, 2, 3)] == [False, False, True]
    model = n2v.load("shared.n2v")
    assert (model.privacy["steps"], model.privacy["unit"], 4.9 < model.privacy["epsilon"] <= 5) == (3, "image", True)

    # The ledger's two rounds still count: with the third, nothing is left for a server that asks for that one again.
    shutil.copy(RELEASE / "study/state.json", "study")
    Path("shared.n2v").unlink()
    status, said, _ = study()
    assert (status != 0, "is used up" in said) == (True, True), said


def test_the_stored_state_holds_the_model_so_far(study):
    edit("study/state.json", lambda state: state["terms"].update(rounds=2))  # so that the server has only to write it
    study()
    reference = np.load(RELEASE / "study.npz")
    assert_same(n2v.load("shared.n2v").predict(reference["input"], smooth=True, progress=False), reference["output"])
