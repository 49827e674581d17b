"""What the reader of workbooks passes over: merged cells, formulas, errors, and sheets that it cannot hold.

Rows and columns count from 0.
"""

import io
import re
import struct
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import field
from functools import cache, partial
from itertools import product
from xml.etree.ElementTree import Element, fromstring

from fwl_cli.data.files.formats.oversize import STRAY_CELLS, Oversize, oversize_of, without_oversize
from fwl_cli.errors import InputError, missing_extra
from fwl_cli.frozen import frozen

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+)(\d+):([A-Z]+)(\d+)"')
_FORMULA = re.compile(
    rb"<(?:\w+:)?c ([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*(<(?:\w+:)?v\b[^>]*>([^<]*))?"
)
_PLACE = re.compile(rb' r="[A-Z]*(\d+)"')
_PAST_Z = re.compile(rb' r="([A-Z]{2,})')
_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>\s*<(?!/)')
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# Kinds of record in an .xlsb file, from Microsoft's [MS-XLSB]. Its error codes are those of .xls.
_ROW, _ERROR, _FORMULA_ERROR, _END, _SHEET, _MERGED_RANGE = 0, 3, 11, 130, 156, 176
_FILLED_CELLS = range(2, 12)
_SHORT_CELLS = range(12, 19)  # They name no column. SheetJS writes them, and the reader skips them without a word.
_ERRORS = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!", 42: "#N/A"}


@frozen()
class Markup:
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)  # top, bottom, left, right; ends exclusive
    # Row, column, and whether it has a result. None for a 0 that a script may have stored in place of one.
    formulas: list[tuple[int, int, bool | None]] = field(default_factory=list)
    errors: list[tuple[int, int, str]] = field(default_factory=list)  # row, column, and a text such as #DIV/0!
    oversize: Oversize | None = None
    has_cells: bool = True  # A chart may have a sheet of its own.


def open_markup(data: bytes) -> tuple[bytes, Callable[[str], Markup]]:
    """The workbook as the reader should get it, and a function from a sheet's name to its markup."""
    if not data.startswith(b"PK"):
        return data, partial(_xls, data)
    book = zipfile.ZipFile(io.BytesIO(data))
    if "xl/workbook.xml" in book.namelist():
        return _replaced(data, _errors_as_text(book)), partial(_xlsx, book)
    if "xl/workbook.bin" in book.namelist():
        return data, partial(_xlsb, book)
    content, emptied = without_oversize(book.read("content.xml") if "content.xml" in book.namelist() else b"")
    sheets = fromstring(content).iter(f"{_TABLE}table") if b"-spanned" in content or b":formula" in content else ()
    tables = {table.get(f"{_TABLE}name"): table for table in sheets}
    return (
        _replaced(data, {"content.xml": content} if emptied else {}),
        lambda name: _ods(tables[name]) if tables and name not in emptied else Markup(oversize=emptied.get(name)),
    )


def _replaced(data: bytes, members: Mapping[str, bytes]) -> bytes:
    if not members:
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as book, zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
        for name in book.namelist():
            target.writestr(name, members.get(name) or book.read(name))
    return copy.getvalue()


def _errors_as_text(book: zipfile.ZipFile) -> dict[str, bytes]:
    """The reader gives #DIV/0! as an empty cell, and its row would be dropped. As text, it is judged as in a CSV."""
    sheets = (name for name in book.namelist() if name.startswith("xl/worksheets/") and name.endswith(".xml"))
    return {name: xml.replace(b' t="e"', b' t="str"') for name in sheets if b' t="e"' in (xml := book.read(name))}


def _xlsx(book: zipfile.ZipFile, name: str) -> Markup:
    workbook, found = fromstring(book.read("xl/workbook.xml")), Markup()
    (sheet,) = (one for one in workbook.iterfind("{*}sheets/{*}sheet") if one.get("name") == name)
    (link,) = (link for key, link in sheet.items() if key.endswith("}id"))
    if (xml := _linked(book, "workbook.xml", link)) is None:
        return Markup(has_cells=False)
    # A quick bound, which counts cells that are only formatted.
    width = 1 + max(map(_column, {b"Z", *_PAST_Z.findall(xml)}))
    final = _PLACE.match(xml, xml.rfind(b' r="'))
    if final and int(final[1]) * width > STRAY_CELLS + 10 * xml.count(b"</v>"):
        filled = ((int(cell[2]) - 1, _column(cell[1])) for cell in _FILLED.finditer(xml))
        if oversize := oversize_of(name, filled):
            return Markup(oversize=oversize)
    for first, top, last, bottom in _MERGED.findall(xml) if b"mergeCell " in xml else ():
        found.merged.append((int(top) - 1, int(bottom), _column(first), _column(last) + 1))
    is_fresh = any(one.get("fullCalcOnLoad") in ("1", "true") for one in workbook)  # as a script asks
    for attributes, element, value in _FORMULA.findall(xml) if re.search(rb"[<:]f[ >]", xml) else ():
        if cell := re.search(rb'\br="([A-Z]+)(\d+)"', attributes):
            result = None if is_fresh and value == b"0" else bool(value or (element and b't="str"' in attributes))
            found.formulas.append((int(cell[2]) - 1, _column(cell[1]), result))
    return found


