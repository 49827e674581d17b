"""Whom an estimate is about. Least squares weighs each row's own effect by its squared residualized treatment.

See Aronow and Samii (2016).
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fwl_cli.analyses.explain.passes import Pulls
from fwl_cli.batch import Floats, Levels, factor_of
from fwl_cli.level_sums import LevelSums, Totals
from fwl_cli.records.explanation import LevelShare
from fwl_cli.records.request import Term, term_name
from fwl_cli.regression.fitted import Fitted

LEVELS_KEPT = 5
SLICES = 2**14  # of one bin of a histogram: the values in a slice agree to six digits


def shares_of(term: int, rows: Pulls) -> Floats:
    shares: Floats = rows.shares[term]
    return shares


class TopShare:
    """The second pass: the sum of the `count` largest shares, the last of which lies in `bracket`."""

    def __init__(self, term: int, count: int, bracket: tuple[float, float]) -> None:
        self.term, self.count, self.bracket = term, count, bracket
        # The count and the sum in each. The last holds all that lie above.
        self.slices = LevelSums(np.zeros(0, int), SLICES + 1, np.zeros((2, 0)))

    def blank(self) -> "TopShare":
        return TopShare(self.term, self.count, self.bracket)

    def add(self, rows: Pulls) -> None:
        low, high = self.bracket
        chosen = np.flatnonzero(rows.shares[self.term] >= low)
        if len(chosen):
            shares = rows.shares[self.term][chosen]
            copies = np.ones(len(chosen)) if rows.copies is None else rows.copies[chosen]
            slices = np.minimum((shares - low) * (SLICES / (high - low)), SLICES).astype(np.intp)
            self.slices += LevelSums(slices, SLICES + 1, np.array([copies, copies * shares]))

    def merge(self, other: "TopShare") -> None:
        self.slices += other.slices

    def total(self) -> float:
        counts, sums = self.slices.table[::-1].T
        taken = np.clip(self.count - (np.cumsum(counts) - counts), 0, counts)
        return min(float(sums @ (taken / np.maximum(counts, 1))), 1.0)


class LevelShares:
    """Each level's weight, and its share of each term's variance."""

    def __init__(self, factors: Sequence[Term]) -> None:
        self.factors, self.sums = factors, Totals()

    def blank(self) -> "LevelShares":
        return LevelShares(self.factors)

    def add(self, rows: Pulls) -> None:
        if self.factors:
            shares = rows.shares if rows.copies is None else rows.shares * rows.copies
            values = np.vstack([shares, rows.block.weighted(np.ones(len(rows.places)))])
            self.sums += Totals({factor: rows.block.by_level(factor, values) for factor in self.factors})

    def merge(self, other: "LevelShares") -> None:
        self.sums += other.sums
        self.sums.settle()

    def largest(self, term: int, levels: Mapping[Term, Levels]) -> dict[str, tuple[LevelShare, ...]]:
        return {term_name(f): _largest(s.table[:, term], s.table[:, -1], levels[f]) for f, s in self.sums.items()}


def _largest(shares: Floats, weights: Floats, levels: Levels) -> tuple[LevelShare, ...]:
    kept = min(LEVELS_KEPT, len(shares))
    codes = np.flatnonzero(shares >= np.partition(shares, -kept)[-kept])
    total = weights.sum()
    return tuple(
        LevelShare(levels.name(code), float(shares[code]), float(weights[code] / total))
        for code in codes[np.argsort(-shares[codes], kind="stable")[:kept]].tolist()
    )


def categories_of(fitted: Fitted) -> Sequence[Term]:
    """The categories among the controls, the absorbed factors and the clusters."""
    model = fitted.model
    controls = (factor_of(term, fitted.sample.categories) for term in model.controls)
    return [factor for factor in dict.fromkeys((*controls, *model.absorb, *model.cluster)) if factor]
