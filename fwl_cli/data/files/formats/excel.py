"""A workbook's sheet, rewritten as delimited text so that one rule finds its header and types its cells."""

import io
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import polars as pl

from fwl_cli.data.csv.delimited import open_delimited
from fwl_cli.data.files.sheet import Sheet, Stored, failures_of
from fwl_cli.data.files.spool import Spool
from fwl_cli.errors import InputError, missing_extra
from fwl_cli.records.request import Reading

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def open_excel(file: Stored, reading: Reading, wanted: Collection[str], spool: Spool) -> Sheet:
    try:
        import fastexcel
    except ImportError as error:
        raise missing_extra(f"Reading {file.name}", "excel") from error
    with failures_of(file.name, fastexcel.FastExcelError, *_ZIP_ERRORS):
        book = fastexcel.read_excel(_errors_as_text(file.read(0, file.size)))
        chosen = [name for name in book.sheet_names if reading.sheet in (None, name)]
        if not chosen:
            raise InputError(
                f"{file.name} has no sheet {reading.sheet!r}. --sheet takes {', '.join(book.sheet_names)}."
            )
        texts = {name: _as_text(book, name, reading.decimal or ".") for name in chosen}
    sheets = {name: open_delimited(spool.keep([text], file.name), ",", wanted) for name, text in texts.items() if text}
    if not sheets:
        raise InputError(f"{file.name} is empty.")
    names = {name.strip().casefold() for name in wanted}
    merits = {
        name: (len(names & {column.casefold() for column in sheet.columns}), len(sheet.columns) > 1)
        for name, sheet in sheets.items()
    }
    best = [name for name, merit in merits.items() if merit == max(merits.values())]
    if len(best) > 1:
        raise InputError(f"{file.name} has several sheets that could be meant: {', '.join(best)}. Choose with --sheet.")
    return replace(sheets[best[0]], format="Excel")


def _errors_as_text(data: bytes) -> bytes:
    """The reader gives #DIV/0! as an empty cell, and its row would be dropped. As text, it is judged as in a CSV."""
    if not data.startswith(b"PK"):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        sheets = [name for name in book.namelist() if name.startswith("xl/worksheets/") and name.endswith(".xml")]
        if not any(b' t="e"' in book.read(name) for name in sheets):
            return data
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
            for name in book.namelist():
                content = book.read(name)
                target.writestr(name, content.replace(b' t="e"', b' t="str"') if name in sheets else content)
    return copy.getvalue()


def _as_text(book: Any, name: str, decimal: str) -> bytes:
    words, numbers = (
        book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars() for dtype in ("string", "float")
    )
    if words.is_empty():
        return b""
    cells = words.select(_exact(pl.nth(at), pl.lit(numbers.to_series(at)), decimal) for at in range(words.width))
    return bytes(cells.write_csv(include_header=False).encode())


def _exact(word: pl.Expr, number: pl.Expr, decimal: str) -> pl.Expr:
    """The reader rounds a number to nine decimals as text. A fourth decimal shows that 1.234 is no thousand."""
    is_fraction = word.str.contains(r"^-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?$") & (number != number.round())
    exact = number.cast(pl.String).str.replace(r"(\.[0-9]{3})$", "${1}0").str.replace(".", decimal, literal=True)
    return pl.when(~is_fraction.fill_null(False)).then(word).otherwise(exact)
