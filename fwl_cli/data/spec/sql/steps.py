"""What an expression needs beside Polars: text read as numbers or dates, and checks on the cells that it meets.

A step runs on each part. What it saw there is judged with the other parts', and may improve the `Readings`.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from fwl_cli.data.types.cleaning import MARKS, cleaned
from fwl_cli.data.types.dates import CENTURY_START, looks_like_date, read_dates
from fwl_cli.data.types.reader import Reader
from fwl_cli.data.types.rule import Typed, Use, na_option
from fwl_cli.data.types.shapes import NUMBERS, Seen, Shape, Tally, in_part, is_word, repeats, tally_cells, to_floats
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.result import Caution

Kind = Literal["date", "number", "text"]
ORDERS = ("dmy", "mdy")


@dataclass
class Readings:
    """What is known of each text that SQL reads, by its key. Where nothing is, the compiler guesses."""

    kinds: dict[str, Kind] = field(default_factory=dict)
    numbers: dict[str, Typed] = field(default_factory=dict)
    columns: dict[str, Typed] = field(default_factory=dict)  # by name: those typed on the rows that pass
    orders: dict[str, str] = field(default_factory=dict)
    timed: set[str] = field(default_factory=set)  # timestamps rather than dates


@frozen()
class Verdicts:
    """Where the steps put what they conclude from all the parts."""

    stored: Reader
    parts: Sequence[Any]
    readings: Readings
    cautions: list[Caution]
    reread: Callable[[Any], pl.DataFrame]

    def place(self, seen: Seen) -> str:
        return str(self.parts[seen.part].locate(seen.row))

    def shown(self, seen: Seen) -> str:
        return f"{seen.cell[:60]!r} at {self.place(seen)}"


@frozen()
class StepInput:
    """The cells that a step works on."""

    expression: pl.Expr
    key: str  # the same for the same cells
    columns: tuple[str, ...]  # that they are made from
    is_stored: bool  # they are one of the file's columns
    guard: pl.Expr | None  # true in the rows where a CASE uses them
    origin: str  # the option and its SQL
    filters: bool  # they bear on --where
    shifted: bool  # a lag takes them to other rows, even from those that fail the filter

    @property
    def subject(self) -> str:
        return f"column {self.columns[0]}" if self.is_stored else f"the value made from {', '.join(self.columns)}"

    def cells(self, frame: pl.DataFrame) -> pl.Series:
        return evaluate(frame, self.expression)

    def counted(self, frame: pl.DataFrame, passes: pl.Series | None) -> pl.Series:
        """The rows in which a bad cell matters. If it leaves the filter undecided, it does."""
        rows = evaluate(frame, pl.lit(True) if self.guard is None else self.guard.fill_null(False))
        return rows if passes is None else rows & passes.fill_null(self.filters)

    def remedy(self, cell: str) -> str:
        mark = f", use {na_option(self.columns[0], cell[:60])} if it marks a missing value" if self.is_stored else ""
        return f"Mend it{mark}, or leave its rows out with --where."


class Step:
    source: StepInput
    is_probe = False

    def apply(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Any]:
        """The frame with any column that the expression needs, and what `observe` should know."""
        return frame, None

    def observe(self, frame: pl.DataFrame, passes: pl.Series | None, applied: Any) -> Any:
        """Evidence from one part. `passes` is the filter, with its nulls."""
        raise NotImplementedError

    def learn(self, evidence: Sequence[Any], verdicts: Verdicts) -> bool:
        """Whether the readings have changed, so that the parts must be read again."""
        return False

    def judge(self, evidence: Sequence[Any], verdicts: Verdicts) -> None:
        """Once nothing changes: refuse, warn or say what was chosen."""


@frozen()
class Probe(Step):
    """Whether most of a text's cells are dates, numbers or neither."""

    source: StepInput
    assumed: Kind
    is_probe = True

    def observe(self, frame: pl.DataFrame, passes: pl.Series | None, applied: None) -> Counter[str]:
        cells = self.source.cells(frame).drop_nulls().alias("cell")
        counted = cells.value_counts() if repeats(cells) else cells.to_frame().with_columns(count=1)
        dates, words = looks_like_date(counted["cell"]), is_word(counted["cell"])
        return Counter(
            date=int(counted["count"].filter(dates).sum()),
            number=int(counted["count"].filter(~words).sum()),
            text=int(counted["count"].filter(words & ~dates).sum()),
        )

    def learn(self, evidence: Sequence[Counter[str]], verdicts: Verdicts) -> bool:
        counts = sum(evidence, Counter())
        kinds: tuple[Kind, ...] = ("date", "number")
        kind: Kind = next((kind for kind in kinds if 2 * counts[kind] > counts.total()), "text")
        if self.source.key in verdicts.readings.kinds or not counts:
            return verdicts.readings.kinds.get(self.source.key, self.assumed) != self.assumed
        if kind != self.assumed:
            verdicts.readings.kinds[self.source.key] = kind
        return kind != self.assumed


