"""The formats of releases 1 and 2, and what turns each into the next.

Format 1 was the fields of that release's classes, as they stood. Format 2 stored a network's sizes and options, and
left the wiring to the reader. That wiring is here, and must never change. It also serves the models of format 1 and of
n2v 0.3.x. When new networks no longer use a part that it borrows from them, that part moves here.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field, FiniteFloat, PositiveInt, model_validator

from n2v.imaging.movies.context import TimeContext
from n2v.model.file import schema
from n2v.model.file.schema import Channels, Record
from n2v.model.graph import INPUT, Graph, GraphBuilder, Op, Role
from n2v.model.local_units import LocalUnits, blended, local_units, time_view
from n2v.model.model import SIMULATED_NOISE, Model, digest
from n2v.model.normalisation import Normalisation
from n2v.model.restoration import restore_detail
from n2v.model.unet import Outputs, UNet, side_by_side, tower_name


class Contents(NamedTuple):
    """A file of any format, before its document is validated."""

    document: dict[str, Any]
    arrays: dict[str, np.ndarray]
    """By their path in the zip, without the suffix."""


# Format 1

_NETWORK_FIELDS = (
    "channels pools down middle up kernel joint time_context pooling merge top_skip batch_norm residual separable "
    "sensitivity gains restore last_relu reads_last_channel"
)
"""The network's fields in release 1, in their order."""

_RENAMED = {"gains": "detail_gains", "restore": "restoration_boxes"}

_SETTINGS = (
    "depth width kernel batch_norm pooling top_skip residual channels time_context patch batch_size learning_rate loss "
    "mask_fraction replacement radius augment mixed_precision tensorboard"
)
"""The fields of ``Config`` in release 1, in their order."""

_MOVED_ARRAYS = {"checkpoint/errors": "checkpoint/best_errors/validation"}


def _to_format_2(contents: Contents) -> Contents:
    """Rename and regroup. No number changes."""
    old = contents.document
    used = dict(old["settings"])
    seed = used.pop("seed", None)
    chosen = {**old["config"], "time_context": old["config"].get("time_context") or None}  # 0 stood for no choice
    document = {
        "format": old["format"],
        "format_version": 2,
        "written_by": old["written_by"],
        "method": old["method"],
        "network": {_RENAMED.get(name, name): old["architecture"][name] for name in _NETWORK_FIELDS.split()},
        "preprocessing": [{"kind": "normalisation", "values": old["normalisation"]}],
        "footprints": old["footprints"],
        "chosen_settings": chosen,
        "used_settings": used,
        "seed": seed,
        "noise": old["noise"],
        "history": old["history"],
        "checkpoint": _checkpoint(old["checkpoint"], old["noise"]) if old["checkpoint"] else None,
    }
    return Contents(document, {_MOVED_ARRAYS.get(path, path): array for path, array in contents.arrays.items()})


def _checkpoint(old: dict[str, Any], noise: list[dict[str, Any]]) -> dict[str, Any]:
    mse, mae, steps = old["position"]["sums"]
    return {
        "identity": {
            "images": old["identity"]["data"],
            "intensities": [(channel["mean"], channel["std"]) for channel in noise],
            "seconds": old["identity"]["seconds"],
            "steps": old["identity"]["steps"],
            "seed": old["identity"]["seed"],
        },
        "position": {
            "earlier_steps": old["before"]["step"],
            "earlier_seconds": old["before"]["seconds"],
            "step": old["position"]["step"],
            "skipped": old["position"]["skipped"],
            "steps_since_check": steps,
            "mse_since_check": mse,
            "mae_since_check": mae,
        },
        "elapsed": old["position"]["elapsed"],
        "schedule": old["schedule"],
        "history": old["history"],
    }


def images_digest(shapes: Sequence[tuple[int, ...]], model: Model) -> str:
    """The hash by which a checkpoint of release 1 names its images. All else that went into it is in its model."""
    levels = [f"{noise.mean:.5g} {noise.std:.5g}" for noise in model.noise]
    chosen = vars(model.chosen) | {"time_context": model.chosen.time_context or 0}
    settings = ", ".join(f"{name}={chosen[name]!r}" for name in _SETTINGS.split())
    footprints = [footprint.tolist() for footprint in model.footprints]
    text = f"({list(shapes)}, {levels}, ({model.method!r}, Config({settings}), {footprints}))"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _description_in_release_1(network: Mapping[str, Any], normalisation: Normalisation) -> str:
    """What release 1 hashed with the weights, to name a model in its results. ``network`` is in format 2."""
    fields = ", ".join(f"{name}={network[_RENAMED.get(name, name)]!r}" for name in _NETWORK_FIELDS.split())
    return f"(Architecture({fields}), Normalisation(means={normalisation.means!r}, stds={normalisation.stds!r}))"


# Format 2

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


class OldNetwork(Record):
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
            descriptions.append(_description_in_release_1(dict(self), normalisation))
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


def _to_format_3(contents: Contents) -> Contents:
    """Wire the network, and keep the fingerprints that followed from its description."""
    document = dict(contents.document)
    network = OldNetwork.model_validate(document.pop("network"))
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


MIGRATIONS: dict[int, Callable[[Contents], Contents]] = {1: _to_format_2, 2: _to_format_3}
"""For each released format, what turns it into the next."""
