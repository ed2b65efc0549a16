"""Which object is traced, and its raw and denoised values: over time in a movie, and else along a line. No Qt."""

from __future__ import annotations

import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Shapes

import n2v
from napari_n2v import objects, view
from napari_n2v.axes import pixels
from napari_n2v.from_layers import Picture
from napari_n2v.marks import labels_on, shapes_on
from napari_n2v.objects import Outline, PixelSource
from napari_n2v.results import Result
from napari_n2v.to_layers import ROLE
from napari_n2v.view import MOVES, to_data, to_layer
from napari_n2v.workspace import Workspace

CLICKED = "clicked"
"""The name and the role of the Shapes layer that clicks draw in."""
GRID = ("scale", "translate", "units")
"""What that layer has of its image."""
# In pixels of the image
CIRCLE_RADIUS = 3.5  # within a small cell. Later circles have the size of the one before
LINE_LENGTH = 64
EDGE_WIDTH = 0.5
DRAG = 4  # pixels of the screen: a hand moves less in a click
LEFT_BUTTON = 1


@dataclass(frozen=True, kw_only=True)
class Trace:
    """What the plot shows."""

    title: str
    unit: str
    """That of ``places``, in words."""
    places: np.ndarray
    raw: np.ndarray
    denoised: np.ndarray
    moments: np.ndarray | None
    """The place of each frame of the input, of which a trial has only some. None for a line in a still image."""


