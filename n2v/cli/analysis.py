"""``n2v inspect`` and ``n2v check``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import n2v
from n2v.cli import options
from n2v.cli.console import say
from n2v.cli.outputs import check_new_files, image_files, mask_files, model_files, say_result, sum_up, worst_of
from n2v.cli.summary import summarising

if TYPE_CHECKING:
    from n2v.api.batch.survey import Finding, Survey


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
) -> None:
    """Say what files hold and what their noise is like, without training."""
    from n2v.api.batch.survey import plan_survey, with_inspection
    from n2v.io.sources import series_index

    if not _is_one_image(inputs, axes, series, recursive=recursive):
        if report:
            raise n2v.InputError("--report shows one image. Name one file, or use --summary for a table of all")
        survey = plan_survey(inputs, None, axes=axes, series=series, recursive=recursive, mask=mask)
        check_new_files([summary], survey.protected, overwrite=overwrite)
        raise Exit(sum_up(_go_through(survey, summary, as_json=as_json)))

    index = series_index(series)
    check_new_files([report, summary], image_files(inputs) + mask_files(mask), overwrite=overwrite)
    record = n2v.FileResult(input=inputs[0], series=index)
    with summarising(summary, [record]) as note:
        found = n2v.inspect(inputs[0], axes=axes, series=index, mask=mask)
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
) -> None:
    """Judge denoised images: good, doubtful or bad, and why."""
    from dataclasses import replace

    from n2v.api.batch.survey import plan_survey, with_inspection
    from n2v.io.folders import is_one_image
    from n2v.io.sources import series_index

    if not (_is_one_image([noisy], axes, series, recursive=recursive) and is_one_image(denoised, axes)):
        survey = plan_survey([noisy], denoised, axes=axes, series=series, recursive=recursive, mask=mask)
        check_new_files([report, summary], [*survey.protected, *model_files(model)], overwrite=overwrite)
        denoiser = n2v.load(model) if model else None
        results = _go_through(survey, summary, as_json=as_json)
        if report and (worst := worst_of(results)):
            found = n2v.check(worst.input, worst.output, axes=axes, series=worst.series, mask=mask, model=denoiser)
            found.save_report(report, model=denoiser, results=results)
            say(f"Wrote {report}")
        raise Exit(sum_up(results))

    index = series_index(series)
    inputs = [*image_files([noisy, denoised]), *model_files(model), *mask_files(mask)]
    check_new_files([report, summary], inputs, overwrite=overwrite)
    record = n2v.FileResult(input=noisy, series=index, output=denoised)
    denoiser = n2v.load(model) if model else None
    with summarising(summary, [record]) as note:
        found = n2v.check(noisy, denoised, axes=axes, series=index, mask=mask, model=denoiser)
        if summary:
            record = with_inspection(record, n2v.inspect(noisy, axes=axes, series=index, mask=mask))
        note(replace(record, verdict=found.verdict, reasons=found.reasons))
    if report:
        found.save_report(report, model=denoiser)
        say(f"Wrote {report}")
    response = None
    try:
        response = denoiser and denoiser.response(noisy, axes=axes, series=index, mask=mask)
    except n2v.InputError as error:
        say(f"The model's response was not measured: {error}")
    if as_json:
        print(json.dumps(found.to_dict() | ({"response": response.to_dict()} if response else {}), indent=2))
    else:
        print(f"{found}\n{response}" if response else found)


def _is_one_image(paths: list[Path], axes: str | None, series: str | None, *, recursive: bool) -> bool:
    from n2v.io.folders import find_files
    from n2v.io.sources import is_all

    return len(paths) == 1 and not is_all(series) and find_files(paths[0], axes=axes, recursive=recursive) == paths


def _go_through(survey: "Survey", summary: Path | None, *, as_json: bool) -> "list[n2v.FileResult]":
    """Print what is found in each image."""
    findings = []
    with summarising(summary, survey.records) as note:
        for finding in survey.findings():
            note(finding.result)
            findings.append(finding)
            if finding.details is None:
                say_result(finding.result)
            elif not as_json:
                print(_in_words(finding), flush=True)
    if as_json:
        print(json.dumps([_as_dict(finding) for finding in findings], indent=2))
    return [finding.result for finding in findings]


def _in_words(finding: "Finding") -> str:
    output = finding.result.output
    return str(finding.details) if output is None else f"{output}: {finding.details}"


def _as_dict(finding: "Finding") -> dict[str, Any]:
    """The fields that one image gets, after those that say which image it is."""
    result = finding.result
    entry = {"input": str(result.input), "error": None if result.error is None else str(result.error)}
    if result.output is not None:
        entry["output"] = str(result.output)
    return entry if finding.details is None else entry | finding.details.to_dict()
