"""The clustered variance CR1, in one way or, by Cameron, Gelbach and Miller (2011), in several."""

from collections.abc import Sequence

import numpy as np

from fwl_cli.batch import Sample
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.records.request import Term, term_name
from fwl_cli.regression.variance.clusters.products import too_large
from fwl_cli.regression.variance.sandwich import Covariance, FittedSandwich, Sandwich, Variance, outer_products

MOST_SIGNS = 2 * 10**9  # the bootstrap's draws, times the clusters


class Clustered(Variance):
    @property
    def units(self) -> Sequence[Term]:
        return self.model.cluster

    @property
    def scored(self) -> Sequence[Term]:
        return list(dict.fromkeys(factor for _, factor in self.model.cluster_crossings))

    def refuse(self, sample: Sample, effects: Sequence[int]) -> None:
        for cluster in self.model.cluster:
            if len(sample.factors[cluster]) < 2:
                raise NotEstimableError(
                    f"'{term_name(cluster)}' has a single cluster in the rows used, and a clustered SE needs at least "
                    "two."
                )
        option = "--bootstrap" if self.model.bootstrap else f"--se {self.model.se}"
        needs_products = self.model.bootstrap or self.model.se_type != "cluster"
        if needs_products and self.model.cluster[1:]:
            first = term_name(self.model.cluster[0])
            raise InputError(
                f"{option} takes one way of clustering. Use --cluster {first}, or --se cr1 alone for several."
            )
        count = len(sample.factors[self.model.cluster[0]])
        if (self.model.bootstrap or 0) * count > MOST_SIGNS:
            raise InputError(
                f"With {count:,} clusters, --bootstrap is limited to {MOST_SIGNS // count:,} draws. "
                "It is meant for few clusters: use --se cr1 alone."
            )
        if needs_products and (limit := too_large(count, effects)):
            raise InputError(f"{option} needs each cluster's exact leverage. {limit} Use --se cr1 alone.")

    def covariance(self, sandwich: Sandwich) -> Covariance:
        size, scores = sandwich.size, sandwich.gathered
        small_sample = (size.n - 1) / (size.n - size.cluster_parameters)
        each = {f: sandwich.around(outer_products(scores[f], scores[f], len(sandwich.rss))) for f in self.scored}
        counts = {cluster: len(sandwich.sample.factors[cluster]) for cluster in self.model.cluster}
        one_way = [each[cluster] * (small_sample * g / (g - 1)) for cluster, g in counts.items()]
        least = min(counts.values())
        vcov = np.sum([sign * each[factor] for sign, factor in self.model.cluster_crossings], axis=0)
        correction = small_sample * least / (least - 1)
        return Covariance(vcov * correction, least - 1, one_way if one_way[1:] else (), correction)


class LeverageCorrected(Clustered):
    """What CR2 and CR3 share: their scores come from each cluster's cross-products, not from the residuals' pass."""

    takes_a_pass = True

    @property
    def scored(self) -> Sequence[Term]:
        return ()

    def covariances(self, sandwiches: Sequence[FittedSandwich]) -> list[Covariance]:
        return list(map(self.corrected, sandwiches))

    def corrected(self, sandwich: FittedSandwich) -> Covariance:
        raise NotImplementedError
