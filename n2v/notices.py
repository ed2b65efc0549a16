"""What n2v tells its user. A notice names an option of the Python calls, and each front end has its own word for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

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
