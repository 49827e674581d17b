"""Run the passes on a Dask cluster. Its workers get the same functions as local threads do."""

import asyncio
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar
from uuid import uuid4

from fwl_cli.data.execution.stream import ahead
from fwl_cli.errors import InputError, missing_extra

T = TypeVar("T")
CONNECT_SECONDS = 3
WORKER_SECONDS = 20  # how long to wait while the cluster has no worker


@dataclass(frozen=True)
class Cluster:
    client: Any
    address: str
    remote: ClassVar[bool] = True

    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        import cloudpickle

        # The function carries the level tables, so it goes to the scheduler once a pass and not once a batch.
        # As a task, unlike scattered data, it outlives the worker that holds it.
        shared = self.client.submit(cloudpickle.loads, cloudpickle.dumps(function), key=f"fwl-pass-{uuid4().hex}")
        tasks = (self.client.submit(_apply, shared, _Opaque(item), key=f"fwl-batch-{uuid4().hex}") for item in items)
        for task in ahead(tasks, 2 * sum(self.client.nthreads().values()) + 2):
            yield self._result(task)

    def _result(self, task: Any) -> Any:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        while True:
            try:
                return task.result(timeout=1)
            except TimeoutError:
                self.wait_for_a_worker()
            except (KilledWorker, CancelledError) as error:
                raise InputError(
                    f"The cluster at {self.address} lost its scheduler, or kept losing workers."
                ) from error
            except ModuleNotFoundError as error:
                raise InputError(f"A worker at {self.address} lacks {error.name}. Install fwl there too.") from error

    def wait_for_a_worker(self) -> None:
        try:
            self.client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except OSError as error:
            raise InputError(
                f"The scheduler at {self.address} has no worker, or has gone. Start one: dask worker {self.address}"
            ) from error


@dataclass(frozen=True)
class _Opaque:
    """Keeps Dask from reading a tuple as a task."""

    item: Any


def _apply(function: Callable[[Any], T], wrapped: _Opaque) -> T:
    return function(wrapped.item)


async def _greet(address: str) -> None:
    from distributed.comm.core import connect

    (await connect(address)).abort()  # type: ignore[no-untyped-call]


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    try:
        from distributed import Client
    except ImportError as error:
        raise missing_extra("--scheduler", "dask") from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")  # It is the level tables, which have to travel.
    try:
        # Dask's own timeout does not cover a server that accepts the connection and then says nothing.
        asyncio.run(asyncio.wait_for(_greet(address), CONNECT_SECONDS))
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except Exception as error:  # Whatever else listens there may answer with anything.
        raise InputError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, or leave out --scheduler."
        ) from error
    with client:
        cluster = Cluster(client, address)
        cluster.wait_for_a_worker()
        yield cluster
