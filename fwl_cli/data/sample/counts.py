"""Which rows count, and how many of them each level has."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fwl_cli.batch import MISSING, Batch, Ints, Mask
from fwl_cli.data.execution.stream import Stream
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.keys import distinct, tally
from fwl_cli.records.request import Term, term_name
from fwl_cli.sparse import add_at


@frozen()
class Rule:
    """The one mask of a fit: `keep`, then missing values, then zero weights."""

    keep: Callable[[Batch], Mask] | None = None
    gaps: tuple[str, ...] = ()  # the columns to look in for missing values
    weights: str | None = None
    frequencies: str | None = None  # the column that says how many rows each row stands for
    optional: frozenset[str] = frozenset()  # columns whose missing values drop no row
    lagged: frozenset[str] = frozenset()  # those of `gaps` that rest on a lag
    placing: tuple[str, ...] = ()  # --time and --panel: a row that lacks a lag for want of these is incomplete

    @property
    def keeps_all(self) -> bool:
        """And no row has a missing level, or stands for several."""
        return not (self.keep or self.gaps or self.weights or self.frequencies or self.optional)

    def missing(self, batch: Batch, name: str) -> Mask:
        found: Mask = batch.codes[(name,)] == MISSING if (name,) in batch.codes else np.isnan(batch.column(name))
        return found

    def __call__(self, batch: Batch) -> Mask:
        mask = np.array(self.keep(batch), bool) if self.keep else np.ones(len(batch), bool)
        for name in self.gaps:
            mask &= ~self.missing(batch, name)
        return mask & (batch.column(self.weights) != 0) if self.weights else mask


@frozen()
class Keys:
    """A factor's possible levels, as integers: the batch's codes for it, or else its columns' codes raveled."""

    factor: Term
    shape: tuple[int, ...]
    rows: int  # at most

    def __post_init__(self) -> None:
        if self.span >= 2**63:
            name = term_name(self.factor)
            raise InputError(f"'{name}' has over 2^63 possible levels. Join its columns with --derive.")

    @property
    def span(self) -> int:
        return math.prod(self.shape)

    @property
    def dense(self) -> bool:
        """Whether a table with an entry for every key is cheap, beside the rows and the columns' own levels."""
        return self.span <= min(4 * self.rows + 2**10, max(2**20, *self.shape))

    def __call__(self, batch: Batch) -> Ints:
        if self.factor in batch.codes:
            return batch.codes[self.factor]
        keys = batch.codes[self.factor[:1]].astype(np.int64)
        for name, size in zip(self.factor[1:], self.shape[1:], strict=True):
            codes = batch.codes[(name,)]
            missing = (keys | codes) < 0
            keys *= size
            keys += codes
            keys[missing] = MISSING
        return keys


class Coder:
    """Numbers a factor's levels by their places among the ascending keys `found`, with MISSING for the others."""

    def __init__(self, keys: Keys, found: Ints) -> None:
        self.keys, self.found = keys, None if keys.dense or not len(found) else found
        self.table: Ints | None = None
        if self.found is None and len(found) < keys.span:
            self.table = np.full(keys.span + 1 if len(found) else 1, MISSING, np.int32)  # The last is for MISSING.
            self.table[found] = np.arange(len(found))

    def __call__(self, batch: Batch) -> Ints:
        keys = self.keys(batch)
        if self.found is None:
            if self.table is None:
                return keys.astype(np.int32, copy=False)
            return self.table.take(keys, mode="wrap" if len(self.table) > 1 else "clip")
        # A search for sorted keys stays in the cache.
        values, places = distinct(keys) if len(self.found) > 2**10 else (keys, slice(None))
        codes = np.searchsorted(self.found, values).astype(np.int32)
        codes[self.found.take(codes, mode="clip") != values] = MISSING
        return codes[places]


Piece = tuple[Ints, Ints | None]
"""Keys, and the rows that each stands for where that is not one."""


class LevelCounter:
    """Adds up pieces, in memory that follows the levels."""

    def __init__(self, keys: Keys) -> None:
        self.table = np.zeros(keys.span, np.int64) if keys.dense else None
        self.pieces: list[Piece] = []

    def add(self, keys: Ints, counts: Ints | None) -> None:
        if self.table is not None:
            add_at(self.table, keys, counts)
            return
        self.pieces.append((keys, counts))
        if sum(len(piece[0]) for piece in self.pieces) > 3 * len(self.pieces[0][0]) + 2**20:
            self.pieces = [self.result()]

    def result(self) -> tuple[Ints, Ints]:
        """The keys that occur, ascending, and their counts."""
        if self.table is not None:
            found = np.flatnonzero(self.table)
            return found, self.table[found]
        counts = [np.ones(len(keys), np.int64) if counts is None else counts for keys, counts in self.pieces]
        return tally(np.concatenate([keys for keys, _ in self.pieces]), np.concatenate(counts))


