"""Pictures that need only the records of the fits, and so serve saved results too."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fwl_cli.analyses.plot.charts import charts_of, value_axis
from fwl_cli.analyses.plot.levels import recorded_treatments
from fwl_cli.errors import InputError
from fwl_cli.records.picture import Chart, Curve, Picture
from fwl_cli.records.request import union
from fwl_cli.records.result import Result
from fwl_cli.report.figures import percent
from fwl_cli.report.views.notices import group_label, specification_label
from fwl_cli.report.views.specifications import by_subject, extent, spread_of

MOST_CURVES = 6
MOST_CHARTS = 24

Models = Sequence[tuple[str, Result]]


def picture_of(models: Models) -> Picture:
    """Several models are drawn as the groups of one."""
    (_, result), *others = models
    if others:
        if any(each.model.optional for _, each in models):
            raise InputError("The subsets of --optional make a picture of their own. Plot that result alone.")
        if len(levels := {each.model.level for _, each in models}) > 1:
            shown = " and ".join(map(percent, sorted(levels)))
            raise InputError(f"These results have intervals of {shown}. Fit them with the same --level.")
        stacked = _as_groups("model", models)
        return drawable(Picture(stacked, (), _charts(stacked), sources=tuple(models)))
    if not result.model.items:
        return drawable(Picture(result, (), _charts(result)))
    if (count := len(by_subject(result))) <= MOST_CURVES:
        return Picture(result, (), (), tuple(_curves(result)))
    if result.model.steps:
        return drawable(Picture(result, (), _charts(_as_groups("added", [("", result)]))))
    raise InputError(
        f"These subsets need {count:,} curves, one for each outcome, group and term; the limit is {MOST_CURVES}. "
        "Name fewer outcomes or treatments, narrow the groups with --where, or draw from `fwl fit --format csv`."
    )


def _charts(result: Result) -> tuple[Chart, ...]:
    return tuple(charts_of(result.model, [(fit, each) for fit in result.fits for each in recorded_treatments(fit)]))


def _as_groups(column: str, models: Models) -> Result:
    fits = []
    for name, result in models:
        for fit in result.fits:
            added = "" if fit.specification is None else specification_label(fit.specification)
            label = ", ".join(filter(None, [name, group_label(fit.group), added]))
            fits.append(replace(fit, group={column: label}, specification=None))
    outcomes = union(result.model.y for _, result in models)
    return Result(replace(models[0][1].model, y=outcomes, by=(column,), steps=()), tuple(fits), ())


def drawable(picture: Picture) -> Picture:
    if len(picture.charts) > MOST_CHARTS:
        raise InputError(
            f"These estimates need {len(picture.charts):,} charts; the limit is {MOST_CHARTS}. Name fewer outcomes or "
            "treatments, narrow the groups with --where, or draw from `fwl fit --format csv`."
        )
    if picture.result.model.test and len(picture.result.fits) > MOST_CHARTS:
        raise InputError(
            f"--test would add a line for each of {len(picture.result.fits):,} fits; the limit is {MOST_CHARTS}. "
            "Leave it out: `fwl fit` prints them all."
        )
    return picture


def _curves(result: Result) -> list[Curve]:
    """One term's estimates over the specifications. Subsets are ranked by their estimate. Steps keep their order."""
    model, curves = result.model, []
    items = tuple(item.name for item in model.items)
    for (outcome, group, term), fits in by_subject(result).items():
        spread = spread_of(model, fits, term)
        added, estimates = zip(*(spread.ranked if model.optional else spread.estimates.items()), strict=True)
        coef, low, high = np.array([(each.coef, *each.ends) for each in estimates]).T
        values = value_axis(estimates)
        curve = Curve(
            outcome=outcome,
            subject=", ".join(filter(None, [term, group])),
            items=items,
            ranked=bool(model.optional),
            coef=coef,
            low=low,
            high=high,
            significant=np.array([own in spread.significant for own in added]),
            included=np.array([[item in own for own in added] for item in items]),
            values=values,
            cut=int(np.count_nonzero((low < values.low) | (high > values.high))),
            findings=" ".join(extent(model, spread)),
        )
        curves.append(curve)
    return curves
