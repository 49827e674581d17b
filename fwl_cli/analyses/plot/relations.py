"""The raw and the residual scatter of an outcome against a term."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fwl_cli.analyses.plot.added_variables import planes_of
from fwl_cli.analyses.plot.levels import Treatment
from fwl_cli.analyses.plot.preview import take_preview
from fwl_cli.analyses.plot.scales import Variable, minorities_of, padded
from fwl_cli.analyses.plot.windows import Window, WindowSums, sum_windows
from fwl_cli.batch import Floats
from fwl_cli.frozen import frozen
from fwl_cli.records.picture import Axis, BinMeans, Density, Pair, Points, Relation, Scatter, Slope
from fwl_cli.records.result import Estimate, Fit
from fwl_cli.regression.fitted import Fitted

CELLS = (60, 120)  # the fewest and the most along an axis; between them, enough rows fall in each to look smooth


@frozen()
class Marking:
    """How rows are to be shown."""

    most_points: int
    density: bool  # beyond `most_points`; otherwise a sample
    bins: int | None = None


def relations_of(
    fitted: Fitted, pairs: Sequence[tuple[Fit, Treatment]], marking: Marking, linear: Fitted | None = None
) -> list[Relation]:
    """Each treatment has a single term. All are gathered in the same two passes. The raw ones may be `linear`'s."""
    scatters = _Scatters(fitted, pairs, marking)
    unadjusted = _Scatters(linear, pairs, marking) if linear else scatters
    relations = []
    for plane, (fit, treatment) in enumerate(pairs):
        (term,) = treatment.terms
        raw = unadjusted.scatter(plane, fit.raw.get(term))
        category = None
        if raw.x.names and (names := treatment.dummy_names):
            raw, category = replace(raw, x=replace(raw.x, names=names)), treatment.name
        relations.append(Relation(fit, term, raw, scatters.scatter(len(pairs) + plane, fit.estimate[term]), category))
    return relations


class _Scatters:
    def __init__(self, fitted: Fitted, pairs: Sequence[tuple[Fit, Treatment]], marking: Marking) -> None:
        self.marking, self.model, self.rows = marking, fitted.model, fitted.sample.rows
        self.planes, columns = planes_of(fitted, [(each.terms[0], fit.outcome) for fit, each in pairs])
        self.preview = take_preview(fitted, self.planes, columns)
        self.counts = self.preview.weights if self.model.freq_weights else np.ones(len(self.preview.rows))
        self.minorities = [
            minorities_of([*untouched, self.preview.values[plane, 0]], self.counts)
            for plane, untouched in enumerate(self.preview.untouched)
        ] * 2  # A subject's two planes share them.
        self.windows = [self._window(plane) for plane in range(2 * len(pairs))]
        self.totals = sum_windows(fitted, self.planes, columns[:2], self.windows)

    def _window(self, plane: int) -> Window:
        preview, marking = self.preview, self.marking
        x, y = map(Variable, preview.values[plane], preview.extremes[plane])
        across, up = (column.ends(self.counts, self.minorities[plane]) for column in (x, y))
        pivot = tuple(self.planes.pivots[plane].tolist())
        if marking.bins:
            edges = x.edges(preview.weights, across, marking.bins)
            return Window(x.axis(across, 0), padded(*up), pivot, (0, 0), edges=edges)
        dense = marking.density and self.rows > marking.most_points
        cells = int(np.clip(1.6 * self.rows ** (1 / 3), *CELLS)) if dense else None
        jitter = x.jitter(across, cells), y.jitter(up, cells)
        return Window(x.axis(across, jitter[0]), y.axis(up, jitter[1]), pivot, jitter, cells)

    def scatter(self, plane: int, estimate: Estimate | None) -> Scatter:
        window, found = self.windows[plane], self.totals[plane]
        if self.marking.bins:
            return _binned(window, found, estimate)
        marks = Density(found.sums / found.sums.max()) if window.cells else self._points(plane)
        slope = _slope(estimate, window.pivot, window.x) if estimate else None
        variation = _share(*found.squares)
        return Scatter(window.x, window.y, marks, slope, round(found.outside), variation, any(window.jitter))

    def _points(self, plane: int) -> Points:
        window, preview, most = self.windows[plane], self.preview, self.marking.most_points
        shown = np.flatnonzero(window.holds(*preview.values[plane, :, :most]))
        x, y = window.jittered(preview.values[plane][:, shown], preview.rows[shown])
        weights = preview.weights[shown] / preview.weights[shown].mean() if self.model.weight_column else None
        return Points(x, y, weights, most if self.rows > most else None)


def _binned(window: Window, found: WindowSums, estimate: Estimate | None) -> Scatter:
    """The axes close in on the means, which vary far less than the rows. A mean beyond the rows' window is left out."""
    weights, *sums = found.sums[:, found.sums[0] > 0]
    x, y = sums / weights
    shown = window.holds(x, y)
    shown |= np.count_nonzero(shown) < 2
    across = replace(padded(x[shown].min(), x[shown].max()), names=window.x.names)
    slope = _slope(estimate, window.pivot, across) if estimate else None
    heights = np.concatenate([y[shown], np.clip(slope.y, window.y.low, window.y.high) if slope else []])
    up = padded(heights.min(), heights.max())
    squares = weights * (x - window.pivot[0]) ** 2
    variation = _share(squares[~shown].sum(), squares.sum())
    return Scatter(across, up, BinMeans(x[shown], y[shown]), slope, int(np.count_nonzero(~shown)), variation, False)


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def _slope(estimate: Estimate, pivot: Pair, axis: Axis) -> Slope:
    x = np.array([axis.low, np.clip(pivot[0], axis.low, axis.high), axis.high])

    def line(slope: float) -> Floats:
        heights: Floats = pivot[1] + slope * (x - pivot[0])
        return heights

    return Slope(estimate, x, *map(line, (estimate.coef, *estimate.ends)))
