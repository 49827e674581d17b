"""A long sequence of records in a twentieth of their memory."""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
_RUN = 64  # records that are compressed together


class Packed(Sequence[T]):
    """Each look gives a fresh copy of a record."""

    def __init__(self, records: Iterable[T]) -> None:
        self._runs: list[bytes] = []
        self._size, waiting = 0, iter(records)
        while run := list(islice(waiting, _RUN)):
            self._runs.append(zlib.compress(pickle.dumps(run), 1))
            self._size += len(run)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[T]:
        return (record for run in self._runs for record in pickle.loads(zlib.decompress(run)))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[place] for place in range(self._size)[index]]
        run, place = divmod(range(self._size)[index], _RUN)
        return pickle.loads(zlib.decompress(self._runs[run]))[place]
