"""The ``N2V`` class of n2v 0.3.x, on top of the training and prediction loops."""

from __future__ import annotations

import datetime
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from csbdeep.data import NoResizer, PadAndCropResizer

from n2v.config import is_integer
from n2v.errors import InputError, MissingFileError, ModelError, TrainingError, warn
from n2v.export import export_model
from n2v.files import PathLike, write_bytes
from n2v.imaging.image import Image
from n2v.imaging.lazy import ArrangedArray
from n2v.imaging.stack import Stack
from n2v.imaging.symmetry import Symmetry
from n2v.legacy.epochs import EpochSchedule, KerasCallbacks, WeightFiles, patch_stack, plan_epochs
from n2v.legacy.masking import seeded_generator
from n2v.legacy.storage import (
    CONFIG,
    configured_model,
    is_keras_3_file,
    new_model,
    read_legacy,
    use_old_files,
    write_h5,
)
from n2v.model.file.migrations import with_own_channels
from n2v.model.model import Model
from n2v.model.objective import Objective
from n2v.models.n2v_config import N2VConfig
from n2v.network import builder
from n2v.network.backend import keras
from n2v.network.device import Device, choose, scope_is_cpu
from n2v.network.selftest import verified
from n2v.observing.observation import Observation
from n2v.prediction.predictor import Predictor, tta_symmetries
from n2v.prediction.streaming import predict_array
from n2v.prediction.suitability import plain_stack, warn_if_unsuited
from n2v.progress import listening
from n2v.training.callbacks import Divergence, Interruption
from n2v.training.loop import Callback, Training
from n2v.training.reports import Preview, Reports, TensorBoard
from n2v.utils.n2v_utils import manipulator_named

DEFAULT_RESIZER = PadAndCropResizer()
"""It pads as the prediction loop does, so it is never called."""


def _device_request() -> str | None:
    """Scripts ask for the CPU by ``with tf.device("/cpu:0")``."""
    return "cpu" if scope_is_cpu() else None


