"""Inspecting an image and its noise, which needs no TensorFlow."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from n2v.api.partners import observed_with
from n2v.errors import InputError, Notice
from n2v.files import PathLike, check_output, without_folders, write_bytes
from n2v.io.formats import SUFFIXES, is_folder
from n2v.io.open_files import keeping_files_open
from n2v.io.reading import SeriesSummary, first_readable, list_series, needs_series
from n2v.observing.noise.record import Noise
from n2v.trust import page
from n2v.trust.summary import intensity_in_words, noise_in_words


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """What `inspect` found out about an image and its noise. Print it, or let Jupyter draw it.

    Each parameter is also an attribute.

    Parameters
    ----------
    name : str
        The image's name.
    axes : str
        One letter from STCZYX for each axis.
    shape : list of int
        The length of each axis.
    dtype : str
        The type of the pixels, such as ``uint16``.
    scale : dict of str to float
        The step along each calibrated axis: micrometres for space, and seconds for T.
    channel_names : list of str
        The name of each channel. It is empty if they have none.
    footprint : list of int
        How many pixels to hide around a blind spot, along each spatial axis: the largest size over the channels.
        All ones means that the noise of neighbouring pixels is independent.
    channel_footprints : list of list of int
        The same for each channel.
    noise : list of Noise
        One record for each channel, in the image's units. ``sigma`` is the noise's typical standard deviation, or 0 if
        it cannot be measured, and ``sigmas`` is that at each of ``intensities``. ``correlation`` has, for each axis,
        the noise's correlation at 1, 2, 3... pixels. ``cross`` says that a 3 x 3 footprint needs no corners, and
        ``textured`` that the finest detail is the specimen's. ``mean``, ``std``, ``low`` and ``high`` (the 0.1 and
        99.9 percentiles) describe the pixels.
    series : list of dict
        The ``index``, ``name``, ``axes``, ``shape`` and ``dtype`` of each image in the file.
    warnings : list of dict
        A ``code`` and a ``message`` for each defect (``clipping``, ``jpeg``, ``upsampled``, ``hot_pixels``,
        ``banding``, ``padding``, ``repeating_noise``, ``clean``, ``small``), each assumption
        (``axes``, ``palette``, ``alpha``), and what was found of a pair (``matched``, ``unmatched``,
        ``shared_noise``).

    Examples
    --------
    >>> import n2v
    >>> found = n2v.inspect(n2v.sample())
    >>> found.axes, found.shape, found.warnings
    ('YX', [384, 384], [])
    >>> noise = found.noise[0]
    >>> noise.sigmas[0] < noise.sigmas[-1]  # photon noise grows with the intensity
    True
    """

    name: str
    axes: str
    shape: list[int]
    dtype: str
    scale: dict[str, float]
    channel_names: list[str]
    footprint: list[int]
    channel_footprints: list[list[int]]
    noise: list[Noise]
    series: list[SeriesSummary]
    warnings: list[dict[str, str]] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Give the findings as plain data, as ``n2v inspect --json`` prints them.

        Returns
        -------
        dict
            A copy of each attribute, under its name. It holds only dicts, lists, strings, numbers and booleans.

        Examples
        --------
        >>> import n2v
        >>> n2v.inspect(n2v.sample()).to_dict()["noise"][0]["footprint"]
        [1, 1]
        """
        return asdict(self)

    def save_report(self, path: PathLike) -> None:
        """Write the findings, with plots of the noise, as one self-contained HTML page.

        Parameters
        ----------
        path : str or path
            The file to write. An existing one is replaced.

        Raises
        ------
        FileError
            If the file cannot be written.

        Examples
        --------
        >>> import n2v
        >>> n2v.inspect(n2v.sample()).save_report("noise.html")
        """
        write_page(path, page.inspection_page(without_folders(str(self), folders_of(self.name)), self.noise))

    def __str__(self) -> str:
        lines = [self.name, f"  axes {self.axes}, shape {tuple(self.shape)}, {self.dtype}, {self._calibration()}"]
        if len(self.series) > 1:
            choice = Notice("series", f"the file holds {len(self.series)} images", "Choose one with {}", "series")
            lines.append(f"  {choice}:")
            for entry in self.series:
                content = f"{entry['axes']} {tuple(entry['shape'])}" if entry["axes"] else "cannot be read"
                lines.append(f"    {entry['index']}: {entry['name']} {content}")
        for channel, noise in enumerate(self.noise):
            name = self.channel_names[channel] if self.channel_names else ""
            title = f"channel {channel} {name}".strip()
            low, high = (intensity_in_words(end, noise, 5) for end in (noise.low, noise.high))
            lines.append(f"  {title}: intensities {low} to {high}")
            lines += [f"    {line}" for line in noise_in_words(noise)]
        lines += [f"  warning: {warning['message']}" for warning in self.warnings]
        return "\n".join(lines)

    def _calibration(self) -> str:
        steps = [f"{axis} {step:.4g} {'s' if axis == 'T' else 'µm'}" for axis, step in self.scale.items()]
        return ", ".join(steps) or "no calibration"

    def _repr_html_(self) -> str:
        return page.inspection_html(str(self), self.noise)


