"""Checking a result, measuring objects in it, and saving such tables. None of that needs TensorFlow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import InitVar, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Protocol

from n2v.api.inspection import folders_of, write_page
from n2v.api.partners import observed_with, opened_like
from n2v.errors import InputError, Notice
from n2v.files import PathLike, check_output
from n2v.imaging.image import Image
from n2v.imaging.stack import spatial_rank
from n2v.io.open_files import keeping_files_open
from n2v.io.sources import announce
from n2v.model.model import Model
from n2v.observing.observation import Observation, observe
from n2v.prediction.predictor import Predictors
from n2v.results import FileResult, shortened, write_summary
from n2v.trust import page
from n2v.trust.gain import Gains, measure_gains
from n2v.trust.measuring import Measuring
from n2v.trust.measuring import write_table as write_rows
from n2v.trust.pair import Pair
from n2v.trust.response import Response
from n2v.trust.summary import ModelSummary
from n2v.trust.verdict import Detail, Judgement, Verdict, judge

MADE_WITH_THE_PAIR = "The result was made from both exposures, so they cannot tell its gain. A third one can."


class Trained(Protocol):
    """A ``Denoiser``, as the modules see it that its own methods are built on."""

    _model: Model
    _predictors: Predictors

    def _summary(self) -> ModelSummary: ...

    def response(self, image: Any) -> Response:
        """What it does to test signals."""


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
        ``structure``, ``erased``, ``hot_pixels``, ``stripes``, ``bias``, ``damage``, ``noise_left``, ``left_raw``,
        ``grain``, ``grain_left`` and ``checkerboard``. Each is the worst over the images of a plate. Lower is better,
        and one that cannot be measured is absent.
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
    gain_db : float, optional
        With a pair: by how many decibels the result's squared error is below the noisy image's, over all channels.
        If the interval has no upper end, it is the lower one. None for a result that was made with the pair.
    gain_interval_db : list of float, optional
        The two ends between which the true gain lies 19 times in 20. The upper one is None if there are too few pixels
        to tell so high a gain from a perfect result.
    gain : str
        The same in words, also for each channel; or why there is none. It is empty without a pair.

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
    gain_db: float | None = None
    gain_interval_db: list[float | None] | None = None
    gain: str = ""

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
            hidden=[*filter(None, tops)] or folders_of(noisy.name, denoised.name),
            measurements=()
            if labels is None
            else Measuring(self._observation.seen_as(is_averaged=False), denoised, labels),
        )
        write_page(path, text)

    def __str__(self) -> str:
        verdict = "\n  also: ".join([f"{self.verdict}: {self.reasons[0]}", *self.reasons[1:]])
        return f"{verdict}\n{self.gain}" if self.gain else verdict

    @keeping_files_open()
    def _repr_html_(self) -> str:
        return page.check_html(self._judgement(), Pair(self._observation, self._denoised))

    def _judgement(self) -> Judgement:
        return Judgement(**{own.name: getattr(self, own.name) for own in fields(Judgement)})


@keeping_files_open()
def check(
    noisy: Any,
    denoised: Any,
    *,
    axes: str | None = None,
    series: int | None = None,
    mask: Any = None,
    pair: Any = None,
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
    pair : array, path or Image, optional
        A second exposure of the same field, with noise of its own. It gives the true gain of a result that was made
        without it. A result that was made from both is judged against their mean, and has no such gain.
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
        If the shapes differ, an image cannot be used, the axes do not fit, or `pair` is no second exposure.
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
    return checked(observed_with(pair, noisy, axes=axes, series=series, mask=mask), denoised, model)


def checked(
    observation: Observation,
    denoised: object,
    model: Trained | None,
    *,
    is_of_both: bool = False,
    memory: int | None = None,
) -> Check:
    """The check of a result. ``is_of_both`` says that it is known to be made from the image and its partner."""
    before = observation.image
    after = opened_like(before, denoised)
    record = after.metadata.get("n2v")
    stated = record if isinstance(record, Mapping) else {}
    gain: dict[str, Any] = {}
    if observation.partner:
        observation.partner.match_all()
        gains = None
        if not is_of_both and stated.get("pair") != observation.partner.digest:
            gains = measure_gains(Pair(observation.seen_as(is_averaged=False), after))
        is_of_both = gains is None or gains.has_seen_partner
        observation = observation.seen_as(is_averaged=is_of_both)
        gain = _gain_fields(gains) if gains and not is_of_both else {"gain": MADE_WITH_THE_PAIR}
    smooth = bool(stated["smooth"]) if "smooth" in stated else None
    found = judge(Pair(observation, after), _summary(model, before, after), smooth=smooth, memory=memory)
    return Check(**vars(found) | gain, images=(observation, after))


def _gain_fields(gains: Gains) -> dict[str, Any]:
    overall = gains.overall
    if overall is None:
        return {"gain": "The gain cannot be measured: the pair has too few pixels, or no noise."}
    by_channel = [f"\n  channel {number}: {own}" for number, own in enumerate(gains.channels) if own]
    words = f"True gain over the noisy image: {overall}" + "".join(by_channel) * (len(gains.channels) > 1)
    return {"gain_db": overall.estimate, "gain_interval_db": [overall.low, overall.high], "gain": words}


def _summary(model: Trained | None, noisy: Image, denoised: Image) -> ModelSummary | None:
    return model._summary() if model else ModelSummary.from_record(denoised.metadata.get("n2v"), spatial_rank(noisy))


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
    return Measuring(observation, opened_like(observation.image, denoised), labels)


def write_table(path: PathLike, rows: Iterable[dict[str, Any]] | Iterable[FileResult]) -> None:
    """Save rows as the CSV table that the commands write. A spreadsheet takes no name in it for a formula.

    Parameters
    ----------
    path : str or path
        A name that ends in ``.csv``. An existing file is replaced once the new one is whole.
    rows : list of dict, or list of FileResult
        What ``measure`` or ``Denoiser.predict_files`` has returned. Each dict has the same keys, in the same order.

    Raises
    ------
    InputError
        If the name has another ending, or the rows differ in their keys.
    FileError
        If the file cannot be written.

    Examples
    --------
    >>> import n2v
    >>> import numpy as np
    >>> labels = np.zeros((384, 384), int)
    >>> labels[100:120, 100:120] = 7
    >>> n2v.write_table("cells.csv", n2v.measure(n2v.sample(), n2v.sample(noisy=False), labels))
    """
    file = Path(path)
    if file.suffix.lower() != ".csv":
        raise InputError(f"{file}: a table is written as CSV. End the name in .csv")
    check_output(file, overwrite=True)
    listed: list[Any] = list(rows)
    if listed and isinstance(listed[0], FileResult):
        write_summary(file, listed)
    elif any(list(row) != list(listed[0]) for row in listed):
        raise InputError(f"{file}: the rows differ in their keys, so they make no table")
    else:
        write_rows(file, listed)
