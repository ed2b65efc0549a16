"""The ``N2V`` class of n2v 0.3.x, on top of the engine."""

from __future__ import annotations

import datetime
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from csbdeep.data import NoResizer, PadAndCropResizer

from n2v.blindspot.symmetry import Symmetry
from n2v.config import is_integer
from n2v.errors import InputError, MissingFileError, TrainingError, warn
from n2v.export import export_model
from n2v.files import PathLike, write_bytes
from n2v.images.image import Image
from n2v.legacy import weights as legacy
from n2v.legacy.config import N2VConfig
from n2v.legacy.epochs import Epochs, keras_logs, legacy_run
from n2v.legacy.masking import seeded_generator
from n2v.model.model import Model
from n2v.network import unet
from n2v.network.device import choose, scope_is_cpu
from n2v.network.runtime import keras
from n2v.network.selftest import verified
from n2v.prediction.streaming import Predictor, new_predictor, predict_array, tta_symmetries
from n2v.prediction.suitability import check_image, fitting_stack
from n2v.progress import listening
from n2v.training.loop import Training
from n2v.training.monitor import Monitor

_REFLECT = PadAndCropResizer()


def _device() -> str | None:
    return "cpu" if scope_is_cpu() else None


class N2V:
    """A model in the folder ``basedir/name``. With ``config=None`` it is loaded from there.

    ``name=None`` takes the current time, and ``basedir=None`` keeps everything in memory.
    """

    def __init__(self, config: N2VConfig | None, name: str | None = None, basedir: PathLike | None = ".") -> None:
        if config is not None and not isinstance(config, N2VConfig):
            raise InputError(f"config must be an N2VConfig or None, got {type(config).__name__}")
        if config is not None and not config.is_valid():
            raise InputError(f"Invalid configuration attributes: {', '.join(config.is_valid(True)[1])}")
        if name is not None and not (isinstance(name, str) and name):
            raise InputError(f"name must be a text that is not empty, got {name!r}")
        self.name = name or datetime.datetime.now().strftime("%Y-%m-%d-%H-%M-%S.%f")
        self.basedir = None if basedir is None else Path(basedir)
        self.logdir = None if self.basedir is None else self.basedir / self.name
        self.callbacks: list[Any] = []
        self._optimizer: Any = None
        self._predictors: dict[Any, Predictor] = {}
        if config is not None:
            self.config = config
            self._adopt(legacy.new_model(vars(config), seeded_generator()))
            if self.logdir is not None:
                if self.logdir.exists():
                    warn(f"the model's folder already exists, and training will replace its files: {self.logdir}")
                # Weights that are there keep their own config.json until new weights replace them.
                if not any(self.logdir.glob("*.h5")):
                    self._save_config(self.logdir)
        elif self.logdir is None:
            raise InputError("with config=None the model is loaded, which needs a basedir")
        elif not self.logdir.exists():
            raise MissingFileError(f"{self.logdir / 'config.json'}: no such model")
        else:
            model, stored = legacy.read_legacy(self.logdir)
            self.logdir = self.logdir if self.logdir.is_dir() else self.logdir.parent
            self.config = N2VConfig(np.array([]), **stored)
            self._adopt(model)

    def _adopt(self, model: Model) -> None:
        if model.architecture != getattr(self, "_architecture", None):
            self._architecture, self._predictors = model.architecture, {}
            self.keras_model = unet.build(model.architecture, choose(_device()).profile)
        unet.set_weights(self.keras_model, model.architecture, model.weights)

    def _model(self) -> Model:
        """From ``keras_model`` and ``config`` as they are now, since scripts change both."""
        return legacy.describe(
            vars(self.config), self._architecture, unet.get_weights(self.keras_model, self._architecture)
        )

    def _save_config(self, folder: Path) -> None:
        text = json.dumps(
            vars(self.config), default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
        )
        write_bytes(folder / "config.json", text.encode())

    def _save(self, name: str, model: Model) -> None:
        if self.logdir is not None:
            legacy.write_h5(self.logdir / name, model)
            self._save_config(self.logdir)

    def load_weights(self, name: PathLike = "weights_best.h5") -> None:
        """Load a weights file from the model's folder."""
        self._adopt(legacy.read_legacy((self.logdir or Path()) / name, vars(self.config))[0])

    def prepare_for_training(self, optimizer: Any = None, **kwargs: Any) -> None:
        """Choose a Keras optimizer in place of Adam. Keras callbacks can be added to ``callbacks`` afterwards."""
        if optimizer is not None and not isinstance(optimizer, keras.optimizers.Optimizer):
            raise InputError(f"optimizer must be a Keras optimizer, got {optimizer!r}")
        self._optimizer, self.callbacks = optimizer, []

    def train(
        self, X: np.ndarray, validation_X: np.ndarray, epochs: int | None = None, steps_per_epoch: int | None = None
    ) -> Any:
        """Train on SYXC or SZYXC patches, and return a Keras ``History``. The best weights are loaded at the end."""
        config, start = self.config, legacy.rewired(self._model())
        rate = float(self._optimizer.learning_rate if self._optimizer else config.train_learning_rate)
        schedule = Epochs(
            epochs or config.train_epochs, steps_per_epoch or config.train_steps_per_epoch, rate, config.train_reduce_lr
        )
        device = verified(choose(_device()), start.architecture)
        run = legacy_run(start, config, X, validation_X, schedule, self._optimizer, len(device.names))
        self._adopt(start)
        history, best = keras.callbacks.History(), list[tuple[float, Model]]()
        callbacks = keras.callbacks.CallbackList(
            [*self.callbacks, history], model=self.keras_model, epochs=schedule.epochs
        )
        self.keras_model.stop_training = False

        def end_of_epoch(model: Model) -> bool:
            logs, epoch = keras_logs(model.history[-1]), len(model.history)
            print(
                f"\rEpoch {epoch}/{schedule.epochs} - "
                + " - ".join(f"{name}: {value:.4g}" for name, value in logs.items())
            )
            self._adopt(model)
            self._save("weights_last.h5", model)
            if config.train_checkpoint and logs["val_loss"] < (best[0][0] if best else math.inf):
                best[:] = [(logs["val_loss"], model)]
                self._save(config.train_checkpoint, model)
            callbacks.on_epoch_end(epoch - 1, logs)
            return bool(self.keras_model.stop_training)

        logs = str(self.logdir / "logs") if self.logdir and config.train_tensorboard else None
        shown = Image(X[:1], "S" + "ZYXC"[-start.architecture.rank - 1 :])
        callbacks.on_train_begin()
        try:
            with listening(None) as listener:
                last = Training(
                    run,
                    device,
                    Monitor(device, listener, preview=lambda: shown, tensorboard=logs),
                    on_check=end_of_epoch,
                )()
        except TrainingError as error:
            error.model = self
            raise
        self._save("weights_last.h5", last)
        self._adopt(best[0][1] if best else last)
        callbacks.on_train_end()
        return history

    def predict(
        self, img: np.ndarray, axes: str, resizer: Any = _REFLECT, n_tiles: Any = None, tta: bool = False
    ) -> np.ndarray:
        """Denoise ``img``. ``n_tiles`` has one count per axis; without it, tiles are chosen to fit in memory."""
        model, device = self._model(), choose(_device())
        stack = fitting_stack(model, Image(np.asarray(img), axes))
        image = stack.image
        check_image(model, stack)
        if np.isscalar(n_tiles):
            longest = max(stack.spatial, key=lambda axis: image.sizes.get(axis, 1))
            n_tiles = [n_tiles if axis == longest else 1 for axis in image.axes]
        if n_tiles is not None and (len(n_tiles) != image.ndim or not all(is_integer(n, 1) for n in n_tiles)):
            raise InputError(
                f"n_tiles must be {image.ndim} whole numbers of at least 1, one for each of {axes}; got {n_tiles}"
            )
        parts = [dict(zip(image.axes, n_tiles or (), strict=False)).get(axis, 1) for axis in stack.spatial]
        if device not in self._predictors:
            self._predictors[device] = new_predictor(model, _device())
        self._predictors[device].load(model)
        order = "".join(axis for axis in "STZYXC" if axis in image.axes + stack.spatial + "C")
        multiples = [dict(zip(stack.spatial, model.architecture.multiple, strict=True)).get(axis, 1) for axis in order]
        present = [image.axes.index(axis) for axis in order if axis in image.axes]
        x = np.asarray(image).transpose(present).reshape([image.sizes.get(axis, 1) for axis in order])
        # Each view is padded after it is turned, as in 0.3.x. The engine pads first, which differs for odd sizes.
        views, resizer, total = (
            tta_symmetries(model) if tta else [Symmetry()],
            resizer or NoResizer(),
            np.zeros(x.shape, np.float32),
        )
        for view in views:
            turned = view.apply(x) if resizer is _REFLECT else resizer.before(view.apply(x), order, multiples)
            seen = fitting_stack(model, Image(turned, order, alpha=image.alpha))
            result = predict_array(self._predictors[device], seen, parts=parts)
            total += view.undo(result if resizer is _REFLECT else resizer.after(result, order))
        return (total / len(views)).reshape([image.shape[i] for i in present]).transpose(np.argsort(present))

    def export_TF(
        self,
        name: str | None = None,
        description: str = "Self-supervised denoising with Noise2Void.",
        authors: Sequence[str] = (),
        test_img: np.ndarray | None = None,
        axes: str | None = None,
        patch_shape: Any = None,
        license: str = "BSD-3-Clause",
        result_path: PathLike | None = None,
        fname: PathLike | None = None,
    ) -> None:
        """Write a BioImage.IO package into ``result_path``, by default the model's folder."""
        folder = self.logdir if result_path is None else Path(result_path).absolute()
        if fname is None and folder is None:
            raise InputError("a model without a basedir needs result_path to be exported")
        path = Path(fname or f"{folder}/{folder and folder.absolute().stem}.bioimage.io.zip")
        model, test_input = self._model(), None
        if test_img is not None:
            stack = fitting_stack(
                model, Image(np.asarray(test_img), axes or "ZYXC"[-model.architecture.rank - 1 :][: test_img.ndim])
            )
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
