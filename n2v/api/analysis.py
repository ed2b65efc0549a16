"""Inspecting an image, and checking a result or measuring in it. None of these needs TensorFlow."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import InitVar, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from n2v.errors import InputError
from n2v.files import PathLike, check_output, without_folders, write_bytes
from n2v.imaging.image import Image, with_axes, with_rows
from n2v.imaging.metadata import is_bottom_up
from n2v.imaging.stack import spatial_rank
from n2v.io.formats import SUFFIXES, is_folder
from n2v.io.open_files import keeping_files_open
from n2v.io.reading import SeriesSummary, first_readable, list_series, needs_series
from n2v.io.sources import announce, as_image
from n2v.model.model import Model
from n2v.notices import Notice
from n2v.observing.noise.record import Noise
from n2v.observing.observation import Observation, observe
from n2v.prediction.predictor import Predictors
from n2v.results import FileResult, shortened
from n2v.trust import page
from n2v.trust.measuring import Measuring
from n2v.trust.pair import Pair
from n2v.trust.response import Response
from n2v.trust.summary import ModelSummary, intensity_in_words, noise_in_words
from n2v.trust.verdict import Detail, Judgement, Verdict, judge


class Trained(Protocol):
    """A ``Denoiser``, as the modules see it that its own methods are built on."""

    _model: Model
    _predictors: Predictors

    def _summary(self) -> ModelSummary: ...

    def response(self, image: Any) -> Response:
        """What it does to test signals."""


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
        ``banding``, ``padding``, ``repeating_noise``, ``clean``, ``small``) and each assumption
        (``axes``, ``palette``, ``alpha``).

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
        _write_page(path, page.inspection_page(without_folders(str(self), _folders_of(self.name)), self.noise))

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


@dataclass(frozen=True, kw_only=True)
class Check:
    """The verdict of `check` on a denoised image. Print it, or let Jupyter draw it.

    Parameters
    ----------
    verdict : {"good", "doubtful", "bad"}
        The worst measure of the worst channel decides. ``good`` means that no fault was found. It does not prove that
        every faint spot is real, or that none was lost.
    reasons : list of str
        The headline with the remedy, and then the text of each other detail.
    measures : list of dict of str to float
        For each channel, the numbers behind the verdict: ``time``, ``peaks``, ``contrast``, ``lost_spots``,
        ``structure``, ``erased``, ``hot_pixels``, ``stripes``, ``bias``, ``damage``, ``noise_left``, ``left_raw`` and
        ``checkerboard``. Each is the worst over the images of a plate. Lower is better, and one that cannot be measured
        is absent.
    images : tuple of Image
        The noisy image and the denoised one, which the report shows. This is not an attribute.
    mask : array, path or Image, optional
        Which of their pixels were measured. This is not an attribute either.
    worst_place : dict of str to int, optional
        The index along each axis where the result differs most from the noisy image, such as ``{"Y": 12, "X": 80}``.
    headline : str
        The worst fault in one sentence, or why none is named.
    remedy : Notice, optional
        The one thing to try. If that is an option, the notice names it.
    details : list of dict
        For each fault in each channel, the worst first: its ``measure``, its ``text``, and a ``place`` where it shows
        most, in the form of ``worst_place``. A remark has no measure, and a fault that is all over has no place.

    Examples
    --------
    >>> import n2v
    >>> noisy = n2v.sample()
    >>> found = n2v.check(noisy, noisy)
    >>> found.verdict, found.measures[0]["noise_left"]
    ('bad', 1.0)
    >>> found.headline
    'too little noise was removed: about 100% of it is still there'
    """

    verdict: Verdict
    reasons: list[str]
    measures: list[dict[str, float]]
    images: InitVar[tuple[Image | Observation, Image]]
    mask: InitVar[Any] = None
    worst_place: dict[str, int] | None = None
    headline: str = ""
    remedy: Notice | None = None
    details: list[Detail] = field(default_factory=list)

    def __post_init__(self, images: tuple[Image | Observation, Image], mask: Any) -> None:
        # The images are no field, so that they stay out of to_dict, repr and ==.
        self._observation: Observation
        self._denoised: Image
        object.__setattr__(self, "_observation", observe(images[0], mask=mask))
        object.__setattr__(self, "_denoised", images[1])

    def to_dict(self) -> dict[str, Any]:
        """Give the verdict as plain data, as ``n2v check --json`` prints it.

        Returns
        -------
        dict
            A copy of each attribute, under its name. The ``remedy`` is a dict of its fields, or None.

        Examples
        --------
        >>> import n2v
        >>> n2v.check(n2v.sample(), n2v.sample(noisy=False)).to_dict()["verdict"]
        'good'
        """
        return asdict(self)

    @keeping_files_open()
    def save_report(
        self,
        path: PathLike,
        *,
        model: Trained | None = None,
        results: Sequence[FileResult] = (),
        response: Response | None = None,
        labels: Any = None,
    ) -> None:
        """Write the verdict, pictures of the result, the noise and a methods paragraph as one self-contained HTML page.

        Parameters
        ----------
        path : str or path
            The file to write. An existing one is replaced.
        model : Denoiser, optional
            The model that made the result, for its response to test signals, its loss curve and its settings. By
            default the last two are taken from the result's own file, if n2v wrote that.
        results : list of FileResult, optional
            The batch that the result belongs to, which the page then lists.
        response : Response, optional
            The model's response in the noisy image, if that has been measured already.
        labels : array, str, path or Image, optional
            Objects, as ``measure`` takes them. The page then plots their raw means against the denoised ones.

        Raises
        ------
        FileError
            If the file cannot be written.

        Examples
        --------
        >>> import n2v
        >>> n2v.check(n2v.sample(), n2v.sample(noisy=False)).save_report("report.html")
        """
        noisy, denoised = self._observation.image, self._denoised
        if model and response is None:
            with suppress(InputError):  # an image that is too small, or that the model does not take
                response = model.response(self._observation)
        tops = {top for result in results for top in (result.folder or result.input.parent, result.output_folder)}
        text = page.report_page(
            self._judgement(),
            Pair(self._observation, denoised),
            model=_summary(model, noisy, denoised),
            response=response,
            results=shortened(results, all_paths=True),
            hidden=[*filter(None, tops)] or _folders_of(noisy.name, denoised.name),
            measurements=() if labels is None else Measuring(self._observation, denoised, labels),
        )
        _write_page(path, text)

    def __str__(self) -> str:
        return "\n  also: ".join([f"{self.verdict}: {self.reasons[0]}", *self.reasons[1:]])

    @keeping_files_open()
    def _repr_html_(self) -> str:
        return page.check_html(self._judgement(), Pair(self._observation, self._denoised))

    def _judgement(self) -> Judgement:
        return Judgement(**{own.name: getattr(self, own.name) for own in fields(Judgement)})


@keeping_files_open()
def inspect(image: Any, *, axes: str | None = None, series: int | None = None, mask: Any = None) -> Inspection:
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

    Returns
    -------
    Inspection
        The image's axes and calibration, the noise of each channel, the footprint, and warnings.

    Raises
    ------
    InputError
        If the image cannot be used, or the axes do not fit it.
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
    observation = observe(image, axes=axes, series=series, mask=mask)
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


@keeping_files_open()
def check(
    noisy: Any,
    denoised: Any,
    *,
    axes: str | None = None,
    series: int | None = None,
    mask: Any = None,
    model: Trained | None = None,
) -> Check:
    """Judge a denoised image, from any tool, by what it took away from the noisy one.

    This needs no ground truth. It asks whether spots, objects and changes over time that stand out of the raw data
    have kept their light. It also looks for noise that is left, shifted intensities, local damage, and light that went
    with hot pixels or stripes. Each image of a plate is also judged by itself. A large image is judged on excerpts.

    Parameters
    ----------
    noisy : array, str, path or Image
        The image before denoising, as ``inspect`` takes it.
    denoised : array, str, path or Image
        The result, with the same shape and units.
    axes, mask
        Those of the noisy image, as ``inspect`` takes them. Masked pixels, NaN and padding are not judged.
    series : int, optional
        Which image is the noisy one, of a file that holds several.
    model : Denoiser, optional
        The model that made the result, so that the remedy can suit it. By default that is
        taken from the result's own file, if n2v wrote it.

    Returns
    -------
    Check
        The verdict (``good``, ``doubtful`` or ``bad``), its reasons, and the numbers behind it.

    Raises
    ------
    InputError
        If the shapes differ, an image cannot be used, or the axes do not fit.
    FileError
        If a file cannot be opened.

    Examples
    --------
    The ground truth passes, and the same with an offset does not:

    >>> import n2v
    >>> import numpy as np
    >>> truth = np.asarray(n2v.sample(noisy=False))
    >>> n2v.check(n2v.sample(), truth).verdict
    'good'
    >>> n2v.check(n2v.sample(), truth + 30).verdict
    'bad'
    """
    observation = observe(noisy, axes=axes, series=series, mask=mask)
    before = observation.image
    after = _result_of(before, denoised)
    record = after.metadata.get("n2v")
    smooth = bool(record["smooth"]) if isinstance(record, Mapping) and "smooth" in record else None
    found = judge(Pair(observation, after), _summary(model, before, after), smooth=smooth)
    return Check(**vars(found), images=(observation, after))


@keeping_files_open()
def measure(
    noisy: Any,
    denoised: Any,
    labels: Any,
    *,
    axes: str | None = None,
    series: int | None = None,
    mask: Any = None,
) -> list[dict[str, Any]]:
    """Give the mean of each labelled object in a noisy image and in its result, with the raw mean's error.

    The images are read block by block, so they may be larger than the memory. No background is subtracted.

    Parameters
    ----------
    noisy, denoised : array, str, path or Image
        The image and its result, from any tool, as ``check`` takes them.
    labels : array, str, path or Image
        A whole number for each object, and 0 for the background. A boolean mask is one object. Labels hold at every
        place along the axes that they lack: one plane serves for all frames, and goes through all slices of a volume.
        Labels with a T axis follow objects that move.
    axes, series, mask
        Those of the noisy image, as ``check`` takes them. Masked pixels and NaN are left out of the means, and so,
        with a warning, is padding. Saturated pixels count, and so does white padding unless it is masked.

    Returns
    -------
    list of dict
        A row for each label, frame and channel, which ``pandas.DataFrame`` takes as it is. An object has no row in a
        frame that it is not in. The keys are:

        - ``label``, and ``frame`` and ``channel``, which count from 0;
        - ``sample``, ``seconds`` and ``channel_name``, if the image has an S axis, a time scale or such names;
        - ``pixels``: how many of the object's pixels were measured. If none was, the next three are NaN;
        - ``raw`` and ``denoised``: the means of those pixels, in the image's units;
        - ``raw_error``: the standard error that the noise gives ``raw``. It allows for noise that grows with the
          intensity, and for noise that neighbours share. The object's own texture is no part of it. Samples may
          differ in their noise.

    Raises
    ------
    InputError
        If the shapes or the axes do not fit, or the labels are not whole numbers, are in colour or hold no object.
    FileError
        If a file cannot be opened.

    Examples
    --------
    >>> import n2v
    >>> import numpy as np
    >>> labels = np.zeros((384, 384), int)
    >>> labels[100:120, 100:120] = 7
    >>> (row,) = n2v.measure(n2v.sample(), n2v.sample(noisy=False), labels)
    >>> row["label"], row["pixels"]
    (7, 400)
    >>> abs(row["denoised"] - row["raw"]) < 3 * row["raw_error"]
    True
    """
    return list(measuring(noisy, denoised, labels, axes=axes, series=series, mask=mask))


def measuring(noisy: Any, denoised: Any, labels: Any, **options: Any) -> Measuring:
    """What ``measure`` gives, as rows that are found one after another."""
    observation = observe(noisy, **options)
    announce([observation.image])
    return Measuring(observation, _result_of(observation.image, denoised), labels)


def _summary(model: Trained | None, noisy: Image, denoised: Image) -> ModelSummary | None:
    return model._summary() if model else ModelSummary.from_record(denoised.metadata.get("n2v"), spatial_rank(noisy))


def _is_file(image: object) -> bool:
    """Whether an image is given as a path, and not that of a folder of planes."""
    return isinstance(image, str | os.PathLike) and not is_folder(Path(image))


def _folders_of(*names: str) -> list[Path]:
    """The folders in those of these images' names that are paths."""
    return [Path(name).parent for name in names if os.path.isdir(os.path.dirname(name))]


