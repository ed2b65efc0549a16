"""Everything that most users never need, collapsed."""

from __future__ import annotations

import re
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, LineEdit, PushButton
from qtpy.QtWidgets import QScrollArea, QTabWidget
from superqt import QCollapsible

import n2v
from napari_n2v.axes import ROW_WORDS
from napari_n2v.controls import NO_MARGINS, LayerBox, align_labels, narrow, row
from napari_n2v.jobs import Choices
from napari_n2v.messages import RESULT_TYPES, FolderOptions, PredictionOptions, TrainingOptions
from napari_n2v.models import context_in_words

TITLE = "Model and more settings"

# What to train or validate on
THIS = "the chosen layer"
SELECTED = "all selected layers"
FOLDER = "a folder"
NOTHING = "some of its pixels"
EVERYWHERE = "everywhere"
NONE = "none"

MASK_SIDES = [("denoise inside it", True), ("denoise outside it", False)]
PAIR = "as noisy (a pair)"
TARGET = "cleaner (a target)"
METHODS = [("auto (n2v's own)", "auto"), ("n2v (paper of 2019)", "n2v"), ("n2v2 (paper of 2022)", "n2v2")]

ALL_FRAMES = -1
MOST_TIME_CONTEXT = 8  # the most that n2v.Config takes
CONTEXTS = [
    (context_in_words(None), ALL_FRAMES),
    *((context_in_words(count), count) for count in range(MOST_TIME_CONTEXT + 1)),
]
SERIES = [("files hold one image", ""), ("all images of a file", "all"), ("the first image of a file", "0")]
TYPES = [(words, dtype) for dtype, words in RESULT_TYPES.items()]

PAGE_MARGINS = (4, 4, 4, 4)
PAGE_SPACING = 2


