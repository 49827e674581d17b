"""The figures of a whole column, and the columns that follow from them.

Each function takes its figures from every group's rows. It is applied to many groups' rows at once, through a table
with a row for each group.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import polars as pl

from fwl_cli.batch import Floats, Ints
from fwl_cli.frozen import frozen

Figures = Mapping[str, Any]
"""Numbers and tuples of them, by their keys in the JSON."""
Groups = Ints | int
"""Each row's place in the table, or the one place that all have."""

MOST_CANCELLED = 1e3  # the ratio of a power's size to its variation, beyond which a polynomial is centred
CACHED_ROWS = 2**14


@frozen()
class Transform:
    function: str
    argument: float = 0.0
    sorts: ClassVar[bool] = True  # It needs the column whole. Otherwise each part's moments are enough.

    @property
    def width(self) -> int:
        return 1

    def figures(self, rows: pl.DataFrame) -> Figures:
        """`rows` has x, and n if rows have frequencies; or, unless it sorts, a row of `moments` for each part."""
        raise NotImplementedError

    def row(self, figures: Figures) -> Floats:
        """One group's row of the table."""
        return np.hstack(list(figures.values()), dtype=float)

    def columns(self, x: Floats, table: Floats, groups: Groups) -> Sequence[Floats]:
        return [np.broadcast_to(table[groups, 0], x.shape)]


class Moment(Transform):
    sorts = False

    def figures(self, rows: pl.DataFrame) -> Figures:
        return {"value": _pooled(rows)[self.function]}


class Quantile(Transform):
    def figures(self, rows: pl.DataFrame) -> Figures:
        return {"value": _quantiles(rows, [self.argument])[0]}


class Standardized(Transform):
    sorts = False

    def figures(self, rows: pl.DataFrame) -> Figures:
        found = _pooled(rows)
        return {"mean": found["avg"], "sd": found["stddev"] if found["min"] < found["max"] else 0.0}

    def columns(self, x: Floats, table: Floats, groups: Groups) -> Sequence[Floats]:
        """A constant stays one, so that the fit can say so."""
        return [(x - table[groups, 0]) / np.where(table[:, 1], table[:, 1], 1)[groups]]


class Winsorized(Transform):
    def figures(self, rows: pl.DataFrame) -> Figures:
        return {"limits": _quantiles(rows, [self.argument, 1 - self.argument])}

    def columns(self, x: Floats, table: Floats, groups: Groups) -> Sequence[Floats]:
        return [np.clip(x, table[groups, 0], table[groups, 1])]


class Bins(Transform):
    """Numbered from 1, and closed on the right."""

    def figures(self, rows: pl.DataFrame) -> Figures:
        return {"cuts": tuple(dict.fromkeys(_quantiles(rows, np.linspace(0, 1, int(self.argument) + 1)[1:-1])))}

    def row(self, figures: Figures) -> Floats:
        inner = figures["cuts"]
        return np.array([*inner, *[np.inf] * (int(self.argument) - len(inner))])

    def columns(self, x: Floats, table: Floats, groups: Groups) -> Sequence[Floats]:
        return [np.where(np.isnan(x), np.nan, 1 + _cuts_below(x, table, groups))]


class Powers(Transform):
    """Of x less a round number, where x lies so far from zero that its own powers would be nearly collinear."""

    sorts = False

    @property
    def width(self) -> int:
        return int(self.argument)

    def figures(self, rows: pl.DataFrame) -> Figures:
        found = _pooled(rows)
        mean, sd = found["avg"], found["stddev"]
        is_far = self.width > 1 and 0 < sd * MOST_CANCELLED ** (1 / self.width) < abs(mean)
        return {"centre": round(mean, -math.floor(math.log10(sd))) if is_far else 0.0}

    def columns(self, x: Floats, table: Floats, groups: Groups) -> Sequence[Floats]:
        powers = [x - table[groups, 0]]
        for _ in range(1, self.width):
            powers.append(powers[-1] * powers[0])
        return powers


