"""Training, loading and applying models: the interface that every front end uses."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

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