class More:
    """The pages show and collect, and start nothing themselves."""

    def __init__(self) -> None:
        self.pages = {
            "Model": self._model_page(),
            "Data": self._data_page(),
            "Folders": self._folders_page(),
            "Settings": self._settings_page(),
            "Training": self._training_page(),
        }
        self.tabs = QTabWidget()
        for box in (self.source, self.rows, self.mask_side, self.partner_kind, self.series, self.context):
            narrow(box)
        for name, page in self.pages.items():
            page.margins = PAGE_MARGINS
            page.native.layout().setSpacing(PAGE_SPACING)
            page.native.layout().addStretch()
            frame = QScrollArea()  # a page grows with what is chosen in it, and the dock must not
            frame.setFrameShape(QScrollArea.Shape.NoFrame)
            frame.setWidgetResizable(True)
            frame.setWidget(page.native)
            self.tabs.addTab(frame, name)
        self.native = QCollapsible(TITLE)
        self.native.addWidget(self.tabs)
        self.native.layout().setContentsMargins(*NO_MARGINS)
        self.native.content().layout().setContentsMargins(*NO_MARGINS)
        self._of_an_image = (self.mask, self.mask_side, self.partner, self.partner_kind)
        self._of_images: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        self._image: Any = None
        settings = [self.source, self.validation, self.region, self.mask, self.partner, self.together]
        settings += [self.context, self.causal, self.corrects, self.tta, self.smooth, *self.pages["Training"]]
        self.defaults = {control: control.value for control in [*settings, self.mask_side, self.partner_kind]}
        """Of each control that changes a result."""

    def follow(self, image: Any, images: list[Any], marks: list[Any]) -> None:
        """Offer the layers, and show what is needed. A mask and a second image belong to the chosen image alone."""
        values = [control.value for control in self._of_an_image]
        if image is not self._image:
            if self._image is not None:
                self._of_images[self._image] = values
            self._image = image
            values = [self.defaults[control] for control in self._of_an_image]
            values = values if image is None else self._of_images.get(image, values)
        others = [layer for layer in images if layer is not image]
        self.validation.offer(images, self.validation.value)
        self.region.offer(marks, self.region.value)
        self.mask.offer([*marks, *others], values[0])
        self.partner.offer(others, values[2])
        for control, value in ((self.mask_side, values[1]), (self.partner_kind, values[3])):
            with control.changed.blocked():
                control.value = value
        self.folder.visible = self.source.value == FOLDER
        self.validation_folder.visible = self.validation.value == FOLDER
        self.mask_side.visible = self.mask.value != NONE
        self.partner_kind.visible = self.partner.value != NONE

        # A setting that is folded away must not be forgotten.
        changed = [control for control, default in self.defaults.items() if control.value != default]
        titles = (control.text if isinstance(control, CheckBox) else control.label for control in changed)
        names = [title for title in titles if title.strip()]
        self.native.setText(f"{TITLE} ({len(names)} changed)" if names else TITLE)
        tooltip = f"Changed: {', '.join(names)}" if names else "Models, folders, masks, movies and the papers' methods"
        self.native.toggleButton().setToolTip(tooltip)

    def align_labels(self) -> None:
        """Once they have their font."""
        for fields in (self.pages["Data"], self.pages["Folders"], self.pages["Training"], self._lists):
            align_labels(fields)

    def _model_page(self) -> Any:
        self.models = LayerBox("Model", "The model in use. Selecting a result brings back the one that made it")
        self.load = PushButton(text="Load…", tooltip="Use a .n2v file, or a model of n2v 0.3")
        self.save = PushButton(text="Save…", tooltip="Keep the model in a .n2v file")
        self.export = PushButton(text="Export…", tooltip="Write the model for other programs: ONNX or BioImage.IO")
        self.apply = PushButton(text="Apply to layer", tooltip="Denoise the chosen image with this model, as it is")
        self.inspect = PushButton(text="Inspect noise", tooltip="Measure the chosen image's noise, and find its flaws")
        rows = [row(self.load, self.save, self.export), row(self.apply, self.inspect)]
        return Container(widgets=[self.models, *rows], labels=False)

    def _data_page(self) -> Any:
        self.source = ComboBox(label="Train on", choices=[THIS, SELECTED, FOLDER], tooltip="More images teach more")
        self.folder = _folder_field("The folder to train on")
        self.validation = LayerBox(
            "Check on", "What shows whether training still helps", [(NOTHING, NOTHING), (FOLDER, FOLDER)]
        )
        self.validation_folder = _folder_field("The folder to check on")
        self.region = LayerBox(
            "Learn", "A Shapes or Labels layer marks where to learn. All is denoised", [(EVERYWHERE, EVERYWHERE)]
        )
        self.mask = LayerBox("Mask", "Pixels that it leaves out affect nothing, and stay as they are", [(NONE, NONE)])
        self.mask_side = ComboBox(label=" ", choices=MASK_SIDES, tooltip="Which side of the marks was measured")
        self.partner = LayerBox("2nd image", "Another picture of the same field, to learn from", [(NONE, NONE)])
        self.partner_kind = ComboBox(
            label=" ",
            choices=[PAIR, TARGET],
            tooltip="A pair is denoised as the mean of both. A target is only learnt from",
        )
        self.rows = ComboBox(
            label="Rows are",
            choices=[(words, letter) for letter, words in ROW_WORDS.items()],
            tooltip="In a line scan or a kymograph each row is a time point. Spectra and profiles are separate signals",
        )
        learning = [self.source, self.folder, self.validation, self.validation_folder, self.region]
        return Container(widgets=[*learning, self.mask, self.mask_side, self.partner, self.partner_kind, self.rows])

    def _folders_page(self) -> Any:
        self.folder_axes = LineEdit(label="Axes of files", tooltip="Such as ZYX. Empty takes what the files say")
        self.series = ComboBox(label="Series", choices=SERIES, tooltip="For files with several scenes or positions")
        self.dtype = ComboBox(label="Results", choices=TYPES, tooltip="The input's type rounds and clips the results")
        self.recursive = CheckBox(text="Subfolders", tooltip="Search them too. The results mirror the tree")
        self.apply_folder = PushButton(text="Apply to folder…", tooltip="Denoise and judge each file, with this model")
        return Container(widgets=[self.folder_axes, self.series, self.dtype, self.recursive, self.apply_folder])

    def _settings_page(self) -> Any:
        self.context = ComboBox(label="Movies", choices=CONTEXTS, tooltip="Which other time points the network sees")
        self.causal = CheckBox(text="Causal", tooltip="Use no later frame, so no event starts early. More noise stays")
        self.tta = CheckBox(text="Flips", tooltip="Average over flips: slightly better, and much slower")
        self.smooth = CheckBox(text="Smooth", tooltip="For pictures only: they look cleaner, but faint things shrink")
        self.corrects = CheckBox(text="Fix flaws", value=True, tooltip="Correct hot pixels, cosmic rays and stripes")
        self.together = CheckBox(
            text="Channel layers together", value=True, tooltip="Untick it to denoise only the chosen layer"
        )
        self.device = ComboBox(label="Device", choices=["auto", "cpu", "gpu"], tooltip="auto takes a GPU that works")
        fields = self._lists = Container(widgets=[self.context, self.device])
        fields.margins = NO_MARGINS
        fields.native.layout().setSpacing(PAGE_SPACING)
        rows = [row(self.causal, self.corrects), row(self.tta, self.smooth), self.together]
        return Container(widgets=[fields, *rows], labels=False)

    def _training_page(self) -> Any:
        self.method = ComboBox(label="Method", choices=METHODS, tooltip="The papers' methods need much more training")
        self.footprint = _field("Footprint", "The pixels that share noise: none, cross, or 1x5 (Y by X)")
        self.steps = _field("Steps", "How many training steps to take, in place of a time")
        self.patch = _field("Patch", "The size of a training patch, such as 64x64, or 32x64x64 for volumes")
        self.batch = _field("Batch", "How many patches a step takes")
        self.seed = _field("Seed", "With Steps, the same seed gives the same model on the same CPU")
        return Container(widgets=[self.method, self.footprint, self.steps, self.patch, self.batch, self.seed])

    def prediction_choices(self) -> Choices:
        """All that applying a model needs, with the settings that the model must agree with."""
        return Choices(
            training=TrainingOptions(
                method=self.method.value,
                footprint=self.footprint.value.strip() or "auto",
                time_context=None if self.context.value == ALL_FRAMES else self.context.value,
                causal=self.causal.value,
                corrects_flaws=self.corrects.value,
                device=self.device.value,
            ),
            prediction=PredictionOptions(smooth=self.smooth.value, tta=self.tta.value, device=self.device.value),
            folders=FolderOptions(
                axes=self.folder_axes.value.strip() or None,
                series=self.series.value or None,
                recursive=self.recursive.value,
                dtype=self.dtype.value,
            ),
            mask=None if self.mask.value == NONE else self.mask.value,
            is_inside_mask=self.mask_side.value,
            pair=self._partner(PAIR),
        )

    def _partner(self, kind: str) -> Any:
        return self.partner.value if self.partner.value != NONE and self.partner_kind.value == kind else None

    def training_choices(self, time: str | None) -> Choices:
        """The same with all that a training of this length needs."""
        applying = self.prediction_choices()
        train_on: Any = "selected" if self.source.value == SELECTED else "chosen"
        validate_on = None if self.validation.value == NOTHING else self.validation.value
        steps = _number(self.steps)
        training = replace(
            applying.training,
            time=time if steps is None else None,
            steps=steps,
            patch=_sizes(self.patch),
            batch_size=_number(self.batch),
            seed=_number(self.seed),
        )
        return replace(
            applying,
            training=training,
            targets=self._partner(TARGET),
            train_on=_chosen_folder(self.folder) if self.source.value == FOLDER else train_on,
            validate_on=_chosen_folder(self.validation_folder) if validate_on == FOLDER else validate_on,
            region=None if self.region.value == EVERYWHERE else self.region.value,
        )


