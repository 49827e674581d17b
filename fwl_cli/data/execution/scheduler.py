"""Run the passes on a Dask cluster. Its workers get the same functions as local threads do."""

import asyncio
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar, cast
from uuid import uuid4

from fwl_cli.data.execution.stream import ahead
from fwl_cli.errors import InputError, missing_extra
from fwl_cli.frozen import frozen

T = TypeVar("T")
CONNECT_SECONDS = 3
FETCH_SECONDS = 300  # for a finished task, whose worker may just have died
WORKER_SECONDS = 20  # how long to wait while the cluster has no worker


@frozen()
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

        from distributed import KilledWorker, wait

        while True:
            try:
                # Dask shares one transfer among fetches, so a fetch that is cut short would break the next.
                with self.client.as_current():
                    wait([task], timeout=1)  # type: ignore[no-untyped-call]
                return task.result(timeout=FETCH_SECONDS)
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


@frozen()
class _Opaque:
    """Keeps Dask from reading a tuple as a task."""

    item: Any


def _apply(function: Callable[[Any], T], wrapped: _Opaque) -> T:
    return function(wrapped.item)


async def _versions_of_scheduler(address: str) -> Any:
    """Asked without a client, which would already exchange pickles."""
    from distributed import Security, rpc

    arguments = Security().get_connection_args("client")  # type: ignore[no-untyped-call]
    async with rpc(address, connection_args=arguments) as scheduler:  # type: ignore[no-untyped-call]
        return (await scheduler.versions(packages=[]))["packages"]


def _refuse_other_versions(machine: str, theirs: Mapping[str, str | None]) -> None:
    """Pickled functions do not carry over between them. Python's patch releases agree."""
    from distributed.versions import get_versions

    ours = get_versions()["packages"]
    for package, parts in (("python", 2), ("dask", None), ("distributed", None)):
        there, here = (".".join(str(versions.get(package)).split(".")[:parts]) for versions in (theirs, ours))
        if there != here:
            name = package if package == "distributed" else package.title()
            raise InputError(
                f"{machine} runs {name} {there}, but this is {name} {here}. "
                "Use the same versions of Python and Dask on every machine, or leave out --scheduler."
            )


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    try:
        from distributed import Client
        from distributed.versions import VersionMismatchWarning
    except ImportError as error:
        raise missing_extra("--scheduler", "dask") from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")  # It is the level tables, which have to travel.
    warnings.filterwarnings("ignore", category=VersionMismatchWarning)  # What matters is refused.
    try:
        # Dask's own timeout does not cover a server that accepts the connection and then says nothing.
        versions = asyncio.run(asyncio.wait_for(_versions_of_scheduler(address), CONNECT_SECONDS))
        _refuse_other_versions(f"The scheduler at {address}", versions)
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except InputError:
        raise
    except Exception as error:  # Whatever else listens there may answer with anything.
        raise InputError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, or leave out --scheduler."
        ) from error
    with client:
        cluster = Cluster(client, address)
        cluster.wait_for_a_worker()
        for worker, found in cast(Any, client.get_versions())["workers"].items():
            _refuse_other_versions(f"The worker at {worker}", found["packages"])
        yield cluster
