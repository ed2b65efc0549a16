"""Prediction that is spread over a dask.distributed cluster."""

from __future__ import annotations

import logging
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import numpy as np

from n2v.cores import THREADS, allowed_cores
from n2v.errors import DeviceError, N2VError, require
from n2v.imaging.stack import Region
from n2v.model.model import Model
from n2v.prediction.passage import Tick
from n2v.prediction.predictor import Batch, worker_predictor

if TYPE_CHECKING:
    from distributed import Client, Future

BATCHES_PER_THREAD = 3  # under way at once: one being sent, one computed, one coming back
CORES_PER_LOCAL_WORKER = 4  # a worker shares a tile well among a few
MIN_LOCAL_WORKERS = 2
CONNECT_SECONDS = 15
_MESSAGE_LENGTH = 300


def _denoise_batch(model: Model, device: str | None, pixels: np.ndarray, wanted: Region, tta: bool) -> np.ndarray:
    return worker_predictor(model, device)(pixels, tta, wanted)


def _identity(model: Model) -> Model:
    return model


class Cluster:
    """A ``Runner`` whose workers compute. This process reads and writes, so they need no access to the files."""

    gpu = False
    takes_slabs = False

    def __init__(self, client: Client, model: Model, device: str | None) -> None:
        self.client = client
        self.model = model
        self.device = device
        # A task and not scattered data, so that it can be made again if the worker that holds it dies.
        self._remote_model = client.submit(_identity, model, key=f"n2v-model-{model.fingerprint}")

    @property
    def label(self) -> str:
        """What it runs on, in words."""
        return f"{len(self.client.nthreads())} workers"

    def map(self, batches: Iterable[Batch], tta: bool, waiting: Tick) -> Generator[np.ndarray]:
        """The result for each batch, in order."""
        pending: deque[Future] = deque()
        try:
            for batch in batches:
                pending.append(self._submit(batch, tta))
                threads = max(1, sum(self.client.nthreads().values()))
                while len(pending) > BATCHES_PER_THREAD * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except N2VError:
            raise
        except Exception as error:
            raise DeviceError(f"the cluster failed ({type(error).__name__}: {str(error)[:_MESSAGE_LENGTH]})") from error

    def _submit(self, batch: Batch, tta: bool) -> Future:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(
                _denoise_batch, self._remote_model, self.device, batch.pixels, batch.wanted, tta, pure=False, retries=1
            )


@contextmanager
def connected(scheduler: object) -> Iterator[Client]:
    """A client for an address, a cluster object or ``local``. A client is used as it is, and left open."""
    distributed = require("distributed", "prediction on a cluster")
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    with ExitStack() as closing:
        if scheduler == "local":
            cores = allowed_cores()
            workers = min(cores, max(MIN_LOCAL_WORKERS, cores // CORES_PER_LOCAL_WORKER))
            cluster = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                env={THREADS: str(cores // workers)},  # or each worker would take all cores
                host="127.0.0.1",
                dashboard_address=None,
                memory_limit=0,
                silence_logs=logging.ERROR,
            )
            scheduler = closing.enter_context(cluster)
        try:
            client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise DeviceError(f"no Dask scheduler answers at {scheduler} ({error})") from error
        yield closing.enter_context(client)
