"""Every row of some columns, typed and coded once. It knows no model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwl_cli.batch import Batch, Ints
from fwl_cli.data.dataset.dictionary import Dictionary, Encoder, Tidy
from fwl_cli.data.execution.stream import Stream
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Allowance, Term

T = TypeVar("T")
BYTES_PER_VALUE = 120  # of a dictionary while it grows


@frozen()
class Summary:
    """Of a numeric column."""

    largest: float = 0.0  # in absolute value; or a bound on it, where that is far from both limits
    gaps: bytes = b""  # a digest of where values are missing; empty where none is
    coarse: bool = False  # rounded to single precision

    @staticmethod
    def of(values: NDArray[Any]) -> "Summary":
        if values.dtype.kind != "f":
            return Summary(1.0)  # An integer is never too large or too small to square.
        with np.errstate(all="ignore"):
            squares = float(np.dot(values, values)) if values.dtype == np.float64 else 0.0
        if 1e-200 < squares < 1e200:
            return Summary(squares**0.5)  # One product clears the usual column.
        low, high, gaps = values.min(initial=0), values.max(initial=0), b""
        if np.isnan(high):
            low, high = np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)
            gaps = _digest(np.packbits(np.isnan(values)).data)
        largest = max(-float(low), float(high))
        # Single precision holds small whole numbers exactly.
        coarse = values.dtype == np.float32 and (largest > 2**24 or (np.abs(values - np.rint(values)) > 0).any())
        return Summary(largest, gaps, bool(coarse))

    def then(self, other: "Summary", part: int) -> "Summary":
        gaps = _digest(b"%b%b%d" % (self.gaps, other.gaps, part)) if other.gaps else self.gaps
        return Summary(max(self.largest, other.largest), gaps, self.coarse or other.coarse)


def _digest(data: bytes | memoryview) -> bytes:
    from hashlib import blake2b  # It loads OpenSSL.

    return blake2b(data).digest()


@frozen()
class Columns:
    """One part, before its levels have codes."""

    size: int
    numbers: Mapping[str, NDArray[Any]]  # from `as_array`
    factors: Mapping[str, pl.Series]  # from `as_factor`


def as_array(column: pl.Series) -> NDArray[Any]:
    """NaN where missing. Dates are days since 1970."""
    column = column.alias("")
    if column.dtype in (pl.Date, pl.Datetime):
        column = column.dt.epoch("us") / 86_400e6
    elif column.dtype == pl.Boolean:
        column = column.cast(pl.Int8)
    elif column.dtype in (pl.Int128, pl.UInt128, pl.Float16, pl.Null) or column.dtype.is_decimal():
        column = column.cast(pl.Float64)
    # `to_numpy` would fill and join too, but without letting other threads run.
    if column.has_nulls():
        column = column.cast(column.dtype if column.dtype.is_float() else pl.Float64).fill_null(np.nan)
    return column.rechunk().to_numpy()


@frozen()
class Dataset:
    parts: Stream  # of the file, unread
    sizes: Sequence[int]  # the rows in each part
    summaries: Mapping[str, Summary]
    dictionaries: Mapping[str, Dictionary]
    batches: Sequence[Batch] | None  # where they are held
    shifted_bytes: int = 0  # of the lagged columns that the parts carry

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def held_bytes(self) -> int:
        return sum(map(_bytes, self.batches or ()))

    @property
    def table_bytes(self) -> int:
        return self.shifted_bytes + BYTES_PER_VALUE // 2 * sum(map(len, self.dictionaries.values()))

    @cached_property
    def gaps(self) -> frozenset[str]:
        """The columns that have a missing value."""
        factors = (name for name, found in self.dictionaries.items() if found.counts.sum() < self.size)
        return frozenset(factors).union(name for name, summary in self.summaries.items() if summary.gaps)

    @cached_property
    def coarse(self) -> frozenset[str]:
        return frozenset(name for name, summary in self.summaries.items() if summary.coarse)

    def select(self, numbers: Mapping[str, str], factors: Mapping[str, str]) -> "Dataset":
        """Some columns, copying none. Each mapping goes from a new name to the present one."""

        def renamed(batch: Batch) -> Batch:
            codes: dict[Term, Ints] = {(new,): batch.codes[(old,)] for new, old in factors.items()}
            return Batch({new: batch.stored[old] for new, old in numbers.items()}, batch.stored_rows, codes)

        return replace(
            self,
            summaries={new: self.summaries[old] for new, old in numbers.items()},
            dictionaries={new: self.dictionaries[old] for new, old in factors.items()},
            batches=None if self.batches is None else list(map(renamed, self.batches)),
        )

    def stream(self, read: Callable[[Any], Columns]) -> Stream:
        """The batches. Where they are not held, `read` gives a part's columns again."""
        if self.batches is not None:
            return replace(self.parts, items=self.batches)
        items = list(zip(self.parts.items, accumulate(self.sizes, initial=0), strict=False))
        return replace(self.parts, items=items, steps=(partial(_encode, read, self.dictionaries),), resident=False)


