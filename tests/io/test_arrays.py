"""Files of bare arrays: HDF5 and .npy."""

import json

import h5py
import numpy as np
import pytest
from image_support import pixels
from made_files import save_h5

import n2v
from n2v.io.folders import find_files
from n2v.io.reading import list_series


@pytest.mark.parametrize(
    ("attributes", "axes", "scale"),
    [
        ({}, "SYX", {}),
        ({"element_size_um": [2, 0.5, 0.25]}, "ZYX", {"Z": 2, "Y": 0.5, "X": 0.25}),
        ({"axistags": json.dumps({"axes": [{"key": key} for key in "xyc"]})}, "XYC", {}),
        ({"DIMENSION_LABELS": ["time", "y", "x"], "element_size_um": [1, 2, 2]}, "TYX", {"Y": 2, "X": 2}),
        ({"axes": np.bytes_(b"yxz")}, "YXZ", {}),
        ({"axistags": "{", "axes": "yyx", "element_size_um": "small"}, "SYX", {}),
    ],
)
def test_hdf5_axes_and_calibration(attributes, axes, scale, tmp_path):
    image = n2v.read(save_h5(tmp_path / "a.h5", pixels(6, 8, 9, dtype=">u2"), **attributes))
    assert (image.axes, image.scale) == (axes, scale)
    assert np.array_equal(image, pixels(6, 8, 9))


@pytest.mark.parametrize(
    ("names", "axes"), [(["y", "x", "time"], "YXT"), ("y:x:z", "YXZ"), ("xzt", "XYT"), (["time", "a", "b"], "TYX")]
)
def test_hdf5_axes_named_in_words(names, axes, tmp_path):
    assert n2v.read(save_h5(tmp_path / "a.h5", pixels(6, 8, 9), axes=names)).axes == axes


def test_hdf5_resolutions_count_only_with_a_unit(tmp_path):
    tags = json.dumps({"axes": [{"key": key, "resolution": 200} for key in "zyx"]})
    path = save_h5(tmp_path / "a.h5", pixels(6, 8, 9), axistags=tags, axis_units=json.dumps({"y": "nm", "x": "nm"}))
    assert n2v.read(path).scale == pytest.approx({"Y": 0.2, "X": 0.2})


@pytest.mark.parametrize(
    ("chunks", "written", "count", "notices"),
    [
        ((1, 8, 9), np.s_[:6], 6, ["stopped"]),
        ((4, 4, 4), np.s_[:6], 6, ["stopped"]),
        ((1, 8, 9), np.s_[::2], 20, ["missing_planes"]),
        ((3, 5, 5), np.s_[:], 20, []),
    ],
)
def test_hdf5_chunks_that_were_never_written(chunks, written, count, notices, tmp_path):
    movie = np.zeros((20, 8, 9), "u2")
    movie[written] = pixels(20, 8, 9)[written]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("movie", movie.shape, "u2", chunks=chunks)[written] = movie[written]
    image = n2v.read(tmp_path / "a.h5")
    assert np.array_equal(image, movie[:count])
    assert np.array_equal(image[-1, 2:], movie[count - 1, 2:])
    assert [notice.code for notice in image.metadata.get("notices", ())] == notices


def test_hdf5_datasets_are_series_and_the_file_stays_writable(tmp_path):
    path = save_h5(tmp_path / "a.h5", pixels(8, 8))
    assert n2v.read(path).shape == (8, 8)
    with h5py.File(path, "w") as file:
        file.update({"t10/a": pixels(9, 9), "t2/a": pixels(8, 8), "points": pixels(50, 3), "note": "text"})
    assert [series["name"] for series in list_series(path)] == ["t2/a", "t10/a"]


def test_big_data_viewers_pixels_are_unsigned(tmp_path):
    bright = pixels(5, 8, 8) * 256
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["t00000/s00/0/cells"] = bright.view("i2")
    assert np.array_equal(n2v.read(tmp_path / "a.h5"), bright)


def test_hdf5_that_does_not_hold_pixels_is_never_read_as_zeros(tmp_path):
    layout = h5py.VirtualLayout((8, 8), "u2")
    layout[:] = h5py.VirtualSource("absent.h5", "raw", (8, 8))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("elsewhere", layout)
        file.create_dataset("never written", (50_000, 50_000), "u2", chunks=(64, 64))
    for series, message in enumerate(["in other files", "the header claims"]):
        with pytest.raises(n2v.InputError, match=message):
            n2v.read(tmp_path / "a.h5", series=series)[0]


@pytest.mark.parametrize("keras", [2, 3])
def test_keras_weights_are_not_an_image(keras, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["layers/dense/vars/0"] = pixels(8, 8, dtype="f4")
        if keras == 2:
            file.attrs["layer_names"] = ["layers"]
        else:
            file.create_group("vars")
    with pytest.raises(n2v.InputError, match="Keras model"):
        n2v.read(tmp_path / "a.h5")


@pytest.mark.parametrize("data", [pixels(6, 8, 9), pixels(9, 8, 6).T, pixels(6, 8, 9, dtype=">f4")])
def test_npy(data, tmp_path):
    np.save(tmp_path / "a.npy", data)
    assert np.array_equal(n2v.read(tmp_path / "a.npy")[1:3, 2], data[1:3, 2])


def test_npy_with_pickles_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]]))
    with pytest.raises(n2v.InputError, match="not an array of numbers"):
        n2v.read(tmp_path / "a.npy")


def test_general_purpose_files_are_read_only_when_named(tmp_path):
    for name in ("a.h5", "a.hdf5", "a.npy", "a.bmp", "a.dv", "a.ims"):
        (tmp_path / name).touch()
    assert [file.name for file in find_files(tmp_path)] == ["a.dv", "a.ims"]
