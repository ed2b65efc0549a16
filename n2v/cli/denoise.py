"""The commands that make or use a model: ``denoise``, ``train``, ``predict``, ``demo`` and ``export``."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import n2v
from n2v.cli import options
from n2v.cli.console import (
    ExitStatus,
    batch_inputs,
    check_log_folder,
    check_new_files,
    image_files,
    mask_files,
    model_files,
    reserving,
    say,
    say_result,
    say_verdicts,
    sigterm,
    sum_up,
    summarising,
    watching,
)
from n2v.errors import OutputExistsError
from n2v.files import check_output, reserved, write_bytes

if TYPE_CHECKING:
    from n2v.api.batch import FileBatch, Outcome

Resume = Annotated[bool, Option("--resume", help="Skip the files and Zarr blocks that this model has finished.")]

DEMO_TIME = "20s"  # a choice: short enough to wait for, and enough for the sample


def denoise(
    inputs: options.Inputs,
    output: options.Output,
    axes: options.Axes = None,
    series: options.Series = None,
    recursive: options.Recursive = False,
    pair: options.Pair = None,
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
    smooth: options.Smooth = False,
    tta: options.Tta = False,
    dtype: options.Dtype = None,
    mask: options.Mask = None,
    region: options.Region = None,
    only_channels: options.OnlyChannels = None,
) -> None:
    """Train on the images, denoise them, and judge the result. Ctrl-C ends the training early."""
    given = dict(locals())
    from n2v.api.batch import FileBatch
    from n2v.recipe.request import Budget

    training = _training_options(given)
    del training["mask"], training["pair"]  # each job has its own
    Budget.parse(time, steps)  # a mistake here must not leave a summary
    batch = FileBatch.to_denoise(
        batch_inputs(inputs), output, axes=axes, series=series, recursive=recursive, pair=pair, **_job_options(given)
    )

    # Find now whatever would waste the training. Bad images leave the batch, and a bad output raises.
    read = [*batch.inputs.protected, *image_files(validation or [], recursive=recursive), *mask_files(region)]
    check_log_folder(training["config"].tensorboard, read)
    check_new_files([*batch.outputs, save_model, report, summary], read, overwrite=overwrite)
    batch.check_outputs(overwrite=overwrite)
    batch.check_pixels()
    for result in batch.take_refused():
        say_result(result)

    # One result stands for the batch, so that a second run is refused now, and not after its training.
    with reserving([*batch.outputs[:1], save_model, report]), summarising(summary, batch.records) as note:
        if not batch.jobs:
            raise Exit(sum_up(batch.records))
        with _keeping_last_good_weights(save_model), watching() as watch:
            model = n2v.train(batch.jobs, progress=watch, **training)
        if save_model:
            model.save(save_model)
            say(f"Wrote {save_model}")
        sigterm.release()

        def on_result(result: n2v.FileResult) -> None:
            note(result)
            say_result(result)

        batch.predict(model, overwrite=overwrite, on_result=on_result, cancel=sigterm)
    _judge(batch, model, report)
    raise Exit(sum_up(batch.records))


def _job_options(given: dict[str, Any]) -> dict[str, Any]:
    """The keywords of ``n2v.Job`` among a command's arguments."""
    from n2v.api.job import Options, options_for

    return options_for(Options, given)


def _training_options(given: dict[str, Any]) -> dict[str, Any]:
    """The keywords of ``n2v.train`` for a command's arguments. Previews cost time, and only TensorBoard shows them."""
    from n2v.api.job import options_for

    config = options.to_config(given["settings"], given["time_context"], given["causal"], given["tensorboard"])
    preview = None if config.tensorboard else lambda: None
    return options_for(n2v.train, given) | {"config": config, "preview": preview, "time_context": None, "causal": None}


def _judge(batch: "FileBatch", model: "n2v.Denoiser", report: Path | None) -> None:
    """Say each verdict. The report is about the worst result, and the test signals go into the noisiest image."""
    worst, noisiest = batch.worst, batch.noisiest
    if not (worst and worst.check and noisiest):
        return
    is_batch = batch.inputs.are_several
    response = _response(noisiest, model) if model.history else None
    if report:
        shown = response if response and worst is noisiest else _response(worst, model)
        worst.check.save_report(report, model=model, results=batch.records if is_batch else (), response=shown)
        say(f"Wrote {report}")
    say_verdicts(batch.records, is_batch=is_batch)
    if response:
        say(f"Test signals in the noisiest image, {noisiest.record.input}:\n{response}" if is_batch else str(response))


def _response(outcome: "Outcome", model: "n2v.Denoiser") -> "n2v.Response | None":
    try:
        return outcome.job.response(model) if outcome.job else None
    except n2v.InputError:  # too small for test signals
        return None


@contextmanager
def _keeping_last_good_weights(path: Path | None) -> Iterator[None]:
    try:
        yield
    except n2v.TrainingError as error:
        if path and isinstance(error.model, n2v.Denoiser):
            error.model.save(path)
            say(f"Saved the last good weights as {path}")
        raise


