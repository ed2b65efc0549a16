"""What n2v tells its user: notices, and every error and warning that it raises on purpose.

A notice names an option of the Python calls, and each front end has its own word for it.
"""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType

Spelling = Callable[[str, object], str | None]

# The options that the calls take inside another argument.
_WITHIN = {
    "hot_pixels": "config=n2v.Config({})",
    "stripes": "config=n2v.Config({})",
    "unit": "privacy=n2v.Privacy({})",
}


def _as_keyword(option: str, value: object) -> str:
    keyword = f"{option}=" if value is None else f"{option}={value!r}"
    return _WITHIN.get(option, "{}").format(keyword)


_spelling: ContextVar[Spelling] = ContextVar("spelling", default=_as_keyword)


@dataclass(frozen=True)
class Notice:
    """Something that n2v found, assumed or refused. Every error and warning has one, as its ``notice``.

    Each parameter is also an attribute. ``str`` gives the whole message.

    Parameters
    ----------
    code : str
        Its kind, for programs.
    facts : str
        What is so, in words that suit every front end.
    advice : str, optional
        What to do about it, with ``{}`` in the place of the option.
    option : str, optional
        The argument of the Python calls, or the field of ``Config``, that the advice is about.
    value : object, optional
        What to set it to.

    Examples
    --------
    >>> import n2v
    >>> print(n2v.Notice("axes", "the axes are not named", "For a volume, give {}", "axes", "ZYX"))
    the axes are not named. For a volume, give axes='ZYX'
    """

    code: str
    facts: str
    advice: str = ""
    option: str = ""
    value: object = None

    def about(self, subject: str) -> Notice:
        """Say what the notice concerns.

        Parameters
        ----------
        subject : str
            An image, a file or a channel.

        Returns
        -------
        Notice
            A copy whose facts begin with the subject.

        Examples
        --------
        >>> import n2v
        >>> print(n2v.Notice("clean", "it has little noise").about("cells.tif"))
        cells.tif: it has little noise
        """
        return Notice(self.code, f"{subject}: {self.facts}", self.advice, self.option, self.value)

    @staticmethod
    @contextmanager
    def spelt_by(spelling: Spelling) -> Iterator[None]:
        """Let a front end name the options in all messages, within a ``with`` block.

        Parameters
        ----------
        spelling : callable
            Takes an option and its value, and gives the front end's words for them. If it has no such option it
            gives None, and the advice is left out.

        Examples
        --------
        >>> import n2v
        >>> with n2v.Notice.spelt_by(lambda option, value: f"{value} under Settings"):
        ...     print(n2v.Notice("axes", "the axes are not named", "For a volume, give {}", "axes", "ZYX"))
        the axes are not named. For a volume, give ZYX under Settings
        """
        token = _spelling.set(spelling)
        try:
            yield
        finally:
            _spelling.reset(token)

    def __str__(self) -> str:
        option = _spelling.get()(self.option, self.value) if self.option else ""
        if not self.advice or option is None:
            return self.facts
        return f"{self.facts}. {self.advice.replace('{}', option)}"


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


_noted: ContextVar[list[Notice] | None] = ContextVar("noted", default=None)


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
