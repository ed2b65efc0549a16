"""Between the classes that the program works with and the contents of a file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import JsonValue

from n2v import __version__
from n2v.config import Config, stated
from n2v.footprint import parse_footprint
from n2v.imaging.movies.context import TimeContext
from n2v.model.checkpoint import Checkpoint, Position, RunIdentity, ScheduleState
from n2v.model.file import schema
from n2v.model.file.graph_checks import check_graph
from n2v.model.graph import Graph, Op, Role, Step, Weights
from n2v.model.model import Choice, Guarantee, HistoryEntry, Model, Spending
from n2v.model.normalisation import Normalisation
from n2v.model.steering import Steering
from n2v.observing.flaws import Corrections
from n2v.observing.noise.record import Noise
from n2v.observing.noise.spectrum import Colour


class Contents(NamedTuple):
    """A file of any format, before its document is validated."""

    document: dict[str, Any]
    arrays: dict[str, np.ndarray]
    """By their path in the zip, without the suffix."""


class Stored(NamedTuple):
    """What a file stands for."""

    model: Model
    checkpoint: Checkpoint | None = None


def to_contents(stored: Stored) -> Contents:
    """What to write, in the current format."""
    model, checkpoint = stored
    document = schema.Document.model_validate(
        {
            "written_by": __version__,
            "method": model.method,
            "graph": model.graph.to_dict(),
            "steered_for": model.steering.colours if model.steering else (),
            "corrections": model.corrections,
            "picked_channels": model.picked_channels,
            "normalisation": model.normalisation,
            "footprints": [footprint.astype(int).tolist() for footprint in model.footprints],
            "chosen_settings": _settings(model.chosen),
            "used_settings": _settings(model.used),
            "recipe": model.recipe,
            "seed": model.seed,
            "noise": model.noise,
            "history": model.history,
            "privacy": model.guarantee,
            "former_fingerprints": model.former_fingerprints,
            "checkpoint": checkpoint,
        }
    )
    arrays = {f"weights/{name}": array for name, array in model.weights.items()}
    if model.steering:
        arrays |= {f"steering/{name}": array for name, array in model.steering.arrays.items()}
    if checkpoint is not None:
        for owner, owned in checkpoint.arrays.items():
            arrays |= {f"checkpoint/{owner}/{name}": array for name, array in owned.items()}
    return Contents(document.model_dump() | {"graph": document.graph.model_dump(exclude_defaults=True)}, arrays)


def from_contents(contents: Contents) -> Stored:
    """What contents in the current format stand for. Raises a ValueError if they are not valid."""
    document = schema.Document.model_validate(contents.document)
    graph = _graph(document.graph)
    weights = _under("weights/", contents.arrays)
    colours = tuple(map(_colour, document.steered_for))
    model = Model(
        graph=graph,
        weights={name: weights[name] for name in graph.parameters if name in weights},
        normalisation=Normalisation(**dict(document.normalisation)),
        footprints=tuple(parse_footprint(np.array(footprint), graph.rank) for footprint in document.footprints),
        method=document.method,
        steering=Steering(_under("steering/", contents.arrays), colours) if colours else None,
        corrections=Corrections(**dict(document.corrections)),
        picked_channels=document.picked_channels,
        chosen=_config(document.chosen_settings),
        used=_config(document.used_settings),
        recipe=tuple(Choice(**dict(choice)) for choice in document.recipe),
        seed=document.seed,
        noise=tuple(replace(Noise(**dict(noise)), colour=_colour(noise.colour)) for noise in document.noise),
        history=_history(document.history),
        guarantee=_guarantee(document.privacy) if document.privacy else None,
    ).formerly(document.former_fingerprints)
    model.check_weights()
    if document.checkpoint is None:
        return Stored(model)
    return Stored(model, _checkpoint(document.checkpoint, _under("checkpoint/", contents.arrays)))


# The folder for logs stays out of files, both ways: a shared model must not name it, or make n2v write somewhere.
_LOCAL_SETTING = "tensorboard"


def _settings(config: Config) -> dict[str, JsonValue]:
    settings = {name: value for name, value in stated(config).items() if name != _LOCAL_SETTING}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in settings.items()}


def _config(settings: dict[str, Any]) -> Config:
    return Config(**{name: value for name, value in settings.items() if name != _LOCAL_SETTING})


def _graph(stored: schema.Graph) -> Graph:
    fields = dict(stored)
    fields.update(context=TimeContext(**dict(stored.context)), steps=tuple(map(_step, stored.steps)))
    graph = Graph(**fields)
    check_graph(graph)
    return graph


def _step(stored: schema.Step) -> Step:
    op = Op.__members__.get(stored.op.upper())
    role = Role.__members__.get(stored.role.upper())
    if op is None or role is None:
        raise ValueError(f"its step {stored.name} is of an unknown kind: {stored.op!r} as {stored.role!r}")
    fields = dict(stored)
    fields.update(op=op, role=role, picks=range(*stored.picks))
    return Step(**fields)


def _colour(stored: schema.Colour) -> Colour:
    return Colour(**dict(stored))


def _history(entries: Iterable[schema.HistoryEntry]) -> tuple[HistoryEntry, ...]:
    return tuple(HistoryEntry(**dict(entry)) for entry in entries)


def _guarantee(stored: schema.Guarantee) -> Guarantee:
    runs = tuple(Spending(**dict(run)) for run in stored.runs)
    return Guarantee(epsilon=stored.epsilon, delta=stored.delta, unit=stored.unit, runs=runs)


def _checkpoint(state: schema.Checkpoint, arrays: Weights) -> Checkpoint:
    owners = {path.partition("/")[0] for path in arrays}
    return Checkpoint(
        identity=RunIdentity(**dict(state.identity)),
        position=Position(**dict(state.position)),
        elapsed=state.elapsed,
        schedule=ScheduleState(**dict(state.schedule)),
        history=_history(state.history),
        arrays={owner: _under(f"{owner}/", arrays) for owner in owners},
        finished=state.finished,
        recipe=state.recipe,
    )


def _under(prefix: str, arrays: Weights) -> Weights:
    return {path.removeprefix(prefix): array for path, array in arrays.items() if path.startswith(prefix)}