def _encode(read: Callable[[Any], Columns], dictionaries: Mapping[str, Dictionary], item: tuple[Any, int]) -> Batch:
    columns, start = read(item[0]), item[1]
    codes: dict[Term, Ints] = {(name,): dictionaries[name].encoder.find(c) for name, c in columns.factors.items()}
    return Batch(columns.numbers, range(start, start + columns.size), codes)


def _bytes(batch: Batch) -> int:
    return sum(array.nbytes for array in (*batch.stored.values(), *batch.codes.values()))


Inspect = Callable[[Any], tuple[Columns, Mapping[str, Summary], T]]
"""Reads a part, and gives its columns, the summaries of its numbers, and whatever else the caller wants to know."""


def read_dataset(
    parts: Stream, inspect: Inspect[T], ordered: Collection[str], tidy: Mapping[str, Tidy], memory: Allowance
) -> tuple[Dataset, list[T]]:
    """Read every part, and hold the rows while they fit.

    The levels of `ordered` columns are sorted however many. `tidy` is for columns whose text may come uncleaned.
    """
    sizes: list[int] = []
    findings: list[T] = []
    summaries: dict[str, Summary] = {}
    encoders: dict[str, Encoder] = {}
    batches: list[Batch] | None = None if parts.workers.remote else []
    start = read_bytes = 0
    for columns, repeats, found, finding in parts.map(partial(_read, inspect, parts.workers.remote), "reading"):
        summaries = {name: summaries.get(name, Summary()).then(one, len(sizes)) for name, one in found.items()}
        encoders = encoders or {name: Encoder(column.dtype) for name, column in columns.factors.items()}
        codes: dict[Term, Ints] = {(n,): encoders[n].add(c, repeats.get(n)) for n, c in columns.factors.items()}
        batch = Batch(columns.numbers, range(start, start := start + columns.size), codes)
        sizes.append(columns.size)
        findings.append(finding)
        read_bytes += _bytes(batch)
        tables, whole = BYTES_PER_VALUE * sum(map(len, encoders.values())), len(parts.items) / len(sizes)
        if tables > memory.free:
            largest = max(encoders, key=lambda name: len(encoders[name])).partition("\0")[0]
            memory.require(int(tables * whole), f"The table of the levels of '{largest}'")
        # Rows that will not fit are let go early, since freed memory is slow to return to the system.
        if read_bytes + tables > memory.free or read_bytes * whole > 1.2 * memory.free:
            batches = None
        if batches is not None:
            batches.append(batch)
    dictionaries = {}
    for name in list(encoders):
        dictionaries[name], ranks = encoders.pop(name).finish(ordered=name in ordered, tidy=tidy.get(name))
        if ranks is not None and batches:
            list(parts.workers.map(partial(_renumber, ranks), [batch.codes[(name,)] for batch in batches]))
    return Dataset(parts, sizes, summaries, dictionaries, batches), findings


def _read(inspect: Inspect[T], remote: bool, part: Any) -> tuple[Columns, Mapping[str, Ints], Mapping[str, Summary], T]:
    """From another machine, only the distinct values travel, with how often each occurs."""
    columns, summaries, finding = inspect(part)
    repeats = {}
    if remote:
        present = {name: column.drop_nulls() for name, column in columns.factors.items()}
        repeats = {name: column.unique_counts().cast(pl.Int64).to_numpy() for name, column in present.items()}
        columns = Columns(columns.size, {}, {name: c.unique(maintain_order=True) for name, c in present.items()})
    return columns, repeats, summaries, finding


def _renumber(ranks: Ints, codes: Ints) -> None:
    ranks.take(codes, out=codes, mode="wrap")
