"""The cross-products of the one-hot encoded design, without the design."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Floats, Sample
from fwl_cli.errors import InputError
from fwl_cli.records.request import Term
from fwl_cli.regression.blocks import Combination, Frame, cross
from fwl_cli.regression.level_sums import LevelSums
from fwl_cli.regression.pairs import Matrix, Pair, PairCounts, PairPiece, PairPlan


@dataclass(frozen=True)
class Sums:
    gram: Floats  # (columns, columns)
    by_level: Mapping[Term, Floats]  # (levels, columns)
    pairs: Mapping[Pair, Matrix]  # (levels, levels)


def take_sums(
    sample: Sample,
    frame: Frame,
    factors: Sequence[Term],
    counts: Sequence[PairCounts] = (),
    columns: Combination | None = None,
) -> Sums:
    """One pass over the dense columns, or over `columns` made from them."""
    width = len(frame.centre)
    gram = np.zeros((width, width))
    by_level = {factor: LevelSums(frame.sizes[factor], width) for factor in factors}
    task = partial(_sum_batch, frame, factors, [count.plan for count in counts], columns)
    for batch_gram, batch_levels, pieces in sample.source.map(task, "refining" if columns else "cross-products"):
        gram += batch_gram
        for factor, sums in batch_levels.items():
            by_level[factor].merge(sums)
        for count, piece in zip(counts, pieces, strict=True):
            count.add(piece)
    if not np.isfinite(gram).all():
        raise InputError("The squares of the model's terms overflow. Rescale the largest columns with --derive.")
    tables = {factor: sums.table for factor, sums in by_level.items()}
    return Sums(gram, tables, {count.plan.pair: count.result() for count in counts})


@np.errstate(over="ignore", invalid="ignore")
def _sum_batch(
    frame: Frame, factors: Sequence[Term], plans: Sequence[PairPlan], columns: Combination | None, batch: Batch
) -> tuple[Floats, dict[Term, LevelSums], list[PairPiece]]:
    width = len(frame.centre)
    gram = np.zeros((width, width))
    by_level = {factor: LevelSums(frame.sizes[factor], width, len(batch)) for factor in factors}
    for block in frame.blocks(batch):
        values = columns(block) if columns else block.values
        weighted = block.weighted(values)
        gram += cross(weighted, values)
        block.add_by_level(weighted, by_level)
    weights = batch.column(frame.weights) if frame.weights and plans else None
    return gram, by_level, [plan.count(batch, weights) for plan in plans]
