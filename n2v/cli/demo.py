"""The whole job on a generated sample."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

import n2v
from n2v.cli import say
from n2v.files import check_output, write_bytes
from n2v.trust import pictures


def run_demo(folder: Path, overwrite: bool, **options: Any) -> None:
    names = ("noisy.tif", "denoised.tif", "model.n2v", "report.html", "before_after.png")
    noisy_file, denoised_file, model_file, report_file, picture_file = (folder / name for name in names)
    for name in names:
        check_output(folder / name, overwrite=overwrite)
    noisy, truth = n2v.sample("2d"), np.asarray(n2v.sample("2d", noisy=False))
    model = n2v.train(noisy, **options)
    n2v.write(noisy_file, noisy)
    model.save(model_file)
    denoised = model.predict(noisy_file, out=denoised_file, device=options["device"])
    found = n2v.check(noisy_file, denoised)
    found.save_report(report_file, model=model)
    write_bytes(picture_file, pictures.comparison(pictures.view(noisy, denoised), residual=False))
    before, after = (
        10 * np.log10(np.ptp(truth) ** 2 / np.mean((np.asarray(x) - truth) ** 2)) for x in (noisy, denoised)
    )
    say(f"Against the sample's ground truth: {before:.1f} dB before, {after:.1f} dB after. Verdict: {found}.")
    say(f"Look at {picture_file} and {report_file}. For your own image: n2v denoise IMAGE.tif -o DENOISED.tif")
