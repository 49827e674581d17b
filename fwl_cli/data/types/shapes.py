"""The ways in which a cell can be spelt, and a tally of them over a column."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache

import polars as pl

from fwl_cli.frozen import frozen

CURRENCY = "[$€£¥₹₩₽]"
# Trimmed from a cell: white space, the invisible marks that come with pasted text, and DOS's end of file.
BLANKS = " \t\n\v\f\r\x1a\x85\xa0\u202a\u202c\u202f\u2060\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x2010)))
_SPACES = " '’\u00a0\u2009\u202f"
_LEAD = f"(?:[-+−]?(?:{CURRENCY}[ \u00a0]*)?|{CURRENCY}[ \u00a0]*[-+−])"
_TAIL = f"(?:[ \u00a0\u202f]*(?:{CURRENCY}|%))?"
_EXPONENT = "(?:[eE][-+]?[0-9]+)?"
_FIRST_GROUP = "[1-9][0-9]{0,2}"
_LIST = "[0-9]+,(?:0|[1-9][0-9]*)"
_EXAMPLES = 50
_SHEET_ERRORS = ["#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"]


def _decimals(point: str, group: str) -> str:
    grouped = f"{_FIRST_GROUP}(?:[{group}][0-9]{{2}})*(?:[{group}{_SPACES}][0-9]{{3}})+"  # pairs: the Indian lakh
    millions = f"{_FIRST_GROUP}(?:[{group}][0-9]{{2,3}})+[{group}][0-9]{{3}}"
    return f"{_LEAD}(?:(?:[0-9]*|{grouped})[{point}][0-9]+{_EXPONENT}|{millions}){_TAIL}"


class Shape(Enum):
    """A cell has the first shape that matches it. Python and Polars read these patterns alike."""

    WHOLE = "[-+]?(?:0|[1-9][0-9]{0,14})"
    PADDED = "0[0-9]+"
    LONG = "[-+]?[1-9][0-9]{15,}"  # more digits than a float keeps
    POINT_OR_GROUP = f"{_LEAD}{_FIRST_GROUP}[.][0-9]{{3}}{_TAIL}"
    COMMA_OR_GROUP = f"{_LEAD}{_FIRST_GROUP},[0-9]{{3}}{_TAIL}"
    POINT = _decimals(".", ",") + f"|[-+]?[0-9]+[.]{_EXPONENT}"
    COMMA = _decimals(",", ".")
    UNMARKED = f"{_LEAD}(?:[0-9]+{_EXPONENT}|{_FIRST_GROUP}(?:[{_SPACES}][0-9]{{3}})+){_TAIL}"
    SPECIAL = "[-+]?(?i:inf|infinity|nan)"
    TRUTH = "(?i:true|false)"
    WORD = "(?s:.*)"


NUMBERS = tuple(Shape)[:-3]
_NOT_A_WORD = "|".join(shape.value for shape in Shape if shape is not Shape.WORD)


@cache
def _any_shape() -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{shape.name}>{shape.value})" for shape in Shape))


def shape_of(cell: str) -> Shape:
    return Shape[_shape_name(cell)]


def _shape_name(cell: str) -> str:
    match = _any_shape().fullmatch(cell[:400])
    assert match and match.lastgroup
    return match.lastgroup


@frozen()
class Seen:
    """How many cells have a shape, and the first of them."""

    count: int
    cell: str = ""
    row: int = 0
    part: int = 0


def in_part(seen: Seen | None, part: int) -> Seen | None:
    return seen and replace(seen, part=part)


@dataclass
class Tally:
    shapes: dict[Shape, Seen] = field(default_factory=dict)
    words: set[str] = field(default_factory=set)  # some of them
    units: set[str] = field(default_factory=set)  # currency signs, and %
    bare: Seen | None = None  # the first number without one, other than zero
    unlike_list: bool = False  # some cell, such as 3,05 or -1,5, can only have a decimal comma
    hundreds: int = 0  # whole numbers of three digits
    na: Seen | None = None  # the first NA, which may be Namibia
    error: Seen | None = None  # the first of a spreadsheet's error values
    varied: bool = False  # many of the first cells of declared text are distinct
    too_long: bool = False  # for a 64-bit integer
    distinct: list[pl.Series] = field(default_factory=list)  # a category's fractions, or a labelled column's codes

    @property
    def is_whole(self) -> bool:
        return self.shapes.keys() <= {Shape.WHOLE, Shape.PADDED, Shape.LONG}

    def count(self, *shapes: Shape) -> int:
        return sum(self.shapes[shape].count for shape in shapes if shape in self.shapes)

    def has(self, *shapes: Shape) -> bool:
        return not self.shapes.keys().isdisjoint(shapes)

    def first(self, *shapes: Shape) -> Seen:
        found = (self.shapes[shape] for shape in shapes if shape in self.shapes)
        return min(found, key=lambda seen: (seen.part, seen.row))

    def add(self, other: "Tally", part: int) -> None:
        for shape, seen in other.shapes.items():
            first = self.shapes.get(shape, Seen(0, seen.cell, seen.row, part))
            self.shapes[shape] = Seen(first.count + seen.count, first.cell, first.row, first.part)
        if len(self.words) < 10 * _EXAMPLES:
            self.words |= other.words
        self.na = self.na or in_part(other.na, part)
        self.error = self.error or in_part(other.error, part)
        self.bare = self.bare or in_part(other.bare, part)
        self.units |= other.units
        self.hundreds += other.hundreds
        self.unlike_list |= other.unlike_list
        self.varied |= other.varied
        self.too_long |= other.too_long
        self.distinct += other.distinct


def tally_few(cells: Iterable[tuple[int, str]]) -> Tally:
    """For a sample of (row, cell), where a call into Polars would cost more than the work."""
    tally, by_shape = Tally(), defaultdict[str, list[tuple[int, str]]](list)
    for row, cell in cells:
        by_shape[_shape_name(cell)].append((row, cell))
    for name, found in by_shape.items():
        shape, texts = Shape[name], [cell for _, cell in found]
        tally.shapes[shape] = Seen(len(texts), texts[0], found[0][0])
        if shape is Shape.WORD:
            tally.words.update(texts)
        elif shape is Shape.WHOLE:
            tally.hundreds += sum(len(cell.lstrip("-")) == 3 for cell in texts)
        elif any(cell.endswith("%") for cell in texts):
            tally.units.add("%")
        tally.unlike_list |= shape is Shape.COMMA and not all(re.fullmatch(_LIST, cell) for cell in texts)
    return tally


def repeats(cells: pl.Series) -> bool:
    """Whether it pays to work on the distinct values."""
    return len(cells) > 1000 and cells.head(500).n_unique() < 250


def is_word(cells: pl.Series) -> pl.Series:
    return ~cells.str.contains(f"^(?:{_NOT_A_WORD})$")


def tally_cells(cells: pl.Series) -> Tally:
    """One sweep for each shape present. A sweep may take cells of an earlier shape, which say no more than it."""
    present = cells.drop_nulls().to_frame("cell")
    if repeats(cells):
        counted = present.unique(maintain_order=True).with_columns(count=present["cell"].unique_counts())
    else:
        counted = present.with_columns(count=pl.lit(1, pl.UInt32))
    tally, rest, values = Tally(), counted, counted["cell"]
    while len(rest):
        shape = shape_of(cell := rest.item(0, "cell"))
        swept = is_word(rest["cell"]) if shape is Shape.WORD else rest["cell"].str.contains(f"^(?:{shape.value})$")
        swept = swept | (rest["cell"] == cell)
        taken, rest = rest.filter(swept), rest.filter(~swept)
        tally.add(Tally({shape: Seen(int(taken["count"].sum()), cell, cells.index_of(cell) or 0)}), 0)
        if shape is Shape.WORD:
            tally.words |= set(taken["cell"].head(2000).unique(maintain_order=True).head(_EXAMPLES))
        elif shape is Shape.COMMA:
            tally.unlike_list |= not taken["cell"].str.contains(f"^{_LIST}$").all()
        elif shape is Shape.WHOLE:
            tally.hundreds += int((taken["cell"].str.strip_chars_start("-").str.len_bytes() == 3).sum())
    if tally.has(Shape.WORD) and values.str.starts_with("#").any():
        for row in cells.is_in(_SHEET_ERRORS).arg_true().head(1):
            tally.error = Seen(1, cells[row], row)
    if tally.has(*NUMBERS):
        _tally_units(values.filter(~is_word(values)) if tally.has(Shape.WORD) else values, cells, tally)
    if tally.has(Shape.LONG):
        tally.too_long = values.cast(pl.Int64, strict=False).has_nulls()
    return tally


def _tally_units(numbers: pl.Series, cells: pl.Series, tally: Tally) -> None:
    marked = numbers.str.contains(f"{CURRENCY}|%")
    tally.units = set(numbers.filter(marked).str.extract(f"{CURRENCY}|%", 0).unique())
    bare = numbers.filter(~marked)
    for cell in bare.head(1) if len(bare) and bare[0].strip("0.,") else bare.filter(bare.str.contains("[1-9]")).head(1):
        tally.bare = Seen(1, cell, cells.index_of(cell) or 0)


def to_floats(cells: pl.Series, decimal: str) -> pl.Series:
    if decimal == "." and (plain := cells.cast(pl.Float64, strict=False)).null_count() == cells.null_count():
        return plain
    group = "," if decimal == "." else "."
    bare = cells.str.replace_all(f"[{group}{_SPACES}]|{CURRENCY}", "").str.replace_many([",", "−"], [".", "-"])
    # As an exponent, so that 7% is the very float that 0.07 is.
    floats = bare.str.replace("%", "e-2", literal=True).cast(pl.Float64, strict=False)
    if floats.null_count() > cells.null_count():
        floats = floats.fill_null(bare.str.strip_suffix("%").cast(pl.Float64, strict=False) / 100)
    return floats
