"""The one rule that types a column of text, from the tally of its cells."""

import re
from collections.abc import Callable, Iterable
from dataclasses import field, replace
from functools import cached_property
from shlex import quote

import polars as pl

from fwl_cli.data.types.shapes import CURRENCY, NUMBERS, Seen, Shape, Tally, to_floats
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen

_FRACTIONS = (Shape.POINT, Shape.COMMA, Shape.POINT_OR_GROUP, Shape.COMMA_OR_GROUP, Shape.UNMARKED)
_DIGITS = r"[-+−]?\d[\d.,' ]*"
# A number in a dress that could be read in two ways: 12‰, (12), 12-, <0.5, 1.5 kg, USD 1.50.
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
_PROOFS = {".": Shape.POINT, ",": Shape.COMMA}
_CODE = "[A-Z]{2,5}"
_BESIDE_CODES = "(?i:others?|unknown|global|world|row|rest of .*)|[A-Z]{2}[0-9_]+"  # EU27 too
_ANSWERS = {"YES", "MALE", "HIGH", "LOW"}  # capitals, but words: beside them NA is no code


@frozen()
class Use:
    """All about a model that bears on how one of its columns is typed."""

    name: str
    category: bool = False
    outcome: bool = False  # it must hold numbers
    numeric: bool = False  # the user says that it does
    period: bool = False  # it may hold dates instead
    # SQL may remove or clean the cells that are refused. This only defers the refusal, so models may differ on it.
    excusable: bool = field(default=False, compare=False)
    declared: bool = False  # the format says that it is text


@frozen()
class Typed:
    dtype: pl.DataType
    decimal: str = "."
    refused: bool = False


TEXT = Typed(pl.String())
REFUSED = Typed(pl.String(), refused=True)
"""Text for now, to be judged again on what SQL leaves of it."""


@frozen()
class TypeRule:
    decimal: str | None  # as the user gave it
    separator: str | None
    look_around: Callable[[], frozenset[str]]  # the decimal marks in the file's first rows, in use or not
    proven: frozenset[str] = frozenset()  # by the columns in use

    def knowing(self, columns: Iterable[tuple[Use, Tally]]) -> "TypeRule":
        numbers = (tally for use, tally in columns if not (use.category or use.declared or tally.has(Shape.WORD)))
        return replace(self, proven=proven_marks(numbers))

    @property
    def likely_decimal(self) -> str:
        return self.decimal or ("," if self.proven == {","} else ".")

    @cached_property
    def _in_file(self) -> frozenset[str]:
        return self.proven | self.look_around()

    def _has_points(self) -> bool:
        """Among semicolons, a point in a column that is not used is more likely part of a code."""
        return "." in (self.proven if self.separator == ";" else self._in_file)

    def _is_usual(self, mark: str) -> bool:
        """Semicolons mostly come with decimal commas, so there a point needs a proof. Tabs come with either."""
        if self.proven:
            return self.proven == {mark}
        return mark == "." and self.separator != ";" and (self.separator in (None, ",") or "," not in self._in_file)

    def judge(self, use: Use, tally: Tally, place: Callable[[Seen], str], settles_na: bool = False) -> Typed:
        """Raises InputError where the column is damaged or ambiguous."""

        def shown(seen: Seen) -> str:
            return f"{seen.cell[:60]!r} at {place(seen)}"

        if use.declared or tally.has(Shape.WORD) or (tally.has(Shape.TRUTH) and tally.has(*NUMBERS)):
            if not (use.declared or use.category):
                _refuse_stray_words(use, tally, shown)
            if tally.error and not (use.declared or use.category):
                raise InputError(
                    f"Column {use.name} has the spreadsheet error {shown(tally.error)}. "
                    f"Mend it, or use {na_option(use.name, tally.error.cell)} if it marks a missing value."
                )
            codes = (word for word in tally.words - {"NA"} if re.fullmatch(_CODE, word))
            if tally.na and not settles_na and could_be_codes(tally) and any(codes):
                raise InputError(
                    f"Column {use.name} has {shown(tally.na)} among codes in capitals. "
                    f"Say {na_option(use.name, '')} if it is a code, or {na_option(use.name, 'NA')} if it is missing."
                )
            return TEXT
        if tally.has(Shape.TRUTH):
            return Typed(pl.Boolean())
        return self._category(use, tally, shown) if use.category else self._number(use, tally, shown)

    def _number(self, use: Use, tally: Tally, shown: Callable[[Seen], str]) -> Typed:
        if tally.has(Shape.PADDED, Shape.LONG) and not tally.has(*_FRACTIONS) and not use.outcome:
            return TEXT
        if len(tally.units) > 1:
            raise InputError(f"Column {use.name} mixes {' and '.join(sorted(tally.units))}. Use one unit.")
        if "%" in tally.units and tally.bare:
            raise InputError(
                f"Column {use.name} holds percentages, but has {shown(tally.bare)}, which may be one or a fraction. "
                f"""Mend it, or drop the signs with --derive "v = cast(replace({use.name}, '%', '') as double)"."""
            )
        return Typed(pl.Float64(), self._decimal(use, tally, shown))

    def _category(self, use: Use, tally: Tally, shown: Callable[[Seen], str]) -> Typed:
        """Numbers, unless that would merge two levels."""
        if tally.has(Shape.PADDED) or tally.too_long or "%" in tally.units:
            return TEXT
        if not tally.has(*_FRACTIONS, Shape.SPECIAL):
            return Typed(pl.Int64())
        try:
            typed = self._number(use, tally, shown)
        except InputError:
            return TEXT
        if tally.distinct:
            spellings = pl.concat(tally.distinct).unique()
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
        if "," in proofs and not (use.numeric or tally.unlike_list) and self._has_points():
            name = quote(use.name)
            raise InputError(
                f"Column {use.name} has {shown(proofs[','])}, while other columns have decimal points. Say --numeric "
                f"{name} if that is a decimal comma"
                + ("." if use.outcome else f", or --categorical {name} if it is a list.")
            )
        if proofs:
            return next(iter(proofs))
        for mark, shape in ((".", Shape.POINT_OR_GROUP), (",", Shape.COMMA_OR_GROUP)):
            if tally.has(shape) and (not self._is_usual(mark) or looks_grouped(tally)):
                raise InputError(
                    f"Column {use.name} has {shown(tally.first(shape))}, where '{mark}' could mark decimals or "
                    "thousands. Name the decimal mark: --decimal . or --decimal ,"
                )
        return (
            "," if tally.has(Shape.COMMA_OR_GROUP) else "." if tally.has(Shape.POINT_OR_GROUP) else self.likely_decimal
        )


