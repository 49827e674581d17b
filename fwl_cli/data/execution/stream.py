"""A source of batches that are held in memory or read again for each pass, and the threads that do the pass."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

from fwl_cli.batch import Batch
from fwl_cli.records.request import Progress

T = TypeVar("T")


class Workers(Protocol):
    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """Results in order, with few of them waiting at a time."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Threads:
    count: int

    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        if len(items) < 2:
            yield from map(function, items)
            return
        pool = ThreadPoolExecutor(self.count)
        try:
            yield from (future.result() for future in ahead((pool.submit(function, i) for i in items), self.count + 2))
        finally:
            pool.shutdown(cancel_futures=True)


def ahead(started: Iterable[T], most: int) -> Iterator[T]:
    """Keep `most` tasks running ahead of the one that is handed out."""
    waiting: deque[T] = deque()
    for future in started:
        waiting.append(future)
        if len(waiting) >= most:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def reported(results: Iterable[T], stage: str, total: int, progress: Progress | None) -> Iterator[T]:
    for done, result in enumerate(results, 1):
        if progress:
            progress(stage, done, total)
        yield result


@dataclass(frozen=True)
class Stream:
    items: Sequence[Any]  # batches, or what `load` turns into batches
    workers: Workers
    progress: Progress | None = None
    load: Callable[[Any], Batch] | None = None

    @property
    def resident(self) -> bool:
        return self.load is None

    def map(self, function: Callable[[Batch], T], stage: str) -> Iterator[T]:
        results = self.workers.map(self._after_load(function), self.items)
        return reported(results, stage, len(self.items), self.progress)

    def first(self, function: Callable[[Batch], T]) -> T:
        attempt = self._after_load(lambda batch: [function(batch)] if len(batch) else [])
        return next(result for item in self.items for found in self.workers.map(attempt, [item]) for result in found)

    def then(self, change: Callable[[Batch], Batch]) -> "Stream":
        """The changed batches: computed now if they are held, and at each read if not."""
        if self.resident:
            return replace(self, items=list(self.workers.map(change, self.items)))
        return replace(self, load=self._after_load(change))

    def _after_load(self, function: Callable[[Batch], T]) -> Callable[[Any], T]:
        return function if self.load is None else partial(_compose, function, self.load)


def _compose(outer: Callable[[Batch], T], inner: Callable[[Any], Batch], item: Any) -> T:
    return outer(inner(item))
