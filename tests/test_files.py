"""Reading and writing images."""

import pickle
import struct
from contextlib import suppress

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from support import need

import n2v
from n2v.images.sources import find_files, read_all

SCALE = {"T": 2.5, "Z": 0.7, "Y": 0.125, "X": 0.11}
NAMES = ("DAPI <&> é", 'GFP "2"')


def pixels(*shape, dtype="u2"):
    return np.random.default_rng(0).integers(0, 250, shape).astype(dtype)


def calibrated(axes="TZCYX", dtype="u2"):
    shape = [{"S": 3, "T": 3, "Z": 4, "C": 2, "Y": 20, "X": 24}[axis] for axis in axes]
    return n2v.Image(pixels(*shape, dtype=dtype), axes, scale=SCALE, channel_names=NAMES if "C" in axes else ())


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "lzw"}, {"byteorder": ">"}, {"bigtiff": True}, {"compression": "zlib", "tile": (16, 16)}],
)
def test_tiff_variants_read_the_same(options, tmp_path):
    data = pixels(5, 40, 50)
    tifffile.imwrite(tmp_path / "é 1.TIF", data, **options)
    image = n2v.read(tmp_path / "é 1.TIF")
    assert (image.axes, image.scale) == ("SYX", {})
    assert np.array_equal(image, data)
    assert np.array_equal(pickle.loads(pickle.dumps(image))[1:4, 7, ::2], data[1:4, 7, ::2])


def test_png_keeps_its_values(tmp_path):
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(deep := pixels(9, 8, 3) * 257))
    assert np.array_equal(n2v.read(tmp_path / "deep.png"), deep)
    palette = PIL.Image.fromarray(indices := pixels(9, 8, dtype="u1"))
    palette.putpalette(pixels(768, dtype="u1").tolist())
    for name in ("palette.png", "palette.tif"):
        palette.save(tmp_path / name)
        assert np.array_equal(n2v.read(tmp_path / name), indices)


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
    assert (back.scale, back.channel_names, back.dtype) == (
        pytest.approx(image.scale),
        image.channel_names,
        image.dtype,
    )
    assert [path.name for path in tmp_path.iterdir()] == [f"a{suffix}"]


def test_imagej_metadata_as_fiji_reads_it(tmp_path):
    n2v.write(tmp_path / "a.tif", calibrated())
    with tifffile.TiffFile(tmp_path / "a.tif") as tif:
        info = tif.imagej_metadata
        assert tif.pages[0].resolution == pytest.approx((1 / 0.11, 1 / 0.125))
    assert [info[key] for key in ("frames", "slices", "channels", "spacing", "finterval", "unit")] == [
        3,
        4,
        2,
        0.7,
        2.5,
        "um",
    ]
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
    reader, io = need("ome_zarr.reader"), need("ome_zarr.io")
    n2v.write(tmp_path / "a.ome.zarr", calibrated("TCZYX"))
    node = next(reader.Reader(io.parse_url(tmp_path / "a.ome.zarr"))())
    assert np.array_equal(np.asarray(node.data[0]), calibrated("TCZYX"))
    assert node.metadata["coordinateTransformations"][0][0]["scale"] == [2.5, 1, 0.7, 0.125, 0.11]
    assert tuple(node.metadata["channel_names"]) == NAMES


def test_a_large_result_becomes_bigtiff(tmp_path, monkeypatch):
    monkeypatch.setattr("n2v.images.writing._CLASSIC_TIFF_LIMIT", 100)
    n2v.write(tmp_path / "a.tif", calibrated())
    assert (tmp_path / "a.tif").read_bytes()[2] == 43
    assert n2v.read(tmp_path / "a.tif").scale == pytest.approx(SCALE)


def test_other_units_are_converted(tmp_path):
    info = {"axes": "TYX", "unit": "nm", "finterval": 2, "tunit": "min"}
    tifffile.imwrite(tmp_path / "a.tif", pixels(5, 8, 8), imagej=True, resolution=(0.02, 0.02), metadata=info)
    assert n2v.read(tmp_path / "a.tif").scale == pytest.approx({"T": 120, "Y": 0.05, "X": 0.05})
    assert n2v.read(tmp_path / "a.tif", axes="ZYX").scale == pytest.approx({"Y": 0.05, "X": 0.05})


