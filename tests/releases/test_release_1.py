"""What was written against release 1, or stored with it, keeps working. See data/release_1/README.md."""

import pkgutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from release_support import Release
from support import ignoring

import n2v

RELEASE = Release("release_1")

# The inputs are small crops with one saturated pixel, so they may be called unlike the training images.
crops = ignoring("far from the training data", "it was constant")


@crops
@pytest.mark.parametrize("name", RELEASE.facts)
def test_models_open_whole_and_predict_the_same_also_after_saving(name, tmp_path):
    RELEASE.assert_model_opens(name, tmp_path)


@crops
@pytest.mark.parametrize("method", ["auto", "n2v"])
def test_an_interrupted_run_ends_where_release_1_took_it(method, tmp_path, monkeypatch):
    from n2v.training import callbacks

    class Averaging(callbacks.Callback):
        """Release 1's ``auto`` ended with the running average of every eighth step's weights."""

        def resume(self, training, arrays):
            self.average = arrays["average"]

        def after_update(self, training, errors):
            if training.position.step % 8 == 0:
                self.average = {name: (self.average[name] + own) / 2 for name, own in training.weights().items()}

        def after_run(self, training, model):
            return replace(model, weights=self.average)

    usual = callbacks.standard_callbacks
    if method == "auto":
        monkeypatch.setattr(callbacks, "standard_callbacks", lambda *given: [Averaging(), *usual(*given)])
    settings = {"steps": 120, "seed": 0, "config": n2v.Config(width=4, depth=1)}
    RELEASE.assert_run_resumes(method, tmp_path, **settings)


def test_a_keras_file_with_our_batch_norm_opens():
    from n2v.network.backend import keras

    assert n2v.BatchNorm  # naming it registers it with Keras
    reference = np.load(RELEASE.folder / "batch_norm.npz")
    network = keras.saving.load_model(RELEASE.folder / "batch_norm.keras")
    assert np.abs(network(reference["input"]) - reference["output"]).max() < 1e-5


@pytest.mark.parametrize("name", ["denoised.tif", "denoised.ome.tif"])
def test_results_open_with_their_record_and_resuming_redoes_them(name, cli):
    RELEASE.assert_result_opens_and_is_redone(name, cli, steps=60)


@pytest.mark.parametrize("path", sorted(set(RELEASE.interface["names"]) - {"n2v:Config.over"}))  # never documented
def test_public_names_keep_their_place_and_parameters(path):
    RELEASE.assert_name_is_kept(path)


@pytest.mark.parametrize("name", RELEASE.interface["commands"])
def test_commands_keep_their_flags(name):
    RELEASE.assert_command_is_kept(name)


@pytest.mark.parametrize("name", RELEASE.interface["scripts"])
def test_the_old_scripts_keep_their_flags(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit):
        pkgutil.resolve_name(f"n2v.models.scripts:{name}")()
    assert set(RELEASE.interface["scripts"][name]) <= set(capsys.readouterr().out.split())


def test_json_keeps_its_fields(cli):
    RELEASE.assert_json_is_kept(cli)
