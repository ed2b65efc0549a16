"""Every error and warning that n2v raises on purpose."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

from n2v.notices import Notice

_noted: ContextVar[list[Notice] | None] = ContextVar("noted", default=None)


class _Message(Exception):
    """It is made from a notice, or from plain words."""

    @property
    def notice(self) -> Notice:
        """The message in parts."""
        if self.args and isinstance(self.args[0], Notice):
            return self.args[0]
        return Notice(type(self).__name__, str(self))


class N2VError(_Message):
    """Base class. The message is meant for the user and names the cause. ``notice`` has it in parts."""


class InputError(N2VError, ValueError):
    """An image or a setting cannot be used."""


class ModelError(N2VError, ValueError):
    """A model is damaged, or cannot be read or exported."""


class FileError(N2VError, OSError):
    """A file cannot be opened or written."""


class MissingFileError(FileError, FileNotFoundError):
    """An input does not exist."""


class OutputExistsError(FileError, FileExistsError):
    """An output exists, and replacing it was not asked for."""


class DeviceError(N2VError, RuntimeError):
    """The device or cluster asked for is absent, or TensorFlow cannot run."""


class DeviceFullError(DeviceError):
    """A batch does not fit the device's memory. A smaller one may."""


class TrainingError(N2VError, RuntimeError):
    """Training diverged.

    Attributes
    ----------
    model : Denoiser
        The model with the last good weights.
    """

    model: object = None


class CancelledError(N2VError, RuntimeError):
    """A prediction was cancelled. Cancelled training returns its model instead."""


class StudyError(N2VError, RuntimeError):
    """A study among several sites cannot go on, or a site will not take part in it."""


class MissingPackageError(N2VError, ImportError):
    """An optional package is needed."""


class N2VWarning(_Message, UserWarning):
    """Something that may affect the result. ``notice`` has the message in parts."""


def warn(message: Notice | str) -> None:
    """Tell the user of something that may affect the result."""
    warning = N2VWarning(message)
    if (noted := _noted.get()) is not None:
        noted.append(warning.notice)
    warnings.warn(warning, stacklevel=3)


@contextmanager
def noting_warnings() -> Iterator[list[Notice]]:
    """Yield a list that gets a copy of each of this thread's warnings, whether or not a filter hides it."""
    noted: list[Notice] = []
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


def require(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import an optional module, or say which package to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = package or module
        raise MissingPackageError(
            f"{purpose} needs the package {package} ({error}). Install it with: pip install {package}"
        ) from error