def test_several_images_in_a_file_need_a_choice(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tif:
        tif.write(pixels(20, 20))
        tif.write(pixels(30, 30))
    with pytest.raises(n2v.InputError, match=r"2 images.*--series"):
        n2v.read(tmp_path / "a.ome.tif")
    with pytest.raises(n2v.InputError, match="no series 2"):
        n2v.read(tmp_path / "a.ome.tif", series=2)
    assert n2v.read(tmp_path / "a.ome.tif", series=1).shape == (30, 30)
    assert [series["shape"] for series in n2v.inspect(tmp_path / "a.ome.tif").series] == [[20, 20], [30, 30]]


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"ome": True}, {"metadata": None}, {"compression": "zlib", "metadata": None}]
)
@pytest.mark.parametrize("kept", [0.3, 0.6])
def test_a_truncated_stack_is_never_read_in_part(options, kept, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", pixels(8, 64, 64), **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(n2v.InputError, match=r"a\.tif"):
        np.asarray(n2v.read(path))


def test_absurd_sizes_are_refused_from_the_header(tmp_path):
    for name, options in {"raw.tif": {}, "packed.tif": {"compression": "zlib"}}.items():
        tifffile.imwrite(tmp_path / name, pixels(8, 8), metadata=None, **options)
        with tifffile.TiffFile(tmp_path / name, mode="r+") as tif:
            for tag in ("ImageWidth", "ImageLength"):
                tif.pages[0].tags[tag].overwrite(2_000_000, dtype=4)
    png = imagecodecs.png_encode(pixels(8, 8))
    (tmp_path / "a.png").write_bytes(png[:16] + struct.pack(">II", 30000, 30000) + png[24:])
    for name in ("raw.tif", "packed.tif", "a.png"):
        with pytest.raises(n2v.InputError, match=name):
            n2v.read(tmp_path / name)


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intact")
    n2v.write(folder / "imagej.tif", calibrated("CYX"))
    n2v.write(folder / "a.ome.tif", calibrated("CYX"))
    n2v.write(folder / "a.png", pixels(20, 20))
    tifffile.imwrite(folder / "lzw.tif", pixels(2, 20, 20), compression="lzw")
    return sorted(folder.iterdir())


@settings(max_examples=300)
@given(
    st.integers(0, 3), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=5), st.integers(0, 6000)
)
def test_damaged_images_give_only_our_errors(intact, tmp_path_factory, which, changes, length):
    content = bytearray(intact[which].read_bytes())
    for place, value in changes:
        content[place % len(content)] = value
    path = tmp_path_factory.mktemp("damaged") / intact[which].name
    path.write_bytes(content[: 6000 - length])
    with suppress(n2v.N2VError):
        assert n2v.inspect(path).shape


EXPECTED = {
    "czi/tiles_z.czi": ("CZYX", (2, 2, 512, 510), {"Z": 4.0, "Y": 0.8303, "X": 0.8303}),
    "czi/RGB-multichannel.czi": ("SYXC", (7, 81, 147, 3), {"Y": 2.9585, "X": 2.9585}),
    "nd2/cluster.nd2": ("TZCYX", (3, 10, 2, 31, 38), {"Z": 0.5, "Y": 0.1678, "X": 0.1678}),
    "lif/xz-example.lif": ("TCYX", (20, 2, 128, 128), {"T": 0.53, "Y": 0.1403, "X": 0.1403}),
    "mrc/EMD-3197.map": ("ZYX", (20, 20, 20), dict.fromkeys("ZYX", 0.00114)),
    "ome_tiff/multifile_master/multifile-Z3.ome.tiff": ("ZYX", (5, 24, 18), None),
    "micromanager_ndtiff/NDTiff3.2_monochrome_NDTiffStack.tif": ("TZYX", (8, 16, 64, 64), None),
    "ome_zarr/image-03.zarr": ("ZYX", None, dict.fromkeys("ZYX", 1.0)),
    "ome_zarr/6001240_labels_v0.5.zarr": ("CZYX", None, {"Z": 0.5002, "Y": 1.4416, "X": 1.4416}),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_axes_and_calibration_of_real_files(name, shared):
    need("zarr", "nd2", "liffile", "mrcfile", "pylibCZIrw")
    image, (axes, shape, scale) = n2v.read(shared / "formats" / name, series=0), EXPECTED[name]
    assert (image.axes, image.shape) == (axes, shape or image.shape)
    assert scale is None or image.scale == pytest.approx(scale, rel=0.02)


def test_pixels_are_those_of_the_formats_own_libraries(shared):
    nd2, liffile, mrcfile = (need(name) for name in ("nd2", "liffile", "mrcfile"))
    for name, reader in {
        "nd2/cluster.nd2": nd2.imread,
        "lif/xz-example.lif": liffile.imread,
        "mrc/EMD-3001.map": mrcfile.read,
    }.items():
        assert np.array_equal(n2v.read(shared / "formats" / name, series=0), reader(shared / "formats" / name))


def test_every_real_file_reads_and_writes_back(shared, tmp_path):
    need("zarr", "nd2", "liffile", "mrcfile", "pylibCZIrw")
    sets = [shared / "formats/ome_tiff" / name for name in ("multifile_master", "prairie_tseries")]
    assert [len(find_files(folder)) for folder in sets] == [1, 1]
    for folder in (*(shared / "formats").iterdir(), *sets):
        for image in (image for file in find_files(folder) for image in read_all(file, series="all")):
            n2v.write(tmp_path / "a.tif", image)
            back = n2v.read(tmp_path / "a.tif")
            assert (back.axes, back.scale) == (image.axes, pytest.approx(image.scale, rel=1e-4)), image.name
            assert np.array_equal(back, image, equal_nan=True), image.name
