"""A part of the table: one piece of a large file, or several small files together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from fwl_cli.data.files.sheet import Hints, Piece
from fwl_cli.frozen import frozen

_MOST_MEMBERS = 64


@frozen()
class Member:
    """A piece, with its file's columns matched to the table's."""

    piece: Piece
    file: str | None  # None where the table has only one
    sources: Sequence[int | str]  # for each of the table's columns, a position in the file or a partition's value

    def load(self, positions: Sequence[int], hints: Hints) -> list[pl.Series]:
        sources = [self.sources[position] for position in positions]
        stored = [source for source in sources if isinstance(source, int)] or [0]
        floats = frozenset(source for at in hints.floats if isinstance(source := self.sources[at], int))
        loaded = dict(zip(stored, self.piece.load(stored, replace(hints, floats=floats)), strict=True))
        rows = len(loaded[stored[0]])
        return [loaded[at] if isinstance(at, int) else pl.repeat(at or None, rows, dtype=pl.String, eager=True)
                for at in sources]  # fmt: skip


@frozen()
class Part:
    members: tuple[Member, ...]

    def load(self, positions: Sequence[int], dtypes: Sequence[pl.DataType], hints: Hints) -> list[pl.Series]:
        """The columns in `dtypes`, or as floats where hinted."""
        loads = [member.load(positions, hints) for member in self.members]
        columns = []
        for position, dtype, *runs in zip(positions, dtypes, *loads, strict=True):
            if position in hints.floats and runs:
                if len({run.dtype for run in runs}) > 1:
                    return self.load(positions, dtypes, Hints())
                dtype = runs[0].dtype
            runs = [run if run.dtype == dtype else run.cast(dtype) for run in runs] or [pl.Series(dtype=dtype)]
            columns.append(runs[0] if len(runs) == 1 else pl.concat(runs, rechunk=True))
        return columns

    def find(self, row: int) -> tuple[Member, int]:
        for member in self.members:
            if member is self.members[-1] or row < (rows := len(member.load([0], Hints())[0])):
                break
            row -= rows
        return member, row

    def locate(self, row: int) -> str:
        member, row = self.find(row)
        return member.piece.locate(row) + (f" of {member.file}" if member.file else "")


def gather(members: Iterable[Member]) -> Iterator[Part]:
    """At least one part, so that a table with no rows still has its types."""
    run: list[Member] = []
    for member in members:
        if run and (len(run) == _MOST_MEMBERS or sum(one.piece.share for one in (*run, member)) > 1):
            yield Part(tuple(run))
            run = []
        run.append(member)
    yield Part(tuple(run))
