"""Split the rows by `--by`, with as few reads as the memory allows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from fwl_cli.batch import Batch, Floats, Ints, Levels
from fwl_cli.data.dataset.coding import KeyIndex
from fwl_cli.data.dataset.survey import Survey
from fwl_cli.data.execution.forks import forked_map
from fwl_cli.data.execution.stream import Stream, reported
from fwl_cli.data.sample.census import Sieve, take_census
from fwl_cli.data.sample.sample import Pool, no_rows, sieve_for
from fwl_cli.errors import InputError
from fwl_cli.records.request import Term, term_name
from fwl_cli.records.result import DroppedRows

T = TypeVar("T")
MOST_GROUPS = 100_000
JOINED_ROWS = 2**15  # smaller pieces of a group are joined, since each batch costs its Python calls


@dataclass(frozen=True)
class Groups:
    survey: Survey
    stream: Stream
    sieve: Sieve
    levels: Levels
    rows: Ints  # in each group
    ungrouped: int  # rows whose group is missing

    def map(self, function: Callable[[Pool], T], room: int, processes: int) -> Iterator[T]:
        """Apply `function` to each group in order. One pass picks out as many groups as fit in `room` bytes."""
        row_bytes = 8 * (len(self.survey.loader.numbers) + 2 * len(self.survey.loader.factors) + 2)
        results = self._results(function, room // row_bytes, processes)
        return reported(results, "groups", len(self.rows), self.stream.progress)

    def _results(self, function: Callable[[Pool], T], most_rows: int, processes: int) -> Iterator[T]:
        index, ends, start = KeyIndex(self.levels.keys), np.cumsum(self.rows), 0
        while start < len(ends):
            fitting = int(np.searchsorted(ends, ends[start] - self.rows[start] + most_rows, side="right"))
            wanted = range(start, max(fitting, start + 1))
            pick = partial(_sorted_by_group, self.sieve, index, wanted)
            if fitting > start:
                pieces = list(self.stream.map(partial(_held, pick), "grouping"))
                small = self.rows[start:fitting].max() <= JOINED_ROWS
                task = partial(self._apply, function, pieces, start)
                yield from forked_map(task, wanted, processes if small else 1)
                del pieces, task
            else:
                yield function(self._pool(start, replace(self.stream, progress=None).then(partial(_rows_of, pick))))
            start = wanted.stop

    def _apply(self, function: Callable[[Pool], T], pieces: Sequence["_Piece"], first: int, code: int) -> T:
        return function(self._pool(code, Stream(_joined(pieces, code - first), self.stream.workers)))

    def _pool(self, code: int, stream: Stream) -> Pool:
        by, filtered = self.sieve.model.by, self.survey.findings.filtered
        group = dict(zip(by, self.levels.value(code), strict=True))
        if not filtered:
            return Pool(stream, 0, group, self.ungrouped)
        places = np.unravel_index(self.levels.keys[code], self.sieve.shapes[by])
        stored = tuple(self.survey.dictionaries[name].series.item(int(i)) for name, i in zip(by, places, strict=True))
        return Pool(stream, filtered[stored], group, self.ungrouped)


def find_groups(survey: Survey, stream: Stream) -> Groups:
    by = survey.loader.model.by
    sieve = sieve_for(survey, (by,), by, weighed=False)
    sieve = replace(sieve, model=replace(sieve.model, freq_weights=None, absorb=(), cluster=()))
    census = take_census(stream, sieve)
    if not census.rows:
        raise no_rows(DroppedRows(survey.findings.filtered.total(), census.missing), census.missing_by_column)
    tally = census.tallies[by]
    if len(tally) > MOST_GROUPS:
        raise InputError(f"--by {term_name(by)} makes {len(tally):,} groups; the limit is {MOST_GROUPS:,}.")
    return Groups(survey, stream, sieve, census.levels(survey.dictionaries)[by], tally.counts, census.missing)


def _sorted_by_group(sieve: Sieve, index: KeyIndex, wanted: range, batch: Batch) -> tuple[Batch, Ints]:
    """The rows of the wanted groups, group by group, and where each group starts."""
    batch = sieve.sift(batch)
    codes = index(sieve.keys(batch, sieve.model.by))
    inside = np.flatnonzero((codes >= wanted.start) & (codes < wanted.stop))
    codes = codes[inside] - wanted.start
    # NumPy sorts 16-bit keys by radix.
    order = inside[np.argsort(codes.astype(np.uint16) if len(wanted) <= 2**16 else codes, kind="stable")]
    starts = np.concatenate([[0], np.cumsum(np.bincount(codes, minlength=len(wanted)))])
    return batch.take(order), starts


def _rows_of(pick: partial[tuple[Batch, Ints]], batch: Batch) -> Batch:
    return pick(batch)[0]


@dataclass(frozen=True)
class _Piece:
    """A copy of a batch's picked rows, so that the rest can go. Stacked, a group's columns come out in one slice."""

    names: Sequence[str]
    factors: Sequence[Term]
    numbers: Floats  # (names, rows)
    integers: Ints  # (1 + factors, rows): places in the input, then codes
    starts: Ints  # of each group


def _held(pick: partial[tuple[Batch, Ints]], batch: Batch) -> _Piece:
    picked, starts = pick(batch)
    numbers = np.empty((len(picked.stored), len(picked)))
    for row, name in zip(numbers, picked.stored, strict=True):
        row[:] = picked.column(name)
    integers = np.vstack([picked.rows, *picked.codes.values()])
    return _Piece(list(picked.stored), list(picked.codes), numbers, integers, starts)


def _joined(pieces: Sequence[_Piece], group: int) -> list[Batch]:
    batches, waiting, rows = [], [], 0
    for piece in pieces:
        start, stop = piece.starts[group : group + 2].tolist()
        if stop > start:
            waiting.append((piece.numbers[:, start:stop], piece.integers[:, start:stop]))
            rows += stop - start
        if rows >= JOINED_ROWS or (rows and piece is pieces[-1]):
            numbers, (places, *codes) = (
                np.concatenate(runs, 1) if runs[1:] else runs[0] for runs in zip(*waiting, strict=True)
            )
            stored = dict(zip(piece.names, numbers, strict=True))
            batches.append(Batch(stored, places, dict(zip(piece.factors, codes, strict=True))))
            waiting, rows = [], 0
    return batches
