"""Choosing channels by number or by name."""

from __future__ import annotations

from collections.abc import Iterable

from n2v.config import is_integer
from n2v.errors import InputError
from n2v.imaging.image import Image

ChannelChoice = int | str | Iterable[int | str] | None


def channel_count(image: Image) -> int:
    """How many channels hold intensities, which transparency does not."""
    return image.sizes.get("C", 1) - int(image.alpha)


def chosen_channels(image: Image, choice: ChannelChoice) -> list[int]:
    """The numbers of the channels that ``only_channels=`` names, in the image's order. None names all."""
    if choice is None:
        return list(range(channel_count(image)))
    entries = [choice] if isinstance(choice, str) or not isinstance(choice, Iterable) else list(choice)
    if not entries:
        raise InputError("only_channels names no channel, so there is nothing to denoise")
    return sorted({_number(image, entry) for entry in entries})


def _number(image: Image, entry: int | str) -> int:
    count = channel_count(image)
    if is_integer(entry, 0, count - 1):
        return int(entry)
    names = image.channel_names[:count]
    name = str(entry)  # a channel may be named for its wavelength
    if names.count(name) == 1:
        return names.index(name)
    listing = ", ".join(f"{number} ({name})" for number, name in enumerate(names)) or f"0 to {count - 1}, unnamed"
    problem = "several channels are named" if name in names else "there is no channel"
    raise InputError(f"{image.name}: {problem} {entry!r}. With the axes {image.axes}, its channels are {listing}")