class Spline(Transform):
    """The basis of R's splines::ns. It is a cubic for each stretch between knots, and a line beyond each end."""

    @property
    def width(self) -> int:
        return int(self.argument)

    def figures(self, rows: pl.DataFrame) -> Figures:
        knots = np.array(_quantiles(rows, np.linspace(0, 1, self.width + 1)))
        inner, ends = knots[1:-1], knots[[0, -1]]
        if len(set(inner)) == 1 and inner[0] in ends:  # R gives up here.
            knots = np.linspace(ends[0], ends[1], len(knots))
        for end in ends if ends[0] < ends[1] else ():
            if (tied := (inner := knots[1:-1]) == end).any():
                inner[tied] += min(inner[~tied] - end, key=abs) / 8
        return {"knots": tuple(knots.tolist())}

    def row(self, figures: Figures) -> Floats:
        knots = np.array(figures["knots"])
        cubics = _b_splines(knots)[:, 1:]
        # The Taylor series of the last stretch, at its far end.
        length = knots[-1] - knots[-2]
        moved = np.array([[math.comb(old, new) * length ** max(old - new, 0) for new in range(4)] for old in range(4)])
        ends = np.array([cubics[0], cubics[-1] @ moved])
        natural = np.linalg.qr(ends[:, :, 2].T, mode="complete")[0][:, 2:]
        ends[:, :, 2:] = 0
        pieces = np.einsum("pbd,bc->cdp", np.concatenate([ends[:1], cubics, ends[1:]]), natural)
        return np.concatenate([knots[:1], knots, pieces.ravel()])

    def columns(self, x: Floats, table: Floats, groups: Groups) -> Sequence[Floats]:
        pieces, columns = self.width + 2, np.empty((self.width, len(x)))
        flat = table.ravel()
        for rows, own in _runs(len(x), groups):
            places = _cuts_below(x[rows], table[:, 1:pieces], own) + own * table.shape[1]
            offset = x[rows] - flat.take(places, mode="clip")
            for at, column in enumerate(columns[:, rows]):
                flat[(4 * at + 4) * pieces :].take(places, out=column, mode="clip")
                for power in (2, 1, 0):
                    column *= offset
                    column += flat[(4 * at + power + 1) * pieces :].take(places, mode="clip")
        return list(columns)


def moments() -> list[pl.Expr]:
    """Of one part's x, with frequencies n."""
    x, n = pl.col("x"), pl.col("n")
    squares = (n * (x - (n * x).sum() / n.sum()) ** 2).sum()
    return [n.sum(), (n * x).sum().alias("sum"), squares.alias("squares"), x.min().alias("min"), x.max().alias("max")]


def _pooled(parts: pl.DataFrame) -> dict[str, float]:
    n, sums, squares, lows, highs = (parts[name].to_numpy() for name in ("n", "sum", "squares", "min", "max"))
    count, low, high = float(n.sum()), float(lows.min()), float(highs.max())
    mean = min(max(float(sums.sum()) / count, low), high)
    total = float(squares.sum() + n @ (sums / n - mean) ** 2) if low < high else 0.0
    return {"avg": mean, "stddev": math.sqrt(total / (count - 1)) if count > 1 else math.nan, "min": low, "max": high}


def _quantiles(rows: pl.DataFrame, shares: Sequence[float] | Floats) -> tuple[float, ...]:
    """Hyndman and Fan's (1996) seventh definition."""
    x, ends = rows["x"].to_numpy(writable=True), None
    if "n" in rows.columns:
        order = np.argsort(x)
        x, ends = x[order], np.cumsum(rows["n"].to_numpy()[order])
    else:
        x.sort()
    places = ((len(x) if ends is None else ends[-1]) - 1) * np.asarray(shares)
    # A quantile that is one of the values must equal it, or that value would change sides.
    places = np.where(np.abs(places - np.rint(places)) <= 1e-14 * places.clip(1), np.rint(places), places)
    ranks = np.array([np.floor(places), np.ceil(places)])
    low, high = x[ranks.astype(np.intp) if ends is None else np.searchsorted(ends, ranks, side="right")]
    return tuple((low + (places - ranks[0]) * (high - low)).tolist())


def _cuts_below(x: Floats, cuts: Floats, groups: Groups) -> Ints:
    if isinstance(groups, int) and cuts.shape[1] > 16:
        return np.searchsorted(cuts[groups], x)
    counts = np.zeros(len(x), np.int16)
    for column in cuts.T:
        counts += x > column[groups]
    return counts.astype(np.intp)


def _runs(count: int, groups: Groups) -> Iterator[tuple[slice, Groups]]:
    for start in range(0, count, CACHED_ROWS):
        rows = slice(start, start + CACHED_ROWS)
        yield rows, groups if isinstance(groups, int) else groups[rows]


def _b_splines(knots: Floats) -> Floats:
    """(stretches, splines, 4): the coefficients on the powers of x less the stretch's start, by Cox and de Boor."""
    padded = np.pad(knots, 3, mode="edge")
    splines = np.zeros((len(knots) - 1, len(padded) - 1, 4))
    splines[:, 3:-3, 0] = np.diag(np.diff(knots) > 0)
    for degree in (1, 2, 3):
        spans = padded[degree:] - padded[:-degree]
        rising = np.roll(splines, 1, axis=2) + (knots[:-1, None] - padded[:-degree])[..., None] * splines
        rising /= np.where(spans, spans, 1)[:, None]
        splines = rising[:, :-1] + (splines - rising)[:, 1:]
    return splines
