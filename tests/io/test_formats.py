"""Gatan, LIF, ND2, DeltaVision, Imaris, and what bioio reads."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest
from image_support import pixels
from made_files import MOVIE, NANOMETRES, save_dm, save_dv, save_ims, save_lif
from support import need

import n2v


@pytest.mark.parametrize("suffix", [".dm3", ".dm4"])
@pytest.mark.parametrize(("unit", "axis", "step"), [("µm", "Z", {"Z": 2}), ("s", "T", {"T": 2}), ("eV", "S", {})])
def test_gatan(suffix, unit, axis, step, tmp_path):
    need("ncempy")
    image = n2v.read(save_dm(tmp_path / f"a{suffix}", pixels(3, 8, 9), [(2.0, unit), *NANOMETRES]))
    assert np.array_equal(image, pixels(3, 8, 9))
    assert (image.axes, image.scale) == (axis + "YX", pytest.approx({"Y": 5e-4, "X": 5e-4, **step}))


def test_a_gatan_diffraction_pattern_has_no_pixel_size_and_a_transform_is_refused(tmp_path):
    need("ncempy")
    assert n2v.read(save_dm(tmp_path / "a.dm4", pixels(8, 9), [(0.5, "1/nm")] * 2)).scale == {}
    with pytest.raises(n2v.InputError, match="complex"):
        n2v.read(save_dm(tmp_path / "b.dm4", pixels(8, 9, dtype="c8"), NANOMETRES))


SPECTRA = {"Meta Data": {"Format": "Spectrum image"}}


@pytest.mark.parametrize(
    ("calibrations", "tags", "axes", "sized", "kept"),
    [
        ([(0.125, "1/nm")] * 2, {}, "YX", "", "X: steps of 0.125 1/nm"),
        ([(0.5, "nm"), (0.25, "nm")], SPECTRA, "YX", "Y", "X: steps of 0.25 nm"),
        ([(0.25, "nm"), *NANOMETRES], SPECTRA, "SYX", "YX", "axis 0: steps of 0.25 nm"),
        ([*NANOMETRES, (2.0, "mrad"), (2.0, "mrad")], {}, "STYX", "", "axis 1: steps of 0.5 nm"),
    ],
)
def test_gatan_units_that_are_no_pixel_size_stay_with_their_axis(calibrations, tags, axes, sized, kept, tmp_path):
    need("ncempy")
    source = save_dm(tmp_path / "a.dm4", pixels(*(2, 3, 8, 9)[-len(axes) :]), calibrations, **tags)
    assert {notice.code for notice in n2v.read(source).metadata["notices"]} == {"units"}
    n2v.write(tmp_path / "a.tif", source)
    image = n2v.read(tmp_path / "a.tif")
    assert (image.axes, image.scale) == (axes, pytest.approx(dict.fromkeys(sized, 5e-4)))
    assert kept in image.metadata["info"]


@pytest.mark.filterwarnings("ignore::n2v.N2VWarning")
def test_a_lif_series_of_mixed_types_is_refused_by_itself(tmp_path):
    need("liffile")
    good = pixels(2, 40, 40)
    path = save_lif(tmp_path / "a.lif", {"mixed": [good[0].astype("u1"), good[1]], "good": list(good)})
    assert np.array_equal(n2v.read(path, series=1), good)
    with pytest.raises(n2v.InputError, match=r"series 0\): the channels of mixed differ in pixel type"):
        n2v.read(path, series=0)
    with pytest.warns(n2v.N2VWarning, match="differ in pixel type.*left out"):
        model = n2v.train(path, series="all", time=0, progress=False)
    results = model.predict_files(path, tmp_path / "out", series="all", check=False, progress=False)
    assert [(result.series, result.error) for result in results] == [(0, results[0].error), (1, None)]
    assert "differ in pixel type" in str(results[0].error)


@pytest.mark.parametrize(
    ("absent", "sizes", "codes"),
    [
        (range(24, 30), (2, 10), ["stopped"]),
        (range(4, 30), (1, 4), ["stopped"]),
        ([13], (3, 10), ["missing_planes"]),
        ([], (3, 10), []),
    ],
)
def test_frames_that_an_nd2_lacks_are_left_out_or_named(absent, sizes, codes, shared, tmp_path):
    whole = need("nd2").imread(shared / "formats/nd2/cluster.nd2")
    content = (shared / "formats/nd2/cluster.nd2").read_bytes()
    for frame in absent:
        content = content.replace(b"ImageDataSeq|%d!" % frame, b"UnusedChunks|%d!" % frame)
        whole[divmod(frame, 10)] = 0
    (tmp_path / "a.nd2").write_bytes(content)
    image = n2v.read(tmp_path / "a.nd2")
    assert np.array_equal(image, whole[: sizes[0], : sizes[1]])
    assert [notice.code for notice in image.metadata.get("notices", ())] == codes
    assert len(image.metadata["times"]) == sizes[0]


def test_a_colour_nd2_that_was_stopped_among_its_positions(tmp_path, monkeypatch):
    """With a stand-in for the library's file, as no such file may be shipped. Frame n has a red of n."""
    chunks = {b"ImageDataSeq|%d!" % frame: (0, 10) for frame in range(4)}
    file = SimpleNamespace(sizes={"T": 2, "P": 3, "Y": 8, "X": 8, "S": 3}, shape=(2, 3, 8, 8, 3), dtype=np.dtype("u1"))
    vars(file).update(is_rgb=True, is_legacy=False, metadata=None, experiment=(), _rdr=SimpleNamespace(chunkmap=chunks))
    file.read_frame = lambda index: np.broadcast_to(np.uint8([200, 100, index]), (8, 8, 3))
    monkeypatch.setattr(need("nd2"), "ND2File", lambda _: nullcontext(file))
    (tmp_path / "a.nd2").write_bytes(bytes(1000))
    found = [n2v.read(tmp_path / "a.nd2", series=position)[:, 0, 0].tolist() for position in range(3)]
    assert found == [[[0, 100, 200], [3, 100, 200]], [[1, 100, 200]], [[2, 100, 200]]]


