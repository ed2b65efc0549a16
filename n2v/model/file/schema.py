"""The document ``model.json`` in the current format: every field that a file may hold, with its bounds.

These classes are the format. They are apart from the classes that the program works with, so that changing those
cannot change a file. Once a format is released, a change here needs a new ``FORMAT_VERSION`` and a migration.
"""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

FORMAT_VERSION = 2


def _has_centre(side: int) -> int:
    if side > 0 and side % 2 == 0:
        raise ValueError("a window needs an odd side")
    return side


# The upper bounds are far above any real network. They keep a damaged file from building a huge graph.
KernelSide = Annotated[int, Field(ge=1, le=31), AfterValidator(_has_centre)]
BoxSide = Annotated[int, Field(ge=0, le=63), AfterValidator(_has_centre)]
Filters = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=8)]
Curve = Annotated[list[FiniteFloat], Field(min_length=1)]


class Record(BaseModel):
    """A part of the document. It can be filled from any object that has its fields."""

    model_config = ConfigDict(extra="forbid", frozen=True, from_attributes=True, defer_build=True)


class Network(Record):
    """The U-Net. ``Architecture`` says what the fields mean."""

    channels: Annotated[int, Field(ge=1, le=4096)]
    kernel: Annotated[tuple[KernelSide, ...], Field(min_length=2, max_length=3)]
    pools: Annotated[tuple[tuple[Literal[1, 2], ...], ...], Field(max_length=10)]
    down: tuple[Filters, ...]
    middle: Filters
    up: tuple[Filters, ...]
    joint: bool
    towers: Annotated[int, Field(ge=1, le=64)] = 1
    time_context: Annotated[int, Field(ge=0, le=8)]
    time_means: bool = False
    fewest_frames: Annotated[int, Field(ge=1)] = 1
    causal: bool = False
    pooling: Literal["max", "average", "blur"]
    merge: Literal["concat", "add"]
    top_skip: bool
    batch_norm: bool
    residual: bool
    separable: bool
    sensitivity: bool
    local_units: bool = False
    detail_gains: tuple[Annotated[FiniteFloat, Field(gt=0)], ...]
    restoration_boxes: tuple[BoxSide, ...]
    last_relu: bool
    reads_last_channel: bool

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if not len(self.pools) == len(self.down) == len(self.up):
            raise ValueError("its levels are not as many on the way down as on the way up")
        if any(len(pool) != len(self.kernel) for pool in self.pools):
            raise ValueError("its pools and its kernel have different axes")
        networks = 1 if self.joint else self.channels
        if len(self.detail_gains) not in (0, self.channels) or len(self.restoration_boxes) not in (0, networks):
            raise ValueError(f"its sizes do not fit {self.channels} channels")
        if self.time_means and (self.time_context or not self.local_units):
            raise ValueError("its means over time do not fit its other inputs")
        if self.local_units and self.detail_gains:
            raise ValueError("it has two kinds of units")
        return self


class Corrections(Record):
    """What is searched for and corrected before the preprocessing."""

    padding: bool = False
    hot_pixels: bool = False
    stripes: bool = False


class PreprocessingStep(Record):
    """One step before the network: its kind, and under each name one number per channel."""

    kind: str
    values: dict[str, tuple[float, ...]]


class Noise(Record):
    """The noise of one channel of the training images. ``n2v.noise.record.Noise`` says what the fields mean."""

    mean: FiniteFloat
    std: FiniteFloat
    low: FiniteFloat
    high: FiniteFloat
    footprint: list[PositiveInt]
    cross: bool = False
    sigma: FiniteFloat
    intensities: list[FiniteFloat]
    sigmas: list[FiniteFloat]
    correlation: dict[str, Curve]
    correlation_map: list[Curve]
    textured: bool
    ambiguous: bool = False
    smooth: bool = False
    repeated: FiniteFloat = 0.0

    @model_validator(mode="after")
    def _has_a_curve(self) -> Self:
        if len(self.intensities) != len(self.sigmas) or (self.sigma and not self.sigmas):
            raise ValueError("its noise levels do not fit their intensities")
        return self


