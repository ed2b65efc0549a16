"""Everything that most users never need, collapsed."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, LineEdit, PushButton
from qtpy.QtWidgets import QTabWidget
from superqt import QCollapsible

import n2v
from napari_n2v.controls import NO_MARGINS, LayerBox, row
from napari_n2v.messages import RESULT_TYPES, FolderOptions, PredictionOptions, TrainingOptions
from napari_n2v.models import context_in_words
from napari_n2v.session import Choices

# What to train or validate on
THIS = "the chosen layer"
SELECTED = "it and all selected layers"
FOLDER = "a folder"
NOTHING = "held-out pixels"
EVERYWHERE = "everywhere"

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
        }
        self.tabs = QTabWidget()
        for name, page in self.pages.items():
            page.margins = PAGE_MARGINS
            page.native.layout().setSpacing(PAGE_SPACING)
            page.native.layout().addStretch()
            self.tabs.addTab(page.native, name)
        self.native = QCollapsible("Model and more settings")
        self.native.toggleButton().setToolTip("Models, folders, movies and the noise")
        self.native.addWidget(self.tabs)
        self.native.layout().setContentsMargins(*NO_MARGINS)
        self.native.content().layout().setContentsMargins(*NO_MARGINS)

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
        self.folder = _folder_field(self.source, "The folder to train on")
        self.validation = LayerBox(
            "Validate on", "What shows whether training still helps", [(NOTHING, NOTHING), (FOLDER, FOLDER)]
        )
        self.validation_folder = _folder_field(self.validation, "The folder to validate on")
        self.region = LayerBox(
            "Learn", "A Shapes or Labels layer marks where to learn. All is denoised", [(EVERYWHERE, EVERYWHERE)]
        )
        self.together = CheckBox(
            text="Channel layers together", value=True, tooltip="Untick it to denoise only the chosen layer"
        )
        fields = [self.source, self.folder, self.validation, self.validation_folder, self.region, self.together]
        return Container(widgets=fields)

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
        self.method = ComboBox(label="Method", choices=["auto", "n2v", "n2v2"], tooltip="n2v and n2v2 are the papers'")
        self.footprint = LineEdit(
            label="Footprint", value="auto", tooltip="The pixels that share noise: auto, none, cross, or 1x5 (Y by X)"
        )
        self.device = ComboBox(label="Device", choices=["auto", "cpu", "gpu"], tooltip="auto takes a GPU that works")
        fields = Container(widgets=[self.context, self.method, self.footprint, self.device])
        fields.margins = NO_MARGINS
        fields.native.layout().setSpacing(PAGE_SPACING)
        rows = [row(self.causal, self.corrects), row(self.tta, self.smooth)]
        return Container(widgets=[fields, *rows], labels=False)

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
        )

    def training_choices(self, time: str | None) -> Choices:
        """The same with all that a training of this length needs."""
        applying = self.prediction_choices()
        train_on: Any = "selected" if self.source.value == SELECTED else "chosen"
        validate_on = None if self.validation.value == NOTHING else self.validation.value
        return replace(
            applying,
            training=replace(applying.training, time=time),
            train_on=_chosen_folder(self.folder) if self.source.value == FOLDER else train_on,
            validate_on=_chosen_folder(self.validation_folder) if validate_on == FOLDER else validate_on,
            region=None if self.region.value == EVERYWHERE else self.region.value,
        )


def _folder_field(choice: Any, tooltip: str) -> Any:
    """A field for a folder, which is there while ``choice`` asks for one."""
    field = FileEdit(label="Folder", mode="d", tooltip=tooltip)
    field.line_edit.tooltip = field.choose_btn.tooltip = tooltip
    field.choose_btn.text = "…"

    def follow_choice() -> None:
        field.enabled = choice.value == FOLDER

    choice.changed.connect(follow_choice)
    follow_choice()
    return field


def _chosen_folder(field: Any) -> Path:
    if not field.line_edit.value:
        raise n2v.InputError("Choose the folder, under 'Model and more settings' > Data.")
    return Path(field.value)
