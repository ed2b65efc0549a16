"""The checks that every frozen release gets."""

import dataclasses
import functools
import inspect
import json
import os
import pkgutil
import re
import shutil

import numpy as np
import pytest
import typer.main
from support import DATA, assert_same, noisy

import n2v
from n2v.cli.commands import app
from n2v.model.model import SIMULATED_NOISE

SOURCE_TIME = 1_700_000_000  # when results/noisy.tif was last changed, which git does not keep


class Release:
    """A folder in data/, whose README says what it holds."""

    def __init__(self, name):
        self.folder = DATA / name
        self.facts = json.loads((self.folder / "models/facts.json").read_text())

    @functools.cached_property
    def interface(self):
        return json.loads((self.folder / "interface.json").read_text())

    def assert_predicts_as_released(self, model, name):
        reference = np.load(self.folder / f"models/{name}.npz")
        image, axes = reference["input"], str(reference["axes"])
        assert_same(model.predict(image, axes=axes, smooth=True), reference["output"])
        assert_same(model.predict(image, axes=axes, smooth=True, tta=True), reference["tta"])

    def assert_model_opens(self, name, tmp_path):
        stored = self.folder / f"models/{name}.n2v"
        n2v.load(stored).save(tmp_path / "saved.n2v")
        facts = self.facts[name]
        for path in (stored, tmp_path / "saved.n2v"):
            model = n2v.load(path)
            for attribute in facts.keys() - {"config", "weights"}:
                assert getattr(model, attribute) == facts[attribute]
            settings = {name: value for name, value in facts["config"].items() if name != "simulate_noise"}
            assert json.loads(json.dumps(dataclasses.asdict(model.config))).items() >= settings.items()
            assert (SIMULATED_NOISE in model._model.recipe) == facts["config"].get("simulate_noise", False)
            assert {key: list(array.shape) for key, array in model.weights.items()} == facts["weights"]
            self.assert_predicts_as_released(model, name)

    def assert_run_resumes(self, method, tmp_path, **settings):
        checkpoint = shutil.copy(self.folder / f"checkpoints/{method}.n2v", tmp_path)
        resume = functools.partial(
            n2v.train, method=method, checkpoint=checkpoint, resume=True, progress=False, **settings
        )
        reference = np.load(self.folder / f"checkpoints/{method}.npz")
        image = reference["input"]
        assert_same(n2v.load(checkpoint).predict(image[:40, :40], smooth=True), reference["interrupted"])
        for others in (image + 1, [image, image]):
            with pytest.raises(n2v.InputError, match="other images"):
                resume(others)
        model = resume(image)
        assert model.history[-1]["step"] == settings["steps"]
        # CPUs round differently, so the measure is how far the remaining steps moved the prediction.
        moved = np.std(reference["finished"] - reference["interrupted"])
        assert np.std(model.predict(image[:40, :40], smooth=True) - reference["finished"]) < 0.05 * moved

    def assert_result_opens_and_is_redone(self, name, cli, steps):
        shutil.copytree(self.folder / "results", ".", dirs_exist_ok=True)
        os.utime("noisy.tif", (SOURCE_TIME, SOURCE_TIME))
        result = n2v.read(name)
        assert (result.axes, result.scale) == ("TYX", pytest.approx({"T": 2, "Y": 0.5, "X": 0.5}))
        assert result.metadata["n2v"]["steps"] == steps
        released = np.array(result)

        resume = ("noisy.tif", "-o", name, "--resume", "--smooth")
        for other_job in (("models/2d.n2v", "--tta"), ("models/wide_footprint.n2v",)):
            status, _, err = cli("predict", self.folder / other_job[0], *resume, *other_job[1:])
            assert (status != 0, "was not made from this input" in err) == (True, True)
        assert n2v.read(name).metadata["n2v"]["version"] == "1.0.0"  # as releases 1 and 2 both called themselves
        n2v.load(self.folder / "models/2d.n2v").save("saved_again.n2v")
        for model, is_skipped in (("saved_again.n2v", False), (self.folder / "models/2d.n2v", True)):
            status, _, err = cli("predict", model, *resume)
            assert (status, "Skipping 1 finished" in err) == (0, is_skipped)
            assert n2v.read(name).metadata["n2v"]["version"] == n2v.__version__
        assert_same(np.asarray(n2v.read(name)), released)

    def assert_name_is_kept(self, path):
        found, released = pkgutil.resolve_name(path), self.interface["names"][path]
        if top_level := re.fullmatch(r"n2v:([A-Za-z]\w*)", path):
            assert top_level[1] in n2v.__all__
        if "parameters" in released:
            assert_accepts(found, released["parameters"])
        if "fields" in released:
            assert set(released["fields"]) <= {field.name for field in dataclasses.fields(found)}
        if "bases" in released:
            assert set(released["bases"]) <= {base.__name__ for base in found.__mro__}

    def assert_command_is_kept(self, name):
        command = typer.main.get_command(app)
        for word in name.split():
            command = command.commands[word]
        released = self.interface["commands"][name]
        assert set(released["flags"]) <= {flag for parameter in command.params for flag in parameter.opts}
        assert sum(parameter.param_type_name == "argument" for parameter in command.params) == released["arguments"]

    def assert_json_is_kept(self, cli):
        for folder, image in zip(("noisy", "clean"), noisy((64, 64)), strict=True):
            n2v.write(f"{folder}/a.tif", image)
        printed = {
            "inspect": json.loads(cli("inspect", "noisy/a.tif", "--json")[1]),
            "check": json.loads(cli("check", "noisy/a.tif", "clean/a.tif", "--json")[1]),
            "inspect_folder": json.loads(cli("inspect", "noisy", "--json")[1])[0],
            "check_folder": json.loads(cli("check", "noisy", "clean", "--json")[1])[0],
        }
        for place, fields in self.interface["json"].items():
            command, _, entry = place.partition(".")
            assert set(fields) <= set(printed[command][entry][0] if entry else printed[command])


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
