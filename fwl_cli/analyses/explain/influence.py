"""The rows that move a coefficient most. Without row i it changes by −leverᵢ residualᵢ / (1 − leverageᵢ)."""

from collections.abc import Callable

import numpy as np

from fwl_cli.analyses.explain.passes import Pulls
from fwl_cli.analyses.explain.ranking import Largest, rounded
from fwl_cli.records.explanation import InfluentialRow

ROWS_KEPT = 10
NO_LEVER = 1e-20  # a share of the variance that is rounding error, as in a row with a dummy of its own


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
        changes.update(zip(self.largest.rows.tolist(), (0.0 - unit * self.largest.details[0]).tolist(), strict=True))
        changes.update((place, refitted(place)) for place in self.delicate.rows.tolist())
        found = [InfluentialRow(place + 1, change) for place, change in changes.items()]
        sizes = rounded(np.abs([np.inf if row.change is None else row.change for row in found]))
        return tuple(found[i] for i in np.argsort(-sizes, kind="stable")[:ROWS_KEPT])
