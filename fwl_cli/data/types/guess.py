"""The first guess at the types of a table's columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from fwl_cli.data.files.part import Member
from fwl_cli.data.files.sheet import Hints
from fwl_cli.data.types.column import MARKS, Column, stored_type
from fwl_cli.data.types.reader import ColumnReader, guess, tally_sample
from fwl_cli.data.types.rule import TEXT, Rule, Typed, Use, is_open, usual_decimal
from fwl_cli.data.types.shapes import Shape, Tally
from fwl_cli.errors import InputError

if TYPE_CHECKING:
    from fwl_cli.data.files.stack import Stack

_SAMPLE_CELLS = 4000
_SAMPLE_ROWS = (20, 300)


class Guess:
    def __init__(self, table: "Stack") -> None:
        self.table, na = table, table.reading.na
        self._marks = MARKS if na is None else tuple(mark.strip() for mark in na)

    def reader(self, columns: Sequence[str], *, categories: Collection[str], outcomes: Collection[str]) -> ColumnReader:
        positions = {name: position for position, name in enumerate(self.table.columns)}
        uses = [Use(name, name in categories and name not in outcomes, name in outcomes, False) for name in columns]
        return self.reader_at({positions[use.name]: use for use in uses}, keep_text=not outcomes)

    def reader_at(self, uses: Mapping[int, Use], keep_text: bool = False) -> ColumnReader:
        """`keep_text` is for a copy rather than a fit: what the format stores as text stays text."""
        sheet = self.table.first[0]
        stored = {position: self.table.stored(position) for position in uses}
        given = {position: stored_type(stored[position], use) for position, use in uses.items()}
        cells = self._sample([position for position in uses if stored[position] == pl.String])
        samples = {position: tally_sample(cells.get(position, ()), self._marks) for position in uses}
        decimal = self._usual_decimal(list(samples.values()))
        # Where every column is stored as text, or even the outcome, the file's types say nothing.
        is_dump = set(sheet.dtypes) == {pl.String()} or any(
            use.outcome and given[at] is None for at, use in uses.items()
        )
        is_typed = sheet.sample is None and (keep_text or not is_dump)
        rule = Rule(self.table.reading.decimal, decimal, self.table.reading.na is not None)
        columns = []
        for position, use in uses.items():
            if not use.outcome and (labels := self._labels(position)):
                columns.append(Column(position, use, TEXT, labels=labels))
            elif (dtype := given[position]) is not None:
                columns.append(Column(position, use, Typed(dtype)))
                stored[position] = dtype
            else:
                declared = is_typed and position < len(sheet.columns) and not stored[position].is_numeric()
                use = replace(use, declared=declared, category=use.category or (declared and keep_text))
                columns.append(guess(position, use, cells.get(position, ()), samples[position], rule))
        last = self.table.parts[-1] if sheet.separator else None
        return ColumnReader(tuple(columns), tuple(stored.values()), rule, self._marks, last)

    def _usual_decimal(self, samples: list[Tally]) -> str | None:
        """Tabs and bars come with either mark, so there the columns not in use are heard too."""
        separator = self.table.first[0].separator
        if separator not in (None, ",", ";") and is_open(samples):
            cells = self._sample(range(len(self.table.columns)))
            return "." if not any(tally_sample(one, self._marks).has(Shape.COMMA) for one in cells.values()) else None
        return usual_decimal(samples, separator)

    def _labels(self, position: int) -> Mapping[float, str] | None:
        found = [(sheet, sheet.labels.get(at) if isinstance(at := sources[position], int) else None)
                 for sheet, sources in self.table.files]  # fmt: skip
        for sheet, labels in found:
            if labels != found[0][1]:
                raise InputError(
                    f"{self.table.columns[position]} has other labels in {sheet.name} than in {found[0][0].name}."
                )
        return found[0][1]

    def _sample(self, positions: Sequence[int]) -> dict[int, list[str | None]]:
        sheet, sources = next(file for file in self.table.files if file[0] is self.table.first[0])
        if sheet.sample is None or not positions:
            return {at: [value] for at in positions if sheet.pieces and isinstance(value := sources[at], str)}
        least, most = _SAMPLE_ROWS
        rows = min(max(_SAMPLE_CELLS // len(positions), least), most)
        loaded = Member(sheet.sample, None, sources).load(positions, Hints())
        texts = (cells if cells.dtype == pl.String else cells.cast(pl.String) for cells in loaded)
        return {position: cells.head(rows).to_list() for position, cells in zip(positions, texts, strict=True)}
