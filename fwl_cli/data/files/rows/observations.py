"""Sheets without the rows that are no observations."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from fwl_cli.data.csv.rows import is_number, is_word
from fwl_cli.data.files.rows.cells import SheetCells
from fwl_cli.data.files.rows.totals import Total, find_totals
from fwl_cli.data.files.sheet import Hints, Piece, Sheet
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Reading
from fwl_cli.records.result import Caution

_MOST_SUBHEADERS = 4
_PROBED_FILES = 12  # of a large folder. The others are looked at if one of these has a row to leave out.


@frozen()
class Thinned:
    piece: Piece
    left_out: tuple[int, ...]  # in order

    @property
    def share(self) -> float:
        return self.piece.share

    def head(self) -> Piece:
        return replace(self, piece=self.piece.head())

    def tail(self) -> Piece:
        return self

    def load(self, positions: Sequence[int], hints: Hints) -> list[pl.Series]:
        columns = self.piece.load(positions, hints)
        keep = np.ones(len(columns[0]), bool)
        keep[list(self.left_out[: bisect_right(self.left_out, len(keep) - 1)])] = False
        return [column.alias("").filter(pl.Series(keep)) for column in columns]

    def locate(self, row: int) -> str:
        return self.piece.locate(row + sum(at - before <= row for before, at in enumerate(self.left_out)))


def observations(
    sheets: Sequence[Sheet], reading: Reading, wanted: Collection[str], *, has_sign: bool = False
) -> list[Sheet]:
    """With `has_sign`, every file is judged whole."""
    files = {at: SheetCells(sheet, wanted, reading.decimal) for at, sheet in enumerate(sheets) if sheet.pieces}
    order, thinned = list(files), dict[int, Sheet]()
    step = 1 if has_sign or len(order) <= 3 * _PROBED_FILES else -(-len(order) // _PROBED_FILES)
    probed = dict.fromkeys([*order[::step], *order[-1:]])
    try:
        for chosen in (probed, [at for at in order if at not in probed]):
            for at in chosen:
                thinned[at] = _thin(files[at], find_totals([files[at]], wanted, has_sign=has_sign), reading)
            if all(sheet is sheets[at] for at, sheet in thinned.items()):
                break
    except InputError:
        # The last file may end in the total of them all.
        totals = []
        if len(files) > 1 and len({(*one.sheet.columns, *one.sheet.dtypes) for one in files.values()}) == 1:
            with suppress(InputError):
                totals = find_totals(list(files.values()), wanted, has_sign=has_sign)
        if not totals:
            raise
        thinned = {at: _thin(cells, totals, reading) for at, cells in files.items()}
    return [thinned.get(at, sheet) for at, sheet in enumerate(sheets)]


def _thin(cells: SheetCells, totals: Sequence[Total], reading: Reading) -> Sheet:
    sheet, notes = cells.sheet, []
    rows: Mapping[int, list[int]] = defaultdict(list)
    indexes = {id(piece): index for index, piece in enumerate(sheet.pieces)} | {id(cells.head): 0}
    if count := _subheaders(cells, reading.na or ()):
        rows[0].extend(range(count))
        where = cells.head.locate(0) + (f" to {cells.head.locate(count - 1).split()[-1]}" if count > 1 else "")
        message = f"Left out of {sheet.name}: {_rows(count)} of words under the header, at {where}."
        notes.append(Caution("lines_left_out", message))
    if totals := [total for total in totals if id(total.piece) in indexes]:
        for total in totals:
            rows[indexes[id(total.piece)]].append(total.row)
        first = (
            f"{'the first being ' * (len(totals) > 1)}{totals[0].label!r} at {totals[0].piece.locate(totals[0].row)}"
        )
        message = f"Left out of {sheet.name}: {_rows(len(totals))} of totals or means, {first}. --lines overrides this."
        notes.append(Caution("totals_left_out", message))
    if not rows:
        return sheet
    pieces = [Thinned(one, tuple(sorted(rows[at]))) if at in rows else one for at, one in enumerate(sheet.pieces)]
    sample = Thinned(sheet.sample, tuple(sorted(rows[0]))) if sheet.sample and 0 in rows else sheet.sample
    count = sheet.rows - (0 if sheet.sample else sum(map(len, rows.values())))
    return replace(sheet, pieces=pieces, sample=sample, rows=count, notes=(*sheet.notes, *notes))


def _subheaders(cells: SheetCells, marks: Collection[str]) -> int:
    """How many first rows have words over the columns of numbers, as a survey's questions or a row of units do."""
    columns = cells.first_cells
    if not cells.numeric or not set(cells.numeric) <= columns.keys():
        return 0
    count = 0
    for row in range(min(_MOST_SUBHEADERS, len(columns[cells.numeric[0]]) - 2)):
        words = [at for at in cells.numeric if is_word(word := columns[at][row]) and word not in marks]
        # A word that comes again further down is a mark for missing.
        if any(
            is_number(columns[at][row]) or (at in words and columns[at][row] in columns[at][_MOST_SUBHEADERS:])
            for at in cells.numeric
        ):
            break
        if len(words) > 1 or (words and any(re.search(r'\?$|"ImportId"', one[row]) for one in columns.values())):
            count = row + 1
        elif words and count == row > 0:
            count += 1
    return count


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count > 1)}"
