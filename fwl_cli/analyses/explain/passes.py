"""A pass over the sample that hands each row's lever and residual to some collectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from fwl_cli.analyses.explain.algebra import Squares, levers_of, residuals_of
from fwl_cli.analyses.explain.hat import Hat
from fwl_cli.batch import Batch, Floats, Ints
from fwl_cli.regression.blocks import Block, Combination, Frame
from fwl_cli.regression.engine import Fitted

LEAST_ROOM = 1e-6  # below it, dividing by 1 − leverage would magnify rounding error


@dataclass(frozen=True)
class Rows:
    """A block's rows. Levers and residuals are scaled to a sum of squares of 1, analytic weights included.

    With frequency weights, each figure is that of one copy of the row.
    """

    block: Block
    places: Ints  # among the input's data rows, from 0
    levers: Floats  # (terms, rows)
    shares: Floats  # their squares: each row's share of the residualized term's variance
    residuals: Floats  # (outcomes, rows)
    copies: Floats | None
    room: Floats | float  # 1 − leverage, in a pass that has it; infinite below LEAST_ROOM, so that nothing is pulled


class Collector(Protocol):
    def blank(self, rows: int) -> Self:
        """An empty one like this, for a batch of `rows` rows."""

    def add(self, rows: Rows) -> None: ...

    def merge(self, other: Self) -> None: ...


@dataclass(frozen=True)
class _Former:
    columns: Combination  # the levers, then the residuals
    terms: int
    frequencies: bool
    hat: Hat | None

    def __call__(self, block: Block, places: Ints) -> Rows:
        formed = self.columns(block)
        if block.weights is not None and not self.frequencies:
            formed *= np.sqrt(block.weights)
        levers, copies = formed[: self.terms], block.weights if self.frequencies else None
        return Rows(block, places, levers, levers * levers, formed[self.terms :], copies, self._room(block))

    def _room(self, block: Block) -> Floats | float:
        if not self.hat:
            return 1.0
        room = 1 - (self.hat(block) if self.frequencies else block.weighted(self.hat(block)))
        room[room < LEAST_ROOM] = np.inf
        return room


class Passes:
    def __init__(self, fitted: Fitted, squares: Squares) -> None:
        self.fitted = fitted
        levers = levers_of(fitted.basis, fitted.treatments) * np.sqrt(list(squares.terms.values()))[:, None]
        norms = np.sqrt([rss or np.inf for rss in squares.outcomes.values()])
        self.columns = fitted.basis.combine(np.vstack([levers, residuals_of(fitted.basis) / norms[:, None]]))

    def fill(self, collectors: Sequence[Any], stage: str, hat: Hat | None = None) -> None:
        """Show every row to each of `collectors`, which follow `Collector`."""
        fitted = self.fitted
        former = _Former(self.columns, len(fitted.terms), bool(fitted.design.model.freq_weights), hat)
        task = partial(_collect, fitted.frame, former, [collector.blank(0) for collector in collectors])
        for found in fitted.design.sample.source.map(task, stage):
            for total, part in zip(collectors, found, strict=True):
                total.merge(part)


def _collect(frame: Frame, former: _Former, blanks: Sequence[Collector], batch: Batch) -> list[Collector]:
    collectors, places = [blank.blank(len(batch)) for blank in blanks], batch.rows
    for block in frame.blocks(batch, max(2 * len(former.columns), former.hat.width if former.hat else 0)):
        rows = former(block, places[block.rows])
        for collector in collectors:
            collector.add(rows)
    return collectors
