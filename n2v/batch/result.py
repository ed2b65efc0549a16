"""What became of one image of a batch."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from n2v.errors import N2VError


@dataclass(frozen=True, kw_only=True)
class FileResult:
    """What ``Denoiser.predict_files`` did with one image. Each parameter is also an attribute.

    Parameters
    ----------
    input : pathlib.Path
        The file that holds the noisy image.
    series : int or None
        Which image of that file it is, if the file holds several.
    output : pathlib.Path or None
        Where the result is, or was to go. None if the input could not be opened.
    verdict : str or None
        ``"good"``, ``"doubtful"`` or ``"bad"``, as ``n2v.check`` gives it. None after an error, and with
        ``check=False``.
    reasons : list of str
        Why the verdict is what it is.
    error : N2VError or None
        Why the image failed. None if it did not.
    skipped : bool
        Whether ``resume=True`` found the output finished, and left it as it was.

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
    error: N2VError | None = None
    skipped: bool = False
