"""What the reader of workbooks passes over: merged cells and formulas. Rows and columns count from 0."""

import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import field
from functools import cache, partial
from xml.etree.ElementTree import Element, fromstring

from fwl_cli.errors import missing_extra
from fwl_cli.frozen import frozen

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+)(\d+):([A-Z]+)(\d+)"')
_FORMULA = re.compile(
    rb"<(?:\w+:)?c ([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*(<(?:\w+:)?v\b[^>]*>([^<]*))?"
)
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@frozen()
class Markup:
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)  # top, bottom, left, right; ends exclusive
    # Row, column, and whether it has a result. None for a 0 that a script may have stored in place of one.
    formulas: list[tuple[int, int, bool | None]] = field(default_factory=list)


def markup_reader(data: bytes) -> Callable[[str], Markup]:
    """From a sheet's name to its markup."""
    if not data.startswith(b"PK"):
        return partial(_xls, data)
    book = zipfile.ZipFile(io.BytesIO(data))
    if "xl/workbook.xml" in book.namelist():
        return partial(_xlsx, book)
    content = book.read("content.xml") if "content.xml" in book.namelist() else b""
    if b"-spanned" not in content and b":formula" not in content:
        return lambda _: Markup()
    tables = {table.get(f"{_TABLE}name"): table for table in fromstring(content).iter(f"{_TABLE}table")}
    return lambda name: _ods(tables[name])


def _xlsx(book: zipfile.ZipFile, name: str) -> Markup:
    links = {one.get("Id"): one.get("Target", "") for one in fromstring(book.read("xl/_rels/workbook.xml.rels"))}
    workbook, found = fromstring(book.read("xl/workbook.xml")), Markup()
    (sheet,) = (one for one in workbook.iterfind("{*}sheets/{*}sheet") if one.get("name") == name)
    (path,) = (links[link] for key, link in sheet.items() if key.endswith("}id"))
    xml = book.read(path[1:] if path.startswith("/") else f"xl/{path}")
    for first, top, last, bottom in _MERGED.findall(xml) if b"mergeCell " in xml else ():
        found.merged.append((int(top) - 1, int(bottom), _column(first), _column(last) + 1))
    is_fresh = any(one.get("fullCalcOnLoad") in ("1", "true") for one in workbook)  # as a script asks
    for attributes, element, value in _FORMULA.findall(xml) if re.search(rb"[<:]f[ >]", xml) else ():
        if cell := re.search(rb'\br="([A-Z]+)(\d+)"', attributes):
            result = None if is_fresh and value == b"0" else bool(value or (element and b't="str"' in attributes))
            found.formulas.append((int(cell[2]) - 1, _column(cell[1]), result))
    return found


def _xls(data: bytes, name: str) -> Markup:
    try:
        import xlrd
    except ImportError as error:
        raise missing_extra("Reading an .xls file", "excel") from error
    try:
        book = xlrd.open_workbook(
            file_contents=data,
            formatting_info=True,
            on_demand=True,
            logfile=io.StringIO(),
            ignore_workbook_corruption=True,
        )
        return Markup(book.sheet_by_name(name).merged_cells)
    except Exception as error:  # xlrd raises many kinds, and asserts.
        raise ValueError(error) from error


def _ods(table: Element) -> Markup:
    def count(element: Element, what: str) -> int:
        return int(element.get(f"{_TABLE}number-{what}", 1))

    found, row = Markup(), 0
    for cells in table.iter(f"{_TABLE}table-row"):
        column = 0
        for cell in cells:
            if (spans := (count(cell, "rows-spanned"), count(cell, "columns-spanned"))) != (1, 1):
                found.merged.append((row, row + spans[0], column, column + spans[1]))
            if f"{_TABLE}formula" in cell.attrib:
                found.formulas.append((row, column, len(cell) > 0 or any(key.endswith("value") for key in cell.attrib)))
            column += count(cell, "columns-repeated")
        row += count(cells, "rows-repeated")
    return found


@cache
def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def column_letters(column: int) -> str:
    return (column_letters(column // 26 - 1) if column > 25 else "") + chr(65 + column % 26)
