"""The choices that also follow from the budget and the hardware: the network's size, and the course of its training.

As in ``situation``, each decision returns a value and its reason. The numbers were chosen by trial on the cases of
benchmarks/quality.py and benchmarks/situations.py.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, TypeAdapter

from n2v.config import Replacement
from n2v.footprint import is_wide
from n2v.model.file.migrations import with_own_channels
from n2v.model.graph import Graph, Op, Weights
from n2v.model.model import Partners
from n2v.model.objective import Objective, Profile, Twins
from n2v.model.restoration import FINEST_BOX, with_restoration
from n2v.model.steering import Steering
from n2v.model.unet import is_for_lines
from n2v.quantities import round_up
from n2v.recipe.methods import fitted_patch
from n2v.recipe.request import ASKED, Budget
from n2v.recipe.situation import Situation, Table, in_words
from n2v.recipe.starting import started

USUAL = "it is the method's default"


class Hardware(NamedTuple):
    """What a run is sized for."""

    kind: Profile = "cpu"
    devices: int = 1


CPU: Hardware = Hardware()

# The budget

# Fixed numbers and not measurements, so that a choice is repeatable. Those for GPUs are estimates.
PIXEL_RATE: dict[Profile, float] = {"cpu": 1e6, "metal": 4e6, "cuda": 2e7}  # a second, for the smallest network
BATCH_PIXELS: dict[Profile, int] = {"cpu": 2**14, "metal": 2**16, "cuda": 2**17}  # enough to keep the device busy

# Default seconds: those for a usual image, and the least and the most for any data.
FROM_RANDOM_WEIGHTS = (60, 20, 150)  # as long as anybody likes to wait
FROM_STARTING_WEIGHTS = (15, 8, 60)  # four times as long gains about a tenth of a decibel
USUAL_PIXELS = 512**2
GROWTH_WITH_PIXELS = 0.2  # exponents: 32 times the pixels, or 10 times the U-Nets, get twice the time
GROWTH_WITH_UNETS = 0.3

# The starting weights learn most of what images can teach in a few passes. Four times as many gain about 0.05 dB.
PASSES = 5
FEWEST_STEPS = 80
# A run of few steps tunes only the way up through the two fine levels. It gains nearly as much, in 0.6 of the time.
FEW_STEPS = 160
LAST_LAYERS = 7

MOST_TOWERS = 6  # joint channels each start with a U-Net of their own, as long as a step stays affordable


class Effort(NamedTuple):
    """How long a run is, and what shares it."""

    budget: Budget
    towers: int
    """How many U-Nets stand side by side within a network."""
    work: float
    """About how many pixels each U-Net is shown."""


def choose_effort(situation: Situation, hardware: Hardware, table: Table) -> Effort:
    """The budget, and what it comes to on this hardware."""
    towers = table.add("U-Nets side by side", _towers(situation))
    unets = towers if situation.joint else situation.channels
    budget = table.add("budget", _budget(situation, unets), Budget.in_words)
    in_steps = (budget.steps or math.inf) * BATCH_PIXELS[hardware.kind]
    in_time = math.inf if budget.seconds is None else budget.seconds * PIXEL_RATE[hardware.kind] / unets
    return Effort(budget, towers, min(in_steps, in_time))


def _towers(situation: Situation) -> tuple[int, str]:
    if not (situation.from_starting_weights and situation.joint and situation.channels > 1):
        return 1, ""
    if situation.channels > MOST_TOWERS:
        return 1, "one for each channel would make a step too slow"
    return situation.channels, "each channel starts with one of its own"


def _budget(situation: Situation, unets: int) -> tuple[Budget, str]:
    """The default is the same on any device, so that a faster one never learns less."""
    if situation.budget != Budget():
        return situation.budget, ASKED
    is_tuning = _only_tunes(situation)
    if is_tuning and all(map(is_wide, situation.footprints)):
        return Budget(seconds=0), "under a wide footprint it would not better the starting weights"
    usual, least, most = FROM_STARTING_WEIGHTS if situation.from_starting_weights else FROM_RANDOM_WEIGHTS
    seconds = float(np.clip(usual * (situation.pixels / USUAL_PIXELS) ** GROWTH_WITH_PIXELS, least, most))
    seconds = min(most, round(seconds) * unets**GROWTH_WITH_UNETS)
    steps = max(FEWEST_STEPS, PASSES * situation.pixels // BATCH_PIXELS["cpu"]) if is_tuning else None
    return Budget(seconds, steps), "that suits so many pixels and channels. It ends sooner if it stops improving"


def _only_tunes(situation: Situation) -> bool:
    """Whether blind spots only adapt the starting weights, in a network that has no new input or filter to learn."""
    chosen = situation.chosen
    is_larger = chosen.width or chosen.kernel or (situation.joint and situation.channels > 1)
    has_more_to_learn = is_larger or situation.context or situation.partners or situation.start
    return situation.from_starting_weights and not has_more_to_learn


# The network


class Beginning(NamedTuple):
    """The network as a run begins."""

    graph: Graph
    weights: Weights
    steering: Steering | None = None


def choose_network(situation: Situation, effort: Effort, table: Table) -> Beginning:
    """From the starting weights it is told the noise. From random ones, it needs back what a wide footprint hides."""
    if situation.start:
        start = situation.start.told(situation.colours)
        begun = Beginning(with_own_channels(start.graph), start.weights, start.steering)
    else:
        seen = np.minimum(situation.shape, situation.chosen.patch or situation.shape).tolist()
        graph = replace(
            situation.method.unet(situation.settings, situation.chosen.width or situation.method.width, seen),
            channels=situation.channels,
            joint=situation.joint or situation.channels == 1,
            towers=effort.towers,
            context=situation.context,
        ).graph()
        begun = Beginning(graph, graph.initial_weights(np.random.default_rng(situation.seed or 0)))
        if situation.from_starting_weights:
            begun = Beginning(graph, *started(graph, begun.weights, situation.colours))
    if not (situation.method.is_published or situation.from_starting_weights):
        boxes = table.add("restored detail", _restoration(situation), lambda boxes: in_words(tuple(map(bool, boxes))))
        return begun._replace(graph=with_restoration(begun.graph, boxes))
    return begun if situation.follows_noise else begun._replace(steering=None)


def _restoration(situation: Situation) -> tuple[list[int], str]:
    """For each channel, the size of the detail that is put back: what fits inside its footprint's rim."""
    hides = list(map(is_wide, situation.footprints))
    if situation.partners or not any(hides):
        return [0] * situation.channels, ""
    boxes = [max(FINEST_BOX, min(footprint.shape[-2:]) - 2) for footprint in situation.footprints]
    return [box * hidden for box, hidden in zip(boxes, hides, strict=True)], "a wide footprint hides small spots"


