"""Writing images, and reading them back with our and others' readers."""

import numpy as np
import PIL.Image
import pytest
import tifffile
from image_support import NAMES, SCALE, calibrated
from support import need

import n2v
from n2v.io.block_writer import Finished, Journal


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".ome.zarr"])
@pytest.mark.parametrize("axes", ["TZCYX", "CZYX", "YX", "SYX", "ZYXC", "XYZ", "SCYX"])
def test_what_is_written_reads_back(axes, suffix, tmp_path):
    if "zarr" in suffix:
        need("zarr")
    image = calibrated(axes)
    n2v.write(tmp_path / f"a{suffix}", image)
    back = n2v.read(tmp_path / f"a{suffix}")
    assert back.axes == axes or (suffix != ".tif" and sorted(back.axes) == sorted(axes))
    assert np.array_equal(np.asarray(back).transpose([back.axes.index(axis) for axis in axes]), image)
    assert back.scale == pytest.approx(image.scale)
    assert back.channel_names == image.channel_names
    assert back.dtype == image.dtype
    assert [path.name for path in tmp_path.iterdir()] == [f"a{suffix}"]


def test_imagej_metadata_as_fiji_reads_it(tmp_path):
    n2v.write(tmp_path / "a.tif", calibrated())
    with tifffile.TiffFile(tmp_path / "a.tif") as tif:
        info = tif.imagej_metadata
        assert tif.pages[0].resolution == pytest.approx((1 / 0.11, 1 / 0.125))
    expected = {"frames": 3, "slices": 4, "channels": 2, "spacing": 0.7, "finterval": 2.5, "unit": "um"}
    assert info.items() >= expected.items()
    with PIL.Image.open(tmp_path / "a.tif") as independent:
        assert np.array_equal(independent, calibrated()[0, 0, 0])
        assert independent.n_frames == 24
        assert independent.tag_v2[282] == pytest.approx(1 / 0.11)


def test_ome_types_reads_our_ome_tiff(tmp_path):
    n2v.write(tmp_path / "a.ome.tif", calibrated())
    found = need("ome_types").from_tiff(tmp_path / "a.ome.tif").images[0].pixels
    steps = (found.time_increment, found.physical_size_z, found.physical_size_y, found.physical_size_x)
    assert (steps, tuple(channel.name for channel in found.channels)) == (tuple(SCALE.values()), NAMES)


def test_ome_zarr_reads_our_ome_zarr(tmp_path):
    reader = need("ome_zarr.reader")
    io = need("ome_zarr.io")
    n2v.write(tmp_path / "a.ome.zarr", calibrated("TCZYX"))
    node = next(reader.Reader(io.parse_url(tmp_path / "a.ome.zarr"))())
    assert np.array_equal(np.asarray(node.data[0]), calibrated("TCZYX"))
    assert node.metadata["coordinateTransformations"][0][0]["scale"] == [2.5, 1, 0.7, 0.125, 0.11]
    assert tuple(node.metadata["channel_names"]) == NAMES


@pytest.mark.parametrize(
    ("name", "dtype", "limit"), [("a.ome.tif", "u2", 2000), ("a.tif", "f8", 4000), ("a.tif", "u2", 100)]
)
def test_a_large_result_that_is_not_for_imagej_becomes_bigtiff(name, dtype, limit, tmp_path, monkeypatch):
    monkeypatch.setattr("n2v.io.formats.tiff.dialect.CLASSIC_TIFF_BYTES", limit)  # a plane has 480 pixels
    n2v.write(tmp_path / name, calibrated(dtype=dtype))
    with tifffile.TiffFile(tmp_path / name) as file:
        assert file.is_bigtiff and file.is_ome
    assert n2v.read(tmp_path / name).scale == pytest.approx(SCALE)


