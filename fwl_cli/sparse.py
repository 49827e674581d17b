"""Sparse products, by SciPy's compiled loops.

They are called directly, for three reasons: `import scipy.sparse` is slow beside a small fit, its products cannot add
to a table that is already there, and its matrices store a 1 for every row of data. The loops check no bounds.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from fwl_cli.batch import Floats, Ints
from fwl_cli.frozen import frozen

RUN = 2**17  # entries that one call takes, so that their ones stay in the cache
SHORT_ROW = 8  # entries, below which the end of a row is mispredicted so often that each entry should name its row
LONG_ROW = 12  # entries for each dense column, from which it is quicker to multiply by those columns in turn


def _load_loops() -> Any:
    if sys.platform == "win32":
        import scipy  # noqa: F401  It tells Windows where its libraries are.
    package = find_spec("scipy")
    assert package and package.origin
    spec = PathFinder.find_spec("scipy.sparse._sparsetools", [str(Path(package.origin).with_name("sparse"))])
    assert spec and spec.loader
    spec.loader.exec_module(loops := module_from_spec(spec))
    return loops


_loops = _load_loops()


@cache
def _many_ones(bits: int, dtype: Any) -> NDArray[Any]:
    return np.ones(1 << bits, dtype)


def _ones(count: int, dtype: Any = np.float64) -> NDArray[Any]:
    return _many_ones(count.bit_length(), dtype)[:count]


def check_codes(codes: Ints, size: int) -> None:
    """A negative code, read without its sign, is too large."""
    if len(codes) and codes.view(f"u{codes.itemsize}").max() >= size:
        raise IndexError(f"a code is outside the {size} levels")


def add_at(table: NDArray[Any], codes: Ints, values: NDArray[Any] | None = None) -> None:
    """As `np.add.at` with `values`, or 1, but three times as fast."""
    check_codes(codes, len(table))
    for start in range(0, len(codes), RUN):
        own = codes[start : start + RUN]
        _add(table, own, _ones(len(own), table.dtype.type) if values is None else values[start : start + RUN])


def _add(table: NDArray[Any], codes: Ints, values: NDArray[Any]) -> None:
    ends = np.array([0, len(codes)], codes.dtype)
    _loops.csc_matvec(len(table), 1, ends, codes, values, _ones(1, table.dtype.type), table)


def add_by_level(table: Floats, pieces: Sequence[tuple[Ints, Floats]]) -> None:
    """Add each piece's values (r, rows) to the rows of `table` (levels, r) that its codes name."""
    for codes, _ in pieces:
        check_codes(codes, len(table))
    if table.strides[0] == table.itemsize:
        for place, column in enumerate(table.T):  # One column of a large table stays in the cache.
            for codes, values in pieces:
                _add(column, codes, values[place])
        return
    for codes, values in pieces:
        steps = np.arange(len(codes) + 1, dtype=codes.dtype)
        _loops.csc_matvecs(len(table), len(codes), len(values), steps, codes, _ones(len(codes)), values.T, table)


