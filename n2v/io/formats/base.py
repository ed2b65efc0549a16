"""What a format provides, what its reader returns, and what its writer is given."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

import numpy as np

from n2v.imaging.image import Image
from n2v.imaging.lazy import PixelArray
from n2v.imaging.metadata import Metadata
from n2v.io.block_writer import Writer

Steps = dict[str, float | None]
"""Micrometres, or seconds for T, by axis. Steps that are None, zero or along absent axes are dropped later."""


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
