"""The entries of ``Image.metadata``. They are plain dictionaries, so users may add entries of their own."""

from __future__ import annotations

from typing import TypedDict, cast


class ResultRecord(TypedDict, total=False):
    """How a result was made. It is stored in the result's file, and tells a resumed batch what is finished."""

    version: str
    model: str
    """The model's fingerprint."""
    method: str
    footprints: list[str]
    steps: int | None
    settings: dict[str, object]
    """The fields of ``Config`` as they were used, and ``seed``. Empty for a model of 0.3.x."""
    history: list[dict[str, float]]
    tta: bool
    dtype: str
    axes: str
    source: list[str | int | None] | None
    """The input file's name, size, time of last change and series."""


class Channel(TypedDict, total=False):
    """How one channel was acquired, and how it is shown. Its name is in ``Image.channel_names``."""

    colour: str
    """As RRGGBB."""
    lut: list[list[int]]
    """Red, green and blue at each of 256 levels, as three lists. Only for a table that ``colour`` does not describe."""
    display_range: list[float]
    """The pixel values that are shown darkest and brightest."""
    excitation: float
    emission: float
    """Wavelengths, in nanometres."""
    exposure: float
    """In seconds."""


class Calibration(TypedDict):
    """What pixel values stand for, as ImageJ states it. The pixels themselves are never converted."""

    function: int
    """ImageJ's number for the curve. 0 is the line ``coefficients[0] + coefficients[1] * pixel``."""
    coefficients: list[float]
    unit: str


class Notice(TypedDict):
    """Something about an image that its user should hear of."""

    code: str
    message: str


class Description(TypedDict, total=False):
    """What a file says about its image. A result is the input with new pixels, so it keeps all of this."""

    origin: dict[str, float]
    """Where the first pixel lies along Z, Y and X, in micrometres: the stage position."""
    channels: list[Channel]
    """One for each index along C, or one for an image without that axis."""
    times: list[float]
    """For each index along T, the seconds since the acquisition began."""
    acquired: str
    """When it began, in ISO 8601."""
    labels: list[str]
    """One for each plane, in the order of the image's axes other than Y and X."""
    info: str
    """Free text, such as ImageJ's Info."""
    calibration: Calibration
    min_is_white: bool
    """Whether low values are shown bright."""


class Metadata(Description, total=False):
    """What is known of an image besides its axes, calibration and channel names. Any entry may be absent."""

    n2v: ResultRecord
    """How this result was made."""
    notices: list[Notice]
    """What the reader had to assume or leave out, such as the last frames of an acquisition that was stopped."""
    axes_guessed: bool
    """Whether the axes were assumed, because neither the file nor the user named them."""
    series: int | None
    """Which image of its file this is, counted from 0. None if the file holds only one."""
    files: list[str]
    """The paths of all files of the set, if the pixels are spread over several."""
    jpeg: bool
    """Whether the pixels were compressed as JPEG, which distorts the noise."""
    palette: bool
    """Whether the pixels are indices into a table of colours."""
    samples_axis: str | None
    """The axis, T or Z, under which n2v stored S in a format that has no such axis."""


def for_result(source: Metadata, record: ResultRecord) -> Metadata:
    """The metadata of a result: its source's description, and how it was made."""
    described = {key: value for key, value in source.items() if key in Description.__annotations__}
    return cast(Metadata, {**described, "n2v": record})
