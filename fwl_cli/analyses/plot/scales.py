"""How to show one column: the ends of its axis, the jitter of its ties and the edges of its bins."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fwl_cli.batch import Floats, Mask
from fwl_cli.frozen import frozen
from fwl_cli.records.picture import Axis, Pair

TAIL = 0.05  # on each side; the rows between the tails are the core
REACH = 1.25  # beyond the core, in its widths: 5.8 SD, so that ten million normal rows lose none
MARGIN = 0.05
TIE = 1e-9  # of the core's width: equal values differ by rounding once they are residualized
FEW_VALUES = 12
JITTER = 0.3  # of the gap between few values


@frozen()
class Variable:
    """A column as the preview saw it."""

    values: Floats
    extremes: Floats  # (2,), among all rows

    def ends(self, counts: Floats, minorities: Sequence[Mask]) -> Pair:
        """The range of the rows that lie within reach of the core.

        The core takes in that of each minority, or else the few treated rows of a rare treatment, which carry the
        estimate, would pass for outliers. Where the preview missed a minority altogether, nothing is cut.
        """
        known = np.concatenate([self.values, self.extremes])
        if all(rows.any() for rows in minorities):
            sets = [np.ones(len(counts), bool), *minorities]
            cores = [_quantiles(self.values[rows], counts[rows], TAIL, 1 - TAIL) for rows in sets]
            low, high = np.min(cores), np.max(cores)
            if high > low:
                known = known[inside(known, low - REACH * (high - low), high + REACH * (high - low))]
        return float(known.min()), float(known.max())

    def axis(self, ends: Pair, jitter: float) -> Axis:
        """A dummy is labelled at its two values only."""
        known = np.concatenate([self.values, self.extremes])
        is_dummy = (np.minimum(np.abs(known), np.abs(known - 1)) < TIE).all() and ends[1] - ends[0] > 0.5
        return replace(padded(*ends, jitter), names={0.0: "0", 1.0: "1"} if is_dummy else None)

    def jitter(self, ends: Pair, cells: int | None) -> float:
        """The width over which ties are spread. In a grid of `cells`, unspread whole numbers would show as stripes."""
        width = ends[1] - ends[0]
        gaps = np.diff(np.sort(np.concatenate([self.values[inside(self.values, *ends)], ends])))
        gaps = gaps[gaps > TIE * width]
        if not len(gaps) or len(self.values) < 4 * len(gaps):
            return 0.0
        gap = float(gaps.min())
        if gap * FEW_VALUES >= width:
            return JITTER * gap
        return gap if cells and 4 * cells * gap >= width else 0.0

    def edges(self, weights: Floats, ends: Pair, count: int) -> Floats:
        """Between at most `count` bins of nearly equal weight. Ties stay together, and few values get a bin each."""
        values = np.concatenate([self.values, self.extremes])
        order = np.argsort(values)
        values, below = values[order], np.concatenate([weights, [0, 0]])[order].cumsum()
        cuts = np.flatnonzero(np.diff(values) > TIE * (ends[1] - ends[0]))
        if len(cuts) >= count:
            shares = below[cuts] / below[-1]
            nearest = np.searchsorted((shares[:-1] + shares[1:]) / 2, np.arange(1, count) / count)
            cuts = cuts[np.unique(nearest)]
        return (values[cuts] + values[cuts + 1]) / 2


def minorities_of(columns: Iterable[Floats], counts: Floats) -> list[Mask]:
    """For each column in which most rows share one value, the other rows."""
    # Rounding is judged against the value and not the range, which one wild row would set.
    others = (np.abs(values - _quantiles(values, counts, 0.5)) > 1e-12 * np.abs(values) for values in columns)
    return [rows for rows in others if counts[rows].sum() < counts.sum() / 2]


def _quantiles(values: Floats, counts: Floats, *shares: float) -> Floats:
    weights = counts if counts.max() > 1 else None  # which spares a full sort
    return np.quantile(values, shares, weights=weights, method="inverted_cdf")


def padded(low: float, high: float, jitter: float = 0.0) -> Axis:
    is_one_value = high - low <= 1e-14 * abs(high)  # as the estimates of exact fits are, but for rounding
    margin = MARGIN * ((abs(high) or 1) if is_one_value else high - low) + jitter / 2
    return Axis(low - margin, high + margin)


def inside(values: Floats, low: float, high: float) -> Mask:
    return (values >= low) & (values <= high)
