"""Convert one column of a part to its type, and gather the evidence on that type."""

from collections.abc import Callable, Collection
from dataclasses import field, replace
from typing import Self

import polars as pl

from fwl_cli.data.types.cleaning import Marks, cleaned, without_numbers
from fwl_cli.data.types.dates import as_days
from fwl_cli.data.types.labels import Labels, as_levels, codes_named, levels_type, with_unlabelled
from fwl_cli.data.types.rule import REFUSED, TEXT, Typed, TypeRule, Use, could_be_codes, is_measurement
from fwl_cli.data.types.shapes import BLANKS, NUMBERS, Seen, Shape, Tally, tally_cells, tally_few, to_floats
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen

_LONG = 10**15  # the least number of Shape.LONG
_TRUTHS = (("true", "false"), ("True", "False"), ("TRUE", "FALSE"))


@frozen()
class Column:
    position: int
    use: Use
    typed: Typed
    marks: Marks = field(default_factory=Marks)
    sample: Tally | None = None  # None where the format gives the type
    plain: Shape | None = None  # of a sample that Polars can parse as floats
    labels: Labels | None = None
    keeps_na: bool = False  # refused for an NA that may be a code, which SQL must then see

    @property
    def surely_text(self) -> bool:
        """No later cell can change its type, or make NA a code."""
        if self.sample is None or not (self.use.category or self.use.declared):
            return False
        return self.sample.has(Shape.PADDED) or not could_be_codes(self.sample)

    @property
    def is_text(self) -> bool:
        return self.typed == TEXT and self.sample is not None and self.labels is None

    def tidy(self, cells: pl.Series) -> pl.Series:
        return cleaned(cells, [mark for mark in self.marks.texts if mark != "NA" or not self.keeps_na])

    def convert(self, cells: pl.Series, raw: bool = False) -> tuple[pl.Series, Tally | None]:
        """With `raw`, text is not tidied unless its type rests on that."""
        cells, tally = cells.alias(""), None  # Series methods read a name such as ^a$ as a pattern.
        if raw and self.surely_text:
            return cells.cast(pl.String), None
        if raw and self.use.declared and (word := self._opening_word(self.tidy(cells.head(20).cast(pl.String)))):
            return cells.cast(pl.String), word
        if self.labels is not None:
            return self._from_codes(cells, self.labels)
        if self.sample is not None and cells.dtype == pl.Float64 and self.plain:
            tally = _tally_floats(cells, self.plain)
        elif self.sample is not None:
            cells, tally = self._from_text(cells.cast(pl.String))
        elif cells.dtype == pl.Duration:
            cells = pl.select(as_days(pl.lit(cells))).to_series().alias("")
        return without_numbers(cells, self.marks.texts, self.typed.decimal), tally

    def settled(self, tally: Tally, rule: TypeRule, place: Callable[[Seen], str]) -> Self:
        """This column if the tally of all its cells bears out its type, or else a better one."""
        if self.labels is not None:
            return self._settled_labels(self.labels, set().union(*tally.distinct))
        if self.sample is None or self.surely_text:
            return self
        if self.use.declared and not self.use.category and is_measurement(tally):
            return replace(self, use=replace(self.use, declared=False), typed=Typed(pl.Float64()))
        if self.plain and _may_hide_thousands(tally):
            return replace(self, plain=None)
        try:
            typed = rule.judge(self.use, tally, place, self.marks.settles_na)
        except InputError:
            # Floats do not show how their cells were spelt, which may settle it.
            if self.plain and not tally.has(Shape.WORD):
                return replace(self, plain=None)
            if not self.use.excusable:
                raise
            if self.typed == REFUSED and self.keeps_na == bool(tally.na):
                return self
            return replace(self, typed=REFUSED, plain=None, keeps_na=bool(tally.na))
        if typed == self.typed or (replace(typed, decimal=self.typed.decimal) == self.typed and tally.is_whole):
            return self
        return replace(self, typed=typed, plain=None, keeps_na=False)

    def _settled_labels(self, labels: Labels, occurring: set[object]) -> Self:
        if self.typed.dtype != pl.Enum or occurring <= labels.keys():
            return self
        if self.use.category:
            labels = with_unlabelled(labels, occurring)
            return replace(self, typed=Typed(levels_type(labels)), labels=labels)
        return replace(self, typed=Typed(pl.Float64()))

    def _from_codes(self, cells: pl.Series, labels: Labels) -> tuple[pl.Series, Tally | None]:
        if cells.dtype.is_numeric():
            codes = without_numbers(cells, self.marks.texts, ".")
        else:
            # A labelled code is no mark, but the level of an ordered categorical is a cell like any other.
            marks = [mark for mark in self.marks.texts if labels.get(mark, mark) == mark or mark in self.marks.own]
            codes = cleaned(cells.cast(pl.String), marks)
        if named := [code for mark in self.marks.own for code in codes_named(labels, mark)]:
            codes = codes.set((codes.cast(pl.Float64) if codes.dtype.is_numeric() else codes).is_in(named), None)
        if self.typed.dtype != pl.Enum:
            return codes.cast(self.typed.dtype), None
        if codes.dtype.is_numeric():
            codes = codes.cast(pl.Float64).fill_nan(None)
        return as_levels(codes, labels), Tally(distinct=[codes.drop_nulls().unique()])

    def _from_text(self, raw: pl.Series) -> tuple[pl.Series, Tally | None]:
        dtype = self.typed.dtype
        if dtype.is_numeric() and (wholes := _plain_wholes(raw)) is not None:
            return wholes.cast(dtype), _tally_wholes(wholes, raw)
        if dtype == pl.Boolean and (converted := _plain_truths(raw, self.marks.texts)):
            return converted
        cells = self.tidy(raw)
        if self.surely_text:
            return cells, None
        tally = self._tally_declared(cells) if self.use.declared else tally_cells(cells)
        if dtype == pl.String and (cells.has_nulls() or self.keeps_na) and could_be_codes(tally):
            row = raw.str.strip_chars(BLANKS).index_of("NA")
            tally.na = None if row is None else Seen(1, "NA", row)
        if self.use.category and not self.use.declared and tally.has(*NUMBERS[3:]):
            tally.distinct = [cells.drop_nulls().unique()]
        if dtype == pl.Boolean:
            return cells.str.to_lowercase() == "true", tally
        return to_floats(cells, self.typed.decimal) if dtype == pl.Float64 else cells.cast(dtype, strict=False), tally

    def _tally_declared(self, cells: pl.Series) -> Tally:
        """Declared text is judged only on whether NA is a code and whether it is a measurement: a few cells tell."""
        judged = cells.drop_nulls().head(2000)
        if first := self._opening_word(judged):
            return first
        tally = tally_cells(judged)
        tally.varied = judged.n_unique() > max(12, len(judged) // 4)
        return tally

    def _opening_word(self, cells: pl.Series) -> Tally | None:
        """Of a declared category, one word that is no code is all the evidence that is needed."""
        if not self.use.category:
            return None
        first = tally_few(enumerate(cells.drop_nulls().head(1)))
        return None if could_be_codes(first) else first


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


def _tally_wholes(wholes: pl.Series, cells: pl.Series) -> Tally:
    sizes = wholes.clip(-_LONG, _LONG).abs()
    tally, is_long = Tally(hundreds=int(sizes.is_between(100, 999).sum())), sizes == _LONG
    for shape, chosen in ((Shape.WHOLE, ~is_long), (Shape.LONG, is_long)):
        if count := int(chosen.sum()):
            tally.shapes[shape] = Seen(count, cells[first := chosen.arg_max() or 0], first)
    if (row := (sizes > 0).arg_max()) is not None and wholes[row]:
        tally.bare = Seen(1, str(wholes[row]), row)
    return tally


def _tally_floats(cells: pl.Series, shape: Shape) -> Tally:
    count = len(cells) - cells.null_count()
    tally = Tally({shape: Seen(count)}, bare=Seen(count) if count else None)
    if shape in (Shape.POINT_OR_GROUP, Shape.COMMA_OR_GROUP):
        large = cells.filter(cells.abs() >= 100)
        tally.hundreds = int((large == large.floor()).sum())
    return tally


def _may_hide_thousands(tally: Tally) -> bool:
    """A float does not tell 987 from 987.000, but of numbers with three decimals only one in 1,000 is whole."""
    cells = tally.count(*NUMBERS)
    return tally.hundreds > (0 if cells < 100_000 else cells / 500) and not tally.has(Shape.POINT, Shape.COMMA)


def _plain_truths(cells: pl.Series, marks: Collection[str]) -> tuple[pl.Series, Tally] | None:
    """The usual column of true and false, which spells each in one way."""
    first = cells[0] if len(cells) else None
    for words in _TRUTHS:
        if first in words and not any(word in marks for word in words):
            truths, count = cells == words[0], len(cells) - cells.null_count()
            if (truths | (cells == words[1])).sum() == count:
                return truths, Tally({Shape.TRUTH: Seen(count, first)})
    return None


def _plain_wholes(cells: pl.Series) -> pl.Series | None:
    """The usual column of integers, which needs no trimming and no pattern."""
    if cells.head(20).cast(pl.Int64, strict=False).null_count() > cells.head(20).null_count():
        return None
    wholes = cells.cast(pl.Int64, strict=False)
    if wholes.null_count() > cells.null_count():
        return None
    return None if cells.filter(cells < "1").str.contains("^[-+]?0.").any() else wholes
