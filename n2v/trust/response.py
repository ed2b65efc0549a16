"""What a model does to known signals in the user's own image."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from n2v.trust import page

RELIABLE_SPOTS = 0.9  # the share that is kept
RELIABLE_TRANSIENTS = 0.85


@dataclass(frozen=True, kw_only=True)
class Response:
    """What ``Denoiser.response`` has measured. Print it, or let Jupyter draw it.

    Parameters
    ----------
    channels : list of dict
        For each channel that was denoised: its number under ``channel``, and its ``spots`` and ``transients``.
        The attributes of those two names are those of the first.

        ``spots`` has an entry for each brightness, by rising ``height``: a spot's peak above its background, in the
        image's units. ``kept`` is the share of its intensity that survives, and ``widening`` its width after
        denoising over that before.

        ``transients`` is empty unless the model uses other frames. Its entries have ``height``; ``kept``, the share
        of the height that survives in the first frame; ``early``, the share that shows in the frame before; and
        ``frames_early``, for how many frames before the onset more than a tenth shows.

    Examples
    --------
    >>> import n2v
    >>> noisy = n2v.sample()
    >>> spots = n2v.train(noisy, time=0, progress=False).response(noisy).spots
    >>> spots[0]["kept"] < 0.9 < spots[-1]["kept"]
    True
    """

    channels: list[dict[str, Any]]

    @property
    def spots(self) -> list[dict[str, float]]:
        """Those of the first channel."""
        return list(self.channels[0]["spots"])

    @property
    def transients(self) -> list[dict[str, float]]:
        """Those of the first channel."""
        return list(self.channels[0]["transients"])

    def to_dict(self) -> dict[str, Any]:
        """Give the response as plain data.

        Returns
        -------
        dict
            ``spots``, ``transients`` and ``channels``, and under ``summary`` the response in words.

        Examples
        --------
        >>> import n2v
        >>> found = n2v.train(n2v.sample(), time=0, progress=False).response(n2v.sample()).to_dict()
        >>> sorted(found["spots"][0])
        ['height', 'kept', 'widening']
        """
        return {"spots": self.spots, "transients": self.transients, **asdict(self), "summary": str(self)}

    def __str__(self) -> str:
        lines = []
        for own in self.channels:
            sentences = [_transients_in_words(own["transients"]), _spots_in_words(own["spots"])]
            name = f"Channel {own['channel']}: " if len(self.channels) > 1 else ""
            lines += [name + sentence for sentence in sentences if sentence]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return page.response_html(self)


def reliable_above(curve: list[dict[str, float]], share: float) -> float | None:
    """The height from which on that share is kept. None if the highest keeps less."""
    short = [index for index, point in enumerate(curve) if point["kept"] < share]
    if not short:
        return curve[0]["height"]
    if short[-1] == len(curve) - 1:
        return None
    below, above = curve[short[-1] : short[-1] + 2]
    return float(np.interp(share, [below["kept"], above["kept"]], [below["height"], above["height"]]))


def _counts(height: float) -> str:
    return np.format_float_positional(height, precision=2, fractional=False, trim="-")


def _spots_in_words(spots: list[dict[str, float]]) -> str:
    if (height := reliable_above(spots, RELIABLE_SPOTS)) is None:
        return (
            f"Spots as high as {_counts(spots[-1]['height'])} counts above their background keep only "
            f"{spots[-1]['kept']:.0%} of their intensity; measure spots in the raw data."
        )
    return (
        f"Spots more than {_counts(height)} counts above their background keep {RELIABLE_SPOTS:.0%} of their "
        "intensity; measure dimmer ones in the raw data."
    )


def _transients_in_words(transients: list[dict[str, float]]) -> str:
    if not transients:
        return ""
    height = reliable_above(transients, RELIABLE_TRANSIENTS)
    if height is None:
        kept = transients[-1]["kept"]
        return f"Even high transients keep only {kept:.0%} of their height; measure them in the raw data."
    frames = max(point["frames_early"] for point in transients if point["height"] >= height)
    onset = f"start up to {frames} frame(s) early" if frames else "do not start early"
    return (
        f"Transients of more than {_counts(height)} counts keep {RELIABLE_TRANSIENTS:.0%} of their height "
        f"in their first frame, and {onset}."
    )
