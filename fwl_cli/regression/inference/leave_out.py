"""What leaving out each cluster does to each coefficient, exactly."""

from collections.abc import Iterator

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.errors import InputError
from fwl_cli.records.request import Term
from fwl_cli.regression.design.terms import Design
from fwl_cli.regression.refusals import effect_levels
from fwl_cli.regression.residuals import Solution
from fwl_cli.regression.variance.clusters.leverage import LEFT_OUT
from fwl_cli.regression.variance.clusters.products import too_large


def changes_without_each(solution: Solution, cluster: Term, design: Design) -> Iterator[Floats]:
    """For each term, (clusters, outcomes). NaN where the term is not identified without that cluster."""
    if limit := too_large(len(design.sample.factors[cluster]), effect_levels(design)):
        raise InputError(f"That needs each cluster's exact leverage. {limit}")
    leverage = solution.by_cluster(cluster)
    for pick in solution.rows @ solution.picks:
        found = leverage.corrected(pick, LEFT_OUT)
        yield np.where(found.needed[:, None], np.nan, 0.0 - found.scores)