class Tracer:
    """It follows the selected result. Pixels may be slow to read, so that is done on a thread which ``poll`` starts."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._viewer = workspace.viewer
        self.marks: Any = None
        """A Shapes or Labels layer."""
        self.number = 0
        """A label, or a shape counted from 1."""
        self.channel = 0
        self.trace: Trace | None = None
        self.problem = ""
        """Why there is no trace of what is marked."""
        self._edits = 0
        self._asked: tuple[Any, ...] | None = None
        self._answered: tuple[Any, ...] | None = None
        self._answers: queue.SimpleQueue[tuple[tuple[Any, ...], Trace | str]] = queue.SimpleQueue()
        self._roaming: Any = None
        """The shape of the last plain click, which the next one replaces."""
        self._images_of_clicks: weakref.WeakKeyDictionary[Any, weakref.ref[Any]] = weakref.WeakKeyDictionary()
        """For each layer that clicks draw in, the image that it moves with."""
        self._viewer.layers.events.connect(self._layer_changed)
        self._viewer.layers.selection.events.changed.connect(self._follow_selection)
        self._follow_selection()

    def open(self) -> None:
        """Take the viewer's clicks."""
        self.close()
        self._viewer.mouse_drag_callbacks.append(self._on_mouse)

    def close(self) -> None:
        """Leave the viewer's clicks alone."""
        if self._on_mouse in self._viewer.mouse_drag_callbacks:
            self._viewer.mouse_drag_callbacks.remove(self._on_mouse)

    @property
    def result(self) -> Result | None:
        """The selected one, while its input is open."""
        return self._workspace.result if self._workspace.can_compare else None

    @property
    def has_marks(self) -> bool:
        """Whether a layer of them has been chosen, and is still open."""
        return self.marks is not None and self.marks in self._viewer.layers

    @property
    def frame(self) -> int | None:
        """The one that the viewer shows. A line scan shows all, so there it is the row under the pointer."""
        if self.result is None:
            return None
        picture = self.result.source
        if picture.rows == "T":
            return round(to_data(self._viewer, picture.layers[0], self._viewer.cursor.position)[-2])
        return view.position(self._viewer, picture).get("T")

    @property
    def place(self) -> dict[str, int]:
        """The slice and the image that the viewer shows, or the nearest that the input has."""
        assert self.result
        whole = self.result.source.whole
        shown = view.position(self._viewer, self.result.source).items()
        return {axis: min(max(at, 0), whole[axis].stop - 1) for axis, at in shown if axis in "SZ"}

    def show_frame(self, frame: int) -> None:
        """Move the viewer there."""
        if self.result:
            frames = self.result.parts["T"]
            view.go_to(self._viewer, self.result.source, {"T": min(max(frame, frames.start), frames.stop - 1)})

    def marked(self) -> n2v.Image | list[Outline]:
        """All objects of the chosen layer, for their table."""
        if not (self.result and self.has_marks):
            raise n2v.InputError("Click a cell first, or select a Shapes or Labels layer.")
        self.result.check_place()
        return (shapes_on if isinstance(self.marks, Shapes) else labels_on)(self.marks, self.result.source)

    # Choosing an object

    def choose(self, marks: Any, number: int) -> None:
        """Trace this one, and follow what is done in its layer."""
        self.marks = marks
        self.number = number
        marks.events.data.connect(self._marks_edited)  # napari connects each only once
        if isinstance(marks, Shapes):
            marks.selected_data.events.items_changed.connect(self._follow_selection, unique=True, max_args=0)
        else:
            marks.events.paint.connect(self._marks_edited)
            marks.events.labels_update.connect(self._marks_edited)  # undoing sends no other
            marks.events.selected_label.connect(self._follow_selection)
        self._workspace.changed.emit()

    def choose_channel(self, channel: int) -> None:
        """Trace another."""
        self.channel = channel
        self._workspace.changed.emit()

    def _follow_selection(self, _event: object = None) -> None:
        layer = self._viewer.layers.selection.active
        if layer not in self._workspace.marks:
            return
        if not isinstance(layer, Shapes):
            self.choose(layer, layer.selected_label)
        elif layer.selected_data:
            self.choose(layer, max(layer.selected_data) + 1)
        elif layer is not self.marks:
            self.choose(layer, layer.nshapes)

    def _marks_edited(self, event: Any) -> None:
        if event.source is not self.marks:
            return
        self._edits += 1
        if isinstance(self.marks, Shapes):
            count = self.marks.nshapes
            self.number = count if event.action == "added" else min(self.number, count)
            if event.action in ("added", "removed") and self.marks.metadata.get(ROLE) == CLICKED:
                self.marks.features = {"label": np.arange(1, count + 1)}
        self._workspace.changed.emit()

    def _layer_changed(self, event: Any) -> None:
        """A layer that is moved or calibrated changes the trace. Cells that were clicked go with their image."""
        if event.type not in MOVES:
            return
        layer = event.sources[0]  # the last is the list, which passes it on
        for clicked, image in self._images_of_clicks.items():
            if image() is layer and event.type in GRID:
                setattr(clicked, event.type, getattr(layer, event.type)[-clicked.ndim :])
        self._edits += 1
        self._workspace.changed.emit()

    def _on_mouse(self, viewer: Any, event: Any) -> Iterator[None]:
        """A click traces, unless a tool of the selected layer takes it."""
        layer = viewer.layers.selection.active
        is_ours = event.button == LEFT_BUTTON and viewer.dims.ndisplay == len("YX")
        if not (is_ours and self.result and (layer is None or layer.mode == "pan_zoom")):
            return
        start = np.array(event.pos)
        world = np.array(event.position)
        keeps = "Shift" in event.modifiers
        yield
        while event.type == "mouse_move":
            if np.abs(event.pos - start).max() > DRAG:
                return
            yield
        self.click(world, keeps=keeps)

    def click(self, world: np.ndarray, *, keeps: bool = False) -> None:
        """Trace the visible shape or label that is there, or else a new shape. ``keeps`` adds that to the others."""
        if self.result is None or set(self._viewer.dims.displayed) != {len(world) - 2, len(world) - 1}:
            return
        picture = self.result.source
        at = to_data(self._viewer, picture.layers[0], world)
        if not all(
            0 <= round(index) < picture.whole[axis].stop
            for axis, index in zip(picture.grid_axes[-2:], at[-2:], strict=True)
        ):
            return
        self.channel = self._shown_channel(self.result)
        for marks in reversed(self._workspace.marks):
            if marks.visible and (number := _number_at(marks, to_data(self._viewer, marks, world))):
                if keeps and marks.metadata.get(ROLE) == CLICKED and number == marks.nshapes:
                    self._roaming = None
                self.choose(marks, number)
                return
        self.mark(world, keeps=keeps)

    def _shown_channel(self, result: Result) -> int:
        """That of the slider, or else the traced one unless it is turned off."""
        if "C" in result.source.leading:
            return max(view.position(self._viewer, result.source)["C"], 0)
        pairs = enumerate(zip(result.source.layers, result.layers, strict=True))
        shown = [channel for channel, layers in pairs if any(layer.visible for layer in layers)]
        return shown[0] if len(result.layers) > 1 and shown and self.channel not in shown else self.channel

    def mark(self, world: np.ndarray, *, keeps: bool = False) -> None:
        """Draw a circle on a movie, a band on a line scan or a line on a still image, and trace it."""
        assert self.result
        picture = self.result.source
        clicked = self._clicked_layer(picture)
        place = np.round(to_data(self._viewer, clicked, world))
        plane, centre = place[:-2], place[-2:]
        if "T" in picture.leading:
            circles = [own for own, kind in zip(clicked.data, clicked.shape_type, strict=True) if kind == "ellipse"]
            box = circles[-1][:, -2:] if circles else CIRCLE_RADIUS * np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
            shape, kind = centre + box - box.mean(axis=0), "ellipse"
        elif picture.rows == "T":
            ends = ([0, 0], [picture.whole["T"].stop - 1, 0])
            top, bottom = (to_layer(picture.layers[0], clicked, end)[-2] for end in ends)
            shape, kind = np.array([(top, centre[1] - CIRCLE_RADIUS), (bottom, centre[1] + CIRCLE_RADIUS)]), "rectangle"
        else:
            shape, kind = centre + np.array([(0, -LINE_LENGTH / 2), (0, LINE_LENGTH / 2)]), "line"
        self.choose(clicked, 0)
        if not keeps and clicked.nshapes and np.array_equal(clicked.data[-1], self._roaming):
            clicked.remove([clicked.nshapes - 1])
        clicked.add([[(*plane, *corner) for corner in shape]], shape_type=kind)
        clicked.visible = True
        self._roaming = None if keeps else clicked.data[-1].copy()

    def _clicked_layer(self, picture: Picture) -> Any:
        """It has no sliders before the slices, so that its shapes show in every frame but stay in their slice."""
        image = picture.layers[0]
        ndim = image.ndim - picture.leading.index("Z") if "Z" in picture.leading else len("YX")
        grid = {name: getattr(image, name)[-ndim:] for name in GRID}
        for marks in self._workspace.marks:
            if marks.metadata.get(ROLE) == CLICKED and all(list(getattr(marks, n)) == list(grid[n]) for n in GRID):
                return marks
        clicked = Shapes(
            ndim=ndim,
            name=CLICKED,
            metadata={ROLE: CLICKED},
            features={"label": np.zeros(0, int)},
            text={"string": "{label}", "color": "yellow", "anchor": "upper_left", "size": 10},
            edge_color="yellow",
            face_color="transparent",
            edge_width=EDGE_WIDTH
            * max(1, picture.whole["X"].stop / view.CLOSE_UP) ** 0.5,  # so that it shows from afar
            **grid,
        )
        self._images_of_clicks[clicked] = weakref.ref(image)
        self._workspace.add_marks(clicked)
        return clicked

    # Reading

    def _question(self) -> tuple[Any, ...] | None:
        """All that the trace depends on."""
        if not (self.result and self.has_marks and self.number):
            return None
        return self.result, self.marks, self.number, self.channel, self.place, self._edits

    @property
    def is_behind(self) -> bool:
        """Whether ``poll`` has work to do."""
        return self._question() != self._answered

    def poll(self) -> None:
        """Start to read what is wanted now, and take what has been read."""
        question = self._question()
        if question != self._asked:
            if question is None or self._asked is None or question[0] is not self._asked[0]:
                self._show(None, "")  # or it would pass for a trace of the result that is selected now
            self._asked = question
            if question is not None:
                self._start(question)
        while not self._answers.empty():
            answered, answer = self._answers.get()
            if answered == question:
                self._show(question, answer)

    def _show(self, question: tuple[Any, ...] | None, answer: Trace | str) -> None:
        self._answered = question
        self.trace, self.problem = (None, answer) if isinstance(answer, str) else (answer, "")
        self._workspace.changed.emit()

    def _start(self, question: tuple[Any, ...]) -> None:
        assert self.result
        try:
            reading = _Reading(self.result, self.marks, self.number, self.channel, self.place)
        except n2v.N2VError as error:
            self._answers.put((question, f"{error}."))
            return

        def read() -> None:
            try:
                self._answers.put((question, reading.trace(is_wanted=lambda: self._asked is question)))
            except Exception as error:  # a lazy layer can fail in any way
                self._answers.put((question, f"{reading.title} could not be read: {error}"))

        threading.Thread(target=read, daemon=True).start()


