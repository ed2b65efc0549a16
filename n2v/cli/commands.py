"""The commands. Each imports what it needs when it runs, which keeps --help instant."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Exit, Option

import n2v
from n2v.cli import options as o
from n2v.cli import say
from n2v.files import check_output

app = typer.Typer(
    help="Denoise microscopy images by learning from the noisy images alone. Try: n2v demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"n2v {n2v.__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _train(images: Any, rescue: Path | None, **options: Any) -> "n2v.Denoiser":
    try:
        return n2v.train(images, **options)
    except n2v.TrainingError as error:
        if rescue is not None and isinstance(error.model, n2v.Denoiser):
            error.model.save(rescue)
            say(f"Saved the last good weights as {rescue}")
        raise


@app.command()
def denoise(
    inputs: o.Inputs,
    output: o.Output,
    axes: o.Axes = None,
    series: o.Series = None,
    save_model: Annotated[Path | None, Option(help="Keep the model in this .n2v file.")] = None,
    report: o.Report = None,
    device: o.Device = None,
    overwrite: o.Overwrite = False,
    time: o.Time = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    method: o.Method = "auto",
    footprint: o.Footprint = "auto",
    time_context: o.TimeContext = 0,
    validation: o.Validation = None,
    tensorboard: o.TensorBoard = None,
    settings: o.Settings = None,
    memory: o.Memory = None,
    tta: o.Tta = False,
    dtype: o.Dtype = None,
) -> None:
    """Train on the images, denoise them, and judge the result. Ctrl-C ends the training early."""
    from n2v.blindspot.patches import scan
    from n2v.cli.batch import Batch
    from n2v.images.sources import as_images
    from n2v.images.stack import Stack
    from n2v.quantities import byte_count

    config = o.to_config(settings, time_context, tensorboard)
    budget = memory and byte_count(memory)
    batch = Batch(inputs, output, axes, series, dtype)
    batch.check_outputs([save_model, report], validation or (), overwrite=overwrite)
    if len(batch.files) > 1:
        batch.keep(lambda item: scan([Stack(item.image)]))
    if not batch.items:
        raise Exit(batch.status())
    model = _train(
        [item.image for item in batch.items], save_model, time=time, steps=steps, seed=seed, method=method,
        footprint=footprint, device=device, config=config,
        validation=validation and as_images(validation, axes, series),
    )  # fmt: skip
    if save_model:
        model.save(save_model)
        say(f"Wrote {save_model}")
    checks: list[tuple[Path, n2v.Check]] = []
    batch.predict(
        model, lambda item, result: checks.append((item.output, n2v.check(item.image, result))),
        memory=budget, tta=tta, device=device,
    )  # fmt: skip
    if report and checks:  # of several results, the one that most needs a look
        min(checks, key=lambda entry: ("bad", "doubtful", "good").index(entry[1].verdict))[1].save_report(
            report, model=model
        )
        say(f"Wrote {report}")
    for path, found in checks:
        say(f"Verdict{f' on {path}' if batch.several else ''}: {found.verdict}. {_sentence(found.reasons)}")
    raise Exit(batch.status())


def _sentence(reasons: list[str]) -> str:
    text = "; ".join(reasons)
    return f"{text[:1].upper()}{text[1:]}."


@app.command()
def train(
    inputs: o.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="The .n2v file to write.")],
    axes: o.Axes = None,
    series: o.Series = None,
    model: Annotated[Path | None, Option(help="Train this model further.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted run.")] = False,
    device: o.Device = None,
    overwrite: o.Overwrite = False,
    time: o.Time = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    method: o.Method = "auto",
    footprint: o.Footprint = "auto",
    time_context: o.TimeContext = 0,
    validation: o.Validation = None,
    tensorboard: o.TensorBoard = None,
    settings: o.Settings = None,
) -> None:
    """Train a model. Ctrl-C keeps it as it is, and --resume goes on from there."""
    from n2v.cli.batch import check_distinct
    from n2v.images.sources import find_files

    config = o.to_config(settings, time_context, tensorboard)
    checkpoint = output.with_name(output.name + ".checkpoint")
    check_distinct([output], [file for path in (*inputs, *(validation or ())) for file in find_files(path)])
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
    trained = _train(
        inputs, None, axes=axes, series=series, time=time, steps=steps, seed=seed, method=method, footprint=footprint,
        device=device, config=config, validation=validation, model=n2v.load(model) if model else None,
        checkpoint=checkpoint, resume=resume,
    )  # fmt: skip
    trained.save(output)
    say(f"Wrote {output}")
    if trained._interrupted:
        say("Training was interrupted. The model is usable; add --resume to the same command to finish it.")
        raise Exit(130)
    checkpoint.unlink(missing_ok=True)


@app.command()
def predict(
    model: o.ModelPath,
    inputs: o.Inputs,
    output: o.Output,
    axes: o.Axes = None,
    series: o.Series = None,
    resume: Annotated[
        bool, Option("--resume", help="Skip the files and Zarr blocks that this model has finished.")
    ] = False,
    device: o.Device = None,
    overwrite: o.Overwrite = False,
    memory: o.Memory = None,
    tta: o.Tta = False,
    dtype: o.Dtype = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Denoise images with a trained model."""
    from n2v.cli.batch import Batch
    from n2v.prediction.suitability import fitting_stack
    from n2v.quantities import byte_count

    budget = memory and byte_count(memory)
    denoiser = n2v.load(model)
    batch = Batch(inputs, output, axes, series, dtype)
    batch.keep(lambda item: fitting_stack(denoiser._model, item.image))
    skipped = batch.skip_finished(denoiser, tta=tta, overwrite=overwrite) if resume else 0
    if skipped:
        say(f"Skipping {skipped} finished image(s).")
    batch.check_outputs([], [model], overwrite=overwrite)
    batch.predict(denoiser, memory=budget, tta=tta, device=device, scheduler=scheduler, resume=resume)
    raise Exit(batch.status(skipped))


