"""Search for the fewest rows whose removal overturns a finding. A formula proposes each set, and a refit decides.

In the regression of residual on residual, removing a set lowers the coefficient by Σ pull / (1 − Σ share), where
pull = lever × residual and share = lever². It falls by d once Σ (pull / d + share) reaches 1, so the rows of the
largest such scores get there soonest. The controls are refitted too, which is allowed for row by row.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fwl_cli.analyses.explain.passes import Pulls
from fwl_cli.analyses.explain.ranking import Largest
from fwl_cli.batch import Floats, Ints
from fwl_cli.frozen import frozen
from fwl_cli.records.explanation import Removal
from fwl_cli.records.result import Estimate

Refit = Callable[[Ints], Estimate | None]
CROSSED = 1 + 1e-9  # an estimate that lands on the line, as it can in whole numbers, has not crossed it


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
        _, rows, (*details, copies) = self.largest.ranked()
        repeats = np.diff(np.minimum(np.cumsum(copies), self.limit), prepend=0).astype(np.intp)
        pulls, shares, squares = (np.cumsum(np.repeat(detail, repeats)) for detail in details)
        end = int(np.searchsorted(shares, 1 - 1e-9))
        return Queue(np.repeat(rows, repeats)[:end], pulls[:end], shares[:end], squares[:end])


@frozen()
class Effort:
    tries: int
    slack: float  # how far past the line a proposal aims
    promise: float  # the predicted progress below which no refit is tried
    narrows: bool  # whether the search goes on after a success


THOROUGH = Effort(tries=12, slack=1.0, promise=0.5, narrows=True)
QUICK = Effort(tries=3, slack=1.01, promise=1.0, narrows=False)


@frozen()
class Goal:
    """To carry the coefficient across zero, or else the end of its interval that is nearer to zero."""

    start: Estimate
    interval: bool

    @property
    def distance(self) -> float:
        return self._edge(self.start)

    def progress(self, found: Estimate) -> float:
        """0 at the start and 1 on the line."""
        return 1 - self._edge(found) / self.distance

    def predict(self, queue: Queue, unit: float, df: int) -> Floats:
        """The progress after each row of the queue. The SE is taken to change as the classical one would."""
        left = 1 - queue.shares
        noise = np.maximum(1 - queue.squares - queue.pulls**2 / left, 0)
        se_ratio = np.sqrt(noise / left * df / np.maximum(df - np.arange(1, len(left) + 1), 1))
        moved = unit * queue.pulls / left + (self.start.coef - self.distance) * (se_ratio - 1)
        return np.maximum.accumulate(moved / self.distance)

    def _edge(self, found: Estimate) -> float:
        if not self.interval:
            return found.coef
        # Where one cluster or row carries the term it has no interval, and so no significance to win or lose.
        edge = found.ci_low if self.start.coef > 0 else found.ci_high
        if edge is not None or found is self.start:
            return edge or 0.0
        return -self.start.coef


@frozen()
class Search:
    goal: Goal
    refit: Refit
    frequencies: bool

    def among_singles(self, places: Sequence[int]) -> Removal | None:
        for single in (np.array([place]) for place in places):
            if (found := self.refit(single)) and self.goal.progress(found) > CROSSED:
                return self._removal(single, found)
        return None

    def along(self, places: Ints, predicted: Floats, effort: Effort) -> Removal | None:
        """The shortest start of `places` found to cross the line. Each refit rescales the prediction."""
        if not len(places) or predicted[-1] < effort.promise:
            return None
        best, too_few, enough, aim = None, 0, len(places) + 1, 1.0
        for attempt in range(effort.tries):
            proposed = int(np.searchsorted(predicted, aim * effort.slack)) + 1
            # Where the prediction keeps missing, halving still closes in.
            size = (too_few + enough) // 2 if attempt > 3 else min(max(proposed, too_few + 1), enough - 1)
            found = self.refit(places[:size])
            progress = self.goal.progress(found) if found else math.inf
            if progress <= CROSSED:
                too_few = size
            else:
                enough = size
                best = self._removal(places[:size], found) if found else best
            if enough - too_few == 1 or (best and not effort.narrows):
                break
            aim = float(predicted[size - 1]) / min(max(progress, 0.25), 2)
        return best

    def _removal(self, places: Ints, found: Estimate) -> Removal:
        rows, copies = np.unique(places + 1, return_counts=True)
        counted = tuple(copies.tolist()) if self.frequencies else None
        return Removal(len(places), found.coef, found.se, found.p, tuple(rows.tolist()), counted)
