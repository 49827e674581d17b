"""The controls as Lin's regression takes them: filled, centred, and crossed with the arms where each arm allows it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import MISSING, Batch, Floats, Ints, Mask, Sample, factor_of, label
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import LevelSums, Totals
from fwl_cli.methods.experiment.arms import Arms, Assignment
from fwl_cli.records.request import Model, Term, term_name
from fwl_cli.records.result import ColumnUse

MOST_TERMS = 4000  # columns times arms
BLOCK_CELLS = 2**17
COLLINEAR = 1e-9  # of a column's sum of squares in an arm
MOST_IN_LONE_LEVELS = 0.05  # of the weight


@frozen()
class _Control:
    """A term of --controls: the product of its numbers, in each level of its factor."""

    term: Term
    numbers: tuple[str, ...]
    factor: Term
    levels: int

    def values(self, batch: Batch, rows: slice) -> Floats:
        """NaN where a number or the level is missing."""
        columns = [batch.column(name, rows) for name in self.numbers]
        if self.factor:
            columns.append(np.where(batch.codes[self.factor][rows] == MISSING, np.nan, 1.0))
        return np.prod(columns, axis=0, dtype=float) if columns[1:] else columns[0].astype(float, copy=False)


@frozen()
class _Column:
    control: _Control
    mean: float  # once the gaps are filled
    level: int | None = None
    fill: float | None = None  # None where there are no gaps
    is_flag: bool = False  # of the rows in which the control is missing
    may_cross: bool = True

    def __call__(self, batch: Batch, rows: slice) -> Floats:
        """Filled and centred."""
        if self.level is not None and self.fill is None and not self.control.numbers:
            dummy: Floats = (batch.codes[self.control.factor][rows] == self.level) - self.mean
            return dummy
        values = self.control.values(batch, rows)
        if self.is_flag:
            return np.isnan(values) - self.mean
        if self.level is not None:
            values = values * (batch.codes[self.control.factor][rows] == self.level)
        values = values - self.mean
        if self.fill is not None:
            values[np.isnan(values)] = self.fill - self.mean
        return values


@frozen()
class _Formed:
    """A column of one batch that is formed only for the block at hand, so that no n × K matrix is held."""

    column: _Column
    batch: Batch
    nbytes: int = 0

    def __getitem__(self, rows: slice | Ints) -> Floats:
        return self.column(self.batch, rows) if isinstance(rows, slice) else self[:][rows]


@frozen()
class Controls:
    sample: Sample  # with a numeric column for each of `names`
    names: Sequence[str]
    crossed: Sequence[str]  # those that have a slope in each arm
    flags: Sequence[str]  # those that mark missing values
    filled: Mapping[str, int]
    uses: Mapping[str, ColumnUse]
    grams: Floats  # (arms, 1 + columns, 1 + columns): the weighted cross-products of the constant and the columns
    squares: Floats  # (columns, columns): Σ (w·x)(w·x)' over the rows
    by_cluster: Floats | None  # Σ w·x, (clusters, columns); or (clusters × arms, columns) where a cluster is divided


def centred_controls(model: Model, sample: Sample, arms: Arms) -> Controls:
    controls = []
    for term in model.controls:
        factor = factor_of(term, sample.categories)
        numbers = tuple(name for name in term if name not in factor)
        controls.append(_Control(term, numbers, factor, len(sample.factors[factor]) if factor else 1))
    _check_width(controls, sample, arms)
    sums = _total(sample, partial(_sums, controls, arms.of), "centring")
    named = [pair for each in controls for pair in _columns(each, sums[each.term], sums["weight"], sample)]
    # A computed column hides the file's column of that name.
    columns = {f"{name} (centred)" if name == model.weight_column else name: column for name, column in named}
    if len(columns) < len(named) or not columns.keys().isdisjoint((*model.y, arms.of.name)):
        raise InputError("Two terms would have the same name. Rename or recode a control with --derive.")
    cells = len(sample.factors[arms.of.cluster]) * (arms.of.count if arms.divided else 1) if arms.of.cluster else 0
    sample.memory.require(32 * cells * len(columns), "The balance test")
    products = _total(sample, partial(_products, list(columns.values()), arms.of, bool(arms.divided), cells), "balance")
    crossed = [
        name for name, varies in zip(columns, _vary_in_every_arm(products["grams"], columns), strict=True) if varies
    ]
    if crossed and arms.rows.min() <= len(crossed) + 1:
        raise NotEstimableError(
            f"The arm {arms.labels[arms.rows.argmin()]} has {arms.rows.min():,} rows, which its own slopes on the "
            "controls would fit exactly. Use fewer controls, or --method ols for slopes that the arms share."
        )
    return Controls(
        sample=sample.changed(partial(_formed, columns)),
        names=list(columns),
        crossed=crossed,
        flags=[name for name, column in columns.items() if column.is_flag],
        filled={term_name(each.term): rows for each in controls if (rows := round(sums[each.term]["gaps"]))},
        uses={term_name(each.term): _use(each) for each in controls},
        grams=products["grams"],
        squares=products.get("squares", products["grams"].sum(axis=0))[1:, 1:],
        by_cluster=products["clusters"].table if "clusters" in products else None,
    )


def _check_width(controls: Sequence[_Control], sample: Sample, arms: Arms) -> None:
    width = sum(each.levels for each in controls)
    if controls and (terms := width * arms.of.count) > MOST_TERMS:
        widest = term_name(max(controls, key=lambda each: each.levels).term)
        raise InputError(
            f"A slope for each control in each arm makes {terms:,} terms, and the limit is {MOST_TERMS:,}. "
            f"Leave out '{widest}', or use --method ols for slopes that the arms share."
        )
    sample.memory.require(8 * (4 + 2 * sample.memory.threads) * arms.of.count * width**2, "This model")


def _use(control: _Control) -> ColumnUse:
    if not control.factor:
        return ColumnUse("number")
    return ColumnUse("slopes" if control.numbers else "category", control.levels)


def _formed(columns: Mapping[str, _Column], batch: Batch) -> dict[str, _Formed]:
    return {name: _Formed(column, batch) for name, column in columns.items()}


def _total(sample: Sample, function: "partial[Totals]", stage: str) -> Totals:
    return Totals.of(sample.source.map(function, stage))


@frozen()
class _Span:
    """The least and the greatest cluster in each cell."""

    low: Ints
    high: Ints

    def __add__(self, other: "_Span") -> "_Span":
        return _Span(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    @staticmethod
    def of(cells: Ints, size: int, clusters: Ints) -> "_Span":
        low, high = np.full(size, 2**62), np.full(size, -1)
        np.minimum.at(low, cells, clusters)
        np.maximum.at(high, cells, clusters)
        return _Span(low, high)


def _sums(controls: Sequence[_Control], of: Assignment, batch: Batch) -> Totals:
    """For each control, what gives its means; and for a category, who is in each of its levels and arms."""
    weights, frequencies = of.weights(batch), of.frequencies(batch)

    def size(rows: Mask, counts: Floats | None) -> float:
        return float(np.count_nonzero(rows) if counts is None else counts[rows].sum())

    totals = Totals(weight=len(batch) if weights is None else weights.sum())
    for each in controls:
        values = each.values(batch, slice(None))
        gaps = np.isnan(values)
        known = ~gaps if gaps.any() else slice(None)
        weighted = (values if weights is None else values * weights)[known]
        own = totals[each.term] = Totals(gaps=size(gaps, frequencies), gap_weight=size(gaps, weights))
        if not each.factor:
            own["sums"] = np.array([[weighted.sum()], [np.dot(weighted, values[known])]])
            continue
        codes = batch.codes[each.factor][known].astype(np.intp)
        cells, count = codes * of.count + of(batch)[known], each.levels * of.count
        own["sums"] = np.array(
            [np.bincount(codes, v, each.levels) for v in (weighted, weighted * values[known])], float
        )
        own["rows"] = np.bincount(cells, None if frequencies is None else frequencies[known], count).astype(float)
        if of.cluster:
            own["clusters"] = _Span.of(cells, count, batch.codes[of.cluster][known].astype(np.int64))
    return totals


def _columns(control: _Control, sums: Totals, weight: float, sample: Sample) -> Iterator[tuple[str, _Column]]:
    name, missing = term_name(control.term), float(sums["gap_weight"] / weight)
    means, squares = sums["sums"] / (weight - sums["gap_weight"] if sums["gaps"] < sample.n else 1)
    # The fill is 0, as is usual. It matters only where the indicator gets no products, and then it moves the point
    # at which the effect is taken. Where it could move that by over an SE, as with a year of birth, the mean fills.
    fills = np.where((missing * means) ** 2 * sample.n <= squares - means**2, 0, means)
    centres = means + missing * (fills - means)

    def column(level: int) -> _Column:
        fill = float(fills[level]) if sums["gaps"] else None
        return _Column(control, float(centres[level]), level if control.factor else None, fill)

    if sums["gaps"]:
        yield f"{name} is missing", _Column(control, missing, is_flag=True)
    if not control.factor:
        yield name, column(0)
    elif control.levels:
        levels, may_cross = list(range(control.levels)), np.ones(control.levels, bool)
        if not control.numbers:
            rows = sums["rows"].reshape(control.levels, -1)
            span = sums.get("clusters")
            lone = (span.low == span.high if span else rows == 1).reshape(rows.shape).any(axis=1)
            # A level's own mean in an arm fits a lone row or cluster exactly, and hides its noise from the SE.
            # That is harmless for a rare level, but not for matched pairs.
            if means[lone].sum() > MOST_IN_LONE_LEVELS:
                may_cross = ~lone
            del levels[int((rows.all(axis=1) & may_cross).argmax())]
        for level in levels:
            values = dict(zip(control.factor, sample.factors[control.factor].value(level), strict=True))
            dummy = ":".join(f"{part}={label(values[part])}" if part in values else part for part in control.term)
            yield dummy, replace(column(level), may_cross=bool(may_cross[level]))


def _products(columns: Sequence[_Column], of: Assignment, by_arm: bool, cells: int, batch: Batch) -> Totals:
    width = 1 + len(columns)
    totals = Totals(grams=np.zeros((of.count, width, width)))
    if not columns:
        return totals
    arms, weights, length = of(batch), of.weights(batch), max(BLOCK_CELLS // width, 512)
    for rows in (slice(start, start + length) for start in range(0, len(batch), length)):
        block = np.array([np.ones(len(arms[rows])), *(column(batch, rows) for column in columns)])
        weighted = block if weights is None else block * weights[rows]
        for arm in range(of.count):
            own = np.flatnonzero(arms[rows] == arm)
            values = block.take(own, axis=1)
            totals["grams"][arm] += np.dot(values if weights is None else weighted.take(own, axis=1), values.T)
        if of.cluster:
            codes = batch.codes[of.cluster][rows].astype(np.intp)
            totals += Totals(
                clusters=LevelSums(codes * of.count + arms[rows] if by_arm else codes, cells, weighted[1:])
            )
        elif weights is not None and not of.repeated:
            totals += Totals(squares=np.dot(weighted, weighted.T))
    return totals


def _vary_in_every_arm(grams: Floats, columns: Mapping[str, _Column]) -> list[bool]:
    """Whether each column is more, in every arm, than a constant plus the earlier columns that are.

    The products of any other column could stand in for an arm's dummy.
    """
    left, stands = grams.copy(), []
    for j, may_cross in enumerate([True, *(column.may_cross for column in columns.values())]):
        stands.append(may_cross and bool((left[:, j, j] > COLLINEAR * grams[:, j, j]).all()))
        if stands[-1]:
            row = left[:, j, j + 1 :] / np.sqrt(left[:, j, j, None])
            left[:, j + 1 :, j + 1 :] -= row[:, :, None] * row[:, None, :]
    return stands[1:]