class HistoryEntry(Record):
    """One check during training. Errors may be NaN, in a run that diverged."""

    step: NonNegativeInt
    seconds: FiniteFloat
    mse: float | None = None
    mae: float | None = None
    loss: float | None = None
    rate: float | None = None
    validation_mse: float | None = None
    validation_mae: float | None = None
    validation_loss: float | None = None
    skipped: NonNegativeInt = 0


class Spending(Record):
    """One private run."""

    noise_multiplier: Annotated[FiniteFloat, Field(gt=0)]
    sampling_rate: Annotated[float, Field(gt=0, le=1)]
    steps: NonNegativeInt
    is_discrete: bool


class Guarantee(Record):
    """The privacy of all runs together."""

    epsilon: Annotated[FiniteFloat, Field(ge=0)]
    delta: Annotated[float, Field(gt=0, lt=1)]
    unit: Literal["image", "file", "folder"]
    runs: Annotated[tuple[Spending, ...], Field(min_length=1)]


class RunIdentity(Record):
    """What a run was given."""

    images: str | None
    intensities: tuple[tuple[FiniteFloat, FiniteFloat], ...]
    seconds: FiniteFloat | None
    steps: PositiveInt | None
    seed: NonNegativeInt


class Position(Record):
    """How far a run has come."""

    earlier_steps: NonNegativeInt
    earlier_seconds: FiniteFloat
    step: NonNegativeInt
    skipped: NonNegativeInt
    steps_since_check: NonNegativeInt
    mse_since_check: float
    mae_since_check: float


class Schedule(Record):
    """The learning rate's course."""

    peak: FiniteFloat
    seconds: FiniteFloat | None
    steps: PositiveInt | None
    adaptive: bool
    fall: FiniteFloat
    end: FiniteFloat
    checked: FiniteFloat
    checked_step: NonNegativeInt
    best: float | None
    best_at: FiniteFloat


class Checkpoint(Record):
    """The state of a run. Its arrays are the zip's members ``checkpoint/OWNER/NAME.npy``."""

    identity: RunIdentity
    position: Position
    elapsed: FiniteFloat
    schedule: Schedule
    history: tuple[HistoryEntry, ...]
    finished: bool = False


class Document(Record):
    """The whole of ``model.json``. The weights are the zip's members ``weights/NAME.npy``."""

    format: Literal["n2v"] = "n2v"
    format_version: int = FORMAT_VERSION
    written_by: str
    method: Annotated[str, Field(pattern=r"^[a-z0-9_]{1,32}$")]
    network: Network
    corrections: Corrections = Field(default_factory=Corrections)
    picked_channels: tuple[bool, ...] = ()
    """For each channel of the training images, whether the network read it. Empty if it read all."""
    preprocessing: tuple[PreprocessingStep, ...]
    footprints: list[list[list[int]] | list[list[list[int]]]]
    """For each channel, an array of 0 and 1."""
    chosen_settings: dict[str, JsonValue]
    used_settings: dict[str, JsonValue]
    """By the names of ``n2v.Config``, which are public and so never change."""
    seed: NonNegativeInt | None
    noise: tuple[Noise, ...]
    history: tuple[HistoryEntry, ...]
    privacy: Guarantee | None = None
    checkpoint: Checkpoint | None = None

    @model_validator(mode="after")
    def _channels_agree(self) -> Self:
        channels = self.network.channels
        if len(self.footprints) != channels or len(self.noise) not in (0, channels):
            raise ValueError(f"its footprints or its noise do not fit {channels} channels")
        if self.picked_channels and sum(self.picked_channels) != channels:
            raise ValueError(f"its choice of channels does not fit {channels} channels")
        for step in self.preprocessing:
            if any(len(numbers) != channels for numbers in step.values.values()):
                raise ValueError(f"its {step.kind} does not fit {channels} channels")
        return self
