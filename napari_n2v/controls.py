"""Small controls that follow the session's state, and start nothing themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from magicgui.widgets import ComboBox, Container, Label
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QSizePolicy

from napari_n2v import axes
from napari_n2v.from_layers import Picture

NO_MARGINS = (0, 0, 0, 0)
LEAST_CHARACTERS = 12  # that a list shows of a long name, which must not widen the dock


def row(*widgets: Any) -> Any:
    """Widgets side by side."""
    container = Container(widgets=list(widgets), layout="horizontal", labels=False)
    container.margins = NO_MARGINS
    return container


def plain_label(tooltip: str) -> Any:
    """A label that wraps, and in which a file's name stays text."""
    label = Label(tooltip=tooltip)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


class LayerBox(ComboBox):
    """A choice of a layer or a model, which holds on to it when it is renamed."""

    def __init__(self, label: str, tooltip: str, fixed: Sequence[tuple[str, Any]] = ()) -> None:
        offered = list(fixed)
        super().__init__(label=label, tooltip=tooltip, choices=lambda _: offered)
        self._offered = offered
        self._fixed = list(fixed)
        self.native.setMinimumContentsLength(LEAST_CHARACTERS)
        self.native.setSizeAdjustPolicy(self.native.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)

    def offer(self, layers: Sequence[Any], chosen: Any) -> None:
        """List these layers. This is not the user's doing, so no signal is sent."""
        wanted = [*self._fixed, *((layer.name, layer) for layer in layers)]
        with self.changed.blocked():
            if wanted != self._offered:
                self.choices: Any = []
                self._offered[:] = wanted
                self.reset_choices()
            if chosen in self.choices:
                self.value = chosen
            elif not self._fixed:
                self.native.setCurrentIndex(-1)


class Axes:
    """One choice per slider of the layer, in words: "40 slices", "2 channels"."""

    def __init__(self, on_choice: Callable[[str], None]) -> None:
        self.size = Label(tooltip="Layers that are the channels of one image are denoised together")
        self.boxes: list[Any] = []
        self.widget = Container(widgets=[self.size], labels=False, label="Contains")
        self.widget.margins = NO_MARGINS
        self._on_choice = on_choice
        self._shape: tuple[int, ...] = ()

    def show(self, picture: Picture | None) -> None:
        """Describe a picture."""
        shape = axes.leading_shape(picture.layers[0]) if picture else ()
        if shape != self._shape:
            self._rebuild(shape)
        if picture is None:
            self.size.value = "Open or choose an image"
            return
        for box, letter in zip(self.boxes, picture.leading, strict=True):
            with box.changed.blocked():
                box.value = letter
        layer = picture.layers[0]
        height, width = axes.pixels(layer).shape[layer.ndim - 2 : layer.ndim]
        colours = ", colour" if layer.rgb else f", {len(picture.layers)} channels" if len(picture.layers) > 1 else ""
        self.size.value = f"{width} × {height} pixels{colours}"

    def _rebuild(self, shape: tuple[int, ...]) -> None:
        for box in self.boxes:
            self.widget.remove(box)
        self._shape = shape
        self.boxes = []
        for count in shape:
            box = ComboBox(
                choices=[(f"{count} {word}", letter) for letter, word in axes.WORDS.items()],
                tooltip="Slices are denoised together, in 3D. Time points help each other",
            )
            box.changed.connect(lambda: self._on_choice(self.value))
            self.widget.insert(len(self.boxes), box)
            self.boxes.append(box)

    @property
    def value(self) -> str:
        """A letter for each slider."""
        return "".join(box.value for box in self.boxes)
