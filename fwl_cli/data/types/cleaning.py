"""Trim text, and blank out the cells that mark a missing value."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from fwl_cli.data.types.shapes import BLANKS, repeats
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen

MARKS = ("NA", "NaN", "nan", "NAN", "null", "NULL", "Null", "n/a", "N/A", "#N/A", "<NA>", ".", r"\N")
_BEYOND_LATIN = "[^\\x00-\u02ff]"  # NFC changes no text without these


@frozen()
class Marks:
    """What stands for a missing value in one column."""

    texts: tuple[str, ...] = MARKS
    own: tuple[str, ...] = ()  # those that were given for this column alone
    settles_na: bool = False  # the user has said whether NA is one


def column_marks(na: Sequence[str] | None, header: Sequence[str]) -> list[Marks]:
    """Each column's marks, from the items of --na: MARK, COL=MARK and COL=."""
    general, own = list[str](), dict[int, list[str]]()
    for item in na or ():
        if "=" not in item or not item.partition("=")[0].strip():
            general.append(item.strip())
        else:
            position, mark = _column_and_mark(item, header)
            own.setdefault(position, []).append(mark)
    usual = Marks(tuple(general), settles_na=True) if general else Marks()
    found = [usual] * len(header)
    for position, marks in own.items():
        kept, added = () if "" in marks else usual.texts, tuple(filter(None, marks))
        found[position] = Marks(kept + added, added, usual.settles_na or bool({"", "NA"} & set(marks)))
    return found


def _column_and_mark(item: str, header: Sequence[str]) -> tuple[int, str]:
    for names, fold in ((header, str.strip), ([name.casefold() for name in header], str.casefold)):
        for cut in re.finditer("=", item):
            if (name := fold(item[: cut.start()].strip())) in names:
                return names.index(name), item[cut.end() :].strip()
    raise InputError(
        f"--na {item}: the file has no column '{item.partition('=')[0]}'. "
        "Write COL=MARK with a name that `fwl columns` lists."
    )


def cleaned(cells: pl.Series, marks: Sequence[str]) -> pl.Series:
    """Trimmed, with null for the marks, and in Unicode's NFC. No cell's result rests on another."""
    # One scan of all the bytes costs a thirtieth of hashing the cells, and clears plain ASCII without spaces.
    joined = cells.str.join("!")
    if np.frombuffer(joined.cast(pl.Binary).item(), np.int8).min(initial=127) <= ord(" "):
        values = cells.unique() if (are_few := repeats(cells)) else cells
        if values.str.contains(f"^[{BLANKS}]|[{BLANKS}]$").any():
            cells = cells.str.strip_chars(BLANKS)
        if values.str.contains(_BEYOND_LATIN).any() and not (are_few and values.str.normalize("NFC").equals(values)):
            cells = cells.str.normalize("NFC")
    if (cells.str.len_bytes() > max((len(mark.encode()) for mark in marks), default=0)).all():
        return cells
    marked = cells.is_in(["", *marks])
    return cells.set(marked, None) if marked.any() else cells


def without_numbers(cells: pl.Series, marks: Sequence[str], decimal: str) -> pl.Series:
    """A mark such as -99 stands for the number, however it is spelt or stored."""
    if marks == MARKS or not cells.dtype.is_numeric():
        return cells
    for mark in set(marks) - set(MARKS):
        if cells.dtype.is_float():
            text = mark.translate(str.maketrans(decimal + ".", "." + decimal))
        else:
            text = re.sub(r"\.0*$", "", mark)
        if not (value := pl.Series([text]).cast(cells.dtype, strict=False)).has_nulls():
            cells = cells.set(cells == value, None)
    return cells
