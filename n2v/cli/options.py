"""The options that several commands share."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from n2v.errors import InputError

if TYPE_CHECKING:
    from n2v.config import Config
    from n2v.privacy.accounting import Privacy

# The panels of --help
TRAINING = "Training"
PREDICTION = "Prediction"
PRIVACY = "Privacy"

_FLAG_OF = {"out": "output", "privacy": "epsilon", "unit": "privacy-unit"}  # where Python has another name
_SETTINGS_WITH_FLAGS = ("time_context", "causal", "tensorboard")
_WORDS = {"true": True, "false": False, "null": None, "none": None}  # in the value of a --set


def _to_channels(text: str | None) -> list[int | str] | None:
    """The numbers and names in ``--only-channels``."""
    if text is None:
        return None
    entries = [entry.strip() for entry in text.split(",") if entry.strip()]
    return [int(entry) if entry.isdecimal() else entry for entry in entries]


Inputs = Annotated[list[Path], Argument(metavar="INPUT...", help="Image files or folders.", show_default=False)]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A .n2v file, or a model of n2v 0.3.x.", show_default=False)]
Output = Annotated[
    str,
    Option("--output", "-o", help="A file (.tif, .ome.tif, .ome.zarr, .png) for one input; a folder for several."),
]
Axes = Annotated[
    str | None,
    Option(
        help="Letters from STCZYX, such as ZYX. By default, what the file says. "
        "With one more letter than its files have, a folder is one image."
    ),
]
Series = Annotated[str | None, Option(help="Which image of a file that holds several: a number from 0, or 'all'.")]
Recursive = Annotated[bool, Option("--recursive", help="Also search subfolders. The results mirror the tree.")]
Mask = Annotated[
    Path | None, Option(help="An image that is 0 where nothing was measured. Those pixels are left as they are.")
]
Pair = Annotated[
    list[Path] | None,
    Option(help="A second exposure of the same field, with noise of its own. A folder is paired by name."),
]
OnlyChannels = Annotated[
    str | None,
    Option(
        callback=_to_channels,
        help="Denoise only these channels, by number from 0 or by name: 0,2. The rest pass through.",
    ),
]
Summary = Annotated[Path | None, Option(help="Write a CSV table with one row for each image to this file.")]
Device = Annotated[str | None, Option(help="auto, cpu, gpu, cuda, cuda:N, cuda:all or metal.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace outputs that exist.")]
Json = Annotated[bool, Option("--json", help="Print the findings as JSON.")]
Report = Annotated[Path | None, Option(help="Write a self-contained HTML report to this file.")]

Time = Annotated[
    str | None,
    Option(
        help="How long to train: 90s, 5min, 1h30, or 0 for not at all. By default 5 to 60 s.", rich_help_panel=TRAINING
    ),
]
Steps = Annotated[int | None, Option(help="Train for this many steps instead.", rich_help_panel=TRAINING)]
Seed = Annotated[int | None, Option(help="With --steps, makes the result repeatable.", rich_help_panel=TRAINING)]
Method = Annotated[str, Option(help="The method, such as auto, n2v or n2v2.", rich_help_panel=TRAINING)]
Footprint = Annotated[
    str,
    Option(
        help="Pixels hidden around each blind spot: auto, none, cross, 1x5 (Y by X), 3x5x5.", rich_help_panel=TRAINING
    ),
]
Region = Annotated[
    Path | None, Option(help="An image that is 0 where the model is not to learn.", rich_help_panel=TRAINING)
]
Targets = Annotated[
    list[Path] | None,
    Option(help="Brighter or clean images of the same fields. A folder is paired by name.", rich_help_panel=TRAINING),
]
TimeContext = Annotated[
    int | None,
    Option(
        help="For movies: 0 takes each frame by itself, and 1 to 8 so many on each side. By default, hundreds.",
        rich_help_panel=TRAINING,
    ),
]
Causal = Annotated[
    bool, Option("--causal", help="For movies: use no later frame, so no event starts early.", rich_help_panel=TRAINING)
]
Validation = Annotated[
    list[Path] | None, Option(help="A separate file or folder to validate on.", rich_help_panel=TRAINING)
]
TensorBoard = Annotated[Path | None, Option(help="Write TensorBoard logs to this folder.", rich_help_panel=TRAINING)]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any setting of n2v.Config, such as depth=3.", rich_help_panel=TRAINING),
]

Memory = Annotated[str | None, Option(help="Working memory for tiles, such as 1GB.", rich_help_panel=PREDICTION)]
Smooth = Annotated[
    bool,
    Option(
        "--smooth",
        help="For pictures only: less noise, but faint things shrink.",
        rich_help_panel=PREDICTION,
    ),
]
Tta = Annotated[
    bool, Option("--tta", help="Average over flips: slightly better, much slower.", rich_help_panel=PREDICTION)
]
Dtype = Annotated[
    str | None,
    Option(help="float32 by default; 'same' rounds and clips to the input's type.", rich_help_panel=PREDICTION),
]
Scheduler = Annotated[
    str | None, Option(help="The address of a dask.distributed scheduler, or 'local'.", rich_help_panel=PREDICTION)
]

Epsilon = Annotated[
    float | None, Option(help="Train with differential privacy: 1 is strong, and 10 weak.", rich_help_panel=PRIVACY)
]
Delta = Annotated[
    float | None, Option(help="The chance that the guarantee fails. By default 1e-5.", rich_help_panel=PRIVACY)
]
PrivacyUnit = Annotated[
    str | None,
    Option(
        help="What the guarantee hides: image, file or folder. By default image, unless that is in doubt.",
        rich_help_panel=PRIVACY,
    ),
]


def as_flag(option: str, value: object) -> str:
    """An option of the Python calls as it is typed after a command: ``--axes ZYX`` or ``--set hot_pixels=false``."""
    from n2v.config import Config

    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    is_setting = option in vars(Config())
    if is_setting and (option not in _SETTINGS_WITH_FLAGS or value is False):
        return f"--set {option}" if value is None else f"--set {option}={text.lower()}"
    flag = "--" + _FLAG_OF.get(option, option).replace("_", "-")
    return flag if value is None or value is True else f"{flag} {text}"


def to_privacy(epsilon: float | None, delta: float | None, unit: str | None) -> "Privacy | None":
    """What the three options ask for."""
    from n2v.privacy.accounting import Privacy

    given: dict[str, Any] = {name: value for name, value in (("delta", delta), ("unit", unit)) if value is not None}
    if epsilon is None and given:
        raise InputError("--delta and --privacy-unit need --epsilon, without which training is not private")
    return None if epsilon is None else Privacy(epsilon=epsilon, **given)


def to_config(settings: list[str] | None, time_context: int | None, causal: bool, tensorboard: Path | None) -> "Config":
    """The settings of every ``--set``, and those that have a flag of their own."""
    from n2v.config import Config

    values: dict[str, Any] = {"time_context": time_context, "causal": causal or None, "tensorboard": tensorboard}
    for setting in settings or ():
        name, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, got {setting!r}")
        name = name.strip().replace("-", "_")
        values[name] = _parse_value(name, text.strip())
    return Config(**values)


def _parse_value(name: str, text: str) -> object:
    """Sizes such as 8x64x64, a folder's name, or one plain value."""
    if name == "patch":
        return [_parse_plain(size) for size in re.split(r"[xX\N{MULTIPLICATION SIGN},]", text.strip("()[]"))]
    return text if name == "tensorboard" else _parse_plain(text)


def _parse_plain(text: str) -> object:
    """A number, true or false, or else the text itself."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _WORDS.get(text.lower(), text)
