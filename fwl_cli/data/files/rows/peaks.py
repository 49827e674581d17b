"""A total deep in a long file, which its ends do not show. The read for a fit does: the row dwarfs the others."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from fwl_cli.frozen import frozen

_DWARFS = 20  # times the usual size
_USUAL_ROWS = 1000


@frozen()
class Peak:
    """Of one column in one part."""

    total: float = 0
    value: float = 0  # the largest in size, if it dwarfs the others
    row: int = 0


def find_peak(cells: pl.Series) -> Peak:
    cells = cells.cast(pl.Float64)
    if np.isnan(total := float(cells.sum())):
        cells = cells.fill_nan(None)
        total = float(cells.sum())
    least, most, usual = cells.min(), cells.max(), cells.head(_USUAL_ROWS).abs().median()
    if not (isinstance(least, float) and isinstance(most, float)):
        return Peak()
    value = max(least, most, key=abs)
    if abs(value) <= _DWARFS * ((usual if isinstance(usual, float) else 0) or 1):
        return Peak(total)
    return Peak(total, value, cells.index_of(value) or 0)


def outliers(parts: Sequence[Sequence[Peak]]) -> Iterator[tuple[int, int, bool]]:
    """For each column with a peak: its part, its row, and whether it is about the sum of all other rows."""
    for peaks in zip(*parts, strict=True):
        part, peak = max(enumerate(peaks), key=lambda pair: abs(pair[1].value))
        if peak.value:
            yield part, peak.row, abs(sum(one.total for one in peaks) / peak.value - 2) < 0.01
