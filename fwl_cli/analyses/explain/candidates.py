"""Rank the rows by how far their removal takes a coefficient towards a target.

In the regression of residual on residual, removing a set lowers the coefficient by Σ pull / (1 − Σ share), where
pull = lever × residual and share = lever². It falls by d once Σ (pull / d + share) reaches 1, so the rows of the
largest such scores get there soonest. The controls are refitted too, which is allowed for row by row.
"""

import numpy as np

from fwl_cli.analyses.explain.passes import Pulls
from fwl_cli.analyses.explain.ranking import Largest
from fwl_cli.batch import Floats, Ints
from fwl_cli.frozen import frozen


@frozen()
class Aim:
    term: int
    outcome: int
    distance: float  # the coefficient less the target, in the units of a pull

    def scores(self, rows: Pulls) -> Floats:
        scores: Floats = rows.levers[self.term] * rows.residuals[self.outcome]
        scores /= self.distance
        scores += rows.shares[self.term]
        return scores


@frozen()
class Queue:
    """Rows in the order of their removal, once for each copy, with running totals."""

    places: Ints
    pulls: Floats
    shares: Floats
    squares: Floats  # of the residuals


class Candidates:
    """The second pass. Leverage only raises a score, so the `limit` best all lie above the first pass's `floor`."""

    def __init__(self, aim: Aim, limit: int, floor: float) -> None:
        self.aim, self.limit, self.floor = aim, limit, floor
        self.largest = Largest(limit, 4, floor * (1 - 1e-9))

    def blank(self) -> "Candidates":
        return Candidates(self.aim, self.limit, self.floor)

    def add(self, rows: Pulls) -> None:
        shares = rows.shares[self.aim.term]
        # What the other regressors leave of the row. With it, a set of one row gives the exact change.
        left = shares + rows.room
        scores = self.aim.scores(rows) / left
        chosen = np.flatnonzero(scores > self.largest.floor)
        levers, residuals = rows.levers[self.aim.term][chosen], rows.residuals[self.aim.outcome][chosen]
        details = np.array([levers * residuals, shares[chosen], residuals * residuals]) / left[chosen]
        copies = np.ones(len(chosen)) if rows.copies is None else rows.copies[chosen]
        self.largest.offer(scores[chosen], rows.places[chosen], [*details, copies])

    def merge(self, other: "Candidates") -> None:
        self.largest.merge(other.largest)

    def queue(self) -> Queue:
        """It ends before the term would have no variation left."""
        *details, copies = self.largest.details
        repeats = np.diff(np.minimum(np.cumsum(copies), self.limit), prepend=0).astype(np.intp)
        pulls, shares, squares = (np.cumsum(np.repeat(detail, repeats)) for detail in details)
        end = int(np.searchsorted(shares, 1 - 1e-9))
        return Queue(np.repeat(self.largest.rows, repeats)[:end], pulls[:end], shares[:end], squares[:end])
