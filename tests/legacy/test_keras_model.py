"""What scripts of n2v 0.3.x do with Keras: callbacks, and the files of ``keras_model``."""

import csv

import h5py
import numpy as np
import pytest
from support import DATA, assert_same, noisy

import n2v
from n2v.models import N2V, N2VConfig
from n2v.network.backend import keras
from n2v.network.learner import Learner

X = noisy((4, 16, 16, 1), "SYXC")[0]
TINY = {"unet_n_first": 4, "unet_n_depth": 1, "unet_kern_size": 3, "train_batch_size": 2, "batch_norm": False}
N2V2 = {"blurpool": True, "skip_skipone": True, "n2v_manipulator": "median"}
OLD = DATA / "old_models"

# Keras' own variables, when it writes them with NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


def prepared(*callbacks, **settings):
    model = N2V(N2VConfig(X, **{"train_learning_rate": 2**-6, **TINY, **settings}), basedir=None)
    model.prepare_for_training()
    model.callbacks += callbacks
    return model


@pytest.fixture
def rates(monkeypatch):
    """The rate of each step that is really taken."""
    step, found = Learner.step, []

    def recording(self, batch, rate):
        found.append(rate)
        return step(self, batch, rate)

    monkeypatch.setattr(Learner, "step", recording)
    return found


def test_callbacks_get_the_events_of_fit_and_set_the_rate(rates):
    def run(train):
        seen, recorder = [], keras.callbacks.Callback()
        for name in dir(recorder):
            if name.startswith(("on_train", "on_epoch", "on_test")):
                numbered = "batch" in name or "epoch" in name
                setattr(recorder, name, lambda *a, name=name, n=numbered, **_: seen.append((name, n and a[0])))
        train(recorder)
        return seen

    stock = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    stock.compile("sgd", "mse", run_eagerly=True)
    x = np.ones((4, 1))
    expected = run(lambda c: stock.fit(x, x, 2, 2, verbose=0, callbacks=[c], validation_data=(x[:2], x[:2])))
    halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    assert run(lambda c: prepared(c, halving).train(X, X[:2], epochs=2, steps_per_epoch=2)) == expected
    assert rates == [2**-7, 2**-7, 2**-8, 2**-8]


def test_keras_own_callbacks(rates, tmp_path):
    weights = []
    model = prepared(
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: weights.append(model.keras_model.get_weights()[0])),
        keras.callbacks.ReduceLROnPlateau("val_n2v_mse", factor=0.5, patience=1, min_delta=9),
        keras.callbacks.EarlyStopping(min_delta=9, patience=2, restore_best_weights=True),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.h5"),
        keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
        keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.weights.h5", save_weights_only=True, save_freq=1),
        **N2V2,
    )
    history = model.train(X, X, epochs=9, steps_per_epoch=1).history
    assert rates == history["lr"] == [2**-6, 2**-6, 2**-7]
    assert np.array_equal(model.keras_model.get_weights()[0], weights[0])
    rows = csv.DictReader((tmp_path / "log.csv").read_text().splitlines())
    assert [float(row["val_loss"]) for row in rows] == history["val_loss"]
    for epoch, suffix in enumerate((".h5", ".keras", ".weights.h5"), 1):
        model.load_weights(tmp_path / f"{epoch}{suffix}")
        assert np.array_equal(model.keras_model.get_weights()[0], weights[epoch - 1])


def test_weights_that_a_callback_sets_are_trained_on_and_nan_ends_the_run(rates):
    def spoil(batch, _):
        if batch == 1:
            model.keras_model.set_weights([np.full_like(array, np.nan) for array in model.keras_model.get_weights()])

    model = prepared(keras.callbacks.LambdaCallback(on_train_batch_begin=spoil), keras.callbacks.TerminateOnNaN())
    with pytest.warns(n2v.N2VWarning, match="1 of 2 training steps"):
        assert model.train(X, X, epochs=3, steps_per_epoch=9).epoch == [0]
    assert len(rates) == 2


@pytest.mark.parametrize("name", ["n2v2_2d", "plain_3d"])
def test_keras_model_reads_and_writes_the_old_layout(name, tmp_path):
    def arrays(path):
        with h5py.File(path) as h5:
            groups = [h5[layer] for layer in h5.attrs["layer_names"]]
            return [group[part][()].tolist() for group in groups for part in group.attrs["weight_names"]]

    model = N2V(N2V(None, name, OLD).config, basedir=None)
    held = model.keras_model
    held.load_weights(OLD / name / "weights_best.h5")
    reference = np.load(OLD / name / "reference.npz")
    assert_same(model.predict(reference["input"], str(reference["axes"])), reference["output"])
    assert model.keras_model is held
    held.save_weights(str(tmp_path / "w.h5"))
    assert arrays(tmp_path / "w.h5") == arrays(OLD / name / "weights_best.h5")
    with pytest.raises(n2v.ModelError, match=r"another network|do not fit"):
        prepared().keras_model.load_weights(tmp_path / "w.h5")
