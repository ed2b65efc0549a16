"""What became of one image of a batch."""

from __future__ import annotations

import traceback
from dataclasses import dataclass, field, replace
from pathlib import Path

from n2v.errors import N2VError


@dataclass(frozen=True, kw_only=True)
class FileResult:
    """What ``Denoiser.predict_files`` did with one image. Each parameter is also an attribute.

    Parameters
    ----------
    input : pathlib.Path
        The file that holds the noisy image, or the folder whose files are that image.
    series : int or None
        Which image of that file it is, if the file holds several.
    output : pathlib.Path or None
        Where the result is, or was to go. None if the input could not be opened.
    verdict : str or None
        ``"good"``, ``"doubtful"`` or ``"bad"``, as ``n2v.check`` gives it. None after an error, and with
        ``check=False``.
    reasons : list of str
        Why the verdict is what it is.
    noise : list of float
        For each channel, the standard deviation of the input's noise, in its units, as ``n2v.inspect`` gives it.
        Empty after an error, and with ``check=False``.
    warnings : list of str
        What was warned of while the image was denoised. With ``check=True``, also what ``n2v.inspect`` warns of.
    error : N2VError or None
        Why the image failed. None if it did not.
    skipped : bool
        Whether ``resume=True`` found the output finished, and left it as it was.
    folder : pathlib.Path or None
        The input folder in which it was found. None if it was named itself.

    Examples
    --------
    >>> import n2v
    >>> model = n2v.train(n2v.sample(), steps=2, progress=False)
    >>> (result,) = model.predict_files("absent.tif", "denoised.tif", progress=False)
    >>> print(result.error)
    absent.tif: no such file or folder
    >>> print(result.verdict)
    None
    """

    input: Path
    series: int | None = None
    output: Path | None = None
    verdict: str | None = None
    reasons: list[str] = field(default_factory=list)
    noise: list[float] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: N2VError | None = None
    skipped: bool = False
    folder: Path | None = field(default=None, compare=False)


def failed(result: FileResult, error: N2VError) -> FileResult:
    """The record with an error."""
    traceback.clear_frames(error.__traceback__)  # or each failure would keep its pixels in memory
    return replace(result, error=error)
