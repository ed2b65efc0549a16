"""What TIFFs say about their images, and what other programs find in ours."""

import json
import struct
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
import tifffile
from image_support import calibrated, pixels
from support import need

import n2v

INVERTED = [list(range(255, -1, -1))] * 3
ENTRIES = {
    "origin": {"Z": -3.5, "Y": 20.5, "X": 11.0},
    "channels": [
        {"colour": "FF8000", "display_range": [1.0, 9.0], "excitation": 488.0, "emission": 510.0, "exposure": 0.1},
        {"lut": INVERTED, "display_range": [5.0, 200.0]},
    ],
    "times": [0.0, 2.4, 5.1],
    "labels": [f"plane {number}" for number in range(24)],
    "acquired": "2024-05-06T07:08:09",
    "info": "Objective = 63x <oil>\nGain = 2 µ",
    "min_is_white": True,
}
SIGNED = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}


def described(axes="TZCYX"):
    return replace(calibrated(axes), metadata=ENTRIES)


def written(path, image, **options):
    n2v.write(path, image, **options)
    return n2v.read(path)


@pytest.mark.parametrize(
    ("name", "axes"), [("a.tif", "TZCYX"), ("a.ome.tif", "TZCYX"), ("a.tif", "CZTYX"), ("a.tif", "TZYXC")]
)
@pytest.mark.parametrize("dtype", ["u2", "f8", "i8"])
def test_every_dialect_keeps_the_whole_description(name, axes, dtype, tmp_path):
    if (name, dtype) == ("a.ome.tif", "i8"):
        dtype = "i4"  # OME has no integers of 64 bits
    back = written(tmp_path / name, described(axes), dtype=dtype)
    entries = {key: back.metadata.get(key) for key in ENTRIES}
    assert entries == ENTRIES | {"origin": pytest.approx(ENTRIES["origin"])}
    assert back.channel_names == described().channel_names


def test_imagej_finds_the_description_in_its_own_fields(tmp_path):
    n2v.write(tmp_path / "a.tif", described())
    with tifffile.TiffFile(tmp_path / "a.tif") as tif:
        info = tif.imagej_metadata
        assert "properties" not in tif.pages[0].description.lower()
    assert (info["Info"], info["Labels"], info["Ranges"]) == (ENTRIES["info"], ENTRIES["labels"], (1, 9, 5, 200))
    assert [info[f"{axis}origin"] for axis in "xyz"] == pytest.approx([-100, -164, 5])
    assert (info["LUTs"][0][:, -1].tolist(), info["LUTs"][1].tolist()) == ([255, 128, 0], INVERTED)
    noted = json.loads(info["Properties"]["n2v"])["described"]["entries"]
    assert set(noted) == {"channels", "times", "acquired"}  # so that what Fiji removes stays removed
    with PIL.Image.open(tmp_path / "a.tif") as independent:
        assert independent.tag_v2[262] == 0


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4"])
def test_one_channel_keeps_its_table_and_range(dtype, tmp_path):
    entries = {"channels": [{"colour": "00FF00", "display_range": [2.0, 90.0]}]}
    back = written(tmp_path / "a.tif", replace(calibrated("TYX", dtype), metadata=entries))
    assert (back.axes, back.metadata["channels"], back.metadata["palette"]) == ("TYX", entries["channels"], False)


def test_ome_types_finds_the_description(tmp_path):
    n2v.write(tmp_path / "a.ome.tif", described("CTZYX"))
    image = need("ome_types").from_tiff(tmp_path / "a.ome.tif").images[0]
    channel = image.pixels.channels[0]
    assert (image.description, image.acquisition_date.isoformat()) == (ENTRIES["info"], ENTRIES["acquired"])
    assert (channel.color.as_rgb_tuple(), channel.emission_wavelength) == ((255, 128, 0), 510)
    plane = next(plane for plane in image.pixels.planes if (plane.the_c, plane.the_t, plane.the_z) == (0, 2, 1))
    assert (plane.delta_t, plane.exposure_time, plane.position_x_unit.value) == (5.1, 0.1, "µm")
    assert (plane.position_z, plane.position_y, plane.position_x) == pytest.approx((-2.8, 20.5, 11))


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_control_characters_in_names_survive(name, tmp_path):
    names = ("a\x00\x1b\nunit=inch", "b\t<&>")
    back = written(tmp_path / name, replace(calibrated(), channel_names=names, metadata={"info": "x\x01"}))
    assert (back.axes, back.channel_names, back.scale) == ("TZCYX", names, pytest.approx(calibrated().scale))


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize("scale", [{"Z": 2.0}, {"Y": 0.5, "X": 0.5}, {"X": 0.5}, {}])
def test_no_step_is_invented(scale, name, tmp_path):
    assert written(tmp_path / name, n2v.Image(pixels(5, 8, 8), "ZYX", scale=scale)).scale == scale


