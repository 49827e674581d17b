"""Share many small tasks among forked processes. Threads would not help: such tasks are mostly Python."""

import gc
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import BinaryIO, NoReturn, TypeVar

T = TypeVar("T")
SHARE = 16  # tasks whose results travel together


def forked_map(function: Callable[[int], T], tasks: range, processes: int) -> Iterator[T]:
    """Results in order. `function` must not need Polars' threads, which a forked process lacks."""
    shares = [tasks[start : start + SHARE] for start in range(0, len(tasks), SHARE)]
    # Only on Linux are the system's own libraries safe to use after a fork.
    processes = max(1, min(processes, len(shares) // 2)) if sys.platform == "linux" else 1
    with ExitStack() as stack:
        # A collection would touch every old object, and so copy the pages that the processes share.
        gc.freeze()
        stack.callback(gc.unfreeze)
        pipes: list[BinaryIO] = []
        for child in range(1, processes):
            reading, writing = os.pipe()
            pipes.append(stack.enter_context(os.fdopen(reading, "rb")))
            with os.fdopen(writing, "wb") as pipe:
                if not (pid := os.fork()):
                    _serve(function, shares[child::processes], pipe, pipes)
                stack.callback(_end, pid)
        for number, share in enumerate(shares):
            owner = number % processes
            yield from _received(pipes[owner - 1]) if owner else map(function, share)


def _serve(function: Callable[[int], T], shares: list[range], pipe: BinaryIO, others: list[BinaryIO]) -> NoReturn:
    try:
        for other in others:
            other.close()  # so that writing fails once the parent has gone
        for share in shares:
            try:
                pickle.dump([function(task) for task in share], pipe)
            except Exception as error:
                pickle.dump(error, pipe)
            pipe.flush()
    finally:
        os._exit(0)  # Temporary files and buffered output are the parent's to deal with.


def _received(pipe: BinaryIO) -> list[T]:
    try:
        results: list[T] | Exception = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError) as error:
        raise ChildProcessError("a process that was fitting groups was killed") from error
    if isinstance(results, Exception):
        raise results
    return results


def _end(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
