"""``n2v federate``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from n2v.cli import options
from n2v.cli.console import check_new_files, say
from n2v.errors import require
from n2v.files import reserved

if TYPE_CHECKING:
    from n2v.model.model import Model

federate = Typer(help="Train one model at several sites, which keep their images.", no_args_is_help=True)

Folder = Annotated[Path, Argument(metavar="DIR", help="The study's folder, on the server.", show_default=False)]


def _require_extra() -> None:
    require("n2v.federated.link", "A study among several sites", "n2v[federated]")


@federate.command()
def init(
    folder: Folder,
    address: Annotated[str, Option(metavar="HOST:PORT", help="Where the sites will reach the server.")],
    sites: Annotated[str, Option(help="A name for each site: a,b,c.")],
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    privacy_unit: options.PrivacyUnit = None,
) -> None:
    """Write the server's keys, and a ticket for each site."""
    _require_extra()
    from n2v.federated.messages import SERVER_CAN_READ
    from n2v.federated.tickets import Address, create_study

    privacy = options.to_privacy(epsilon, delta, privacy_unit)
    names = [name.strip() for name in sites.split(",") if name.strip()]
    for ticket in create_study(folder, Address.parse(address), names, privacy):
        say(f"Wrote {ticket}")
    say("Give each site its own ticket, in private: whoever holds it can take part.")
    if privacy is None:
        say(f"The tickets state no epsilon. Unless serve is given --epsilon, {SERVER_CAN_READ}.")


@federate.command()
def serve(
    folder: Folder,
    output: Annotated[Path, Option("--output", "-o", help="The .n2v file to write.")],
    rounds: Annotated[int | None, Option(help="By default 20, or 16 with privacy.")] = None,
    epsilon: options.Epsilon = None,
    footprint: Annotated[
        str | None, Option(help="As for train. By default each site measures its own; with privacy, none.")
    ] = None,
    min_sites: Annotated[int | None, Option(help="How many sites a round needs. By default two thirds.")] = None,
    wait: Annotated[str, Option(help="How long to wait for enough sites, and for a slow one.")] = "10min",
    listen: Annotated[
        str | None, Option(metavar="HOST[:PORT]", help="Where to listen, if not at the address that init was given.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run the study. After an interruption, the same command goes on with it."""
    _require_extra()
    from n2v.federated import server
    from n2v.model.file.archive import write_model
    from n2v.quantities import seconds

    def keep(model: "Model") -> None:
        write_model(output, model)
        say(f"Wrote {output}" + (f", private with {model.guarantee.in_words()}" if model.guarantee else ""))

    own_files = [path for path in folder.glob("*") if path.suffix in (".json", ".pem", ".ticket")]
    check_new_files([output], own_files, overwrite=overwrite)
    wishes = server.Wishes(rounds=rounds, epsilon=epsilon, footprint=footprint, least_sites=min_sites, listen=listen)
    with reserved(output):
        server.serve(folder, wishes, seconds(wait), keep, say)


@federate.command()
def join(
    ticket: Annotated[Path, Argument(help="This site's ticket.", show_default=False)],
    inputs: options.Inputs,
    axes: options.Axes = None,
    series: options.Series = None,
    recursive: options.Recursive = False,
    only_channels: options.OnlyChannels = None,
    device: options.Device = None,
    privacy_unit: Annotated[
        str | None, Option(help="Confirm the study's privacy unit, where it is in doubt for these images.")
    ] = None,
) -> None:
    """Take part with local images, until the study ends. They stay on this computer."""
    _require_extra()
    from n2v.federated import site
    from n2v.io.sources import as_images
    from n2v.observing.observation import Observation
    from n2v.privacy.accounting import as_unit
    from n2v.recipe.request import Request

    observations = [Observation(image) for image in as_images(inputs, axes, series, recursive=recursive)]
    local = Request(observations=observations, only_channels=only_channels, device=device)
    site.join(ticket, local, say, None if privacy_unit is None else as_unit(privacy_unit))
    say("The study has ended.")
