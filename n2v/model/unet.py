"""The steps of the U-Net. A step's name also names its weights in model files, so it never changes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from n2v.model.graph import INPUT, Graph, Op, Role
from n2v.model.local_units import LocalUnits, local_units
from n2v.model.restoration import restore_detail
from n2v.model.time_means import blended, time_view
from n2v.model.wide_light import keep_wide_light

if TYPE_CHECKING:
    from n2v.model.architecture import Architecture

_LOCAL_MEAN = (3, 3)  # what amplified detail is measured against. Saved models rely on it


class _Outputs(NamedTuple):
    trained: str
    final: str
    sensitivity: str


def wire(architecture: Architecture) -> Graph:
    """The graph of all of an architecture's networks, side by side."""
    graph = Graph(architecture.rank, architecture.inputs)
    networks = [_Network(graph, architecture, index).wire() for index in range(architecture.networks)]
    graph.output = graph.concat("output", *(network.final for network in networks))
    graph.trained = graph.output
    if any(network.trained != network.final for network in networks):
        graph.trained = graph.concat("trained", *(network.trained for network in networks))
    if architecture.sensitivity:
        graph.sensitivity = graph.concat("sensitivity", *(network.sensitivity for network in networks))
    return graph


def tower_name(network: int, tower: int) -> str:
    """What the names of a U-Net's steps begin with. That of the first is also its network's."""
    return f"net{network}_tower{tower}" if tower else f"net{network}"


class _Network:
    """Adds the steps of one network: for all channels, or for channel ``index`` alone."""

    def __init__(self, graph: Graph, architecture: Architecture, index: int) -> None:
        self.graph = graph
        self.architecture = architecture
        self.index = index
        self.name = tower_name(index, 0)
        self.channels = architecture.channels // architecture.networks
        self.gains = architecture.detail_gains[index : index + self.channels]
        self.pointwise = (1,) * architecture.rank

    def wire(self) -> _Outputs:
        graph = self.graph
        architecture = self.architecture
        source = self._source()
        view = self._view(source)
        filters = 2 * self.channels if architecture.sensitivity else self.channels
        time = None
        if architecture.time_means:
            time = time_view(graph, self.name, source, view, self.channels)
            view = view._replace(seen=time.seen)
            filters += self.channels
        towers = [_Tower(graph, architecture, tower_name(self.index, index)) for index in range(architecture.towers)]
        features = graph.concat(f"{self.name}_towers", *(tower.wire(view.seen) for tower in towers), role=Role.HIDDEN)
        head = graph.conv(f"{self.name}_out", features, filters, self.pointwise, Role.OUTPUT)
        x = self._first_channels("value", head)
        if time:
            x = blended(graph, self.name, x, head, time)
        if view.unit:
            x = graph.apply(Op.MULTIPLY, f"{self.name}_correction", x, view.unit)
        elif self.gains:
            x = graph.scale(f"{self.name}_correction", x, [1 / gain for gain in self.gains])
        if architecture.residual:
            x = graph.apply(Op.ADD, f"{self.name}_residual", x, self._first_channels("own", source))
        elif view.base:
            x = graph.apply(Op.ADD, f"{self.name}_corrected", x, self._first_channels("base", view.base))
        if architecture.last_relu:
            x = graph.apply(Op.RELU, f"{self.name}_positive", x)

        final = x
        if architecture.restoration_boxes and (box := architecture.restoration_boxes[self.index]):
            final = restore_detail(graph, self.name, self._first_channels("noisy", source), x, box)
        if architecture.time_means:
            final = keep_wide_light(
                graph, self.name, self._first_channels("measured", source), final, architecture.multiple
            )
        sensitivity = ""
        if architecture.sensitivity:
            sensitivity = graph.take(f"{self.name}_sensitivity", head, range(self.channels, 2 * self.channels))
        return _Outputs(trained=x, final=final, sensitivity=sensitivity)

    def _view(self, source: str) -> LocalUnits:
        """What the U-Net sees. The base and the unit are empty where the network has none."""
        graph = self.graph
        if self.architecture.local_units:
            frames = self._first_channels("frame", source) if self.architecture.time_means else source
            return local_units(graph, self.name, frames, self.channels)
        if not self.gains:
            return LocalUnits(source, base="", unit="")
        local_mean = graph.slide(Op.AVERAGE, f"{self.name}_local", source, _LOCAL_MEAN)
        detail = graph.subtract(f"{self.name}_detail", source, local_mean)
        amplified = graph.scale(f"{self.name}_gain", detail, self.architecture.context.for_every_frame(self.gains))
        return LocalUnits(graph.concat(f"{self.name}_seen", source, amplified), local_mean, unit="")

    def _source(self) -> str:
        """Its own channels, in every frame of the input."""
        architecture = self.architecture
        first = architecture.networks - 1 if architecture.reads_last_channel else self.index
        own = self.graph.take(f"{self.name}_input", INPUT, range(first, architecture.inputs, architecture.networks))
        copies = architecture.wired_context.frames if architecture.stands_alone else 1
        return self.graph.concat(f"{self.name}_as_context", *[own] * copies)

    def _first_channels(self, name: str, x: str) -> str:
        return self.graph.take(f"{self.name}_{name}", x, range(self.channels))


