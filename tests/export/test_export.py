import hashlib
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support import DATA, assert_same, need, noisy, python, untrained

import n2v
from n2v.export.onnx import predicted
from n2v.model.keeping import as_applied
from n2v.model.onnx import Value


def miswired_old_model():
    with pytest.warns(n2v.N2VWarning, match="fed the last channel"):
        return n2v.load(DATA / "old_models/rgb_per_channel")


@pytest.mark.parametrize(
    "make",
    [
        lambda: untrained(channels=2, joint=False, restore=(5, 0), depth=1),
        lambda: untrained(rank=3, restore=(3,), depth=1),
        lambda: untrained("n2v2", 3, channels=2, residual=True, depth=1),
        miswired_old_model,
    ],
)
def test_onnx_takes_any_size_and_raw_intensities(make, tmp_path):
    onnx, runtime, model = need("onnx"), need("onnxruntime"), make()
    model.export(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version <= 18
    assert "Pad" not in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}  # 1.20 fuses it wrongly
    session, axes = runtime.InferenceSession(str(tmp_path / "m.onnx")), f"S{model.axes}C"
    for shape in ((8, 32, 48), (5, 21, 3)):
        image = noisy((2, *shape[-len(model.axes) :], model.channels), axes)[0]
        assert_same(session.run(None, {"noisy": image})[0], predicted(as_applied(model._model, smooth=False), image))


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"channels": 2, "joint": False}, {"method": "n2v2", "rank": 3}])
def test_the_package_passes_bioimageio_test(settings, tmp_path):
    need("bioimageio.core", "onnxruntime")
    model, path = untrained(depth=1, **settings), tmp_path / "zellé.bioimageio.zip"
    model.export(path)
    done = subprocess.run(
        [sys.executable, "-m", "bioimageio.core", "test", path], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert n2v.load(path)._model.fingerprint == model._model.fingerprint
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(archive.extract("weights.keras", tmp_path)) as keras_file:
        assert b"n2v.network" not in keras_file.read("config.json")


def test_an_export_that_disagrees_is_not_written(model, tmp_path, monkeypatch):
    need("onnx", "onnxruntime")
    monkeypatch.setattr(Value, "__mul__", Value.__truediv__)
    with pytest.raises(n2v.ModelError, match="does not predict"):
        model.export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_of_single_frames_has_no_context_to_export(tmp_path):
    with pytest.raises(n2v.InputError, match="no time context") as caught:
        untrained().export(tmp_path / "m.onnx", with_context=True)
    assert caught.value.notice.option == "with_context"


def test_a_missing_package_is_named(model_file, tmp_path):
    code = "import sys; sys.modules['bioimageio'] = None; sys.stderr = sys.stdout\n"
    code += "from n2v.cli import main; print(main(sys.argv[1:]))"
    said = python(code, "export", model_file, "-o", tmp_path / "m.zip")
    assert "pip install bioimageio" in said
    assert said.split()[-1] == "2"


def test_export_tf_of_the_old_api(tmp_path):
    need("bioimageio.core", "onnxruntime")
    from n2v.models import N2V

    model, image = N2V(None, "plain_2d", DATA / "old_models"), noisy((64, 64))[0]
    model.export_TF("My model", "A test.", ["A. Author"], image, "YX", (32, 32), result_path=tmp_path / "out")
    assert_same(n2v.load(tmp_path / "out/out.bioimage.io.zip").predict(image), np.asarray(model.predict(image, "YX")))


def test_a_package_keeps_the_users_text_and_refuses_an_unknown_licence(tmp_path):
    need("bioimageio.core", "onnxruntime")
    from ruyaml import YAML  # bioimageio's own parser

    from n2v.models import N2V

    model = N2V(None, "plain_2d", DATA / "old_models")
    authors = ["Zoë: #1", "null", "1.0"]
    model.export_TF(authors=authors, fname=tmp_path / "m.zip")
    written = (tmp_path / "m.zip").read_bytes()
    with zipfile.ZipFile(tmp_path / "m.zip") as archive:
        described = YAML(typ="safe").load(archive.read("rdf.yaml"))
        assert described["weights"]["onnx"]["sha256"] == hashlib.sha256(archive.read("weights.onnx")).hexdigest()
    assert [author["name"] for author in described["authors"]] == authors
    # What deepImageJ's loader needs.
    assert described["config"]["bioimageio"]["nickname"] == "plain_2d"
    assert described["format_version"] == "0.5.9"
    assert (described["documentation"], described["covers"]) == ("README.md", ["cover.png"])
    with pytest.raises(n2v.ModelError, match=r"nothing was written.*license"):
        model.export_TF(license="mine", fname=tmp_path / "m.zip")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [written]
