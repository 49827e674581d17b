"""One file, or several with the same columns, as a `Table`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import polars as pl

from fwl_cli.data.formats.column import MARKS, Column, stored_type
from fwl_cli.data.formats.part import Member, Part, gather
from fwl_cli.data.formats.reader import ColumnReader, guess, tally_sample
from fwl_cli.data.formats.rule import TEXT, Rule, Typed, Use, is_open, usual_decimal
from fwl_cli.data.formats.shapes import Shape, Tally
from fwl_cli.data.formats.sheet import Hints, Sheet
from fwl_cli.errors import InputError
from fwl_cli.model import Reading

_SAMPLE_CELLS = 4000
_SAMPLE_ROWS = (20, 300)
File = tuple[Sheet, Mapping[str, str]]
"""A file and its hive partitions."""


class Stack:
    def __init__(self, name: str, files: Sequence[File], reading: Reading) -> None:
        self._first = next((file for file in files if file[0].pieces), files[0])
        self._files = [(file[0], _sources(file, self._first)) for file in files]
        self._reading = reading
        self._marks = MARKS if reading.na is None else tuple(mark.strip() for mark in reading.na)
        self.name, self.columns = name, _columns(self._first)
        self.estimated_rows = sum(sheet.rows for sheet, _ in files)
        members = (
            Member(piece, sheet.name if len(files) > 1 else None, sources)
            for sheet, sources in self._files
            for piece in sheet.pieces
        )
        self.parts = list(gather(members))

    def reader(self, columns: Sequence[str], *, categories: Collection[str], outcomes: Collection[str]) -> ColumnReader:
        positions = {name: position for position, name in enumerate(self.columns)}
        uses = [Use(name, name in categories and name not in outcomes, name in outcomes, False) for name in columns]
        return self.reader_at({positions[use.name]: use for use in uses}, keep_text=not outcomes)

    def reader_at(self, uses: Mapping[int, Use], keep_text: bool = False) -> ColumnReader:
        """`keep_text` is for a copy rather than a fit: what the format stores as text stays text."""
        sheet = self._first[0]
        stored = {position: self.stored(position) for position in uses}
        given = {position: stored_type(stored[position], use) for position, use in uses.items()}
        cells = self._sample([position for position in uses if stored[position] == pl.String])
        samples = {position: tally_sample(cells.get(position, ()), self._marks) for position in uses}
        decimal = self._usual_decimal(list(samples.values()))
        # Where every column is stored as text, or even the outcome, the file's types say nothing.
        is_dump = set(sheet.dtypes) == {pl.String()} or any(
            use.outcome and given[at] is None for at, use in uses.items()
        )
        is_typed = sheet.sample is None and (keep_text or not is_dump)
        rule = Rule(self._reading.decimal, decimal, self._reading.na is not None)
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
        last = self.parts[-1] if sheet.separator else None
        return ColumnReader(tuple(columns), tuple(stored.values()), rule, self._marks, last)

    def cells(self, part: Part) -> pl.DataFrame:
        positions = range(len(self.columns))
        loaded = part.load(positions, [self.stored(position) for position in positions], Hints())
        return pl.DataFrame({str(position): cells for position, cells in enumerate(loaded)})

    def locate(self, part: Part, row: int) -> str:
        return part.locate(row)

    def stored(self, position: int) -> pl.DataType:
        """The type that holds the column in every file."""
        found: dict[pl.DataType, str] = {}
        for sheet, sources in self._files:
            source = sources[position]
            found.setdefault(pl.String() if isinstance(source, str) else sheet.dtypes[source], sheet.name)
        dtypes = [dtype for dtype in found if dtype != pl.Null] or [pl.Null()]
        if len(dtypes) == 1:
            return dtypes[0]
        if self._first[0].sample or all(dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in dtypes):
            return next((dtype for dtype in dtypes if dtype.is_nested()), pl.String())
        if all(dtype.is_numeric() for dtype in dtypes) or all(dtype == pl.Datetime for dtype in dtypes):
            empties = [pl.DataFrame(schema={"cells": dtype}) for dtype in dtypes]
            return pl.concat(empties, how="vertical_relaxed").dtypes[0]
        kinds = " but ".join(f"{dtype} in {found[dtype]}" for dtype in dtypes[:3])
        raise InputError(f"Column {self.columns[position]} is {kinds}. Give it one type in every file.")

    def _usual_decimal(self, samples: list[Tally]) -> str | None:
        """Tabs and bars come with either mark, so there the columns not in use are heard too."""
        separator = self._first[0].separator
        if separator not in (None, ",", ";") and is_open(samples):
            cells = self._sample(range(len(self.columns)))
            return "." if not any(tally_sample(one, self._marks).has(Shape.COMMA) for one in cells.values()) else None
        return usual_decimal(samples, separator)

    def _labels(self, position: int) -> Mapping[float, str] | None:
        found = [(sheet, sheet.labels.get(at) if isinstance(at := sources[position], int) else None)
                 for sheet, sources in self._files]  # fmt: skip
        for sheet, labels in found:
            if labels != found[0][1]:
                raise InputError(
                    f"{self.columns[position]} has other labels in {sheet.name} than in {found[0][0].name}."
                )
        return found[0][1]

    def _sample(self, positions: Sequence[int]) -> dict[int, list[str | None]]:
        sheet, sources = self._first[0], _sources(self._first, self._first)
        if sheet.sample is None or not positions:
            return {at: [value] for at in positions if sheet.pieces and isinstance(value := sources[at], str)}
        least, most = _SAMPLE_ROWS
        rows = min(max(_SAMPLE_CELLS // len(positions), least), most)
        loaded = Member(sheet.sample, None, sources).load(positions, Hints())
        texts = (cells if cells.dtype == pl.String else cells.cast(pl.String) for cells in loaded)
        return {position: cells.head(rows).to_list() for position, cells in zip(positions, texts, strict=True)}


def _columns(file: File) -> list[str]:
    sheet, partitions = file
    return [*sheet.columns, *(name for name in partitions if name not in sheet.columns)]


def _sources(file: File, first: File) -> Sequence[int | str]:
    """Where a file keeps each of the first file's columns."""
    (sheet, partitions), own, wanted = file, _columns(file), _columns(first)
    if sheet.format != first[0].format:
        raise InputError(
            f"{first[0].name} is {first[0].format} and {sheet.name} is {sheet.format}. Use a glob for one."
        )
    if own == wanted and not partitions:
        return range(len(own))
    for one, other, extra in (
        (first, file, Counter(wanted) - Counter(own)),
        (file, first, Counter(own) - Counter(wanted)),
    ):
        if extra:
            raise InputError(
                f"{one[0].name} has the column {next(iter(extra))!r}, which {other[0].name} lacks. "
                "Files read together need the same columns: choose some with a glob."
            )
    places: dict[str, list[int | str]] = {}
    for position, name in enumerate(own):
        places.setdefault(name, []).append(position if position < len(sheet.columns) else partitions[name])
    return [places[name].pop(0) for name in wanted]
