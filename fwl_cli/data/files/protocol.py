"""What every file format offers to the rest of `data`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, Self

import polars as pl

from fwl_cli.records.result import Caution


class Part(Protocol):
    """A run of consecutive rows that can be read alone. Small when pickled, unless its format loads whole."""


class Reader(Protocol):
    """One way to type some columns. It can be pickled, and is safe to call from several threads."""

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        """Integer, float and Boolean columns are numbers. String and temporal ones are categories."""

    def read(self, part: Any) -> tuple[pl.DataFrame, Any]:
        """Every data row of the part in `schema`, with null or NaN where missing, and evidence for `settle`."""

    def settle(self, evidence: Sequence[Any]) -> Self:
        """Judge whole columns from every part's evidence, in order.

        Returns this reader if what it read stands, or a better one to read everything again with. Raises
        InputError on a damaged or ambiguous column.
        """


class Table(Protocol):
    @property
    def name(self) -> str:
        """The input, as messages call it."""

    @property
    def columns(self) -> Sequence[str]:
        """The header's trimmed cells, in order. An unnamed column is "", and a name may repeat."""

    @property
    def parts(self) -> Sequence[Part]: ...

    @property
    def notes(self) -> Sequence[Caution]:
        """What was read, left out or chosen for the user. Complete once a reader has settled."""

    @property
    def estimated_rows(self) -> int: ...

    def reader(self, columns: Sequence[str], *, categories: Collection[str], outcomes: Collection[str]) -> Reader:
        """A first guess at the types of `columns`. `categories` may mix words and numbers; `outcomes` may not."""

    def cells(self, part: Any) -> pl.DataFrame:
        """The same rows as `Reader.read`, with every column as stored, named by position ("0", "1", …)."""

    def locate(self, part: Any, row: int) -> str:
        """Where a part's row (from 0) is, for a message: "line 201", or "row 200 of a.parquet"."""
