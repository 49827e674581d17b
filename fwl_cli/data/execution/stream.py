"""A source of batches that are held in memory or read again for each pass, and the threads that do the pass."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Protocol, TypeVar

from fwl_cli.batch import Batch, Computed
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Progress

T = TypeVar("T")


class Workers(Protocol):
    remote: ClassVar[bool]  # so that what a function returns has to travel

    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """Results in order, with few of them waiting at a time."""


@frozen()
class Threads:
    count: int
    remote: ClassVar[bool] = False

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


@frozen()
class Stream:
    items: Sequence[Any]  # what `steps` turn into batches, at each pass
    workers: Workers
    progress: Progress | None = None
    steps: tuple[Callable[[Any], Batch], ...] = ()
    resident: bool = True  # so that a pass reads no file
    room: int = 0  # bytes that `held` may still use

    def map(self, function: Callable[[Batch], T], stage: str) -> Iterator[T]:
        results = self.workers.map(partial(_apply, self.steps, function), self.items)
        return reported(results, stage, len(self.items), self.progress)

    def first(self, function: Callable[[Batch], T]) -> T:
        attempt = partial(_apply, self.steps, lambda batch: [function(batch)] if len(batch) else [])
        return next(result for item in self.items for found in self.workers.map(attempt, [item]) for result in found)

    def then(self, step: Callable[[Batch], Batch]) -> "Stream":
        return replace(self, steps=(*self.steps, step))

    def held(self) -> "Stream":
        """With the steps taken once and for all, if the rows are in memory and there is room for what the steps add."""
        if not self.resident or not self.steps:
            return self
        batches, added = [], 0
        for item, batch in zip(self.items, replace(self, progress=None).map(lambda batch: batch, ""), strict=True):
            batches.append(batch)
            old = set(map(id, _per_row(item)))
            added += sum(array.nbytes for array in _per_row(batch) if id(array) not in old)
            if added * len(self.items) > self.room * len(batches):
                return self
        return replace(self, items=batches, steps=(), room=self.room - added)


def _apply(steps: Sequence[Callable[[Any], Batch]], function: Callable[[Batch], T], item: Any) -> T:
    for step in steps:
        item = step(item)
    return function(item)


def _per_row(batch: Batch) -> list[Computed]:
    return [*batch.codes.values(), *batch.computed.values(), *([] if batch.kept is None else [batch.kept])]