@keeping_files_open()
def inspect(
    image: Any, *, axes: str | None = None, series: int | None = None, mask: Any = None, pair: Any = None
) -> Inspection:
    """Measure the noise of an image, and find the footprint that it calls for.

    This needs no ground truth and no training. A large image is measured on excerpts from all over it.

    Parameters
    ----------
    image : array, str, path or Image
        The noisy image. A folder of numbered files is one image if ``axes`` has one more letter than each file.
    axes : str, optional
        One letter from STCZYX for each axis. By default they are the file's, or are guessed from the shape.
    series : int, optional
        Which image to describe, of a file that holds several. By default it is the first that opens. All are listed.
    mask : array, path or Image, optional
        True, or not 0, where a pixel was measured. It has the image's shape, or that of one plane or volume.
        The other pixels are left out, as NaN and padding are.
    pair : array, path or Image, optional
        A second exposure of the same field, with noise of its own. The noise of `image` is then measured in their
        difference, where none of it can be taken for the specimen.

    Returns
    -------
    Inspection
        The image's axes and calibration, the noise of each channel, the footprint, and warnings.

    Raises
    ------
    InputError
        If the image cannot be used, the axes do not fit it, or `pair` is no second exposure of it.
    FileError
        If the file cannot be opened.

    Examples
    --------
    Noise that is smeared along the scan line calls for a footprint along X:

    >>> import n2v
    >>> n2v.inspect(n2v.sample("line_noise")).footprint
    [1, 5]
    """
    if series is None and not _is_file(image):
        series = 0  # of each file of a folder
    elif series is None and needs_series(image):
        series = first_readable(image, axes)
    observation = observed_with(pair, image, axes=axes, series=series, mask=mask).seen_as(is_averaged=False)
    source = observation.image
    listing = list_series(image) if _is_file(image) else None
    noises = observation.noise_less()
    if source.sizes.get("Z") == 1:  # the footprint has a size for each spatial axis
        noises = [replace(noise, footprint=[1, *noise.footprint]) for noise in noises]
    footprints = [noise.footprint for noise in noises]
    itself: SeriesSummary = {
        "index": 0,
        "name": source.name,
        "axes": source.axes,
        "shape": list(source.shape),
        "dtype": source.dtype.name,
    }
    return Inspection(
        name=source.name,
        axes=source.axes,
        shape=list(source.shape),
        dtype=source.dtype.name,
        scale=dict(source.scale),
        channel_names=list(source.channel_names),
        footprint=np.max(footprints, axis=0).tolist(),
        channel_footprints=footprints,
        noise=noises,
        series=listing or [itself],
        warnings=[{"code": notice.code, "message": str(notice)} for notice in observation.notices],
    )


def _is_file(image: object) -> bool:
    """Whether an image is given as a path, and not that of a folder of planes."""
    return isinstance(image, str | os.PathLike) and not is_folder(Path(image))


def folders_of(*names: str) -> list[Path]:
    """The folders in those of these images' names that are paths."""
    return [Path(name).parent for name in names if os.path.isdir(os.path.dirname(name))]


def write_page(path: PathLike, text: str) -> None:
    """Write a report, whole or not at all."""
    if Path(path).exists() and Path(path).suffix.lower() in SUFFIXES:
        raise InputError(f"{path}: this is an image, which a report never replaces. End the name in .html")
    check_output(Path(path), overwrite=True)
    write_bytes(Path(path), text.encode(errors="replace"))  # a file's name need not be valid Unicode
