"""Format 2, which release 2 wrote. It stored a network's sizes and options, and left the wiring to the reader.

That wiring is here, and must never change. It also serves the models of format 1 and of n2v 0.3.x. When new networks
no longer use a part that it borrows from them, that part moves here.
"""

import json
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, FiniteFloat, PositiveInt, model_validator

from n2v.imaging.movies.context import TimeContext
from n2v.model.file import format_1, schema
from n2v.model.file.conversion import Contents
from n2v.model.file.schema import Channels, Record
from n2v.model.graph import INPUT, Graph, GraphBuilder, Op, Role
from n2v.model.local_units import LocalUnits, blended, local_units, time_view
from n2v.model.model import SIMULATED_NOISE, digest
from n2v.model.normalisation import Normalisation
from n2v.model.restoration import restore_detail
from n2v.model.unet import Outputs, UNet, side_by_side, tower_name

_LOCAL_MEAN = (3, 3)  # what amplified detail is measured against
_WIDE_AREA = {2: (60, 60), 3: (5, 28, 28)}  # by rank: the pixels that share what a movie's result lacks
_WIDE_CELL = 4  # pixels on a side, which are pooled first


def _has_centre(side: int) -> int:
    if side > 0 and side % 2 == 0:
        raise ValueError("a window needs an odd side")
    return side


# The upper bounds are far above any real network. They keep a damaged file from building a huge graph.
KernelSide = Annotated[int, Field(ge=1, le=31), AfterValidator(_has_centre)]
PoolSide = Annotated[int, Field(ge=1, le=2)]
BoxSide = Annotated[int, Field(ge=0, le=63), AfterValidator(_has_centre)]
Filters = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=8)]


