"""Find the row of each unit and period, in any order of the rows."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np
import polars as pl

from fwl_cli.batch import MISSING, Ints
from fwl_cli.data.dataset.dictionary import Dictionary, Encoder
from fwl_cli.data.dataset.periods import spacing
from fwl_cli.keys import distinct
from fwl_cli.records.request import Value

DENSE = 4  # A table of every unit and period may have this many entries for each row. Beyond that, keys are sorted.


class Panel:
    def __init__(self, parts: Iterable[Sequence[pl.Series]]) -> None:
        """Each part gives its periods, and then any units, from `as_factor`."""
        encoders, self._codes, self._values = list[Encoder](), list[list[Ints]](), list[Dictionary]()
        for columns in parts:
            encoders = encoders or [Encoder(column.dtype) for column in columns]
            self._codes.append([encoder.add(column) for encoder, column in zip(encoders, columns, strict=True)])
        for at, encoder in enumerate(encoders):
            values, ranks = encoder.finish(ordered=at == 0)
            self._values.append(values)
            if ranks is not None:
                for codes in self._codes:
                    ranks.take(codes[at], out=codes[at], mode="wrap")
        self.gaps = [any(own.min(initial=0) == MISSING for own in codes) for codes in zip(*self._codes, strict=True)]
        self._periods, self.spacing = spacing(self._values[0].series)
        self._starts = list(accumulate((len(codes[0]) for codes in self._codes), initial=0))
        span, keys = int(np.prod(list(map(len, self._values)))), (self._keys(*codes) for codes in self._codes)
        self._sorted: Ints | None = None
        if span <= DENSE * self._starts[-1]:
            self._rows = np.full(span + 1, MISSING, np.int32)  # The last is for MISSING.
            for start, own in zip(self._starts, keys, strict=False):
                self._rows[own] = np.arange(start, start + len(own), dtype=np.int32)
            self._rows[MISSING] = MISSING
        else:
            self._sorted = np.concatenate(list(keys))
            self._rows = np.argsort(self._sorted).astype(np.int32)
            self._sorted.sort()

    def shifted(self, cells: pl.Series, count: int, part: int) -> pl.Series:
        """For a part's rows, the `cells` of `count` periods earlier. `cells` are those of all the parts."""
        periods, *units = self._codes[part]
        found, places = distinct(periods)
        wanted = np.append(self._periods, 0)[found] - max(min(count, 2**62), -(2**62))
        codes = np.searchsorted(self._periods, wanted)
        exists = (np.searchsorted(self._periods, wanted, side="right") > codes) & (found != MISSING)
        rows = self._find(self._keys(np.where(exists, codes, MISSING).take(places), *units))
        return cells.gather(pl.Series(rows.view(np.uint32)).set(pl.Series(rows == MISSING), None))

    def repeat(self) -> tuple[list[Value], list[tuple[int, int]]] | None:
        """The first period and unit that several rows have, and the first two of those, by part and row."""
        if self._sorted is None:
            placed = sum(np.count_nonzero((codes[0] | codes[-1]) >= 0) for codes in self._codes)
            if np.count_nonzero(self._rows != MISSING) == placed:
                return None
        elif not ((self._sorted[1:] == self._sorted[:-1]) & (self._sorted[1:] != MISSING)).any():
            return None
        for start, codes in zip(self._starts, self._codes, strict=False):
            keys = self._keys(*codes)
            if (others := (self._find(keys) != np.arange(start, start + len(keys))) & (keys != MISSING)).any():
                break
        row = others.argmax()
        twins = ((at, np.flatnonzero(self._keys(*own) == keys[row])[:2]) for at, own in enumerate(self._codes))
        values = [values[int(own[row])] for values, own in zip(self._values, codes, strict=True)]
        return values, [(at, int(twin)) for at, found in twins for twin in found][:2]

    def _keys(self, periods: Ints, units: Ints | None = None) -> Ints:
        if units is None:
            return periods
        keys: Ints = units * np.int64(len(self._periods))
        keys += periods
        keys[(units | periods) < 0] = MISSING
        return keys

    def _find(self, keys: Ints) -> Ints:
        if self._sorted is None:
            return self._rows.take(keys, mode="wrap")
        wanted, places = distinct(keys)  # A search for sorted keys stays in the cache.
        at = np.searchsorted(self._sorted, wanted)
        exists = (self._sorted.take(at, mode="clip") == wanted) & (wanted != MISSING)
        return np.where(exists, self._rows.take(at, mode="clip"), MISSING).take(places)
