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
from n2v.imaging.axes import check_axes
from n2v.imaging.image import with_axes
from n2v.io.reading import read
from n2v.utils.n2v_utils import QUARTER_TURNS


def imread(file_path: PathLike) -> np.ndarray:
    """A file's pixels as float32, with the axes in the file's order. A JPEG is refused.

    A PNG comes scaled to lie from 0 to 1, because old models were trained on that.
    """
    suffix = Path(file_path).suffix.lower()
    if suffix in (".jpg", ".jpeg"):
        raise InputError(f"{file_path}: JPEG is not supported, because its compression makes the noise correlated")
    image = read(file_path)  # also for a PNG, since it says why a file cannot be read
    if suffix == ".png":
        from matplotlib.image import imread as read_scaled_png

        return read_scaled_png(os.fspath(file_path)).astype(np.float32)
    if "n2v" not in image.metadata:  # 0.3.x has the channels of ImageJ's interleaved composites last
        image = with_axes(image, image.metadata.get("stored_axes", image.axes))
    return np.asarray(image, np.float32)


class N2V_DataGenerator:
    """Loads images, and cuts them into the patches that `N2V.train` takes.

    Random choices follow ``np.random.seed``.

    Examples
    --------
    >>> import numpy as np
    >>> import tifffile
    >>> from n2v.internals.N2V_DataGenerator import N2V_DataGenerator
    >>> _ = tifffile.imwrite("cells.tif", np.random.rand(128, 128))
    >>> generator = N2V_DataGenerator()
    >>> images = generator.load_imgs_from_directory(".")
    >>> patches = generator.generate_patches_from_list(images, shape=(64, 64))
    Generated patches: (32, 64, 64, 1)
    """

    def load_imgs(
        self, files: Sequence[PathLike], dims: str = "YX", image_reader: Callable[[Any], np.ndarray] = imread
    ) -> list[np.ndarray]:
        """As `load_imgs_from_directory`, for a list of files. ``image_reader`` gives the pixels of one."""
        images = []
        for file in files:
            pixels = image_reader(file)
            axes = check_axes(dims, pixels.shape, str(file))
            images.append(_in_training_order(pixels, axes.replace("T", "S")))
        return images

    def load_imgs_from_directory(
        self, directory: PathLike, filter: str = "*.tif", dims: str = "YX"
    ) -> list[np.ndarray]:
        """Read the files of a folder, and bring their axes into the order for training.

        Parameters
        ----------
        directory : str or path-like
            The folder, or a pattern with wildcards that matches several.
        filter : str, optional
            A pattern with wildcards for the files' names.
        dims : str, optional
            The axes of each file, from X, Y, Z, C (channels) and T (time). Time points become separate samples.

        Returns
        -------
        list of numpy.ndarray
            One float32 array per file, in the order of their names: SZYXC if `dims` has a Z, and otherwise SYXC. The
            list is empty if no file matches.

        Examples
        --------
        >>> import numpy as np
        >>> import tifffile
        >>> from n2v.internals.N2V_DataGenerator import N2V_DataGenerator
        >>> _ = tifffile.imwrite("stack.tif", np.zeros((8, 32, 48)))
        >>> images = N2V_DataGenerator().load_imgs_from_directory(".", dims="ZYX")
        >>> [image.shape for image in images]
        [(1, 8, 32, 48, 1)]
        """
        return self.load_imgs(matching_files(directory, filter), dims=dims)

    def generate_patches_from_list(
        self,
        data: Sequence[np.ndarray],
        num_patches_per_img: int | None = None,
        shape: Sequence[int] = (256, 256),
        augment: bool = True,
        shuffle: bool = False,
    ) -> np.ndarray:
        """Cut patches from every sample of several images, and print each sample's count.

        Parameters
        ----------
        data : sequence of numpy.ndarray
            The images, SYXC or SZYXC. They may differ in size.
        num_patches_per_img : int, optional
            How many patches to cut from each sample, at random places. By default, all that fit side by side.
        shape : sequence of int, optional
            The shape of a patch, YX or ZYX.
        augment : bool, optional
            Whether to add the rotations and mirror images of patches that are square in Y and X, which gives eight
            times as many.
        shuffle : bool, optional
            Whether to mix the patches of different samples. Those of one sample are always shuffled.

        Returns
        -------
        numpy.ndarray
            The patches, SYXC or SZYXC.

        Raises
        ------
        InputError
            If there is no image, or a patch does not fit into one.

        Examples
        --------
        >>> import numpy as np
        >>> from n2v.internals.N2V_DataGenerator import N2V_DataGenerator
        >>> images = [np.zeros((1, 64, 64, 1)), np.zeros((1, 32, 96, 1))]
        >>> patches = N2V_DataGenerator().generate_patches_from_list(images, shape=(32, 32), augment=False)
        Generated patches: (4, 32, 32, 1)
        Generated patches: (3, 32, 32, 1)
        >>> patches.shape
        (7, 32, 32, 1)
        """
        if len(data) == 0:
            raise InputError("there are no images to cut patches from. Check the folder and the filter")
        samples = [sample[np.newaxis] for image in data for sample in image]
        per_sample = [self.generate_patches(sample, num_patches_per_img, shape, augment) for sample in samples]
        patches = np.concatenate(per_sample)
        if shuffle:
            np.random.shuffle(patches)
        return patches

    def generate_patches(
        self, data: np.ndarray, num_patches: int | None = None, shape: Sequence[int] = (256, 256), augment: bool = True
    ) -> np.ndarray:
        """As `generate_patches_from_list`, for one image. ``num_patches`` counts over all its samples."""
        if len(shape) != data.ndim - 2 or np.greater(shape, data.shape[1:-1]).any():
            raise InputError(f"patches of shape {tuple(shape)} do not fit into data of shape {data.shape} (S(Z)YXC)")
        patches = np.stack([data[place] for place in _places(data, shape, num_patches)])
        if augment and shape[-2] == shape[-1]:
            patches = _turned_and_mirrored(patches)
        elif augment:
            print("The patches are not square in Y and X, so they are not augmented.")
        np.random.shuffle(patches)
        print("Generated patches:", patches.shape)
        return patches


