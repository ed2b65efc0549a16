"""``n2v train``."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import n2v
from n2v.cli import options
from n2v.cli.console import Status, say
from n2v.cli.outputs import check_log_folder, image_files, mask_files, model_files
from n2v.cli.watch import preview_for, watching
from n2v.files import check_output, reserved


def train(
    inputs: options.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="The .n2v file to write.")],
    axes: options.Axes = None,
    series: options.Series = None,
    recursive: options.Recursive = False,
    model: Annotated[Path | None, Option(help="Train this model further.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted run.")] = False,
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
    mask: options.Mask = None,
    region: options.Region = None,
    only_channels: options.OnlyChannels = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    privacy_unit: options.PrivacyUnit = None,
) -> None:
    """Train a model. Ctrl-C keeps it as it is, and --resume goes on from there."""
    from n2v.api.batch.outputs import check_distinct
    from n2v.io.folders import real_path

    config = options.to_config(settings, time_context, causal, tensorboard)
    privacy = options.to_privacy(epsilon, delta, privacy_unit)
    check_output(output, overwrite=True)
    checkpoint = output.with_name(output.name + ".checkpoint")
    images = image_files([*inputs, *(validation or [])], recursive=recursive) + mask_files(mask, region)
    in_place = model is not None and real_path(model) == real_path(output)  # with --overwrite, that is meant
    check_distinct([output, checkpoint], images if in_place else [*images, *model_files(model)])
    check_log_folder(config.tensorboard, images)
    is_finished = resume and not overwrite and output.exists() and not checkpoint.exists()
    if resume and not (is_finished or checkpoint.exists()):
        say(f"There is no {checkpoint}, so training starts from the beginning.")
    elif checkpoint.exists() and not (resume or overwrite):
        raise n2v.FileError(
            f"{checkpoint}: an interrupted run exists. Pass --resume to go on, or --overwrite to start anew"
        )
    check_output(output, overwrite=overwrite or resume)

    with reserved(output), watching() as watch:
        trained = n2v.train(
            inputs,
            axes=axes,
            series=series,
            recursive=recursive,
            mask=mask,
            region=region,
            only_channels=options.to_channels(only_channels),
            validation=validation,
            model=n2v.load(model) if model else None,
            privacy=privacy,
            time=time,
            steps=steps,
            seed=seed,
            method=method,
            footprint=footprint,
            device=device,
            config=config,
            checkpoint=output if is_finished else checkpoint,  # a finished model is only compared with this run
            resume=resume,
            progress=watch,
            preview=preview_for(config),
        )
        if is_finished:
            say(f"{output} is finished, so there is nothing to resume. To train it further, use --model")
            return
        trained.save(output)
    say(f"Wrote {output}")
    if not watch.is_finished:
        say("Training was interrupted. The model is usable; add --resume to the same command to finish it.")
        raise Exit(Status.INTERRUPTED)
    checkpoint.unlink(missing_ok=True)
