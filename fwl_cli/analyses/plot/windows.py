"""The second pass: every row counted into a cell or a bin, or as outside the axes."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from fwl_cli.analyses.plot.added_variables import Planes
from fwl_cli.analyses.plot.random_numbers import JITTER_X, JITTER_Y, uniform
from fwl_cli.analyses.plot.scales import inside
from fwl_cli.batch import Floats, Ints, Mask
from fwl_cli.frozen import frozen
from fwl_cli.records.picture import Axis, Pair
from fwl_cli.regression.fitted import Columns, Fitted, Rows


@frozen()
class Window:
    """The part of a plane that is shown, and what to sum in it."""

    x: Axis
    y: Axis
    pivot: Pair
    jitter: Pair
    cells: int | None = None  # along each axis of a density
    edges: Floats | None = None  # between bins

    def holds(self, x: Floats, y: Floats) -> Mask:
        return inside(x, self.x.low, self.x.high) & inside(y, self.y.low, self.y.high)

    def jittered(self, values: Floats, rows: Ints) -> list[Floats]:
        """`values` (2, rows) as they are drawn."""
        axes = zip(values, self.jitter, (JITTER_X, JITTER_Y), strict=True)
        return [column + width * (uniform(rows, seed) - 0.5) if width else column for column, width, seed in axes]


@frozen()
class WindowSums:
    outside: float  # rows
    squares: Floats  # (2,) along x about the pivot: outside the window, and in all
    sums: Floats  # the weights of cells (y, x); or the weights, x sums and y sums of bins (3, bins); or empty

    def __add__(self, other: "WindowSums") -> "WindowSums":
        return WindowSums(self.outside + other.outside, self.squares + other.squares, self.sums + other.sums)


def sum_windows(
    fitted: Fitted, planes: Planes, columns: Sequence[Columns], windows: Sequence[Window]
) -> list[WindowSums]:
    count = partial(_sum_blocks, planes, windows, bool(fitted.model.freq_weights))
    return _total(fitted.map(count, columns, "drawing"))


def _sum_blocks(planes: Planes, windows: Sequence[Window], repeated: bool, blocks: Iterable[Rows]) -> list[WindowSums]:
    return _total(
        [_sum_block(window, values, repeated, block) for window, values in zip(windows, planes(block), strict=True)]
        for block in blocks
    )


def _total(parts: Iterable[list[WindowSums]]) -> list[WindowSums]:
    total: list[WindowSums] = []
    for part in filter(None, parts):
        total = [a + b for a, b in zip(total, part, strict=True)] if total else part
    return total


def _sum_block(window: Window, values: Floats, repeated: bool, block: Rows) -> WindowSums:
    outside = np.flatnonzero(~window.holds(values[0], values[1]))
    squares = block.weighted(np.square(values[0] - window.pivot[0]))
    sums = np.empty(0)
    if window.edges is not None:
        sums = _bin_sums(window.edges, values, block)
    elif window.cells:
        sums = _cell_sums(window, window.cells, values, outside, block)
    rows = block.weights[outside].sum() if repeated and block.weights is not None else len(outside)
    return WindowSums(rows, np.array([squares[outside].sum(), squares.sum()]), sums)


def _bin_sums(edges: Floats, values: Floats, block: Rows) -> Floats:
    bins = np.searchsorted(edges, values[0])
    return np.array([np.bincount(bins, each, len(edges) + 1) for each in (block.weights, *block.weighted(values))])


def _cell_sums(window: Window, cells: int, values: Floats, outside: Ints, block: Rows) -> Floats:
    drawn = window.jittered(values, block.places) if any(window.jitter) else values
    across, up = (
        np.clip((column - axis.low) * (cells / (axis.high - axis.low)), 0, cells - 1).astype(np.intp)
        for column, axis in zip(drawn, (window.x, window.y), strict=True)
    )
    places = up * cells + across
    places[outside] = cells**2
    return np.bincount(places, block.weights, cells**2 + 1)[:-1].reshape(cells, cells).astype(float)
