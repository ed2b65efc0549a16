"""A trained model as its user sees it, and how one is opened."""

from __future__ import annotations

import itertools
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from n2v.api.batch import FileBatch
from n2v.api.job import SPOT_SIGMA, Job, Options, options_for
from n2v.config import Config
from n2v.export import export_model
from n2v.files import PathLike, check_output
from n2v.footprint import footprint_name
from n2v.imaging.image import ChannelChoice
from n2v.io.open_files import keeping_files_open
from n2v.io.sources import as_image
from n2v.model.file.archive import (
    DOCUMENT,
    PACKAGED,
    check_unpacked_size,
    from_bytes,
    read_model,
    reading,
    to_bytes,
    write_model,
)
from n2v.model.keeping import as_applied
from n2v.model.model import Model
from n2v.model.unet import is_for_lines
from n2v.observing.observation import Observation
from n2v.prediction.live import denoise_live
from n2v.prediction.predictor import Predictor, Predictors, Runner
from n2v.progress import Cancel, Reporting
from n2v.results import FileResult
from n2v.trust.page import model_html
from n2v.trust.response import Response
from n2v.trust.summary import ModelSummary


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
        """The axes that the network sees at once: ``YX`` or ``ZYX``, or ``X`` for signals along one axis."""
        return "X" if is_for_lines(self._model.graph) else "ZYX"[-self._model.graph.rank :]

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
        return ModelSummary.of(self._model)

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
        smooth: bool = False,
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
        smooth : bool, default False
            Give the network's own output. It has the least error in each pixel, but faint things shrink in it, so it
            is for looking at and not for measuring. It concerns only the method ``auto``.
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
        >>> model = n2v.train(noisy, time=0, progress=False)
        >>> model.predict(noisy, progress=False).shape
        (384, 384)
        >>> model.predict(noisy, out="denoised.tif", dtype="same", progress=False).dtype.name
        'uint16'
        """
        job = Job(image, out, axes=axes, series=series, **options_for(Options, locals()))
        return job.predict(self, scheduler=scheduler, progress=progress, cancel=cancel)

    def stream(
        self,
        frames: Iterable[Any],
        *,
        axes: str | None = None,
        mask: Any = None,
        only_channels: ChannelChoice = None,
        memory: int | str | None = None,
        smooth: bool = False,
        device: str | None = None,
    ) -> Iterator[np.ndarray]:
        """Denoise the frames of a movie as they arrive, in memory that does not grow with their number.

        A causal model, or one for single images, yields each frame before it takes the next. Any other model for
        movies waits for the later frames that it uses, which are about 300. A causal model gives what ``predict``
        gives for the whole movie. The others measure the noise on the first frames, where ``predict`` has all.

        Parameters
        ----------
        frames : iterable of arrays
            Of one shape, and without a T axis. Each is copied, so a camera may use its buffer again.
        axes : str, optional
            Those of one frame, such as ``"CYX"``.
        mask, only_channels, memory, smooth, device
            As ``predict`` takes them. The mask is that of one frame.

        Yields
        ------
        numpy.ndarray
            The result for each frame, in order, as float32.

        Raises
        ------
        InputError
            If a frame does not suit the model, or has another shape than the first.

        Examples
        --------
        >>> import n2v
        >>> movie = n2v.sample("movie")[:20]
        >>> model = n2v.train(movie, axes="TYX", causal=True, time=0, progress=False)
        >>> next(model.stream(iter(movie))).shape == movie[0].shape
        True
        """
        options = Options(**options_for(Options, locals()))

        def observed(number: int, frame: Any) -> Observation:
            image = as_image(frame, axes)
            return Observation(replace(image, data=np.array(image.data, subok=True), name=f"frame {number}"), mask=mask)

        def open_runner(told: Model) -> Runner:  # one of its own, as other calls may come between two frames
            return Predictor.on(device, as_applied(told, smooth=smooth))

        observations = itertools.starmap(observed, enumerate(frames))
        return denoise_live(self._model, observations, open_runner, only_channels=only_channels, memory=options.memory)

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
        smooth: bool = False,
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
            The folder for the results, which is made if need be. Each result takes its input's name. It keeps the
            ending of a TIFF, a Zarr or an MRC, and of a PNG with ``dtype="same"``, where that format suits it, and
            otherwise ends in ``.tif`` or ``.ome.tif``. For one image, ``out`` may be the file to write.
            If two inputs have the same name, the results keep their folders: ``p1/a.tif`` and ``p2/a.tif``.
        series : int or "all", optional
            Which image to take from a file that holds several, counted from 0.
        recursive : bool, default False
            Also search subfolders, and mirror them in ``out``. Hidden folders and ``out`` itself are not searched.
        axes, mask, only_channels, dtype, memory, smooth, tta, device, scheduler, progress
            As ``predict`` takes them, for every image.
        overwrite : bool, default False
            Replace outputs that exist. Otherwise they are left alone, and their records hold a ``FileExistsError``.
        resume : bool, default False
            Skip the outputs that this model has made from the same inputs with the same options, and keep the
            finished blocks of an interrupted Zarr output.
        check : bool, default True
            Measure each input's noise and give its output a verdict, as ``n2v.inspect`` and ``n2v.check`` do. That
            takes a few seconds for a large image.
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
        >>> model = n2v.train(noisy, time=0, progress=False)
        >>> for result in model.predict_files("raw", "denoised", progress=False):
        ...     print(result.output.as_posix(), result.error)
        denoised/a.tif None
        denoised/b.ome.tif None
        """
        given = locals()
        batch = FileBatch.to_denoise(
            inputs, out, axes=axes, series=series, recursive=recursive, **options_for(Options, given)
        )
        return batch.predict(self, **options_for(FileBatch.predict, given))

    @keeping_files_open()
    def response(
        self,
        image: Any,
        *,
        axes: str | None = None,
        series: int | None = None,
        mask: Any = None,
        only_channels: ChannelChoice = None,
        sigma: float = SPOT_SIGMA,
        smooth: bool = False,
        device: str | None = None,
    ) -> Response:
        """Measure what the model does to spots and transients in an image, without any ground truth.

        Signals of known size, with their own photon noise, are added at random places in a few parts of the image.
        What they add to the result is compared with what they added to the input. This takes a second or two.

        Parameters
        ----------
        image : array, path or Image
            The noisy image.
        axes, series, mask, only_channels, smooth, device
            As ``predict`` takes them. Signals are put only where pixels were measured.
        sigma : float, default 1.2
            The standard deviation of a spot, in pixels, from 0.5 to 5. Its intensity is counted within 3.5 pixels,
            and further out in proportion for a wider one. In a movie, a spot stays in its place in all frames.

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
        return Job(image, axes=axes, series=series, **options_for(Options, locals())).response(self, sigma=sigma)

    def save(self, path: PathLike) -> None:
        """Write the model as one self-contained file.

        Parameters
        ----------
        path : path
            The file, by convention with the suffix ``.n2v``. An existing one is replaced once the new one is whole.

        Examples
        --------
        >>> import n2v
        >>> n2v.train(n2v.sample(), time=0, progress=False).save("cells.n2v")
        """
        check_output(Path(path), overwrite=True)
        write_model(Path(path), self._model)

    def export(self, path: PathLike, *, with_context: bool = False, smooth: bool = False) -> None:
        """Write the model for other programs, after checking that it predicts there as it does here.

        Parameters
        ----------
        path : path
            A name that ends in ``.onnx`` for ONNX, or in ``.zip`` for a BioImage.IO package.
        with_context : bool, default False
            For a movie model that sees means of other frames: take those as further channels. By default the export
            takes single frames, and removes less noise. A model with a number for ``time_context`` always takes them.
        smooth : bool, default False
            As ``predict`` takes it.

        Raises
        ------
        MissingPackageError
            For BioImage.IO, without the ``export`` extra.
        ModelError
            If the export predicts something else. Nothing is written then.

        Examples
        --------
        >>> import n2v
        >>> n2v.train(n2v.sample(), time=0, progress=False).export("cells.onnx")
        """
        export_model(self._model, Path(path), with_context=with_context, smooth=smooth)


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
    >>> n2v.train(n2v.sample(), time=0, progress=False).save("cells.n2v")
    >>> n2v.load("cells.n2v").axes
    'YX'
    """
    return Denoiser(_read_any_model(Path(path)))


def _read_any_model(path: Path) -> Model:
    """From a .n2v file, a BioImage.IO package that n2v made, or the files of 0.3.x."""
    with reading(path):
        if not path.is_dir() and path.suffix.lower() not in (".h5", ".hdf5"):
            with zipfile.ZipFile(path) as archive:
                if DOCUMENT in archive.namelist() or path.suffix.lower() == ".n2v":
                    return read_model(path).model
                if PACKAGED in archive.namelist():
                    check_unpacked_size(path, archive, path.stat().st_size)
                    return from_bytes(archive.read(PACKAGED), path)
    from n2v.legacy.storage import read_legacy  # which loads h5py

    return read_legacy(path).model
