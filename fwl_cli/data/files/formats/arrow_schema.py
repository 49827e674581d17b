"""What an Arrow schema says and Polars drops: which columns are categorical, their order, and pandas' index.

The schema is a FlatBuffer, whose field numbers are those of Schema.fbs, Message.fbs and File.fbs in Apache Arrow.
"""

import base64
import json
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from fwl_cli.data.files.sheet import Stored, failures_of
from fwl_cli.frozen import frozen

UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@dataclass
class Declared:
    indexes: set[str] = field(default_factory=set)  # without a name of the user's
    ordered: dict[str, bool] = field(default_factory=dict)  # for each categorical
    by_pandas: bool = False

    def name(self, stored: str) -> str:
        return "" if stored in self.indexes or UNNAMED_INDEX.fullmatch(stored) else stored.strip()


@frozen()
class _Table:
    data: bytes
    at: int

    def _int(self, code: str, at: int) -> int:
        return int(struct.unpack_from(code, self.data, at)[0])

    def _slot(self, number: int) -> int:
        """Where a field is, or 0 if it is absent."""
        slots = self.at - self._int("<i", self.at)
        offset = self._int("<H", slots + 4 + 2 * number) if 4 + 2 * number < self._int("<H", slots) else 0
        return offset and self.at + offset

    def follow(self, at: int) -> "_Table":
        return _Table(self.data, at + self._int("<I", at))

    def table(self, number: int) -> "_Table | None":
        return self.follow(at) if (at := self._slot(number)) else None

    def flag(self, number: int) -> bool:
        return bool((at := self._slot(number)) and self._int("B", at))

    def text(self, number: int) -> str:
        text = self.table(number)
        return self.data[text.at + 4 : text.at + 4 + self._int("<I", text.at)].decode() if text else ""

    def tables(self, number: int) -> Iterator["_Table"]:
        if vector := self.table(number):
            yield from (self.follow(vector.at + 4 + 4 * index) for index in range(self._int("<I", vector.at)))


def read_declared(file: Stored, format: str) -> Declared:
    declared = Declared()
    with failures_of(file.name, struct.error, ValueError):
        schema, metadata = _schema(file, format)
        if schema:
            metadata |= {pair.text(0): pair.text(1) for pair in schema.tables(2)}
            declared.ordered = {one.text(0): kind.flag(2) for one in schema.tables(1) if (kind := one.table(4))}
    # Any program can write under this key, and the file is readable without it.
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        pandas, declared.by_pandas = json.loads(metadata["pandas"]), True
        for column in pandas["columns"]:
            name = column.get("field_name", column["name"])
            if column["pandas_type"] == "categorical":
                declared.ordered.setdefault(name, bool(column["metadata"]["ordered"]))
            # fastparquet calls an unnamed index "index".
            if name in pandas["index_columns"] and column["name"] in (None, "index"):
                declared.indexes.add(name)
    return declared


def _schema(file: Stored, format: str) -> tuple[_Table | None, dict[str, str]]:
    if format == "Arrow":
        length = int.from_bytes(file.read(file.size - 10, file.size - 6), "little")
        return _Table(file.read(file.size - 10 - length, file.size), 0).follow(0).table(1), {}
    if format == "Parquet":
        with file.path.open("rb") as stream:
            metadata = pl.read_parquet_metadata(stream)
        message = base64.b64decode(metadata.get("ARROW:schema", ""))
    else:
        metadata, message = {}, file.read(0, 8 + int.from_bytes(file.read(4, 8), "little"))
    return _Table(message.removeprefix(b"\xff" * 4)[4:], 0).follow(0).table(2) if message else None, metadata


def categoricals(file: Stored, format: str, schema: pl.Schema, declared: Declared) -> dict[int, tuple[str, ...]]:
    """Each categorical's levels by its position, if it is ordered, and otherwise none."""
    ordered = [name for name, dtype in schema.items() if declared.ordered.get(name) and dtype != pl.Enum]
    # Parquet keeps a dictionary's order only for text.
    orders = _dictionaries(
        file, format, [one for one in ordered if format != "Parquet" or schema[one] == pl.Categorical]
    )
    return {
        position: tuple(dtype.categories) if isinstance(dtype, pl.Enum) else orders.get(name, ())
        for position, (name, dtype) in enumerate(schema.items())
        if name in declared.ordered or isinstance(dtype, pl.Enum | pl.Categorical)
    }


def _dictionaries(file: Stored, format: str, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    if not names:
        return {}
    from arro3 import core, io

    readers: dict[str, Any] = {"Parquet": io.read_parquet, "Arrow": io.read_ipc}
    with failures_of(file.name, Exception):  # arro3 raises nothing narrower.
        for batch in readers.get(format, io.read_ipc_stream)(str(file.path)):
            levels = {name: pl.Series(core.dictionary_dictionary(batch.column(name))) for name in names}
            return {name: tuple(one.drop_nulls().cast(pl.String)) for name, one in levels.items()}
    return {}
