"""A workbook's sheet, rewritten as delimited text so that one rule finds its header and types its cells."""

import re
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from fwl_cli.data.csv.delimited import TextPiece, open_delimited
from fwl_cli.data.csv.encoding import Text
from fwl_cli.data.files.formats.markup import Markup, open_markup
from fwl_cli.data.files.formats.oversize import column_letters
from fwl_cli.data.files.lines import Lines, parse_lines
from fwl_cli.data.files.sheet import Sheet, Stored, failures_of
from fwl_cli.data.files.spool import Spool
from fwl_cli.errors import InputError, missing_extra
from fwl_cli.records.request import Reading
from fwl_cli.records.result import Caution

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, LookupError, SyntaxError, struct.error)
_LINE_BREAK = "\ufdd0"  # No text has this character. With it for a line break in a cell, a line is a row.


def open_excel(file: Stored, reading: Reading, wanted: Collection[str], spool: Spool) -> Sheet:
    try:
        import fastexcel
    except ImportError as error:
        raise missing_extra(f"Reading {file.name}", "excel") from error
    sheets, refusals, unread = {}, [], []
    with failures_of(file.name, fastexcel.FastExcelError, *_DAMAGE):
        data, markup_of = open_markup(file.read(0, file.size))
        book = fastexcel.read_excel(data)
        chosen = [name for name in book.sheet_names if reading.sheet in (None, name)]
        if reading.sheet and not chosen:
            raise InputError(
                f"{file.name} has no sheet {reading.sheet!r}. --sheet takes {', '.join(book.sheet_names)}."
            )
        for name in chosen:
            if (markup := markup_of(name)).oversize:
                unread.append(markup.oversize)
                refusals.append(InputError(f"{file.name}: {markup.oversize.reason}"))
            if markup.oversize or not markup.has_cells:
                continue
            text, left = _as_text(book, name, markup, reading.decimal or ".")
            if not text:
                continue
            try:
                copy = Text(spool.keep([text], file.name))
                sheet = open_delimited(copy, replace(reading, separator=","), wanted, spool, line_break=_LINE_BREAK)
                sheets[name] = replace(sheet, faults=_uncalculated(sheet, markup, left, reading))
            except InputError as error:
                refusals.append(error)  # of a sheet that may not be the one meant
    names = {name.strip().casefold() for name in wanted}
    merits = {
        name: (len(names & {column.casefold() for column in sheet.columns}), len(sheet.columns) > 1)
        for name, sheet in sheets.items()
    }
    if not sheets or (refusals and max(merits.values()) < (min(1, len(names)), True)):
        where = f"Sheet {reading.sheet!r} of {file.name}" if reading.sheet else file.name
        raise refusals[0] if refusals else InputError(f"{where} is empty.")
    best = [name for name, merit in merits.items() if merit == max(merits.values())]
    if len(best) > 1:
        raise InputError(f"{file.name} has several sheets that could be meant: {', '.join(best)}. Choose with --sheet.")
    sheet = sheets[best[0]]
    # The names in an unread sheet are not known. A long one may be the data, and the best of the rest its summary.
    for rival in (one for one in unread if 2 * one.rows > sheet.rows):
        raise InputError(f"{file.name}: {rival.reason} If the data are in {best[0]!r}, choose that with --sheet.")
    notes = (Caution("lines_left_out", f"Read only sheet {best[0]!r} of {file.name}. {one.reason}") for one in unread)
    return replace(sheet, format="Excel", notes=(*sheet.notes, *notes))


def _as_text(book: Any, name: str, markup: Markup, decimal: str) -> tuple[bytes, int]:
    """With the number of empty columns that the reader skipped on the left."""
    words, numbers = (book.load_sheet(name, header_row=None, skip_rows=0, dtypes=one) for one in ("string", "float"))
    if not (words.height and words.width):
        return b"", 0
    left, frame, floats = words.selected_columns[0].absolute_index, words.to_polars(), numbers.to_polars()
    cells = frame.select(_exact(pl.nth(at), pl.lit(floats.to_series(at)), decimal) for at in range(frame.width))
    cells = _marked_up(cells, markup, left).select(pl.all().str.replace_all(r"\r?\n|\r", _LINE_BREAK))
    return bytes(cells.write_csv(include_header=False).encode()), left


def _exact(word: pl.Expr, number: pl.Expr, decimal: str) -> pl.Expr:
    """The reader rounds a number to nine decimals as text. A fourth decimal shows that 1.234 is no thousand."""
    is_fraction = word.str.contains(r"^-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?$") & (number != number.round())
    exact = number.cast(pl.String).str.replace(r"(\.[0-9]{3})$", "${1}0").str.replace(".", decimal, literal=True)
    return pl.when(~is_fraction.fill_null(False)).then(word).otherwise(exact)


def _marked_up(cells: pl.DataFrame, markup: Markup, left: int) -> pl.DataFrame:
    """An error becomes its text, and a merged cell's value stands for each of its rows.

    Words that span columns, as titles do, stay in the first.
    """
    if not (markup.merged or markup.errors):
        return cells
    grid = np.array(cells.rows(), object)
    for row, column, text in markup.errors:
        if row < cells.height and 0 <= column - left < cells.width:
            grid[row, column - left] = text
    for row, bottom, first, right in markup.merged:
        if row < cells.height and 0 <= (column := first - left) < cells.width:
            is_number = re.fullmatch(r"-?[0-9]+([.,][0-9]+)?", grid[row, column] or "")
            block = grid[row:bottom, column : right - left if is_number else column + 1]
            # pandas writes spans into .ods files that run over the cells after them.
            block = block[: next((at for at in range(1, len(block)) if block[at, 0] is not None), None)]
            block[block == None] = block[0, 0]  # noqa: E711 (of each cell)
    return pl.DataFrame(grid.T.tolist(), schema=cells.schema, orient="col")


def _uncalculated(sheet: Sheet, markup: Markup, left: int, reading: Reading) -> dict[int, str]:
    """A script stores no result for a formula, or 0 for each."""
    first = sheet.pieces[0] if sheet.pieces else None
    if not (isinstance(first, TextPiece) and markup.formulas):
        return {}
    top, lines = first.file.lines_before(first.start + 1), parse_lines(reading.lines) or Lines()
    results: dict[int, dict[int, bool | None]] = defaultdict(dict)
    for row, column, result in markup.formulas:
        if row >= top and row + 1 in lines:
            results[column][row + 1] = result
    faults = {}
    for column, found in results.items():
        rows = [row for row, result in found.items() if result is False] if any(found.values()) else list(found)
        if rows and 0 <= (at := column - left) < len(sheet.columns):
            faults[at] = (
                f"Column {sheet.columns[at]} has a formula that was never calculated, in cell "
                f"{column_letters(column)}{rows[0]} of {sheet.name}. Recalculate the workbook in a spreadsheet program "
                f"and save it{', or leave that row out with --lines' * (len(rows) == 1)}."
            )
    return faults
