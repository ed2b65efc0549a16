"""``n2v denoise``."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import n2v
from n2v.cli import options
from n2v.cli.console import say
from n2v.cli.outputs import (
    batch_inputs,
    check_log_folder,
    check_new_files,
    image_files,
    mask_files,
    reserving,
    say_result,
    sum_up,
    worst_of,
)
from n2v.cli.summary import summarising
from n2v.cli.termination import termination
from n2v.cli.watch import preview_for, watching

if TYPE_CHECKING:
    from n2v.api.batch.plan import Plan


def denoise(
    inputs: options.Inputs,
    output: options.Output,
    axes: options.Axes = None,
    series: options.Series = None,
    recursive: options.Recursive = False,
    save_model: Annotated[Path | None, Option(help="Keep the model in this .n2v file.")] = None,
    report: options.Report = None,
    summary: options.Summary = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    time: options.Time = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    method: options.Method = "auto",
    footprint: options.Footprint = "auto",
    time_context: options.TimeContext = None,
    causal: options.Causal = False,
    validation: options.Validation = None,
    tensorboard: options.TensorBoard = None,
    settings: options.Settings = None,
    memory: options.Memory = None,
    tta: options.Tta = False,
    dtype: options.Dtype = None,
    mask: options.Mask = None,
    region: options.Region = None,
    only_channels: options.OnlyChannels = None,
) -> None:
    """Train on the images, denoise them, and judge the result. Ctrl-C ends the training early."""
    from n2v.api.batch.plan import plan_batch
    from n2v.io.sources import as_images
    from n2v.quantities import byte_count
    from n2v.recipe.request import Budget

    config = options.to_config(settings, time_context, causal, tensorboard)
    Budget.parse(time, steps)  # a mistake here must not leave a summary
    channels = options.to_channels(only_channels)
    budget = byte_count(memory) if memory else None
    plan = plan_batch(
        batch_inputs(inputs), output, axes=axes, series=series, dtype=dtype, recursive=recursive, masks=mask_files(mask)
    )
    further_inputs = [*image_files(validation or [], recursive=recursive), *mask_files(region)]
    check_log_folder(config.tensorboard, [*plan.protected, *further_inputs])
    _check_before_training(plan, [save_model, report, summary], further_inputs, overwrite=overwrite)
    said_to_fail = {(result.input, result.series) for result in plan.refused}

    # One result stands for the batch, so that a second run is refused now, and not after its training.
    first_result = [task.output for task in plan.tasks[:1]]
    with reserving([*first_result, save_model, report]), summarising(summary, plan.records()) as note:
        if not plan.tasks:
            raise Exit(sum_up(plan.refused))
        with _keeping_last_good_weights(save_model), watching() as watch:
            model = n2v.train(
                [task.image for task in plan.tasks],
                validation=as_images(validation, axes, series, recursive=recursive) if validation else None,
                mask=mask,
                region=region,
                only_channels=channels,
                time=time,
                steps=steps,
                seed=seed,
                method=method,
                footprint=footprint,
                device=device,
                config=config,
                progress=watch,
                preview=preview_for(config),
            )
        if save_model:
            model.save(save_model)
            say(f"Wrote {save_model}")
        termination.release()

        def hear(result: n2v.FileResult) -> None:
            note(result)
            if result.error is None or (result.input, result.series) not in said_to_fail:
                say_result(result)

        results = model.predict_files(
            batch_inputs(inputs),
            output,
            axes=axes,
            series=series,
            recursive=recursive,
            mask=mask,
            only_channels=channels,
            overwrite=overwrite,
            dtype=dtype,
            memory=budget,
            tta=tta,
            device=device,
            on_result=hear,
            cancel=termination,
        )
    judged = [result for result in results if result.verdict is not None]
    is_batch = len(results) > 1 or plan.files != inputs
    worst = worst_of(judged)
    if report and worst:
        found = n2v.check(worst.input, worst.output, axes=axes, series=worst.series, mask=mask)
        found.save_report(report, model=model, results=results if is_batch else ())
        say(f"Wrote {report}")
    for result in judged:
        _say_verdict(result, with_name=is_batch)
    if worst and model.history:
        with suppress(n2v.InputError):  # too small for test signals
            response = model.response(
                worst.input, axes=axes, series=worst.series, mask=mask, only_channels=channels, device=device
            )
            say(f"Test signals in {worst.input}:\n{response}" if is_batch else str(response))
    raise Exit(sum_up(results))


def _check_before_training(
    plan: "Plan", side_outputs: list[Path | None], further_inputs: list[Path], *, overwrite: bool
) -> None:
    """Find now whatever would waste the training. Bad images leave the plan, and a bad output raises."""
    from n2v.imaging.stack import check_pixels
    from n2v.io.writing import output_dtype
    from n2v.observing.corrected_stack import CorrectedStack

    outputs = [task.output for task in plan.tasks]
    check_new_files([*outputs, *side_outputs], [*plan.protected, *further_inputs], overwrite=overwrite)
    plan.check_outputs(overwrite=overwrite)
    plan.require(
        lambda task: CorrectedStack(task.image).check_result_type(output_dtype(plan.dtype, task.image, task.output))
    )
    if (
        len(plan.files) > 1 or len(plan.tasks) > 1
    ):  # training reads the pixels too, but would stop at the first damaged file
        plan.require(lambda task: check_pixels([CorrectedStack(task.image)]))
    for result in plan.refused:
        say_result(result)


@contextmanager
def _keeping_last_good_weights(path: Path | None) -> Iterator[None]:
    try:
        yield
    except n2v.TrainingError as error:
        if path and isinstance(error.model, n2v.Denoiser):
            error.model.save(path)
            say(f"Saved the last good weights as {path}")
        raise


def _say_verdict(result: "n2v.FileResult", *, with_name: bool) -> None:
    subject = f"Verdict on {result.output}" if with_name else "Verdict"
    reasons = "; ".join(result.reasons)
    say(f"{subject}: {result.verdict}. {reasons[:1].upper()}{reasons[1:]}.")
