"""Find the largest values among any number of rows, in bounded memory. Both summaries merge."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fwl_cli.analyses.explain.passes import Pulls
from fwl_cli.batch import Floats, Ints

# Positive floats sort as their bits do, so the leading bits number 64 bins in each octave from 2⁻⁶⁰ to 2⁴.
_SHIFT = 52 - 6
_FIRST = int(np.float64(2.0**-60).view(np.int64)) >> _SHIFT
_BINS = 64 * 64


class Histogram:
    """Counts on a logarithmic scale, of values that are at most about 1. The first bin holds negative ones too.

    From it, a first pass learns about how large a value must be, so that the second keeps few rows.
    """

    def __init__(self, values: Callable[[Pulls], Floats]) -> None:
        self.values, self.counts = values, np.zeros(_BINS)

    def blank(self) -> "Histogram":
        return Histogram(self.values)

    def add(self, rows: Pulls) -> None:
        bins = self.values(rows).view(np.int64) >> _SHIFT
        bins -= _FIRST
        self.counts += np.bincount(np.clip(bins, 0, _BINS - 1, out=bins), rows.copies, _BINS)

    def merge(self, other: "Histogram") -> None:
        self.counts += other.counts

    def bracket(self, rank: int) -> tuple[float, float]:
        """The edges of the bin that holds the `rank`-th largest value."""
        found = max(_BINS - 1 - int(np.searchsorted(np.cumsum(self.counts[::-1]), rank)), 0)
        low, high = (np.array([found, found + 1], np.int64) + _FIRST << _SHIFT).view(np.float64).tolist()
        return low if found else 0.0, high


class Ranked(NamedTuple):
    scores: Floats
    rows: Ints
    details: Floats  # (details, rows)


class Largest:
    """The `size` rows of the largest score above `floor`, each with some details. Of equals, the earlier row wins."""

    def __init__(self, size: int, details: int, floor: float) -> None:
        self.size, self.floor = size, floor
        self._pieces: list[Ranked] = [Ranked(np.zeros(0), np.zeros(0, np.int64), np.zeros((details, 0)))]
        self._held = 0

    def offer(self, scores: Floats, rows: Ints, details: Sequence[Floats] | Floats) -> None:
        chosen = np.flatnonzero(scores > self.floor)
        if not len(chosen):
            return
        scores = rounded(scores[chosen])
        if len(chosen) > self.size:
            best = scores >= np.partition(scores, -self.size)[-self.size]
            chosen, scores = chosen[best], scores[best]
        added = np.array([detail[chosen] for detail in details]).reshape(len(details), len(chosen))
        self._pieces.append(Ranked(scores, rows[chosen], added))
        self._held += len(chosen)
        if self._held >= 2 * self.size:  # Sorting after every offer would take time in the square of the rows.
            self.ranked()

    def merge(self, other: "Largest") -> None:
        for piece in other._pieces:
            self.offer(*piece)

    def ranked(self) -> Ranked:
        """The largest first."""
        scores, rows, details = map(np.hstack, zip(*self._pieces, strict=True))
        order = np.lexsort((rows, -scores))[: self.size]
        self._pieces, self._held = [Ranked(scores[order], rows[order], details[:, order])], len(order)
        if len(order) == self.size:
            self.floor = float(scores[order[-1]])
        return self._pieces[0]


def rounded(values: Floats) -> Floats:
    """To ten digits, so that rounding error does not decide the order of rows that are alike."""
    return ((values.view(np.int64) + 2**18) >> 19 << 19).view(np.float64)