@dataclass
class Counts:
    """Of one batch, or of all. Except for `rows` and `zero_weight`, a row counts as often as its frequency says."""

    rows: int = 0
    n: int = 0
    rejected: int = 0  # by `keep`
    missing: int = 0
    lagged: int = 0  # complete but for a lag
    zero_weight: int = 0
    missing_by_column: Counter[str] = field(default_factory=Counter)
    weights: tuple[float, float] = (math.inf, 0.0)  # the least and greatest
    levels: dict[Term, tuple[Ints, Ints]] = field(default_factory=dict)  # the keys that occur, and their counts
    emptied: dict[Term, int] = field(default_factory=dict)  # levels that only incomplete rows have


def count(stream: Stream, rule: Rule, factors: Mapping[Term, Keys], watched: Collection[Term] = ()) -> Counts:
    """One pass. `watched` are the factors whose emptied levels are wanted."""
    if rule.keeps_all and not factors and stream.resident and not stream.steps:
        return Counts(rows := sum(map(len, stream.items)), rows)
    total = Counts()
    kept = {factor: LevelCounter(keys) for factor, keys in factors.items()}
    lost = {factor: LevelCounter(factors[factor]) for factor in watched if rule.gaps}
    task = partial(_count, rule, factors, list(lost), stream.workers.remote)
    for one, *pieces in stream.map(task, "sample"):
        total.rows += one.rows
        total.n += one.n
        total.rejected += one.rejected
        total.missing += one.missing
        total.lagged += one.lagged
        total.zero_weight += one.zero_weight
        total.missing_by_column += one.missing_by_column
        total.weights = min(total.weights[0], one.weights[0]), max(total.weights[1], one.weights[1])
        for counters, found in zip((kept, lost), pieces, strict=True):
            for counter, piece in zip(counters.values(), found, strict=True):
                counter.add(*piece)
    total.levels = {factor: counter.result() for factor, counter in kept.items()}
    for factor, counter in lost.items():
        if emptied := int(np.isin(counter.result()[0], total.levels[factor][0], invert=True).sum()):
            total.emptied[factor] = emptied
    return total


def _count(
    rule: Rule, factors: Mapping[Term, Keys], watched: Collection[Term], remote: bool, batch: Batch
) -> tuple[Counts, list[Piece], list[Piece]]:
    repeats = None
    if rule.frequencies:
        stated = batch.column(rule.frequencies)
        # A row whose frequency is unusable stands for itself.
        repeats = np.where((stated >= 0) & (stated < 2.0**53), stated, 1).astype(np.int64)

    def total(mask: Mask) -> int:
        return int(np.count_nonzero(mask) if repeats is None else repeats[mask].sum())

    def piece(factor: Term, keys: Ints, counts: Ints | None) -> Piece:
        if not rule.optional.isdisjoint(factor):
            known = keys != MISSING
            keys, counts = keys[known], None if counts is None else counts[known]
        return tally(keys, counts) if remote or (not factors[factor].dense and len(keys) > 2**12) else (keys, counts)

    passes = np.asarray(rule.keep(batch), bool) if rule.keep else np.ones(len(batch), bool)
    counts, incomplete = Counts(rejected=total(~passes)), np.zeros(len(batch), bool)
    for name in (name for name in rule.gaps if name not in rule.lagged):
        missing = rule.missing(batch, name) & passes
        counts.missing_by_column[name] = total(missing)
        incomplete |= missing
    for name in rule.placing:
        missing = rule.missing(batch, name) & passes & np.any([rule.missing(batch, lag) for lag in rule.lagged], axis=0)
        counts.missing_by_column[name] = total(missing)
        incomplete |= missing
    mask = passes ^ incomplete
    for name in rule.lagged:
        lacking = rule.missing(batch, name) & mask
        counts.lagged += total(lacking)
        mask ^= lacking
    if rule.weights:
        weights = batch.column(rule.weights)
        counts.zero_weight = int(np.count_nonzero(mask & (weights == 0)))
        mask &= weights != 0
        if len(positive := weights[mask]):
            counts.weights = float(positive.min()), float(positive.max())
    counts.rows, counts.n, counts.missing = int(np.count_nonzero(mask)), total(mask), total(incomplete)
    chosen = slice(None) if counts.rows == len(batch) else mask
    keys = {factor: of(batch) for factor, of in factors.items()}
    kept = [piece(factor, keys[factor][chosen], None if repeats is None else repeats[chosen]) for factor in factors]
    gone = np.flatnonzero(incomplete)
    lost = {factor: keys[factor][gone] for factor in watched}
    return counts, kept, [piece(factor, found[found != MISSING], None) for factor, found in lost.items()]