# The course

PATCH_2D = (64, 64)  # as in the papers
PATCH_OF_A_LINE = (1, 512)  # several wide peaks
PATCH_3D_ON_CPU = (8, 32, 32)  # small, because a CPU learns more from many small steps than from a few large ones
PATCH_3D_ON_GPU = (16, 64, 64)

MIN_BATCH = 4  # fewer patches give too noisy a gradient,
LARGE_PATCH = 2**16  # unless each has more than this many pixels
MIN_BATCH_OF_LARGE_PATCHES = 2
MAX_BATCH = 64

# Under a footprint there are fewer blind spots, so that most pixels stay visible.
SHORT_FOOTPRINT = 3  # pixels
HIDDEN_UNDER_SHORT = 0.3  # the share of pixels that is hidden, if no footprints overlapped
HIDDEN_UNDER_LARGE = 0.45
OVERLAP_EXPONENT = 0.95  # large footprints overlap more, so their number falls a little more slowly than they grow

MIN_NOISE_FOR_BFLOAT16 = 0.05  # its 8 bits must be enough to tell the signal from the noise
FURTHER_RATE = 0.5  # of the usual rate, for a model that is trained already

# From random weights, decay keeps the network from learning the noise by heart, so it grows with the passes.
BASE_DECAY = 0.1
BASE_PASSES = 100
DECAY_GROWTH = 0.6
MAX_DECAY = 1.0
# Under a wide footprint the network would otherwise learn to recognise the holes, which prediction does not have.
MIN_DECAY_UNDER_WIDE_FOOTPRINT = 0.7


# From the starting weights
TUNING_RATE = 2e-3  # half or 1.5 times as much changes a result by under 0.05 dB
TUNING_RATE_OF_MOVIES = 5e-4  # the other loses 0.35 dB where a movie rests
TUNING_DECAY = 1.0  # towards them