def _field(label: str, tooltip: str) -> Any:
    field = LineEdit(label=label, tooltip=tooltip)
    field.native.setPlaceholderText("automatic")
    return field


def _number(field: Any) -> int | None:
    text = field.value.strip()
    if text and not re.fullmatch(r"[0-9]+", text):
        raise n2v.InputError(f"{field.label} must be a whole number, and not '{text}'. See '{TITLE}' > Training.")
    return int(text) if text else None


def _sizes(field: Any) -> tuple[int, ...] | None:
    """One number stands for a square."""
    text = field.value.strip()
    if text and not re.fullmatch(r"[0-9]+(\s*[x×,]\s*[0-9]+){0,2}", text):
        raise n2v.InputError(f"{field.label} must be like 64x64, and not '{text}'. See '{TITLE}' > Training.")
    sizes = tuple(map(int, re.findall(r"[0-9]+", text)))
    return sizes * 2 if len(sizes) == 1 else sizes or None


def _folder_field(tooltip: str) -> Any:
    field = FileEdit(label=" ", mode="d", tooltip=tooltip)
    field.line_edit.tooltip = field.choose_btn.tooltip = tooltip
    field.line_edit.native.setPlaceholderText(tooltip.lower())
    field.choose_btn.text = "…"
    return field


def _chosen_folder(field: Any) -> Path:
    if not field.line_edit.value:
        raise n2v.InputError(f"Choose the folder, under '{TITLE}' > Data.")
    return Path(field.value)