class Network(Record):
    """A network as format 2 describes it. ``Architecture`` says what the fields that it shares mean."""

    channels: Channels
    kernel: Annotated[tuple[KernelSide, ...], Field(min_length=2, max_length=3)]
    pools: Annotated[tuple[tuple[PoolSide, ...], ...], Field(max_length=10)]
    down: tuple[Filters, ...]
    middle: Filters
    up: tuple[Filters, ...]
    joint: bool = True
    towers: Annotated[int, Field(ge=1, le=64)] = 1
    time_context: Annotated[int, Field(ge=0, le=8)] = 0
    time_means: bool = False
    fewest_frames: Annotated[int, Field(ge=1)] = 1
    causal: bool = False
    pooling: Literal["max", "average", "blur"] = "max"
    merge: Literal["concat", "add"] = "concat"
    top_skip: bool = True
    batch_norm: bool = False
    residual: bool = False
    separable: bool = False
    sensitivity: bool = False
    local_units: bool = False
    detail_gains: tuple[Annotated[FiniteFloat, Field(gt=0)], ...] = ()
    """Per channel, 1 / noise level. With these the network sees amplified detail, and corrects a local mean."""
    restoration_boxes: tuple[BoxSide, ...] = ()
    """Per network, the size of the detail that is put back from the image, or 0 for none."""
    last_relu: bool = False
    reads_last_channel: bool = False
    """The wiring fault of n2v 0.3.x, which its per-channel weights were trained with."""

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if not len(self.pools) == len(self.down) == len(self.up):
            raise ValueError("its levels are not as many on the way down as on the way up")
        if any(len(pool) != len(self.kernel) for pool in self.pools):
            raise ValueError("its pools and its kernel have different axes")
        if len(self.detail_gains) not in (0, self.channels) or len(self.restoration_boxes) not in (0, self.networks):
            raise ValueError(f"its sizes do not fit {self.channels} channels")
        if self.time_means and (self.time_context or not self.local_units):
            raise ValueError("its means over time do not fit its other inputs")
        if self.local_units and self.detail_gains:
            raise ValueError("it has two kinds of units")
        return self

    @property
    def networks(self) -> int:
        """How many networks there are, which share nothing."""
        return 1 if self.joint else self.channels

    @property
    def context(self) -> TimeContext:
        """The frames that the input holds."""
        return TimeContext(self.time_context, self.time_means, self.causal, self.fewest_frames)

    def graph(self) -> Graph:
        """The steps."""
        builder = GraphBuilder(len(self.kernel), self.channels * self.context.frames)
        outputs = [self._network(builder, index) for index in range(self.networks)]
        graph = side_by_side(builder, outputs, self.context, any_brightness=self.local_units)
        builder = GraphBuilder(graph.rank, graph.inputs, graph.needed_for(graph.trained, graph.sensitivity))
        results = [self._after_network(builder, graph, index) for index in range(self.networks)]
        is_plain = results == [estimate.name for estimate in graph.estimates]
        output = graph.trained if is_plain else builder.concat("output", *results)
        return replace(graph, steps=tuple(builder.steps), output=output)

    def _after_network(self, builder: GraphBuilder, graph: Graph, index: int) -> str:
        """Add the steps that put detail and light back into one network's estimate."""
        name = tower_name(index, 0)
        x = graph.estimates[index].name
        channels = range(index, index + builder.channels[x])
        if self.restoration_boxes and (box := self.restoration_boxes[index]):
            x = restore_detail(builder, name, builder.take(f"{name}_noisy", INPUT, channels), x, box)
        if self.time_means:
            x = _with_wide_light(builder, name, builder.take(f"{name}_measured", INPUT, channels), x, graph.multiple)
        return x

    def _network(self, graph: GraphBuilder, index: int) -> Outputs:
        """Add the steps of one network: for all channels, or for channel ``index`` alone."""
        name = tower_name(index, 0)
        channels = self.channels // self.networks
        gains = self.detail_gains[index : index + channels]

        def first_channels(what: str, x: str) -> str:
            return graph.take(f"{name}_{what}", x, range(channels))

        first = self.networks - 1 if self.reads_last_channel else index
        source = graph.take(f"{name}_input", INPUT, range(first, graph.channels[INPUT], self.networks))
        view = LocalUnits(source, base="", unit="")
        if self.local_units:
            view = local_units(graph, name, first_channels("frame", source) if self.time_means else source, channels)
        elif gains:
            view = _amplified_detail(graph, name, source, self.context.for_every_frame(gains))
        time = time_view(graph, name, source, view, channels) if self.time_means else None

        unet = UNet(**{field.name: getattr(self, field.name) for field in fields(UNet) if hasattr(self, field.name)})
        filters = channels * (1 + self.sensitivity + self.time_means)
        head = unet.add_to(graph, (time or view).seen, index, self.towers, filters)
        x = first_channels("value", head)
        if time:
            x = blended(graph, name, x, head, time)
        if view.unit:
            x = graph.apply(Op.MULTIPLY, f"{name}_correction", x, view.unit)
        elif gains:
            x = graph.scale(f"{name}_correction", x, [1 / gain for gain in gains])
        if self.residual:
            x = graph.apply(Op.ADD, f"{name}_residual", x, first_channels("own", source))
        elif view.base:
            x = graph.apply(Op.ADD, f"{name}_corrected", x, first_channels("base", view.base))
        if self.last_relu:
            x = graph.apply(Op.RELU, f"{name}_positive", x)
        if not self.sensitivity:
            return Outputs(x)
        return Outputs(x, graph.take(f"{name}_sensitivity", head, range(channels, 2 * channels)))

    def fingerprints(
        self, weights: Sequence[np.ndarray], normalisation: Normalisation, corrections: Sequence[str] = ()
    ) -> list[str]:
        """By which the results of releases 2 and 1 name a model. ``weights`` are in the order of the steps."""
        scales = {"means": normalisation.means, "stds": normalisation.stds}
        parts = [self.model_dump(exclude_defaults=True), [["normalisation", scales]], *corrections]
        descriptions = [json.dumps(parts, sort_keys=True)]
        if not corrections:  # release 1 had none
            descriptions.append(format_1.description(dict(self), normalisation))
        return [digest(description, weights) for description in descriptions]