def proven_marks(tallies: Iterable[Tally]) -> frozenset[str]:
    return frozenset(mark for tally in tallies for mark, shape in _PROOFS.items() if tally.has(shape))


def is_measurement(tally: Tally) -> bool:
    """Mostly fractions, and many distinct: no category, even where the format stores it as text."""
    return tally.varied and 2 * tally.count(*_FRACTIONS) > tally.count(*Shape)


def looks_grouped(tally: Tally) -> bool:
    """987 beside 1.204, and never 1.2 or 0.987: no program writes fractions so."""
    return (
        tally.count(Shape.POINT_OR_GROUP, Shape.COMMA_OR_GROUP) >= 10
        and tally.has(Shape.WHOLE)
        and tally.hundreds > 0
        and not tally.has(*_PROOFS.values())
    )


def could_be_codes(tally: Tally) -> bool:
    return all(re.fullmatch(f"{_CODE}|{_BESIDE_CODES}", word) and word not in _ANSWERS for word in tally.words)


def na_option(name: str, *marks: str) -> str:
    return "--na " + " ".join(quote(f"{name}={mark}") for mark in marks)


def _refuse_stray_words(use: Use, tally: Tally, shown: Callable[[Seen], str]) -> None:
    numbers, truths = tally.count(*NUMBERS), tally.count(Shape.TRUTH)
    odd = tally.first(Shape.WORD if tally.has(Shape.WORD) else Shape.TRUTH)
    category = "" if use.outcome else f", or --categorical {quote(use.name)} to read the column as a category"
    if odd.cell.lstrip("\ufeff") == use.name and numbers:
        raise InputError(f"The header is repeated: column {use.name} has {shown(odd)}. Remove that line.")
    # Many copies of a word or two are more likely a mark for missing than the levels of a category.
    # "100%" is as often a level as a number.
    few_words = len(tally.words) <= (3 if tally.has(*_FRACTIONS) else 1) and "%" not in tally.units
    if numbers + truths >= tally.count(Shape.WORD) or (numbers and few_words):
        raise InputError(
            f"Column {use.name} holds numbers, but has {shown(odd)}. "
            f"Mend it, or use {na_option(use.name, odd.cell[:60])} if it marks a missing value{category}."
        )
    pattern = f"{_DRESSED}|{_WRAPPED}"
    if len(tally.words) > _MOST_DOSES:
        endings = {re.sub(rf"^{_DIGITS}", "", word) for word in tally.words}  # 20y and 57y, but not 10A and 10B
        pattern += f"|{_WITH_UNIT}" + (rf"|{_DIGITS}\D+" if len(endings) == 1 else "")
    if 2 * sum(bool(re.fullmatch(pattern, word[:60])) for word in tally.words) > len(tally.words):
        raise InputError(f"Column {use.name} has {shown(odd)}, which is no plain number. Use plain numbers{category}.")
    if use.outcome:
        raise InputError(
            f"Column {use.name} must hold numbers{' or dates' * use.period}, but has {shown(odd)}. Make a number of it "
            f"""with --derive, as in "dummy = {use.name} = 'yes'", or "days = {use.name} - date '2020-01-01'"."""
        )