@pytest.mark.parametrize(("order", "byte_order"), [("TCZ", "<"), ("CTZ", "<"), ("TZC", "<"), ("TCZ", ">")])
def test_deltavision(order, byte_order, tmp_path):
    need("mrc")
    image = n2v.read(save_dv(tmp_path / "a.dv", MOVIE, order, byte_order))
    assert image.axes == order + "YX"
    assert np.array_equal(np.asarray(image).transpose([image.axes.index(axis) for axis in "TCZYX"]), MOVIE)
    assert [image.scale[axis] for axis in "ZYX"] == pytest.approx([0.25, 0.08, 0.08])
    assert image.channel_names == ("525 nm", "526 nm")


def test_deltavisions_records_of_planes(tmp_path):
    need("mrc")
    image = n2v.read(save_dv(tmp_path / "a.r3d", MOVIE, "CTZ"))
    assert (image.scale["T"], image.metadata["times"]) == (2, [0, 2, 4])
    assert image.metadata["origin"] == {"Z": 5, "Y": 200, "X": 100}
    assert image.metadata["channels"][1] == pytest.approx({"excitation": 489, "emission": 526, "exposure": 0.1})


def test_imaris_is_read_without_its_padding(tmp_path):
    image = n2v.read(save_ims(tmp_path / "a.ims", MOVIE, compression="gzip"))
    for key in np.s_[..., 1, (-1, slice(None), slice(3, 99)), (..., slice(None, None, -3)), (0, 1, 4, 19, 21), :0]:
        assert np.array_equal(image[key], MOVIE[key])
    assert (image.axes, image.scale) == ("TCZYX", {"T": 3, "Z": 2, "Y": 0.5, "X": 0.5})
    assert image.channel_names == ("dye é0", "dye é1")
    assert image.metadata["origin"] == {"Z": 4, "Y": 0, "X": -10}
    assert image.metadata["channels"][1] == {"colour": "FFFF00", "display_range": [10, 200], "emission": 520}


def test_a_stopped_imaris_file_with_lz4(tmp_path):
    image = n2v.read(save_ims(tmp_path / "a.ims", MOVIE[:1, :1], planned=3, **need("hdf5plugin").LZ4()))
    assert image.axes == "ZYX"
    assert np.array_equal(image, MOVIE[0, 0])
    assert "first 1 of 3" in image.metadata["notices"][0].facts


def test_other_suffixes_go_to_bioio(tmp_path):
    need("bioio", "bioio_imageio")
    data = pixels(8, 9, 3, dtype="u1")
    PIL.Image.fromarray(data).save(tmp_path / "a.bmp")
    image = n2v.read(tmp_path / "a.bmp")
    assert (image.axes, image.scale) == ("YXC", {})
    assert np.array_equal(image[2:5], data[2:5])


@pytest.mark.parametrize(("name", "package"), [("a.bmp", "bioio-imageio"), ("a.OIR", "bioformats"), ("a.x", "bioio")])
def test_without_bioio_the_package_is_named(name, package, tmp_path, monkeypatch):
    monkeypatch.setattr("n2v.io.formats.bioio.find_spec", lambda _: None)
    (tmp_path / name).write_bytes(b"pixels")
    with pytest.raises(n2v.InputError, match=package):
        n2v.read(tmp_path / name)