def test_imagej_omits_a_spacing_of_one_and_spells_units_out(tmp_path):
    metadata = {"axes": "TZYX", "unit": "inches", "finterval": 2, "tunit": "minutes"}
    tifffile.imwrite(tmp_path / "a.tif", pixels(2, 5, 8, 8), imagej=True, resolution=(100, 100), metadata=metadata)
    assert n2v.read(tmp_path / "a.tif").scale == pytest.approx({"T": 120, "Z": 25400, "Y": 254, "X": 254})


def test_the_note_of_release_1_is_not_taken_for_info(tmp_path):
    note = json.dumps({"n2v": {"version": "1"}, "channel_names": []})
    metadata = {"axes": "ZYX", "unit": "um", "Info": note}
    tifffile.imwrite(tmp_path / "a.tif", pixels(5, 8, 8), imagej=True, resolution=(2, 2), metadata=metadata)
    image = n2v.read(tmp_path / "a.tif")
    assert (image.metadata["n2v"], image.scale) == ({"version": "1"}, {"Y": 0.5, "X": 0.5})
    assert "info" not in image.metadata


@pytest.mark.parametrize("axes", ["YXC", "SYXC", "ZTYXC"])
def test_rgb_stays_colour_in_a_float_ome_tiff(axes, tmp_path):
    picture = n2v.Image(pixels(*(2, 5, 8, 9, 3)[-len(axes) :], dtype="u1"), axes)
    back = written(tmp_path / "a.ome.tif", picture, dtype="float32")
    assert back.axes == axes
    assert np.array_equal(back, picture)
    found = need("ome_types").from_tiff(tmp_path / "a.ome.tif").images[0].pixels
    assert (found.type.value, found.size_c) == ("float", 3)


@pytest.fixture
def signed(tmp_path):
    """As ImageJ saves signed 16-bit values: shifted, and with a line that shifts them back."""
    metadata = {"axes": "TYX", "min": 32768, "max": 32868, **SIGNED}
    tifffile.imwrite(tmp_path / "raw.tif", pixels(5, 8, 8) + 32700, imagej=True, metadata=metadata)
    return n2v.read(tmp_path / "raw.tif")


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_a_float_file_holds_the_calibrated_values(signed, name, tmp_path):
    assert np.array_equal(signed, pixels(5, 8, 8) + 32700)
    back = written(tmp_path / name, signed, dtype="float32")
    with tifffile.TiffFile(tmp_path / name) as tif:
        assert np.array_equal(tif.asarray(), pixels(5, 8, 8) - 68.0)
        assert "c0=" not in tif.pages[0].description
        assert tif.is_ome or (tif.imagej_metadata["min"], tif.imagej_metadata["max"]) == (0, 100)
    assert np.array_equal(back, signed)
    assert all(back.metadata[key] == signed.metadata[key] for key in ("calibration", "channels"))


def test_an_integer_file_keeps_the_curve_or_warns(signed, tmp_path):
    assert np.array_equal(written(tmp_path / "a.tif", signed), signed)
    with tifffile.TiffFile(tmp_path / "a.tif") as tif:
        assert tif.imagej_metadata.items() >= SIGNED.items()
    with pytest.warns(n2v.N2VWarning, match="not the calibrated values"):
        back = written(tmp_path / "a.ome.tif", signed)
    assert back.metadata["calibration"] == signed.metadata["calibration"]


def text_tag(code, text):
    return (code, "s", 0, text, True)


def metaseries(state):
    entries = [("state", "bool", state), ("x", "float", 1.25), ("y", "float", 1.25), ("units", "string", "um")]
    text = "".join(f'<prop id="spatial-calibration-{a}" type="{b}" value="{c}"/>' for a, b, c in entries)
    return {"software": "MetaSeries", "description": f"<MetaData><PlaneInfo>{text}</PlaneInfo></MetaData>"}


def gatan(unit):
    steps = [(code, "d", 1, 1250.0, True) for code in (65009, 65010)]
    return {"extratags": [text_tag(65003, unit), text_tag(65004, unit), *steps]}


@pytest.mark.parametrize(
    ("options", "step"),
    [
        (metaseries("on"), 1.25),
        (metaseries("off"), None),
        ({"extratags": [text_tag(34682, "[Scan]\r\nPixelWidth=1.25e-06\r\nPixelHeight=1.25e-06\r\n")]}, 1.25),
        ({"extratags": [text_tag(34682, "[Scan]\r\nPixelWidth=wide\r\nPixelHeight=high\r\n")]}, None),
        ({"extratags": [text_tag(34118, "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 1250 nm\r\n")]}, 1.25),
        (gatan("nm"), 1.25),
        (gatan("1/nm"), None),
    ],
)
def test_the_pixel_size_in_vendors_tags(options, step, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pixels(8, 8), metadata=None, **options)
    assert n2v.read(tmp_path / "a.tif").scale == pytest.approx({"Y": step, "X": step} if step else {})


def test_a_gatan_tiff_keeps_a_unit_that_is_no_length(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pixels(8, 8), metadata=None, **gatan("1/nm"))
    assert "X: steps of 1250 1/nm" in n2v.read(tmp_path / "a.tif").metadata["info"]


