"""Reading files that are made here."""

import pickle

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
from image_support import pixels
from support import python

import n2v
from n2v.io.formats import FORMATS
from n2v.io.sources import read_all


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
    deep = pixels(9, 8, 3) * 257
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(deep))
    assert np.array_equal(n2v.read(tmp_path / "deep.png"), deep)
    indices = pixels(9, 8, dtype="u1")
    palette = PIL.Image.fromarray(indices)
    palette.putpalette(pixels(768, dtype="u1").tolist())
    for name in ("palette.png", "palette.tif"):
        palette.save(tmp_path / name)
        assert np.array_equal(n2v.read(tmp_path / name), indices)


def test_other_units_are_converted(tmp_path):
    info = {"axes": "TYX", "unit": "nm", "finterval": 2, "tunit": "min"}
    tifffile.imwrite(tmp_path / "a.tif", pixels(5, 8, 8), imagej=True, resolution=(0.02, 0.02), metadata=info)
    assert n2v.read(tmp_path / "a.tif").scale == pytest.approx({"T": 120, "Y": 0.05, "X": 0.05})
    assert n2v.read(tmp_path / "a.tif", axes="ZYX").scale == pytest.approx({"Y": 0.05, "X": 0.05})


def test_several_images_in_a_file_need_a_choice(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tif:
        tif.write(pixels(20, 20))
        tif.write(pixels(30, 30))
    with pytest.raises(n2v.InputError, match=r"2 images.*series="):
        n2v.read(tmp_path / "a.ome.tif")
    with pytest.raises(n2v.InputError, match="no series 2"):
        n2v.read(tmp_path / "a.ome.tif", series=2)
    assert n2v.read(tmp_path / "a.ome.tif", series=1).shape == (30, 30)
    assert [series["shape"] for series in n2v.inspect(tmp_path / "a.ome.tif").series] == [[20, 20], [30, 30]]


def test_each_stage_position_is_an_image(tmp_path):
    data = pixels(2, 5, 8, 9)
    tifffile.imwrite(tmp_path / "a.tif", data, metadata={"axes": "ZRYX"})
    images = read_all(tmp_path / "a.tif", series="all")
    assert [image.axes for image in images] == ["ZYX"] * 5
    assert np.array_equal(np.stack(images, axis=1), data)


def test_metadata_is_a_plain_dict_that_keeps_the_users_entries(tmp_path):
    n2v.write(tmp_path / "a.png", pixels(8, 8))
    metadata = n2v.read(tmp_path / "a.png").metadata
    assert type(metadata) is dict
    assert metadata == {"palette": False, "axes_guessed": False, "series": None}
    assert n2v.Image(pixels(8, 8), "YX", metadata={"mine": 1}).metadata == {"mine": 1}


def test_no_two_formats_claim_one_name():
    suffixes = [suffix for known in FORMATS for suffix in known.suffixes]
    endings = [ending for known in FORMATS for saver in known.savers for ending in saver.endings]
    for names in (suffixes, endings):
        assert len(set(names)) == len(names)
        assert all(name.startswith(".") and name.islower() for name in names)


def test_a_tiff_needs_no_optional_library(tmp_path):
    code = """
import sys, numpy, n2v
n2v.write(sys.argv[1], numpy.ones((8, 8)))
numpy.asarray(n2v.read(sys.argv[1]))
print(*sys.modules)
"""
    imported = set(python(code, tmp_path / "a.tif").split())
    assert "tifffile" in imported
    assert imported.isdisjoint({"zarr", "nd2", "liffile", "mrcfile", "pylibCZIrw", "tensorflow"})
