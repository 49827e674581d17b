"""The size and the mean outcome of each arm, where the treatment is one category or one column of 0 and 1."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fwl_cli.batch import label
from fwl_cli.level_sums import LevelSums, Totals
from fwl_cli.records.request import Term
from fwl_cli.records.result import Arm
from fwl_cli.regression.design.blocks import Block
from fwl_cli.regression.design.terms import Design


def arm_sums(design: Design) -> "partial[Totals]":
    """What a pass gathers from each block."""
    model = design.model
    single = model.sole_treatment
    category = set(single) <= design.sample.categories
    return partial(_sums, single, category, design.sample.outcomes, bool(model.freq_weights))


def _sums(treatment: Term, category: bool, outcomes: Sequence[str], repeated: bool, block: Block) -> Totals:
    if not treatment:
        return Totals(other=1)
    if category:
        codes, size = block.dummies(treatment).codes, block.dummies(treatment).size
    else:
        values = block.batch.column(treatment[0], block.rows)
        if values[0] not in (0, 1) or not ((values == 0) | (values == 1)).all():
            return Totals(other=1)
        codes, size = values.astype(np.intp), 2
    ones = block.values[0]
    columns = block.weighted(np.array([ones, *(block.batch.column(name, block.rows) for name in outcomes)]))
    totals = Totals(sums=LevelSums(codes, size, columns))
    if block.weights is not None and not repeated:
        totals["rows"] = LevelSums(codes, size, ones[None])
    return totals


def arms_of(design: Design, totals: Totals) -> dict[str, dict[str, Arm]]:
    """By outcome and level. Means are weighted."""
    if "other" in totals:
        return {}
    sample, treatment = design.sample, design.model.sole_treatment
    sums, counts = totals["sums"].table, totals.get("rows", totals["sums"]).table[:, 0]
    levels = sample.factors[treatment] if treatment[0] in sample.categories else None
    names = {code: label(levels.value(code)[0] if levels else code) for code in np.flatnonzero(counts).tolist()}
    return {
        outcome: {name: Arm(round(counts[i]), float(sums[i, 1 + place] / sums[i, 0])) for i, name in names.items()}
        for place, outcome in enumerate(sample.outcomes)
    }