def _write_page(path: PathLike, text: str) -> None:
    if Path(path).exists() and Path(path).suffix.lower() in SUFFIXES:
        raise InputError(f"{path}: this is an image, which a report never replaces. End the name in .html")
    check_output(Path(path), overwrite=True)
    write_bytes(Path(path), text.encode(errors="replace"))  # a file's name need not be valid Unicode


def _result_of(noisy: Image, denoised: object) -> Image:
    """Open a result, and undo what saving did to it: formats reorder axes, drop short ones, and turn rows over."""
    is_plane_folder = isinstance(denoised, str | os.PathLike) and is_folder(Path(denoised))
    is_bare = not isinstance(denoised, Image) and getattr(denoised, "shape", None) == noisy.shape
    result = as_image(denoised, noisy.axes if is_plane_folder or is_bare else None)
    result = with_rows(result, bottom_up=is_bottom_up(noisy.metadata))
    has_reliable_axes = "n2v" in result.metadata
    differs = result.shape != noisy.shape or (has_reliable_axes and result.axes != noisy.axes)
    if differs and _long_axes(result) == _long_axes(noisy):
        return with_axes(result, noisy.axes)
    return result


def _long_axes(image: Image) -> dict[str, int]:
    return {axis: length for axis, length in image.sizes.items() if length > 1}
