"""The fit without some rows, through the pipeline and on the rows that were already read."""

from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Ints
from fwl_cli.data.sample.pool import Pool
from fwl_cli.errors import InputError
from fwl_cli.pipeline import Run
from fwl_cli.records.result import Estimate, Fit


class Refits:
    def __init__(self, run: Run, pool: Pool, fit: Fit) -> None:
        self.run, self.pool, self.fit = run, pool, fit
        self._singles: dict[int, Fit | None] = {}

    def without(self, places: Ints, term: str) -> Estimate | None:
        """None where the term is lost, or changes its meaning. A place that repeats takes that many copies."""
        if len(places) > 1:
            found = self._refit(places)
        elif (place := int(places[0])) in self._singles:
            found = self._singles[place]
        else:
            found = self._singles[place] = self._refit(places)
        return found.fwl.get(term) if found and _references(found) == _references(self.fit) else None

    def change(self, term: str, place: int) -> float | None:
        found = self.without(np.array([place]), term)
        return found.coef - self.fit.fwl[term].coef if found else None

    def _refit(self, places: Ints) -> Fit | None:
        thin = partial(_thin, *np.unique(places, return_counts=True), self.run.model.freq_weights)
        try:
            fits = self.run.refit(self.pool, self.fit.outcome, thin).fits
        except InputError as error:
            # The rows may have been all that a level named by --reference had. Any other fault stands.
            if not str(error).startswith("--reference"):
                raise
            return None
        return fits[0] if fits else None


def _references(fit: Fit) -> list[str | None]:
    return [use.reference for use in fit.treatments.values()]


def _thin(places: Ints, copies: Ints, frequencies: str | None, batch: Batch) -> Batch:
    """`places` are ascending."""
    rows = batch.rows
    gone = np.isin(rows, places)
    if not frequencies or not gone.any():
        return batch.only(~gone)
    weights = batch.stored[frequencies].astype(float)
    weights[gone if batch.kept is None else batch.kept[gone]] -= copies[np.searchsorted(places, rows[gone])]
    return replace(batch, stored={**batch.stored, frequencies: weights})