def train(
    inputs: options.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="The .n2v file to write.")],
    axes: options.Axes = None,
    series: options.Series = None,
    recursive: options.Recursive = False,
    pair: options.Pair = None,
    targets: options.Targets = None,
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
    training = _training_options(locals())
    from n2v.api.paths import check_distinct
    from n2v.io.folders import real_path

    privacy = options.to_privacy(epsilon, delta, privacy_unit)
    check_output(output, overwrite=True)
    checkpoint = output.with_name(output.name + ".checkpoint")
    images = image_files(
        [*inputs, *(pair or []), *(targets or []), *(validation or [])], recursive=recursive
    ) + mask_files(mask, region)
    in_place = model is not None and real_path(model) == real_path(output)  # with --overwrite, that is meant
    check_distinct([output, checkpoint], images if in_place else [*images, *model_files(model)])
    check_log_folder(training["config"].tensorboard, images)
    is_finished = resume and not overwrite and output.exists() and not checkpoint.exists()
    if resume and not (is_finished or checkpoint.exists()):
        say(f"There is no {checkpoint}, so training starts from the beginning.")
    elif checkpoint.exists() and not (resume or overwrite):
        raise n2v.FileError(
            f"{checkpoint}: an interrupted run exists. Pass --resume to go on, or --overwrite to start anew"
        )
    check_output(output, overwrite=overwrite or resume)

    training["model"] = n2v.load(model) if model else None
    with reserved(output), watching() as watch:
        trained = n2v.train(
            inputs,
            **training,
            privacy=privacy,
            checkpoint=output if is_finished else checkpoint,  # a finished model is only compared with this run
            progress=watch,
        )
        if is_finished:
            say(f"{output} is finished, so there is nothing to resume. To train it further, use --model")
            return
        trained.save(output)
    say(f"Wrote {output}")
    if not watch.is_finished:
        say("Training was interrupted. The model is usable; add --resume to the same command to finish it.")
        raise Exit(ExitStatus.INTERRUPTED)
    checkpoint.unlink(missing_ok=True)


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
    smooth: options.Smooth = False,
    tta: options.Tta = False,
    dtype: options.Dtype = None,
    scheduler: options.Scheduler = None,
    mask: options.Mask = None,
    only_channels: options.OnlyChannels = None,
) -> None:
    """Denoise images with a trained model. A single image gets a verdict, as do all with --summary."""
    job_options = _job_options(locals())
    from n2v.api.batch import FileBatch
    from n2v.api.paths import check_distinct
    from n2v.results import is_summary

    denoiser = n2v.load(model)
    batch = FileBatch.to_denoise(
        batch_inputs(inputs), output, axes=axes, series=series, recursive=recursive, **job_options
    )
    check_distinct([*batch.outputs, summary] if summary else batch.outputs, model_files(model))
    if summary:
        is_of_earlier_run = resume and is_summary(summary)
        check_new_files([summary], batch.inputs.protected, overwrite=overwrite or is_of_earlier_run)

    with summarising(summary, batch.records) as note:

        def on_result(result: n2v.FileResult) -> None:
            note(result)
            if isinstance(result.error, OutputExistsError):  # it comes before anything is written
                raise result.error
            say_result(result)

        check = summary is not None or not batch.inputs.are_several
        batch.predict(
            denoiser, overwrite=overwrite, check=check, scheduler=scheduler, on_result=on_result, cancel=sigterm
        )
    say_verdicts(batch.records, is_batch=batch.inputs.are_several)
    raise Exit(sum_up(batch.records))


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write to.")] = Path("n2v-demo"),
    time: options.Time = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Denoise a generated sample, and write a before/after picture."""
    from n2v.trust import pictures
    from n2v.trust.pair import Pair

    noisy_file = output / "noisy.tif"
    denoised_file = output / "denoised.tif"
    model_file = output / "model.n2v"
    report_file = output / "report.html"
    picture_file = output / "before_after.png"
    check_new_files([noisy_file, denoised_file, model_file, report_file, picture_file], [], overwrite=overwrite)
    if time is None and steps is None:
        time = DEMO_TIME

    noisy = n2v.sample("2d")
    job = n2v.Job(noisy, denoised_file, device=device)
    model = n2v.train(job, time=time, steps=steps, seed=seed, device=device)
    n2v.write(noisy_file, noisy)
    model.save(model_file)
    denoised = job.predict(model)
    found = job.check(model)
    found.save_report(report_file, model=model)
    write_bytes(picture_file, pictures.comparison(pictures.view(Pair(job._observation, denoised)), residual=False))

    truth = n2v.sample("2d", noisy=False)
    before = _psnr(noisy, truth)
    after = _psnr(denoised, truth)
    say(f"Against the sample's ground truth: {before:.1f} dB before, {after:.1f} dB after. Verdict: {found.verdict}.")
    say(f"Look at {picture_file} and {report_file}. For your own image: n2v denoise IMAGE.tif -o DENOISED.tif")


def _psnr(image: "n2v.Image", truth: "n2v.Image") -> float:
    """The peak signal-to-noise ratio in dB, with the truth's range as the peak."""
    import numpy as np

    squared_error = np.mean((image[...] - truth[...]) ** 2)
    return float(10 * np.log10(np.ptp(truth[...]) ** 2 / squared_error))


def export(
    model: options.ModelPath,
    output: Annotated[Path, Option("--output", "-o", help="NAME.onnx, NAME.bioimageio.zip, or NAME.n2v.")],
    with_context: Annotated[
        bool, Option("--with-context", help="For a movie model: also take the means of other frames, as channels.")
    ] = False,
    smooth: options.Smooth = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Export a model as ONNX or BioImage.IO, or convert one of 0.3.x to .n2v."""
    check_new_files([output], model_files(model), overwrite=overwrite)
    denoiser = n2v.load(model)
    if output.suffix.lower() == ".n2v":
        denoiser.save(output)
        say(f"Wrote {output}")
    else:
        denoiser.export(output, with_context=with_context, smooth=smooth)
        say(f"Wrote {output}, which was run and predicts what n2v does")
