"""A pass over the sample that hands each row's lever and residual to some collectors."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from fwl_cli.batch import Floats, Ints
from fwl_cli.frozen import frozen
from fwl_cli.regression.fitted import Fitted, Rows

LEAST_ROOM = 1e-6  # below it, dividing by 1 − leverage would magnify rounding error


@frozen()
class Pulls:
    """A block's rows. Levers and residuals are scaled to a sum of squares of 1, analytic weights included.

    With frequency weights, each figure is that of one copy of the row.
    """

    block: Rows
    places: Ints  # among the input's data rows, from 0
    levers: Floats  # (terms, rows)
    shares: Floats  # their squares: each row's share of the residualized term's variance
    residuals: Floats  # (outcomes, rows)
    copies: Floats | None
    room: Floats  # 1 − leverage, in a pass that has it; infinite below LEAST_ROOM, so that nothing is pulled


class Collector(Protocol):
    def blank(self) -> Self:
        """An empty one like this."""

    def add(self, rows: Pulls) -> None: ...

    def merge(self, other: Self) -> None: ...


def fill(fitted: Fitted, collectors: Sequence[Any], stage: str, *, with_leverage: bool = False) -> None:
    """Show every row to each of `collectors`, which follow `Collector`."""
    full = fitted.full
    columns = full.levers * full.bread.diagonal() ** -0.5 | full.errors * np.where(full.rss, full.rss, np.inf) ** -0.5
    blanks = [collector.blank() for collector in collectors]
    task = partial(_collect, len(fitted.terms), bool(fitted.model.freq_weights), blanks)
    for found in fitted.map(task, [columns], stage, with_leverage=with_leverage):
        for total, part in zip(collectors, found, strict=True):
            total.merge(part)


def _collect(terms: int, frequencies: bool, blanks: Sequence[Collector], blocks: Iterator[Rows]) -> list[Collector]:
    collectors = [blank.blank() for blank in blanks]
    for block in blocks:
        (formed,), room = block.values, np.ones(1)
        if block.weights is not None and not frequencies:
            formed *= np.sqrt(block.weights)
        if block.leverage is not None:
            room = 1 - (block.leverage if frequencies else block.weighted(block.leverage))
            room[room < LEAST_ROOM] = np.inf
        levers, copies = formed[:terms], block.weights if frequencies else None
        rows = Pulls(block, block.places, levers, levers * levers, formed[terms:], copies, room)
        for collector in collectors:
            collector.add(rows)
    return collectors
