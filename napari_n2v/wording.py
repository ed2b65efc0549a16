"""n2v's messages name the command's flags. Here they name the widget's controls instead."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import n2v

_REWORDED = {
    r"For a volume, pass --axes \w+": "Under Contains, choose slices for a volume and time points for a movie",
    r"If they are, --axes \w+ removes": "If they are, choosing time points under Contains removes",
    r"pass --axes ZYX": "choose slices under Contains, or give ZYX as the Axes of files",
    r"as in --axes (\w+)": r"as in \1 under Folders > Axes of files",
    r"Check --axes": "Check Contains, or the Axes of files under Folders",
    r"with --axes": "under Contains, or as the Axes of files under Folders",
    r"Choose with --series N or --series all": "Choose which under Folders > Series",
    r"choose one with --series": "choose which under Folders > Series",
    r"only with --recursive": "only with Folders > Subfolders",
    r"Choose (\d+) with --only-channels": r"Give it \1, with Data > Channel layers together",
    r"with --footprint 5x5 \(footprint='5x5' in Python\)": "with 5x5 under Settings > Footprint",
    r"Choose another name, or pass --overwrite": "It was left as it is",
    r"with --dtype same": "of the input's type",
    r"Use --dtype float32": "Use 32-bit floats",
}


def for_napari(text: str) -> str:
    """The message without flags."""
    for phrase, replacement in _REWORDED.items():
        text = re.sub(phrase, replacement, text)
    return text


@contextmanager
def reworded() -> Iterator[None]:
    """The same for the errors and warnings that napari itself shows."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except n2v.N2VError as error:
        raise type(error)(for_napari(str(error))) from None
    for warning in caught:
        warnings.warn(for_napari(str(warning.message)), warning.category, stacklevel=3)
