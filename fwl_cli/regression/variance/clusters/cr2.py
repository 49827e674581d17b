"""Bell and McCaffrey's (2002) clustered variance, CR2, with each term's Satterthwaite degrees of freedom."""

import numpy as np

from fwl_cli.regression.variance.clusters.cr1 import LeverageCorrected
from fwl_cli.regression.variance.clusters.leverage import UNBIASED
from fwl_cli.regression.variance.sandwich import Covariance, FittedSandwich


class BellMcCaffrey(LeverageCorrected):
    def corrected(self, sandwich: FittedSandwich) -> Covariance:
        leverage = sandwich.by_cluster(self.model.cluster[0])
        scores = np.array([leverage.corrected(pick, UNBIASED).scores for pick in sandwich.picks]).transpose(2, 0, 1)
        terms = sandwich.rows @ sandwich.picks if self.model.df == "effective" else ()
        own = [max(leverage.corrected(pick, UNBIASED).df or 1, 1) for pick in terms]
        return Covariance(scores @ scores.transpose(0, 2, 1), leverage.products.count - 1, term_df=own)
