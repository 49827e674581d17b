"""Open whatever FILE names as a `Table`. A file's format is told by its content, never by its name."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from fwl_cli.data.csv.delimited import open_delimited
from fwl_cli.data.csv.encoding import Text, as_utf8
from fwl_cli.data.csv.header import name_key
from fwl_cli.data.files.formats.columnar import MOST_CELLS, open_arrow, open_arrow_stream, open_parquet, rows_of
from fwl_cli.data.files.inputs import find_files
from fwl_cli.data.files.lines import Lines, parse_lines
from fwl_cli.data.files.rows.totals import refuse_total_folders
from fwl_cli.data.files.sheet import MOST_COLUMNS, Sheet, Stored, failures_of
from fwl_cli.data.files.spool import Spool, store
from fwl_cli.data.files.table import Table
from fwl_cli.errors import InputError
from fwl_cli.records.request import Reading

_OPTIONS = {
    "text": ("separator", "decimal", "encoding", "no_header"),
    "JSON": ("decimal", "encoding"),
    "Excel": ("decimal", "sheet", "no_header"),
    **dict.fromkeys(("Stata", "SPSS", "SAS"), ("encoding",)),
}
_PACKAGES = (
    rb"(?P<dta><stata_dta>|[\x68-\x73][\x01\x02]\x01)|(?P<sav>\$FL[23]@)|"
    rb"(?P<sas7bdat>\0{12}\xc2\xea\x81\x60)|(?P<xport>HEADER RECORD\*{7}LIB)"
)
_R_DATA = rb"RD[XAB][23]\n|[XB]\n\0{0,3}[\2\3]\0|A\n[23]\n\d{6}\n\d{6}\n"


@contextmanager
def open_table(file: str, reading: Reading, wanted: Collection[str], cells: int = MOST_CELLS) -> Iterator[Table]:
    """`wanted` holds the names that the user mentioned, by which the header is found. `cells` bounds a part."""
    if reading.decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes . or , and not {reading.decimal!r}.")
    lines = parse_lines(reading.lines)
    with Spool() as spool:
        with failures_of(file):
            found, notes = find_files(file)
            stored = [(store(name, spool), name) for name in found]
            # Spark and Hive leave an empty file for a task that had no rows.
            stored = [one for one in stored if one[0].size] or stored[:1]
            sheets = [_open(one, reading, wanted, spool, cells) for one, _ in stored]
        for sheet in sheets:
            _check(sheet, reading)
            _refuse_garbled_names(sheet, wanted)
        if len(sheets) > 1:
            from fwl_cli.data.files.repeats import refuse_repeats

            refuse_repeats({name: sheet for sheet, (_, name) in zip(sheets, stored, strict=True)}, found)
        if lines is None:
            for name, partitions in found.items():
                refuse_total_folders(name, partitions, wanted)
        else:
            sheets = [one if one.format in ("text", "Excel", "JSON") else rows_of(one, lines) for one in sheets]
            if not any(sheet.pieces for sheet in sheets):
                raise InputError(f"--lines {reading.lines} names no row of {file}. Give lines that hold data.")
        files = [(sheet, found[name]) for sheet, (_, name) in zip(sheets, stored, strict=True)]
        yield Table(sheets[0].name if file in found else file, files, reading, notes, None if lines else wanted)


def _open(file: Stored, reading: Reading, wanted: Collection[str], spool: Spool, cells: int) -> Sheet:
    start = file.read(0, 32)
    if re.match(rb"PAR1(?:[\0-\x08\x15]|$)", start):
        return open_parquet(file, cells, spool)
    if start.startswith(b"ARROW1\0"):
        return open_arrow(file, cells, spool)
    if start.startswith(b"\xff\xff\xff\xff"):
        return open_arrow_stream(file, spool)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from fwl_cli.data.files.formats.excel import open_excel

        return open_excel(file, reading, wanted, spool)
    if (package := re.match(_PACKAGES, start)) and package.lastgroup:
        from fwl_cli.data.files.formats.stata import open_stata

        return open_stata(file, package.lastgroup, reading.encoding, spool)
    if re.match(_R_DATA, start):
        raise InputError(
            f"{file.name} is an R data file (.rds or .RData), which fwl cannot read. "
            "Save the table from R with write.csv() or arrow::write_parquet()."
        )
    return _open_text(as_utf8(file, reading.encoding, spool), reading, wanted, spool, cells)


def _open_text(text: Text, reading: Reading, wanted: Collection[str], spool: Spool, cells: int) -> Sheet:
    if json := re.match(rb'(?:\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]', text.file.read(0, 1024)):
        from fwl_cli.data.files.formats.json_lines import array_as_lines, open_json_lines

        file = array_as_lines(text.file, spool) if json[1] else text.file
        return replace(open_json_lines(file, parse_lines(reading.lines) or Lines()), notes=text.notes)
    return open_delimited(text, reading, wanted, spool, cells)


def _refuse_garbled_names(sheet: Sheet, wanted: Collection[str]) -> None:
    """A few accents fit many encodings, so the user's name may be there in other letters."""
    for note in (note for note in sheet.notes if note.code == "encoding"):
        garbled = {column.encode("ascii", "ignore"): column for column in sheet.columns if not column.isascii()}
        known = set(map(name_key, sheet.columns))
        for name in sorted(name for name in wanted if not (name.isascii() or name_key(name) in known)):
            if column := garbled.get(name.encode("ascii", "ignore")):
                raise InputError(f"There is no column {name!r}, but there is {column!r}. {note.message}")


def _check(sheet: Sheet, reading: Reading) -> None:
    if not sheet.columns:
        raise InputError(f"{sheet.name} is empty.")
    if len(sheet.columns) > MOST_COLUMNS:
        raise InputError(f"{sheet.name} has more than {MOST_COLUMNS:,} columns, the limit.")
    for option in ("separator", "decimal", "encoding", "sheet", "no_header"):
        if getattr(reading, option) not in (None, False) and option not in _OPTIONS.get(sheet.format, ()):
            flag = option.replace("_", "-")
            raise InputError(f"--{flag} does not apply to {sheet.name}, which is {sheet.format}. Leave it out.")
