"""Axis letters: checking the user's, and translating other libraries'."""

from __future__ import annotations

from collections.abc import Sequence

from n2v.errors import InputError, Notice

LETTERS = "STCZYX"

# Two more letters that a format's reader may use. Neither reaches an ``Image``.
UNKNOWN = "?"
POSITION = "R"  # stage positions, each of which becomes an image of its own

MAX_COLOURS = 4  # red, green, blue and alpha

# Other libraries' letters that can serve as our C, best first: colour samples, channels, and three for wavelengths.
_FOREIGN_CHANNELS = "SCEλΛ"

_NAMES = {
    "X": ("x", "col", "cols", "column", "columns", "width"),
    "Y": ("y", "row", "rows", "height"),
    "Z": ("z", "depth", "plane", "planes", "slice", "slices"),
    "T": ("t", "time", "times", "timepoint", "timepoints", "frame", "frames"),
    "C": ("c", "ch", "channel", "channels", "band", "bands", "color", "colour", "rgb", "wavelength"),
    "S": ("s", "sample", "samples", "p", "position", "positions", "scene", "well", "field", "fov", "batch"),
}
_LETTER_OF_NAME = {name: letter for letter, names in _NAMES.items() for name in names}


def check_axes(axes: object, shape: Sequence[int], name: str) -> str:
    """Return ``axes`` in upper case, if they can describe an array of this shape."""
    if not isinstance(axes, str):
        raise InputError(f"{name}: axes must be letters such as 'ZYX', got {axes!r}")
    axes = axes.upper()
    letters = set(axes)
    repeated = len(letters) < len(axes)
    if repeated or not letters.issubset(LETTERS) or not letters.issuperset("X"):
        raise InputError(
            f"{name}: axes '{axes}' are not valid. Use Y and X, or X alone for a line, and any of S (samples), "
            "T (time), C (channels) and Z (depth), each once"
        )
    if len(axes) != len(shape):
        raise InputError(f"{name}: axes '{axes}' name {len(axes)} axes, but the image has {len(shape)}: {tuple(shape)}")
    return axes


def bare_axes(shape: Sequence[int]) -> str:
    """Axes of an array that carries no names. A short last axis after two longer ones is taken for colour."""
    if len(shape) == 1:
        return "X"
    colour_last = len(shape) >= 3 and shape[-1] <= MAX_COLOURS < min(shape[-3:-1])
    plane = "YXC" if colour_last else "YX"
    return plane.rjust(len(shape), UNKNOWN)


def fill_unknown(axes: str, shape: Sequence[int], name: str) -> str:
    """Give each unknown axis a letter that is looped over, so that its planes stay independent."""
    if not shape:
        raise InputError(f"{name}: an image needs at least one axis, but the shape is {tuple(shape)}")
    for letter in "ST":
        if letter not in axes:
            axes = axes.replace(UNKNOWN, letter, 1)
    if UNKNOWN in axes:
        facts = f"{name}: cannot tell what the axes of shape {tuple(shape)} are"
        raise InputError(Notice("axes", facts, "Name them with {}", "axes"))
    return axes


def from_foreign(letters: str, *, positions: str = "") -> str:
    """Translate tifffile's letters, which nd2 and liffile share. Those in ``positions`` stand for stage positions."""
    channel = next((letter for letter in _FOREIGN_CHANNELS if letter in letters), None)

    def translate(letter: str) -> str:
        if letter in positions:
            return POSITION
        if letter == channel:
            return "C"
        if letter == "C":  # colour took C, so each of these channels is a picture of its own
            return "S"
        return letter if letter in "TZYX" else UNKNOWN

    return "".join(map(translate, letters))


def letter_of(name: object) -> str:
    """The letter for an axis' name, such as T for "time"."""
    return _LETTER_OF_NAME.get(str(name).lower(), UNKNOWN)


def from_names(names: Sequence[object], shape: Sequence[int]) -> str | None:
    """A letter for each name that is known, with Y and X guessed among the others. None without a plane or line."""
    letters: list[str] = []
    for letter in map(letter_of, names):
        letters.append(UNKNOWN if letter in letters else letter)
    if _is_line("".join(letters)):
        return "".join(letters)
    unnamed = [index for index, letter in enumerate(letters) if letter == UNKNOWN]
    missing = [axis for axis in "YX" if axis not in letters]
    if len(missing) == len("YX"):
        guesses = bare_axes([shape[index] for index in unnamed])
        if "C" in letters:
            guesses = "YX".rjust(len(unnamed), UNKNOWN)
        for index, guess in zip(unnamed, guesses, strict=False):
            letters[index] = guess
    elif missing and "Z" in letters and not unnamed:  # an XZ or YZ scan is a plane like any other
        letters[letters.index("Z")] = missing[0]
    elif missing and len(unnamed) == 1:
        letters[unnamed[0]] = missing[0]
    axes = "".join(letters)
    if "Y" not in axes or "X" not in axes:
        return None
    if axes.endswith("YXS") and shape[-1] <= MAX_COLOURS:  # bioio, tifffile and nd2 call colour "samples"
        return axes[:-1].replace("C", "S") + "C"
    return axes


def _is_line(axes: str) -> bool:
    """Whether named axes are those of a line scan or of signals. Channels beside X alone may be a picture's rows."""
    return "X" in axes and set(axes) <= set("STCX") and set(axes) != set("CX")


def axis_order(axes: str, wanted: str) -> list[int]:
    """The transposition that arranges ``axes`` as in ``wanted``. Axes that it does not name come first, unmoved."""
    return sorted(range(len(axes)), key=lambda index: wanted.find(axes[index]))
