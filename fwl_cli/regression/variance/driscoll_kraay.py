"""Driscoll and Kraay's (1998) variance: Newey and West's, of the scores summed within each period."""

from collections.abc import Sequence

from fwl_cli.batch import Sample
from fwl_cli.errors import NotEstimableError
from fwl_cli.keys import distinct, present
from fwl_cli.level_sums import LevelSums
from fwl_cli.regression.variance.newey_west import ByPeriod, bartlett_meat
from fwl_cli.regression.variance.sandwich import Covariance, Sandwich


class DriscollKraay(ByPeriod):
    def refuse(self, sample: Sample, effects: Sequence[int]) -> None:
        if len(present(sample.factors[self.model.periods].positions[-1])) < 2:
            raise NotEstimableError(
                f"'{self.model.time}' has a single period in the rows used, and --se dk needs many. Use --se hc1."
            )

    def covariance(self, sandwich: Sandwich) -> Covariance:
        periods, size = sandwich.sample.factors[self.model.periods], sandwich.size
        places, codes = distinct(periods.positions[-1])  # With --panel, which lags may need, a period recurs.
        scores = LevelSums(codes, len(places), sandwich.gathered[self.model.periods].T).table
        time = periods.values[-1].numbers()[places]
        meat = bartlett_meat(scores, time, (), self.model.lags or 0, len(sandwich.rss))
        correction = len(time) / (len(time) - 1) * (size.n - 1) / size.df
        return Covariance(sandwich.around(meat) * correction, len(time) - 1, correction=correction)

    def undefined(self, term: str) -> str:
        return (
            f"The Driscoll–Kraay SE of '{term}' is undefined: its scores cancel within every period. "
            "Use --cluster, or --se hc1."
        )