_Size = Annotated[int, Field(ge=1, le=2**13)]  # above what ``Config`` allows, since a batch is rounded up


@dataclass(frozen=True, kw_only=True)
class Course:
    """How a model is trained. A checkpoint stores it, so the bounds are for what a damaged one may hold."""

    budget: Budget
    may_end_early: bool
    work: float
    """About how many pixels each U-Net will be shown."""
    patch: tuple[_Size, ...]
    batch_size: _Size
    augment: bool
    mask_fractions: tuple[float, ...]
    replacement: Replacement
    radius: Annotated[int, Field(ge=1, le=15)]
    noise_levels: tuple[float, ...]
    through_time: tuple[int, ...]
    """These five are for ``Masking``, which says what they mean."""
    objective: Objective
    peak_rate: float
    corrects_mean: bool
    last_layers: _Size | None = None
    """If only so many convolutions of each network learn, counted from its output."""
    partners: Partners | None = None
    """With these, nothing is masked."""

    @property
    def copies(self) -> int:
        """How often each patch comes in a batch."""
        return 2 if self.objective.twins else 1

    def to_json(self) -> dict[str, Any]:
        """For a checkpoint."""
        return dict(json.loads(json.dumps(asdict(self))))

    @staticmethod
    def from_json(stored: dict[str, Any], graph: Graph) -> Course:
        """Raises a ValueError unless it is a course for this network."""
        course = TypeAdapter(Course).validate_python(stored)
        if len(course.patch) != graph.rank or len(course.mask_fractions) != graph.channels:
            raise ValueError("its recipe does not fit its network")
        return course


def choose_course(situation: Situation, effort: Effort, graph: Graph, hardware: Hardware, table: Table) -> Course:
    """Where there is no training, the table gets only what still applies."""
    settings = situation.settings
    corrects_mean = table.add("corrected mean", _corrects_mean(situation, graph))
    if effort.budget.seconds == 0:
        table = Table()
    patch = table.add("patch", _patch(situation, graph, hardware), _patch_in_words)
    fractions = table.add("share of blind spots", _mask_fractions(situation))
    twins = table.add("twin masks", _twins(situation, fractions), lambda own: in_words(own.channels if own else False))
    unit = (2 if twins else 1) * hardware.devices  # a patch's copies share a device
    is_published = situation.method.is_published
    power = 2 if settings.loss == "mse" else 1
    return Course(
        budget=effort.budget,
        may_end_early=situation.budget == Budget(),
        work=effort.work,
        patch=patch,
        batch_size=table.add("batch size", _batch_size(situation, patch, hardware, unit)),
        augment=settings.augment,
        mask_fractions=fractions,
        replacement=settings.replacement,
        radius=settings.radius,
        noise_levels=situation.noise_levels if settings.loss == "mse" and not is_published else (),
        through_time=situation.repeating,
        peak_rate=table.add("learning rate", _peak_rate(situation)),
        objective=Objective(
            loss=settings.loss,
            emphasis=tuple(level**-power for level in situation.noise_levels),  # each channel against its own noise
            twins=twins,
            optimizer="adam" if is_published else "muon",
            anchored=situation.from_starting_weights,
            weight_decay=table.add("weight decay", _weight_decay(situation, effort.work)),
            mixed_precision=table.add("bfloat16", _mixed_precision(situation, hardware)),
        ),
        last_layers=table.add("layers that learn", _last_layers(situation, effort.budget), "the last {}".format),
        corrects_mean=corrects_mean,
        partners=situation.partners,
    )


def _patch_in_words(patch: Sequence[int]) -> str:
    return " x ".join(map(str, patch))


def _corrects_mean(situation: Situation, graph: Graph) -> tuple[bool, str]:
    if not situation.method.is_published:
        return False, ""  # prediction gives each object its light back
    if situation.settings.loss != "mse":
        return False, "the absolute error keeps the median instead"
    if graph.estimates[0].op is Op.RELU:
        return False, "the network's output cannot be negative"
    return True, "short training leaves a small offset"