def _number_at(marks: Any, place: np.ndarray) -> int:
    """0 where there is no object."""
    value = marks.get_value(place)
    if isinstance(marks, Shapes):
        return 0 if value is None or value[0] is None else int(value[0]) + 1
    return int((value[1] if marks.multiscale and value else value) or 0)


def _clock(image: n2v.Image) -> tuple[np.ndarray, str]:
    """Each frame's time and its unit, as in the table. The file's own times go first, as there may be pauses."""
    if "times" in image.metadata:
        return np.array(image.metadata["times"]), "seconds"
    frames = np.arange(image.sizes.get("T", 0))
    return (frames * image.scale["T"], "seconds") if "T" in image.scale else (frames, "frame")


def _in_slice(outline: Outline) -> str:
    """For the title of an object that has only one, since the viewer may show another."""
    slices = np.unique(outline.pixels.get("Z", []))
    return f" in slice {slices[0]}" if len(slices) == 1 else ""


class _Reading:
    """One trace. It asks the layers for all that it needs when it is made, since only the main thread may."""

    def __init__(self, result: Result, marks: Any, number: int, channel: int, place: dict[str, int]) -> None:
        result.check_place()
        picture = result.source
        self._number = number
        self._parts = result.parts
        self._name = result.name
        image = picture.image()
        self._steps = image.scale
        self._clock = _clock(image)
        is_shape = isinstance(marks, Shapes)
        self._marked = shapes_on(marks, picture, [number]) if is_shape else labels_on(marks, picture)
        self.title = f"{'Shape' if is_shape else 'Label'} {number}"
        channel = min(channel, picture.whole["C"].stop - 1)
        self._place = place | {"C": channel}
        layer = 0 if "C" in picture.layer_axes else channel
        corner = {axis: part.start for axis, part in self._parts.items()}
        self._sources = [
            PixelSource(pixels(picture.layers[layer]), picture.layer_axes, {}),
            PixelSource(pixels(result.layers[layer]), picture.layer_axes, corner),
        ]
        self._mask = None if result.mask is None else PixelSource(result.mask.data, result.mask.axes, corner)

    def trace(self, is_wanted: Callable[[], bool]) -> Trace | str:
        """Or why there is none."""
        marked = self._marked
        found = objects.outlines_of(marked, only=self._number) if isinstance(marked, n2v.Image) else marked
        if not found:
            return f"{self.title} is not painted anywhere."
        shown = {"S": slice(self._place["S"], self._place["S"] + 1)} if "S" in self._place else {}
        outline = found[0].in_slice(self._place).within(self._parts | shown)
        is_in_another_image = shown and not self._parts["S"].start <= self._place["S"] < self._parts["S"].stop
        if is_in_another_image or not outline.count:
            return f"{self.title} lies outside of {self._name}."
        if "T" not in self._parts:
            return self._along_a_line(outline)
        return self._over_time(outline, is_wanted)

    def _over_time(self, outline: Outline, is_wanted: Callable[[], bool]) -> Trace | str:
        frames = range(self._parts["T"].start, self._parts["T"].stop)
        runs = []
        for means in objects.means_over_time(outline, self._place, frames, self._sources, self._mask):
            if not is_wanted():
                return ""
            runs.append(means)
        raw, denoised = np.concatenate(runs, axis=1)
        moments, unit = self._clock
        places = moments[self._parts["T"]]
        title = self.title + _in_slice(outline)
        return Trace(title=title, unit=unit, places=places, raw=raw, denoised=denoised, moments=moments)

    def _along_a_line(self, outline: Outline) -> Trace:
        title = f"Along {self.title.lower()}"
        if outline.distances is None:
            title = f"Across {self.title.lower()}"
            outline = outline.across(self._parts["X"].stop, self._steps.get("X", 1)).within(self._parts)
        assert outline.distances is not None
        raw, denoised = objects.values_at(self._place | outline.pixels, self._sources, self._mask)
        title += _in_slice(outline)
        unit = "µm" if "X" in self._steps else "pixels"
        return Trace(title=title, unit=unit, places=outline.distances, raw=raw, denoised=denoised, moments=None)