def matching_files(directory: PathLike, pattern: str) -> list[str]:
    """The files that match ``pattern``, sorted. ``directory`` is a pattern too, unless a folder has that very name."""
    folder = os.fspath(directory)
    if os.path.isdir(folder):
        folder = glob.escape(folder)
    return sorted(glob.glob(os.path.join(folder, pattern)))


def _in_training_order(pixels: np.ndarray, axes: str) -> np.ndarray:
    """``pixels`` as SYXC or SZYXC. An axis that they lack gets the length 1."""
    order = "SZYXC" if "Z" in axes else "SYXC"
    present = [axes.index(axis) for axis in order if axis in axes]
    missing = [position for position, axis in enumerate(order) if axis not in axes]
    return np.expand_dims(pixels.transpose(present), missing)


def _places(data: np.ndarray, shape: Sequence[int], patches: int | None) -> list[tuple[int | slice, ...]]:
    """The sample and the region of each patch: so many at random, or else all that fit side by side."""
    counts = np.subtract(data.shape[1:-1], shape) + 1  # along each axis, where a patch can start
    if patches is None:
        starts = [range(0, count, step) for count, step in zip(counts, shape, strict=True)]
        places = [(sample, corner) for corner in itertools.product(*starts) for sample in range(len(data))]
    else:
        places = [(index % len(data), tuple(map(np.random.randint, counts))) for index in range(patches)]
    return [(sample, *map(slice, corner, np.add(corner, shape))) for sample, corner in places]


def _turned_and_mirrored(patches: np.ndarray) -> np.ndarray:
    """All patches in each of their eight orientations in the YX plane."""
    y_axis = -3
    x_axis = -2
    turned = [np.rot90(patches, turns, axes=(y_axis, x_axis)) for turns in range(QUARTER_TURNS)]
    mirrored = [np.flip(view, x_axis) for view in turned]
    return np.concatenate(turned + mirrored)
