"""What was written against release 2, or stored with it, keeps working. See data/release_2/README.md."""

import numpy as np
import pytest
from release_support import Release
from support import assert_same, need

import n2v

RELEASE = Release("release_2")
RESULTS = ["denoised.tif", "denoised.ome.tif", "denoised.ome.zarr"]


@pytest.fixture(params=RESULTS)
def result_name(request):
    if request.param.endswith(".zarr"):
        need("zarr")
    return request.param


@pytest.mark.parametrize("name", RELEASE.facts)
def test_models_open_whole_and_predict_the_same_also_after_saving(name, tmp_path):
    RELEASE.assert_model_opens(name, tmp_path)


def test_an_interrupted_run_ends_where_release_2_took_it(tmp_path):
    RELEASE.assert_run_resumes("auto", tmp_path, steps=30, seed=0)


def test_results_open_with_their_record_and_count_as_finished(result_name, cli):
    RELEASE.assert_result_opens(result_name, cli, steps=10)


def test_results_hold_what_their_model_predicts(result_name):
    result = n2v.read(RELEASE.folder / "results" / result_name)
    model = n2v.load(RELEASE.folder / "models/2d.n2v")
    assert_same(np.asarray(result), model.predict(RELEASE.folder / "results/noisy.tif"))
    assert result.metadata["n2v"]["settings"].items() >= {"width": 16, "starting_weights": True, "seed": 0}.items()


@pytest.mark.parametrize("path", RELEASE.interface["names"])
def test_public_names_keep_their_place_and_parameters(path):
    RELEASE.assert_name_is_kept(path)


@pytest.mark.parametrize("name", RELEASE.interface["commands"])
def test_commands_keep_their_flags(name):
    RELEASE.assert_command_is_kept(name)


def test_json_keeps_its_fields(cli):
    RELEASE.assert_json_is_kept(cli)
