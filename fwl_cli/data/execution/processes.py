"""Share many small tasks among processes. Threads would not help: such tasks are mostly Python."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, TypeVar

from fwl_cli.data.execution.stream import ahead

T = TypeVar("T")


def in_processes(function: Callable[[Any], T], items: Iterable[Any], count: int) -> Iterator[T]:
    """Results in order. The processes start afresh, since a fork would lack Polars' threads and wait for them."""
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        yield from (future.result() for future in ahead((pool.submit(function, item) for item in items), 2 * count))
    except BrokenExecutor as error:
        raise ChildProcessError("a process that was fitting groups was killed") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does."""

    def leave_with(parent: Any) -> None:
        parent.join()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with, args=(multiprocessing.parent_process(),), daemon=True).start()
