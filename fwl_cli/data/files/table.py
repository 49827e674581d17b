"""One file, or several with the same columns, as a table of parts."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import polars as pl

from fwl_cli.data.files.part import Member, Part, gather
from fwl_cli.data.files.rows.cells import SheetCells
from fwl_cli.data.files.rows.observations import observations
from fwl_cli.data.files.rows.peaks import Peak, outliers
from fwl_cli.data.files.sheet import Hints, Sheet
from fwl_cli.errors import InputError
from fwl_cli.records.request import Reading
from fwl_cli.records.result import Caution

File = tuple[Sheet, Mapping[str, str]]
"""A file and its hive partitions."""


class Table:
    """In `columns`, an unnamed one is "" and a name may repeat. `notes` are complete once a reader has settled."""

    def __init__(
        self,
        name: str,
        files: Sequence[File],
        reading: Reading,
        notes: Sequence[Caution] = (),
        wanted: Collection[str] | None = None,
    ) -> None:
        """Given the names that the user mentioned, it leaves out the rows that are no observations."""
        self.name, self.reading, self.notes, self.parts = name, reading, list(notes), list[Part]()
        self._whole, self._wanted, self._is_judged = files, wanted or (), wanted is None
        sheets = [sheet for sheet, _ in files]
        self._take(sheets if self._is_judged else observations(sheets, reading, self._wanted))

    def _take(self, sheets: Sequence[Sheet]) -> None:
        """`parts` and `notes` change in place, since the passes and the readers hold them."""
        files = [(sheet, partitions) for sheet, (_, partitions) in zip(sheets, self._whole, strict=True)]
        self.first = next((file for file in files if file[0].pieces), files[0])
        self.files = [(file[0], _sources(file, self.first)) for file in files]
        self.notes[:] = dict.fromkeys([*(one for one in self.notes if one.code != "totals_left_out"), *_notes(sheets)])
        self.columns, self.estimated_rows = _columns(self.first), sum(sheet.rows for sheet in sheets)
        members = (
            Member(piece, sheet.name if len(files) > 1 else None, sources)
            for sheet, sources in self.files
            for piece in sheet.pieces
        )
        self.parts[:] = gather(members)

    def review(self, peaks: Sequence[Sequence[Peak]]) -> bool:
        """Whether rows were left out, after a read in which one dwarfed the others."""
        places = {} if self._is_judged else {(part, row): is_sum for part, row, is_sum in outliers(peaks)}
        if not (any(places.values()) or any(self._has_label(*place) for place in places)):
            return False
        before, self._is_judged = list(self.parts), True
        self._take(observations([sheet for sheet, _ in self._whole], self.reading, self._wanted, has_sign=True))
        return self.parts != before

    def _has_label(self, part: int, row: int) -> bool:
        member, row = self.parts[part].find(row)
        sheet = next(sheet for sheet, _ in self.files if member.piece in sheet.pieces)
        return any(
            label.row == row for label in SheetCells(sheet, self._wanted, self.reading.decimal).labels(member.piece)
        )

    def cells(self, part: Part) -> pl.DataFrame:
        """Every column as it is stored, named by position ("0", "1", …)."""
        positions = range(len(self.columns))
        loaded = part.load(positions, [self.stored(position) for position in positions], Hints())
        return pl.DataFrame({str(position): cells for position, cells in enumerate(loaded)})

    def locate(self, part: Part, row: int) -> str:
        return part.locate(row)

    @cached_property
    def index(self) -> str | None:
        """The column in which pandas, by default, writes its row numbers to a Stata file, with nothing to say so."""
        sheet = self.first[0]
        if not (sheet.format == "Stata" and sheet.columns[0] == "index" and sheet.dtypes[0].is_integer()):
            return None
        cells = [piece.head().load([0], Hints())[0] for piece in sheet.pieces[:1]]
        return "index" if any(2 * first.n_unique() > len(first) for first in cells) else None

    def labels(self, position: int) -> Mapping[float | str, str] | None:
        """The column's value labels. A file may lack some of them, but may not give a code another."""
        joined: dict[float | str, tuple[str, str]] = {}
        for sheet, source in self._holders(position):
            for code, label in sheet.labels.get(source, {}).items():
                known, file = joined.setdefault(code, (label, sheet.name))
                if known != label:
                    raise InputError(f"{self.columns[position]} has other labels in {sheet.name} than in {file}.")
        if len({label for label, _ in joined.values()}) < len(joined):
            raise InputError(f"The files of {self.name} give one label to different codes of {self.columns[position]}.")
        return {code: label for code, (label, _) in joined.items()} or None

    def categorical(self, position: int) -> tuple[str, ...] | None:
        """None unless the column is stored as a categorical. Then its levels, if they are declared ordered."""
        orders = [sheet.categoricals[at] for sheet, at in self._holders(position) if at in sheet.categoricals]
        orders.sort(key=len, reverse=True)  # A file may know only some of the levels.
        return tuple(dict.fromkeys(level for order in orders for level in order)) if orders else None

    def _holders(self, position: int) -> list[tuple[Sheet, int]]:
        return [(sheet, at) for sheet, sources in self.files if isinstance(at := sources[position], int)]

    def stored(self, position: int) -> pl.DataType:
        """The type that holds the column in every file."""
        found: dict[pl.DataType, str] = {}
        for sheet, sources in self.files:
            source = sources[position]
            if isinstance(source, int) and source in sheet.faults:
                raise InputError(sheet.faults[source])
            found.setdefault(pl.String() if isinstance(source, str) else sheet.dtypes[source], sheet.name)
        dtypes = [dtype for dtype in found if dtype != pl.Null] or [pl.Null()]
        if len(dtypes) == 1:
            return dtypes[0]
        if self.first[0].sample or all(dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in dtypes):
            return next((dtype for dtype in dtypes if dtype.is_nested()), pl.String())
        if all(dtype.is_numeric() for dtype in dtypes) or all(dtype == pl.Datetime for dtype in dtypes):
            empties = [pl.DataFrame(schema={"cells": dtype}) for dtype in dtypes]
            return pl.concat(empties, how="vertical_relaxed").dtypes[0]
        kinds = " but ".join(f"{dtype} in {found[dtype]}" for dtype in dtypes[:3])
        raise InputError(f"Column {self.columns[position]} is {kinds}. Give it one type in every file.")


def _notes(sheets: Sequence[Sheet]) -> Iterator[Caution]:
    """Of each kind, those of the first files, so that a folder does not fill the screen."""
    for code in dict.fromkeys(note.code for sheet in sheets for note in sheet.notes):
        found = [own for sheet in sheets if (own := [note for note in sheet.notes if note.code == code])]
        yield from (note for own in found[:3] for note in own)
        if len(found) > 3:
            yield Caution(code, f"The like holds for {len(found):,} files in all.")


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
