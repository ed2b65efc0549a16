"""Loading images and cutting patches, as n2v 0.3.x scripts do before training."""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError
from n2v.files import PathLike
from n2v.images.axes import check_axes
from n2v.images.reading import read


def imread(file_path: PathLike) -> np.ndarray:
    """As float32. PNG comes scaled to 0..1 as it did in 0.3.x, because models were trained on that."""
    suffix = Path(file_path).suffix.lower()
    if suffix in (".jpg", ".jpeg"):
        raise InputError(f"{file_path}: JPEG is not supported, because its compression makes the noise correlated")
    image = read(file_path)
    if suffix == ".png":
        from matplotlib.image import imread as read_png

        return read_png(os.fspath(file_path)).astype(np.float32)
    return np.asarray(image, np.float32)


class N2V_DataGenerator:
    def load_imgs(
        self, files: Sequence[PathLike], dims: str = "YX", image_reader: Callable[[Any], np.ndarray] = imread
    ) -> list[np.ndarray]:
        """One SYXC or SZYXC array per file. ``dims`` names the files' axes; T becomes S."""
        images = []
        for file in files:
            image = image_reader(file)
            axes = check_axes(dims, image.shape, str(file)).replace("T", "S")
            order = "SZYXC" if "Z" in axes else "SYXC"
            image = image.transpose([axes.index(axis) for axis in order if axis in axes])
            images.append(np.expand_dims(image, [i for i, axis in enumerate(order) if axis not in axes]))
        return images

    def load_imgs_from_directory(
        self, directory: PathLike, filter: str = "*.tif", dims: str = "YX"
    ) -> list[np.ndarray]:
        """``load_imgs`` for the files that match ``filter``, in the order of their names."""
        return self.load_imgs(_matching(directory, filter), dims=dims)

    def generate_patches_from_list(
        self,
        data: Sequence[np.ndarray],
        num_patches_per_img: int | None = None,
        shape: Sequence[int] = (256, 256),
        augment: bool = True,
        shuffle: bool = False,
    ) -> np.ndarray:
        """``generate_patches`` for every sample of every image. ``shuffle`` mixes the images' patches."""
        if len(data) == 0:
            raise InputError("there are no images to cut patches from. Check the folder and the filter")
        patches = np.concatenate(
            [
                self.generate_patches(sample[None], num_patches_per_img, shape, augment)
                for image in data
                for sample in image
            ]
        )
        if shuffle:
            np.random.shuffle(patches)
        return patches

    def generate_patches(
        self, data: np.ndarray, num_patches: int | None = None, shape: Sequence[int] = (256, 256), augment: bool = True
    ) -> np.ndarray:
        """All patches that fit side by side, or ``num_patches`` at random, shuffled.

        ``augment`` adds the rotations and mirror images of square patches.
        """
        if len(shape) != data.ndim - 2 or np.greater(shape, data.shape[1:-1]).any():
            raise InputError(f"patches of shape {tuple(shape)} do not fit into data of shape {data.shape} (S(Z)YXC)")
        room = np.subtract(data.shape[1:-1], shape) + 1
        if num_patches is None:
            corners = itertools.product(*(range(0, n, step) for n, step in zip(room, shape, strict=True)))
            places = [(sample, corner) for corner in corners for sample in range(len(data))]
        else:
            places = [(i % len(data), tuple(map(np.random.randint, room))) for i in range(num_patches)]
        patches = np.stack([data[i][tuple(map(slice, corner, np.add(corner, shape)))] for i, corner in places])
        if augment and shape[-2] == shape[-1]:
            turned = [np.rot90(patches, turns, axes=(-3, -2)) for turns in range(4)]
            patches = np.concatenate(turned + [view[..., ::-1, :] for view in turned])
        elif augment:
            print("The patches are not square in Y and X, so they are not augmented.")
        np.random.shuffle(patches)
        print("Generated patches:", patches.shape)
        return patches


def _matching(directory: PathLike, pattern: str) -> list[str]:
    folder = os.fspath(directory)
    return sorted(glob.glob(os.path.join(glob.escape(folder) if os.path.isdir(folder) else folder, pattern)))
