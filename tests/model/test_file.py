import hashlib
import io
import json
import pickle
import zipfile
from contextlib import suppress
from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, assert_same, noisy, untrained

import n2v
from n2v.imaging.movies.context import TimeContext
from n2v.model import checkpoint
from n2v.model.file import schema
from n2v.model.file.archive import MIGRATIONS
from n2v.model.file.migrations import OldNetwork
from n2v.model.graph import Graph, Step
from n2v.model.model import HistoryEntry
from n2v.model.normalisation import Normalisation
from n2v.observing.noise.record import Noise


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
    assert_same(model.predict(reference["input"], axes="CZYX", smooth=True), reference["output"])
    assert (model.history[-1]["step"], model.config.width, model.footprints[0].shape) == (20, 4, (1, 3, 3))


@pytest.mark.parametrize(
    ("stored", "internal"),
    [
        (schema.Graph, Graph),
        (schema.Step, Step),
        (schema.TimeContext, TimeContext),
        (schema.Normalisation, Normalisation),
        (schema.Noise, Noise),
        (schema.HistoryEntry, HistoryEntry),
        (schema.RunIdentity, checkpoint.RunIdentity),
        (schema.Position, checkpoint.Position),
        (schema.Schedule, checkpoint.ScheduleState),
    ],
)
def test_no_field_is_lost_on_the_way_to_the_file(stored, internal):
    assert set(stored.model_fields) == {field.name for field in fields(internal)}


def test_every_earlier_format_has_a_migration():
    assert list(MIGRATIONS) == list(range(1, schema.FORMAT_VERSION))


def test_a_pickle_names_no_private_class(model):
    content = pickle.dumps(model)
    assert b"n2v.model" not in content
    assert pickle.loads(content)._model.fingerprint == model._model.fingerprint


def test_the_folder_for_logs_stays_out_of_model_files(model_file, tmp_path):
    config = n2v.Config(tensorboard=tmp_path / "secret")
    n2v.train(noisy((32, 32))[0], time=0, config=config, progress=False).save(tmp_path / "m.n2v")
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
        (lambda document, _: document["normalisation"].update(stds=[float("nan")]), "normalisation"),
        (lambda document, _: document["noise"][0].update(sigmas=[]), "noise"),
        (lambda document, _: document["history"][0].update(loss="<b>"), "history"),
        (lambda document, _: document.update(format_version=99, graph="changed beyond recognition"), "newer n2v"),
        (lambda document, _: document.update(format_version="2"), "not a format version"),
        (lambda document, _: document.update(colour="red"), "colour"),
        (lambda document, _: document["used_settings"].update(depth="deep"), "depth"),
        (lambda _, members: members.pop(BIAS), "net0_out"),
        (lambda _, members: members.update({BIAS: stored(np.float32([np.nan, 0, 0]))}), "NaN"),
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


def changing(which, **changes):
    """Changes the first step of a kind."""
    return lambda graph: next(step for step in graph["steps"] if step["op"] == which).update(changes)


def appending(*steps):
    """Adds steps after the output, each of which reads the one before."""

    def change(graph):
        for index, (op, copies, channels, sizes) in enumerate(steps):
            step = {"op": op, "name": f"added{index}", "inputs": [graph["output"]] * copies, "channels": channels}
            graph["steps"].append(step | sizes)
            graph["output"] = step["name"]

    return change


FIRST = ("take", 1, 1, {"picks": [0, 1, 1]})
POOL = ("max", 1, 1, {"size": [255, 255], "stride": [255, 255]})
UP = ("up", 1, 1, {"size": [255, 255]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changing("conv", op="exec"), "unknown kind"),
        (changing("conv", name="../x"), "name"),
        (changing("conv", name="input"), "repeats a name"),
        (changing("conv", inputs=["net0_out"]), "no earlier step"),
        (changing("conv", channels=10**9), "shape"),
        (changing("conv", size=[4, 4]), "sizes of its kind"),
        (changing("conv", size=[3, 3, 3]), "sizes of its kind"),
        (changing("conv", role="hidden"), "networks do not fit"),
        (changing("average", stride=[0, 0]), "sizes of its kind"),
        (changing("average", size=[10**6, 1]), "size"),
        (changing("add", inputs=["input"]), "sizes of its kind"),
        (changing("scale", factors=[]), "sizes of its kind"),
        (changing("take", picks=[0, 10**30, 1]), "shape"),
        (changing("up", size=[1, 1]), "shape"),
        (lambda graph: graph.update(steps=[]), "output"),
        (lambda graph: graph.update(output="net0_out"), "output"),
        (lambda graph: graph.update(output="net0_local_base"), "no effect"),
        (lambda graph: graph.update(context={"reach": 1}), "shape"),
        (appending(UP, POOL), "grows by more"),
        (appending(POOL, POOL, UP, UP), "reach farther"),
        (appending(("pad", 1, 1, {"size": [1, 1]})), "output"),
        (appending(*[("pad", 1, 1, {"size": [255, 255]})] * 2), "pads too much"),
        (appending(*[("concat", 2, 2**power, {}) for power in range(1, 40)], FIRST), "far more"),
        (appending(*[("relu", 1, 1, {})] * 10_000), "far more"),
        (appending(*[("max", 1, 1, {"size": [255, 1], "stride": [1, 1], "same": True})] * 200), "reach farther"),
    ],
)
def test_a_graph_that_is_ill_formed_or_huge_is_refused(tmp_path, change, message):
    untrained(depth=1).save(tmp_path / "m.n2v")
    rewritten(tmp_path / "m.n2v", tmp_path / "m.n2v", lambda document, _: change(document["graph"]))
    with pytest.raises(n2v.ModelError, match=rf"m\.n2v.*{message}"):
        n2v.load(tmp_path / "m.n2v")


