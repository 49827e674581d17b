"""All that `data` and `regression` share: batches of arrays, and a source that maps a function over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import field
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fwl_cli.frozen import frozen
from fwl_cli.records.request import Allowance, Model, Term, Value
from fwl_cli.records.result import DroppedRows

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
T = TypeVar("T")

MISSING = -1
"""The code of a missing level."""
PASSES = ""
"""The Boolean column of the rows that pass --where. No option can name it, and without a filter it is absent."""


class Computed(Protocol):
    """A numeric column: an array, or something that forms only the rows that are asked for."""

    @property
    def nbytes(self) -> int: ...

    def __getitem__(self, rows: slice | Ints, /) -> NDArray[Any]: ...


@frozen()
class Batch:
    """Some rows. Dropping rows sets `kept` and copies no numeric column."""

    stored: Mapping[str, NDArray[Any]]  # numeric columns in their own dtype, NaN where missing
    stored_rows: range | Ints  # their places among the input's data rows, from 0
    codes: Mapping[Term, Ints]  # one for each kept row; the same level has the same code in every batch
    kept: Ints | None = None
    computed: Mapping[str, Computed] = field(default_factory=dict)  # one for each kept row; they hide `stored`

    def __len__(self) -> int:
        return len(self.stored_rows if self.kept is None else self.kept)

    def column(self, name: str, rows: slice = slice(None)) -> NDArray[Any]:
        if name in self.computed:
            return self.computed[name][rows]
        values = self.stored[name]
        return values[rows] if self.kept is None else values.take(self.kept[rows], mode="clip")

    @property
    def rows(self) -> Ints:
        rows = self.stored_rows
        if isinstance(rows, range):
            return np.arange(rows.start, rows.stop) if self.kept is None else self.kept + np.int64(rows.start)
        return rows if self.kept is None else rows[self.kept]

    def only(self, keep: Mask) -> "Batch":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def take(self, chosen: Ints) -> "Batch":
        kept = chosen.astype(np.int32) if self.kept is None else self.kept[chosen]
        codes = {factor: codes[chosen] for factor, codes in self.codes.items()}
        computed = {name: values[chosen] for name, values in self.computed.items()}
        return Batch(self.stored, self.stored_rows, codes, kept, computed)

    def compact(self) -> "Batch":
        """A copy that lets go of the rows that were dropped."""
        if self.kept is None:
            return self
        return Batch({name: self.column(name) for name in {**self.stored, **self.computed}}, self.rows, self.codes)


class Source(Protocol):
    def map(self, function: Callable[[Batch], T], stage: str) -> Iterator[T]:
        """Apply `function` to every batch, perhaps in another thread or process. Results come in order."""

    def first(self, function: Callable[[Batch], T]) -> T:
        """Apply `function` to the first batch that has rows."""


class Values(Protocol):
    """A column's distinct values. They are sorted, unless they are many ids that only sort rows into levels."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Value: ...

    def numbers(self) -> Ints:
        """All of them, where they are periods: whole numbers as they are, and dates in their own spacing."""


@frozen()
class Levels:
    """What the codes of a factor stand for. A factor is one column or several combined."""

    values: tuple[Values, ...]  # for each column
    keys: Ints  # for each code, its columns' positions in `values`, raveled; ascending

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def positions(self) -> tuple[Ints, ...]:
        return np.unravel_index(self.keys, [len(values) for values in self.values])

    def name(self, code: int) -> str:
        return ":".join(map(label, self.value(code)))

    def value(self, code: int) -> tuple[Value, ...]:
        positions = np.unravel_index(self.keys[code], [len(values) for values in self.values])
        return tuple(values[int(position)] for values, position in zip(self.values, positions, strict=True))


def factor_of(term: Term, categories: Collection[str]) -> Term:
    """The categories in a regressor; empty where it is all numbers."""
    return tuple(name for name in term if name in categories) if categories else ()


def factors_of(model: Model, categories: Collection[str]) -> tuple[Term, ...]:
    """Every factor whose codes a fit needs."""
    factors = [factor_of(term, categories) for term in model.regressors]
    factors += [*model.absorb, *(term for _, term in model.cluster_crossings), model.periods]
    return tuple(factor for factor in dict.fromkeys(factors) if factor)


def label(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@frozen()
class Sample(ABC):
    """The rows that one fit uses. Every level occurs, and no value is missing."""

    source: Source
    outcomes: tuple[str, ...]
    rows: int
    n: int  # rows, or the sum of frequency weights
    factors: Mapping[Term, Levels]
    categories: frozenset[str]  # regressors that enter as dummies
    coarse: frozenset[str]  # numeric columns that were rounded to single precision
    weights: tuple[float, float]  # bounds on them
    memory: Allowance
    group: Mapping[str, Value] | None = None
    ungrouped: int = 0  # rows of the file in which a column of --by is missing
    dropped: DroppedRows = field(default_factory=DroppedRows)
    missing_by_column: Mapping[str, int] = field(default_factory=dict)
    emptied: Mapping[Term, int] = field(default_factory=dict)  # clusters and effects that missing values removed

    def level_name(self, factor: Term, code: int) -> str:
        """Such as 'state = Florida'."""
        values = zip(factor, self.factors[factor].value(code), strict=True)
        return ", ".join(f"{name} = {label(value)}" for name, value in values)

    @property
    @abstractmethod
    def everywhere(self) -> Source:
        """All the file's rows (under --by, the group's), filtered and incomplete ones too, for prediction.

        They have this sample's codes, with MISSING for a level that it lacks, and its computed columns.
        """

    @property
    @abstractmethod
    def as_read(self) -> Source:
        """The same rows as the file has them: each single column's codes are positions in its `Levels.values`."""

    @abstractmethod
    def part(self, keep: Callable[[Batch], Mask]) -> "Sample":
        """The rows where `keep` holds, singletons too, with new codes. Its `everywhere` is this sample's rows."""

    @abstractmethod
    def changed(self, compute: Callable[[Batch], Mapping[str, Computed]], copies: int = 1) -> "Sample":
        """With numeric columns added or replaced. `compute` can be pickled, and may be called at every pass.

        They are held where there is room for `copies` such samples at once.
        """

    @abstractmethod
    def narrowed(self, keep: Callable[[Batch], Mask], reason: str) -> "Sample":
        """The rows where `keep` holds, less any new singletons, with new codes. `reason` is a field of DroppedRows.

        `keep` can be pickled, and may be called at every pass. Raises NotEstimableError where no row is left.
        """
