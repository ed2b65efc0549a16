"""``n2v inspect``, ``n2v check`` and ``n2v measure``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import n2v
from n2v.cli import options
from n2v.cli.console import check_new_files, image_files, mask_files, model_files, say, say_result, sum_up, summarising

if TYPE_CHECKING:
    from n2v.api.batch import FileBatch

_LABELS_HELP = "An image with a whole number for each object, and 0 for the background."


def inspect(
    inputs: options.Inputs,
    axes: options.Axes = None,
    series: options.Series = None,
    recursive: options.Recursive = False,
    as_json: options.Json = False,
    report: options.Report = None,
    summary: options.Summary = None,
    overwrite: options.Overwrite = False,
    mask: options.Mask = None,
    pair: options.Pair = None,
) -> None:
    """Say what files hold and what their noise is like, without training."""
    from n2v.api.batch import FileBatch, with_inspection
    from n2v.io.sources import series_index

    if not _is_one_image(inputs, axes, series, recursive=recursive):
        if report:
            raise n2v.InputError("--report shows one image. Name one file, or use --summary for a table of all")
        batch = FileBatch.to_examine(inputs, None, axes=axes, series=series, recursive=recursive, pair=pair, mask=mask)
        check_new_files([summary], batch.inputs.protected, overwrite=overwrite)
        _go_through(batch, None, summary, as_json=as_json)
        raise Exit(sum_up(batch.records))

    index = series_index(series)
    check_new_files([report, summary], image_files([*inputs, *(pair or [])]) + mask_files(mask), overwrite=overwrite)
    record = n2v.FileResult(input=inputs[0], series=index)
    with summarising(summary, [record]) as note:
        found = n2v.inspect(inputs[0], axes=axes, series=index, mask=mask, pair=_only(pair))
        note(with_inspection(record, found))
    if report:
        found.save_report(report)
        say(f"Wrote {report}")
    print(json.dumps(found.to_dict(), indent=2) if as_json else found)


def check(
    noisy: Annotated[Path, Argument(help="An image file, or a folder.", show_default=False)],
    denoised: Annotated[Path, Argument(help="Its result, or the folder of the results.", show_default=False)],
    axes: options.Axes = None,
    series: options.Series = None,
    recursive: options.Recursive = False,
    model: Annotated[
        Path | None, Option(help="The model that made the result. Its response to test signals is measured.")
    ] = None,
    as_json: options.Json = False,
    report: options.Report = None,
    summary: options.Summary = None,
    overwrite: options.Overwrite = False,
    mask: options.Mask = None,
    pair: options.Pair = None,
    labels: Annotated[Path | None, Option(help=f"{_LABELS_HELP} The report plots their means.")] = None,
) -> None:
    """Judge denoised images: good, doubtful or bad, and why. With --pair, also give the true gain."""
    given = dict(locals())
    from n2v.api.batch import FileBatch, examine
    from n2v.api.job import Options, options_for
    from n2v.io.folders import is_one_image
    from n2v.io.sources import series_index

    job_options = options_for(Options, given)
    if labels and not report:
        raise n2v.InputError("--labels are plotted in a --report. For a table of their means, use n2v measure")
    if not (_is_one_image([noisy], axes, series, recursive=recursive) and is_one_image(denoised, axes)):
        if labels:
            raise n2v.InputError("--labels belong to one image. Name one file and its result")
        batch = FileBatch.to_examine(
            [noisy], denoised, axes=axes, series=series, recursive=recursive, pair=pair, **job_options
        )
        read = [*batch.inputs.protected, *(record.output for record in batch.records), *model_files(model)]
        check_new_files([report, summary], read, overwrite=overwrite)
        denoiser = n2v.load(model) if model else None
        _go_through(batch, denoiser, summary, as_json=as_json)
        if report and batch.worst and batch.worst.check:
            batch.worst.check.save_report(report, model=denoiser, results=batch.records)
            say(f"Wrote {report}")
        raise Exit(sum_up(batch.records))

    read = [*image_files([noisy, denoised, *(pair or [])]), *model_files(model), *mask_files(mask, labels)]
    check_new_files([report, summary], read, overwrite=overwrite)
    record = n2v.FileResult(input=noisy, series=series_index(series), output=denoised)
    denoiser = n2v.load(model) if model else None
    with summarising(summary, [record]) as note:
        job = n2v.Job(noisy, denoised, axes=axes, series=record.series, pair=_only(pair), **job_options)
        record, _, _, found = examine(job, record, denoiser)
        note(record)
    assert found is not None
    response = None
    try:
        response = job.response(denoiser) if denoiser else None
    except n2v.InputError as error:
        say(f"The model's response was not measured: {error}")
    if report:
        found.save_report(report, model=denoiser, response=response, labels=labels)
        say(f"Wrote {report}")
    if as_json:
        print(json.dumps(found.to_dict() | ({"response": response.to_dict()} if response else {}), indent=2))
    else:
        print(f"{found}\n{response}" if response else found)


def measure(
    noisy: Annotated[Path, Argument(help="An image file.", show_default=False)],
    denoised: Annotated[Path, Argument(help="Its result.", show_default=False)],
    labels: Annotated[Path, Option(help=_LABELS_HELP, show_default=False)],
    output: Annotated[Path, Option("--output", "-o", help="The CSV table to write.", show_default=False)],
    axes: options.Axes = None,
    series: Annotated[int | None, Option(help="Which image of a file that holds several: a number from 0.")] = None,
    report: options.Report = None,
    overwrite: options.Overwrite = False,
    mask: options.Mask = None,
) -> None:
    """List each labelled object's raw and denoised mean, with the raw one's error."""
    from n2v.api.checking import measuring
    from n2v.io.open_files import keeping_files_open
    from n2v.trust.measuring import write_table

    if output.suffix.lower() != ".csv":
        raise n2v.InputError(f"{output}: the table is written as CSV. End the name in .csv")
    read = [*image_files([noisy, denoised]), *mask_files(mask, labels)]
    check_new_files([output, report], read, overwrite=overwrite)
    with keeping_files_open():
        rows = measuring(noisy, denoised, labels, axes=axes, series=series, mask=mask)
        write_table(output, rows)
    say(f"Wrote {output}")
    if report:
        n2v.check(rows.observation, denoised).save_report(report, labels=labels)
        say(f"Wrote {report}")


def _only(pair: list[Path] | None) -> Path | None:
    if pair and len(pair) > 1:
        raise n2v.InputError(f"--pair names {len(pair)} images for one")
    return pair[0] if pair else None


def _is_one_image(paths: list[Path], axes: str | None, series: str | None, *, recursive: bool) -> bool:
    from n2v.io.folders import find_files
    from n2v.io.sources import is_all

    return len(paths) == 1 and not is_all(series) and find_files(paths[0], axes=axes, recursive=recursive) == paths


def _go_through(batch: "FileBatch", model: "n2v.Denoiser | None", summary: Path | None, *, as_json: bool) -> None:
    """Print what is found in each image."""
    entries = []
    with summarising(summary, batch.records) as note:
        for record, _, inspection, verdict in batch.examine(model):
            note(record)
            found = verdict or inspection
            entries.append(_identity(record) | (found.to_dict() if found else {}))
            if found is None:
                say_result(record)
            elif not as_json:
                print(f"{record.output}: {found}" if verdict else found, flush=True)
    if as_json:
        print(json.dumps(entries, indent=2))


def _identity(record: "n2v.FileResult") -> dict[str, Any]:
    """The fields that say which image of a batch an entry is about."""
    entry = {"input": str(record.input), "error": None if record.error is None else str(record.error)}
    return entry if record.output is None else entry | {"output": str(record.output)}