def _patch(situation: Situation, graph: Graph, hardware: Hardware) -> tuple[tuple[int, ...], str]:
    usual: tuple[int, ...] = PATCH_OF_A_LINE if is_for_lines(graph) else PATCH_2D
    if graph.rank == 3:
        usual = PATCH_3D_ON_CPU if hardware.kind == "cpu" else PATCH_3D_ON_GPU
    two_at_the_bottom = 2 * np.array(graph.multiple)
    wanted = situation.chosen.patch or tuple(np.maximum(usual, two_at_the_bottom).tolist())
    patch = fitted_patch(wanted, situation.shape, graph)
    if patch != wanted:
        return patch, "it must fit the images and the network"
    return patch, ASKED if situation.chosen.patch else "that suits the network and the device"


def _batch_size(situation: Situation, patch: Sequence[int], hardware: Hardware, unit: int) -> tuple[int, str]:
    """Over all devices, and a multiple of ``unit``."""
    if asked := situation.chosen.batch_size:
        return round_up(asked, unit), "twin masks and devices share it evenly" if asked % unit else ASKED
    pixels = math.prod(patch)
    pairs = BATCH_PIXELS[hardware.kind] // pixels // 2
    least = MIN_BATCH if pixels <= LARGE_PATCH else MIN_BATCH_OF_LARGE_PATCHES
    return int(np.clip(2 * pairs, least, MAX_BATCH)) * hardware.devices, "so many patches keep the device busy"


def _mask_fractions(situation: Situation) -> tuple[tuple[float, ...], str]:
    usual = situation.settings.mask_fraction
    spans = [int(footprint.sum()) for footprint in situation.footprints]
    most = [HIDDEN_UNDER_SHORT / s if s <= SHORT_FOOTPRINT else HIDDEN_UNDER_LARGE / s**OVERLAP_EXPONENT for s in spans]
    fractions = tuple(situation.chosen.mask_fraction or min(usual, own) for own in most)
    if situation.partners:
        return fractions, ""
    if min(fractions) < usual:
        return fractions, "most pixels must stay visible under the footprint"
    return fractions, ASKED if situation.chosen.mask_fraction else USUAL


def _twins(situation: Situation, fractions: tuple[float, ...]) -> tuple[Twins | None, str]:
    footprints = situation.footprints
    if situation.method.is_published or situation.partners:
        return None, ""
    if (situation.settings.loss, situation.settings.replacement) != ("mse", "gaussian"):
        return None, "they need the squared error and a smooth replacement"
    channels = tuple(not is_wide(own) for own in footprints)
    if not any(channels):
        return None, "they do not work under a wide footprint"
    twins = Twins(channels=channels, fractions=fractions, spans=tuple(int(own.sum()) for own in footprints))
    return twins, "they teach the network how far to trust a pixel's own value"


def _peak_rate(situation: Situation) -> tuple[float, str]:
    rate = situation.settings.learning_rate
    if situation.chosen.learning_rate:
        return rate, ASKED
    if situation.from_starting_weights:
        rate = TUNING_RATE_OF_MOVIES if situation.context.means else TUNING_RATE
        return rate, "the starting weights need only small changes"
    if situation.start:
        return FURTHER_RATE * rate, "the model is trained already"
    return rate, USUAL


def _last_layers(situation: Situation, budget: Budget) -> tuple[int | None, str]:
    if situation.budget == Budget() and budget.steps and budget.steps <= FEW_STEPS:
        return LAST_LAYERS, "in so few steps the others would only take time"
    return None, ""


def _weight_decay(situation: Situation, work: float) -> tuple[float, str]:
    if situation.method.is_published:
        return 0.0, ""
    if situation.from_starting_weights:
        return TUNING_DECAY, "it holds the weights near their start"
    passes = work / situation.pixels
    has_holes = is_wide(max(situation.footprints, key=np.sum)) and not situation.partners
    least = MIN_DECAY_UNDER_WIDE_FOOTPRINT if has_holes else BASE_DECAY
    decay = float(np.clip(BASE_DECAY * (passes / BASE_PASSES) ** DECAY_GROWTH, least, MAX_DECAY))
    return decay, "the network would learn the noise, or the holes of a wide footprint, by heart"


def _mixed_precision(situation: Situation, hardware: Hardware) -> tuple[bool, str]:
    asked = situation.chosen.mixed_precision
    is_enough = min(situation.noise_levels) > MIN_NOISE_FOR_BFLOAT16
    if asked is not None:
        return asked, ASKED if hardware.kind == "cuda" else ""
    reason = f"its 8 bits are {'enough' if is_enough else 'too few'} to tell the signal from this noise"
    return is_enough, reason if hardware.kind == "cuda" else ""
