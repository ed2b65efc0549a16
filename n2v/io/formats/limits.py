"""Refusing, before anything is allocated, a header that claims more pixels than can be there."""

from __future__ import annotations

from pathlib import Path

from n2v.errors import InputError

# The largest piece that can only be decoded whole: a PNG, a strip, a chunk. A choice that fits a laptop's memory.
MAX_DECODED_BYTES = 2**31

# The most that compression can shrink pixels by, rounded up.
DEFLATE_RATIO = 1100  # Deflate reaches 1032 to 1
ANY_CODEC_RATIO = 40_000  # Zstandard reaches 32,768 to 1: four bytes for a constant block of 128 KiB

_HARMLESS_BYTES = 32 * 2**20  # so little to allocate that a claim is believed, whatever the ratio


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
