"""Training, loading and applying models: the interface that every front end uses."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from n2v.batch.plan import plan_batch
from n2v.batch.result import FileResult
from n2v.batch.run import BatchRun
from n2v.config import Config, as_config
from n2v.errors import InputError, TrainingError
from n2v.files import PathLike, check_output
from n2v.footprint import footprint_name
from n2v.images.image import Image
from n2v.images.reading import read
from n2v.images.sources import announce, as_image, as_images
from n2v.images.stack import release_pages
from n2v.images.writing import Writer, check_writable, open_writer, output_dtype
from n2v.loading import load_model
from n2v.model.archive import write_model
from n2v.model.model import Model
from n2v.prediction.cluster import Cluster, connected, is_dask, lazy_prediction
from n2v.prediction.record import result_record
from n2v.prediction.suitability import check_image, fitting_stack
from n2v.progress import Cancel, Reporting, listening
from n2v.quantities import byte_count
from n2v.training.start import Job, run_job
from n2v.trust.summary import ModelSummary


class Denoiser:
    """A trained model. ``train`` and ``load`` make one."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._interrupted = False
        self._predictors: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Denoiser, (self._model,)

    @property
    def axes(self) -> str:
        """The axes that the network sees at once: ``YX`` or ``ZYX``."""
        return "ZYX"[-self._model.architecture.rank :]

    @property
    def channels(self) -> int:
        return self._model.architecture.channels

    @property
    def method(self) -> str:
        return self._model.method

    @property
    def config(self) -> Config:
        """The settings of the last training, with those that were chosen automatically filled in."""
        return Config(**{name: value for name, value in self._model.settings.items() if name != "seed"})

    @property
    def footprints(self) -> list[np.ndarray]:
        """For each channel, the pixels that were hidden around a blind spot."""
        return [footprint.copy() for footprint in self._model.footprints]

    @property
    def footprint_names(self) -> list[str]:
        """The same in words: ``none``, ``cross``, or sizes such as ``1x5``."""
        return [footprint_name(footprint) for footprint in self._model.footprints]

    @property
    def history(self) -> list[dict[str, float]]:
        """One entry per check: ``step``, ``seconds``, ``loss``, ``validation_loss``, ``rate`` and ``skipped``."""
        return [dict(record) for record in self._model.history]

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """A copy of the network's weights, by name."""
        return {name: array.copy() for name, array in self._model.weights.items()}

    def __repr__(self) -> str:
        footprints = ", ".join(dict.fromkeys(self.footprint_names))
        steps = f", {self.history[-1]['step']} steps" if self.history else ""
        return (
            f"<Denoiser: method {self.method}, {self.axes}, {self.channels} channel(s), footprint {footprints}{steps}>"
        )

    def _repr_html_(self) -> str:
        from n2v.trust.page import model_html

        return model_html(self._summary())

    def _summary(self) -> ModelSummary:
        return ModelSummary.from_model(
            method=self.method,
            axes=self.axes,
            config=self.config,
            seed=self._model.settings.get("seed"),
            footprints=self.footprints,
            history=self.history,
            noise=self._model.noise,
        )

    def _predictor(self, device: str | None) -> Any:
        from n2v.prediction.streaming import new_predictor

        key = device, os.environ.get("N2V_DEVICE_PROFILE")
        if key not in self._predictors:
            self._predictors[key] = new_predictor(self._model, device)
        return self._predictors[key]

    def predict(
        self,
        image: Any,
        *,
        axes: str | None = None,
        series: int | None = None,
        memory: int | str | None = None,
        tta: bool = False,
        device: str | None = None,
        dtype: Any = None,
        out: Any = None,
        resume: bool = False,
        scheduler: Any = None,
        progress: Reporting = None,
        cancel: Cancel | None = None,
    ) -> Any:
        """Denoise an array, a path or an ``Image``. The result has the input's shape, axis order and units.

        memory: the budget for the network's working memory, such as "1GB". It does not change the result.
        tta: average over flips and transpositions; slightly better, and up to 16 times slower.
        dtype: float32 by default. "same" or an integer type rounds and clips, and warns of clipped pixels.
        out: an array to fill, or a path to stream to. A path gives a lazy ``Image`` back.
        resume: keep the finished blocks of an interrupted Zarr output.
        scheduler: a dask.distributed address, cluster or client, or "local".

        A Dask array gives a lazy Dask array, unless ``out``, ``dtype`` or ``scheduler`` is given.
        """
        stack = fitting_stack(self._model, as_image(image, axes, series))
        source, budget = stack.image, None if memory is None else byte_count(memory)
        path = Path(out) if isinstance(out, str | os.PathLike) else None
        kind = _check_out(out, source, dtype)
        announce([source])
        if is_dask(source.data) and out is None and dtype is None and scheduler is None:
            return lazy_prediction(self._model, stack, memory=budget, tta=tta, device=device)
        check_image(self._model, stack)

        from n2v.prediction.streaming import block_shape, layout, stream

        with ExitStack() as closing:
            if scheduler is None:
                runner = self._predictor(device)
            else:
                runner = Cluster(closing.enter_context(connected(scheduler)), self._model, device)
            tiling, size = layout(runner, stack, budget)
            if path is not None:
                like = replace(source, metadata={"n2v": result_record(self._model, source, tta=tta, dtype=kind)})
                writer = closing.enter_context(
                    open_writer(path, like, kind, block=block_shape(stack, tiling), resume=resume)
                )
            else:
                out = np.empty(source.shape, kind) if out is None else out
                writer = Writer(lambda key, block: _assign(out, key, block), kind)
            with listening(progress) as listener:
                stream(runner, stack, writer, tiling, size, tta=tta, listener=listener, cancel=cancel)
        if path is not None:
            return read(path)
        writer.report(source, source.name)
        return out

    def predict_files(
        self,
        inputs: PathLike | Iterable[PathLike],
        out: PathLike,
        *,
        axes: str | None = None,
        series: int | str | None = None,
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
            Image files, and folders of them. Subfolders are not searched.
        out : path
            The folder for the results, which is made if need be. Each result takes its input's name, and ends in
            ``.tif`` if the input's format cannot hold it. For one image, ``out`` may be the file to write.
        axes : str, optional
            Letters from ``STCZYX``, for every image. By default, what each file says.
        series : int or "all", optional
            Which image to take from a file that holds several, counted from 0.
        overwrite : bool, default False
            Replace outputs that exist. Otherwise they are left alone, and their records hold a ``FileExistsError``.
        resume : bool, default False
            Skip the outputs that this model has made from the same inputs with the same options, and keep the
            finished blocks of an interrupted Zarr output.
        check : bool, default True
            Give each output a verdict, as ``n2v.check`` does. That takes about a second for a large image.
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
            plan=plan_batch(inputs, out, axes=axes, series=series, dtype=dtype),
            model=self._model,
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

    def save(self, path: PathLike) -> None:
        """Write one self-contained .n2v file. An existing file is replaced only once the new one is whole."""
        check_output(Path(path), overwrite=True)
        write_model(Path(path), self._model)

    def export(self, path: PathLike) -> None:
        """Write ONNX (``.onnx``) or a BioImage.IO package (``.zip``), after checking that it predicts as this does."""
        from n2v.export import export_model

        export_model(self._model, Path(path))


def _assign(out: Any, key: Any, block: np.ndarray) -> None:
    out[key] = block
    release_pages(out)


def _check_out(out: Any, image: Image, dtype: Any) -> np.dtype:
    """The type that the result will have, once it is clear that ``out`` can take it."""
    if isinstance(out, str | os.PathLike):
        kind = output_dtype(dtype, image, Path(out))
        check_writable(Path(out), image, kind)
        source = getattr(image.data, "path", None)
        if source and Path(out).exists() and source.samefile(out):
            raise InputError(f"{out}: this is the input. The raw data is never replaced; choose another name")
        return kind
    if out is None:
        return output_dtype(dtype, image)
    if tuple(getattr(out, "shape", ())) != image.shape:
        raise InputError(f"out must be a path, or an array of shape {image.shape}")
    if out is image.data or (
        isinstance(image.data, np.ndarray) and isinstance(out, np.ndarray) and np.may_share_memory(out, image.data)
    ):
        raise InputError(
            "out must not be the input: tiles overlap, so they would read pixels that are already denoised"
        )
    return output_dtype(out.dtype, image)


def train(
    images: Any,
    *,
    axes: str | None = None,
    series: int | str | None = None,
    time: float | str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    method: str = "auto",
    footprint: Any = "auto",
    device: str | None = None,
    config: Config | None = None,
    validation: Any = None,
    model: Denoiser | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: Reporting = None,
    preview: Callable[[], Image | None] | None = None,
    cancel: Cancel | None = None,
) -> Denoiser:
    """Learn to denoise from noisy images alone: arrays, paths, folders, or a list of them.

    axes: letters from STCZYX. Z gives a 3D network; S and T are looped over.
    time, steps: the budget, as seconds or "5min", or as steps. With neither, it follows from the data.
    seed: with ``steps``, the same seed gives the same weights on one CPU.
    method: "auto", "n2v" or "n2v2".
    footprint: the pixels hidden around each blind spot: "auto", "none", "cross", sizes like "1x5", or a 0/1 array.
    validation: separate images to validate on. By default a few small areas are held out.
    model: a ``Denoiser`` to train further. It is not changed.
    checkpoint, resume: a .n2v file that is kept up to date during the run, and whether to go on from it.
    progress: a function for ``Progress`` events, or False for silence. By default, a bar.
    preview: returns the small ``Image`` to denoise for each preview. By default, the first image's centre.
    cancel: an event. Setting it, like Ctrl-C, ends the training and returns the model so far.
    """
    if model is not None and not isinstance(model, Denoiser):
        raise InputError(f"model must be a Denoiser, from n2v.train or n2v.load; got {model!r}")
    job = Job(
        images=as_images(images, axes, series),
        validation=[] if validation is None else as_images(validation, axes, series),
        time=time,
        steps=steps,
        seed=seed,
        method=method,
        footprint=footprint,
        device=device,
        config=as_config(config),
        start=model._model if model else None,
        checkpoint=None if checkpoint is None else Path(checkpoint),
        resume=resume,
    )
    try:
        with listening(progress) as listener:
            trained, finished = run_job(job, listener, cancel, preview, callable(progress))
    except TrainingError as error:
        if isinstance(error.model, Model):
            error.model = Denoiser(error.model)
        raise
    denoiser = Denoiser(trained)
    denoiser._interrupted = not finished
    return denoiser


def load(path: PathLike) -> Denoiser:
    """Open a .n2v file, or a model of n2v 0.3.x: its folder, an .h5 beside its config.json, or an exported zip."""
    return Denoiser(load_model(Path(path)))


def denoise(
    image: Any,
    *,
    axes: str | None = None,
    series: int | None = None,
    time: float | str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    method: str = "auto",
    footprint: Any = "auto",
    device: str | None = None,
    config: Config | None = None,
    memory: int | str | None = None,
    tta: bool = False,
    progress: Reporting = None,
    cancel: Cancel | None = None,
) -> Any:
    """Train on an image, then denoise it. The options are those of ``train`` and ``Denoiser.predict``.

    ``cancel`` ends the training early; the image is still denoised.
    """
    source = as_image(image, axes, series)
    if memory is not None:
        byte_count(memory)
    model = train(
        source, time=time, steps=steps, seed=seed, method=method, footprint=footprint, device=device, config=config,
        progress=progress, cancel=cancel,
    )  # fmt: skip
    told = replace(source, metadata={})  # what was assumed about the image has been said once
    return model.predict(told, memory=memory, tta=tta, device=device, progress=progress)
