"""What was written against release 1, or stored with it, keeps working. See data/release_1/README.md."""

import dataclasses
import inspect
import json
import os
import pickle
import pkgutil
import shutil
import sys

import numpy as np
import pytest
import typer.main
from support import DATA, assert_same, ignoring, need, noisy, python

import n2v
from n2v.cli.commands import app

RELEASE = DATA / "release_1"
FACTS = json.loads((RELEASE / "models/facts.json").read_text())
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
RUN = {"steps": 120, "seed": 0, "config": n2v.Config(width=4, depth=1), "progress": False}
SOURCE_TIME = 1_700_000_000  # when results/noisy.tif was last changed, which git does not keep

# The inputs are small crops with one saturated pixel, so they may be called unlike the training images.
crops = ignoring("far from the training data", "it was constant")


def assert_predicts_as_released(model, name):
    reference = np.load(RELEASE / f"models/{name}.npz")
    image, axes = reference["input"], str(reference["axes"])
    assert_same(model.predict(image, axes=axes), reference["output"])
    assert_same(model.predict(image, axes=axes, tta=True), reference["tta"])


@crops
@pytest.mark.parametrize("name", FACTS)
def test_models_open_whole_and_predict_the_same_also_after_saving(name, tmp_path):
    n2v.load(RELEASE / f"models/{name}.n2v").save(tmp_path / "saved.n2v")
    facts = FACTS[name]
    for path in (RELEASE / f"models/{name}.n2v", tmp_path / "saved.n2v"):
        model = n2v.load(path)
        for attribute in ("axes", "channels", "method", "footprint_names", "history"):
            assert getattr(model, attribute) == facts[attribute]
        assert json.loads(json.dumps(dataclasses.asdict(model.config))).items() >= facts["config"].items()
        assert {key: list(array.shape) for key, array in model.weights.items()} == facts["weights"]
        assert_predicts_as_released(model, name)


@crops
@pytest.mark.parametrize("method", ["auto", "n2v"])
def test_an_interrupted_run_ends_where_release_1_took_it(method, tmp_path):
    checkpoint = shutil.copy(RELEASE / f"checkpoints/{method}.n2v", tmp_path)
    reference = np.load(RELEASE / f"checkpoints/{method}.npz")
    image = reference["input"]
    assert_same(n2v.load(checkpoint).predict(image[:40, :40]), reference["interrupted"])
    for others in (image + 1, [image, image]):
        with pytest.raises(n2v.InputError, match="other images"):
            n2v.train(others, method=method, checkpoint=checkpoint, resume=True, **RUN)
    model = n2v.train(image, method=method, checkpoint=checkpoint, resume=True, **RUN)
    assert model.history[-1]["step"] == 120
    # CPUs round differently, so the measure is how far the last 30 steps moved the prediction.
    moved = np.std(reference["finished"] - reference["interrupted"])
    assert np.std(model.predict(image[:40, :40]) - reference["finished"]) < 0.05 * moved


def test_a_keras_file_with_our_batch_norm_opens():
    code = """
import sys, numpy, n2v
n2v.BatchNorm
import keras
reference = numpy.load(sys.argv[2])
print(numpy.abs(keras.saving.load_model(sys.argv[1])(reference["input"]) - reference["output"]).max())
"""
    assert float(python(code, RELEASE / "batch_norm.keras", RELEASE / "batch_norm.npz")) < 1e-5


def unpickled(name):
    return pickle.loads((RELEASE / f"pickles/{name}.pickle").read_bytes())


@crops
def test_a_pickled_model_predicts_the_same():
    model = unpickled("denoiser")
    assert model.history == FACTS["wide_footprint"]["history"]
    assert_predicts_as_released(model, "wide_footprint")


def test_a_pickled_error_opens():
    need("tblib")  # Dask was loaded when it was made, and has errors pickled through this library
    assert repr(unpickled("error")) == "InputError('why')"