@frozen(eq=False)
class Sparse:
    """A matrix as its entries. Those in one place add up."""

    shape: tuple[int, int]
    rows: Ints | None  # of each entry; None where they are in order, and `starts` tells
    starts: Ints | None  # (rows + 1,): of each row's entries
    columns: Ints
    values: Floats | None  # None where each is 1

    @property
    def size(self) -> int:
        return len(self.columns)

    @property
    def T(self) -> "Transposed":
        return Transposed(self)

    def __matmul__(self, dense: Floats) -> Floats:
        return self.product(dense, transposed=False)

    def __getitem__(self, rows: Ints) -> Any:
        return self._indexed[rows]

    def toarray(self) -> Floats:
        dense = np.zeros(self.shape)
        for rows, columns, values in self.entries():
            _loops.coo_todense(*self.shape, len(rows), rows, columns, values, dense, False)
        return dense

    @property
    def scipy(self) -> Any:
        """For products of two sparse matrices. It shares the entries, which SciPy must not sort in place."""
        from scipy.sparse import csr_array

        own = self.in_order()
        fields = np.ones(own.size) if own.values is None else own.values, own.columns, own.row_starts
        return csr_array(tuple(as_strided(field, writeable=False) for field in fields), self.shape)

    @cached_property
    def _indexed(self) -> Any:
        return self.scipy

    @property
    def row_starts(self) -> Ints:
        assert self.starts is not None
        return self.starts

    def in_order(self) -> "Sparse":
        """By a counting sort of the rows."""
        if self.rows is None:
            return self
        index: Any = np.int32 if self.size < 2**31 else np.int64
        starts, columns = np.empty(self.shape[0] + 1, index), np.empty(self.size, index)
        values: Any = np.zeros(self.size, bool) if self.values is None else self.values
        moved = np.empty_like(values)
        _loops.coo_tocsr(*self.shape, self.size, self.rows, self.columns, values, starts, columns, moved)
        return Sparse(self.shape, None, starts, columns, None if self.values is None else moved)

    def band(self, rows: slice) -> "Sparse":
        """Of a matrix that is in order. No entry is copied."""
        starts = self.row_starts[rows.start : rows.stop + 1]
        own = slice(starts[0], starts[-1])
        values = None if self.values is None else self.values[own]
        return Sparse((len(starts) - 1, self.shape[1]), None, starts - starts[0], self.columns[own], values)

    def squared(self) -> "Sparse":
        """Entry by entry."""
        return self if self.values is None else replace(self, values=np.square(self.values))

    def entries(self) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Runs of rows, columns and values."""
        for at, run in self._runs:
            yield run._row_numbers(at.start) if run.rows is None else run.rows, run.columns, run._values

    def _row_numbers(self, first: int) -> Ints:
        return np.repeat(np.arange(first, first + self.shape[0], dtype=self.columns.dtype), np.diff(self.row_starts))

    def product(self, dense: Floats, *, transposed: bool) -> Floats:
        """With `dense` (columns,) or (columns, k); or if `transposed`, with (rows,) or (rows, k)."""
        height, width = self.shape[::-1] if transposed else self.shape
        if len(dense) != width:
            raise ValueError(f"a product of {width} columns with {len(dense)} rows")
        k = dense.size // max(width, 1)
        if self.rows is None and 1 < k <= min(4, self.size // (LONG_ROW * self.shape[0])):
            return np.column_stack([self.product(column, transposed=transposed) for column in dense.T])
        dense, result = np.ascontiguousarray(dense, float), np.zeros((height, *dense.shape[1:]))
        many = () if k == 1 else (k,)  # The loops for one column keep their sums in registers.
        for at, run in self._quickest_runs:
            if run.rows is not None:
                places = (run.columns, run.rows) if transposed else (run.rows, run.columns)
                loop = _loops.coo_matmat_dense if many else _loops.coo_matvec
                loop(run.size, *many, *places, run._values, dense, result)
            elif transposed:
                loop = _loops.csc_matvecs if many else _loops.csc_matvec
                loop(*run.shape[::-1], *many, run.starts, run.columns, run._values, dense[at], result)
            else:
                loop = _loops.csr_matvecs if many else _loops.csr_matvec
                loop(*run.shape, *many, run.starts, run.columns, run._values, dense, result[at])
        return result

    @property
    def _values(self) -> Floats:
        return _ones(self.size) if self.values is None else self.values

    @cached_property
    def _quickest_runs(self) -> Sequence[tuple[slice, "Sparse"]]:
        return [
            (at, replace(run, rows=run._row_numbers(at.start), starts=None))
            if run.rows is None and run.size < SHORT_ROW * run.shape[0]
            else (at, run)
            for at, run in self._runs
        ]

    @cached_property
    def _runs(self) -> Sequence[tuple[slice, "Sparse"]]:
        """Each with the rows that it covers."""
        if self.rows is None:
            inner = np.searchsorted(self.row_starts, np.arange(RUN, self.size, RUN, dtype=self.row_starts.dtype))
            cuts = sorted({0, *inner.tolist(), self.shape[0]})
            return [(slice(*ends), self.band(slice(*ends))) for ends in pairwise(cuts)]
        runs = []
        for own in (slice(start, start + RUN) for start in range(0, self.size, RUN)):
            values = None if self.values is None else self.values[own]
            runs.append((slice(None), Sparse(self.shape, self.rows[own], None, self.columns[own], values)))
        return runs


@frozen(eq=False)
class Transposed:
    T: Sparse

    @property
    def shape(self) -> tuple[int, int]:
        return self.T.shape[::-1]

    @property
    def scipy(self) -> Any:
        return self.T.scipy.T

    def __matmul__(self, dense: Floats) -> Floats:
        return self.T.product(dense, transposed=True)

    def toarray(self) -> Floats:
        return self.T.toarray().T