@pytest.mark.parametrize(
    "settings",
    [
        {"width": 1, "depth": 0, "means": True, "restore": (61,)},
        {"width": 1, "depth": 7, "kernel": 11, "rank": 3, "pooling": "blur", "batch_norm": True},
        {"width": 1, "depth": 7, "kernel": 1, "rank": 3, "method": "n2v2"},
        {"width": 1, "depth": 0, "channels": 100, "time_context": 8, "restore": (3,)},
        {"channels": 3, "joint": False, "means": True, "causal": True, "restore": (0, 5, 3)},
    ],
)
def test_the_most_unusual_networks_are_within_the_bounds(settings, tmp_path):
    model = untrained(**settings)
    model.save(tmp_path / "m.n2v")
    assert n2v.load(tmp_path / "m.n2v")._model.graph == model._model.graph


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document["network"].update(middle=[10**9]), "shape"),
        (lambda document: document["network"].update(kernel=[4, 4]), "kernel.*odd"),
        (lambda document: document["network"].update(towers=64), "weights are missing"),
        (lambda document: document["preprocessing"][0].update(kind="gamma"), "kind"),
    ],
)
def test_bad_models_of_format_2_are_refused(tmp_path, change, message):
    path = rewritten(DATA / "release_2/models/2d.n2v", tmp_path / "m.n2v", lambda document, _: change(document))
    with pytest.raises(n2v.ModelError, match=rf"m\.n2v.*{message}"):
        n2v.load(path)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pooling": "blur", "top_skip": False, "batch_norm": True, "residual": True}, "c85e2678"),
        ({"joint": False, "reads_last_channel": True, "last_relu": True}, "a07aa836"),
        ({"detail_gains": (2, 3), "time_context": 2, "restoration_boxes": (5,), "merge": "add"}, "f1feff2e"),
        ({"local_units": True, "sensitivity": True, "towers": 2, "time_means": True, "pooling": "average"}, "50394d8c"),
        ({"local_units": True, "sensitivity": True, "joint": False, "time_means": True, "causal": True}, "3e4d9efd"),
        ({"local_units": True, "kernel": (3, 3, 3), "pools": ((1, 2, 2),), "separable": True}, "94257651"),
    ],
)
def test_the_steps_of_format_2_never_change(options, expected):
    """It borrows parts from new networks. When those change, format 2 must keep its own copy."""
    sizes = {"channels": 2, "kernel": (3, 3), "pools": ((2, 2),), "down": ((4, 4),), "middle": (8,), "up": ((4,),)}
    steps = json.dumps(OldNetwork(**sizes | options).graph().to_dict(), sort_keys=True)
    assert hashlib.sha256(steps.encode()).hexdigest()[:8] == expected


@pytest.mark.parametrize(
    ("name", "former"),
    [
        ("release_1/models/wide_footprint.n2v", "fbdef26614ad4580"),
        ("release_2/models/causal_movie.n2v", "15193026cccc3048"),
        ("old_models/plain_2d", "9fdaa6adc2e8e301"),
    ],
)
def test_a_model_keeps_the_fingerprint_that_release_2_gave_it_until_it_changes(name, former, tmp_path):
    n2v.load(DATA / name).save(tmp_path / "m.n2v")
    model = n2v.load(tmp_path / "m.n2v")._model
    assert former in model.former_fingerprints
    assert replace(model, weights={key: 2 * array for key, array in model.weights.items()}).former_fingerprints == ()


def test_a_models_fingerprint_stays_the_same():
    """Results record it, and a resumed batch knows them by it."""
    assert n2v.load(DATA / "release_1/models/wide_footprint.n2v")._model.fingerprint == "2f55a064d9ee56ea"
