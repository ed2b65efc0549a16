"""What was written against release 2, or stored with it, keeps working. See data/release_2/README.md."""

import numpy as np
import pytest
from release_support import Release
from support import need

RELEASE = Release("release_2")


@pytest.mark.parametrize("name", RELEASE.facts)
def test_models_open_whole_and_predict_the_same_also_after_saving(name, tmp_path):
    RELEASE.assert_model_opens(name, tmp_path)


def test_an_interrupted_run_ends_where_release_2_took_it(tmp_path, monkeypatch):
    """With release 2's pixels held out, and half of the change kept, as it always did."""
    monkeypatch.setattr("n2v.training.plan.JUDGED_PIXELS", 0)
    monkeypatch.setattr(
        "n2v.training.weights.HelpfulShare.after_run", lambda rule, _, model: rule._between(model, np.array([0.5]))
    )
    RELEASE.assert_run_resumes("auto", tmp_path, steps=30, seed=0)


@pytest.mark.parametrize("name", ["denoised.tif", "denoised.ome.tif", "denoised.ome.zarr"])
def test_results_open_with_their_record_and_resuming_redoes_them(name, cli):
    if name.endswith(".zarr"):
        need("zarr")
    RELEASE.assert_result_opens_and_is_redone(name, cli, steps=10)


@pytest.mark.parametrize("path", RELEASE.interface["names"])
def test_public_names_keep_their_place_and_parameters(path):
    RELEASE.assert_name_is_kept(path)


@pytest.mark.parametrize("name", RELEASE.interface["commands"])
def test_commands_keep_their_flags(name):
    RELEASE.assert_command_is_kept(name)


def test_json_keeps_its_fields(cli):
    RELEASE.assert_json_is_kept(cli)
