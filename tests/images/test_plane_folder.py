"""A folder of numbered files as one image."""

import pickle

import numpy as np
import pytest
import tifffile

import n2v
from n2v.images.file_array import FileArray
from n2v.images.sources import as_images

VOLUME = np.random.default_rng(0).integers(0, 999, (3, 6, 7), "u2")


def write_planes(folder, names, planes=None):
    for index, name in enumerate(names):
        n2v.write(folder / name, np.full((6, 7), index, "u2") if planes is None else planes[index])
    return folder


def codes(image):
    return [notice["code"] for notice in image.metadata["notices"]]


@pytest.mark.parametrize(
    ("names", "notices"),
    [
        (["t8.tif", "t9.tif", "t10.tif"], []),
        (["exp2_z009_c1.tif", "exp2_z010_c1.TIF", "exp2_z011_c1.tif"], []),
        (["f9_900ms.png", "f10_1000ms.png", "f11_1100ms.png"], []),
        (["t1.tif", "t2.tif", "t10.tif"], ["gap"]),
        (["t01.tif", "t1.tif", "t2.tif"], ["repeat"]),
    ],
)
def test_files_come_in_the_order_of_their_numbers(tmp_path, names, notices):
    image = n2v.read(write_planes(tmp_path, names), axes="TYX")
    assert image[:, 0, 0].tolist() == [0, 1, 2]
    assert codes(image) == notices
    assert image.metadata["files"] == [str(part.path) for part in image.data.parts]
    assert [part.path.name for part in image.data.parts] == names
    assert set(notices) <= {warning["code"] for warning in n2v.inspect(tmp_path, axes="TYX").warnings}


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["z0_c0.tif", "z0_c1.tif", "z1_c0.tif", "z1_c1.tif"], "vary in 2 numbers"),
        (["i0_c0.tif", "i1_c1.tif", "i2_c0.tif", "i3_c1.tif"], "vary in 2 numbers"),
        (["dapi0.tif", "dapi1.tif", "gfp0.tif", "gfp1.tif"], "dapi0.tif and gfp0.tif differ in more than a number"),
        (["z0.png", "z0.tif", "z1.png", "z1.tif"], "differ in more than a number"),
    ],
)
def test_an_ambiguous_order_is_refused(tmp_path, names, words):
    with pytest.raises(n2v.InputError, match=words):
        as_images(write_planes(tmp_path, names), "ZYX")


@pytest.mark.parametrize(
    ("odd", "words"),
    [(VOLUME[0, :5], "shape.*z3.tif"), (VOLUME, "shape.*z3.tif"), (VOLUME[0].astype("f4"), "type.*z3.tif is float32")],
)
def test_an_odd_file_is_named(tmp_path, odd, words):
    write_planes(tmp_path, ["z0.tif", "z1.tif", "z2.tif", "z3.tif"], [*VOLUME, odd])
    with pytest.raises(n2v.InputError, match=words):
        as_images(tmp_path, "ZYX")


def test_a_damaged_file_is_not_left_out(tmp_path):
    write_planes(tmp_path, ["z1.tif", "z2.tif"])
    (tmp_path / "z0.tif").write_text("junk")
    with pytest.raises(n2v.InputError, match=r"z0\.tif"):
        as_images(tmp_path, "ZYX")


def test_without_the_extra_letter_the_files_stay_separate(tmp_path):
    write_planes(tmp_path, ["z0.tif", "z1.tif"])
    assert len(as_images(tmp_path)) == len(as_images(tmp_path, "YX")) == 2
    with pytest.raises(n2v.InputError, match="one more letter"):
        n2v.read(tmp_path, axes="YX")
    with pytest.raises(n2v.InputError, match="this is a folder"):
        n2v.read(tmp_path)


@pytest.mark.parametrize("axes", ["ZYX", "YXZ"])
@pytest.mark.parametrize(
    "key",
    [np.s_[...], 1, -1, np.s_[::-1, 2], np.s_[..., 1], np.s_[1:1], np.s_[0, 1:4, ::2], np.s_[0, 1, 2], [0, 2], None],
)
def test_indexing_is_numpys(tmp_path, axes, key):
    image = n2v.read(write_planes(tmp_path, ["0.tif", "1.tif", "2.tif"], VOLUME), axes=axes)
    assert np.array_equal(pickle.loads(pickle.dumps(image))[key], np.moveaxis(VOLUME, 0, axes.index("Z"))[key])


def test_only_the_files_asked_for_are_read(tmp_path, monkeypatch):
    write_planes(tmp_path, ["0.tif", "1.tif", "2.tif"])
    asked = []
    read = FileArray.__getitem__
    monkeypatch.setattr(FileArray, "__getitem__", lambda part, key: asked.append(part.path.name) or read(part, key))
    n2v.read(tmp_path, axes="ZYX")[1:2]
    assert asked == ["1.tif"]


def test_calibration_and_channels_come_from_the_files(tmp_path):
    planes = [
        n2v.Image(VOLUME[:2], "CYX", scale={"Y": step, "X": step}, channel_names=("a", "b")) for step in (0.5, 0.5, 2)
    ]
    image = n2v.read(write_planes(tmp_path, ["0.tif", "1.tif", "2.tif"], planes), axes="CZYX")
    assert image.sizes == {"C": 2, "Z": 3, "Y": 6, "X": 7}
    assert (image.scale, image.channel_names, codes(image)) == ({"Y": 0.5, "X": 0.5}, ("a", "b"), ["scale"])


def test_real_slices(shared):
    folder = shared / "more_formats" / "em_slices"
    expected = [tifffile.imread(file) for file in sorted(folder.iterdir())]
    assert np.array_equal(n2v.read(folder, axes="ZYX"), expected)
