"""Prediction with Dask: lazily on Dask arrays, and spread over a dask.distributed cluster."""

from __future__ import annotations

import logging
import os
import threading
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from n2v.errors import DeviceError, N2VError, require
from n2v.images.image import Image
from n2v.images.stack import Stack
from n2v.model.model import Model
from n2v.prediction.suitability import check_image
from n2v.prediction.tiles import padding, plan_tiles

_loaded: dict[tuple[str, str | None], Any] = {}
_lock = threading.Lock()


def _predictor(model: Model, device: str | None) -> Any:
    """The network is built once in each process, and kept until another model comes."""
    from n2v.prediction.streaming import new_predictor

    key = model.fingerprint, device
    with _lock:
        if key not in _loaded:
            _loaded.clear()
            _loaded[key] = new_predictor(model, device)
        return _loaded[key]


def _denoise_batch(model: Model, device: str | None, batch: np.ndarray, tta: bool) -> np.ndarray:
    return np.asarray(_predictor(model, device)(batch, tta))


def _identity(value: Any) -> Any:
    return value


class Cluster:
    """Workers compute; this process reads and writes, so they need no access to the files."""

    gpu = False

    def __init__(self, client: Any, model: Model, device: str | None) -> None:
        self.client, self.model, self.device = client, model, device
        # A task and not scattered data, so that it can be made again if the worker that holds it dies.
        self.remote = client.submit(_identity, model, key=f"n2v-model-{model.fingerprint}")

    @property
    def label(self) -> str:
        return f"{len(self.client.nthreads())} workers"

    def map(self, batches: Iterable[np.ndarray], tta: bool) -> Iterator[np.ndarray]:
        pending: deque[Any] = deque()
        try:
            for batch in batches:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    pending.append(
                        self.client.submit(_denoise_batch, self.remote, self.device, batch, tta, pure=False, retries=1)
                    )
                while len(pending) > 3 * max(1, sum(self.client.nthreads().values())):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except N2VError:
            raise
        except Exception as error:
            raise DeviceError(f"the cluster failed ({type(error).__name__}: {str(error)[:300]})") from error


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A client for an address, a cluster object or ``local``. A client is used as it is, and left open."""
    distributed = require("distributed", "--scheduler")
    with ExitStack() as closing:
        if isinstance(scheduler, distributed.Client):
            yield scheduler
            return
        if scheduler == "local":
            workers = max(2, (os.cpu_count() or 1) // 4)
            scheduler = closing.enter_context(
                distributed.LocalCluster(
                    n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit=0,
                    silence_logs=logging.ERROR,
                )
            )  # fmt: skip
        try:
            client = closing.enter_context(distributed.Client(scheduler, timeout=15, set_as_default=False))
        except (OSError, ValueError, TypeError) as error:
            raise DeviceError(f"no Dask scheduler answers at {scheduler} ({error})") from error
        yield client


def is_dask(data: Any) -> bool:
    return hasattr(data, "dask") and hasattr(data, "map_overlap")


def _denoise_block(
    block: np.ndarray, model: Model, like: Image, options: dict[str, Any], block_info: Any = None
) -> np.ndarray:
    from n2v.prediction.streaming import predict_array

    stack = Stack(replace(like, data=block), model.architecture.rank, model.architecture.time_context)
    if all(
        at == count // 2 for at, count in zip(block_info[0]["chunk-location"], block_info[0]["num-chunks"], strict=True)
    ):
        check_image(model, stack)
    return predict_array(_predictor(model, options["device"]), stack, memory=options["memory"], tta=options["tta"])


def lazy_prediction(model: Model, stack: Stack, **options: Any) -> Any:
    """A Dask array whose blocks overlap by the receptive field. Nothing is computed here."""
    import dask.array as da

    architecture = model.architecture
    x: Any = stack.image.data  # a Dask array
    halo = [-(-h // m) * m for h, m in zip(architecture.halo, architecture.multiple, strict=True)]
    tiling = plan_tiles(stack.shape, architecture.multiple, halo, 2**22)
    chunks, depths, crop = dict.fromkeys(range(x.ndim), 1), dict.fromkeys(range(x.ndim), 0), [slice(None)] * x.ndim
    for i, letter in enumerate(stack.image.axes):
        if letter in stack.spatial:
            axis = tiling.axes[stack.spatial.index(letter)]
            before, after = padding(axis.size, axis.multiple)
            if before + after:
                x = da.take(x, np.pad(np.arange(axis.size), (before, after), mode="reflect"), axis=i)
            chunks[i], depths[i] = (axis.core, axis.halo) if axis.count > 1 else (-1, 0)
            crop[i] = slice(before, before + axis.size)
        elif letter == "T" and stack.context:
            chunks[i], depths[i] = (
                (8 * stack.context, 2 * stack.context) if x.shape[i] > 16 * stack.context else (-1, 0)
            )
        elif letter == "C":
            chunks[i] = -1
    x = x.rechunk(chunks)
    # A last block that is shorter than the overlap joins the one before, which keeps all of them on the pooling grid.
    x = x.rechunk([(*c[:-2], c[-2] + c[-1]) if c[-1] < depths[i] else c for i, c in enumerate(x.chunks)])
    overlapping = da.overlap.overlap(x, depth=depths, boundary="none", allow_rechunk=False)
    like = replace(stack.image, data=np.zeros([n if a == "C" else 1 for a, n in stack.sizes.items()]))
    denoised = overlapping.map_blocks(
        _denoise_block, model=model, like=like, options=options, meta=np.empty((0,) * x.ndim, np.float32)
    )
    return da.overlap.trim_internal(denoised, depths, boundary="none")[tuple(crop)]
