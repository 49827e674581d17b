"""The first pass: a seeded sample of the rows and the extremes of all, from which the axes and bins are laid out."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fwl_cli.analyses.plot.added_variables import Planes
from fwl_cli.analyses.plot.random_numbers import SAMPLING, uniform
from fwl_cli.batch import Floats, Ints
from fwl_cli.frozen import frozen
from fwl_cli.regression.fitted import Columns, Fitted, Rows

PREVIEW_ROWS = 50_000


@frozen()
class Preview:
    """The sample is in random order, so its first rows are a sample too."""

    rows: Ints
    weights: Floats
    values: Floats  # (planes, 2, rows)
    untouched: Floats  # (subjects, 2, rows): the treatment and the outcome with nothing partialled out
    extremes: Floats  # (planes, 2, 2): the least and the most, among all rows


def take_preview(fitted: Fitted, planes: Planes, columns: Sequence[Columns]) -> Preview:
    draw = partial(_draw_each, planes, PREVIEW_ROWS / fitted.sample.rows)
    parts = [part for found in fitted.map(draw, columns, "sampling") for part in found]
    rows = np.concatenate([part.rows for part in parts])
    order = np.argsort(uniform(rows, SAMPLING))
    return Preview(
        rows[order],
        np.concatenate([part.weights for part in parts])[order],
        np.concatenate([part.values for part in parts], axis=2)[..., order],
        np.concatenate([part.untouched for part in parts], axis=2)[..., order],
        _extremes(np.concatenate([part.extremes for part in parts], axis=2)),
    )


def _draw_each(planes: Planes, chance: float, blocks: Iterator[Rows]) -> list[Preview]:
    return [_draw(planes, chance, block) for block in blocks]


def _draw(planes: Planes, chance: float, block: Rows) -> Preview:
    rows, values = block.places, planes(block)
    chosen = np.flatnonzero(uniform(rows, SAMPLING) < chance)
    weights = np.ones(len(chosen)) if block.weights is None else block.weights[chosen]
    untouched = block.values[2][:, chosen].reshape(len(values) // 2, 2, len(chosen))
    return Preview(rows[chosen], weights, values[..., chosen], untouched, _extremes(values))


def _extremes(values: Floats) -> Floats:
    return np.stack([values.min(axis=2), values.max(axis=2)], axis=2)
