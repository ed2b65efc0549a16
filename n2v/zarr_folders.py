"""What a Zarr folder holds, told from its metadata files, so that it needs no Zarr library."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

_VERSION_3 = "zarr.json"
_GROUP = ".zgroup"
_ARRAY = ".zarray"
_ATTRIBUTES = ".zattrs"


def is_zarr(path: Path) -> bool:
    """Whether ``path`` is the folder of a Zarr group or array, whatever its name."""
    return any((path / name).is_file() for name in (_VERSION_3, _GROUP, _ARRAY))


def is_one_image(path: Path) -> bool:
    """Whether a Zarr folder holds at most one array or one pyramid, and nothing else: no labels, tables or wells."""
    try:
        node = _document(path / _VERSION_3)
        if (path / _ARRAY).is_file() or node.get("node_type") == "array":
            return True
        attributes = node.get("attributes") or _document(path / _ATTRIBUTES)
        pyramids = attributes.get("ome", attributes).get("multiscales", [])
        levels = {Path(str(level["path"])).parts[0] for pyramid in pyramids for level in pyramid["datasets"]}
    except (ValueError, LookupError, TypeError, AttributeError):  # what cannot be understood is not ours to delete
        return False
    members = [member for member in path.iterdir() if member.name != _VERSION_3 and not member.name.startswith(".")]
    others = [member for member in members if member.name not in levels]
    if pyramids:
        return len(pyramids) == 1 and not others
    return len(others) <= 1 and all(is_zarr(other) and is_one_image(other) for other in others)


def _document(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.is_file() else {}
