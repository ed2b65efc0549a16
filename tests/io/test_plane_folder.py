"""A folder of numbered files as one image."""

import pickle

import numpy as np
import pytest
import tifffile
from support import need

import n2v
from n2v.io.open_files import FileArray
from n2v.io.sources import as_images

VOLUME = np.random.default_rng(0).integers(0, 999, (3, 6, 7), "u2")


def write_planes(folder, names, planes=None):
    for index, name in enumerate(names):
        n2v.write(folder / name, np.full((6, 7), index, "u2") if planes is None else planes[index])
    return folder


def codes(image):
    return [notice.code for notice in image.metadata["notices"]]


@pytest.mark.parametrize(
    ("names", "notices"),
    [
        (["t8.tif", "t9.tif", "t10.tif"], []),
        (["exp2_z009_c1.tif", "exp2_z010_c1.TIF", "exp2_z011_c1.tif"], []),
        (["f9_900ms.png", "f10_1000ms.png", "f11_1100ms.png"], []),
        (["z0.0.tif", "z0.25.tif", "z0.5.tif"], []),
        (["z0.5.tif", "z0.75.tif", "z1.0.tif"], []),
        (["z0,5.tif", "z1,0.tif", "z2,5.tif"], ["gap"]),
        (["v1.9.tif", "v1.10.tif", "v1.11.tif"], []),
        (["img-1.tif", "img-2.tif", "img-3.tif"], []),
        (["f1_0.25s.tif", "f2_0.5s.tif", "f3_1.3s.tif"], []),
        (["f1_10-59-58.tif", "f2_10-59-59.tif", "f3_11-00-00.tif"], []),
        (["10h59m59_f1.tif", "10h59m59_f2.tif", "11h00m00_f3.tif"], []),
        (["f1_1000.tif", "f2_1000.tif", "f3_1001.tif"], []),
        (["2024-01-31_23-59.tif", "2024-02-01_00-00.tif", "2024-02-01_00-01.tif"], []),
        (["20240131_235959.tif", "20240201_000000.tif", "20240201_000001.tif"], []),
        (["20240131_0001.tif", "20240131_0002.tif", "20240131_0004.tif"], ["gap"]),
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
        (["z0_c0.tif", "z0_c1.tif", "z1_c0.tif"], "vary in 2 numbers"),
        (["i0_c0.tif", "i1_c0.tif", "i2_c1.tif", "i3_c1.tif"], "vary in 2 numbers"),
        (["1.1.tif", "1.2.tif", "2.1.tif", "2.2.tif"], "vary in 2 numbers"),
        (["z0.1.tif", "z0.25.tif", "z0.9.tif"], "may hold decimals"),
        (["z-1.tif", "z0.tif", "z1.tif"], "differ in more than a number"),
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


def test_files_with_different_intensity_calibrations_are_refused(tmp_path):
    for z in (1, 2):
        tifffile.imwrite(
            tmp_path / f"z{z}.tif", VOLUME[z], imagej=True, metadata={"cf": 0, "c0": 0, "c1": z, "vunit": "K"}
        )
    with pytest.raises(n2v.InputError, match=r"calibration.*z2\.tif"):
        n2v.read(tmp_path, axes="ZYX")


@pytest.mark.parametrize(("axes", "step"), [("ZYX", {"Z": 0.4}), ("TYX", {"T": 3})])
def test_the_step_and_the_labels_of_single_planes_are_kept(tmp_path, axes, step):
    for z in range(3):
        stated = {"unit": "um", "spacing": 0.4, "finterval": 3, "Labels": [f"a{z}"]}
        tifffile.imwrite(tmp_path / f"z{z}.tif", VOLUME[z], imagej=True, resolution=(5, 5), metadata=stated)
    image = n2v.read(tmp_path, axes=axes)
    assert image.scale == pytest.approx({"Y": 0.2, "X": 0.2, **step})
    assert image.metadata["labels"] == ["a0", "a1", "a2"]


def test_labels_follow_the_order_of_the_axes(tmp_path):
    stacks = [n2v.Image(VOLUME[:2], "ZYX", metadata={"labels": [f"a{t}", f"b{t}"]}) for t in range(2)]
    write_planes(tmp_path, ["t0.tif", "t1.tif"], stacks)
    assert n2v.read(tmp_path, axes="ZTYX").metadata["labels"] == ["a0", "a1", "b0", "b1"]


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".mrc"])
def test_no_step_is_made_up(tmp_path, suffix):
    if suffix == ".mrc":
        need("mrcfile")
    planes = [n2v.Image(plane, "YX", scale={"Y": 0.5, "X": 0.5}) for plane in VOLUME]
    write_planes(tmp_path, [f"z{z}{suffix}" for z in range(3)], planes)
    assert n2v.read(tmp_path, axes="ZYX").scale.keys() == {"Y", "X"}


def test_real_slices(shared):
    folder = shared / "more_formats" / "em_slices"
    expected = [tifffile.imread(file) for file in sorted(folder.iterdir())]
    assert np.array_equal(n2v.read(folder, axes="ZYX"), expected)