@frozen()
class ToNumber(Step):
    """Text as numbers, in the spellings that a file's column may have."""

    source: StepInput
    name: str
    typed: Typed
    lenient: bool  # a word is missing, as try_cast has it

    def apply(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, tuple[pl.Series, Tally]]:
        cells = cleaned(self.source.cells(frame), MARKS)
        tally = tally_cells(cells)
        spelt = cells.set(is_word(cells), None) if tally.has(Shape.WORD) else cells
        is_float = self.typed.dtype == pl.Float64
        numbers = to_floats(spelt, self.typed.decimal) if is_float else spelt.cast(self.typed.dtype, strict=False)
        return frame.with_columns(numbers.alias(self.name)), (cells, tally)

    def observe(
        self, frame: pl.DataFrame, passes: pl.Series | None, applied: tuple[pl.Series, Tally]
    ) -> tuple[Tally, Seen | None]:
        (cells, tally), counted = applied, self.source.counted(frame, passes)
        # The filter, and a lag, must have read all their numbers rightly.
        if not (self.source.filters or self.source.shifted or counted.all()):
            tally = tally_cells(cells.set(~counted, None))
        tally.shapes, tally.error = {shape: seen for shape, seen in tally.shapes.items() if shape in NUMBERS}, None
        return tally, _first(cells, counted & frame[self.name].is_null())

    def learn(self, evidence: Sequence[tuple[Tally, Seen | None]], verdicts: Verdicts) -> bool:
        tally = Tally()
        for part, (found, _) in enumerate(evidence):
            tally.add(found, part)
        use = Use(self.source.columns[0] if self.source.columns else "", outcome=True, numeric=True)
        typed = verdicts.stored.rule.judge(use, tally, verdicts.place)
        if tally.is_whole:
            # A float would merge long identifiers.
            typed = Typed(pl.Int128()) if tally.has(Shape.LONG) else self.typed
        verdicts.readings.numbers[self.name] = typed
        return typed != self.typed

    def judge(self, evidence: Sequence[tuple[Tally, Seen | None]], verdicts: Verdicts) -> None:
        if not self.lenient and (stray := _earliest([stray for _, stray in evidence])):
            if not any(tally.shapes for tally, _ in evidence):
                raise InputError(
                    f"{self.source.origin} needs numbers, but {self.source.subject} holds text, such as "
                    f"{verdicts.shown(stray)}. Compare it with text in single quotes, or for dates use year(…)."
                    + " For an interaction, write : for * and name each side too."
                    * ("*" in self.source.origin)
                )
            raise InputError(
                f"{self.source.origin} needs numbers, but {self.source.subject} has {verdicts.shown(stray)}. "
                f"{self.source.remedy(stray.cell)} try_cast(… as double) makes all such cells missing."
            )


@dataclass
class DateEvidence:
    order: str  # that the part was read in
    count: int
    proofs: dict[str, Seen]  # for an order, a cell that fits no other
    swappable: Seen | None
    timed: bool
    zoned: bool
    short_years: bool
    stray: Seen | None = None
    matters: bool = False  # the other order would change what the model gets