def test_the_other_pickles_open(tmp_path):
    assert unpickled("config") == n2v.Config(width=4, patch=(32, 32), time_context=0)  # as it was then
    assert unpickled("progress") == n2v.Progress(stage="train", step=3)
    assert "footprint: none" in str(unpickled("inspection"))
    unpickled("check").save_report(tmp_path / "report.html")
    image = unpickled("image")
    assert (image.name, image.metadata["mine"]) == ("a", 1)
    n2v.write(tmp_path / "a.tif", image)
    assert n2v.read(tmp_path / "a.tif").scale == pytest.approx({"X": 0.5, "Y": 0.5})


@pytest.mark.parametrize("name", ["denoised.tif", "denoised.ome.tif"])
def test_results_open_with_their_record_and_count_as_finished(name, cli):
    shutil.copytree(RELEASE / "results", ".", dirs_exist_ok=True)
    os.utime("noisy.tif", (SOURCE_TIME, SOURCE_TIME))
    result = n2v.read(name)
    assert (result.axes, result.scale) == ("TYX", pytest.approx({"T": 2, "Y": 0.5, "X": 0.5}))
    assert result.metadata["n2v"]["steps"] == 60
    status, _, err = cli("predict", RELEASE / "models/2d.n2v", "noisy.tif", "-o", name, "--resume")
    assert (status, "Skipping 1 finished" in err) == (0, True)


def assert_accepts(function, released):
    """Every call that fitted the ``released`` parameters fits ``function``, and means the same."""
    parameters = {name: p for name, p in inspect.signature(function).parameters.items() if name != "self"}
    named = [old for old in released if not old["kind"].startswith("VAR")]
    for position, old in enumerate(named):
        new = parameters.pop(old["name"])
        assert new.kind.name == old["kind"]
        if old["kind"] != "KEYWORD_ONLY":
            assert [name for name in inspect.signature(function).parameters if name != "self"][position] == new.name
        if "default" in old:
            assert new.default is not new.empty
            assert old["default"] in ("...", repr(new.default))  # "..." stands for an object
    assert all(new.default is not new.empty or new.kind.name.startswith("VAR") for new in parameters.values())


@pytest.mark.parametrize("path", INTERFACE["names"])
def test_public_names_keep_their_place_and_parameters(path):
    found, released = pkgutil.resolve_name(path), INTERFACE["names"][path]
    if "module" in released:
        assert found.__name__ in n2v.__all__
        assert found is pkgutil.resolve_name(f"{released['module']}:{found.__name__}")
    if "parameters" in released:
        assert_accepts(found, released["parameters"])
    if "fields" in released:
        assert set(released["fields"]) <= {field.name for field in dataclasses.fields(found)}
    if "bases" in released:
        assert set(released["bases"]) <= {base.__name__ for base in found.__mro__}


@pytest.mark.parametrize("name", INTERFACE["commands"])
def test_commands_keep_their_flags(name):
    parameters, released = typer.main.get_command(app).commands[name].params, INTERFACE["commands"][name]
    assert set(released["flags"]) <= {flag for parameter in parameters for flag in parameter.opts}
    assert sum(parameter.param_type_name == "argument" for parameter in parameters) == released["arguments"]


@pytest.mark.parametrize("name", INTERFACE["scripts"])
def test_the_old_scripts_keep_their_flags(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit):
        pkgutil.resolve_name(f"n2v.models.scripts:{name}")()
    assert set(INTERFACE["scripts"][name]) <= set(capsys.readouterr().out.split())


def test_json_keeps_its_fields(cli):
    for name, image in zip(("noisy.tif", "clean.tif"), noisy((64, 64)), strict=True):
        n2v.write(name, image)
    printed = {
        "inspect": json.loads(cli("inspect", "noisy.tif", "--json")[1]),
        "check": json.loads(cli("check", "noisy.tif", "clean.tif", "--json")[1]),
    }
    for place, fields in INTERFACE["json"].items():
        command, _, entry = place.partition(".")
        assert set(fields) <= set(printed[command][entry][0] if entry else printed[command])
