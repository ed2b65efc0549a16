import io
import json
import pickle
import zipfile
from contextlib import suppress
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, assert_same, noisy

import n2v
from n2v.model import checkpoint
from n2v.model.architecture import Architecture
from n2v.model.file import schema
from n2v.model.file.migrations import MIGRATIONS
from n2v.model.model import HistoryEntry
from n2v.noise.record import Noise


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["model.json"])
    change(document, members)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {**members, "model.json": json.dumps(document)}.items():
            archive.writestr(name, content)
    return target


def test_a_saved_model_is_the_same_model(model, model_file):
    loaded, image = n2v.load(model_file), noisy((40, 40))[0]
    assert np.array_equal(loaded.predict(image), model.predict(image))
    assert (loaded.history, loaded.config, loaded._model.noise) == (model.history, model.config, model._model.noise)


def test_format_version_1_still_opens():
    model, reference = n2v.load(DATA / "format_1/model.n2v"), np.load(DATA / "format_1/reference.npz")
    assert_same(model.predict(reference["input"], axes="CZYX"), reference["output"])
    assert (model.history[-1]["step"], model.config.width, model.footprints[0].shape) == (20, 4, (1, 3, 3))


@pytest.mark.parametrize(
    ("stored", "internal"),
    [
        (schema.Network, Architecture),
        (schema.Noise, Noise),
        (schema.HistoryEntry, HistoryEntry),
        (schema.RunIdentity, checkpoint.RunIdentity),
        (schema.Position, checkpoint.Position),
        (schema.Schedule, checkpoint.ScheduleState),
    ],
)
def test_no_field_is_lost_on_the_way_to_the_file(stored, internal):
    only_in_exports = {"stands_alone"}
    assert set(stored.model_fields) == {field.name for field in fields(internal)} - only_in_exports


def test_every_earlier_format_has_a_migration():
    assert list(MIGRATIONS) == list(range(1, schema.FORMAT_VERSION))


def test_a_pickle_names_no_private_class(model):
    content = pickle.dumps(model)
    assert b"n2v.model" not in content
    assert pickle.loads(content)._model.fingerprint == model._model.fingerprint


def test_the_folder_for_logs_stays_out_of_model_files(model_file, tmp_path):
    config = n2v.Config(width=4, tensorboard=tmp_path / "secret")
    n2v.train(noisy((32, 32))[0], steps=1, config=config, progress=False).save(tmp_path / "m.n2v")
    assert b"secret" not in (tmp_path / "m.n2v").read_bytes()
    rewritten(model_file, tmp_path / "m.n2v", lambda document, _: document["chosen_settings"].update(tensorboard="x"))
    assert n2v.load(tmp_path / "m.n2v")._model.chosen.tensorboard is None


def test_a_failed_save_keeps_the_old_file(model, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    (tmp_path / "m.n2v").write_bytes(b"old")
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(n2v.FileError, match=r"m\.n2v.*No space"):
        model.save(tmp_path / "m.n2v")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def stored(array):
    np.save(buffer := io.BytesIO(), array, allow_pickle=True)
    return buffer.getvalue()


BIAS = "weights/net0_out.bias.npy"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document, _: document.update(format_version=99), "newer n2v"),
        (lambda document, _: document["network"].update(middle=[10**9]), "shape"),
        (lambda document, _: document["preprocessing"][0]["values"].update(stds=[float("nan")]), "normalisation"),
        (lambda document, _: document["noise"][0].update(sigmas=[]), "noise"),
        (lambda document, _: document["history"][0].update(loss="<b>"), "history"),
        (lambda document, _: document.update(format_version=99, network="changed beyond recognition"), "newer n2v"),
        (lambda document, _: document.update(format_version="2"), "not a format version"),
        (lambda document, _: document.update(colour="red"), "colour"),
        (lambda document, _: document["network"].update(kernel=[4, 4]), "kernel.*odd"),
        (lambda document, _: document["preprocessing"][0].update(kind="gamma"), "'gamma' is unknown"),
        (lambda document, _: document["used_settings"].update(depth="deep"), "depth"),
        (lambda _, members: members.pop(BIAS), "net0_out"),
        (lambda _, members: members.update({BIAS: stored(np.float32([np.nan, 0]))}), "NaN"),
        (lambda _, members: members.update({BIAS: stored(np.array([print], object))}), "float32"),
        (lambda _, members: members.update({BIAS: bytes(10**8)}), "unpacks to"),
    ],
)
def test_bad_models_are_refused_with_the_reason(model_file, tmp_path, change, message):
    with pytest.raises(n2v.ModelError, match=rf"m\.n2v.*{message}"):
        n2v.load(rewritten(model_file, tmp_path / "m.n2v", change))


@given(st.lists(st.tuples(st.integers(-3000, 12000), st.integers(0, 255)), min_size=1, max_size=4), st.booleans())
def test_damaged_models_give_only_our_errors(model, model_file, tmp_path_factory, changes, truncate):
    content = bytearray(model_file.read_bytes())
    for place, value in changes:
        content[place] = value
    path = tmp_path_factory.mktemp("damaged") / "m.n2v"
    path.write_bytes(content[: changes[0][0]] if truncate else content)
    with suppress(n2v.N2VError):
        assert n2v.load(path)._model.fingerprint == model._model.fingerprint


def test_a_models_fingerprint_stays_the_same():
    """Results record it, and a resumed batch knows them by it."""
    assert n2v.load(DATA / "release_1/models/wide_footprint.n2v")._model.fingerprint == "fbdef26614ad4580"
