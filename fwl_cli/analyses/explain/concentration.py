"""Whom an estimate is about. Least squares weighs each row's own effect by its squared residualized treatment.

See Aronow and Samii (2016).
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fwl_cli.analyses.explain.passes import Rows
from fwl_cli.analyses.explain.ranking import Histogram
from fwl_cli.batch import Floats, Levels, factor_of, label
from fwl_cli.records.explanation import LevelShare
from fwl_cli.records.request import Term, term_name
from fwl_cli.regression.design import Design
from fwl_cli.regression.level_sums import LevelSums, Spread

LEVELS_KEPT = 5
SLICES = 2**14  # of one bin of a histogram: the values in a slice agree to six digits


class ShareHistogram:
    """The first pass: about how large a share must be to be among the largest."""

    def __init__(self, term: int) -> None:
        self.term, self.histogram = term, Histogram()

    def blank(self, rows: int) -> "ShareHistogram":
        return ShareHistogram(self.term)

    def add(self, rows: Rows) -> None:
        self.histogram.add(rows.shares[self.term], rows.copies)

    def merge(self, other: "ShareHistogram") -> None:
        self.histogram.merge(other.histogram)


class TopShare:
    """The second pass: the sum of the `count` largest shares, the last of which lies in `bracket`."""

    def __init__(self, term: int, count: int, bracket: tuple[float, float], room: float = np.inf) -> None:
        self.term, self.count, self.bracket = term, count, bracket
        self.slices = LevelSums(SLICES + 1, 2, room)  # the count and sum in each; the last holds all that lie above

    def blank(self, rows: int) -> "TopShare":
        return TopShare(self.term, self.count, self.bracket, 0)

    def add(self, rows: Rows) -> None:
        low, high = self.bracket
        chosen = np.flatnonzero(rows.shares[self.term] >= low)
        if len(chosen):
            shares = rows.shares[self.term][chosen]
            copies = np.ones(len(chosen)) if rows.copies is None else rows.copies[chosen]
            slices = np.minimum((shares - low) * (SLICES / (high - low)), SLICES).astype(np.intp)
            self.slices.add(*Spread(slices, SLICES + 1).sums(np.array([copies, copies * shares])))

    def merge(self, other: "TopShare") -> None:
        self.slices.merge(other.slices)

    def total(self) -> float:
        counts, sums = self.slices.table[::-1].T
        taken = np.clip(self.count - (np.cumsum(counts) - counts), 0, counts)
        return min(float(sums @ (taken / np.maximum(counts, 1))), 1.0)


class LevelShares:
    """Each level's weight, and its share of each term's variance."""

    def __init__(self, sizes: Mapping[Term, int], terms: int, room: float = np.inf) -> None:
        self.sizes, self.terms = sizes, terms
        self.sums = {factor: LevelSums(size, terms + 1, room) for factor, size in sizes.items()}

    def blank(self, rows: int) -> "LevelShares":
        return LevelShares(self.sizes, self.terms, rows)

    def add(self, rows: Rows) -> None:
        if self.sums:
            shares = rows.shares if rows.copies is None else rows.shares * rows.copies
            values = np.vstack([shares, rows.block.weighted(rows.block.values[0])])
            for factor, sums in self.sums.items():
                sums.add(*rows.block.spread(factor).sums(values))

    def merge(self, other: "LevelShares") -> None:
        for factor, sums in self.sums.items():
            sums.merge(other.sums[factor])

    def largest(self, term: int, levels: Mapping[Term, Levels]) -> dict[str, tuple[LevelShare, ...]]:
        return {term_name(f): _largest(s.table[:, term], s.table[:, -1], levels[f]) for f, s in self.sums.items()}


def _largest(shares: Floats, weights: Floats, levels: Levels) -> tuple[LevelShare, ...]:
    kept = min(LEVELS_KEPT, len(shares))
    codes = np.flatnonzero(shares >= np.partition(shares, -kept)[-kept])
    total = weights.sum()
    return tuple(
        LevelShare(":".join(map(label, levels.value(code))), float(shares[code]), float(weights[code] / total))
        for code in codes[np.argsort(-shares[codes], kind="stable")[:kept]].tolist()
    )


def categories_of(design: Design) -> Sequence[Term]:
    """The categories among the controls, the absorbed factors and the clusters."""
    model = design.model
    controls = (factor_of(term, design.sample.categories) for term in model.controls)
    return [factor for factor in dict.fromkeys((*controls, *model.absorb, *model.cluster)) if factor]
