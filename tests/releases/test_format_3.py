"""Files of format 3 keep opening. See data/format_3/README.md."""

import pytest
from release_support import Release

import n2v

STORED = Release("format_3")


@pytest.mark.parametrize("name", STORED.facts)
def test_models_open_whole_and_predict_the_same_also_after_saving(name, tmp_path):
    STORED.assert_model_opens(name, tmp_path)


def test_an_interrupted_run_ends_where_it_did(tmp_path):
    config = n2v.Config(width=4, depth=1, starting_weights=False)
    STORED.assert_run_resumes("auto", tmp_path, steps=30, seed=0, config=config)
