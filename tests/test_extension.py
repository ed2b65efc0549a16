"""A method, a preprocessing step and a callback can each be added as docs/code.md says."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, ignoring, need, noisy

import n2v
from n2v.methods import METHODS
from n2v.methods.n2v import Noise2Void
from n2v.model import preprocessing
from n2v.training import callbacks

IMAGE, TRUTH = noisy((64, 64))
QUICK = {"steps": 40, "seed": 0, "config": n2v.Config(width=4, depth=1), "progress": False}


def test_the_plugin_offers_every_method():
    panels = (Path(__file__).parents[1] / "napari_n2v/panels.py").read_text(encoding="utf-8")  # importing it needs Qt
    assert [name for name in METHODS if f'"{name}"' not in panels] == []


def test_a_new_method_trains_and_is_saved(monkeypatch, tmp_path):
    class Robust(Noise2Void):
        name = "robust"
        defaults = dataclasses.replace(Noise2Void.defaults, loss="mae")

    monkeypatch.setitem(METHODS, Robust.name, Robust())
    n2v.train(IMAGE, method="robust", **QUICK).save(tmp_path / "m.n2v")
    model = n2v.load(tmp_path / "m.n2v")
    assert (model.method, model.config.loss) == ("robust", "mae")


@dataclasses.dataclass(frozen=True)
class Inversion(preprocessing.PreprocessingStep):
    kind = "inversion"
    peaks: tuple

    @classmethod
    def fit(cls, blocks, settings):
        return cls(tuple(np.max([block.max(axis=(0, 1)) for block in blocks], axis=0).tolist()))

    @classmethod
    def from_values(cls, values):
        return cls(values["peaks"])

    def values(self):
        return {"peaks": self.peaks}

    def before(self, x, context):
        return x / np.float32(context.for_every_frame(self.peaks)) * np.float32([-1]) + np.float32([1])

    def after(self, y, x):
        return (y * np.float32([-1]) + np.float32([1])) * np.float32(self.peaks)


@ignoring("export")
def test_a_new_preprocessing_step_reaches_training_the_file_and_both_exports(monkeypatch, tmp_path):
    runtime = need("onnxruntime", "bioimageio.spec")
    monkeypatch.setattr(preprocessing, "STEPS", (Inversion, *preprocessing.STEPS))
    n2v.train(IMAGE, method="n2v", **QUICK | {"steps": 120}).save(tmp_path / "m.n2v")
    model = n2v.load(tmp_path / "m.n2v")
    assert model._model.preprocessing.steps[-1].means == pytest.approx([1 - IMAGE.mean() / IMAGE.max()], rel=1e-5)
    assert model._model.preprocessing.normalisation.stds == pytest.approx([IMAGE.std()], rel=1e-5)
    result = model.predict(IMAGE)
    assert np.corrcoef(result.ravel(), TRUTH.ravel())[0, 1] > 0.8
    assert result.mean() == pytest.approx(IMAGE.mean(), rel=0.01)
    model.export(tmp_path / "m.zip")  # which checks its Keras and ONNX weights against the prediction
    model.export(tmp_path / "m.onnx")
    session = runtime.InferenceSession(str(tmp_path / "m.onnx"))
    assert_same(session.run(None, {"noisy": IMAGE[None, ..., None]})[0][0, ..., 0], result)


def test_a_new_callback_sees_the_run_and_can_end_it(monkeypatch):
    seen, standard = [], callbacks.standard_callbacks

    class UntilFirstCheck(callbacks.Callback):
        def after_check(self, training, checked):
            seen.append("check")
            training.finished = True

        def after_step(self, training):
            seen.append(training.position.step)

    monkeypatch.setattr(callbacks, "standard_callbacks", lambda *run: [*standard(*run), UntilFirstCheck()])
    assert n2v.train(IMAGE, **QUICK).history[-1]["step"] == 16
    assert seen == [*range(1, 16), "check", 16]
