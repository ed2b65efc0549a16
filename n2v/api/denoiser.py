"""Training, loading and applying models: the interface that every front end uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from n2v.api.batch.plan import plan_batch
from n2v.api.batch.run import BatchRun
from n2v.api.loading import load_model
from n2v.config import Config, as_config
from n2v.errors import InputError, TrainingError, warn
from n2v.export import export_model
from n2v.files import PathLike, check_output
from n2v.footprint import FootprintChoice, footprint_name
from n2v.imaging.image import ChannelChoice, Image
from n2v.io.open_files import keeping_files_open
from n2v.io.sources import announce, as_image, as_images, as_mask, for_each_image, mask_files
from n2v.io.storage import sources_of
from n2v.io.writing import output_dtype
from n2v.model.file.archive import from_bytes, to_bytes, write_model
from n2v.model.model import Model
from n2v.observing.corrected_stack import CorrectedStack
from n2v.observing.observation import observe
from n2v.prediction.cluster import Cluster, connected
from n2v.prediction.dask_arrays import is_dask, lazy_prediction
from n2v.prediction.destination import destination, result_record
from n2v.prediction.predictor import Predictors, Runner, tta_symmetries
from n2v.prediction.streaming import predict_frames, stream
from n2v.prediction.suitability import fitting_stack, warn_if_single_planes, warn_if_unsuited
from n2v.prediction.tiles import plan_layout
from n2v.privacy.settings import Privacy
from n2v.privacy.training import train_privately
from n2v.progress import Cancel, Progress, Reporting, listening
from n2v.quantities import byte_count
from n2v.recipe.request import Budget, Observer, Request
from n2v.results import FileResult
from n2v.training.start import train_model
from n2v.trust.page import model_html
from n2v.trust.response import MOST_MULTIPLICATIONS, Response, measure_response
from n2v.trust.summary import ModelSummary

SPOT_SIGMAS = (0.5, 5)  # pixels: from one that is a hot pixel to one that hardly fits the parts that are tested


class Denoiser:
    """A trained model. ``train`` and ``load`` make one. In Jupyter it shows its loss curve and its noise.

    Parameters
    ----------
    model : object
        The model's contents, which are private.

    Examples
    --------
    >>> import n2v
    >>> n2v.train(n2v.sample(), steps=2, progress=False)
    <Denoiser: method auto, YX, 1 channel(s), footprint none, 2 steps>
    """

    def __init__(self, model: Model | bytes) -> None:
        self._model = model if isinstance(model, Model) else from_bytes(model, "the pickled model")
        self._predictors = Predictors(self._model)

    def __reduce__(self) -> tuple[type[Denoiser], tuple[bytes]]:
        return Denoiser, (to_bytes(self._model),)

    @property
    def axes(self) -> str:
        """The axes that the network sees at once: ``YX`` or ``ZYX``."""
        return "ZYX"[-self._model.graph.rank :]

    @property
    def channels(self) -> int:
        """How many channels it denoises."""
        return self._model.graph.channels

    @property
    def method(self) -> str:
        """The method that it was trained with, as ``train`` names it."""
        return self._model.method

    @property
    def config(self) -> Config:
        """The settings of the last training, with those that were chosen automatically filled in."""
        return self._model.used

    @property
    def footprints(self) -> list[np.ndarray]:
        """For each channel, the pixels that were hidden around a blind spot, as booleans."""
        return [footprint.copy() for footprint in self._model.footprints]

    @property
    def footprint_names(self) -> list[str]:
        """For each channel, its footprint in words: ``none``, ``cross``, or sizes such as ``1x5``."""
        return [footprint_name(footprint) for footprint in self._model.footprints]

    @property
    def history(self) -> list[dict[str, float]]:
        """One entry per check: ``step``, ``seconds``, ``loss``, ``validation_loss``, ``rate`` and ``skipped``."""
        return [entry.to_dict() for entry in self._model.history]

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """A copy of the network's weights, by name."""
        return {name: array.copy() for name, array in self._model.weights.items()}

    @property
    def privacy(self) -> dict[str, float | int | str] | None:
        """The guarantee of a privately trained model, or None.

        ``epsilon``, ``delta`` and ``steps`` count all its runs, for one ``unit``. ``noise_multiplier`` and
        ``sampling_rate`` are the least private that any run had.
        """
        return self._model.guarantee.to_dict() if self._model.guarantee else None

    def __repr__(self) -> str:
        footprints = ", ".join(dict.fromkeys(self.footprint_names))
        facts = [f"method {self.method}", self.axes, f"{self.channels} channel(s)", f"footprint {footprints}"]
        if self._model.history:
            facts.append(f"{self._model.history[-1].step} steps")
        if self._model.guarantee:
            facts.append(f"private with {self._model.guarantee.in_words()}")
        return f"<Denoiser: {', '.join(facts)}>"

    def _repr_html_(self) -> str:
        return model_html(self._summary())

    def _summary(self) -> ModelSummary:
        return ModelSummary.from_model(
            method=self.method,
            axes=self.axes,
            config=self.config,
            seed=self._model.seed,
            footprints=self.footprints,
            history=self.history,
            noise=self._model.noise,
            privacy=self.privacy,
        )

    def _runner(self, device: str | None, scheduler: object, pixels: int, closing: ExitStack) -> Runner:
        if scheduler is not None:
            return Cluster(closing.enter_context(connected(scheduler)), self._model, device)
        return self._predictors.for_job(device, pixels)

    @keeping_files_open()
    def predict(
        self,
        image: Any,
        *,
        axes: str | None = None,
        series: int | None = None,
        mask: Any = None,
        only_channels: ChannelChoice = None,
        memory: int | str | None = None,
        tta: bool = False,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        out: Any = None,
        resume: bool = False,
        scheduler: Any = None,
        progress: Reporting = None,
        cancel: Cancel | None = None,
    ) -> Any:
        """Denoise one image.

        Parameters
        ----------
        image : array, path or Image
            The noisy image, of any size. Files and lazy arrays are read a tile at a time. An ``xarray.DataArray``
            gives its axes, scale and channel names. For a folder of slices or frames, see ``read``.
        axes : str, optional
            Letters from ``STCZYX``. By default, what the file or the ``Image`` says.
        series : int, optional
            Which image to take from a file that holds several, counted from 0.
        mask : array, path or Image, optional
            True, or not 0, where a pixel was measured. It has the image's shape, or that of one plane or volume.
            The others affect nothing and come back as they were, as do NaN, padding and what a masked array hides.
        only_channels : list of int or str, optional
            The channels to denoise, by number from 0 or by name. The others come back as they were.
            By default, those that the model was trained on.
        memory : int or str, optional
            The budget for the network's working memory, such as ``"1GB"``. It does not change the result.
        tta : bool, default False
            Average over flips and transpositions: slightly better, and up to 16 times slower.
        device : str, optional
            ``"auto"`` (the default), ``"cpu"``, ``"gpu"``, ``"cuda"``, ``"cuda:N"`` or ``"metal"``.
        dtype : str or numpy.dtype, optional
            The result's pixel type, float32 by default. ``"same"`` or an integer type rounds and clips, and warns of
            clipped pixels.
        out : array or path, optional
            An array to fill, or a file to stream to. An existing file is replaced once the new one is whole.
        resume : bool, default False
            Keep the finished blocks of an interrupted Zarr output.
        scheduler : str, cluster or client, optional
            A dask.distributed scheduler to compute on, or ``"local"`` to start one.
        progress : callable or bool, optional
            A function for ``Progress`` events, or False for silence. By default, a bar.
        cancel : threading.Event, optional
            Set it to end the prediction.

        Returns
        -------
        numpy.ndarray, Image or dask.array.Array
            The result, in the input's shape, axis order and units. A path as `out` gives a lazy ``Image``. A Dask
            array gives a lazy Dask array, unless `out`, `dtype` or `scheduler` is given. A masked array stays one.

        Raises
        ------
        InputError
            If the image does not suit the model, or `out` cannot take the result.
        CancelledError
            If `cancel` was set.

        Warns
        -----
        N2VWarning
            If hot pixels or stripes were corrected, or the image is unlike those that the model was trained on.

        Examples
        --------
        >>> import n2v
        >>> noisy = n2v.sample()
        >>> model = n2v.train(noisy, steps=2, progress=False)
        >>> model.predict(noisy, progress=False).shape
        (384, 384)
        >>> model.predict(noisy, out="denoised.tif", dtype="same", progress=False).dtype.name
        'uint16'
        """
        model = self._model
        observation = observe(image, axes=axes, series=series, mask=mask)
        stack = fitting_stack(model, observation, only_channels=only_channels)
        budget = None if memory is None else byte_count(memory)
        is_lazy = is_dask(stack.image.data) and out is None and dtype is None and scheduler is None
        target = None if is_lazy else destination(out, stack.image, dtype, resume, [own.source for own in stack.masks])
        announce([stack.image])
        warn_if_single_planes(model, stack)
        if target is None:
            return lazy_prediction(model, stack, memory=budget, tta=tta, device=device)
        stack.check_result_type(target.dtype)
        warn_if_unsuited(model, observation, stack)
        with ExitStack() as closing:
            views = len(tta_symmetries(model)) if tta else 1
            runner = self._runner(device, scheduler, views * stack.pixels, closing)
            layout = plan_layout(model, stack, budget, gpu=runner.gpu)
            record = result_record(model, stack, tta=tta, dtype=target.dtype)
            writer = closing.enter_context(target.open(layout.block_shape(stack), record))
            listener = closing.enter_context(listening(progress))
            stream(runner, stack, writer, layout, tta=tta, listener=listener, cancel=cancel)
            if stack.tally.padding:
                message = f"{stack.image.name}: {stack.tally.padding_in_words}, which stays as it is."
                listener(Progress(stage="predict", fraction=1.0, message=message))
        for change in stack.tally.changes():
            warn(f"{stack.image.name}: {change}")
        return target.result()

    @keeping_files_open()
    def predict_files(
        self,
        inputs: PathLike | Iterable[PathLike],
        out: PathLike,
        *,
        axes: str | None = None,
        series: int | str | None = None,
        recursive: bool = False,
        mask: Any = None,
        only_channels: ChannelChoice = None,
        overwrite: bool = False,
        resume: bool = False,
        check: bool = True,
        dtype: Any = None,
        memory: int | str | None = None,
        tta: bool = False,
        device: str | None = None,
        scheduler: Any = None,
        progress: Reporting = None,
        on_result: Callable[[FileResult], object] | None = None,
        cancel: Cancel | None = None,
    ) -> list[FileResult]:
        """Denoise image files and folders, and judge each result.

        An image that cannot be read, does not suit the model or cannot be written gets a record with its error,
        and the others go on. An output appears whole or not at all, and never replaces an input.

        Parameters
        ----------
        inputs : path or list of paths
            Image files, and folders of them. A folder of numbered files is one image, named after the folder, if
            ``axes`` has one more letter than each file. What an earlier run of the same batch wrote into an input
            folder is left out.
        out : path
            The folder for the results, which is made if need be. Each result takes its input's name, and ends in
            ``.tif`` unless the input is a TIFF, a Zarr, or a PNG with ``dtype="same"``. For one image, ``out`` may
            be the file to write.
            If two inputs have the same name, the results keep their folders: ``p1/a.tif`` and ``p2/a.tif``.
        axes : str, optional
            Letters from ``STCZYX``, for every image. By default, what each file says.
        series : int or "all", optional
            Which image to take from a file that holds several, counted from 0.
        recursive : bool, default False
            Also search subfolders, and mirror them in ``out``. Hidden folders and ``out`` itself are not searched.
        mask : array, path or Image, optional
            True, or not 0, where a pixel was measured. It has the image's shape, or that of one plane or volume.
            It holds for every image. The other pixels affect nothing, and come back as they were.
        only_channels : list of int or str, optional
            The channels to denoise, by number from 0 or by name. The others come back as they were.
            By default, those that the model was trained on.
        overwrite : bool, default False
            Replace outputs that exist. Otherwise they are left alone, and their records hold a ``FileExistsError``.
        resume : bool, default False
            Skip the outputs that this model has made from the same inputs with the same options, and keep the
            finished blocks of an interrupted Zarr output.
        check : bool, default True
            Measure each input's noise and give its output a verdict, as ``n2v.inspect`` and ``n2v.check`` do. That
            takes a few seconds for a large image.
        dtype : str or numpy.dtype, optional
            The results' pixel type, float32 by default. ``"same"`` or an integer type rounds and clips.
        memory : int or str, optional
            The budget for the network's working memory, such as ``"1GB"``. It does not change the results.
        tta : bool, default False
            Average over flips and transpositions: slightly better, and up to 16 times slower.
        device : str, optional
            ``"auto"`` (the default), ``"cpu"``, ``"gpu"``, ``"cuda"``, ``"cuda:N"`` or ``"metal"``.
        scheduler : str, cluster or client, optional
            A dask.distributed scheduler to compute on, or ``"local"`` to start one.
        progress : callable or bool, optional
            A function for the ``Progress`` events of each image, or False for silence. By default, a bar.
        on_result : callable, optional
            Called with each ``FileResult`` as soon as it is known. Images that are refused at the outset come
            before anything is written, and an exception from this function ends the batch. Without it, errors go
            to ``progress`` as messages.
        cancel : threading.Event, optional
            Set it to end the batch. The outputs that are finished stay.

        Returns
        -------
        list of FileResult
            One record for each image, in the order of the inputs. A file that cannot be opened has one record.

        Raises
        ------
        InputError
            If a folder holds no images, or ``out`` is a file and there are several images.
        FileError
            If nothing can be written to ``out``.
        DeviceError
            If the device or the cluster fails.
        CancelledError
            If ``cancel`` was set.

        Examples
        --------
        >>> import n2v
        >>> noisy = n2v.sample()
        >>> n2v.write("raw/a.tif", noisy)
        >>> n2v.write("raw/b.ome.tif", noisy)
        >>> model = n2v.train(noisy, steps=2, progress=False)
        >>> for result in model.predict_files("raw", "denoised", progress=False):
        ...     print(result.output.as_posix(), result.error)
        denoised/a.tif None
        denoised/b.ome.tif None
        """
        budget = None if memory is None else byte_count(memory)
        return BatchRun(
            plan=plan_batch(
                inputs, out, axes=axes, series=series, dtype=dtype, recursive=recursive, masks=mask_files(mask)
            ),
            model=self._model,
            mask=mask,
            only_channels=only_channels,
            predict=self.predict,
            overwrite=overwrite,
            resume=resume,
            check=check,
            memory=budget,
            tta=tta,
            device=device,
            scheduler=scheduler,
            progress=progress,
            on_result=on_result,
            cancel=cancel,
        ).run()

    @keeping_files_open()
    def response(
        self,
        image: Any,
        *,
        axes: str | None = None,
        series: int | None = None,
        mask: Any = None,
        only_channels: ChannelChoice = None,
        sigma: float = 1.2,
        device: str | None = None,
    ) -> Response:
        """Measure what the model does to spots and transients in an image, without any ground truth.

        Signals of known size, with their own photon noise, are added at random places in a few parts of the image.
        What they add to the result is compared with what they added to the input. This takes a second or two.

        Parameters
        ----------
        image : array, path or Image
            The noisy image.
        axes : str, optional
            Letters from ``STCZYX``. By default, what the file or the ``Image`` says.
        series : int, optional
            Which image to take from a file that holds several, counted from 0.
        mask : array, path or Image, optional
            True, or not 0, where a pixel was measured. Signals are put only there.
        only_channels : list of int or str, optional
            The channels to test, by number from 0 or by name. By default, those that the model was trained on.
        sigma : float, default 1.2
            The standard deviation of a spot, in pixels, from 0.5 to 5. Its intensity is counted within 3.5 pixels,
            and further out in proportion for a wider one. In a movie, a spot stays in its place in all frames.
        device : str, optional
            ``"auto"`` (the default), ``"cpu"``, ``"gpu"``, ``"cuda"``, ``"cuda:N"`` or ``"metal"``.

        Returns
        -------
        Response
            For each brightness, the share of a signal that is kept.

        Raises
        ------
        InputError
            If the image does not suit the model, or is too small to hold a spot.

        Examples
        --------
        >>> import n2v
        >>> noisy = n2v.sample()
        >>> print(n2v.train(noisy, time=0, progress=False).response(noisy))  # doctest: +ELLIPSIS
        Spots more than ... counts above their background keep 90% of their intensity; measure dimmer ones ...
        """
        if not (isinstance(sigma, Real) and SPOT_SIGMAS[0] <= sigma <= SPOT_SIGMAS[1]):
            raise InputError(f"sigma must be from {SPOT_SIGMAS[0]} to {SPOT_SIGMAS[1]} pixels, got {sigma!r}")
        observation = observe(image, axes=axes, series=series, mask=mask)
        stack = fitting_stack(self._model, observation, only_channels=only_channels)
        multiplications = self._model.graph.multiplications
        # Not one of the model's own predictors: after a large job, TensorFlow would build a graph for these parts.
        runner = Predictors(self._model).for_job(device, int(MOST_MULTIPLICATIONS / multiplications))
        return measure_response(stack, partial(predict_frames, runner), multiplications, sigma)

    def save(self, path: PathLike) -> None:
        """Write the model as one self-contained file.

        Parameters
        ----------
        path : path
            The file, by convention with the suffix ``.n2v``. An existing one is replaced once the new one is whole.

        Examples
        --------
        >>> import n2v
        >>> n2v.train(n2v.sample(), steps=2, progress=False).save("cells.n2v")
        """
        check_output(Path(path), overwrite=True)
        write_model(Path(path), self._model)

    def export(self, path: PathLike, *, with_context: bool = False) -> None:
        """Write the model for other programs, after checking that it predicts there as it does here.

        Parameters
        ----------
        path : path
            A name that ends in ``.onnx`` for ONNX, or in ``.zip`` for a BioImage.IO package.
        with_context : bool, default False
            For a movie model that sees means of other frames: take those as further channels. By default the export
            takes single frames, and removes less noise. A model with a number for ``time_context`` always takes them.

        Raises
        ------
        MissingPackageError
            Without the ``export`` extra.
        ModelError
            If the export predicts something else. Nothing is written then.

        Examples
        --------
        >>> import n2v
        >>> n2v.train(n2v.sample(), steps=2, progress=False).export("cells.onnx")
        """
        export_model(self._model, Path(path), with_context=with_context)


