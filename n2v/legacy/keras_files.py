"""Letting ``keras_model`` read and write the .h5 files of Keras 2, which Keras 3 refuses or lays out otherwise."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from n2v.files import PathLike, check_output
from n2v.legacy.storage import H5_SUFFIXES
from n2v.legacy.weight_files import has_keras_3_layout, write_h5
from n2v.model.model import Model
from n2v.network.backend import KerasModel

_KERAS_3_WEIGHTS = ".weights.h5"


def is_keras_3_file(path: Path) -> bool:
    """Whether Keras 3 itself must read it."""
    return path.suffix.lower() == ".keras" or has_keras_3_layout(path)


def use_old_files(keras_model: KerasModel, current: Callable[[], Model], load_old: Callable[[Path], None]) -> None:
    """Replace its ``save``, ``save_weights`` and ``load_weights``. Keras 3's own files are still left to Keras."""
    stock = type(keras_model)

    def saving(stock_method: Callable[..., None]) -> Callable[..., None]:
        def save(filepath: PathLike, overwrite: bool = True, *args: Any, **options: Any) -> None:
            path = Path(filepath)
            if path.suffix.lower() not in H5_SUFFIXES or path.name.endswith(_KERAS_3_WEIGHTS):
                stock_method(keras_model, filepath, overwrite, *args, **options)
                return
            check_output(path, overwrite=overwrite)
            write_h5(path, current())

        return save

    def load_weights(filepath: PathLike, *args: Any, **options: Any) -> None:
        path = Path(filepath)
        if path.suffix.lower() in H5_SUFFIXES and not is_keras_3_file(path):
            load_old(path)
        else:
            stock.load_weights(keras_model, filepath, *args, **options)

    keras_model.save = saving(stock.save)
    keras_model.save_weights = saving(stock.save_weights)
    keras_model.load_weights = load_weights
