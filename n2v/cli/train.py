"""``n2v train``."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import n2v
from n2v.cli import options
from n2v.cli.console import Status, say
from n2v.cli.outputs import image_files
from n2v.files import check_output


def train(
    inputs: options.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="The .n2v file to write.")],
    axes: options.Axes = None,
    series: options.Series = None,
    model: Annotated[Path | None, Option(help="Train this model further.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted run.")] = False,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    time: options.Time = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    method: options.Method = "auto",
    footprint: options.Footprint = "auto",
    time_context: options.TimeContext = 0,
    validation: options.Validation = None,
    tensorboard: options.TensorBoard = None,
    settings: options.Settings = None,
) -> None:
    """Train a model. Ctrl-C keeps it as it is, and --resume goes on from there."""
    from n2v.batch.outputs import check_distinct
    from n2v.progress import listening

    config = options.to_config(settings, time_context, tensorboard)
    checkpoint = output.with_name(output.name + ".checkpoint")
    check_distinct([output], image_files([*inputs, *(validation or [])]))
    if resume and not checkpoint.exists():
        if output.exists() and not overwrite:
            say(f"{output} is finished, so there is nothing to resume. To train it further, use --model")
            return
        say(f"There is no {checkpoint}, so training starts from the beginning.")
    elif checkpoint.exists() and not (resume or overwrite):
        raise n2v.FileError(
            f"{checkpoint}: an interrupted run exists. Pass --resume to go on, or --overwrite to start anew"
        )
    check_output(output, overwrite=overwrite or resume)

    fraction_done = 0.0
    with listening(True) as bar:

        def follow(event: n2v.Progress) -> None:
            nonlocal fraction_done
            fraction_done = max(fraction_done, event.fraction)
            bar(event)

        trained = n2v.train(
            inputs,
            axes=axes,
            series=series,
            validation=validation,
            model=n2v.load(model) if model else None,
            time=time,
            steps=steps,
            seed=seed,
            method=method,
            footprint=footprint,
            device=device,
            config=config,
            checkpoint=checkpoint,
            resume=resume,
            progress=follow,
            preview=None if config.tensorboard else _no_preview,
        )
    trained.save(output)
    say(f"Wrote {output}")
    if fraction_done < 1:
        say("Training was interrupted. The model is usable; add --resume to the same command to finish it.")
        raise Exit(Status.INTERRUPTED)
    checkpoint.unlink(missing_ok=True)


def _no_preview() -> None:
    """Previews cost time, and a terminal cannot show them."""
