"""Newey and West's (1987) variance, with Bartlett weights, within each panel."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Floats, Ints, Sample
from fwl_cli.errors import InputError
from fwl_cli.records.request import Term
from fwl_cli.regression.variance.sandwich import Covariance, Sandwich, Variance, outer_products


class ByPeriod(Variance):
    """It sums the scores within each period, and within each panel if there is one."""

    @property
    def scored(self) -> Sequence[Term]:
        return (self.model.periods,)

    def cells(self, sizes: Mapping[Term, int], scores: int) -> int:
        return (2 * scores + 4) * sizes[self.model.periods]


class NeweyWest(ByPeriod):
    def refuse(self, sample: Sample, effects: Sequence[int]) -> None:
        periods = self.model.periods
        if len(levels := sample.factors[periods]) == sample.rows:
            return
        counts = np.zeros(len(levels), int)
        for codes in sample.source.map(partial(_codes, periods), "periods"):
            np.add.at(counts, codes, 1)
        code = int((counts > 1).argmax())
        place = sample.level_name(periods, code)
        remedy = (
            "Each period may occur once in a panel."
            if self.model.panel
            else "If these are panel data, add --panel COL, or use --se dk."
        )
        raise InputError(f"--time: a period repeats: {counts[code]:,} rows have {place}. {remedy}")

    def covariance(self, sandwich: Sandwich) -> Covariance:
        periods, size = sandwich.sample.factors[self.model.periods], sandwich.size
        *panel, places = periods.positions
        scores, time = sandwich.gathered[self.model.periods], periods.values[-1].numbers()[places]
        meat = bartlett_meat(scores, time, panel, self.model.lags or 0, len(sandwich.rss))
        return Covariance(sandwich.around(meat) * (size.n / size.df), size.df, correction=size.n / size.df)


def bartlett_meat(scores: Floats, time: Ints, panel: Sequence[Ints], lags: int, outcomes: int) -> Floats:
    """`scores` are sorted by panel and time, so two that are `lags` periods apart are at most that far."""
    meat = outer_products(scores, scores, outcomes)
    for offset in range(1, min(lags + 1, len(time))):
        bartlett = np.maximum(1 - (time[offset:] - time[:-offset]) / (lags + 1), 0)
        for units in panel:
            bartlett *= units[offset:] == units[:-offset]
        if not bartlett.any():
            break
        lagged = outer_products(scores[offset:] * bartlett[:, None], scores[:-offset], outcomes)
        meat += lagged + lagged.transpose(0, 2, 1)
    return meat


def _codes(factor: Term, batch: Batch) -> Ints:
    return batch.codes[factor]
