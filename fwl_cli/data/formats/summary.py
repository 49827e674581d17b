"""Refuse a summary row under the data, which would pass for one more observation."""

import re
from collections.abc import Callable, Sequence

import polars as pl

from fwl_cli.data.formats.delimited import TextPiece
from fwl_cli.data.formats.part import Part
from fwl_cli.data.formats.sheet import Hints, Sheet
from fwl_cli.errors import InputError

_WORDS = "total|sum|mean|average|avg|median|gesamt|insgesamt|mittelwert|somme|moyenne|promedio|totaal|итого|合計|合计"
_LABEL = rf"(?:grand |sub)?(?:total\b.*|(?:{_WORDS}|totals|totale|summe|suma|gesamtsumme|gesamtergebnis) ?:?)"
_LAST_ROWS = 3
_LEAST_ROWS = 10


def refuse_labelled_summary(sheet: Sheet) -> None:
    """A word such as Total that opens one of the last rows, and is no level of its column."""
    piece = sheet.pieces[-1] if sheet.pieces else None
    if not isinstance(piece, TextPiece):
        return
    ending = piece.file.read(max(piece.start, piece.stop - 2048 - 64 * piece.width), piece.stop + 1)
    if not re.search(f"{_WORDS}|summe|suma", ending.decode(errors="ignore").lower()):
        return
    columns = piece.load(range(len(sheet.columns)), Hints())
    for row in range(max(1, len(columns[0]) - _LAST_ROWS), len(columns[0])):
        column = next((column for column in columns if (column[row] or "").strip()), columns[0])
        if re.fullmatch(_LABEL, (column[row] or "").strip().lower()) and (column == column[row]).sum() == 1:
            raise InputError(
                f"{sheet.name} has a summary row, {column[row][:60]!r}, at {piece.locate(row)}. Remove that row."
            )


def towering(frame: pl.DataFrame) -> dict[str, float]:
    """The values of the last row that dwarf those above them, as a total would."""
    if frame.height < _LEAST_ROWS:
        return {}
    found = {}
    for column in frame.tail(200):
        if column.dtype == pl.Float64:
            sizes = abs(column.to_numpy())
            if sizes[-1] > 0 and not (2 * sizes[:-1] >= sizes[-1]).any():
                found[column.name] = column[-1]
    return found


def refuse_totals(last: dict[str, float], parts: Sequence[Part], read: Callable[[Part], pl.DataFrame]) -> None:
    """Add up the last file again, in the rare case that its last row towers."""
    members = [member for part in parts for member in part.members if member.file == parts[-1].members[-1].file]
    sums = dict.fromkeys(last, 0.0)
    for member in members:
        frame = read(Part((member,)))
        sums = {name: total + float(frame[name].alias("").drop_nans().sum()) for name, total in sums.items()}
    for name, value in last.items():
        if abs(sums[name] - 2 * value) < 1e-7 * abs(value):
            place = Part((members[-1],)).locate(frame.height - 1)
            raise InputError(f"Column {name} has the total of its other rows at {place}. Remove that summary row.")