@keeping_files_open()
def train(
    images: Any,
    *,
    axes: str | None = None,
    series: int | str | None = None,
    recursive: bool = False,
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
    """Learn to denoise from noisy images alone.

    Parameters
    ----------
    images : array, path, Image, or a list of them
        Images from one microscope with the same settings. A path may be a folder. Its numbered files are one
        image if `axes` has one more letter than each file.
    axes : str, optional
        Letters from ``STCZYX``, for every image. Z gives a 3D network. By default, what each file says.
    series : int or "all", optional
        Which image to take from a file that holds several, counted from 0.
    recursive : bool, default False
        Also search the subfolders of the folders in `images` and `validation`, except hidden ones.
    mask : array, path or Image, optional
        True, or not 0, where a pixel was measured. It has the image's shape, or that of one plane or volume.
        A list has one for each of `images`. The other pixels teach nothing, nor do NaN and padding.
    region : array, path or Image, optional
        The same form as `mask`. The model learns only where it is true.
    only_channels : list of int or str, optional
        The channels to learn from, by number from 0 or by name. The model passes the others through.
    time : float or str, optional
        How long to train, in seconds or as in ``"5min"``. By default it follows from the data: about 15 s, and up
        to a minute for a movie. With 0, the starting weights are used as they are, on each frame by itself.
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
    validation : array, path, Image, or a list of them, optional
        Separate images to validate on. By default a few small areas are held out.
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
    sources = _without_masks(as_images(images, axes, series, recursive=recursive), mask_files(mask, region))
    request = Request(
        images=sources,
        masks=for_each_image(mask, len(sources)),
        regions=for_each_image(region, len(sources), "region"),
        only_channels=only_channels,
        validation=[] if validation is None else as_images(validation, axes, series, recursive=recursive),
        budget=Budget.parse(time, steps),
        seed=seed,
        method=method,
        footprint=footprint,
        device=device,
        config=Config(time_context=time_context, causal=causal).over(as_config(config)),
        start=model._model if model else None,
        checkpoint=None if checkpoint is None else Path(checkpoint),
        resume=resume,
    )
    try:
        with listening(progress) as listener:
            observer = Observer(listener=listener, wants_previews=callable(progress), preview=preview, cancel=cancel)
            return Denoiser(train_privately(request, privacy, observer) if privacy else train_model(request, observer))
    except TrainingError as error:
        if isinstance(error.model, Model):
            error.model = Denoiser(error.model)
        raise


def _without_masks(images: list[Image], masks: list[Path]) -> list[Image]:
    """A mask often lies in the folder of its images, and is none of them."""
    if not masks:
        return images
    return [image for image in images if set(sources_of(image)).isdisjoint(masks)] or images


def load(path: PathLike) -> Denoiser:
    """Open a model.

    Parameters
    ----------
    path : path
        A ``.n2v`` file or checkpoint of any release, or a BioImage.IO package that n2v made. Or a model of n2v 0.3.x:
        its folder, an ``.h5`` file beside its ``config.json``, or an exported zip.

    Returns
    -------
    Denoiser
        The model. Opening it runs no code from the file.

    Raises
    ------
    ModelError
        If the file is damaged, or comes from a newer release.

    Examples
    --------
    >>> import n2v
    >>> n2v.train(n2v.sample(), steps=2, progress=False).save("cells.n2v")
    >>> n2v.load("cells.n2v").axes
    'YX'
    """
    return Denoiser(load_model(Path(path)))


@keeping_files_open()
def denoise(
    image: Any,
    *,
    axes: str | None = None,
    series: int | None = None,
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
    axes : str, optional
        Letters from ``STCZYX``. Z gives a 3D network. By default, what the file or the ``Image`` says.
    series : int, optional
        Which image to take from a file that holds several, counted from 0.
    mask : array, path or Image, optional
        True, or not 0, where a pixel was measured. It has the image's shape, or that of one plane or volume.
        The others affect nothing and come back as they were, as do NaN, padding and what a masked array hides.
    region : array, path or Image, optional
        The same form as `mask`. The model learns only where it is true, and denoises everywhere.
    only_channels : list of int or str, optional
        The channels to denoise, by number from 0 or by name. The others come back as they were.
    time : float or str, optional
        How long to train, in seconds or as in ``"5min"``. By default it follows from the data: about 15 s, and up
        to a minute for a movie. With 0, the starting weights are used as they are, on each frame by itself.
    steps : int, optional
        How many steps to train for, in place of `time`.
    seed : int, optional
        With `steps`, the same seed gives the same result on the same CPU.
    method : str, default "auto"
        ``"auto"``, or a published method: ``"n2v"`` or ``"n2v2"``.
    footprint : str or array, default "auto"
        The pixels hidden around each blind spot: ``"auto"`` measures it; or ``"none"``, ``"cross"``, sizes such as
        ``"1x5"`` (Y by X), or an array of 0 and 1.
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
    memory : int or str, optional
        The budget for the network's working memory, such as ``"1GB"``. It does not change the result.
    tta : bool, default False
        Average over flips and transpositions: slightly better, and up to 16 times slower.
    dtype : str or numpy.dtype, optional
        The result's pixel type, float32 by default. ``"same"`` or an integer type rounds and clips.
    progress : callable or bool, optional
        A function for ``Progress`` events, or False for silence. By default, a bar.
    cancel : threading.Event, optional
        Setting it, like Ctrl-C, ends the training early. The image is still denoised.

    Returns
    -------
    numpy.ndarray
        The result, in the input's shape, axis order and units. A Dask array gives a lazy one, unless `dtype` is given.

    Examples
    --------
    >>> import n2v
    >>> clean = n2v.denoise(n2v.sample(), steps=2, progress=False)
    >>> clean.shape, clean.dtype.name
    ((384, 384), 'float32')
    """
    source = as_image(image, axes, series)
    # Mistakes in these must not wait until after the training.
    budget = None if memory is None else byte_count(memory)
    CorrectedStack(source, masks=[as_mask(mask, source)]).check_result_type(output_dtype(dtype, source))
    model = train(
        source,
        mask=[mask],
        region=[region],
        only_channels=only_channels,
        time=time,
        steps=steps,
        seed=seed,
        method=method,
        footprint=footprint,
        time_context=time_context,
        causal=causal,
        device=device,
        config=config,
        progress=progress,
        cancel=cancel,
    )
    told = replace(source, metadata={})  # what was assumed about the image has been said once
    return model.predict(told, mask=mask, memory=budget, tta=tta, dtype=dtype, device=device, progress=progress)
