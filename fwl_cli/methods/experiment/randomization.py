"""Two tests that the arms were assigned at random: of their sizes, and of their controls."""

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.distributions import chi2_tail
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.methods.experiment.arms import Arms
from fwl_cli.methods.experiment.controls import Controls
from fwl_cli.records.request import Model
from fwl_cli.records.result import Balance

COLLINEAR = 1e-10


def split_p(model: Model, arms: Arms, reference: str) -> float:
    """Pearson's test of the arms' sizes against the planned shares."""
    order = sorted(range(arms.of.count), key=lambda arm: arms.labels[arm] != reference)
    if len(model.split) != len(order):
        # One group or outcome may lack an arm that the others have.
        is_local = len(model.split) > len(order) and (model.by or len(model.y) > 1)
        raise (NotEstimableError if is_local else InputError)(
            f"--split has {len(model.split)} shares, but the rows used have {len(order)} arms. "
            f"Give one for each, in this order: {', '.join(arms.labels[arm] for arm in order)}."
        )
    if arms.divided:
        raise InputError(
            f"--split counts the clusters in each arm, but {arms.divided} is in more than one. "
            "Name the unit that was assigned first in --cluster, or leave out --split."
        )
    found = arms.units[order]
    expected = found.sum() * np.array(model.split) / sum(model.split)
    return chi2_tail(float(((found - expected) ** 2 / expected).sum()), len(order) - 1)


def balance_test(arms: Arms, controls: Controls) -> Balance | None:
    """Undefined without controls, or with too few rows or clusters to tell anything from so many."""
    if not controls.names:
        return None
    sums, cells = controls.grams[:, 0, 1:], controls.by_cluster
    if cells is not None and arms.divided:
        # Assignment within clusters has no known design, so this is the cluster-robust score test.
        cells, shares = cells.reshape(-1, *sums.shape), controls.grams[:, 0, 0] / controls.grams[:, 0, 0].sum()
        scores = (cells - shares[:, None] * cells.sum(axis=1, keepdims=True))[:, 1:].reshape(len(cells), -1)
        root = _whitening(scores.T @ scores, np.tile(_norms(controls), len(sums) - 1))
        units, statistic, df = len(cells), np.square(scores.sum(axis=0) @ root).sum(), root.shape[1]
    else:
        # Each arm's totals against their variance over all reassignments of the units (Hansen and Bowers 2008).
        root = _whitening(controls.squares if cells is None else cells.T @ cells, _norms(controls))
        units, df = int(arms.units.sum()), root.shape[1] * (len(sums) - 1)
        statistic = (units - 1) * (np.square(sums @ root).sum(axis=1) / arms.units).sum()
    if not 0 < root.shape[1] < units - 1:
        return None
    return Balance(float(statistic), df, chi2_tail(float(statistic), df))


def _norms(controls: Controls) -> Floats:
    """Each weighted column's size, were its rows independent; infinite for a constant one."""
    gram = controls.grams.sum(axis=0)
    squares, varies = gram.diagonal()[1:], gram.diagonal()[1:] > 2 * gram[0, 1:] ** 2 / gram[0, 0]
    return np.where(varies, np.sqrt(squares * gram[0, 0] / controls.sample.n), np.inf)


def _whitening(covariance: Floats, norms: Floats) -> Floats:
    """R, of as many columns as the rank, with R R' a generalised inverse."""
    values, vectors = np.linalg.eigh(covariance / norms / norms[:, None])
    kept = values > COLLINEAR * max(values[-1], 1)
    root: Floats = vectors[:, kept] / np.sqrt(values[kept]) / norms[:, None]
    return root
