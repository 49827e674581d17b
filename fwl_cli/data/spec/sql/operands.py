"""An expression's operands with their types, and each as a number, a date or text."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from fwl_cli.data.spec.sql.steps import Kind, Probe, Readings, Step, StepInput, ToDate, ToNumber
from fwl_cli.data.spec.sql.syntax import DATE_FORM, RefusalError
from fwl_cli.data.spec.sql.tree import Node, columns_in, to_expression, to_node
from fwl_cli.data.types.cleaning import MARKS
from fwl_cli.data.types.dates import as_days, read_dates
from fwl_cli.data.types.labels import Labels, Unranked, as_codes, codes_named, spelt
from fwl_cli.data.types.rule import Typed
from fwl_cli.data.types.shapes import NUMBERS, shape_of, to_floats
from fwl_cli.frozen import frozen

HIDDEN = "\0"
"""Starts the name of a column that a step adds."""


@frozen()
class Operand:
    node: Node
    dtype: pl.DataType
    largest: int | None = None  # of an integer or Boolean, in absolute value
    labels: Labels | None = None
    refused: bool = False  # a column of numbers, left as text because of some of its cells
    is_span: bool = False  # a number of days between two dates

    @cached_property
    def expression(self) -> pl.Expr:
        return to_expression(self.node)

    @property
    def key(self) -> str:
        return json.dumps(self.node)

    @property
    def is_text(self) -> bool:
        return self.dtype in (pl.String, pl.Enum, pl.Categorical, pl.List(pl.String))

    @property
    def is_number(self) -> bool:
        dtype = self.dtype.inner if isinstance(self.dtype, pl.List) else self.dtype
        return dtype.is_numeric() or dtype == pl.Boolean

    @property
    def is_date(self) -> bool:
        return (self.dtype.inner if isinstance(self.dtype, pl.List) else self.dtype) in (pl.Date, pl.Datetime)

    @property
    def is_ranked(self) -> bool:
        return not isinstance(self.labels, Unranked)

    @property
    def has_codes(self) -> bool:
        return self.labels is not None and self.is_ranked and not isinstance(next(iter(self.labels)), str)

    @cached_property
    def constants(self) -> pl.Series | None:
        """The value of a literal, or the values of a list of them."""
        if "Literal" not in self.node:
            return None
        values = pl.select(self.expression).to_series().alias("")
        return values.explode() if values.dtype == pl.List else values

    def cast(self, dtype: pl.DataType) -> "Operand":
        if dtype == self.dtype:
            return self
        template = to_node(pl.col("operand").cast(dtype))
        template["Cast"]["expr"] = self.node
        return Operand(template, dtype, self.largest if dtype.is_integer() else None)


@frozen()
class Context:
    """The columns that place a row among the others, by their names in the scope."""

    panel: str | None = None
    time: str | None = None
    passes: str | None = None
    by: tuple[str, ...] = ()
    frequency: str | None = None
    may_centre: bool = False  # a polynomial


@dataclass
class Scope:
    """The columns that expressions may use, and the steps that they have asked for."""

    columns: dict[str, Operand]
    readings: Readings | None = None  # None where there is no file, and so no step can run
    date_order: str | None = None
    stored: frozenset[str] = frozenset()
    steps: list[Step] = field(default_factory=list)
    origin: str = ""
    filters: bool = False
    shifted: bool = False
    context: Context = field(default_factory=Context)
    depths: dict[str, int] = field(default_factory=dict)  # how many passes over whole columns each must wait for
    counted: set[str] = field(default_factory=set)  # the columns whose labels' codes were taken for numbers
    _guard: pl.Expr | None = None
    _made_from: dict[str, tuple[str, ...]] = field(default_factory=dict)  # for each hidden column

    def empty_row(self, node: Node) -> pl.DataFrame:
        return pl.DataFrame({name: pl.Series([None], dtype=self.columns[name].dtype) for name in columns_in(node)})

    def typed(self, node: Node, largest: int | None = None) -> Operand:
        (dtype,) = self.empty_row(node).lazy().select(to_expression(node)).collect_schema().dtypes()
        if dtype == pl.Duration:
            return replace(self.of(as_days(to_expression(node))), is_span=True)
        return sized(Operand(node, dtype, largest))

    def of(self, expression: pl.Expr) -> Operand:
        return self.typed(to_node(expression))

    def constant(self, values: pl.Series, like: Operand) -> Operand:
        """A literal, or a list of them where `like` is one."""
        if like.dtype == pl.List:
            return self.of(pl.lit(values.to_list(), dtype=pl.List(values.dtype)))
        return self.of(pl.lit(values.item()))

    @contextmanager
    def guarded(self, condition: pl.Expr | None) -> Iterator[None]:
        """Within this, cells count only in the rows where the condition holds; with None, in all rows again."""
        outer = self._guard
        self._guard = condition if outer is None or condition is None else outer & condition
        try:
            yield
        finally:
            self._guard = outer

    def source(self, operand: Operand) -> StepInput:
        names = dict.fromkeys(root for name in columns_in(operand.node) for root in self._made_from.get(name, (name,)))
        key, is_stored = operand.key, operand.node.get("Column") in self.stored
        if operand.dtype == pl.Enum or operand.is_number:
            operand = self.as_text(operand)
        return StepInput(
            operand.expression, key, tuple(names), is_stored, self._guard, self.origin, self.filters, self.shifted
        )

    def kind(self, operand: Operand, guess: Kind) -> Kind:
        """What an operand stands for. For text, that is `guess` until its cells have been seen."""
        if not operand.is_text:
            return "date" if operand.is_date else "number"
        if operand.has_codes:
            return "number"
        if self.readings is None or operand.constants is not None:
            return "text"
        source = self.source(operand)
        kind = self.readings.kinds.get(source.key, guess)
        self.steps.append(Probe(source, kind))
        return kind

    def as_text(self, operand: Operand) -> Operand:
        if operand.dtype in (pl.String, pl.Null) or operand.dtype == pl.List:
            return operand
        text = operand.expression.cast(pl.String)
        if operand.dtype.is_float():
            text = text.str.strip_suffix(".0")  # A file's whole numbers are read as floats.
        if operand.labels and operand.is_number:
            text = operand.expression.cast(pl.Float64).replace_strict(dict(operand.labels), default=text)
        return self.of(text)

    def as_number(self, operand: Operand, *, lenient: bool = False) -> Operand:
        if not operand.is_text:
            return operand
        if operand.has_codes and operand.labels:
            self.counted.update(self.source(operand).columns)
            return self.of(as_codes(operand.expression, operand.labels))
        if (texts := operand.constants) is not None:
            if words := [text for text in texts.drop_nulls() if not is_numeral(text)]:
                fix = "write IS NULL or IS NOT NULL" if words[0] in ("", *MARKS) else "compare numbers with numbers"
                raise RefusalError(f"it uses the text {words[0]!r} as a number; {fix}")
            return self.constant(numerals(texts), operand)
        if self.readings is None:
            raise RefusalError("it uses text as a number; compare text with text in single quotes")
        source = self.source(operand)
        name = f"{HIDDEN}number {lenient} {self.filters} {self.shifted} {self._guard} {source.key}"
        typed = self.readings.numbers.get(name, Typed(pl.Float64()))
        self.steps.append(ToNumber(source, name, typed, lenient))
        return self._hidden(name, typed.dtype, source, operand)

    def as_date(self, operand: Operand, *, instant: bool = False, lenient: bool = False) -> Operand:
        if operand.dtype.is_temporal() or operand.is_date or operand.dtype == pl.Null:
            return operand
        if (constants := operand.constants) is not None:
            if not operand.is_text:
                # Polars would compare the count of days since 1970.
                raise RefusalError("it uses a number as a date; write the date as '2020-01-31', or use year(…)")
            return self.constant(self.read_constants(constants, instant), operand)
        if operand.is_span:
            raise RefusalError("a difference of dates is already a number of days; multiply it by 24 for hours")
        if self.readings is None:
            raise RefusalError("it needs a date, but there is none")
        source = self.source(operand)
        name, timed = f"{HIDDEN}date {instant} {source.key}", source.key in self.readings.timed
        order = self.date_order or self.readings.orders.get(source.key)
        self.steps.append(ToDate(source, name, order, timed, instant, lenient))
        return self._hidden(name, pl.Datetime("us") if timed else pl.Date(), source, operand)

    def read_constants(self, texts: pl.Series, instant: bool = False) -> pl.Series:
        dates = read_dates(texts.str.strip_chars())
        dmy, mdy = dates.by_order["dmy"], dates.by_order["mdy"]
        if not self.date_order and (dmy != mdy).any():
            raise RefusalError(f"the day and month in {texts.filter(dmy != mdy)[0]!r} could swap; {DATE_FORM}")
        moments = dmy.fill_null(mdy) if self.date_order == "dmy" else mdy.fill_null(dmy)
        if moments.has_nulls():
            raise RefusalError(f"{texts.filter(moments.is_null())[0]!r} is no date; {DATE_FORM}")
        return moments - dates.offset if instant and dates.offset is not None else moments

    def depth(self, names: Iterable[str | None]) -> int:
        return max((self.depths.get(name, 0) for name in names if name is not None), default=0)

    def add(self, name: str, like: Operand, source: StepInput, depth: int) -> Operand:
        """A hidden column, which a step makes from `source`."""
        self._made_from[name], self.depths[name] = source.columns, depth
        self.columns[name] = replace(like, node={"Column": name})
        return self.columns[name]

    def _hidden(self, name: str, dtype: pl.DataType, source: StepInput, text: Operand) -> Operand:
        like = Operand({}, dtype, 10**30 if dtype.is_integer() else None)
        return self.add(name, like, source, self.depth(columns_in(text.node)))


def stored_operands(schema: Mapping[str, pl.DataType]) -> dict[str, Operand]:
    return {name: Operand({"Column": name}, dtype) for name, dtype in schema.items()}


def sized(operand: Operand) -> Operand:
    """With a bound on its size if it is whole, and never a decimal of a few places."""
    dtype = operand.dtype
    if isinstance(dtype, pl.Decimal):
        return replace(operand, largest=10**dtype.precision).cast(pl.Float64() if dtype.scale else pl.Int128())
    if dtype == pl.Boolean:
        return replace(operand, largest=1)
    if dtype.is_integer() and operand.largest is None:
        return replace(operand, largest=pl.select(dtype.max()).item() + 1)  # type: ignore[attr-defined]
    return operand


def is_numeral(text: str) -> bool:
    return shape_of(text) in NUMBERS and not re.search(r"[^-+.\deE%]", text)


def numerals(texts: pl.Series) -> pl.Series:
    wholes = texts.cast(pl.Int64, strict=False)
    return to_floats(texts, ".") if wholes.has_nulls() else wholes


def code_of(constant: float | str, labels: Labels) -> Any:
    """Text is a label, or failing that a code."""
    has_numbers = not isinstance(next(iter(labels)), str)
    if not isinstance(constant, str):
        return float(constant) if has_numbers else code_of(spelt(constant), labels)
    if named := codes_named(labels, constant):
        return named[0]
    return float(numerals(pl.Series([constant]))[0]) if has_numbers and is_numeral(constant) else constant
