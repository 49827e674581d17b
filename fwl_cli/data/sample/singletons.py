"""Drop rows that are alone in an absorbed level, until none is left, in memory that follows the levels.

Each level keeps its count of rows and the sum of those rows' codes in every other factor. Once the count is 1, the
sums are the codes of the one row left, so that row can be taken out of its other levels without reading it again.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Ints, Mask
from fwl_cli.data.dataset.coding import KeyIndex
from fwl_cli.data.execution.stream import Stream
from fwl_cli.data.sample.census import Census, Sieve, recoded
from fwl_cli.keys import distinct
from fwl_cli.records.request import Term


def singleton_rule(stream: Stream, sieve: Sieve, census: Census) -> Callable[[Batch], Mask] | None:
    """A test for the rows that stay, or None where all do."""
    factors = sieve.model.absorb
    counts = [census.tallies[factor].counts.copy() for factor in factors]
    if not any((count == 1).any() for count in counts):
        return None
    sums = [np.zeros((len(factors), len(count)), np.int64) for count in counts]
    if len(factors) > 1:
        for pieces in recoded(stream, sieve, census).map(partial(_code_sums, factors), "singletons"):
            for total, (levels, piece) in zip(sums, pieces, strict=True):
                total[:, levels] += piece
    _peel(counts, sums)
    alive = {f: (KeyIndex(census.tallies[f].keys), count > 0) for f, count in zip(factors, counts, strict=True)}
    return partial(_stays, sieve, alive)


def _code_sums(factors: Sequence[Term], batch: Batch) -> list[tuple[Ints, Ints]]:
    pieces: list[tuple[Ints, Ints]] = []
    for factor in factors:
        levels, places = distinct(batch.codes[factor])
        sums = [np.bincount(places, batch.codes[other], len(levels)) for other in factors]
        pieces.append((levels, np.array(sums, np.int64)))
    return pieces


def _peel(counts: Sequence[Ints], sums: Sequence[Ints]) -> None:
    """`counts[f]` is (levels,) and `sums[f]` is (factors, levels). Both end as those of the rows that stay."""
    waiting = [[np.flatnonzero(count == 1)] for count in counts]
    while any(waiting):
        for f, count in enumerate(counts):
            if not waiting[f]:
                continue
            candidates = np.unique(np.concatenate(waiting[f]))
            alone, waiting[f] = candidates[count[candidates] == 1], []
            count[alone] = 0
            rows = sums[f][:, alone]
            for g, levels in enumerate(rows):
                if g != f and len(levels):
                    np.subtract.at(counts[g], levels, 1)
                    np.subtract.at(sums[g].T, levels, rows.T)
                    waiting[g].append(levels)


def _stays(sieve: Sieve, alive: Mapping[Term, tuple[KeyIndex, Mask]], batch: Batch) -> Mask:
    stays = np.ones(len(batch), bool)
    for factor, (index, mask) in alive.items():
        stays &= mask.take(index(sieve.keys(batch, factor)))
    return stays
