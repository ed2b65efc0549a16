"""The commands trainN2V.py and predictN2V.py, with the flags and defaults of n2v 0.3.x."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from n2v.errors import InputError, N2VError
from n2v.internals.N2V_DataGenerator import N2V_DataGenerator, imread, matching_files
from n2v.io.reading import read
from n2v.io.writing import write
from n2v.models.n2v_config import N2VConfig
from n2v.models.n2v_standard import N2V

# Exit statuses
DONE = 0
NO_ARGUMENTS = 1
FAILED = 2  # as argparse gives for a bad flag

IMAGEJ_ORDER = "STZCYX"  # in which 0.3.x wrote its results


def train() -> int:
    """Run ``trainN2V.py`` with the flags in ``sys.argv``, and return its exit status. ``--help`` lists them."""
    parser = _parser_with_common_flags()
    flag = parser.add_argument
    flag("--validationFraction", type=float, default=5.0, help="percentage of patches to validate on")
    flag("--patchSizeXY", type=int, default=64, help="patch size in Y and X")
    flag("--patchSizeZ", type=int, default=64, help="patch size in Z")
    flag("--epochs", type=int, default=100, help="number of epochs")
    flag("--stepsPerEpoch", type=int, default=400, help="steps in an epoch")
    flag("--batchSize", type=int, default=64, help="patches in a batch")
    flag("--netDepth", type=int, default=2, help="depth of the U-Net")
    flag("--netKernelSize", type=int, default=3, help="side of the convolution kernels")
    flag("--n2vPercPix", type=float, default=1.6, help="percentage of pixels that are blind spots")
    flag("--learningRate", type=float, default=0.0004, help="the first learning rate")
    flag("--unet_n_first", type=int, default=32, help="filters at full resolution")
    flag("--noAugment", action="store_true", help="do not rotate and flip the patches")
    return _run(parser, _train_on)


def predict() -> int:
    """Run ``predictN2V.py`` with the flags in ``sys.argv``, and return its exit status. Results end in ``_N2V.tif``."""
    parser = _parser_with_common_flags()
    parser.add_argument("--output", default=".", help="the folder to write to")
    parser.add_argument("--tile", type=int, default=1, help="tiles along Y and along X")
    return _run(parser, _predict_all)


def _parser_with_common_flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--baseDir", default="models", help="the folder that holds the models")
    parser.add_argument("--name", default="N2V", help="the model's name")
    parser.add_argument("--dataPath", default=".", help="the folder of the images")
    parser.add_argument("--fileName", default="*.tif", help="which files of that folder to use")
    parser.add_argument("--dims", default="YX", help="the images' axes, from X, Y, Z, C (channels) and T (time)")
    return parser


def _run(parser: argparse.ArgumentParser, command: Callable[[list[str], argparse.Namespace], None]) -> int:
    """Call ``command`` with the files and options that the command line names, and give the exit status."""
    if len(sys.argv) == 1:
        parser.print_help(sys.stderr)
        return NO_ARGUMENTS
    options = parser.parse_args()
    try:
        files = matching_files(options.dataPath, options.fileName)
        if not files:
            raise InputError(f"{options.dataPath}: no file matches {options.fileName}")
        command(files, options)
    except N2VError as error:
        print(f"error: {error}", file=sys.stderr)
        return FAILED
    return DONE


def _train_on(files: list[str], options: argparse.Namespace) -> None:
    shape: tuple[int, ...] = (options.patchSizeXY, options.patchSizeXY)
    if "Z" in options.dims:
        shape = (options.patchSizeZ, *shape)
    generator = N2V_DataGenerator()
    images = generator.load_imgs(files, options.dims)
    patches = generator.generate_patches_from_list(images, shape=shape, augment=False, shuffle=True)
    del images  # training needs only the patches

    # Split before augmenting, so that no validation patch is a turned copy of a training patch.
    asked_for = math.ceil(len(patches) * options.validationFraction / 100)
    held_out = min(asked_for, len(patches) - 1)
    validation = patches[:held_out]
    training = generator.generate_patches(patches[held_out:], shape=shape, augment=not options.noAugment)

    config = N2VConfig(
        training,
        unet_kern_size=options.netKernelSize,
        unet_n_depth=options.netDepth,
        unet_n_first=options.unet_n_first,
        train_loss="mse",
        train_epochs=options.epochs,
        train_steps_per_epoch=options.stepsPerEpoch,
        train_batch_size=options.batchSize,
        train_learning_rate=options.learningRate,
        n2v_perc_pix=options.n2vPercPix,
        n2v_patch_shape=shape,
    )
    N2V(config, options.name, options.baseDir).train(training, validation)


def _predict_all(files: list[str], options: argparse.Namespace) -> None:
    model = N2V(None, options.name, options.baseDir)
    tiles = [options.tile if axis in "YX" else 1 for axis in options.dims]
    for file in files:
        result = model.predict(imread(file), options.dims, n_tiles=tiles)
        output = Path(options.output) / _result_name(Path(file))
        _write_result(output, result, options.dims, source=file)
        print(f"Wrote {output}")


def _result_name(source: Path) -> str:
    if ".tif" in source.name:
        return source.name.replace(".tif", "_N2V.tif")
    return f"{source.stem}_N2V.tif"


def _write_result(output: Path, result: np.ndarray, axes: str, source: str) -> None:
    """Write ``result`` in ImageJ's order, with the calibration and metadata of the file ``source``."""
    order = "".join(axis for axis in IMAGEJ_ORDER if axis in axes)
    reordered = result.transpose([axes.index(axis) for axis in order])
    # 0.3.x's reader can give a PNG other channels than ours does. Then our description of the file does not fit.
    if read(source).shape != result.shape:
        write(output, reordered, axes=order)
        return
    described = replace(read(source, axes=axes), data=reordered, axes=order, alpha=False)
    write(output, described, axes=order)
