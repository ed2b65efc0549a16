"""Zeiss CZI, read through pylibCZIrw. Each scene is one image, with its tiles stitched.

The library's summaries assume that every index starts at 0 and that all scenes are alike, so the sizes come from
the file's list of subblocks.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from n2v.errors import InputError, require
from n2v.imaging.axes import from_foreign
from n2v.imaging.calibration import convert_step
from n2v.imaging.metadata import Metadata
from n2v.imaging.pieces import PlaneArray, PlaneIndex
from n2v.io.formats.base import Entries, Format, Series, Steps, add_notice, check_decodable, describe, or_refused

_SIGNATURE = b"ZISRAWFILE"
_DTYPES = {
    "Gray8": "uint8",
    "Gray16": "uint16",
    "Gray32Float": "float32",
    "Bgr24": "uint8",
    "Bgr48": "uint16",
    "Bgr96Float": "float32",
}

_Indices = dict[str, list[int]]  # along each axis, the indices that a scene has


class _Area(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class _Tile(NamedTuple):
    """A subblock at full resolution."""

    plane: dict[str, int]
    area: _Area
    pixel_type: str


def _open(path: Path, closing: ExitStack) -> list[Series]:
    czi = require("pylibCZIrw.czi", f"{path}: reading CZI", "pylibCZIrw")
    with path.open("rb") as head:
        if head.read(len(_SIGNATURE)) != _SIGNATURE:
            raise InputError(f"{path}: not a CZI file")
    file = closing.enter_context(czi.open_czi(str(path)))
    info = _child(file.metadata, "ImageDocument", "Metadata")
    scenes = _tiles_by_scene(file)
    found: list[Series] = []
    for scene in sorted(scenes, key=lambda scene: scene or 0):
        with or_refused(found, path, f"scene {scene or 0}"):
            found.append(_series(path, file, info, scene, scenes[scene]))
    return found


def _tiles_by_scene(file: Any) -> dict[int | None, list[_Tile]]:
    scenes: dict[int | None, list[_Tile]] = defaultdict(list)

    def enter(number: int, subblock: Any) -> bool:
        plane = subblock.coordinate.to_dict()
        scene = plane.pop("S", None)
        rectangle = subblock.logicalRect
        area = _Area(rectangle.x, rectangle.y, rectangle.w, rectangle.h)
        scenes[scene].append(_Tile(plane, area, subblock.pixelType.name))
        return True  # go on

    file.enumerate_subblocks_subset(enter, only_layer0=True)
    return scenes


def _series(path: Path, file: Any, info: Any, scene: int | None, tiles: list[_Tile]) -> Series:
    colour = _is_colour(path, tiles)
    pixel_types = {tile.plane.get("C", 0): tile.pixel_type for tile in tiles}
    dtype = np.result_type(*(_DTYPES[pixel_type] for pixel_type in pixel_types.values()))
    area = _bounds(tiles)
    notices = Metadata()
    indices = _indices(_whole_time_points(tiles, notices), notices)
    outer = {axis: along for axis, along in indices.items() if len(along) > 1}

    def read_plane(index: PlaneIndex) -> np.ndarray:
        place = {axis: along[0] for axis, along in indices.items()}
        place |= {axis: outer[axis][i] for axis, i in zip(outer, index, strict=True)}
        plane = file.read(roi=area, plane=place, scene=scene, pixel_type=pixel_types[place["C"]])
        return np.asarray(plane)[..., ::-1]  # colours are stored as blue, green, red

    plane_shape = (area.height, area.width, 3) if colour else (area.height, area.width)
    check_decodable(path, math.prod(plane_shape) * dtype.itemsize)
    shape = (*map(len, outer.values()), *plane_shape)
    dimensions = _child(info, "Information", "Image", "Dimensions")
    steps = _steps(info, dimensions, indices)
    channels = {} if colour else {index: pixel_types[index] for index in indices["C"]}
    acquired = _as_list(_child(dimensions, "Channels", "Channel"))
    description = describe(
        lambda: {"origin": _origin(dimensions, scene, area, steps)},
        lambda: {"channels": [_channel(info, acquired[index], index, kind) for index, kind in channels.items()]},
        lambda: {"acquired": _child(info, "Information", "Image", "AcquisitionDateAndTime")},
        lambda: {"times": _times(dimensions, indices["T"])},
    )
    return Series(
        PlaneArray(shape, dtype, len(plane_shape), read_plane),
        from_foreign("".join(outer) + ("YXS" if colour else "YX")),
        name=f"scene {scene or 0}",
        scale=steps,
        channel_names=tuple(_child(acquired[index], "@Name") or "" for index in channels if index < len(acquired)),
        metadata=description | notices,
    )


def _is_colour(path: Path, tiles: list[_Tile]) -> bool:
    in_colour = [tile.pixel_type.startswith("Bgr") for tile in tiles]
    if any(in_colour) and not all(in_colour):
        raise InputError(f"{path}: colour and grey channels are mixed. Export them as separate images")
    return any(in_colour)


def _bounds(tiles: list[_Tile]) -> _Area:
    left = min(tile.area.x for tile in tiles)
    top = min(tile.area.y for tile in tiles)
    right = max(tile.area.x + tile.area.width for tile in tiles)
    bottom = max(tile.area.y + tile.area.height for tile in tiles)
    return _Area(left, top, right - left, bottom - top)


def _whole_time_points(tiles: list[_Tile], notices: Metadata) -> list[_Tile]:
    """Without a last time point that has fewer tiles than every other, as when an acquisition is stopped."""
    counts = Counter(tile.plane.get("T", 0) for tile in tiles)
    last = max(counts)
    last_count = counts.pop(last)
    if not counts or last_count >= min(counts.values()):
        return tiles
    add_notice(notices, "stopped", f"the last time point is incomplete, so only the first {len(counts)} are read")
    return [tile for tile in tiles if tile.plane.get("T", 0) != last]


def _indices(tiles: list[_Tile], notices: Metadata) -> _Indices:
    """Unusual axes come first, then T, C and Z."""
    unusual = sorted({axis for tile in tiles for axis in tile.plane} - set("TCZ"))
    axes = (*unusual, *"TCZ")
    planes = {tuple(tile.plane.get(axis, 0) for axis in axes) for tile in tiles}
    indices = {axis: sorted({plane[place] for plane in planes}) for place, axis in enumerate(axes)}
    expected = math.prod(map(len, indices.values()))
    if len(planes) < expected:
        message = f"{expected - len(planes)} of {expected} planes were not acquired, and are read as zeros"
        add_notice(notices, "missing_planes", message)
    return indices


def _steps(info: Any, dimensions: Any, indices: _Indices) -> Steps:
    steps: Steps = {}
    for distance in _as_list(_child(info, "Scaling", "Items", "Distance")):
        axis = distance["@Id"]
        steps[axis] = convert_step(axis, distance.get("Value"), "m")
    interval = _child(dimensions, "T", "Positions", "Interval", "Increment")
    steps["T"] = convert_step("T", interval, "s")
    for axis in "TZ":
        along = indices[axis]
        if along[-1] - along[0] >= len(along):  # some are skipped
            steps[axis] = None
    return steps


def _origin(dimensions: Any, scene: int | None, area: _Area, steps: Steps) -> Entries:
    """The stage position is that of the scene's centre. Without one, the subblocks' coordinates place the scene."""
    step_x = steps.get("X")
    step_y = steps.get("Y")
    if not (step_x and step_y):
        return {}
    centre = _stage_position(dimensions, scene)
    if centre is not None:
        x, y = centre
        return {"Y": y - area.height / 2 * step_y, "X": x - area.width / 2 * step_x}
    if area.x or area.y:
        return {"Y": area.y * step_y, "X": area.x * step_x}
    return {}


def _stage_position(dimensions: Any, scene: int | None) -> tuple[float, float] | None:
    """X and Y in micrometres. ZEN blue states a centre, and ZEN black a list of positions."""
    for entry in _as_list(_child(dimensions, "S", "Scenes", "Scene")):
        if entry.get("@Index") != str(scene or 0):
            continue
        if centre := entry.get("CenterPosition"):
            x, y = centre.split(",")
            return float(x), float(y)
        if positions := _as_list(_child(entry, "Positions", "Position")):
            return float(positions[0]["@X"]), float(positions[0]["@Y"])
    return None


def _channel(info: Any, acquired: Any, index: int, pixel_type: str) -> Entries:
    displays = _as_list(_child(info, "DisplaySetting", "Channels", "Channel"))
    display = displays[index] if index < len(displays) else {}
    colour = display.get("Color") or acquired.get("Color") or ""
    exposure = acquired.get("ExposureTime") or ""  # may also be a range, such as 10-20
    return {
        "colour": colour[-len("RRGGBB") :],  # after a # and perhaps an alpha
        "display_range": _display_range(display, np.dtype(_DTYPES[pixel_type])),
        "excitation": acquired.get("ExcitationWavelength"),
        "emission": acquired.get("EmissionWavelength"),
        "exposure": convert_step("T", exposure, "ns") if exposure.isdecimal() else None,
    }


def _display_range(display: Any, dtype: np.dtype) -> list[float] | None:
    """Its ends are stored as shares of the type's range, and left out where they are 0 and 1."""
    if dtype.kind == "f" or not display.keys() & {"Low", "High"}:
        return None
    top = np.iinfo(dtype).max
    return [float(display.get("Low", 0)) * top, float(display.get("High", 1)) * top]


def _times(dimensions: Any, indices: list[int]) -> list[str]:
    """Only times in the XML are found: the library does not read attachments, where many files have them."""
    offsets = _child(dimensions, "T", "Positions", "List", "Offsets").split()
    return [offsets[index] for index in indices]


def _child(element: Any, *names: str) -> Any:
    """Descend in the XML, which the library gives as nested dictionaries. None if an element is absent."""
    for name in names:
        if not isinstance(element, dict):
            return None
        element = element.get(name)
    return element


def _as_list(elements: Any) -> list[Any]:
    """An element that may repeat comes as a list only if it does."""
    if isinstance(elements, list):
        return elements
    return [elements] if elements else []


FORMAT = Format(suffixes=(".czi",), open=_open)
