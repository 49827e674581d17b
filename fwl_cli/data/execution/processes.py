"""Share many small tasks among processes. Threads would not help: such tasks are mostly Python."""

import atexit
import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def in_processes(function: Callable[[Any], T], items: Iterable[Any], count: int) -> Iterator[T]:
    """Results in order, from `count` processes. This is one of them, and takes an item whenever the others are busy.

    The others start afresh, since a fork would lack Polars' threads and wait for them.
    """
    pool = ProcessPoolExecutor(count - 1, multiprocessing.get_context("spawn"), _follow_parent, gc.get_threshold())
    waiting: deque[Future[T]] = deque()
    try:
        for _ in range(count - 1):
            pool.submit(bool, function)  # They start, and import what it needs, while the first items are made.
        for item in items:
            if sum(not future.done() for future in waiting) < 2 * (count - 1):
                waiting.append(pool.submit(function, item))
            else:
                waiting.append(Future())
                waiting[-1].set_result(function(item))
            while waiting and waiting[0].done():
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
    except BrokenExecutor as error:
        raise ChildProcessError("a process that was fitting groups was killed") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent(*thresholds: int) -> None:
    """Collect garbage as seldom as the parent does, leave Ctrl-C to it, and end when it does."""

    def leave_with(parent: Any) -> None:
        parent.join()
        os._exit(0)

    gc.set_threshold(*thresholds)
    atexit.register(os._exit, 0)  # Taking the interpreter apart is slow with Polars loaded.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with, args=(multiprocessing.parent_process(),), daemon=True).start()
