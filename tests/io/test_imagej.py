"""Our files in real ImageJ, which is started once for all of them. Debian's package `imagej` has it."""

import itertools
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from image_support import SCALE, pixels
from support import unavailable, untrained

import n2v
from n2v.internals.N2V_DataGenerator import imread

JAR = Path(os.environ.get("N2V_IMAGEJ", "/usr/share/java/ij.jar"))
SIZES = {"S": 5, "T": 3, "Z": 4, "C": 2, "Y": 6, "X": 7}
TYPES = ("uint8", "uint16", "int16", "float32")

# For each file: its sizes, its steps, and each plane's values as ImageJ measures them. One is also saved again.
MACRO = r"""
folder = getArgument();
setBatchMode(true);
names = getFileList(folder + "/ours");
for (i = 0; i < names.length; i++) {
    open(folder + "/ours/" + names[i]);
    if (names[i] == "result.tif") {
        saveAs("Tiff", folder + "/saved/result.tif");
        File.saveString(getImageInfo(), folder + "/info.txt");
    }
    bits = bitDepth();
    getDimensions(width, height, channels, slices, frames);
    getVoxelSize(dx, dy, dz, unit);
    file = File.open(folder + "/facts/" + names[i] + ".txt");
    print(file, "" + frames + " " + slices + " " + channels + " " + height + " " + width + " " + bits + " " + unit);
    print(file, d2s(Stack.getFrameInterval(), 9) + " " + d2s(dz, 9) + " " + d2s(dy, 9) + " " + d2s(dx, 9));
    for (t = 1; t <= frames; t++) for (z = 1; z <= slices; z++) for (c = 1; c <= channels; c++) {
        if (nSlices > 1) Stack.setPosition(c, z, t);
        line = "";
        for (y = 0; y < height; y++) for (x = 0; x < width; x++) {
            if (bits == 24) line += d2s(getPixel(x, y) & 0xffffff, 0) + " ";
            else line += d2s(getValue(x, y), 4) + " ";
        }
        print(file, line);
    }
    File.close(file);
    close();
}
"""


def made(axes, dtype, alpha=False, **lengths):
    data = pixels(*[(SIZES | lengths)[axis] for axis in axes], dtype=dtype)
    offset = {"int16": -100, "uint16": 40000, "float32": -0.25}.get(dtype, 0)
    return n2v.Image(data + offset, axes, scale=SCALE, alpha=alpha)


def orders(letters):
    return ["".join(order) for order in itertools.permutations(letters)]


def cases():
    """Every order of five axes, and every type with each choice of axes, with lengths of 1, and in colour."""
    in_turn = itertools.cycle(TYPES)
    found = {f"{axes}-{dtype}": made(axes, dtype) for axes, dtype in zip(orders("TZCYX"), in_turn, strict=False)}
    choices = ["".join(some) for count in range(4) for some in itertools.combinations("STCZ", count)]
    for dtype in TYPES:
        for outer in choices:
            if outer != "STZ":
                found[f"{outer}YX-{dtype}"] = made(outer + "YX", dtype)
        for axis in "TCZYX":
            found[f"one-{axis}-{dtype}"] = made("TCZYX", dtype, **{axis: 1})
        for axis in "STZ":
            found[f"six-axes-one-{axis}-{dtype}"] = made("ZCSTYX", dtype, **{axis: 1})
        found[f"one-plane-{dtype}"] = made("STCZYX", dtype, S=1, T=1, C=1, Z=1)
        found[f"three-wide-{dtype}"] = made("ZYX", dtype, X=3)
        found[f"channels-last-{dtype}"] = made("ZYXC", dtype)
        for axes in ("YXC", "SYXC", "ZTYXC"):
            found[f"rgb-{axes}-{dtype}"] = made(axes, dtype, C=3)
        found[f"rgba-{dtype}"] = made("YXC", dtype, alpha=True, C=4)
    return found


CASES = cases()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not (JAR.is_file() and shutil.which("java") and shutil.which("xvfb-run")):
        unavailable("ImageJ or Xvfb is not installed")
    folder = tmp_path_factory.mktemp("imagej")
    for name in ("ours", "saved", "facts"):
        (folder / name).mkdir()
    for name, image in CASES.items():
        n2v.write(folder / "ours" / f"{name}.tif", image)
    raw = replace(made("CZYX", "uint8", Y=24, X=20), metadata={"info": "Objective = 63x"})
    n2v.write(folder / "raw.tif", raw)
    untrained(channels=2).predict(folder / "raw.tif", out=folder / "ours/result.tif", progress=False)
    (folder / "report.ijm").write_text(MACRO)
    java = ["java", "-Dfile.encoding=UTF-8", f"-Duser.home={folder}", "-jar", JAR, "-port0"]
    java += ["-batch", folder / "report.ijm", folder]
    # ImageJ reports a file that it cannot open in a dialog, which waits for ever.
    done = subprocess.run(["xvfb-run", "-a", "timeout", "120", *java], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


def as_hyperstack(image):
    """The pixels with the axes TZCYX, where S takes the place of a free T or Z."""
    sizes = {axis: length for axis, length in image.sizes.items() if length > 1}
    axes = "".join(sizes).replace("S", "Z" if "T" in sizes else "T")
    planes = np.asarray(image).squeeze().transpose([axes.index(axis) for axis in "TZCYX" if axis in axes])
    return planes.reshape([sizes[list(sizes)[axes.index(axis)]] if axis in axes else 1 for axis in "TZCYX"])


def assert_shown(folder, name, image):
    facts, steps, *planes = (folder / "facts" / f"{name}.tif.txt").read_text("utf-8").splitlines()
    *shape, bits, unit = facts.split()
    found = np.array([plane.split() for plane in planes], float).reshape([int(length) for length in shape])
    expected = as_hyperstack(image)
    if name.startswith("rgb") and image.dtype == np.uint8:
        assert bits == "24", name
        expected = np.einsum("tzcyx,c->tzyx", expected[:, :, :3], [2**16, 2**8, 1])[:, :, None]
    else:
        assert int(bits) == 8 * image.dtype.itemsize, name
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0, strict=False, err_msg=name)
    assert (found.shape, unit) == (expected.shape, "µm"), name
    shown = dict(zip("TZYX", map(float, steps.split()), strict=True))
    assert {axis: shown[axis] for axis in image.scale} == pytest.approx(image.scale), name


