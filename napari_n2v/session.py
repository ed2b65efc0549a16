"""What the dock's buttons do: from the chosen layers and settings to an order for the child. No Qt."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import n2v
from napari_n2v import axes, messages, results, view
from napari_n2v.comparison import Shown
from napari_n2v.files import caveats, check_is_no_source, upright
from napari_n2v.findings import lines_of
from napari_n2v.from_layers import Picture
from napari_n2v.jobs import Choices, Jobs, Run
from napari_n2v.marks import flags_of
from napari_n2v.messages import Line
from napari_n2v.models import ListedModel, check_time_settings
from napari_n2v.process import Child
from napari_n2v.to_layers import arranged, layer_data, lazy, short_name

FOGGY = "The method {} starts from nothing, so its first pictures are foggy."


def _action(method: Callable[..., None]) -> Callable[..., None]:
    """One at a time. Bad input becomes a line in the widget."""

    @functools.wraps(method)
    def guarded(self: Session, *args: Any, **options: Any) -> None:
        if self.job:
            return
        self.findings.of_side_job = []
        with n2v.Notice.spelt_by(messages.as_control):
            try:
                method(self, *args, **options)
            except n2v.N2VError as error:
                self.findings.add("error", str(error))
        self.changed.emit()

    return guarded


class Session(Jobs):
    """All that the dock can do. It works on a ``ViewerModel`` too."""

    def __init__(self, viewer: Any, child: Child) -> None:
        self._batch: messages.ApplyToFolder | None = None
        self._pairs: dict[Path | None, results.Result] = {}
        """The results of that batch which have been opened."""
        super().__init__(viewer, child)

    def go_to(self, place: dict[str, int]) -> None:
        """Show and trace a place that the selected result's verdict names."""
        if (result := self.result) is None:
            return
        in_source = {axis: index + result.parts[axis].start for axis, index in place.items()}
        world = view.go_to(self.viewer, result.source, in_source)
        self.tracer.choose_channel(place.get("C", self.tracer.channel))
        if self.can_compare and result.source.rows in place and "X" in place:
            self.tracer.mark(world)

    # Actions

    @_action
    def denoise(self, choices: Choices, *, continued: bool = False, trial: bool = False) -> None:
        """Train, from the start or further, and denoise the chosen layer. A trial takes only what is in view."""
        if continued and choices.training.time == "0":
            raise n2v.InputError("Train more needs some time. Choose that under Train for.")
        if choices.training.time == "0" and choices.training.method != "auto":
            raise n2v.InputError(f"The method {choices.training.method} needs some time. Choose that under Train for.")
        whole_training = choices.training_in_words
        choices = choices.for_a_trial() if trial else choices
        is_on_folder = isinstance(choices.train_on, Path)
        has_no_layer = is_on_folder and self.layer is None and choices.region is None
        run = Run(picture=None) if has_no_layer else self._new_run(choices, trial=trial)
        run.training_in_words = whole_training
        picture, shown = run.picture, run.image
        if continued:
            run.lines = self._checked_model(choices, shown.axes if shown is not None else "", trains=True)
        elif choices.training.method != "auto":
            run.lines = [Line("note", FOGGY.format(choices.training.method))]
        others = self._other_training_images(choices)
        if others and (choices.pair is not None or choices.targets is not None):
            raise n2v.InputError(
                "With a second image, the model learns from the chosen layer alone. See Data > Train on."
            )
        validation = choices.validate_on
        self._view = view.in_view(self.viewer, picture) if picture and not trial else ()
        job = messages.Train(
            images=others if is_on_folder or shown is None else [shown, *others],
            validation=[self._like_chosen(validation)] if validation is not None else [],
            region=flags_of(choices.region, picture) if picture and choices.region is not None else None,
            folders=choices.folders,
            model=self._model().path if continued else None,
            shown=shown,
            mask=run.mask,
            pair=run.pair,
            targets=run.targets,
            view=self._view,
            training=choices.training,
            prediction=choices.prediction,
        )
        self._start_run(job, run)

    @_action
    def apply(self, choices: Choices, *, trial: bool = False) -> None:
        """Denoise the chosen layer with the model in use."""
        run = self._new_run(choices, trial=trial)
        assert run.image is not None
        run.model = self._model()
        run.lines = self._checked_model(choices, run.image.axes)
        job = messages.Apply(
            model=run.model.path, image=run.image, mask=run.mask, pair=run.pair, prediction=choices.prediction
        )
        self._start_run(job, run)

    @_action
    def apply_folder(self, folder: Path, output: Path, choices: Choices) -> None:
        """Denoise a folder's files with the model in use. Outputs that exist are left alone."""
        self.findings.of_side_job = self._checked_model(choices, (choices.folders.axes or "").upper())
        self._batch = messages.ApplyToFolder(
            model=self._model().path,
            folder=folder,
            output=output,
            mask=None if choices.mask is None else choices.mask_on(self._chosen()),
            folders=choices.folders,
            prediction=choices.prediction,
        )
        if choices.mask is not None:
            self.findings.add("note", f"The mask {choices.mask.name} holds for every file.")
        self._pairs = {}
        self.findings.files = []
        self._select(None)  # its verdict would pass for the folder's
        self.viewer.layers.selection = []
        self._start(self._batch)

    def open_file(self, file: messages.FileDone) -> None:
        """Show a file of the last batch beside its result."""
        if file.written is None or self._batch is None:
            return
        result = self._pairs.get(file.written.output)
        if result not in self.results or not self._are_open(result.source.layers):
            self._select(None)
            with n2v.Notice.spelt_by(messages.as_control), self._keeping_selection():
                result = _open_pair(self.viewer, file.written, self._batch, self._model_in(self._batch.model))
            self._pairs[file.written.output] = result
            self._add_result(result)
        self.viewer.layers.selection = result.layers
        self.compare(Shown.AFTER)
        view.fit(self.viewer, result.layers[0])
        self.compare(Shown.BOTH)

    def close_files(self) -> None:
        """Put the list of the last batch away."""
        self.findings.files = []
        self.findings.of_side_job = []
        self.changed.emit()

    @_action
    def inspect(self, choices: Choices) -> None:
        """Describe the chosen layer's noise."""
        picture = self._chosen()
        self._start(messages.Inspect(picture.image(), choices.mask_on(picture)))

    @_action
    def load(self, path: Path) -> None:
        """Use the model in a file."""
        self._start(messages.Load(path))

    @_action
    def save(self, path: Path) -> None:
        """Write the model as .n2v."""
        check_is_no_source(path, self.viewer.layers)
        self._start(messages.Save(model=self._model().path, path=path))

    @_action
    def export(self, path: Path, *, smooth: bool = False) -> None:
        """Write the model as ONNX or BioImage.IO, by suffix."""
        self._start(messages.Export(model=self._model().path, path=path, smooth=smooth))

    @_action
    def save_result(self, path: Path, *, as_input: bool = False) -> None:
        """Write all channels of the result as one image, in its own type or in its input's."""
        result = self._result()
        check_is_no_source(path, self.viewer.layers)
        for caveat in caveats(result.picture):
            self.findings.add("warning", caveat)
        dtype = str(result.source.layers[0].dtype) if as_input else "same"
        self._start(messages.SaveImage(image=result.image(), path=path, dtype=dtype))

    @_action
    def save_table(self, path: Path) -> None:
        """Write the means of all objects in the traced layer, before and after."""
        result = self._result()
        marks = self.tracer.marked()
        images = {"noisy": result.source.image(), "denoised": result.image()}
        self._start(messages.SaveTable(**images, mask=result.mask, marks=marks, place=self.tracer.place, path=path))

    @_action
    def save_report(self, path: Path) -> None:
        """Write the HTML report on the result."""
        result = self._result()
        images = {"noisy": result.source.image(), "denoised": result.image()}
        self._start(messages.Report(**images, mask=result.mask, pair=result.pair, model=result.model.path, path=path))

    def _new_run(self, choices: Choices, *, trial: bool) -> Run:
        picture = self._chosen()
        image = picture.image()
        check_time_settings(choices.training, image)
        crop = dict(zip(picture.axes, view.in_view(self.viewer, picture, view.TRIAL), strict=True)) if trial else None
        run = Run(picture=picture, crop=crop)
        run.image = run.part_of(image)
        run.mask = run.part_of(choices.mask_on(picture))
        run.pair = run.part_of(self._partner(choices.pair, image))
        run.targets = run.part_of(self._partner(choices.targets, image))
        return run

    # What a job works on

    def _model(self) -> ListedModel:
        if self.model is None:
            raise n2v.InputError("Train or load a model first.")
        return self.model

    def _checked_model(self, choices: Choices, image_axes: str, *, trains: bool = False) -> list[Line]:
        """Refuse settings that the model in use cannot follow, and give the warnings about it."""
        model = self._model()
        model.check(choices.training, trains=trains)
        return [Line("warning", limit) for limit in model.limits(choices.training, image_axes, trains=trains)]

    def _result(self) -> results.Result:
        if self.result is None:
            raise n2v.InputError("Select one result first." if self.results else "Denoise an image first.")
        if self.result.is_trial:
            raise n2v.InputError(f"{self.result.name} is only a trial. Denoise all of the image first.")
        return self.result

    def _chosen(self) -> Picture:
        if picture := self.picture:
            return picture
        if self.result:
            raise n2v.InputError(f"The input of {self.result.name} was closed. Open an image, or choose one.")
        raise n2v.InputError("Open an image first, or take one from File > Open Sample > n2v.")

    def _like_chosen(self, source: Any) -> n2v.Image | Path:
        """A folder as it is. A layer takes the chosen one's axes, if it has as many and names none."""
        if isinstance(source, Path):
            return source
        own = self._picture_of(source)
        chosen = self.picture
        if chosen and len(own.leading) == len(chosen.leading) and not axes.stated_axes(source):
            own = replace(own, leading=chosen.leading)
        if chosen and own.rows == "Y" and axes.ROWS not in source.metadata:
            own = replace(own, rows=chosen.rows)
        return own.image()

    def _partner(self, layer: Any, image: n2v.Image) -> n2v.Image | None:
        """A second image of the chosen one's field."""
        if layer is None:
            return None
        if layer in self._chosen().layers:
            raise n2v.InputError(f"{layer.name} cannot be its own second image. Choose another under Data.")
        partner = self._like_chosen(layer)
        assert isinstance(partner, n2v.Image)
        if partner.sizes != image.sizes:
            raise n2v.InputError(
                f"The second image, {partner.name}, has the size {partner.shape} and not {image.shape}."
            )
        return partner

    def _other_training_images(self, choices: Choices) -> list[n2v.Image | Path]:
        if isinstance(choices.train_on, Path):
            return [choices.train_on]
        if choices.train_on == "chosen":
            return []
        taken = {*self._chosen().layers, choices.validate_on}
        others = []
        for layer in self.inputs:
            if layer in self.viewer.layers.selection and layer not in taken:
                taken.update(self._picture_of(layer).layers)
                others.append(self._like_chosen(layer))
        return others