def _show(found: Any, as_json: bool, report: Path | None, **options: Any) -> None:
    if report:
        found.save_report(report, **options)
        say(f"Wrote {report}")
    print(json.dumps(found.to_dict(), indent=2) if as_json else found)


def _check_report(report: Path | None, inputs: list[Path], overwrite: bool) -> None:
    if report:
        from n2v.cli.batch import check_distinct

        check_distinct([report], inputs)
        check_output(report, overwrite=overwrite)


@app.command()
def inspect(
    image: Annotated[Path, Argument(metavar="INPUT", show_default=False)],
    axes: o.Axes = None,
    series: o.OneSeries = None,
    as_json: o.Json = False,
    report: o.Report = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Say what a file holds and what its noise is like, without training."""
    _check_report(report, [image], overwrite)
    _show(n2v.inspect(image, axes=axes, series=series), as_json, report)


@app.command()
def check(
    noisy: Annotated[Path, Argument(show_default=False)],
    denoised: Annotated[Path, Argument(show_default=False)],
    axes: o.Axes = None,
    series: o.OneSeries = None,
    model: Annotated[Path | None, Option(help="The model that made the result, for the report.")] = None,
    as_json: o.Json = False,
    report: o.Report = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Judge a denoised image: good, doubtful or bad, and why."""
    _check_report(report, [noisy, denoised, *([model] if model else [])], overwrite)
    _show(
        n2v.check(noisy, denoised, axes=axes, series=series), as_json, report, model=n2v.load(model) if model else None
    )


@app.command()
def export(
    model: o.ModelPath,
    output: Annotated[Path, Option("--output", "-o", help="NAME.onnx, NAME.bioimageio.zip, or NAME.n2v.")],
    overwrite: o.Overwrite = False,
) -> None:
    """Export a model as ONNX or BioImage.IO, or convert one of 0.3.x to .n2v."""
    from n2v.cli.batch import check_distinct

    check_distinct([output], [model])
    check_output(output, overwrite=overwrite)
    if output.suffix.lower() == ".n2v":
        n2v.load(model).save(output)
        say(f"Wrote {output}")
    else:
        n2v.load(model).export(output)
        say(f"Wrote {output}, which was run and predicts what n2v does")


@app.command()
def doctor() -> None:
    """Print versions, the device in use and why, and a self-test, to paste into a bug report."""
    from n2v.cli.doctor import diagnose

    raise Exit(diagnose())


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write to.")] = Path("n2v-demo"),
    time: o.Time = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    device: o.Device = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Denoise a generated sample, and write a before/after picture."""
    from n2v.cli.demo import run_demo

    run_demo(
        output, overwrite, time="20s" if time is None and steps is None else time, steps=steps, seed=seed, device=device
    )
