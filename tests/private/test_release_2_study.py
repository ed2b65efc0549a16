"""A study or a private run that release 2 left midway goes on. See ../data/release_2/README.md."""

import json
import shutil
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, DATA, assert_same, ignoring, need, noisy

import n2v
from n2v.model.file.archive import read_model, write_model
from n2v.privacy.mechanism import as_vector

need("flwr", "opendp", "dp_accounting")

from n2v.federated.messages import Images, Terms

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


@pytest.mark.parametrize(
    ("name", "rank", "footprint", "declared"),
    [("3d", 3, "none", "none"), ("correlated", 2, "5x5", "auto"), ("wide_footprint", 2, "5x5", "5x5")],
)
def test_other_studies_get_the_network_that_they_had(name, rank, footprint, declared):
    stored = read_model(RELEASE / f"models/{name}.n2v").model
    terms = Terms(rounds=3, least_sites=1, footprint=declared, privacy=None)
    images = Images(rank=rank, channels=1, footprint=footprint)
    model = images.recipe(terms, as_vector(stored.weights, stored.graph)).model
    assert (model.graph, model.steering, model.used.depth) == (stored.graph, None, 2)
    assert set(stored.recipe) <= set(model.recipe)


@ignoring("too few for this epsilon")
@pytest.mark.parametrize(("is_resumed", "steps"), [(False, 8), (True, 4)])
def test_a_private_model_goes_on_with_its_own_network(tmp_path, is_resumed, steps):
    stored = read_model(RELEASE / "models/private.n2v").model
    options = {"model": n2v.load(RELEASE / "models/private.n2v")}
    if is_resumed:  # a private checkpoint is a model that has had a part of its steps
        half = replace(stored.guarantee, runs=(replace(stored.guarantee.runs[0], steps=2),))
        write_model(tmp_path / "c.n2v", replace(stored, guarantee=half))
        options = {"checkpoint": tmp_path / "c.n2v", "resume": True}
    model = n2v.train(noisy((48, 48))[0], steps=4, privacy=n2v.Privacy(epsilon=5), progress=False, **options)
    assert (model._model.graph, model._model.steering, model.privacy["steps"]) == (stored.graph, None, steps)
    moved = as_vector(model.weights, stored.graph) - as_vector(stored.weights, stored.graph)
    assert 0 < np.abs(moved).max() < 0.005
