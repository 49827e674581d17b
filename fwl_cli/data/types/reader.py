"""Read columns with a guess at their types, and judge the guess on all the evidence."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import polars as pl

from fwl_cli.data.files.part import Part
from fwl_cli.data.files.rows.peaks import Peak, find_peak
from fwl_cli.data.files.sheet import Hints
from fwl_cli.data.types.column import Column
from fwl_cli.data.types.rule import TypeRule, could_be_codes
from fwl_cli.data.types.shapes import Seen, Tally
from fwl_cli.frozen import frozen
from fwl_cli.records.result import Caution

_WATCHED_COLUMNS = 2


@frozen()
class Evidence:
    part: Part
    tallies: Sequence[Tally | None]
    peaks: Sequence[Peak]


@frozen()
class Reader:
    """One way to type some columns. It can be pickled, and is safe to call from several threads."""

    columns: tuple[Column, ...]
    stored: tuple[pl.DataType, ...]
    rule: TypeRule
    date_order: str | None
    notes: list[Caution]  # the table's own
    review: Callable[[Sequence[Sequence[Peak]]], bool] | None  # the table's too, where it may still leave rows out

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"review": None}  # A worker needs none of the table.

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        return {column.use.name: column.typed.dtype for column in self.columns}

    @cached_property
    def _hints(self) -> Hints:
        plain = [column for column in self.columns if column.plain]
        if not plain:
            return Hints()
        # The parser applies its marks to every column, so it gets only those that all of them share.
        each = {column.marks.texts for column in self.columns}
        marks = tuple(mark for mark in plain[0].marks.texts if all(mark in texts for texts in each))
        keep_na = "NA" in marks and any(
            column.sample is not None
            and column.typed.dtype == pl.String
            and not column.marks.settles_na
            and could_be_codes(column.sample)
            for column in self.columns
        )
        return Hints(frozenset(column.position for column in plain), plain[0].typed.decimal, marks, keep_na)

    def read(self, part: Part, raw: Collection[str] = ()) -> tuple[pl.DataFrame, Evidence]:
        """The text of the `raw` columns may be left for the caller to tidy."""
        loaded = part.load([column.position for column in self.columns], self.stored, self._hints)
        converted = [c.convert(cells, c.use.name in raw) for c, cells in zip(self.columns, loaded, strict=True)]
        frame = pl.DataFrame({name: cells for name, (cells, _) in zip(self.schema, converted, strict=True)})
        numbers = (column for column in self.columns if column.typed.dtype.is_numeric() and not column.use.category)
        watched = sorted(numbers, key=lambda column: not column.use.outcome)[:_WATCHED_COLUMNS]
        peaks = [find_peak(frame[column.use.name].alias("")) for column in watched]
        return frame, Evidence(part, [tally for _, tally in converted], peaks)

    def settle(self, evidence: Sequence[Evidence]) -> Self:
        """This reader if what it read stands, or a better one to read everything again with."""
        rule, tallies = self.hear(evidence)

        def place(seen: Seen) -> str:
            return evidence[seen.part].part.locate(seen.row)

        columns = tuple(column.settled(tally, rule, place) for column, tally in zip(self.columns, tallies, strict=True))
        if any(new is not old for new, old in zip(columns, self.columns, strict=True)):
            return replace(self, columns=columns, rule=rule)
        return replace(self) if self.review and self.review([one.peaks for one in evidence]) else self

    def hear(self, evidence: Sequence[Evidence]) -> tuple[TypeRule, list[Tally]]:
        """Each column's tally over all parts, and the rule that knows the decimal marks which they prove."""
        tallies = []
        for index, column in enumerate(self.columns):
            # The sample's rows are counted with the first part. It only lends the cells to quote.
            shapes = column.sample.shapes if column.sample else {}
            tally = Tally({shape: replace(seen, count=0) for shape, seen in shapes.items()})
            tally.unlike_list = bool(column.sample and column.sample.unlike_list)
            for number, one in enumerate(evidence):
                if found := one.tallies[index]:
                    tally.add(found, number)
            tallies.append(tally)
        return self.rule.knowing(zip((column.use for column in self.columns), tallies, strict=True)), tallies

    def only(self, names: Collection[str]) -> Self:
        """A reader of these columns, or failing any, of one that counts the rows."""
        kept = [at for at, column in enumerate(self.columns) if column.use.name in names] or [0]
        return replace(
            self, columns=tuple(self.columns[at] for at in kept), stored=tuple(self.stored[at] for at in kept)
        )

    def note(self, code: str, message: str) -> None:
        """Say what was chosen for the user."""
        if Caution(code, message) not in self.notes:
            self.notes.append(Caution(code, message))
