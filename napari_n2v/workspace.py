"""A viewer's results and models, and which of them its selection stands for. No Qt."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from napari.layers import Image as ImageLayer
from napari.layers import Labels, Shapes
from psygnal import Signal

from napari_n2v import axes
from napari_n2v.comparison import BeforeAfter, Shown
from napari_n2v.from_layers import Picture, channel_layers
from napari_n2v.models import ListedModel
from napari_n2v.results import Result, remove
from napari_n2v.to_layers import RECORD, ROLE

_of_closed_docks: weakref.WeakKeyDictionary[Any, tuple[list[Result], list[ListedModel], ListedModel | None]]
_of_closed_docks = weakref.WeakKeyDictionary()


class Workspace:
    """The chosen image, the selected result and the model in use all follow the selection in the layer list."""

    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        self.viewer = getattr(viewer, "__wrapped__", viewer)  # napari's proxy would give a new object for each layer
        self.layer: Any = None
        self.joins_channels = True
        self.results, self.models, self.model = _of_closed_docks.pop(self.viewer, ([], [], None))
        self.comparison: BeforeAfter | None = None
        """That of the selected result."""
        self._picked_model: ListedModel | None = None
        self._selected: set[Any] = set()
        self._follows = True
        self._is_removing = False
        events = self.viewer.layers.events
        events.inserted.connect(self._layers_changed)
        events.removing.connect(self._before_removal)
        events.removed.connect(self._after_removal)
        self.viewer.layers.selection.events.changed.connect(self._follow_selection)
        self._layers_changed()
        self._follow_selection()

    def close(self) -> None:
        """Results and models wait for the dock to be opened again."""
        self._select(None)
        _of_closed_docks[self.viewer] = (self.results, self.models, self.model)

    # The layers

    @property
    def images(self) -> list[Any]:
        """The layers that can be denoised."""
        images = [layer for layer in self.viewer.layers if isinstance(layer, ImageLayer)]
        return [layer for layer in images if layer.metadata.get(ROLE) != "preview"]

    @property
    def inputs(self) -> list[Any]:
        """The images that n2v has not made."""
        return [layer for layer in self.images if ROLE not in layer.metadata]

    @property
    def marks(self) -> list[Any]:
        """The layers that mark objects or areas."""
        return [layer for layer in self.viewer.layers if isinstance(layer, Shapes | Labels)]

    @property
    def picture(self) -> Picture | None:
        """The chosen layer with its other channels."""
        return None if self.layer is None else self._picture_of(self.layer)

    def _picture_of(self, layer: Any) -> Picture:
        if not self.joins_channels:
            return Picture.of([layer])
        selected = self.viewer.layers.selection
        if self.result and layer in self.result.source.layers and layer not in selected:
            selected = self.result.source.layers  # a result stands for the layers that it was made of
        return Picture.of(channel_layers(layer, self.images, selected))

    def choose(self, layer: Any) -> None:
        """Make a layer the one to work on."""
        self.layer = layer
        self.changed.emit()

    def name_axes(self, letters: str) -> None:
        """The choice stays with the layers."""
        for layer in self.picture.layers if self.picture else ():
            layer.metadata[axes.CHOSEN] = letters
        self.changed.emit()

    def name_rows(self, letter: str) -> None:
        """The same for what their rows are."""
        for layer in self.picture.layers if self.picture else ():
            layer.metadata[axes.ROWS] = letter
        self.changed.emit()

    def add_marks(self, layer: Any) -> None:
        """Add a Shapes or Labels layer without selecting it."""
        with self._keeping_selection():
            self.viewer.layers.append(layer)
        if self.comparison and self.comparison.has_panes:
            self._show(self.comparison.shown)

    def _are_open(self, layers: Any) -> bool:
        return all(layer in self.viewer.layers for layer in layers)

    def _before_removal(self, _event: object) -> None:
        """Napari removes by position, and leaving side by side would move another layer there."""
        self._is_removing = True

    def _after_removal(self, _event: object) -> None:
        self._is_removing = False
        self._layers_changed()
        self._follow_selection()

    def _layers_changed(self, _event: object = None) -> None:
        for layer in self.viewer.layers:
            layer.events.name.connect(self._layers_changed)  # napari connects each only once
        for layer in self.images:
            layer.events.data.connect(self._data_replaced)
        self._forget([result for result in self.results if not self._are_open(result.layers)])
        has_lost_its_input = self.comparison is not None and not self.can_compare
        if self.layer not in self.images:
            self.layer = self.inputs[0] if self.inputs and not has_lost_its_input else None
        if self.comparison and has_lost_its_input:
            self.comparison.show(Shown.AFTER)
        self.changed.emit()

    def _data_replaced(self, event: Any) -> None:
        event.source.metadata.pop(RECORD, None)  # it tells how other pixels were made
        self._forget([result for result in self.results if event.source in (*result.source.layers, *result.layers)])
        self.changed.emit()

    # The selection

    @property
    def result(self) -> Result | None:
        """The one that is selected."""
        return self.comparison.result if self.comparison else None

    def _follow_selection(self, _event: object = None) -> None:
        selected = set(self.viewer.layers.selection)
        if self._is_removing or not self._follows or selected == self._selected:
            return
        self._selected = selected
        if images := [layer for layer in self.images if layer in selected]:  # drawing on a result leaves it selected
            self._follow(images)
        self.changed.emit()

    def _follow(self, images: list[Any]) -> None:
        """An input stands for the result of it that was shown last. Layers of several results stand for none."""
        own = {result for result in self.results if {*result.layers, *result.residuals} & set(images)}
        meant = own or {result for layer in images if (result := self._result_of(layer))}
        result = next(iter(meant)) if len(meant) == 1 else None
        if result is not self.result:
            self._select(result)
            self._bring_into_view()
        # Selecting an input is also the way to say what a model that was just loaded is for.
        if (
            result
            and result.model in self.models
            and (own or self.model is not self._picked_model or self.model is None)
        ):
            self.model = result.model
        inputs = [layer for layer in images if ROLE not in layer.metadata]
        if result and not inputs:
            inputs = list(result.source.layers) if self.can_compare else [None]
        if inputs and self.layer not in inputs:
            self.layer = inputs[0]

    def _result_of(self, layer: Any) -> Result | None:
        return next((result for result in reversed(self.results) if layer in result.source.layers), None)

    def _select(self, result: Result | None) -> None:
        earlier, self.comparison = self.comparison, None
        if earlier:
            with self._keeping_selection():
                earlier.end()
        if result:
            self.comparison = BeforeAfter(self.viewer, result)

    def _bring_into_view(self) -> None:
        """A verdict beside the picture of another result would be taken for that one's."""
        if self.comparison:
            if not self.comparison.is_visible:
                self._show(Shown.AFTER)
            self.comparison.add_captions()
            self.comparison.uncover(self.images)

    @contextmanager
    def _keeping_selection(self) -> Iterator[None]:
        """Napari selects each layer that is added, which is not the user's doing."""
        layers = self.viewer.layers
        selected = list(layers.selection)
        followed, self._follows = self._follows, False
        try:
            yield
        finally:
            if set(layers.selection) != set(selected):
                layers.selection = [layer for layer in selected if layer in layers]
            self._follows = followed

    # The results

    def _add_result(self, result: Result) -> None:
        self.results.append(result)
        self._select(result)
        self.viewer.layers.selection = result.layers
        self._show(Shown.AFTER)

    def _remove_trials(self, picture: Picture) -> None:
        """Each new result of a picture takes their place."""
        trials = [
            result for result in self.results if result.is_trial and set(result.source.layers) & set(picture.layers)
        ]
        self._forget(trials)
        for trial in trials:
            remove(self.viewer, [*trial.residuals, *trial.layers])

    def _forget(self, outdated: list[Result]) -> None:
        """Their verdicts no longer hold. An input that has no other result is shown again."""
        if self.result in outdated:
            self._select(None)
        for result in outdated:
            self.results.remove(result)
            if self._are_open(result.source.layers):
                others = [other for other in self.results if set(other.source.layers) & set(result.source.layers)]
                if not any(layer.visible for other in others for layer in (*other.layers, *other.residuals)):
                    comparison = BeforeAfter(self.viewer, result)
                    comparison.show(Shown.BEFORE)
                    comparison.end()

    @property
    def can_compare(self) -> bool:
        """Whether a result is selected whose input is still open."""
        return self.result is not None and self._are_open(self.result.source.layers)

    def compare(self, shown: Shown) -> None:
        """Show the result, its input, both, or their difference, with nothing in the way."""
        if self.comparison and self.can_compare:
            puts_viewer_back = self.comparison.has_panes and shown is Shown.AFTER
            self._show(shown)
            if not puts_viewer_back:
                self.comparison.uncover(self.images)
            self.changed.emit()

    def toggle(self, shown: Shown) -> None:
        """Show that, or go back to the result."""
        self.compare(Shown.AFTER if self.comparison and self.comparison.shown is shown else shown)

    def _show(self, shown: Shown) -> None:
        assert self.comparison
        self.results.sort(key=lambda other: other is self.result)  # the last is the one that was shown last
        for other in self.results[:-1]:
            other.hide_over(self.comparison.result.source)
        with self._keeping_selection():
            self.comparison.show(shown)

    # The models

    def use(self, model: ListedModel) -> None:
        """Make a model the one in use, until a result of another is selected."""
        self.model = self._picked_model = model
        self.changed.emit()

    @property
    def unsaved_models(self) -> list[ListedModel]:
        """Those that would be lost with napari, the one in use first."""
        unsaved = [model for model in self.models if model.state == "not saved"]
        wanted = [model for model in unsaved if model is self.model or not model.is_trained_further]
        return sorted(wanted, key=lambda model: model is not self.model)

    def _free_name(self, name: str, model: ListedModel | None = None) -> str:
        """Numbered as napari numbers layers, if a model other than this one has it."""
        taken = {other.name for other in self.models if other is not model}
        numbered = (f"{name} [{number}]" for number in itertools.count(1))
        return next(own for own in itertools.chain([name], numbered) if own not in taken)
