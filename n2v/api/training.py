"""The calls that train: ``train``, and ``denoise``, which also predicts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from n2v.api.denoiser import Denoiser
from n2v.api.job import Job, Options, options_for, say_forecast
from n2v.api.partners import UNPAIRED, listed, pairing, partner_files, partner_of
from n2v.config import Config, as_config
from n2v.errors import InputError, Notice, TrainingError, warn
from n2v.files import PathLike
from n2v.footprint import FootprintChoice
from n2v.imaging.image import ChannelChoice, Image
from n2v.io.open_files import keeping_files_open
from n2v.io.sources import as_images, for_each_image, mask_files
from n2v.io.storage import sources_of
from n2v.model.model import Model
from n2v.observing.observation import Observation
from n2v.privacy.accounting import Privacy
from n2v.privacy.training import train_privately
from n2v.progress import Cancel, Reporting, listening
from n2v.recipe.request import Budget, Observer, Request
from n2v.training.start import train_model


@keeping_files_open()
def train(
    images: Any,
    *,
    axes: str | None = None,
    series: int | str | None = None,
    recursive: bool = False,
    pair: Any = None,
    targets: Any = None,
    mask: Any = None,
    region: Any = None,
    only_channels: ChannelChoice = None,
    time: float | str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    method: str = "auto",
    footprint: FootprintChoice = "auto",
    time_context: int | None = None,
    causal: bool | None = None,
    device: str | None = None,
    config: Config | None = None,
    validation: Any = None,
    model: Denoiser | None = None,
    privacy: Privacy | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: Reporting = None,
    preview: Callable[[], Image | None] | None = None,
    cancel: Cancel | None = None,
) -> Denoiser:
    """Learn to denoise from noisy images alone, or with a partner for each.

    Parameters
    ----------
    images : array, path, Image, Job, or a list of them
        Images from one microscope with the same settings. A path may be a folder. Its numbered files are one
        image if `axes` has one more letter than each file. A ``Job`` keeps its own axes, mask and pair.
    axes : str, optional
        Letters from ``STCZYX``, for every image. Z gives a 3D network. By default, what each file says.
    series : int or "all", optional
        Which image to take from a file that holds several, counted from 0.
    recursive : bool, default False
        Also search the subfolders of the folders in `images`, `pair`, `targets` and `validation`, except hidden ones.
    pair : array, path, Image, or a list of them, optional
        For each image a second exposure of the same field, with noise of its own. Each then teaches with the other.
        A list is in the order of `images`. A folder is paired by name, and what is left over is listed in a warning.
        A partner that is shifted or differs in brightness is matched. The model stays with the noise that they show.
    targets : array, path, Image, or a list of them, optional
        The same for brighter or clean images. Their gain and offset are fitted, so results keep the units of `images`.
    mask : array, path or Image, optional
        True, or not 0, where a pixel was measured. It has the image's shape, or that of one plane or volume.
        A list has one for each of `images`. The other pixels teach nothing, nor do NaN and padding.
    region : array, path or Image, optional
        The same form as `mask`. The model learns only where it is true.
    only_channels : list of int or str, optional
        The channels to learn from, by number from 0 or by name. The model passes the others through.
    time : float or str, optional
        How long to train, in seconds or as in ``"5min"``. By default it follows from the data: a few seconds for
        a small image, and up to a minute. With 0, the starting weights are used as they are, and a movie's frames still
        help each other.
    steps : int, optional
        How many steps to train for, in place of `time`.
    seed : int, optional
        With `steps`, the same seed gives the same weights on the same CPU.
    method : str, default "auto"
        ``"auto"``, or a published method: ``"n2v"`` or ``"n2v2"``.
    footprint : str or array, default "auto"
        The pixels hidden around each blind spot, for noise that neighbours share: ``"auto"`` measures it; or
        ``"none"``, ``"cross"``, sizes such as ``"1x5"`` (Y by X), or an array of 0 and 1.
    time_context : int, optional
        By default ``"auto"`` denoises each frame of a movie with the help of hundreds of others. 0 takes each frame
        by itself, and 1 to 8 shows the network so many single frames on each side.
    causal : bool, optional
        True lets no later frame affect a result, so that no event starts early. More noise then stays.
    device : str, optional
        ``"auto"`` (the default), ``"cpu"``, ``"gpu"``, ``"cuda"``, ``"cuda:N"`` or ``"metal"``.
        ``"cuda:0,1"`` and ``"cuda:all"`` train on several GPUs.
    config : Config, optional
        Further settings.
    validation : array, path, Image, Job, or a list of them, optional
        Separate images to validate on, without masks. By default a few small areas are held out.
    model : Denoiser, optional
        A model to train further. It is not changed.
    privacy : Privacy, optional
        Train with differential privacy, for a few large `steps`. Nothing is then chosen from the images: the
        footprint is ``"none"`` unless one is given, and frames and channels are each taken by themselves.
    checkpoint : path, optional
        A ``.n2v`` file that is kept up to date during the run.
    resume : bool, default False
        Go on from `checkpoint`, if it exists.
    progress : callable or bool, optional
        A function for ``Progress`` events, or False for silence. By default, a bar.
    preview : callable, optional
        Returns the small ``Image`` to denoise for each preview. By default, the first image's centre.
    cancel : threading.Event, optional
        Setting it, like Ctrl-C, ends the training and returns the model so far.

    Returns
    -------
    Denoiser
        The trained model.

    Raises
    ------
    InputError
        If an image or an option cannot be used. This is found before training starts.
    TrainingError
        If training diverges. The error holds the last good model.

    Examples
    --------
    >>> import n2v
    >>> model = n2v.train(n2v.sample("line_noise"), steps=2, seed=0, progress=False)
    >>> model.footprint_names
    ['1x5']
    """
    if model is not None and not isinstance(model, Denoiser):
        raise InputError(f"model must be a Denoiser, from n2v.train or n2v.load; got {model!r}")
    if privacy is not None and not isinstance(privacy, Privacy):
        raise InputError(f"privacy must be an n2v.Privacy, got {privacy!r}")
    opened = partial(_opened, axes=axes, series=series, recursive=recursive)
    if pair is not None and targets is not None:
        raise InputError("give either pair or targets, not both")
    given = targets if pair is None else pair
    sources = _without(opened(images, partners=partner_files(given, recursive=recursive)), mask_files(mask, region))
    masks = for_each_image(mask, len(sources))
    jobs = [source for source in sources if isinstance(source, Job)]
    are_axes_unused = axes and validation is None and len(jobs) == len(sources)
    if are_axes_unused and any(job._image.axes != str(axes).upper() for job in jobs):
        raise InputError(f"{jobs[0]._image.name}: a job has its own axes, so give the axes to the job")
    if only_channels is None and jobs:
        only_channels = jobs[0]._options.only_channels
    observations = list(map(_observation_of, sources, masks, for_each_image(region, len(sources), "region")))
    if given is not None:
        observations = _with_partners(observations, given, "targets" if pair is None else "pair", recursive=recursive)
    if privacy and any(observation.partner for observation in observations):
        raise InputError("private training takes no pair and no targets: its guarantee would not cover their matching")
    request = Request(
        observations=observations,
        only_channels=only_channels,
        validation=[] if validation is None else list(map(_image_of, opened(validation))),
        budget=Budget.parse(time, steps),
        seed=seed,
        method=method,
        footprint=footprint,
        device=device,
        config=as_config(config, time_context=time_context, causal=causal),
        start=model._model if model else None,
        checkpoint=None if checkpoint is None else Path(checkpoint),
        resume=resume,
    )
    for job in jobs:
        job._is_announced = True  # training does that
    try:
        with listening(progress) as listener:
            observer = Observer(
                listener=listener,
                wants_previews=callable(progress),
                preview=preview,
                cancel=cancel,
                on_plan=partial(say_forecast, jobs, progress is not False and listener),
            )
            return Denoiser(train_privately(request, privacy, observer) if privacy else train_model(request, observer))
    except TrainingError as error:
        if isinstance(error.model, Model):
            error.model = Denoiser(error.model)
        raise


def _opened(
    sources: Any, *, axes: str | None, series: int | str | None, recursive: bool, partners: Sequence[Path] = ()
) -> list[Image | Job]:
    """An image that is named may be another's partner too. One that is found in a folder is only that."""
    if isinstance(sources, list | tuple) and sources:
        opened = partial(_opened, axes=axes, series=series, recursive=recursive, partners=partners)
        return [one for source in sources for one in opened(source)]
    return (
        [sources]
        if isinstance(sources, Job)
        else _without([*as_images(sources, axes, series, recursive=recursive)], partners)
    )


