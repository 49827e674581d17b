"""Variances, each as bread × meat × bread over the regressors' scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fwl_cli.batch import Floats, Levels, Sample
from fwl_cli.records.request import Model
from fwl_cli.regression.cholesky import inverse
from fwl_cli.regression.method import Regression
from fwl_cli.regression.moments import Moments, Needs

LEVERAGE_POWERS = {"hc2": 0.5, "hc3": 1.0}


@dataclass(frozen=True)
class Size:
    n: int
    parameters: int
    cluster_parameters: int


@dataclass(frozen=True)
class Solution:
    """A regression on the working columns, for each of its outcomes."""

    coef: Floats  # (terms, outcomes)
    bread: Floats  # (terms, terms)
    rss: Floats  # (outcomes,)
    vcov: Floats  # (outcomes, terms, terms)
    one_way: Sequence[Floats]  # with multi-way clusters, the same for each alone
    hc1: Floats | None  # the same, where no SE was chosen
    df: int
    size: Size


def needs_of(model: Model, sample: Sample, *, main: bool) -> Needs:
    """`main` is the regression whose figures the warnings judge."""
    crossings = [model.periods] if model.periods else [term for _, term in model.cluster_crossings]
    only_to_warn = main and model.se is None and not model.cluster
    return Needs(
        by_row=model.se_type.startswith("hc") or only_to_warn,
        only_to_warn=only_to_warn,
        by_level={factor: len(sample.factors[factor]) for factor in crossings},
        shares={factor: len(sample.factors[factor]) for factor in model.cluster if main},
        frequencies=bool(model.freq_weights),
        leverage_power=LEVERAGE_POWERS.get(model.se_type, 0.0),
    )


def solve(regression: Regression, moments: Moments, size: Size, model: Model, sample: Sample) -> Solution:
    n, df = size.n, size.n - size.parameters
    unit_bread = inverse(moments.gram)
    correction = unit_bread @ moments.crossed
    rss = np.maximum(moments.squares - (correction * moments.crossed).sum(axis=0), 0)
    outer = moments.scale[:, None] * unit_bread

    def sandwich(meat: Floats) -> Floats:
        return outer @ meat @ outer.T

    bread, one_way = outer * moments.scale, []
    hc1 = sandwich(moments.meat) * (n / df) if len(moments.meat) else None
    if model.cluster:
        shape = moments.crossed.shape
        meats = {factor: _products(scores.table, scores.table, shape) for factor, scores in moments.scores.items()}
        counts = [len(sample.factors[cluster]) for cluster in model.cluster]
        small_sample = (n - 1) / (n - size.cluster_parameters)
        df = min(counts) - 1
        meat = np.sum([sign * meats[factor] for sign, factor in model.cluster_crossings], axis=0)
        vcov = sandwich(meat) * (small_sample * (df + 1) / df)
        if len(counts) > 1:
            one_way = [
                sandwich(meats[c]) * (small_sample * g / (g - 1)) for c, g in zip(model.cluster, counts, strict=True)
            ]
    elif model.se_type == "nw":
        scores, periods = moments.scores[model.periods].table, sample.factors[model.periods]
        vcov = sandwich(_newey_west(scores, periods, model.lags or 0, moments.crossed.shape)) * (n / df)
    elif model.se_type == "iid":
        vcov = (rss / df)[:, None, None] * bread
    else:
        vcov = sandwich(moments.meat) * (n / df if model.se_type == "hc1" else 1)
    return Solution(regression.coef + moments.scale[:, None] * correction, bread, rss, vcov, one_way, hc1, df, size)


def _products(left: Floats, right: Floats, shape: tuple[int, ...]) -> Floats:
    """From scores (levels, outcomes × terms) to their cross-products (outcomes, terms, terms)."""
    terms, outcomes = shape
    blocks = [slice(i * terms, (i + 1) * terms) for i in range(outcomes)]
    return np.array([left[:, block].T @ right[:, block] for block in blocks])


def _newey_west(scores: Floats, periods: Levels, lags: int, shape: tuple[int, ...]) -> Floats:
    """`scores` has a row for each period, sorted by panel and time. Rows `lags` periods apart are at most that far."""
    *panel, places = periods.positions
    values = periods.values[-1]
    time = values.numbers()[places]
    meat = _products(scores, scores, shape)
    for offset in range(1, min(lags + 1, len(time))):
        bartlett = np.maximum(1 - (time[offset:] - time[:-offset]) / (lags + 1), 0)
        for units in panel:
            bartlett *= units[offset:] == units[:-offset]
        if not bartlett.any():
            break
        lagged = _products(scores[offset:] * bartlett[:, None], scores[:-offset], shape)
        meat += lagged + lagged.transpose(0, 2, 1)
    return meat


def effective_clusters(shares: Floats) -> float:
    """The fewest, over the terms, equal clusters that would be as concentrated as `shares` (clusters, terms)."""
    return float((shares.sum(axis=0) ** 2 / (shares**2).sum(axis=0)).min())