def _amplified_detail(graph: GraphBuilder, name: str, source: str, gains: Sequence[float]) -> LocalUnits:
    """What the networks of release 1 see."""
    local_mean = graph.slide(Op.AVERAGE, f"{name}_local", source, _LOCAL_MEAN)
    amplified = graph.scale(f"{name}_gain", graph.subtract(f"{name}_detail", source, local_mean), gains)
    return LocalUnits(graph.concat(f"{name}_seen", source, amplified), local_mean, unit="")


def _with_wide_light(graph: GraphBuilder, network: str, noisy: str, result: str, multiple: Sequence[int]) -> str:
    """Add to ``result`` the smooth part of what it lacks. The input's sides are divisible by ``multiple``."""
    name = f"{network}_wide"
    cell = (1, *(min(side, _WIDE_CELL) for side in multiple[-2:]))[-graph.rank :]
    x = graph.subtract(f"{name}_removed", noisy, result)
    x = graph.pool(Op.AVERAGE, f"{name}_cells", x, cell, cell, Role.ARITHMETIC)
    for axis, cells in enumerate(np.floor_divide(_WIDE_AREA[graph.rank], cell).tolist()):
        window = [cells | 1 if other == axis else 1 for other in range(graph.rank)]
        x = graph.slide(Op.AVERAGE, f"{name}_along{axis}", x, window)
    x = graph.apply(Op.UP, f"{name}_pixels", x, size=cell)
    return graph.apply(Op.ADD, f"{name}_kept", result, x)


def with_own_channels(graph: Graph) -> Graph:
    """The graph without the fault ``reads_last_channel``, for training it further."""
    firsts = {f"{tower_name(index, 0)}_input": index for index in range(graph.networks)}
    steps = [
        replace(step, picks=range(firsts[step.name], graph.inputs, len(firsts))) if step.name in firsts else step
        for step in graph.steps
    ]
    return replace(graph, steps=tuple(steps))


class _Preprocessing(Record):
    """Format 2 had a list of these, which always held just this one."""

    kind: Literal["normalisation"]
    values: schema.Normalisation


def to_format_3(contents: Contents) -> Contents:
    """Wire the network, and keep the fingerprints that followed from its description."""
    document = dict(contents.document)
    network = Network.model_validate(document.pop("network"))
    convolutions = network.networks * network.towers * sum(map(len, (*network.down, network.middle, *network.up)))
    if convolutions > len(contents.arrays):  # before they are built
        raise ValueError("most of its weights are missing")
    graph = network.graph()
    [preprocessing] = map(_Preprocessing.model_validate, document.pop("preprocessing"))
    normalisation = Normalisation(**dict(preprocessing.values))
    switches = dict(schema.Corrections.model_validate(document.get("corrections", {})))
    corrections = [name for name in ("padding", "hot_pixels", "stripes") if switches[name]]
    paths = [f"weights/{name}" for name in graph.parameters]
    weights = [contents.arrays[path] for path in paths if path in contents.arrays]
    # The setting is gone. That a model has learnt so stays known, as its methods paragraph must say it.
    chosen, used = (dict(document[name]) for name in ("chosen_settings", "used_settings"))
    chosen.pop("simulate_noise", None)
    has_simulated = used.pop("simulate_noise", False)
    document |= {
        "chosen_settings": chosen,
        "used_settings": used,
        "recipe": [vars(SIMULATED_NOISE)] if has_simulated else [],
        "format_version": 3,
        "graph": graph.to_dict(),
        "normalisation": normalisation,
        "former_fingerprints": network.fingerprints(weights, normalisation, corrections),
    }
    return Contents(document, contents.arrays)
