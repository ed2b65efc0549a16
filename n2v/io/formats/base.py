"""What a format provides, and what all readers share: describing an image, and refusing an impossible header."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

import numpy as np

from n2v.errors import InputError, Notice
from n2v.imaging.image import Image
from n2v.imaging.lazy import PixelArray
from n2v.imaging.metadata import Metadata, description_of
from n2v.io.block_writer import Writer
from n2v.io.formats.rows import as_picture

Steps = dict[str, float | None]
"""Micrometres, or seconds for T, by axis. Steps that are None, zero or along absent axes are dropped later."""

Entries = Mapping[str, object]
"""Entries of ``Description`` or ``Channel`` as a file has them: a number may be text, and anything may be None."""

_FULL_LEVEL = 255

# The largest piece that can only be decoded whole: a PNG, a strip, a chunk. A choice that fits a laptop's memory.
MAX_DECODED_BYTES = 2**31

# The most that compression can shrink pixels by, rounded up.
DEFLATE_RATIO = 1100  # Deflate reaches 1032 to 1
ANY_CODEC_RATIO = 40_000  # Zstandard reaches 32,768 to 1: four bytes for a constant block of 128 KiB

_HARMLESS_BYTES = 32 * 2**20  # so little to allocate that a claim is believed, whatever the ratio


@dataclass
class Series:
    """One image of an open file, as the file describes it. The fields are those of ``Image``."""

    data: PixelArray
    axes: str
    """Besides an image's letters, these may hold ``axes.UNKNOWN`` and ``axes.POSITION``."""
    _: KW_ONLY
    name: str = ""
    scale: Steps = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    alpha: bool = False
    metadata: Metadata = field(default_factory=Metadata)
    joins_others: bool = False
    """Whether this is the file's other images as one stack. It comes last, has no number, and is read by default."""
    refusal: str = ""
    """Why it cannot be read. It is then only listed, so that the file's other images keep their numbers."""


@dataclass(frozen=True)
class Output:
    """A file that is to be written."""

    path: Path
    """The name that it will have, for messages."""
    image: Image
    """Gives the shape, axes and metadata. The pixels come later, through a ``Writer``."""
    dtype: np.dtype
    block: Sequence[int] | None = None
    """The shape of the blocks in which the pixels will come, if they lie on a regular grid."""
    resume: bool = False
    """Whether to take up what an interrupted run of the same job left."""

    def __post_init__(self) -> None:
        # Every format has rows. The class is frozen, so its fields are set the long way.
        picture = as_picture(self.image)
        if self.block is not None and picture.ndim > self.image.ndim:
            row = picture.axes.index("Y")
            object.__setattr__(self, "block", [*self.block[:row], 1, *self.block[row:]])
        object.__setattr__(self, "image", picture)

    @property
    def nbytes(self) -> int:
        """The size of the pixels without compression."""
        return math.prod(self.image.shape) * self.dtype.itemsize


@dataclass(frozen=True, kw_only=True)
class Saver:
    """One way to write a format."""

    endings: tuple[str, ...]
    """The ends of the file names that ask for it, in lower case. Messages suggest the first."""
    create: Callable[[Path, Output], AbstractContextManager[Writer]]
    """Builds the output under the given temporary name. It is complete when the context ends."""
    check: Callable[[Output], None] | None = None
    """Raises, before any work is done, if the format cannot hold the output."""
    shows_calibration: Callable[[Output], bool] | None = None
    """Whether viewers of the output will apply the curve in its ``calibration`` entry."""
    bottom_up: bool = False
    """Whether viewers show the first row that is stored at the bottom."""
    holds_floats: bool = True
    compresses: bool = False
    resumes: bool = False
    """Whether an unfinished output is worth keeping."""


@dataclass(frozen=True, kw_only=True)
class Format:
    """A file format."""

    suffixes: tuple[str, ...]
    """The suffixes of the files that it reads, in lower case."""
    open: Callable[[Path, ExitStack], list[Series]]
    """Lists a file's images without decoding them. What must stay open is entered in the stack.

    Any exception, from here or from indexing the pixels, reaches the user as a message that names the file.
    """
    savers: tuple[Saver, ...] = ()
    only_when_named: bool = False
    """For suffixes that hold all sorts of data: a folder's listing leaves such files out."""
    file_set_suffixes: tuple[str, ...] = ()
    """Files with these suffixes may be parts of one image, so they are opened when their folder is listed."""
    owns_folder: Callable[[Path], bool] | None = None
    """For a format that stores an image as a folder: whether this folder is one."""


def skipping_odd_entry() -> suppress:
    """Guard one part of a description. Programs differ in what they store, and an odd entry must cost only itself."""
    return suppress(ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def describe(*parts: Callable[[], Entries]) -> Metadata:
    """The usable entries that these functions find. The pixels do not depend on them, so one that fails is left out."""
    entries: dict[str, object] = {}
    for part in parts:
        with skipping_odd_entry():
            entries.update(part())
    return Metadata(**description_of(entries))


def hex_colour(levels: Iterable[float], *, full: float = _FULL_LEVEL) -> str:
    """RRGGBB, from red, green and blue that reach ``full``."""
    return "".join(f"{round(level / full * _FULL_LEVEL):02X}" for level in levels)


def add_notice(metadata: Metadata, code: str, message: str) -> None:
    """Let the user hear of something that the reader assumed or left out."""
    metadata.setdefault("notices", []).append(Notice(code, message))


def keep_as_text(metadata: Metadata, axis: str, step: float, start: float, unit: str) -> None:
    """For a calibration that is no pixel size, such as 1/nm or a wavelength. A result keeps the text."""
    line = f"{axis}: steps of {step:.7g} {unit}, from {start + 0:.7g} {unit}"  # adding 0 drops the sign of -0
    metadata["info"] = f"{metadata.get('info', '')}\n{line}".strip()
    add_notice(metadata, "units", f"a result has this only as text, since it is no pixel size. {line}")


@contextmanager
def or_refused(found: list[Series], path: Path, name: str) -> Iterator[None]:
    """For adding one image of a file to ``found``. If that fails it is added as refused, and the others still open."""
    try:
        yield
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:  # an InputError is the last
        reason = str(error).removeprefix(f"{path}: ") if isinstance(error, InputError) else f"damaged ({error!r})"
        found.append(Series(np.empty(0, np.uint8), "", name=name, refusal=reason))


def check_decodable(path: Path, claimed: int) -> None:
    """Refuse a piece of ``claimed`` bytes if it is too large to decode at once."""
    if claimed > MAX_DECODED_BYTES:
        raise InputError(
            f"{path}: the header claims {claimed / 1e9:,.1f} GB in one piece, above the limit of "
            f"{MAX_DECODED_BYTES / 1e9:.1f} GB. If that is true, save the image as tiled TIFF or OME-Zarr"
        )


def check_claim(path: Path, claimed: int, *, stored: int, ratio: int) -> None:
    """Refuse a piece that is too large to decode, or that ``stored`` bytes cannot hold at this compression."""
    check_decodable(path, claimed)
    check_stored(path, claimed, stored=stored, ratio=ratio)


def check_stored(path: Path, claimed: int, *, stored: int, ratio: int) -> None:
    """Refuse pixels that ``stored`` bytes cannot hold at this compression."""
    if claimed > max(stored * ratio, _HARMLESS_BYTES):
        raise InputError(f"{path}: damaged: the header claims {claimed:,} bytes of pixels, but {stored:,} are stored")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts t2 before t10, and otherwise by the alphabet."""
    parts = re.split("([0-9]+)", name)  # text and numbers in turn
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
