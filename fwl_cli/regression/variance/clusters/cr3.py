"""The cluster jackknife, CR3: (G − 1)/G times the squares of what leaving out each cluster does to the estimate."""

import numpy as np

from fwl_cli.errors import NotEstimableError
from fwl_cli.regression.variance.clusters.cr1 import LeverageCorrected
from fwl_cli.regression.variance.clusters.leverage import LEFT_OUT
from fwl_cli.regression.variance.sandwich import Covariance, FittedSandwich


class Jackknife(LeverageCorrected):
    def corrected(self, sandwich: FittedSandwich) -> Covariance:
        (cluster,) = self.model.cluster
        leverage = sandwich.by_cluster(cluster)
        for name, pick in zip(sandwich.names, sandwich.rows @ sandwich.picks, strict=True):
            if (needed := leverage.corrected(pick, LEFT_OUT).needed).any():
                without = sandwich.sample.level_name(cluster, int(needed.argmax()))
                raise NotEstimableError(
                    f"The jackknife is not defined: '{name}' cannot be estimated without the cluster {without}. "
                    "Use --se cr2."
                )
        changes = np.array([leverage.corrected(pick, LEFT_OUT).scores for pick in sandwich.picks]).transpose(2, 0, 1)
        count = leverage.products.count
        return Covariance(changes @ changes.transpose(0, 2, 1) * ((count - 1) / count), count - 1)