def _open_pair(viewer: Any, done: n2v.FileResult, order: messages.ApplyToFolder, model: ListedModel) -> results.Result:
    """A file of a batch and its result, with the verdict that the batch gave it. Both stay on disk."""
    assert done.output and done.verdict
    noisy = upright(n2v.read(done.input, axes=order.folders.axes, series=done.series))
    denoised = upright(n2v.read(done.output))
    long_axes = "".join(axis for axis, size in denoised.sizes.items() if size > 1)
    wanted = "".join(axis for axis, size in noisy.sizes.items() if size > 1)
    if any(noisy.sizes.get(axis) != denoised.sizes.get(axis) for axis in long_axes + wanted):
        raise n2v.InputError(f"{done.output} is no longer the result of {done.input}.")
    pixels = arranged(lazy(denoised.data, denoised.axes).squeeze(), long_axes, wanted).reshape(noisy.shape)

    name = short_name(done.input) + ("" if done.series is None else f" series {done.series}")
    opened = layer_data(noisy, name, done.input.absolute())
    picture = Picture.of([viewer.add_image(data, **options) for data, options, _ in opened])
    headline, *others = done.reasons
    details = [{"text": text, "place": None} for text in others]
    found = messages.CheckSummary(done.verdict, headline, done.reasons, details=details)
    loaded = messages.ResultLoaded(pixels, dict(denoised.metadata.get("n2v", {})), found)
    layers = results.add_denoised(viewer, picture, picture.image(), loaded, None, path=done.output.absolute())
    lines = [*lines_of(found), *(Line("warning", warning) for warning in done.warnings)]
    return results.Result(source=picture, layers=layers, model=model, lines=lines, mask=order.mask)
