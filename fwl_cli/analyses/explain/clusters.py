"""The clusters that move a coefficient most, from the jackknife's sums and with no refit."""

import numpy as np

from fwl_cli.analyses.explain.ranking import rounded
from fwl_cli.batch import Floats, Ints, Levels
from fwl_cli.errors import FwlError
from fwl_cli.records.explanation import InfluentialCluster
from fwl_cli.records.request import term_name
from fwl_cli.regression.fitted import Fitted

CLUSTERS_KEPT = 5

ByWay = dict[str, tuple[InfluentialCluster, ...]]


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
