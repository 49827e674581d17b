"""Deal the rows into folds that keep clusters whole."""

from collections.abc import Mapping

import numpy as np

from fwl_cli.batch import Ints, Mask
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.records.request import Term, term_name

FOLDS = 5


def deal(rows: int, clusters: Mapping[Term, Ints], seed: int) -> list[Mask]:
    """The rows of each fold. They depend on the seed and the order of the rows, and not on how levels are coded."""
    units, what = np.arange(rows), "rows"
    if clusters:
        coarsest = min(clusters, key=lambda cluster: clusters[cluster].max())
        for cluster, codes in clusters.items():
            if not _is_nested(codes, clusters[coarsest]):
                raise InputError(
                    f"--method dml keeps clusters whole in its folds, which it cannot do where '{term_name(cluster)}' "
                    f"and '{term_name(coarsest)}' cross. Give --cluster one of them."
                )
        first_rows = np.unique(clusters[coarsest], return_index=True)[1]
        units, what = first_rows.argsort().argsort()[clusters[coarsest]], f"clusters of '{term_name(coarsest)}'"
    if (count := int(units.max()) + 1) < FOLDS:
        raise NotEstimableError(f"--method dml needs {FOLDS} folds, and there are {count} {what}. Use --method ols.")
    folds = (np.random.default_rng(seed).permutation(count) % FOLDS)[units]
    return [folds == fold for fold in range(FOLDS)]


def _is_nested(inner: Ints, outer: Ints) -> bool:
    owners = np.empty(inner.max() + 1, outer.dtype)
    owners[inner] = outer
    return bool((owners[inner] == outer).all())