class N2V:
    """A model of n2v 0.3.x, which lives in the folder ``basedir/name``.

    Parameters
    ----------
    config : N2VConfig or None
        The settings of a new model. With None, the model is loaded from its folder.
    name : str, optional
        The folder's name. By default, the current time.
    basedir : path or None
        Where the folder is. With None, nothing is written.

    Attributes
    ----------
    config : N2VConfig
    keras_model : keras.Model
        The network, on normalised pixels. Changes to its weights and to its optimizer's learning rate are used.
        It reads and writes .h5 files in the layout of 0.3.x.
    logdir : pathlib.Path or None
        The model's folder.
    callbacks : list
        Keras callbacks for ``train``.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.models import N2V, N2VConfig
    >>> X = np.random.rand(4, 16, 16, 1)
    >>> model = N2V(N2VConfig(X, unet_n_first=4), "cells", basedir="models")
    >>> model.logdir.as_posix()
    'models/cells'
    """

    def __init__(self, config: N2VConfig | None, name: str | None = None, basedir: PathLike | None = ".") -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise InputError(f"name must be a text that is not empty, got {name!r}")
        self.name = name or datetime.datetime.now().strftime("%Y-%m-%d-%H-%M-%S.%f")
        self.basedir = None if basedir is None else Path(basedir)
        self.logdir = None if self.basedir is None else self.basedir / self.name
        self.callbacks: list[Any] = []
        self._optimizer: Any = None
        """The script's own."""
        self._default_optimizer: tuple[float, Any] | None = None
        """The configured rate, and the optimizer that was made for it."""
        self._predictors: dict[Device, Predictor] = {}
        self._build(self._load() if config is None else self._create(config))

    def _create(self, config: N2VConfig) -> Model:
        if not isinstance(config, N2VConfig):
            raise InputError(f"config must be an N2VConfig or None, got {type(config).__name__}")
        if not config.is_valid():
            raise InputError(f"Invalid configuration attributes: {', '.join(config.is_valid(True)[1])}")
        self.config = config
        if self.logdir is not None:
            if self.logdir.exists():
                warn(f"the model's folder already exists, and training will replace its files: {self.logdir}")
            if not any(self.logdir.glob("*.h5")):  # weights that are there keep their own configuration for now
                self._save_config(self.logdir)
        return new_model(vars(config), seeded_generator())

    def _load(self) -> Model:
        if self.logdir is None:
            raise InputError("with config=None the model is loaded, which needs a basedir")
        if not self.logdir.exists():
            raise MissingFileError(f"{self.logdir / CONFIG}: no such model")
        model, stored = read_legacy(self.logdir)
        if not self.logdir.is_dir():
            self.logdir = self.logdir.parent
        self.config = N2VConfig(np.array([]), **stored)
        return model

    def _build(self, model: Model) -> None:
        self._graph = model.graph
        self._predictors = {}
        self.keras_model = builder.build(model.graph, builder.Style(choose(_device_request()).profile))
        builder.set_weights(self.keras_model, model.graph, model.weights)
        use_old_files(self.keras_model, self._model, self._load_same_network)

    def _load_same_network(self, path: Path) -> None:
        model = read_legacy(path, vars(self.config)).model
        if with_own_channels(model.graph) != with_own_channels(self._graph):
            raise ModelError(f"{path}: these weights are of another network. N2V.load_weights can take them")
        self._adopt(model)

    def _attach_optimizer(self) -> None:
        """Scripts and callbacks set the rate there. It lasts from one run to the next, unless the config changes."""
        rate = self.config.train_learning_rate
        if self._default_optimizer is None or self._default_optimizer[0] != rate:
            self._default_optimizer = (rate, keras.optimizers.Adam(float(rate)))
        self.keras_model.optimizer = self._optimizer or self._default_optimizer[1]

    def _adopt(self, model: Model) -> None:
        """Keep the same ``keras_model`` where it fits, since a script may hold on to it."""
        if model.graph == self._graph:
            builder.set_weights(self.keras_model, model.graph, model.weights)
        else:
            self._build(model)

    def _model(self) -> Model:
        """From ``keras_model`` and ``config`` as they are now, since scripts change both."""
        weights = builder.get_weights(self.keras_model, self._graph)
        return configured_model(vars(self.config), self._graph, weights)

    def _save_config(self, folder: Path) -> None:
        def plain(value: Any) -> object:
            return value.tolist() if hasattr(value, "tolist") else str(value)

        write_bytes(folder / CONFIG, json.dumps(vars(self.config), default=plain).encode())

    def _save(self, name: str, model: Model) -> None:
        if self.logdir is not None:
            write_h5(self.logdir / name, model)
            self._save_config(self.logdir)

    def load_weights(self, name: PathLike = "weights_best.h5") -> None:
        """Load a file of weights from the model's folder."""
        path = (self.logdir or Path()) / name
        if is_keras_3_file(path):  # as from a ModelCheckpoint
            self.keras_model.load_weights(path)
        else:
            self._adopt(read_legacy(path, vars(self.config)).model)

    def prepare_for_training(self, optimizer: Any = None, **kwargs: Any) -> None:
        """Take a Keras ``optimizer`` in place of Adam, and empty ``callbacks``. Other keywords have no effect."""
        if optimizer is not None and not isinstance(optimizer, keras.optimizers.Optimizer):
            raise InputError(f"optimizer must be a Keras optimizer, got {optimizer!r}")
        self._optimizer = optimizer
        self._default_optimizer = None
        self._attach_optimizer()
        self.callbacks = []

    def train(
        self, X: np.ndarray, validation_X: np.ndarray, epochs: int | None = None, steps_per_epoch: int | None = None
    ) -> Any:
        """Train on patches. The best weights are loaded at the end.

        Parameters
        ----------
        X, validation_X : numpy.ndarray
            Patches to learn from and to validate on, with the axes SYXC or SZYXC.
        epochs, steps_per_epoch : int, optional
            In place of the configured numbers.

        Returns
        -------
        keras.callbacks.History
            The losses and the learning rate of each epoch.

        Examples
        --------
        >>> import numpy as np
        >>> from n2v.models import N2V, N2VConfig
        >>> X = np.random.rand(4, 16, 16, 1)
        >>> model = N2V(N2VConfig(X, unet_n_first=4), basedir=None)
        >>> history = model.train(X[1:], X[:1], epochs=1, steps_per_epoch=2)  # doctest: +ELLIPSIS +NORMALIZE_WHITESPACE
        Epoch 1/1 - loss: ...
        >>> len(history.history["val_loss"])
        1
        """
        config = self.config
        start = replace(self._model(), graph=with_own_channels(self._graph))
        self._adopt(start)
        self._attach_optimizer()
        rate = np.float32(self.keras_model.optimizer.learning_rate)
        schedule = EpochSchedule(
            epochs=epochs or config.train_epochs,
            steps_per_epoch=steps_per_epoch or config.train_steps_per_epoch,
            current_rate=float(str(rate)),  # 0.0004, and not 0.00039999999
            plateau=config.train_reduce_lr,
        )
        device = verified(choose(_device_request()), start.graph, Objective(loss=config.train_loss))
        manipulator = manipulator_named(config.n2v_manipulator, config.n2v_neighborhood_radius)
        plan = plan_epochs(start, config, manipulator, X, validation_X, schedule, self._optimizer, len(device.names))
        callbacks: list[Callback] = [Interruption(), Divergence(), WeightFiles(self._save, config.train_checkpoint)]
        if self.logdir and config.train_tensorboard:
            first_patch = patch_stack(start, X[:1], "X").image
            callbacks.append(TensorBoard(str(self.logdir / "logs"), Preview(lambda: first_patch)))
        own = KerasCallbacks(self.callbacks, self.keras_model, schedule)
        try:
            with listening(None) as listener:
                Training(plan, device, [*callbacks, own, Reports(listener)]).run()
        except TrainingError as error:
            error.model = self
            raise
        return own.history

    def predict(
        self,
        img: np.ndarray,
        axes: str,
        resizer: Any = DEFAULT_RESIZER,
        n_tiles: int | Sequence[int] | None = None,
        tta: bool = False,
    ) -> np.ndarray:
        """Denoise an image.

        Parameters
        ----------
        img : numpy.ndarray
            The noisy image.
        axes : str
            Its axes, such as ``"YX"`` or ``"ZYXC"``.
        resizer : csbdeep.data.Resizer or None
            How to reach a size that the network takes. By default the image is mirrored at its edges.
        n_tiles : sequence of int, optional
            The least number of tiles along each axis. Tiles are always small enough to fit in memory.
        tta : bool
            Average over flips and transpositions.

        Returns
        -------
        numpy.ndarray
            The result, as float32 in the shape of `img`.

        Examples
        --------
        >>> import numpy as np
        >>> from n2v.models import N2V, N2VConfig
        >>> X = np.random.rand(4, 32, 32, 1)
        >>> model = N2V(N2VConfig(X, unet_n_first=4), basedir=None)
        >>> model.predict(np.random.rand(30, 45), "YX").shape
        (30, 45)
        """
        model = self._model()
        stack = plain_stack(model, Image(np.asarray(img), axes))
        warn_if_unsuited(model, Observation(stack.image), stack)
        tiles = _tile_counts(stack, n_tiles)
        device = choose(_device_request())
        if device not in self._predictors:
            self._predictors[device] = Predictor.on(_device_request(), model)
        self._predictors[device].load(model)
        return _predict_views(self._predictors[device], stack, resizer, tiles, tta=tta)

    def export_TF(
        self,
        name: str | None = None,
        description: str = "Self-supervised denoising with Noise2Void.",
        authors: Sequence[str] = (),
        test_img: np.ndarray | None = None,
        axes: str | None = None,
        patch_shape: Sequence[int] | None = None,
        license: str = "BSD-3-Clause",
        result_path: PathLike | None = None,
        fname: PathLike | None = None,
    ) -> None:
        """Write a BioImage.IO package, with ONNX and Keras weights. It needs the ``export`` extra.

        Parameters
        ----------
        name : str, optional
            The package's name. By default, the model's.
        description : str
            What the package says of itself.
        authors : sequence of str
            Their names.
        test_img : numpy.ndarray, optional
            The test input that goes into the package. By default, a generated one.
        axes : str, optional
            The axes of `test_img`.
        patch_shape : sequence of int, optional
            Accepted, and without effect: the package takes any size.
        license : str
            An SPDX identifier.
        result_path : path, optional
            The folder to write to. By default, the model's.
        fname : path, optional
            The file to write, in place of one in `result_path`.

        Examples
        --------
        >>> import numpy as np
        >>> from n2v.models import N2V, N2VConfig
        >>> model = N2V(N2VConfig(np.random.rand(4, 16, 16, 1), unet_n_first=4), "cells", basedir=None)
        >>> model.export_TF(authors=["Your name"], fname="cells.bioimage.io.zip")
        Exported cells.bioimage.io.zip
        """
        folder = self.logdir if result_path is None else Path(result_path).absolute()
        if fname:
            path = Path(fname)
        elif folder is not None:
            path = folder / f"{folder.absolute().stem}.bioimage.io.zip"
        else:
            raise InputError("a model without a basedir needs result_path to be exported")
        model = self._model()
        test_input = None
        if test_img is not None:
            usual_axes = "ZYXC" if model.graph.rank == 3 else "YXC"
            stack = plain_stack(model, Image(np.asarray(test_img), axes or usual_axes[: test_img.ndim]))
            test_input = stack.read(0, stack.whole)[None]
        export_model(
            model,
            path,
            name=name or self.name,
            description=description,
            authors=authors,
            license=license,
            test_input=test_input,
        )
        print(f"Exported {path}")


