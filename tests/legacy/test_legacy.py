"""Scripts and models of n2v 0.3.x."""

import contextlib
import shutil
import sys
import zipfile

import numpy as np
import pytest
import tifffile
from csbdeep.data import NoResizer, PadAndCropResizer
from support import DATA, assert_same, gain, noisy, slow, thorough

import n2v
from n2v.internals.N2V_DataGenerator import N2V_DataGenerator
from n2v.legacy.epochs import EpochSchedule
from n2v.model.model import HistoryEntry
from n2v.models import N2V, N2VConfig, scripts
from n2v.network.backend import keras, tf
from n2v.utils import n2v_utils

OLD = DATA / "old_models"
NAMES = sorted(path.name for path in OLD.iterdir())
TINY = {"unet_n_first": 4, "unet_n_depth": 1, "unet_kern_size": 3, "train_batch_size": 4, "train_loss": "mse"}


def assert_reproduces(model, folder):
    reference = np.load(folder / "reference.npz")
    assert_same(model.predict(reference["input"], axes=str(reference["axes"])), reference["output"])


def warns_of_the_last_channel_fault():
    return pytest.warns(n2v.N2VWarning, match="fed the last channel.*Retrain")


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        *[(name, "cpu") for name in NAMES],
        *[thorough(name, "metal") if name == "plain_3d" else slow(name, "metal") for name in NAMES],
        slow("users", "cpu"),
        slow("users", "metal"),
    ],
)
def test_old_models_give_the_same_pixels(name, profile, monkeypatch, request):
    monkeypatch.setenv("N2V_DEVICE_PROFILE", profile)
    folders = [OLD / name]
    if name == "users":
        folders = list((request.getfixturevalue("shared") / "old_models/users").iterdir())
    for folder in folders:
        with warns_of_the_last_channel_fault() if name == "rgb_per_channel" else contextlib.nullcontext():
            model = n2v.load(folder) if profile == "metal" else N2V(None, folder.name, folder.parent)
        assert_reproduces(model, folder)


def test_every_way_of_opening_and_converting(cli, tmp_path):
    folder = OLD / "v031_2d"
    with zipfile.ZipFile("export.zip", "w") as archive:
        for name in ("config.json", "weights_best.h5"):
            archive.write(folder / name, f"model/{name}")
    n2v.load(folder).save("converted.n2v")
    for source in (folder / "weights_best.h5", "export.zip", "converted.n2v"):
        assert_reproduces(n2v.load(source), folder)
    assert_reproduces(N2V(None, "export.zip", tmp_path), folder)
    tifffile.imwrite("a.tif", np.load(folder / "reference.npz")["input"])
    assert cli("predict", folder, "a.tif", "-o", "b.tif")[0] == 0
    assert_same(tifffile.imread("b.tif"), np.load(folder / "reference.npz")["output"])


def test_a_saved_model_export_loads():
    with warns_of_the_last_channel_fault():
        model = n2v.load(DATA / "saved_model/export.bioimage.io.zip")
    assert_reproduces(model, DATA / "saved_model")


@pytest.mark.thorough
def test_the_last_channel_fault_is_kept_on_loading_and_cured_by_training(tmp_path):
    with warns_of_the_last_channel_fault():
        old = n2v.load(OLD / "rgb_per_channel")
    old.save(tmp_path / "m.n2v")
    assert_reproduces(n2v.load(tmp_path / "m.n2v"), OLD / "rgb_per_channel")
    image = noisy((32, 32, 3), "YXC")[0]
    changed = image + np.float32([0, 0, 40])
    new = n2v.train(image, axes="YXC", model=old, steps=1, config=n2v.Config(batch_size=2), progress=False)
    for model, independent in ((old, False), (new, True)):
        first, second = (model.predict(x, axes="YXC")[..., 0] for x in (image, changed))
        assert np.array_equal(first, second) == independent


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "weights_best.h5").unlink(), "no weights"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json: damaged"),
        (lambda folder: (folder / "config.json").write_text('{"n_dim": 2}'), "not that of a Noise2Void"),
        (lambda folder: (folder / "weights_best.h5").write_bytes(b"\x89HDF"), "weights_best.h5: damaged"),
        (lambda folder: shutil.copy(OLD / "plain_3d/weights_best.h5", folder), "do not fit"),
    ],
)
def test_unreadable_models_say_why(damage, message, tmp_path):
    damage(shutil.copytree(OLD / "plain_2d", tmp_path / "m"))
    with pytest.raises(n2v.ModelError, match=message):
        N2V(None, "m", tmp_path)