def _image_of(source: Image | Job) -> Image:
    return source._image if isinstance(source, Job) else source


def _observation_of(source: Image | Job, mask: object, region: object) -> Observation:
    if not isinstance(source, Job):
        return Observation(source, mask=mask, region=region)
    if mask is not None:
        raise InputError(f"{source._image.name}: a job has its own mask, so give the mask to the job")
    source._refresh()
    return source._observation if region is None else source._observation.anew(region)


def _without(sources: list[Image | Job], others: Sequence[Path]) -> list[Image | Job]:
    """A mask or a partner may lie in the folder of its images, and is none of them."""
    files = set(others)
    return [source for source in sources if not files or files.isdisjoint(sources_of(_image_of(source)))] or sources


def _with_partners(
    observations: list[Observation], given: object, option: str, *, recursive: bool
) -> list[Observation]:
    """Those that have one. The others are listed."""
    if paired := [own.image.name for own in observations if own.partner]:
        raise InputError(f"{paired[0]}: this job has its own pair, so leave out {option}")
    found = pairing([own.image for own in observations], given, option, recursive=recursive)
    partnered, alone = [], []
    for own, source in zip(observations, found.sources, strict=True):
        if not isinstance(source, InputError):
            partnered.append(own.anew(own.region, partner_of(own.image, source, option), is_averaged=option == "pair"))
        elif source.notice.code == UNPAIRED and any(not isinstance(other, InputError) for other in found.sources):
            alone.append(own.image.name)
        else:
            raise source
    if alone:
        warn(
            Notice(UNPAIRED, f"{len(alone)} image(s) have no partner of their name, and are left out: {listed(alone)}")
        )
    found.warn_of_left_over()
    return partnered


