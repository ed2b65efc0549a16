"""Everything that travels between the server and a site.

Each request is complete in itself, so either side may be restarted between any two.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, TypeAdapter

from n2v.config import Config
from n2v.federated.tickets import MOST_SITES, Record
from n2v.footprint import is_auto, is_planar, is_wide, parse_footprint
from n2v.model.file.migrations import OldNetwork
from n2v.model.model import SIMULATED_NOISE, Model, Spending, promise_in_words
from n2v.privacy.accounting import Privacy, spending_for
from n2v.privacy.mechanism import as_weights
from n2v.recipe import Recipe, choose_declared

LONGEST_TEXT = 500  # characters
MOST_ROUNDS = 10_000
MOST_CHANNELS = 64  # their weights then still fit into a message
KEY_BYTES = 32
WEIGHT_TYPE = "<f4"
SERVER_CAN_READ = "the server can read each site's updates, which can reveal its images"

Key = Annotated[bytes, Field(min_length=KEY_BYTES, max_length=KEY_BYTES)]
FootprintName = Annotated[str, Field(pattern=r"^(auto|none|cross|\d\d?x\d\d?(x\d\d?)?)$")]
RoundNumber = Annotated[int, Field(ge=0, lt=MOST_ROUNDS)]


class Terms(Record):
    """The settings of a study, which each site sees and may refuse."""

    rounds: int = Field(ge=1, le=MOST_ROUNDS)
    least_sites: int = Field(ge=1, le=MOST_SITES)
    footprint: FootprintName
    privacy: Privacy | None

    def spending(self) -> Spending:
        """That of all rounds. Every unit is in each: the other sites cannot help to hide who was sampled."""
        assert self.privacy
        return spending_for(self.privacy, sampling_rate=1.0, steps=self.rounds, is_discrete=True)

    def in_words(self) -> str:
        """A sentence."""
        privacy = f"without differential privacy: {SERVER_CAN_READ}"
        if self.privacy:
            privacy = f"with {promise_in_words(self.privacy.epsilon, self.privacy.delta, self.privacy.unit)}"
        return f"The study has {self.rounds} round(s) of at least {self.least_sites} site(s), {privacy}."


class Images(Record):
    """What a site says about its images. In a private study, the footprint is the declared one."""

    kind: Literal["images"] = "images"
    rank: Literal[2, 3]
    channels: int = Field(ge=1, le=MOST_CHANNELS)
    footprint: FootprintName

    @property
    def form(self) -> str:
        """What must be the same at all sites, in words."""
        return f"{self.rank}D with {self.channels} channel(s)"

    def recipe(self, terms: Terms, weights: np.ndarray | None = None) -> Recipe:
        """That of the study's model for such images. If ``weights`` are release 2's, its model starts from them."""
        footprint = parse_footprint(self.footprint, self.rank)
        is_measured = is_auto(terms.footprint)
        recipe = choose_declared(self.channels, footprint, Config(), is_measured=is_measured)
        earlier = None if weights is None else _model_of_release_2(recipe.model, weights, is_measured=is_measured)
        return replace(recipe, model=earlier) if earlier else recipe


# From the server


class Greet(Record):
    """Answered with ``Images``."""

    kind: Literal["greet"] = "greet"
    terms: Terms


class Round(Record):
    """Answered with ``Update``, or in a private study with ``Ready``."""

    kind: Literal["round"] = "round"
    terms: Terms
    images: Images
    number: RoundNumber
    weights: bytes


class Collect(Record):
    """The keys of all sites that are ready. Answered with ``Masked``."""

    kind: Literal["collect"] = "collect"
    number: RoundNumber
    keys: list[Key] = Field(max_length=MOST_SITES)


class End(Record):
    """The study is over, at least for this site. Answered with ``Nothing``."""

    kind: Literal["end"] = "end"
    complaint: str = Field(default="", max_length=LONGEST_TEXT)


# From a site


class Update(Record):
    """How local training moved the weights, and how much that counts."""

    kind: Literal["change"] = "change"
    change: bytes
    weight: float = Field(ge=0, le=1e18)


class Ready(Record):
    """The noisy sum is made. The key is for this round's masks alone."""

    kind: Literal["ready"] = "ready"
    key: Key


class Masked(Record):
    """The noisy sum under masks that cancel only among all the sites."""

    kind: Literal["masked"] = "masked"
    values: bytes


class Refusal(Record):
    """The site leaves the study."""

    kind: Literal["refusal"] = "refusal"
    reason: str = Field(max_length=LONGEST_TEXT)


class Nothing(Record):
    """The site has nothing to give for this request."""

    kind: Literal["nothing"] = "nothing"


Request = Greet | Round | Collect | End
Answer = Images | Update | Ready | Masked | Refusal | Nothing
REQUESTS: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])
ANSWERS: TypeAdapter[Answer] = TypeAdapter(Annotated[Answer, Field(discriminator="kind")])


def as_bytes(vector: np.ndarray) -> bytes:
    """Weights, for a message."""
    return vector.astype(WEIGHT_TYPE).tobytes()


def as_array(content: bytes, size: int, dtype: str = WEIGHT_TYPE) -> np.ndarray | None:
    """The numbers in a message, or None if they are not so many."""
    return np.frombuffer(content, dtype) if len(content) == size * np.dtype(dtype).itemsize else None


def printable(text: str) -> str:
    """The other side's words, without anything that a terminal would obey."""
    return "".join(filter(str.isprintable, text))


def _model_of_release_2(today: Model, weights: np.ndarray, *, is_measured: bool) -> Model | None:
    """The model that release 2 had in place of ``today``, if these are its weights. Only their number tells.

    A study that it began goes on with that network, which is told no noise.
    """
    channels, rank = today.graph.channels, today.graph.rank
    footprint = today.footprints[0]
    has_simulated = is_measured and is_planar(footprint)
    box = max(3, min(footprint.shape[-2:]) - 2) if is_wide(footprint) and not has_simulated else 0
    graph = OldNetwork(
        channels=channels,
        joint=channels == 1,
        kernel=(3,) * rank,
        pools=((1, 2, 2)[-rank:],) * 2,
        down=((16, 16), (32, 32)),
        middle=(64,),
        up=((16, 16), (32, 32)) if rank == 2 else ((16,), (32,)),
        pooling="average",
        merge="add",
        separable=rank == 3,
        sensitivity=True,
        local_units=True,
        restoration_boxes=(box,) * channels,
    ).graph()
    if len(weights) != sum(math.prod(parameter.shape) for parameter in graph.parameters.values()):
        return None
    return replace(
        today,
        graph=graph,
        weights=as_weights(weights, graph),
        steering=None,
        used=replace(today.used, depth=graph.depth),
        recipe=(*today.recipe, SIMULATED_NOISE) if has_simulated else today.recipe,
    )
