"""What all files and messages of a study have in common: they are checked JSON, and never code."""

from __future__ import annotations

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from n2v.errors import FileError, InputError
from n2v.files import atomic

OWNER_ONLY = 0o600


class Record(BaseModel):
    """A field that is unknown, or of the wrong type, is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    def write(self, path: Path) -> None:
        """Write a file that only its owner can read."""
        write_secret(path, self.model_dump_json(indent=1).encode())

    @classmethod
    def read(cls, path: Path, what: str) -> Self:
        """Read such a file. ``what`` is its name in messages."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise FileError(f"{path}: {what} cannot be read ({error.strerror})") from error
        except ValidationError as error:
            raise InputError(f"{path}: damaged, or not {what} ({error.errors()[0]['msg']})") from error


def write_secret(path: Path, content: bytes) -> None:
    """Nobody else can read the file at any moment."""
    with atomic(path) as partial:
        partial.touch(OWNER_ONLY, exist_ok=False)
        partial.write_bytes(content)
