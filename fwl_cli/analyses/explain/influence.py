"""The rows and the clusters that move a coefficient most.

Without row i it changes by −leverᵢ residualᵢ / (1 − leverageᵢ). A cluster's change follows from the jackknife's sums.
"""

from collections.abc import Callable

import numpy as np

from fwl_cli.analyses.explain.passes import Pulls
from fwl_cli.analyses.explain.ranking import Largest, rounded
from fwl_cli.batch import Floats, Ints, Levels
from fwl_cli.errors import FwlError
from fwl_cli.records.explanation import InfluentialCluster, InfluentialRow
from fwl_cli.records.request import term_name
from fwl_cli.regression.fitted import Fitted

ROWS_KEPT = 10
NO_LEVER = 1e-20  # a share of the variance that is rounding error, as in a row with a dummy of its own
CLUSTERS_KEPT = 5

ByWay = dict[str, tuple[InfluentialCluster, ...]]


class Influence:
    def __init__(self, term: int, outcome: int) -> None:
        self.term, self.outcome = term, outcome
        self.largest = Largest(ROWS_KEPT, 1, -1.0)
        self.delicate = Largest(ROWS_KEPT, 0, NO_LEVER)  # rows that matter, but that only a refit can judge

    def blank(self) -> "Influence":
        return Influence(self.term, self.outcome)

    def add(self, rows: Pulls) -> None:
        pulls = rows.levers[self.term] * rows.residuals[self.outcome] / rows.room
        self.largest.offer(np.abs(pulls), rows.places, [pulls])
        if (pinned := np.isinf(rows.room)).any():
            self.delicate.offer(rows.shares[self.term] * pinned, rows.places, [])

    def merge(self, other: "Influence") -> None:
        self.largest.merge(other.largest)
        self.delicate.merge(other.delicate)

    def rows(self, unit: float, refitted: Callable[[int], float | None]) -> tuple[InfluentialRow, ...]:
        """`unit` scales a pull to the coefficient, and `refitted` gives the change without the row at a place."""
        changes: dict[int, float | None] = {}
        _, places, (pulls,) = self.largest.ranked()
        changes.update(zip(places.tolist(), (0.0 - unit * pulls).tolist(), strict=True))
        changes.update((place, refitted(place)) for place in self.delicate.ranked().rows.tolist())
        found = [InfluentialRow(place + 1, change) for place, change in changes.items()]
        sizes = rounded(np.abs([np.inf if row.change is None else row.change for row in found]))
        return tuple(found[i] for i in np.argsort(-sizes, kind="stable")[:ROWS_KEPT])


def influential_clusters(fitted: Fitted) -> dict[tuple[str, str], ByWay] | str:
    """By outcome and term, for each way of clustering; or why they cannot be found."""
    found: dict[tuple[str, str], ByWay] = {}
    for cluster in fitted.model.cluster:
        try:
            codes, changes = fitted.without_each(cluster, CLUSTERS_KEPT)
        except FwlError as error:
            return str(error)
        for term, by_outcome in zip(fitted.terms, changes, strict=True):
            for outcome, own in zip(fitted.outcomes, by_outcome.T, strict=True):
                largest = _largest(codes, own, fitted.sample.factors[cluster])
                found.setdefault((outcome, term), {})[term_name(cluster)] = largest
    return found


def _largest(codes: Ints, changes: Floats, levels: Levels) -> tuple[InfluentialCluster, ...]:
    sizes = rounded(np.where(np.isnan(changes), np.inf, np.abs(changes)))
    return tuple(
        InfluentialCluster(levels.name(codes[i]), None if np.isnan(changes[i]) else float(changes[i]))
        for i in np.argsort(-sizes, kind="stable")[:CLUSTERS_KEPT].tolist()
    )