def _linked(book: zipfile.ZipFile, workbook: str, link: str) -> bytes | None:
    """A sheet's content, if it is of a kind that has cells."""
    found = {one.get("Id"): one for one in fromstring(book.read(f"xl/_rels/{workbook}.rels"))}[link]
    if found.get("Type", "").endswith(("/chartsheet", "/dialogsheet")):
        return None
    return book.read(path[1:] if (path := found.get("Target", "")).startswith("/") else f"xl/{path}")


def _xlsb(book: zipfile.ZipFile, name: str) -> Markup:
    links, found = {}, Markup()
    for _, record in _records(book.read("xl/workbook.bin"), {_SHEET}):
        end = 12 + 2 * _integers(record, 3)[2]  # After two numbers come the link and the name, each with its length.
        links[record[end + 4 :].decode("utf-16-le")] = record[12:end].decode("utf-16-le")
    if (sheet := _linked(book, "workbook.bin", links[name])) is None:
        return Markup(has_cells=False)
    oversize = oversize_of(name, _filled_cells(sheet, name, found))
    return Markup(oversize=oversize) if oversize else found


def _filled_cells(sheet: bytes, name: str, found: Markup) -> Iterator[tuple[int, int]]:
    """The row and column of each. On the way, merged cells and errors are added to `found`."""
    row = 0
    for kind, record in _records(sheet, {_ROW, _END, _MERGED_RANGE, *_FILLED_CELLS, *_SHORT_CELLS}):
        if kind in _FILLED_CELLS:
            yield row, (column := int.from_bytes(record[:4], "little"))
            if kind in (_ERROR, _FORMULA_ERROR):
                found.errors.append((row, column, _error(record[8])))
        elif kind == _ROW:
            (row,) = _integers(record, 1)
        elif kind == _MERGED_RANGE:
            top, bottom, left, right = _integers(record, 4)
            found.merged.append((top, bottom + 1, left, right + 1))
        elif kind == _END:
            return
        else:
            raise InputError(f"Sheet {name!r} stores its cells in a short form that fwl cannot read. Save it as .xlsx.")
    raise ValueError(f"sheet {name!r} has no end")


def _records(data: bytes, kinds: Collection[int]) -> Iterator[tuple[int, bytes]]:
    """Each has its kind, its size and its bytes."""
    at = 0
    while at < len(data):
        kind, at = _varint(data, at)
        size, at = _varint(data, at)
        if kind in kinds:
            yield kind, data[at : at + size]
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A number in seven bits a byte, and where it ends."""
    if (byte := data[at]) < 128:
        return byte, at + 1
    higher, end = _varint(data, at + 1)
    return byte - 128 + 128 * higher, end


def _integers(record: bytes, count: int) -> tuple[int, ...]:
    return struct.unpack_from(f"<{count}I", record)


def _error(code: int) -> str:
    return _ERRORS.get(code, "#VALUE!")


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
            ragged_rows=True,
            logfile=io.StringIO(),
            ignore_workbook_corruption=True,
        )
        if name not in book.sheet_names():  # xlrd lists only worksheets.
            return Markup(has_cells=False)
        sheet = book.sheet_by_name(name)
    except Exception as error:  # xlrd raises many kinds, and asserts.
        raise ValueError(error) from error

    def cells(*kinds: int) -> Iterator[tuple[int, int]]:
        rows = enumerate(map(sheet.row_types, range(sheet.nrows)))
        return ((row, column) for row, types in rows for column, kind in enumerate(types) if kind in kinds)

    if sheet.nrows * sheet.ncols > STRAY_CELLS:
        filled = cells(xlrd.XL_CELL_TEXT, xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE, xlrd.XL_CELL_BOOLEAN)
        if oversize := oversize_of(name, filled):
            return Markup(oversize=oversize)
    errors = [(*cell, _error(sheet.cell_value(*cell))) for cell in cells(xlrd.XL_CELL_ERROR)]
    return Markup(sheet.merged_cells, errors=errors)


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
            if any(key.endswith("}value-type") and value == "error" for key, value in cell.items()):
                text = "".join(part for own in cell.iterfind("{*}p") for part in own.itertext())
                repeats = product(range(count(cells, "rows-repeated")), range(count(cell, "columns-repeated")))
                found.errors.extend((row + down, column + across, text) for down, across in repeats)
            column += count(cell, "columns-repeated")
        row += count(cells, "rows-repeated")
    return found


@cache
def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1
