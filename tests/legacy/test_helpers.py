"""The helpers that scripts of n2v 0.3.x import."""

import json

import numpy as np
import pytest
import tifffile
from support import DATA, noisy

import n2v
from n2v.internals.N2V_DataGenerator import N2V_DataGenerator, imread
from n2v.internals.N2V_DataWrapper import N2V_DataWrapper
from n2v.internals.n2v_losses import loss_mae, loss_mse
from n2v.models import N2VConfig
from n2v.utils import n2v_utils
from n2v.utils.evaluation_utils import PSNR, best_PSNR
from n2v.utils.n2v_utils import manipulator_named, random_neighbor


def test_config_has_the_keys_and_order_of_0_3_3():
    X = noisy((2, 8, 8, 1), "SYXC")[0]
    config = N2VConfig(X)
    assert list(vars(config)) == list(json.loads((DATA / "old_models/plain_2d/config.json").read_text()))
    assert (config.means, config.unet_kern_size, config.train_loss, config.is_valid()) == (
        [str(X.mean())],
        5,
        "mae",
        True,
    )
    assert N2VConfig(X, train_loss="l3", structN2Vmask=[[1, 1]]).is_valid(True) == (
        False,
        ("train_loss", "structN2Vmask"),
    )
    with pytest.warns(n2v.N2VWarning, match="train_epochs"):
        N2VConfig(X, train_epoch=3)


@pytest.mark.parametrize("name", n2v_utils.MANIPULATORS)
def test_manipulators_keep_their_meaning(name):
    np.random.seed(0)
    patch = np.ones((9, 9))
    patch[4, 4] = 26
    values = np.array(getattr(n2v_utils, f"pm_{name}")(2)(patch, ([4] * 3000, [4] * 3000), 2))
    expected = {"identity": (26, 0), "normal_additive": (26, 2), "normal_fitted": (2, 4.9), "uniform_withCP": (2, 4.9)}
    assert (values.mean(), values.std()) == pytest.approx(expected.get(name, (1, 0)), rel=0.15)


@pytest.mark.parametrize("name", n2v_utils.MANIPULATORS)
def test_a_manipulators_name_leads_to_its_function(name):
    patch, spots = noisy((9, 9))[0], ([0, 4, 8], [3, 4, 8])
    np.random.seed(0)
    expected = getattr(n2v_utils, f"pm_{name}")(2)(patch, spots, 2)
    np.random.seed(0)
    assert manipulator_named(name, 2)(patch, spots, 2) == expected


def test_data_wrapper_and_validation_masking():
    X = noisy((3, 8, 40, 20, 2), "SZYXC")[0]
    wrapper = N2V_DataWrapper(X, X, 4, 5, 0.198, (8, 32, 16), n2v_utils.pm_identity(0))
    inputs, targets = wrapper[4]
    assert (len(list(wrapper)), inputs.shape) == (5, (4, 8, 32, 16, 2))
    assert np.array_equal(targets[..., :2], inputs * targets[..., 2:])
    assert targets[..., 2:].mean() == pytest.approx(0.00198, rel=0.15)
    masked, Y = X.copy(), np.ones((*X.shape[:-1], 4), "f4")
    n2v_utils.manipulate_val_data(masked, Y, 5, (8, 40, 20), n2v_utils.pm_mean(1))
    assert np.array_equal(np.where(Y[..., 2:], Y[..., :2], masked), X)
    assert np.array_equal(masked != X, Y[..., 2:] > 0)


def test_generating_patches_leaves_the_callers_array_alone():
    data = np.arange(6 * 16.0).reshape(6, 4, 4, 1)
    assert N2V_DataGenerator().generate_patches(data, shape=(4, 4), augment=False).shape == data.shape
    assert np.array_equal(data.ravel(), np.arange(96))
    assert len({p.tobytes() for p in N2V_DataGenerator().generate_patches(data, shape=(2, 2))}) == 6 * 4 * 8


def test_psnr():
    truth = np.arange(100, dtype="u1").reshape(10, 10)
    assert PSNR(truth, truth + 20, 200) == pytest.approx(20)
    assert best_PSNR(truth * 1.0, truth * 2.0 + truth % 2, 200) > 50


def test_a_random_neighbour_differs_along_every_axis_that_has_room():
    np.random.seed(0)
    drawn = np.array([random_neighbor((1, 2, 51, 52), np.array([0, 1, 0, 25])) for _ in range(300)])
    assert (drawn != [0, 1, 0, 25]).mean(axis=0).tolist() == [0, 1, 1, 1]


def test_updating_a_config():
    config = N2VConfig(noisy((2, 8, 8, 1), "SYXC")[0])
    config.update_parameters(train_epochs=5)
    with pytest.raises(AttributeError, match="colour"):
        config.update_parameters(allow_new=False, train_epochs=6, colour="red")
    assert config.train_epochs == 5


def test_windows_and_positions():
    window, cut_before, _ = n2v_utils.get_subpatch(np.arange(16).reshape(4, 4), (0, 1), 1)
    assert (window.tolist(), cut_before.tolist()) == ([[0, 1, 2], [4, 5, 6]], [-1, 0])
    assert np.argwhere(~n2v_utils.mask_center(1)).tolist() == [[1, 1]]
    assert n2v_utils.normal_int(mean=1000, sigma=1, w=10) == 9
    np.random.seed(0)
    assert n2v_utils.sample_coords((64, 64), (10, 20)) == [17, 22]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("normal_withoutCP", 17),
        ("uniform_withCP", 2),
        ("uniform_withoutCP", 6),
        ("normal_additive", 91.8),
        ("normal_fitted", 62.6),
        ("mean", 6),
        ("median", 5),
    ],
)
def test_manipulators_follow_numpys_seed(name, expected):
    np.random.seed(0)
    patch = np.array([[1, 2, 3], [4, 90, 6], [7, 8, 17]])
    assert manipulator_named(name, 1)(patch, ([1], [1]), 2) == pytest.approx([expected], abs=0.05)


def test_autocorrelation_and_the_eight_views():
    assert n2v_utils.autocorrelation(np.array([0, 1, 0, 1])).tolist() == [1, -1, 1, -1]
    image = np.arange(6).reshape(2, 3)
    views = n2v_utils.tta_forward(image)
    assert len({(view.shape, view.tobytes()) for view in views}) == 8
    assert np.array_equal(n2v_utils.tta_backward(views), image)


def test_the_losses_count_only_blind_spots():
    values_and_mask, predicted = np.float32([[5, 1], [0, 0]]), np.float32([[2], [9]])
    assert [float(loss()(values_and_mask, predicted)) for loss in (loss_mse, loss_mae)] == [9, 3]


def test_the_wrapper_uses_its_patches_in_turn():
    X = np.zeros((2, 64, 64, 1))
    assert sorted(N2V_DataWrapper(X, X, batch_size=4, length=1).batch(0)) == [0, 0, 1, 1]


def test_reading_files_and_cutting_patches_at_random(tmp_path):
    movie = np.arange(5 * 32 * 48, dtype="u2").reshape(5, 32, 48)
    tifffile.imwrite(tmp_path / "movie.tif", movie)
    assert imread(tmp_path / "movie.tif").dtype == np.float32
    [image] = N2V_DataGenerator().load_imgs([tmp_path / "movie.tif"], dims="TYX")
    assert np.array_equal(image, movie[..., None])
    assert N2V_DataGenerator().generate_patches(image, num_patches=5, shape=(32, 32)).shape == (40, 32, 32, 1)