class _Tower:
    """Adds the steps of one U-Net, up to its last hidden layer."""

    def __init__(self, graph: Graph, architecture: Architecture, name: str) -> None:
        self.graph = graph
        self.architecture = architecture
        self.name = name
        self.pointwise = (1,) * architecture.rank

    def wire(self, x: str) -> str:
        architecture = self.architecture
        levels = range(len(architecture.pools))
        skips = []
        for level in levels:
            x = self._block(f"down{level}", x, architecture.down[level], is_first=level == 0)
            skips.append(x)
            x = self._pool(level, x)
        x = self._block("middle", x, architecture.middle, is_first=not levels)
        for level in reversed(levels):
            x = self._rise(level, x, skips[level])
            x = self._block(f"up{level}", x, architecture.up[level])
        return x

    def _block(self, block: str, x: str, widths: tuple[int, ...], *, is_first: bool = False) -> str:
        kernel = self.architecture.kernel
        for position, width in enumerate(widths):
            name = f"{self.name}_{block}_{position}"
            if is_first and position == 0:
                x = self._layer(name, x, width, kernel, Role.FIRST)
            elif self.architecture.separable:
                x = self._layer(name, x, width, (1, *kernel[1:]), Role.HIDDEN)
                x = self._layer(f"{name}z", x, width, (kernel[0], 1, 1), Role.HIDDEN)
            else:
                x = self._layer(name, x, width, kernel, Role.HIDDEN)
        return x

    def _layer(self, name: str, x: str, width: int, kernel: tuple[int, ...], role: Role) -> str:
        x = self.graph.conv(name, x, width, kernel, role)
        if self.architecture.batch_norm:
            x = self.graph.apply(Op.NORM, f"{name}_norm", x, role=role)
        return self.graph.apply(Op.RELU, f"{name}_relu", x, role=role)

    def _pool(self, level: int, x: str) -> str:
        graph = self.graph
        name = f"{self.name}_pool{level}"
        size = self.architecture.pools[level]
        if self.architecture.pooling == "blur":  # a sliding maximum, then a 1-2-1 blur, which is two averages of two
            x = graph.slide(Op.MAX, f"{name}_max", x, size, Role.HIDDEN)
            x = graph.apply(Op.PAD, f"{name}_pad", x, role=Role.HIDDEN, size=[side - 1 for side in size])
            x = graph.pool(Op.AVERAGE, f"{name}_blur", x, size, self.pointwise, Role.BLUR)
        op = Op.MAX if self.architecture.pooling == "max" else Op.AVERAGE
        return graph.pool(op, name, x, size, size, Role.HIDDEN)

    def _rise(self, level: int, x: str, skip: str) -> str:
        graph = self.graph
        adds = self.architecture.merge == "add"
        if adds:
            x = graph.conv(f"{self.name}_narrow{level}", x, graph.channels[skip], self.pointwise, Role.PROJECTION)
        x = graph.apply(Op.UP, f"{self.name}_grow{level}", x, role=Role.HIDDEN, size=self.architecture.pools[level])
        if level == 0 and not self.architecture.top_skip:
            return x
        name = f"{self.name}_skip{level}"
        if adds:
            return graph.apply(Op.ADD, name, x, skip, role=Role.HIDDEN)
        return graph.concat(name, x, skip, role=Role.HIDDEN)
