"""The one rule that types a column of text, from the tally of its cells."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from fwl_cli.data.types.shapes import CURRENCY, NUMBERS, Seen, Shape, Tally, to_floats
from fwl_cli.errors import InputError

_FRACTIONS = (Shape.POINT, Shape.COMMA, Shape.POINT_OR_GROUP, Shape.COMMA_OR_GROUP, Shape.UNMARKED)
_DIGITS = r"[-+−]?\d[\d.,' ]*"
# A number in a dress that could be read in two ways: 12%, (12), 12-, <0.5, 1.5 kg, USD 1.50.
_DRESSED = (
    rf"{_DIGITS}\s?[%‰-]|\({CURRENCY}?{_DIGITS}\)|(?:[<>~'=]|[A-Z]{{3}} |[A-Z]*{CURRENCY} ?)?\"?"
    r"[-+−]?(?:\d+[., ])?\d+[.,]\d{1,2}\"?\s?[^\d\s]{1,5}|"
    r"(?:[<>~']|=\"|[A-Z]{3} |[A-Z]+\$ ?)?[-+−]?\d+[.,]\d+\"?\s?[^\d\s]{0,5}"
)
_MONEY = rf"(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|[SND][EOK]K|PLN|Rs\.?|kr\.?|Fr\.|[A-Z]{{1,2}}\$)\s*{_DIGITS}"
# As a program prints it: ="20", '20, b'20', np.int64(20), 1.5D+03.
_WRAPPED = rf"""(?:[=b]?["']|(?:[a-z]+\.\w+|Decimal)\('?){_DIGITS}["']?\)?|{_DIGITS}[dD][-+]\d+|{_MONEY}"""
_WITH_UNIT = rf"{_DIGITS} [^\d\s]{{1,6}}|\d+(?:k?g|[ckm]?m)?|[-+−]?\d+[.,]\d+ \D+"
_MOST_DOSES = 12  # "10 mg" and "20 mg" are levels; dozens of them are a measurement.


@dataclass(frozen=True)
class Use:
    name: str
    category: bool
    outcome: bool
    declared: bool  # the format says that it is text


@dataclass(frozen=True)
class Typed:
    dtype: pl.DataType
    decimal: str = "."


TEXT = Typed(pl.String())


@dataclass(frozen=True)
class Rule:
    decimal: str | None  # as the user gave it
    usual_decimal: str | None  # as the file's columns have it
    marks_given: bool

    def judge(self, use: Use, tally: Tally, place: Callable[[Seen], str]) -> Typed:
        """Raises InputError where the column is damaged or ambiguous."""

        def shown(seen: Seen) -> str:
            return f"{seen.cell[:60]!r} at {place(seen)}"

        if use.declared or tally.has(Shape.WORD) or (tally.has(Shape.TRUTH) and tally.has(*NUMBERS)):
            if not (use.declared or use.category):
                _refuse_stray_words(use, tally, shown)
            if tally.error and not (use.declared or use.category):
                raise InputError(
                    f"Column {use.name} has the spreadsheet error {shown(tally.error)}. "
                    "Mend it, or use --na if it marks a missing value."
                )
            if tally.na and not self.marks_given and could_be_codes(tally) and tally.words:
                raise InputError(
                    f"Column {use.name} has {shown(tally.na)} among two-letter codes. "
                    "Say --na '' if it is a code, or --na NA if it is missing."
                )
            return TEXT
        if tally.has(Shape.TRUTH):
            return Typed(pl.Boolean())
        return self._category(use, tally, shown) if use.category else self._number(use, tally, shown)

    def _number(self, use: Use, tally: Tally, shown: Callable[[Seen], str]) -> Typed:
        if tally.has(Shape.PADDED, Shape.LONG) and not tally.has(*_FRACTIONS) and not use.outcome:
            return TEXT
        if len(tally.currencies) > 1:
            raise InputError(f"Column {use.name} mixes {' and '.join(sorted(tally.currencies))}. Use one currency.")
        return Typed(pl.Float64(), self._decimal(use, tally, shown))

    def _category(self, use: Use, tally: Tally, shown: Callable[[Seen], str]) -> Typed:
        """Numbers, unless that would merge two levels."""
        if tally.has(Shape.PADDED) or tally.too_long:
            return TEXT
        if not tally.has(*_FRACTIONS, Shape.SPECIAL):
            return Typed(pl.Int64())
        try:
            typed = self._number(use, tally, shown)
        except InputError:
            return TEXT
        if tally.spellings:
            spellings = pl.concat(tally.spellings).unique()
            spellings = spellings.filter(~spellings.str.contains(f"^[-+]?[0-9]{{1,15}}(?:[{typed.decimal}]0*)?$"))
            if to_floats(spellings, typed.decimal).drop_nans().is_duplicated().any():
                return TEXT
        return TEXT if tally.has(Shape.LONG) else typed

    def _decimal(self, use: Use, tally: Tally, shown: Callable[[Seen], str]) -> str:
        proofs = {mark: tally.first(shape) for mark, shape in _PROOFS.items() if tally.has(shape)}
        if self.decimal:
            for mark in proofs.keys() - {self.decimal}:
                raise InputError(f"Column {use.name} has {shown(proofs[mark])}, against --decimal '{self.decimal}'.")
            return self.decimal
        if len(proofs) > 1:
            raise InputError(
                f"Column {use.name} has both {shown(proofs['.'])} and {shown(proofs[','])}. "
                "Mend the one that is wrong: a column has one --decimal mark."
            )
        if proofs:
            return next(iter(proofs))
        for mark, shape in ((".", Shape.POINT_OR_GROUP), (",", Shape.COMMA_OR_GROUP)):
            if tally.has(shape) and (mark != self.usual_decimal or looks_grouped(tally)):
                raise InputError(
                    f"Column {use.name} has {shown(tally.first(shape))}, where '{mark}' could mark decimals or "
                    "thousands. Name the decimal mark: --decimal . or --decimal ,"
                )
        return self.usual_decimal or "."


_PROOFS = {".": Shape.POINT, ",": Shape.COMMA}


def usual_decimal(tallies: list[Tally], separator: str | None) -> str | None:
    """Semicolons mostly come with decimal commas, so there a point needs a column that proves it."""
    proven = [mark for mark, shape in _PROOFS.items() if any(tally.has(shape) for tally in tallies)]
    if not proven:
        return None if separator == ";" else "."
    return proven[0] if len(proven) == 1 else None


def is_open(tallies: list[Tally]) -> bool:
    """Whether some cell such as 1.234 needs a decimal mark that none of these columns proves."""
    return any(one.has(Shape.POINT_OR_GROUP) for one in tallies) and not any(
        one.has(*_PROOFS.values()) for one in tallies
    )


def is_measurement(tally: Tally) -> bool:
    """Mostly fractions, and many distinct: no category, even where the format stores it as text."""
    return tally.varied and 2 * tally.count(*_FRACTIONS) > tally.count(*Shape)


def looks_grouped(tally: Tally) -> bool:
    """987 beside 1.204, and never 1.2 or 0.987: no program writes fractions so."""
    return (
        tally.count(Shape.POINT_OR_GROUP, Shape.COMMA_OR_GROUP) >= 10
        and tally.has(Shape.WHOLE)
        and not tally.has(*_PROOFS.values())
        and len(tally.first(Shape.WHOLE).cell.lstrip("-")) == 3
    )


def could_be_codes(tally: Tally) -> bool:
    return all(re.fullmatch("[A-Z]{2}", word) for word in tally.words)


def _refuse_stray_words(use: Use, tally: Tally, shown: Callable[[Seen], str]) -> None:
    numbers, truths = tally.count(*NUMBERS), tally.count(Shape.TRUTH)
    odd = tally.first(Shape.WORD if tally.has(Shape.WORD) else Shape.TRUTH)
    category = "" if use.outcome else f", or --categorical {use.name} to read the column as a category"
    if odd.cell.lstrip("\ufeff") == use.name and numbers:
        raise InputError(f"The header is repeated: column {use.name} has {shown(odd)}. Remove that line.")
    # Many copies of a word or two are more likely a mark for missing than the levels of a category.
    few_words = len(tally.words) <= (3 if tally.has(*_FRACTIONS) else 1)
    if numbers + truths >= tally.count(Shape.WORD) or (numbers and few_words):
        raise InputError(
            f"Column {use.name} holds numbers, but has {shown(odd)}. "
            f"Mend it, or use --na if it marks a missing value{category}."
        )
    pattern = f"{_DRESSED}|{_WRAPPED}"
    if len(tally.words) > _MOST_DOSES:
        endings = {re.sub(rf"^{_DIGITS}", "", word) for word in tally.words}  # 20y and 57y, but not 10A and 10B
        pattern += f"|{_WITH_UNIT}" + (rf"|{_DIGITS}\D+" if len(endings) == 1 else "")
    if 2 * sum(bool(re.fullmatch(pattern, word[:60])) for word in tally.words) > len(tally.words):
        raise InputError(f"Column {use.name} has {shown(odd)}, which is no plain number. Use plain numbers{category}.")
    if use.outcome:
        raise InputError(f"Column {use.name} must hold numbers, but has {shown(odd)}.")