def test_the_pixel_size_in_an_olympus_tiff(tmp_path):
    entry = struct.pack("<4s54xHhhI", b"SIS0", 1, 1, 0, 8)  # one entry, which lies right after the file's header
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.filehandle.write(struct.pack("<10xhdd84x", -9, 1250, 1250))
        writer.write(pixels(8, 8), metadata=None, extratags=[(33560, "B", len(entry), entry, True)])
    assert n2v.read(tmp_path / "a.tif").scale == pytest.approx({"Y": 1.25, "X": 1.25})


def test_the_steps_of_a_metamorph_stack(tmp_path):
    path = tmp_path / "a.stk"
    plane = (2, 1, 2460000, 1000, 2460000, 1000)  # the Z step as a fraction, then two pairs of a day and a time
    settings = (3, 1, 4, 8, 5, 8, 6, 16)  # calibrated; where the X step, the Y step and the unit are
    with tifffile.TiffWriter(path) as writer:
        writer.filehandle.write(struct.pack("<3I4s", 5, 4, 3, b"um"))
        tags = [(33628, "I", 8, settings, True), (33629, "2I", 9, plane * 3, True)]
        writer.write(pixels(3, 8, 8), photometric="minisblack", truncate=True, extratags=tags)
    content = path.read_bytes().replace(b'{"shape"', b"        ")
    for code, kind, written_count, count in [(33628, 4, 8, 4), (33629, 5, 9, 3)]:  # STK counts records, not numbers
        content = content.replace(
            struct.pack("<HHI", code, kind, written_count), struct.pack("<HHI", code, kind, count)
        )
    path.write_bytes(content)
    assert n2v.read(path).scale == {"Z": 2, "Y": 1.25, "X": 1.25}


def test_an_odd_imagej_entry_costs_only_itself(tmp_path):
    entries = {"axes": "ZCYX", "unit": "um", "spacing": 3, "xorigin": "n/a", "yorigin": -2, "Labels": ["a", "b"] * 3}
    tifffile.imwrite(tmp_path / "a.tif", pixels(3, 2, 8, 8), imagej=True, resolution=(2, 2), metadata=entries)
    image = n2v.read(tmp_path / "a.tif")
    assert (image.scale, image.channel_names) == ({"Z": 3, "Y": 0.5, "X": 0.5}, ("a", "b"))
    assert image.metadata["origin"] == {"Y": 1}


def test_an_odd_ome_entry_costs_only_itself(signed, tmp_path):
    path = tmp_path / "a.ome.tif"
    n2v.write(path, replace(signed, metadata=signed.metadata | {"origin": {"X": 12.0}}), dtype="float32")
    text = tifffile.tiffcomment(path)
    assert "<Channel " in text
    tifffile.tiffcomment(path, text.replace("<Channel ", '<Channel Color="#FF0000" ').encode())
    back = n2v.read(path)
    assert back.metadata["origin"] == {"X": 12}
    assert np.array_equal(back, signed)


def test_a_line_that_float32_would_round_away_is_not_applied(tmp_path):
    kelvin = {"axes": "TYX", "cf": 0, "c0": 273.15, "c1": 1e-5, "vunit": "K"}
    tifffile.imwrite(tmp_path / "a.tif", pixels(5, 8, 8), imagej=True, metadata=kelvin)
    with pytest.warns(n2v.N2VWarning, match="not the calibrated values.*dtype='same'"):
        back = written(tmp_path / "b.tif", n2v.read(tmp_path / "a.tif"), dtype="float32")
    assert np.array_equal(back, pixels(5, 8, 8))
    assert back.metadata["calibration"]["coefficients"] == [273.15, 1e-5]


@pytest.mark.parametrize(
    ("axes", "shape", "stored"),
    [
        ("SYX", (3, 8, 8), "TYX"),
        ("SZCYX", (3, 4, 2, 8, 8), "TZCYX"),
        ("TSYX", (3, 4, 8, 8), "TZYX"),
    ],
)
def test_an_axis_of_samples_does_not_prevent_a_hyperstack(axes, shape, stored, tmp_path):
    sizes = dict(zip(axes, shape, strict=True))
    scale = {axis: 0.5 for axis in axes if axis in "TZYX"}
    names = ("a", "b")[: sizes.get("C", 0)]
    entries = {"info": "text", "origin": {"X": 2.0}, "channels": [{"colour": "00FF00"}] * sizes.get("C", 1)}
    image = n2v.Image(pixels(*shape), axes, scale=scale, channel_names=names, metadata=entries)
    back = written(tmp_path / "a.tif", image)
    assert (back.axes, back.scale, back.channel_names) == (axes, scale, names)
    assert np.array_equal(back, image)
    assert {key: back.metadata[key] for key in entries} == entries
    with tifffile.TiffFile(tmp_path / "a.tif") as tif:
        assert (tif.series[0].kind, tif.series[0].axes) == ("imagej", stored)
        assert np.array_equal(tif.asarray(), image)
