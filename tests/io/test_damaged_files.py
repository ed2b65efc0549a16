"""A damaged file gives a message, and never a part of its image."""

import struct
from contextlib import suppress

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from image_support import calibrated, pixels
from made_files import MAKERS
from support import need

import n2v


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"ome": True}, {"metadata": None}, {"compression": "zlib", "metadata": None}]
)
@pytest.mark.parametrize("kept", [0.3, 0.6])
def test_a_truncated_stack_is_never_read_in_part(options, kept, tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, pixels(8, 64, 64), **options)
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


@pytest.mark.parametrize("name", MAKERS)
def test_damaged_files_give_only_our_errors(name, tmp_path):
    need("ncempy", "mrc", "mrcfile")
    MAKERS[name](tmp_path / name)
    intact = np.fromfile(tmp_path / name, "u1")
    for share in (0.01, 0.3, 0.9):
        intact[: int(share * len(intact))].tofile(tmp_path / f"{share}{name}")
        with pytest.raises(n2v.InputError, match=name):
            np.asarray(n2v.read(tmp_path / f"{share}{name}"))
    rng = np.random.default_rng(0)
    for trial in range(20):
        damaged = intact.copy()
        damaged[rng.integers(0, 300, 3)] = rng.integers(0, 256, 3)
        damaged.tofile(tmp_path / f"{trial}{name}")
        with suppress(n2v.N2VError):
            assert np.asarray(n2v.read(tmp_path / f"{trial}{name}")).size
