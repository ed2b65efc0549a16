"""``n2v export``."""

from pathlib import Path
from typing import Annotated

from typer import Option

import n2v
from n2v.cli import options
from n2v.cli.console import say
from n2v.cli.outputs import check_new_files, model_files


def export(
    model: options.ModelPath,
    output: Annotated[Path, Option("--output", "-o", help="NAME.onnx, NAME.bioimageio.zip, or NAME.n2v.")],
    with_context: Annotated[
        bool, Option("--with-context", help="For a movie model: also take the means of other frames, as channels.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Export a model as ONNX or BioImage.IO, or convert one of 0.3.x to .n2v."""
    check_new_files([output], model_files(model), overwrite=overwrite)
    denoiser = n2v.load(model)
    if output.suffix.lower() == ".n2v":
        denoiser.save(output)
        say(f"Wrote {output}")
    else:
        denoiser.export(output, with_context=with_context)
        say(f"Wrote {output}, which was run and predicts what n2v does")