@frozen()
class ToDate(Step):
    source: StepInput
    name: str
    order: str | None
    timed: bool
    instant: bool  # in UTC rather than by the clock as written, to measure or compare with another
    lenient: bool

    def apply(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, tuple[pl.Series, DateEvidence]]:
        cells = cleaned(self.source.cells(frame), MARKS)
        dates = read_dates(cells)
        dmy, mdy = (dates.by_order[order] for order in ORDERS)
        only = {"dmy": dmy.is_not_null() & mdy.is_null(), "mdy": mdy.is_not_null() & dmy.is_null()}
        proofs = {order: seen for order, rows in only.items() if (seen := _first(cells, rows))}
        order = self.order or next(iter(proofs), "mdy")
        moments = dates.by_order[order]
        if self.instant and dates.offset is not None:
            moments = moments - dates.offset
        zoned = dates.offset is not None
        timed = zoned or (moments.to_physical() % 86_400_000_000 != 0).any()
        found = DateEvidence(order, moments.count(), proofs, _first(cells, dmy != mdy), timed, zoned, dates.short_years)
        return frame.with_columns((moments if self.timed else moments.dt.date()).alias(self.name)), (cells, found)

    def observe(
        self, frame: pl.DataFrame, passes: pl.Series | None, applied: tuple[pl.Series, DateEvidence]
    ) -> DateEvidence:
        cells, found = applied
        found.stray = _first(cells, self.source.counted(frame, passes) & frame[self.name].is_null())
        return found

    def learn(self, evidence: Sequence[DateEvidence], verdicts: Verdicts) -> bool:
        proven = {order for found in evidence for order in found.proofs}
        misread = len(proven) == 1 and any(found.matters and found.order not in proven for found in evidence)
        if len(proven) == 1 and not self.order:
            verdicts.readings.orders[self.source.key] = min(proven)
        if is_cut := not self.timed and any(found.timed for found in evidence):
            verdicts.readings.timed.add(self.source.key)
        return misread or is_cut

    def judge(self, evidence: Sequence[DateEvidence], verdicts: Verdicts) -> None:
        subject, given = self.source.subject, verdicts.stored.date_order
        proofs = {order: _earliest([found.proofs.get(order) for found in evidence]) for order in ORDERS}
        if not given and proofs["dmy"] and proofs["mdy"]:
            raise InputError(
                f"{self.source.origin}: {subject} has both {verdicts.shown(proofs['dmy'])} and "
                f"{verdicts.shown(proofs['mdy'])}. Mend the one that is wrong, or give --date-order and leave the "
                "others out with --where."
            )
        if not self.lenient and (stray := _earliest([found.stray for found in evidence])):
            if given and any(read_dates(pl.Series([stray.cell])).by_order[order].count() for order in ORDERS):
                raise InputError(f"{subject.capitalize()} has {verdicts.shown(stray)}, against --date-order {given}.")
            remedy = "Build one with make_date(year, month, 1), or give its spelling, as in strptime(text, '%Y%j')."
            if any(found.count for found in evidence):
                remedy = self.source.remedy(stray.cell)
            raise InputError(f"{self.source.origin} needs dates, but {subject} has {verdicts.shown(stray)}. {remedy}")
        swapped = _earliest([found.swappable if found.matters else None for found in evidence])
        if swapped and not any(proofs.values()):
            raise InputError(
                f"{self.source.origin}: {subject} has dates such as {verdicts.shown(swapped)}, whose day and month "
                "could swap. Say --date-order dmy if the day comes first, or --date-order mdy."
            )
        if any(found.short_years for found in evidence):
            years = f"{CENTURY_START} to {CENTURY_START + 99}"
            verdicts.stored.note("short_years", f"Years of two digits in {subject} were read as {years}.")
        if not self.instant and any(found.zoned for found in evidence):
            verdicts.stored.note("time_zones", f"Times in {subject} were read by the clock as written, not in UTC.")


