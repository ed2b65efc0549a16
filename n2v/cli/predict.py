"""``n2v predict``."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import n2v
from n2v.cli import options
from n2v.cli.outputs import batch_inputs, say_result_or_stop, sum_up

Resume = Annotated[bool, Option("--resume", help="Skip the files and Zarr blocks that this model has finished.")]


def predict(
    model: options.ModelPath,
    inputs: options.Inputs,
    output: options.Output,
    axes: options.Axes = None,
    series: options.Series = None,
    resume: Resume = False,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    memory: options.Memory = None,
    tta: options.Tta = False,
    dtype: options.Dtype = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Denoise images with a trained model."""
    from n2v.batch.outputs import check_distinct
    from n2v.batch.plan import plan_batch

    denoiser = n2v.load(model)
    could_replace_model = Path(output).resolve() in (model.resolve(), model.resolve().parent)
    if could_replace_model:
        plan = plan_batch(batch_inputs(inputs), output, axes=axes, series=series, dtype=dtype)
        check_distinct([task.output for task in plan.tasks], [model])
    results = denoiser.predict_files(
        batch_inputs(inputs),
        output,
        axes=axes,
        series=series,
        overwrite=overwrite,
        resume=resume,
        check=False,
        dtype=dtype,
        memory=memory or None,
        tta=tta,
        device=device,
        scheduler=scheduler,
        on_result=say_result_or_stop,
    )
    raise Exit(sum_up(results))