def test_a_large_stack_is_stored_as_imagej_stores_one(tmp_path, monkeypatch):
    monkeypatch.setattr("n2v.io.formats.tiff.dialect.CLASSIC_TIFF_BYTES", 2000)
    n2v.write(path := tmp_path / "a.tif", calibrated())
    with tifffile.TiffFile(path) as file:
        assert (file.is_imagej, file.is_bigtiff, len(file.pages)) == (True, False, 1)
        assert np.array_equal(file.asarray(), calibrated())
    image = n2v.read(path)
    assert (image.axes, image.channel_names, image.scale) == ("TZCYX", NAMES, pytest.approx(SCALE))
    assert np.array_equal(image, calibrated())
    assert not image.metadata.get("notices")
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(n2v.InputError, match="truncated"):
        n2v.read(path)


@pytest.mark.parametrize(
    ("name", "axes", "dtype", "message"),
    [
        ("a.jpg", "YX", "u1", r"End the name in \.tif, \.ome\.tif, \.ome\.zarr, \.png or \.mrc"),
        ("a.png", "ZYX", "u1", "PNG cannot hold"),
        ("a.png", "YX", "f4", "PNG cannot hold float32"),
        ("a.ome.tif", "YX", "f2", "OME-TIFF cannot hold float16"),
        ("a.ome.tif", "STZYX", "u1", "cannot hold the axes STZYX"),
        ("a.zarr", "STZYX", "u1", "cannot hold the axes STZYX"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(name, axes, dtype, message, tmp_path):
    with pytest.raises(n2v.InputError, match=message):
        n2v.write(tmp_path / name, calibrated(axes, dtype))
    assert list(tmp_path.iterdir()) == []


def test_a_journal_ignores_a_cut_line_and_another_job(tmp_path):
    journal = Journal(tmp_path / "journal", "this job")
    assert not journal.is_started()
    journal.start()
    journal.add(4, Finished(9, 7))
    journal.add(15, Finished(9, 20))
    journal.path.write_bytes(journal.path.read_bytes()[:-6])
    journal.add(2, Finished(9, 0))
    assert journal.is_started()
    assert journal.finished() == {4: Finished(9, 7), 2: Finished(9, 0)}
    assert not Journal(journal.path, "another job").is_started()


def test_a_png_keeps_the_note_as_text(tmp_path):
    metadata = {"n2v": {"model": "abc", "source": ["acTL IDAT é.png", 1, 2, None]}, "info": "long " * 2000}
    n2v.write(tmp_path / "a.png", n2v.Image(calibrated("YX").data, "YX", metadata=metadata))
    assert n2v.read(tmp_path / "a.png").metadata.items() >= metadata.items()
    assert np.array_equal(n2v.read(tmp_path / "a.png"), calibrated("YX"))
    with PIL.Image.open(tmp_path / "a.png") as independent:
        assert list(independent.text) == ["n2v"]


@pytest.mark.parametrize("name", ["a.tif", "a.mrc"])
def test_no_plane_on_an_offset_is_flattened(name, tmp_path):
    if name == "a.mrc":
        need("mrcfile")
    counts = np.random.default_rng(0).poisson(400, (12, 32, 32)).astype("u4")
    for planes in (slice(None), *range(12)):
        image = counts.copy()
        image[planes] += 4_000_000_000
        with pytest.raises(n2v.InputError, match="offset"):
            n2v.write(tmp_path / name, image, dtype="float32")
    assert not list(tmp_path.iterdir())
    counts[0, 5, 5] = 2**32 - 1  # a detector's mark is no offset, and neither is the background of a smooth image
    for image in (counts, 100 + 1000 * np.exp(-np.square(np.mgrid[:256, :256] - 40).sum(axis=0) / 200)):
        n2v.write(tmp_path / name, image, dtype="float32")
        assert np.array_equal(n2v.read(tmp_path / name), image.astype("f4"))


@pytest.mark.parametrize(
    ("dtype", "words"), [("i1", ".ome.tif"), ("u4", ".ome.tif"), ("f8", ".ome.tif"), ("i8", "not open")]
)
def test_a_plain_tif_that_imagej_cannot_hold_is_warned_of(dtype, words, tmp_path):
    with pytest.warns(n2v.N2VWarning, match=f"ImageJ's TIFF cannot hold.*{words}"):
        n2v.write(tmp_path / "a.tif", np.ones((8, 8), dtype))
