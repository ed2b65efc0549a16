"""OME-Zarr's metadata, as others write it and as the specification wants it."""

from dataclasses import replace

import numpy as np
import pytest
from image_support import calibrated, pixels
from support import need

import n2v

zarr = need("zarr")

AXES = [{"name": "c", "type": "channel"}, *({"name": name, "type": "space", "unit": "nanometer"} for name in "yx")]
MOVES = [{"type": "scale", "scale": [1, 500, 500]}, {"type": "translation", "translation": [0, 12000, -3400]}]
DESCRIPTION = {
    "origin": {"Z": 0.0, "Y": 12.0, "X": -3.5},
    "channels": [{"colour": "FFFFFF", "emission": 450.0}, {"display_range": [-5.0, 200.0]}],
    "times": [0.0, 2.4, 5.1],
}


def save(path, dataset, pyramid=(), **attributes):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("0", data=pixels(2, 8, 8))
    group.attrs.update(multiscales=[{"axes": AXES, "datasets": [dataset], **dict(pyramid)}], **attributes)
    return path


def test_a_levels_path_may_be_a_number(tmp_path):
    assert np.array_equal(n2v.read(save(tmp_path / "a.zarr", {"path": 0})), pixels(2, 8, 8))


def test_position_colours_and_windows_reach_the_result(tmp_path):
    window = {"min": 0, "max": 4095, "start": 100, "end": 200}
    omero = {"channels": [{"color": colour, "window": window} for colour in ("FF0000", "00FF00")]}
    source = save(tmp_path / "a.zarr", {"path": "0", "coordinateTransformations": MOVES}, omero=omero)
    n2v.write(tmp_path / "b.zarr", n2v.read(source), dtype="float32")
    found = zarr.open_group(tmp_path / "b.zarr", mode="r").attrs
    _, translation = found["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    assert translation["translation"] == pytest.approx([0, 12, -3.4])
    shown = [(entry["color"], entry["window"]["start"], entry["window"]["end"]) for entry in found["omero"]["channels"]]
    assert shown == [("FF0000", 100, 200), ("00FF00", 100, 200)]


def test_a_pyramids_transformation_follows_its_levels(tmp_path):
    pyramid = {"coordinateTransformations": [{"type": "scale", "scale": [1, 2, 2]}, MOVES[1]]}
    image = n2v.read(save(tmp_path / "a.zarr", {"path": "0", "coordinateTransformations": MOVES}, pyramid))
    assert image.scale == pytest.approx({"Y": 1, "X": 1})
    assert image.metadata["origin"] == pytest.approx({"Y": 36, "X": -10.2})


@pytest.mark.parametrize("omero", [None, {"channels": None}, {"channels": [{"color": 7, "window": {"end": "x"}}] * 2}])
def test_odd_display_settings_are_ignored(omero, tmp_path):
    image = n2v.read(save(tmp_path / "a.zarr", {"path": "0"}, omero=omero))
    assert "channels" not in image.metadata
    assert image.channel_names == ()


@pytest.mark.parametrize("description", [DESCRIPTION, {"origin": {"X": 2.0}}, {}])
@pytest.mark.parametrize("scale", [{"Z": 2}, dict.fromkeys("TZYX", 0.5)])
def test_what_is_written_is_valid_and_invents_nothing(description, scale, tmp_path):
    models = need("ome_zarr_models.v04.image")
    n2v.write(tmp_path / "a.zarr", replace(calibrated(), scale=scale, metadata=description))
    valid = models.ImageAttrs.model_validate(dict(zarr.open_group(tmp_path / "a.zarr", mode="r").attrs))
    assert {axis.name.upper() for axis in valid.multiscales[0].axes if axis.unit} == set(scale)
    back = n2v.read(tmp_path / "a.zarr")
    assert back.scale == scale
    assert {key: back.metadata[key] for key in DESCRIPTION if key in back.metadata} == description


def link(transform, start, end):
    return {**transform, "input": start, "output": {"name": end}}


IN_PIXELS = [{"name": axis["name"], "type": axis["type"]} for axis in AXES]
SEQUENCE = {"type": "sequence", "transformations": MOVES}
TURN = {"type": "rotation", "rotation": [[1, 0, 0], [0, 0, -1], [0, 1, 0]]}


@pytest.mark.parametrize(
    ("own_axes", "own", "shared"),
    [(AXES, SEQUENCE, None), (AXES, SEQUENCE, TURN), (IN_PIXELS, {"type": "identity"}, SEQUENCE)],
)
def test_version_0_6_names_its_spaces(own_axes, own, shared, tmp_path):
    pyramid = {
        "coordinateSystems": [{"name": "stage", "axes": AXES}, {"name": "own", "axes": own_axes}],
        "datasets": [{"path": "0", "coordinateTransformations": [link(own, {"path": "0"}, "own")]}],
        "coordinateTransformations": [link(shared, {"name": "own"}, "stage")] if shared else [],
    }
    attributes = {"ome": {"version": "0.6", "multiscales": [pyramid]}}
    zarr.open_group(tmp_path / "a.zarr", mode="w", attributes=attributes).create_array("0", data=pixels(2, 8, 8))
    image = n2v.read(tmp_path / "a.zarr")
    assert (image.axes, image.scale) == ("CYX", pytest.approx({"Y": 0.5, "X": 0.5}))
    assert image.metadata["origin"] == pytest.approx({"Y": 12, "X": -3.4})


def test_a_plate_opens_without_metadata_for_its_rows_and_despite_a_damaged_well(tmp_path):
    wells = ["A/2", "A/10", "B/1"]
    plate = tmp_path / "plate.zarr"
    zarr.open_group(plate, mode="w", zarr_format=2, attributes={"plate": {"wells": [{"path": at} for at in wells]}})
    for well in wells:
        zarr.open_group(plate / well, mode="w", zarr_format=2, attributes={"well": {"images": [{"path": "0"}]}})
        save(plate / well / "0", {"path": "absent" if well == "A/2" else "0"})
    assert [entry["name"] for entry in n2v.inspect(plate).series] == [f"{well}/0" for well in wells]
    assert np.array_equal(n2v.read(plate, series=2), pixels(2, 8, 8))
    with pytest.raises(n2v.InputError, match=r"series 0\): damaged"):
        n2v.read(plate, series=0)