@frozen()
class Checked(Step):
    """A cast or a parse that Polars would stop at, even in a row that is left out."""

    source: StepInput
    result: pl.Expr  # null where it fails
    target: str

    def observe(self, frame: pl.DataFrame, passes: pl.Series | None, applied: None) -> Seen | None:
        failed = self.source.counted(frame, passes) & evaluate(frame, self.result).is_null()
        return _first(self.source.cells(frame), failed)

    def judge(self, evidence: Sequence[Seen | None], verdicts: Verdicts) -> None:
        if stray := _earliest(evidence):
            raise InputError(
                f"{self.source.origin}: {self.source.subject} has {verdicts.shown(stray)}, which is no {self.target}. "
                + self.source.remedy(stray.cell)
            )


@frozen()
class Match(Step):
    """Whether the text literals that a column is compared with occur in it."""

    source: StepInput
    literals: pl.Series  # text, or the timestamps that it stands for

    def observe(self, frame: pl.DataFrame, passes: pl.Series | None, applied: None) -> set[Any]:
        cells = self.source.cells(frame)
        return set(cells.filter(cells.is_in(self.literals.implode())).unique())

    def judge(self, evidence: Sequence[set[Any]], verdicts: Verdicts) -> None:
        found = set().union(*evidence)
        if not (absent := [str(literal) for literal in self.literals if literal not in found]):
            return
        wanted = pl.Series(absent)
        for part in verdicts.parts if self.literals.dtype == pl.String else ():
            levels = self.source.cells(verdicts.reread(part)).drop_nulls().unique().sort()
            for keys, others in zip(_loose_keys(wanted), _loose_keys(levels), strict=True):
                for at in keys.is_in(others.drop_nulls().implode()).arg_true().head(1):
                    level = levels.filter(others == keys[at])[0].replace("'", "''")
                    encoding = (
                        "" if (absent[at] + level).isascii() else ", or give the file's --encoding if that is garbled"
                    )
                    raise InputError(
                        f"{self.source.origin}: {self.source.subject} has no {absent[at]!r}, but has '{level}'. "
                        f"Spell it so{encoding}."
                    )
        hint = " A mark for a missing value is no text: write IS NULL." if {"", *MARKS} & set(absent) else ""
        listed = ", ".join(map(repr, absent[:5])) + (f" and {len(absent) - 5:,} more" if len(absent) > 5 else "")
        caution = Caution("unmatched_text", f"No cell of {self.source.subject} is {listed}.{hint}")
        if caution not in verdicts.cautions:
            verdicts.cautions.append(caution)


@frozen()
class Said(Step):
    """A note on how an expression was read, which stands only once the types do."""

    source: StepInput
    code: str
    message: str

    def observe(self, frame: pl.DataFrame, passes: pl.Series | None, applied: None) -> None:
        return None

    def judge(self, evidence: Sequence[None], verdicts: Verdicts) -> None:
        verdicts.stored.note(self.code, self.message)


def evaluate(frame: pl.DataFrame, expression: pl.Expr) -> pl.Series:
    """One value for each row, even of a constant."""
    return frame.with_columns(expression.alias(""))[""]


def _loose_keys(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Blind to case and spaces. The first is blind to accents; the second to which letter stands outside ASCII."""
    folded = texts.alias("").str.to_lowercase().str.replace_all(r"\s", "")
    masked = folded.str.replace_all(r"[^\x00-\x7f]+", "?")
    return folded.str.normalize("NFKD").str.replace_all(r"\p{M}", ""), masked.set(~masked.str.contains("[a-z]"), None)


def _first(cells: pl.Series, rows: pl.Series) -> Seen | None:
    found = (rows & cells.is_not_null()).arg_true()
    return Seen(len(found), str(cells[found[0]]), found[0]) if len(found) else None


def _earliest(each_part: Sequence[Seen | None]) -> Seen | None:
    return next((in_part(seen, part) for part, seen in enumerate(each_part) if seen), None)
