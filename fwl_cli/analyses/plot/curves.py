"""The specification curve: one term's estimates over the specifications, above a grid of their items."""

import numpy as np

from fwl_cli.analyses.plot.charts import value_axis
from fwl_cli.records.picture import Curve
from fwl_cli.records.result import Result
from fwl_cli.report.views.specifications import by_subject, extent, spread_of


def curves_of(result: Result) -> list[Curve]:
    """Subsets are ranked by their estimate. Steps keep their order."""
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