@keeping_files_open()
def denoise(
    image: Any,
    *,
    axes: str | None = None,
    series: int | None = None,
    pair: Any = None,
    mask: Any = None,
    region: Any = None,
    only_channels: ChannelChoice = None,
    time: float | str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    method: str = "auto",
    footprint: FootprintChoice = "auto",
    time_context: int | None = None,
    causal: bool | None = None,
    device: str | None = None,
    config: Config | None = None,
    memory: int | str | None = None,
    smooth: bool = False,
    tta: bool = False,
    dtype: DTypeLike | None = None,
    progress: Reporting = None,
    cancel: Cancel | None = None,
) -> Any:
    """Train on an image, then denoise it.

    Parameters
    ----------
    image : array, path or Image
        The noisy image.
    axes, series, mask, only_channels, memory, smooth, tta, dtype, progress
        As ``Denoiser.predict`` takes them. The first four hold for the training too.
    pair : array, path or Image, optional
        A second exposure of the same field, with noise of its own. The result estimates the mean of the two, in the
        place and the units of `image`.
    region : array, path or Image, optional
        The same form as `mask`. The model learns only where it is true, and denoises everywhere.
    time, steps, seed, method, footprint, time_context, causal, device, config
        As ``train`` takes them. By default a small image trains for a few seconds, and ``time=0`` not at all.
    cancel : threading.Event, optional
        Setting it, like Ctrl-C, ends the training early. The image is still denoised.

    Returns
    -------
    numpy.ndarray
        The result, in the input's shape, axis order and units. A Dask array gives a lazy one, unless `dtype` or
        `pair` is given.

    Examples
    --------
    >>> import n2v
    >>> clean = n2v.denoise(n2v.sample(), steps=2, progress=False)
    >>> clean.shape, clean.dtype.name
    ((384, 384), 'float32')
    """
    given = locals()
    job = Job(image, axes=axes, series=series, pair=pair, **options_for(Options, given))
    job._check_result_type()
    training = options_for(train, given)
    training.update(mask=None, pair=None, region=[region])  # the job has the first two, and a region may be a list
    return job.predict(train(job, **training), progress=progress)