def _tile_counts(stack: Stack, n_tiles: int | Sequence[int] | None) -> list[int]:
    """For each spatial axis, the least number of tiles. A single number is for the longest."""
    axes = stack.image.axes
    counts: list[Any] = [1] * len(axes)
    if np.isscalar(n_tiles):
        longest = max(stack.spatial, key=lambda axis: stack.sizes.get(axis, 1))
        counts[axes.index(longest)] = n_tiles
    elif n_tiles is not None:
        counts = list(np.array(n_tiles, object))
    if len(counts) != len(axes) or not all(is_integer(count, 1) for count in counts):
        raise InputError(
            f"n_tiles must be {len(axes)} whole numbers of at least 1, one for each of {axes}; got {n_tiles}"
        )
    by_axis = dict(zip(axes, counts, strict=True))
    return [by_axis.get(axis, 1) for axis in stack.spatial]


def _predict_views(predictor: Predictor, stack: Stack, resizer: Any, tiles: Sequence[int], *, tta: bool) -> np.ndarray:
    """Each view is padded after it is turned, as in 0.3.x. ``Denoiser`` pads first, which differs for odd sizes."""
    model = predictor.model
    image = stack.image
    # Symmetries act on arrays that end in all the spatial axes and the channels.
    axes = "".join(stack.looped) + stack.spatial + "C"
    x = ArrangedArray(image, image.axes, axes)[...]
    multiples = [1] * len(stack.looped) + [*model.graph.multiple, 1]

    def denoised(pixels: np.ndarray) -> np.ndarray:
        return predict_array(predictor, plain_stack(model, Image(pixels, axes, alpha=image.alpha)), parts=tiles)

    def resized_and_denoised(pixels: np.ndarray) -> np.ndarray:
        if resizer is DEFAULT_RESIZER:
            return denoised(pixels)
        own = resizer or NoResizer()
        return own.after(denoised(own.before(pixels, axes, multiples)), axes)

    views = tta_symmetries(model) if tta else [Symmetry()]
    total = np.zeros(x.shape, np.float32)
    for view in views:
        total += view.undo(resized_and_denoised(view.apply(x)))
    return ArrangedArray(total / len(views), axes, image.axes)[...]
