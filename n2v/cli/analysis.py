"""``n2v inspect`` and ``n2v check``."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import n2v
from n2v.cli import options
from n2v.cli.console import say
from n2v.cli.outputs import check_new_files


def inspect(
    image: Annotated[Path, Argument(metavar="INPUT", show_default=False)],
    axes: options.Axes = None,
    series: options.OneSeries = None,
    as_json: options.Json = False,
    report: options.Report = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Say what a file holds and what its noise is like, without training."""
    check_new_files([report], [image], overwrite=overwrite)
    found = n2v.inspect(image, axes=axes, series=series)
    if report:
        found.save_report(report)
        say(f"Wrote {report}")
    _print(found, as_json=as_json)


def check(
    noisy: Annotated[Path, Argument(show_default=False)],
    denoised: Annotated[Path, Argument(show_default=False)],
    axes: options.Axes = None,
    series: options.OneSeries = None,
    model: Annotated[Path | None, Option(help="The model that made the result, for the report.")] = None,
    as_json: options.Json = False,
    report: options.Report = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Judge a denoised image: good, doubtful or bad, and why."""
    check_new_files([report], [noisy, denoised, model], overwrite=overwrite)
    found = n2v.check(noisy, denoised, axes=axes, series=series)
    denoiser = n2v.load(model) if model else None
    if report:
        found.save_report(report, model=denoiser)
        say(f"Wrote {report}")
    _print(found, as_json=as_json)


def _print(found: "n2v.Inspection | n2v.Check", *, as_json: bool) -> None:
    print(json.dumps(found.to_dict(), indent=2) if as_json else found)