@pytest.mark.parametrize(
    ("shape", "dims", "settings"),
    [
        ((128, 128), "YX", {}),
        slow((64, 64, 3), "YXC", {"n2v_manipulator": "uniform_withoutCP"}),
        slow((16, 64, 64), "ZYX", {"blurpool": True, "skip_skipone": True, "n2v_manipulator": "mean"}),
        slow((2, 64, 64), "TYX", {"structN2Vmask": [[0, 1, 1, 1, 0]], "n2v_manipulator": "median"}),
    ],
)
def test_a_script_in_the_style_of_the_examples(shape, dims, settings, tmp_path):
    import matplotlib
    from csbdeep.utils import plot_history

    np.random.seed(0)
    image, truth = noisy(shape, dims, sigma=30)
    tifffile.imwrite(tmp_path / "a.tif", image)
    generator, patch = N2V_DataGenerator(), (8, 16, 16) if "Z" in dims else (32, 32)
    patches = generator.generate_patches_from_list(generator.load_imgs_from_directory(tmp_path, dims=dims), shape=patch)
    options = {"train_epochs": 3, "train_steps_per_epoch": 40, "train_learning_rate": 0.01, "n2v_perc_pix": 3}
    model = N2V(N2VConfig(patches, n2v_patch_shape=patch, **TINY, **options, **settings), "m", basedir=tmp_path)
    with tf.device("/cpu:0"):
        history = model.train(patches[4:], patches[:4])
    matplotlib.use("agg")
    plot_history(history, ["loss", "val_loss"], ["n2v_mse", "val_n2v_abs", "lr"])
    assert history.epoch == [0, 1, 2]
    assert {path.name for path in model.logdir.iterdir()} == {
        "config.json",
        "weights_best.h5",
        "weights_last.h5",
        "logs",
    }
    result = model.predict(image, dims)
    assert gain(result, image, truth) > 2
    assert_same(N2V(None, "m", tmp_path).predict(image, dims, n_tiles=[1 + (a in "YX") for a in dims]), result)


@pytest.mark.thorough
def test_n2v2_trains_on_volumes_under_a_structured_mask():
    X = noisy((2, 4, 8, 8, 1), "SZYXC")[0]
    n2v2 = {"blurpool": True, "skip_skipone": True, "n2v_manipulator": "median", "batch_norm": False}
    model = N2V(N2VConfig(X, structN2Vmask=[[[1, 1, 1]]], **TINY, **n2v2), basedir=None)
    before = model.keras_model.get_weights()[0]
    assert np.isfinite(model.train(X, X, epochs=1, steps_per_epoch=1).history["val_loss"]).all()
    assert not np.array_equal(model.keras_model.get_weights()[0], before)


def test_no_folder_a_custom_optimizer_callbacks_and_seeding(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, weights = noisy((5, 16, 16, 1), "SYXC")[0], []
    for _ in range(2):
        np.random.seed(3)
        model = N2V(N2VConfig(X, **TINY, batch_norm=False), name=None, basedir=None)
        model.prepare_for_training(keras.optimizers.SGD(0.125))
        model.callbacks.append(keras.callbacks.EarlyStopping(min_delta=9, patience=1))
        assert model.train(X, X, epochs=9, steps_per_epoch=2).history["lr"] == [0.125] * 2
        weights.append(model.keras_model.get_weights()[0])
    assert np.array_equal(*weights)
    assert not list(tmp_path.iterdir())


def test_the_rate_drops_on_a_plateau():
    schedule, rates = EpochSchedule(9, 1, 1.0, {"factor": 0.5, "patience": 2}), []
    for loss in (3, 2, 2, 2, 2, 2, 1):
        schedule.after_check(0, 0, HistoryEntry(step=0, seconds=0, validation_loss=loss))
        rates.append(schedule.current_rate)
    assert rates == [1, 1, 1, 0.5, 0.5, 0.25, 0.25]


def test_tta_resizers_and_the_keras_model():
    model, image = N2V(None, "plain_2d", OLD), noisy((30, 37))[0]
    views = [model.predict(view, "YX") for view in n2v_utils.tta_forward(image)]
    assert_same(model.predict(image, "YX", tta=True), n2v_utils.tta_backward(views))
    assert_same(model.predict(image, "YX", resizer=PadAndCropResizer()), views[0])
    with pytest.raises(ValueError, match="divisible"):
        model.predict(image, "YX", resizer=NoResizer())
    mean, std = float(model.config.means[0]), float(model.config.stds[0])
    direct = model.keras_model.predict((np.stack([image[:28, :36, None]] * 2) - mean) / std, verbose=0) * std + mean
    assert_same(direct[0, ..., 0], model.predict(image[:28, :36], "YX"))


@pytest.mark.thorough
def test_the_two_scripts_use_every_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.random.seed(0)
    for offset in (0, 40):
        tifffile.imwrite(f"a{offset}.tif", noisy((64, 64))[0] + offset)
    flags = "--patchSizeXY 16 --epochs 1 --stepsPerEpoch 2 --batchSize 2 --unet_n_first 4 --netDepth 1"
    monkeypatch.setattr(sys, "argv", ["trainN2V.py", "--dataPath", ".", *flags.split()])
    assert scripts.train() == 0
    both = tifffile.imread(["a0.tif", "a40.tif"])  # the mean of either file alone is 20 from theirs
    assert float(N2V(None, "N2V", "models").config.means[0]) == pytest.approx(both.mean(), abs=5)
    monkeypatch.setattr(sys, "argv", ["predictN2V.py", "--dataPath", ".", "--output", "out", "--tile", "2"])
    assert scripts.predict() == 0
    for name in ("a0", "a40"):
        assert_same(tifffile.imread(f"out/{name}_N2V.tif"), n2v.load("models/N2V").predict(f"{name}.tif"))
