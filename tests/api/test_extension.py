"""A method and a callback can each be added as docs/code.md says."""

import dataclasses
from pathlib import Path

from support import noisy

import n2v
from n2v.recipe.methods import METHODS, N2V
from n2v.training import callbacks

IMAGE = noisy((64, 64))[0]
QUICK = {"steps": 20, "seed": 0, "config": n2v.Config(width=4, depth=1), "progress": False}


def test_the_plugin_offers_every_method():
    panels = (Path(__file__).parents[2] / "napari_n2v/panels.py").read_text(encoding="utf-8")  # importing it needs Qt
    assert [name for name in METHODS if f'"{name}"' not in panels] == []


def test_a_new_method_trains_and_is_saved(monkeypatch, tmp_path):
    robust = dataclasses.replace(N2V, name="robust", defaults=dataclasses.replace(N2V.defaults, loss="mae"))
    monkeypatch.setitem(METHODS, robust.name, robust)
    n2v.train(IMAGE, method="robust", **QUICK).save(tmp_path / "m.n2v")
    model = n2v.load(tmp_path / "m.n2v")
    assert (model.method, model.config.loss) == ("robust", "mae")


def test_a_new_callback_sees_the_run_and_can_end_it(monkeypatch):
    seen, standard = [], callbacks.standard_callbacks

    class UntilFirstCheck(callbacks.Callback):
        def after_check(self, training, checked):
            seen.append("check")
            training.finished = True

        def after_step(self, training):
            seen.append(training.position.step)

    monkeypatch.setattr(callbacks, "standard_callbacks", lambda *run: [*standard(*run), UntilFirstCheck()])
    assert n2v.train(IMAGE, **QUICK | {"steps": 40}).history[-1]["step"] == 32
    assert seen == [*range(1, 32), "check", 32]
