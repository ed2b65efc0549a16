"""The commands trainN2V.py and predictN2V.py."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError, N2VError
from n2v.images.reading import read
from n2v.images.writing import write
from n2v.legacy.config import N2VConfig
from n2v.legacy.generator import N2V_DataGenerator, _matching, imread
from n2v.legacy.model import N2V

Flags = dict[str, tuple[Any, str]]

_COMMON: Flags = {
    "baseDir": ("models", "the folder that holds the models"),
    "name": ("N2V", "the model's name"),
    "dataPath": (".", "the folder of the images"),
    "fileName": ("*.tif", "which files of that folder to use"),
    "dims": ("YX", "the images' axes, from X, Y, Z, C (channels) and T (time)"),
}
_TRAINING: Flags = {
    "validationFraction": (5.0, "percentage of patches to validate on"),
    "patchSizeXY": (64, "patch size in Y and X"),
    "patchSizeZ": (64, "patch size in Z"),
    "epochs": (100, "number of epochs"),
    "stepsPerEpoch": (400, "steps in an epoch"),
    "batchSize": (64, "patches in a batch"),
    "netDepth": (2, "depth of the U-Net"),
    "netKernelSize": (3, "side of the convolution kernels"),
    "n2vPercPix": (1.6, "percentage of pixels that are blind spots"),
    "learningRate": (0.0004, "the first learning rate"),
    "unet_n_first": (32, "filters at full resolution"),
    "noAugment": (False, "do not rotate and flip the patches"),
}
_PREDICTION: Flags = {"output": (".", "the folder to write to"), "tile": (1, "tiles along Y and along X")}


def _run(flags: Flags, command: Callable[[argparse.Namespace, list[str]], None]) -> int:
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    for name, (default, text) in {**_COMMON, **flags}.items():
        kind: dict[str, Any] = (
            {"action": "store_true"} if default is False else {"type": type(default), "default": default}
        )
        parser.add_argument(f"--{name}", help=text, **kind)
    if len(sys.argv) == 1:
        parser.print_help(sys.stderr)
        return 1
    options = parser.parse_args()
    try:
        if not (files := _matching(options.dataPath, options.fileName)):
            raise InputError(f"{options.dataPath}: no file matches {options.fileName}")
        command(options, files)
    except N2VError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


def _train(o: argparse.Namespace, files: list[str]) -> None:
    generator = N2V_DataGenerator()
    shape = (o.patchSizeZ, o.patchSizeXY, o.patchSizeXY)[0 if "Z" in o.dims else 1 :]
    # Split before augmenting, so that no validation patch is a turned copy of a training patch.
    patches = generator.generate_patches_from_list(
        generator.load_imgs(files, o.dims), shape=shape, augment=False, shuffle=True
    )
    held = min(len(patches) - 1, int(np.ceil(len(patches) * o.validationFraction / 100)))
    X = generator.generate_patches(patches[held:], shape=shape, augment=not o.noAugment)
    config = N2VConfig(
        X, unet_kern_size=o.netKernelSize, unet_n_depth=o.netDepth, unet_n_first=o.unet_n_first, train_loss="mse",
        train_epochs=o.epochs, train_steps_per_epoch=o.stepsPerEpoch, train_batch_size=o.batchSize,
        train_learning_rate=o.learningRate, n2v_perc_pix=o.n2vPercPix, n2v_patch_shape=shape,
    )  # fmt: skip
    N2V(config, o.name, o.baseDir).train(X, patches[:held])


def _predict(o: argparse.Namespace, files: list[str]) -> None:
    model = N2V(None, o.name, o.baseDir)
    for file in files:
        pixels = imread(file)
        result = model.predict(pixels, o.dims, n_tiles=[o.tile if axis in "YX" else 1 for axis in o.dims])
        name = Path(file).name
        output = Path(o.output) / (name.replace(".tif", "_N2V.tif") if ".tif" in name else f"{Path(file).stem}_N2V.tif")
        # In ImageJ's order, as 0.3.x wrote it.
        order = "".join(axis for axis in "STZCYX" if axis in o.dims)
        source = read(file, axes=o.dims) if read(file).shape == pixels.shape else None
        result = result.transpose([o.dims.index(axis) for axis in order])
        write(output, replace(source, data=result, axes=order, alpha=False) if source else result, axes=order)
        print(f"Wrote {output}")


def train() -> int:
    return _run(_TRAINING, _train)


def predict() -> int:
    return _run(_PREDICTION, _predict)
