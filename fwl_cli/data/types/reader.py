"""Guess the columns' types from the first rows, read with the guess, and judge it on all the evidence."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from fwl_cli.data.files.part import Part
from fwl_cli.data.files.sheet import Hints
from fwl_cli.data.files.summary import refuse_summary, suspect_rows
from fwl_cli.data.types.column import Column
from fwl_cli.data.types.rule import TEXT, Rule, Typed, Use, could_be_codes, is_measurement, looks_grouped
from fwl_cli.data.types.shapes import BLANKS, Seen, Shape, Tally, tally_few
from fwl_cli.errors import InputError

_PLAIN = {".": (Shape.POINT, Shape.POINT_OR_GROUP), ",": (Shape.COMMA, Shape.COMMA_OR_GROUP)}


@dataclass(frozen=True)
class Evidence:
    part: Part
    tallies: Sequence[Tally | None]
    suspects: Sequence[int]  # rows that may sum up the others


@dataclass(frozen=True)
class ColumnReader:
    columns: tuple[Column, ...]
    stored: tuple[pl.DataType, ...]
    rule: Rule
    marks: tuple[str, ...]
    last: Part | None  # where a total could be

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        return {column.use.name: column.typed.dtype for column in self.columns}

    @cached_property
    def _hints(self) -> Hints:
        floats = frozenset(column.position for column in self.columns if column.plain)
        keep_na = not self.rule.marks_given and any(
            column.sample is not None and not column.plain and column.typed == TEXT and could_be_codes(column.sample)
            for column in self.columns
        )
        return Hints(floats, self.rule.decimal or self.rule.usual_decimal or ".", self.marks, keep_na and bool(floats))

    def read(self, part: Part) -> tuple[pl.DataFrame, Evidence]:
        loaded = part.load([column.position for column in self.columns], self.stored, self._hints)
        converted = [column.convert(cells, self.marks) for column, cells in zip(self.columns, loaded, strict=True)]
        frame = pl.DataFrame({name: cells for name, (cells, _) in zip(self.schema, converted, strict=True)})
        suspects = suspect_rows(frame) if part == self.last else []
        return frame, Evidence(part, [tally for _, tally in converted], suspects)

    def settle(self, evidence: Sequence[Evidence]) -> Self:
        columns = tuple(self.settle_column(index, evidence) for index in range(len(self.columns)))
        if any(new is not old for new, old in zip(columns, self.columns, strict=True)):
            return replace(self, columns=columns)
        if evidence and evidence[-1].suspects:
            refuse_summary(evidence[-1].suspects, [one.part for one in evidence], lambda part: self.read(part)[0])
        return self

    def settle_column(self, index: int, evidence: Sequence[Evidence]) -> Column:
        column = self.columns[index]
        if column.sample is None or column.surely_text:
            return column
        # The sample's rows are counted with the first part. It only lends the cells to quote.
        tally = Tally({shape: replace(seen, count=0) for shape, seen in column.sample.shapes.items()})
        for number, one in enumerate(evidence):
            tally.add(one.tallies[index] or Tally(), number)

        if column.use.declared and not column.use.category and is_measurement(tally):
            return replace(column, use=replace(column.use, declared=False), typed=Typed(pl.Float64()))

        def place(seen: Seen) -> str:
            return evidence[seen.part].part.locate(seen.row)

        typed = self.rule.judge(column.use, tally, place)
        if typed == column.typed:
            return column
        return replace(column, typed=typed, plain=None)


def tally_sample(cells: Sequence[str | None], marks: Sequence[str]) -> Tally:
    trimmed = ((row, cell.strip(BLANKS)) for row, cell in enumerate(cells) if cell)
    return tally_few((row, cell) for row, cell in trimmed if cell and cell not in marks)


def guess(position: int, use: Use, cells: Sequence[str | None], sample: Tally, rule: Rule) -> Column:
    """A fault in the sample waits for `settle`, since the whole column may tell another story."""
    decimal = rule.decimal or rule.usual_decimal or "."
    try:
        typed = rule.judge(use, sample, lambda _: "")
    except InputError:
        typed = Typed(pl.Float64(), decimal)
    plain = None
    if typed == Typed(pl.Float64(), decimal) and not use.category and not sample.has(Shape.WORD, Shape.TRUTH):
        # Only a fraction shows that the column holds no codes, whose zeros and digits a float would lose.
        awkward = re.search(f"[^-+0-9{decimal}A-Za-z#/<>\n]", "\n".join(c.lstrip() for c in cells if c and c != "."))
        if not (awkward or looks_grouped(sample)):
            plain = next((shape for shape in _PLAIN[decimal] if sample.has(shape)), None)
    return Column(position, use, typed, sample, plain)
