"""MRC files as other programs write them, and as they need them."""

import io
import struct
from dataclasses import replace

import numpy as np
import pytest
from image_support import calibrated, pixels
from support import need

import n2v
from n2v.io.writing import open_writer

mrcfile = need("mrcfile")

IMOD_STAMP = 1146047817
GREY = np.random.default_rng(0).normal(128, 12, (4, 32, 32)).astype("u1")


def save(path, data, **fields):
    with mrcfile.new(path, data) as file:
        file.voxel_size = 10
        for name, value in fields.items():
            file.header[name] = value
    return path


def assert_valid(path):
    complaints = io.StringIO()
    assert mrcfile.validate(path, complaints), complaints.getvalue()


@pytest.mark.parametrize(("flags", "dtype"), [(0, "u1"), (1, "i1"), (8, "u1"), (9, "i1")])
def test_imods_flag_says_whether_bytes_are_signed(flags, dtype, tmp_path):
    with save(tmp_path / "a.mrc", GREY.view("i1")).open("rb+") as file:
        file.seek(152)
        file.write(struct.pack("=ii", IMOD_STAMP, flags))
    assert np.array_equal(n2v.read(tmp_path / "a.mrc"), GREY.view(dtype))


@pytest.mark.parametrize(
    ("fields", "dtype"),
    [
        ({"dmin": 80, "dmax": 180, "nversion": 0}, "u1"),
        ({"dmin": -128, "dmax": 127, "nversion": 0}, "i1"),
        ({"dmin": 0, "dmax": -1}, "i1"),
    ],
)
def test_without_a_flag_the_stated_range_or_the_standard_decides(fields, dtype, tmp_path):
    image = n2v.read(save(tmp_path / "a.mrc", GREY.view("i1"), **fields))
    assert np.array_equal(image, GREY.view(dtype))
    assert "notices" not in image.metadata


@pytest.mark.parametrize("data", [GREY, (GREY - 128).view("i1")])
def test_bytes_that_nothing_describes_are_judged_by_their_values(data, tmp_path):
    image = n2v.read(save(tmp_path / "a.mrc", data.view("i1"), dmin=0, dmax=0, nversion=0))
    assert np.array_equal(image, data)
    assert [notice.code for notice in image.metadata["notices"]] == ["sign"]


@pytest.mark.parametrize(
    ("name", "group", "axes"),
    [("a.st", 1, "SYX"), ("a.ali", 1, "SYX"), ("a.mrcs", 1, "SYX"), ("a.mrc", 1, "ZYX"), ("a.rec", 0, "ZYX")],
)
def test_a_tilt_series_is_independent_images(name, group, axes, tmp_path):
    image = n2v.read(save(tmp_path / name, pixels(5, 8, 8), ispg=group))
    assert image.axes == axes
    assert not image.metadata["axes_guessed"]


def test_a_tomogram_goes_back_to_its_tools(tmp_path):
    data = np.random.default_rng(0).normal(3, 2, (6, 20, 24)).astype("f4")
    source = n2v.read(save(tmp_path / "a.mrc", data, origin=(-120, 40, 7.5), cella=(324, 270, 120)))
    with open_writer(tmp_path / "b.mrc", source, data.dtype) as writer:
        for columns in (slice(10, 24), slice(0, 10)):
            writer.put((slice(0, 6), slice(0, 20), columns), data[..., columns])
    assert_valid(tmp_path / "b.mrc")
    with mrcfile.open(tmp_path / "b.mrc") as file:
        assert np.array_equal(file.data, data)
        assert file.is_volume()
        assert file.voxel_size.tolist() == pytest.approx((13.5, 13.5, 20))
        assert file.header.origin.tolist() == (-120, 40, 7.5)
        assert (file.header.dmin, file.header.dmax) == (data.min(), data.max())
        assert (file.header.dmean, file.header.rms) == pytest.approx((data.mean(), data.std()), rel=1e-5)
        assert file.header.nsymbt == 0


@pytest.mark.parametrize(("axes", "group"), [("YX", 0), ("SYX", 0), ("TYX", 0), ("XYZ", 1), ("TZYX", 401)])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "f4"])
def test_what_is_written_is_valid_and_reads_back(axes, group, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr("n2v.io.formats.mrc.VALUES_AT_ONCE", 700)
    image = calibrated(axes, dtype)
    n2v.write(tmp_path / "a.mrc", image)
    assert_valid(tmp_path / "a.mrc")
    with mrcfile.open(tmp_path / "a.mrc") as file:
        assert file.header.ispg == group
    back = n2v.read(tmp_path / "a.mrc")
    assert np.array_equal(np.asarray(back).transpose([back.axes.index(axis) for axis in axes]), image)
    assert back.scale == pytest.approx(image.scale)


def test_the_record_fits_with_the_longest_name_of_a_source(tmp_path):
    name = "".join(map(chr, np.random.default_rng(0).integers(0x4E00, 0x9FFF, 85)))  # 255 bytes
    source = [name, 10**12, 1798234567123456789, None]
    record = {"version": "1.0.0", "model": "9f86d081884c7d65", "tta": True, "axes": "ZYX", "source": source}
    image = replace(calibrated("ZYX"), metadata={"n2v": {**record, "history": [{"loss": 1.0}] * 40}})
    n2v.write(tmp_path / "a.mrc", image)
    assert_valid(tmp_path / "a.mrc")
    assert n2v.read(tmp_path / "a.mrc").metadata["n2v"] == record


@pytest.mark.parametrize(("axes", "dtype"), [("CYX", "u2"), ("STYX", "u2"), ("YX", "f8"), ("YX", "i4")])
def test_what_mrc_cannot_hold_is_refused(axes, dtype, tmp_path):
    with pytest.raises(n2v.InputError, match="MRC cannot hold"):
        n2v.write(tmp_path / "a.mrc", calibrated(axes, dtype))
    assert list(tmp_path.iterdir()) == []


def test_a_float_result_of_a_signed_imagej_image_reads_as_its_input(tmp_path):
    shifted = {"calibration": {"function": 0, "coefficients": [-32768.0, 1.0], "unit": "Gray Value"}}
    image = n2v.Image(np.full((5, 8, 9), 32800, "u2"), "ZYX", metadata=shifted)
    n2v.write(tmp_path / "a.mrc", image, dtype="float32")
    assert np.all(mrcfile.read(tmp_path / "a.mrc") == 32)
    assert np.array_equal(n2v.read(tmp_path / "a.mrc"), image)
