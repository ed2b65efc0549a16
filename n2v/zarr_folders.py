"""What a Zarr folder holds, told from its metadata files, so that it needs no Zarr library."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

JOURNAL = "n2v-blocks"  # lists the finished blocks of a result that is being written
_VERSION_3 = "zarr.json"
_GROUP = ".zgroup"
_ARRAY = ".zarray"
_ATTRIBUTES = ".zattrs"


def is_zarr(path: Path) -> bool:
    """Whether ``path`` is the folder of a Zarr group or array, whatever its name."""
    return any((path / name).is_file() for name in (_VERSION_3, _GROUP, _ARRAY))


def holds_one_image(path: Path) -> bool:
    """Whether a Zarr folder holds at most one array or one pyramid, and nothing else: no labels, tables or wells."""
    try:
        node = _document(path / _VERSION_3)
        if (path / _ARRAY).is_file() or node.get("node_type") == "array":
            return True
        attributes = node.get("attributes") or _document(path / _ATTRIBUTES)
        pyramids = attributes.get("ome", attributes).get("multiscales", [])
        levels = {path / str(level["path"]) for pyramid in pyramids for level in pyramid["datasets"]}
    except (ValueError, LookupError, TypeError, AttributeError):  # what cannot be understood is not ours to delete
        return False
    if pyramids:
        return len(pyramids) == 1 and _holds_only(path, levels)
    members = _members(path)
    return len(members) <= 1 and all(is_zarr(member) and holds_one_image(member) for member in members)


def _holds_only(group: Path, levels: set[Path]) -> bool:
    """Whether every member of a group is one of these levels, or a group on the way to one."""
    for member in _members(group):
        leads_to_level = any(member in level.parents for level in levels)
        if member not in levels and not (leads_to_level and _holds_only(member, levels)):
            return False
    return True


def _members(group: Path) -> list[Path]:
    names = (member.name for member in group.iterdir())
    return [group / name for name in names if name not in (_VERSION_3, JOURNAL) and not name.startswith(".")]


def _document(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.is_file() else {}
