"""Which rows count, and which levels occur among them."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from fwl_cli.batch import MISSING, Batch, Ints, Levels, Mask
from fwl_cli.data.dataset.coding import Dictionary, Gathering, KeyIndex
from fwl_cli.data.dataset.loading import counts_of
from fwl_cli.data.execution.stream import Stream
from fwl_cli.errors import InputError
from fwl_cli.keys import tally
from fwl_cli.records.request import Model, Term, term_name


@dataclass(frozen=True)
class Tally:
    keys: Ints  # ascending
    counts: Ints

    def __len__(self) -> int:
        return len(self.keys)

    @staticmethod
    def of(keys: Ints, counts: Ints | None) -> "Tally":
        return Tally(*tally(keys, counts))

    @staticmethod
    def unite(pieces: Sequence["Tally"]) -> "Tally":
        if len(pieces) == 1:
            return pieces[0]
        return Tally.of(np.concatenate([p.keys for p in pieces]), np.concatenate([p.counts for p in pieces]))


@dataclass(frozen=True)
class Sieve:
    """The one mask of a fit: missing values, then zero weights, then whatever `also` rules out."""

    model: Model
    gaps: tuple[str, ...]  # the columns to look in for missing values
    zero_weights: bool
    shapes: Mapping[Term, tuple[int, ...]]  # each factor, with the number of values of each of its columns
    also: Callable[[Batch], Mask] | None = None

    def __post_init__(self) -> None:
        for factor, shape in self.shapes.items():
            if math.prod(shape) >= 2**63:
                raise InputError(
                    f"'{term_name(factor)}' has over 2^63 possible levels. Join its columns with --derive."
                )

    def keys(self, batch: Batch, factor: Term) -> Ints:
        keys = batch.codes[factor[:1]]
        for name, size in zip(factor[1:], self.shapes[factor][1:], strict=True):
            keys = np.multiply(keys, size, dtype=np.int64) + batch.codes[(name,)]
        return keys

    def counts(self, batch: Batch) -> Ints | None:
        return counts_of(batch.column(self.model.freq_weights)) if self.model.freq_weights else None

    def missing(self, batch: Batch) -> dict[str, Mask]:
        return {
            name: batch.codes[(name,)] == MISSING if (name,) in batch.codes else np.isnan(batch.column(name))
            for name in self.gaps
        }

    def sift(self, batch: Batch, census: "Census | None" = None) -> Batch:
        """The rows that count. Those that do not are entered in `census`."""
        if missing := self.missing(batch):
            incomplete = reduce(np.logical_or, missing.values())
            if census:
                census.note_missing(batch, missing, incomplete, self)
            batch = batch.only(~incomplete)
        if self.zero_weights and self.model.weight_column:
            before, batch = len(batch), batch.only(batch.column(self.model.weight_column) != 0)
            if census:
                census.zero_weight += before - len(batch)
        return batch.only(self.also(batch)) if self.also else batch


@dataclass
class Census:
    rows: int = 0
    n: int = 0
    missing: int = 0
    zero_weight: int = 0
    missing_by_column: Counter[str] = field(default_factory=Counter)
    tallies: dict[Term, Tally] = field(default_factory=dict)
    lost: dict[Term, Tally] = field(default_factory=dict)  # the clusters and effects of incomplete rows

    def note_missing(self, batch: Batch, missing: Mapping[str, Mask], any_missing: Mask, sieve: Sieve) -> None:
        counts, incomplete = sieve.counts(batch), batch.only(any_missing)

        def total(mask: Mask) -> int:
            return int(np.count_nonzero(mask) if counts is None else counts[mask].sum())

        self.missing = total(any_missing)
        self.missing_by_column = +Counter({name: total(mask) for name, mask in missing.items()})
        for factor in {*sieve.model.absorb, *sieve.model.cluster} & set(sieve.shapes):
            known = np.logical_and.reduce([incomplete.codes[(name,)] != MISSING for name in factor])
            self.lost[factor] = Tally.of(sieve.keys(incomplete, factor)[known], None)

    def levels(self, dictionaries: Mapping[str, Dictionary]) -> dict[Term, Levels]:
        return {
            factor: Levels(tuple(dictionaries[name] for name in factor), found.keys)
            for factor, found in self.tallies.items()
        }

    def emptied(self) -> dict[Term, int]:
        counts = {f: int((~np.isin(lost.keys, self.tallies[f].keys)).sum()) for f, lost in self.lost.items()}
        return {factor: count for factor, count in counts.items() if count}


def take_census(stream: Stream, sieve: Sieve) -> Census:
    total = Census()
    tallies = {factor: Gathering(Tally.unite) for factor in sieve.shapes}
    lost: dict[Term, Gathering] = {}
    for census in stream.map(partial(_count, sieve), "sample"):
        total.rows += census.rows
        total.n += census.n
        total.missing += census.missing
        total.zero_weight += census.zero_weight
        total.missing_by_column.update(census.missing_by_column)
        for factor, found in census.tallies.items():
            tallies[factor].add(found)
        for factor, found in census.lost.items():
            lost.setdefault(factor, Gathering(Tally.unite)).add(found)
    total.tallies = {factor: gathering.result() for factor, gathering in tallies.items()}
    total.lost = {factor: gathering.result() for factor, gathering in lost.items()}
    return total


def _count(sieve: Sieve, batch: Batch) -> Census:
    census = Census()
    batch = sieve.sift(batch, census)
    counts = sieve.counts(batch)
    census.rows, census.n = len(batch), len(batch) if counts is None else int(counts.sum())
    census.tallies = {factor: Tally.of(sieve.keys(batch, factor), counts) for factor in sieve.shapes}
    return census


def recoded(stream: Stream, sieve: Sieve, census: Census) -> Stream:
    """The rows that count, with codes that run through the levels among them."""
    indexes = {factor: KeyIndex(found.keys) for factor, found in census.tallies.items()}
    return stream.then(partial(_recode, sieve, indexes))


def _recode(sieve: Sieve, indexes: Mapping[Term, KeyIndex], batch: Batch) -> Batch:
    batch = sieve.sift(batch)
    return replace(batch, codes={factor: index(sieve.keys(batch, factor)) for factor, index in indexes.items()})