def test_imagej_shows_the_sizes_calibration_and_pixels(folder):
    for name, image in CASES.items():
        assert_shown(folder, name, image)
    assert_shown(folder, "result", n2v.read(folder / "ours/result.tif"))


def test_show_info_has_the_settings_and_the_inputs_text(folder):
    record = n2v.read(folder / "ours/result.tif").metadata["n2v"]
    shown = (folder / "info.txt").read_text("utf-8")
    assert f"\nn2v model = {record['model']}\nn2v method = auto\n" in shown
    assert "\nObjective = 63x" in shown


def test_a_result_that_imagej_has_saved_reads_as_before(folder):
    ours, saved = (n2v.read(folder / place / "result.tif") for place in ("ours", "saved"))
    assert (saved.axes, saved.metadata["info"]) == ("CZYX", "Objective = 63x")
    assert saved.metadata["n2v"] == ours.metadata["n2v"]
    assert np.array_equal(saved, ours)


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif"])
def test_every_case_reads_back_as_it_was(suffix, tmp_path):
    for name, image in CASES.items():
        if suffix == ".ome.tif" and (set("STZ") <= set(image.axes) or image.dtype != np.uint8):
            continue
        n2v.write(tmp_path / f"a{suffix}", image)
        back = n2v.read(tmp_path / f"a{suffix}")
        assert (back.axes, back.dtype, back.alpha) == (image.axes, image.dtype, image.alpha), name
        assert back.scale == pytest.approx(image.scale), name
        assert np.array_equal(back, image), name


@pytest.mark.parametrize(
    "key",
    np.s_[..., 1, -1, :0, (0, slice(5, 0, -2)), (..., 2, slice(None, None, 3)), (1, 2, 3, 0), [1, 0], (None, 1)],
)
def test_reordered_pixels_are_indexed_like_any_array(key, tmp_path):
    image = made("CXZY", "uint16")
    n2v.write(tmp_path / "a.tif", image)
    np.testing.assert_array_equal(n2v.read(tmp_path / "a.tif")[key], image[key], strict=True)


def test_labels_stay_with_their_planes(tmp_path):
    labels = [f"c{c} z{z}" for c in range(2) for z in range(4)]
    n2v.write(tmp_path / "a.tif", replace(made("CZYX", "uint8"), metadata={"labels": labels}))
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert file.imagej_metadata["Labels"][:3] == ["c0 z0", "c1 z0", "c0 z1"]
    assert n2v.read(tmp_path / "a.tif").metadata["labels"] == labels


def test_a_float_picture_has_the_colours_of_its_input(tmp_path):
    n2v.write(tmp_path / "a.tif", made("YXC", "uint8", alpha=True, C=4), dtype="float32")
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        header = file.imagej_metadata
    assert [table[:, -1].tolist() for table in header["LUTs"]] == [[255, 0, 0], [0, 255, 0], [0, 0, 255], [0, 0, 0]]
    assert (header["mode"], header["Ranges"]) == ("composite", (0, 255) * 4)


@pytest.mark.parametrize(
    ("header", "dtype", "axes"),
    [("channels=3\nmode=composite\n", "u2", "CYX"), ("", "u2", "YXC"), ("channels=3\n", "u1", "YXC")],
)
def test_an_interleaved_composite_is_channels(header, dtype, axes, tmp_path):
    stored = pixels(8, 9, 3, dtype=dtype)
    text = f"ImageJ=1.54f\n{header}"
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", metadata=None, description=text)
    image = n2v.read(tmp_path / "a.tif")
    assert image.axes == axes
    assert np.array_equal(imread(tmp_path / "a.tif"), stored)  # as for programs of 0.3.x
    assert np.array_equal(image, stored.transpose(["YXC".index(axis) for axis in axes]))


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_the_shown_settings_do_not_pile_up(name, tmp_path):
    record = {"method": "auto", "settings": {f"setting{number}": number for number in range(30)}}
    image = replace(made("YX", "uint8"), metadata={"n2v": record, "info": "  indented\nGain = 2"})
    for _ in range(2):
        n2v.write(tmp_path / name, image)
        image = n2v.read(tmp_path / name)
    assert (image.metadata["n2v"], image.metadata["info"]) == (record, "  indented\nGain = 2")
    assert (tmp_path / name).read_bytes().replace(b"\0", b"").count(b"n2v method = auto") == 1


@pytest.mark.parametrize(("dtype", "names"), [(None, "a.tif b.tiff"), ("float64", "a.ome.tif b.ome.tif")])
def test_a_batch_names_what_imagej_cannot_hold_for_bio_formats(dtype, names, tmp_path):
    for name in ("a.npy", "b.tiff"):
        (np.save if name == "a.npy" else tifffile.imwrite)(tmp_path / name, pixels(24, 20))
    inputs = [tmp_path / "a.npy", tmp_path / "b.tiff"]
    results = untrained().predict_files(inputs, tmp_path / "out", dtype=dtype, check=False, progress=False)
    assert [result.output.name for result in results if result.error is None] == names.split()
