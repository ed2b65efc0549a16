"""``n2v predict``."""

from typing import Annotated

from typer import Exit, Option

import n2v
from n2v.cli import options
from n2v.cli.outputs import batch_inputs, check_new_files, mask_files, model_files, say_result_or_stop, sum_up
from n2v.cli.summary import summarising
from n2v.cli.termination import termination

Resume = Annotated[bool, Option("--resume", help="Skip the files and Zarr blocks that this model has finished.")]


def predict(
    model: options.ModelPath,
    inputs: options.Inputs,
    output: options.Output,
    axes: options.Axes = None,
    series: options.Series = None,
    recursive: options.Recursive = False,
    summary: options.Summary = None,
    resume: Resume = False,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    memory: options.Memory = None,
    tta: options.Tta = False,
    dtype: options.Dtype = None,
    scheduler: options.Scheduler = None,
    mask: options.Mask = None,
    only_channels: options.OnlyChannels = None,
) -> None:
    """Denoise images with a trained model."""
    from n2v.api.batch.outputs import check_distinct
    from n2v.api.batch.plan import plan_batch
    from n2v.results import is_summary

    denoiser = n2v.load(model)
    plan = plan_batch(
        batch_inputs(inputs), output, axes=axes, series=series, dtype=dtype, recursive=recursive, masks=mask_files(mask)
    )
    outputs = [task.output for task in plan.tasks]
    check_distinct([*outputs, summary] if summary else outputs, model_files(model))
    if summary:
        is_of_earlier_run = resume and is_summary(summary)
        check_new_files([summary], plan.protected, overwrite=overwrite or is_of_earlier_run)

    with summarising(summary, plan.records()) as note:

        def hear(result: n2v.FileResult) -> None:
            note(result)
            say_result_or_stop(result)

        results = denoiser.predict_files(
            batch_inputs(inputs),
            output,
            axes=axes,
            series=series,
            recursive=recursive,
            mask=mask,
            only_channels=options.to_channels(only_channels),
            overwrite=overwrite,
            resume=resume,
            check=summary is not None,
            dtype=dtype,
            memory=memory or None,
            tta=tta,
            device=device,
            scheduler=scheduler,
            on_result=hear,
            cancel=termination,
        )
    raise Exit(sum_up(results))
