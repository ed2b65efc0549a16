"""Gatan, LIF, ND2, DeltaVision, Imaris, HDF5, .npy, and what bioio reads."""

import json
import os
from contextlib import nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import PIL.Image
import pytest
import tifffile
from image_support import pixels
from made_files import save_dm, save_dv, save_ims, save_lif
from support import need, unavailable, untrained, wait_until

import n2v
from n2v.cli import main
from n2v.io import open_files
from n2v.io.folders import find_files
from n2v.io.reading import list_series

MOVIE = pixels(3, 2, 5, 20, 22)
NANOMETRES = [(0.5, "nm")] * 2


def save_h5(path, data, **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("raw", data=data, compression="gzip").attrs.update(attributes)
    return path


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


MAKERS = {
    "a.dm3": lambda path: save_dm(path, pixels(40, 40), NANOMETRES),
    "a.dm4": lambda path: save_dm(path, pixels(40, 40), NANOMETRES),
    "a.dv": lambda path: save_dv(path, MOVIE),
    "a.ims": lambda path: save_ims(path, MOVIE[:1]),
    "a.h5": lambda path: save_h5(path, MOVIE[0, 0]),
    "a.npy": lambda path: np.save(path, MOVIE[0, 0]),
    "a.mrc": lambda path: n2v.write(path, MOVIE[0, 0]),
}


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


def held(path):
    """Whether this process has the file open or mapped, either of which keeps Windows from moving it."""
    if not Path("/proc/self/fd").is_dir():
        unavailable("needs Linux, to list the open files")
    links = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
    return str(path.resolve()) in links or str(path.resolve()) in Path("/proc/self/maps").read_text()


def save_packed(path, planes=2):
    tifffile.imwrite(path, pixels(planes, 40, 40), compression="zlib")


ANY_FORMAT = {
    **MAKERS,
    "a.tif": save_packed,
    "a.png": lambda path: n2v.write(path, pixels(40, 40)),
    "a.jpg": lambda path: PIL.Image.fromarray(pixels(40, 40, dtype="u1")).save(path),
    "formats/nd2/cluster.nd2": None,
    "formats/lif/xz-example.lif": None,
    "formats/czi/*.czi": None,
}


@pytest.mark.filterwarnings("ignore::n2v.N2VWarning")
@pytest.mark.parametrize("name", ANY_FORMAT)
def test_no_format_stays_open_and_a_lazy_image_still_works(name, tmp_path, request):
    need("ncempy", "mrc", "mrcfile", "nd2", "liffile", "pylibCZIrw")
    if ANY_FORMAT[name]:
        ANY_FORMAT[name](path := tmp_path / name)
    else:
        path = min(request.getfixturevalue("shared").glob(name), key=lambda path: path.stat().st_size)
    image = n2v.read(path, series=0)
    assert not held(path)
    first = image[0]
    assert not held(path)
    with pytest.raises(n2v.InputError):
        n2v.read(path, series=99)
    assert not held(path)
    n2v.write(tmp_path / "copy.tif", image)
    assert not held(path)
    assert np.array_equal(np.asarray(image)[0], first)


def fail(event):
    raise n2v.InputError("the caller's own error")


CALLS = {
    "denoise": lambda path, model: n2v.denoise(path, time=0, progress=False),
    "train": lambda path, model: n2v.train(path.parent, time=0, progress=False),
    "predict": lambda path, model: model.predict(path, mask=path),
    "predict, failing": lambda path, model: model.predict(path, progress=fail),
    "predict_files": lambda path, model: model.predict_files(path, path.with_name("b.tif"), check=False),
    "response": lambda path, model: model.response(path),
    "inspect": lambda path, model: n2v.inspect(path),
    "report": lambda path, model: n2v.check(path, path).save_report(path.with_name("r.html")),
    "write, failing": lambda path, model: n2v.write(path.with_name("b.png"), path),
    "command": lambda path, model: main(["inspect", str(path.parent)]),
}


@pytest.mark.filterwarnings("ignore::n2v.N2VWarning")
@pytest.mark.parametrize("call", CALLS)
def test_no_call_leaves_its_input_open(call, tmp_path):
    save_packed(path := tmp_path / "a.tif")
    with pytest.raises(n2v.InputError) if "failing" in call else nullcontext():
        CALLS[call](path, untrained(depth=1))
    assert not held(path)


def test_a_loop_over_a_lazy_image_does_not_reopen_it_for_each_plane(tmp_path, monkeypatch):
    save_packed(path := tmp_path / "a.tif", planes=100)
    image, opens, plain_open = n2v.read(path), [], open_files._open
    monkeypatch.setattr(open_files, "_open", lambda *arguments: opens.append(1) or plain_open(*arguments))
    assert np.array_equal([image[index] for index in range(100)], pixels(100, 40, 40))
    assert len(opens) < 50
    wait_until(lambda: not held(path))
