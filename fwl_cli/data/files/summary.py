"""Refuse a summary row under the data, which would pass for one more observation."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwl_cli.data.csv.delimited import TextPiece
from fwl_cli.data.files.part import Part
from fwl_cli.data.files.sheet import Hints, Sheet
from fwl_cli.errors import InputError

_WORDS = (
    "(?:grand |sub)?totals?|sum|mean|average|avg|median|overall|gesamt|insgesamt|summe|gesamtsumme|gesamtergebnis|"
    "mittelwert|durchschnitt|somme|moyenne|promedio|suma|totale|totaal|razem|итого|всего|合計|合计|总计"
)
_LABEL = rf"(?:{_WORDS}) ?:?"
_OPENING_LABEL = rf"{_LABEL}|(?:grand |sub)?total\b.*"
_LAST_ROWS = 3
_LEAST_ROWS = 10
Floats = NDArray[np.float64]


def refuse_labelled_summary(sheet: Sheet) -> None:
    """A word such as Total in the first row or one of the last, where it is no level of its column."""
    first, last = (sheet.pieces[0], sheet.pieces[-1]) if sheet.pieces else (None, None)
    if not (isinstance(first, TextPiece) and isinstance(last, TextPiece)):
        return
    reach = 2048 + 64 * last.width
    opening = first.file.read(first.start, first.start + reach).lstrip().partition(b"\n")[0]
    ending = last.file.read(max(last.start, last.stop - reach), last.stop + 1)
    for piece, text, rows in ((last, ending, range(-_LAST_ROWS, 0)), (first, opening, range(1))):
        if re.search(rf"\b(?:{_WORDS})\b", text.decode(errors="ignore").lower()):
            _refuse_label(sheet, piece, rows)


def _refuse_label(sheet: Sheet, piece: TextPiece, rows: range) -> None:
    columns = piece.load(range(len(sheet.columns)), Hints())
    height = len(columns[0])
    for row in (row % height for row in rows if height > (-row if row else _LEAST_ROWS)):
        filled = [(column, cell.strip().lower()) for column in columns if (cell := column[row] or "").strip()]
        for index, (column, cell) in enumerate(filled):
            # Further along a full row, "average" is as likely to be a rare answer.
            is_opening = index == 0 and rows.start < 0
            is_label = re.fullmatch(_OPENING_LABEL if is_opening else _LABEL, cell) and (
                is_opening or len(filled) < len(columns) or "total" in cell
            )
            if is_label and (column == column[row]).sum() == 1:
                raise InputError(
                    f"{sheet.name} has a summary row, {column[row][:60]!r}, at {piece.locate(row)}. Remove that row."
                )


def suspect_rows(frame: pl.DataFrame) -> list[int]:
    """Last rows, counted from the end, that dwarf those above as a total would, or lie at the centre as means would."""
    if frame.height < _LEAST_ROWS:
        return []
    numbers = frame.select(pl.col(pl.Float64))
    if not numbers.width:
        return []
    tail = numbers.tail(200).to_numpy()
    with np.errstate(all="ignore"):
        return [row for row in range(-_LAST_ROWS, 0) if _towers(tail, row).any() or _is_central(numbers, row)]


def _towers(values: Floats, row: int) -> NDArray[np.bool_]:
    sizes = abs(values)
    return np.asarray((sizes[row] > 0) & ~(2 * sizes[:row] >= sizes[row]).any(axis=0))


def _is_central(numbers: pl.DataFrame, row: int) -> bool:
    telling = 0
    for column in numbers:
        values = column.to_numpy()
        if len(others := values[:row][np.isfinite(values[:row])]) and np.isfinite(values[row]):
            spread, rounding = others.std(), _rounding(values[row])
            if abs(values[row] - others.mean()) > 4 * spread / len(others) ** 0.5 + rounding:
                return False
            telling += rounding < 0.1 * spread
    return telling > 1


def refuse_summary(rows: Sequence[int], parts: Sequence[Part], read: Callable[[Part], pl.DataFrame]) -> None:
    """Read the last file again, in the rare case that one of its last rows is suspect."""
    members = [member for part in parts for member in part.members if member.file == parts[-1].members[-1].file]
    frames = (read(Part((member,))).select(pl.col(pl.Float64)) for member in members)
    moments = [_moments(frame.to_numpy()) for _, frame in zip(members[:-1], frames, strict=False)]
    last = next(frames)
    values = last.to_numpy()
    with np.errstate(all="ignore"):
        for row in (row for row in rows if -row < len(values)):
            count, nonzero, total, squares = sum(moments, _moments(values[:row]))
            value, rounding = values[row], np.array([_rounding(one) for one in values[row]])
            spread = np.sqrt(np.fmax(0, squares / count - (total / count) ** 2))
            is_total = (nonzero >= _LEAST_ROWS - 1) & (abs(total - value) < 1e-4 * abs(value)) & _towers(values, row)
            # How likely a value is to match the mean by chance, to as many digits as it shows.
            chance = np.fmin(1, rounding / spread)
            is_mean = not (abs(total / count - value) > rounding).any() and (chance < 0.1).sum() > 1
            if is_total.any():
                fault = f"Column {last.columns[is_total.argmax()]} has the total of its other rows"
            elif is_mean and chance.prod() < 1e-7:
                fault = "Each column has the mean of its other rows"
            else:
                continue
            raise InputError(f"{fault} at {Part((members[-1],)).locate(len(values) + row)}. Remove that summary row.")


def _moments(values: Floats) -> Floats:
    present = np.isfinite(values)
    kept = np.where(present, values, 0)
    return np.array([each.sum(axis=0) for each in (present, kept != 0, kept, kept.clip(-1e150, 1e150) ** 2)])


def _rounding(value: float) -> float:
    """Half a unit of the last digit shown."""
    decimals = np.format_float_positional(value).partition(".")[2]
    return float(0.5 * 10.0 ** -len(decimals) + 1e-12 * abs(value))
