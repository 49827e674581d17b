"""Convert one column of a part to its type, and gather the evidence on that type."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from fwl_cli.data.types.rule import TEXT, Typed, Use, could_be_codes
from fwl_cli.data.types.shapes import BLANKS, NUMBERS, Seen, Shape, Tally, tally_cells, to_floats
from fwl_cli.errors import InputError

MARKS = ("NA", "NaN", "nan", "NAN", "null", "NULL", "Null", "n/a", "N/A", "#N/A", "<NA>", ".", r"\N")


@dataclass(frozen=True)
class Column:
    position: int
    use: Use
    typed: Typed
    sample: Tally | None = None  # None where the format gives the type
    plain: Shape | None = None  # of a sample that Polars can parse as floats
    labels: Mapping[float, str] | None = None

    @property
    def surely_text(self) -> bool:
        """No later cell can change its type, or make NA a code."""
        if self.sample is None or not (self.use.category or self.use.declared):
            return False
        return self.sample.has(Shape.PADDED) or not could_be_codes(self.sample)

    def convert(self, cells: pl.Series, marks: tuple[str, ...]) -> tuple[pl.Series, Tally | None]:
        cells, tally = cells.alias(""), None  # Series methods read a name such as ^a$ as a pattern.
        if self.labels is not None:
            codes = _without_numbers(cells, marks, self.typed.decimal).cast(pl.Float64).fill_nan(None)
            unlabelled = codes.cast(pl.String).str.strip_suffix(".0")
            return _cleaned(codes.replace_strict(self.labels, default=unlabelled, return_dtype=pl.String), marks), None
        if self.sample is not None and cells.dtype == pl.Float64 and self.plain:
            tally = Tally({self.plain: Seen(len(cells) - cells.null_count())})
        elif self.sample is not None:
            cells, tally = self._from_text(cells.cast(pl.String), marks)
        return _without_numbers(cells, marks, self.typed.decimal), tally

    def _from_text(self, raw: pl.Series, marks: tuple[str, ...]) -> tuple[pl.Series, Tally | None]:
        dtype = self.typed.dtype
        if dtype.is_numeric() and (wholes := _plain_wholes(raw)) is not None:
            count = len(raw) - raw.null_count()
            return wholes.cast(dtype), Tally({Shape.WHOLE: Seen(count)} if count else {})
        cells = _cleaned(raw, marks)
        if self.surely_text:
            return cells, None
        # Declared text is judged only on whether NA is a code and whether it is a measurement: a few cells tell.
        judged = cells.drop_nulls().head(2000) if self.use.declared else cells
        tally = tally_cells(judged)
        tally.varied = self.use.declared and judged.n_unique() > max(12, len(judged) // 4)
        if self.typed == TEXT and cells.has_nulls() and could_be_codes(tally):
            row = raw.str.strip_chars(BLANKS).index_of("NA")
            tally.na = None if row is None else Seen(1, "NA", row)
        if self.use.category and tally.has(*NUMBERS[3:]):
            tally.spellings = [cells.drop_nulls().unique()]
        if dtype == pl.Boolean:
            return cells.str.to_lowercase() == "true", tally
        return to_floats(cells, self.typed.decimal) if dtype == pl.Float64 else cells.cast(dtype, strict=False), tally


def stored_type(dtype: pl.DataType, use: Use) -> pl.DataType | None:
    """The type that a stored one gives, or None where the cells must be read as text to tell."""
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return None
    if dtype in (pl.Decimal, pl.Int128, pl.UInt128):
        return None if use.category else pl.Float64()
    if dtype in (pl.Null, pl.Float16):
        return pl.Float32()
    if dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean:
        return dtype
    raise InputError(f"Column {use.name} holds {dtype.base_type()} values, which are neither numbers nor categories.")


def _plain_wholes(cells: pl.Series) -> pl.Series | None:
    """The usual column of integers, which needs no trimming and no pattern."""
    if cells.head(20).cast(pl.Int64, strict=False).null_count() > cells.head(20).null_count():
        return None
    wholes = cells.cast(pl.Int64, strict=False)
    if wholes.null_count() > cells.null_count() or not wholes.is_between(1 - 10**15, 10**15 - 1).all():
        return None
    return None if (cells.str.starts_with("0") & (cells != "0")).any() else wholes


def _cleaned(cells: pl.Series, marks: tuple[str, ...]) -> pl.Series:
    """Trimmed, with null for the marks, and one spelling for each accented letter."""
    # Where values repeat, the distinct ones show quickly that there is nothing to do.
    values = cells.unique() if cells.head(500).n_unique() < 250 else cells
    if values.str.contains(f"^[{BLANKS}]|[{BLANKS}]$").any():
        cells, values = cells.str.strip_chars(BLANKS), values.str.strip_chars(BLANKS)
    if values.str.contains("[\u0300-\u036f\u1100-\u11ff\u3099\u309a]").any():
        cells = cells.str.normalize("NFC")
    if values.is_in(["", *marks]).any():
        cells = cells.set(cells.is_in(["", *marks]), None)
    return cells


def _without_numbers(cells: pl.Series, marks: tuple[str, ...], decimal: str) -> pl.Series:
    """A mark such as -99 stands for the number, however it is spelt or stored."""
    if marks is MARKS or not cells.dtype.is_numeric():
        return cells
    for mark in marks:
        if cells.dtype.is_float():
            value = pl.Series([mark.translate(str.maketrans(decimal + ".", "." + decimal))]).cast(
                cells.dtype, strict=False
            )
        else:
            value = pl.Series([re.sub(r"\.0*$", "", mark)]).cast(cells.dtype, strict=False)
        if not value.has_nulls():
            cells = cells.set(cells == value, None)
    return cells
