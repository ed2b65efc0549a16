"""``n2v demo``: the whole job on a generated sample."""

from pathlib import Path
from typing import Annotated

from typer import Option

import n2v
from n2v.cli import options
from n2v.cli.console import say
from n2v.cli.outputs import check_new_files
from n2v.files import write_bytes

DEFAULT_TIME = "20s"  # a choice: short enough to wait for, and enough for the sample


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write to.")] = Path("n2v-demo"),
    time: options.Time = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Denoise a generated sample, and write a before/after picture."""
    from n2v.observing.observation import Observation
    from n2v.trust import pictures
    from n2v.trust.verdict import Pair

    noisy_file = output / "noisy.tif"
    denoised_file = output / "denoised.tif"
    model_file = output / "model.n2v"
    report_file = output / "report.html"
    picture_file = output / "before_after.png"
    check_new_files([noisy_file, denoised_file, model_file, report_file, picture_file], [], overwrite=overwrite)
    if time is None and steps is None:
        time = DEFAULT_TIME

    noisy = n2v.sample("2d")
    model = n2v.train(noisy, time=time, steps=steps, seed=seed, device=device)
    n2v.write(noisy_file, noisy)
    model.save(model_file)
    denoised = model.predict(noisy_file, out=denoised_file, device=device)
    found = n2v.check(noisy_file, denoised)
    found.save_report(report_file, model=model)
    write_bytes(picture_file, pictures.comparison(pictures.view(Pair(Observation(noisy), denoised)), residual=False))

    truth = n2v.sample("2d", noisy=False)
    before = _psnr(noisy, truth)
    after = _psnr(denoised, truth)
    say(f"Against the sample's ground truth: {before:.1f} dB before, {after:.1f} dB after. Verdict: {found}.")
    say(f"Look at {picture_file} and {report_file}. For your own image: n2v denoise IMAGE.tif -o DENOISED.tif")


def _psnr(image: "n2v.Image", truth: "n2v.Image") -> float:
    """The peak signal-to-noise ratio in dB, with the truth's range as the peak."""
    import numpy as np

    squared_error = np.mean((image[...] - truth[...]) ** 2)
    return float(10 * np.log10(np.ptp(truth[...]) ** 2 / squared_error))
