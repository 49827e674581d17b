"""Rewrite Polars' tree from the leaves up, wherever its own typing would give a wrong number without a word.

That is so for wrapped integers, single precision, decimals of seven places, and dates or numbers that are kept as text.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace

import polars as pl

from fwl_cli.data.spec.sql.comparisons import as_dates, comparable
from fwl_cli.data.spec.sql.operands import Operand, Scope, is_numeral, sized
from fwl_cli.data.spec.sql.recoding import recoder
from fwl_cli.data.spec.sql.steps import Checked, Kind
from fwl_cli.data.spec.sql.syntax import BASES, OWN_FUNCTIONS, WHOLE, RefusalError
from fwl_cli.data.spec.sql.tree import (
    EQUALITIES,
    EXTREMES,
    ORDERINGS,
    Node,
    balanced,
    column,
    columns_in,
    family_of,
    operands_of,
    operation_of,
    slots,
)
from fwl_cli.data.spec.sql.whole import whole_function
from fwl_cli.data.types.cleaning import MARKS
from fwl_cli.data.types.dates import looks_like_date
from fwl_cli.data.types.labels import Labels

_NAN_BLIND = {"IsNull", "IsNotNull", "Coalesce", *EXTREMES, *EQUALITIES, *ORDERINGS}
_LOGIC = {"And", "Or", "Xor", "Not"}
_NUMERIC = {"Sqrt", "Cbrt", "ToFloat", "Div", "Mul", "Rem", "IntDiv"}
_OF_NUMBERS = {"Log", "Log1p", "Exp", "Floor", "Ceil", "Round", "Sign", "Abs", *_NUMERIC}
_LARGEST_RESULT: Mapping[str, Callable[..., int]] = {
    "Plus": operator.add,
    "Minus": operator.add,
    "Mul": operator.mul,
    "Rem": max,
    "IntDiv": max,
    "Abs": abs,
}
"""For each integer operation, a bound on its result's size from bounds on its operands'."""
_TRUNCATIONS = {"year": "1y", "quarter": "1q", "month": "1mo", "week": "1w", "day": "1d"}
_CLOCK_TRUNCATIONS = {"hour": "1h", "minute": "1m", "second": "1s"}


class Rewriter:
    def __init__(self, scope: Scope, columns: Mapping[str, str]) -> None:
        self.scope, self.columns = scope, columns

    def rewrite(self, node: Node) -> Operand:
        if "Column" in node:
            if self.columns.get(node["Column"]) not in self.scope.columns:
                raise RefusalError(f"there is no column {node['Column']!r}; put text in single quotes")
            return sized(self.scope.columns[self.columns[node["Column"]]])
        if "Literal" in node:
            return self.literal(node)
        if "Ternary" in node:
            return self.choice(node)
        if operation_of(node) in BASES:
            raise RefusalError(f"{operation_of(node)}() makes several columns, so it stands alone among the regressors")
        if operation_of(node) in WHOLE:
            return self.whole(node)[0]
        node = balanced(node)
        operation, joins_text = operation_of(node), all(map(_is_text_cast, operands_of(node)))
        operands = [self.rewrite(each) for each in operands_of(node)]
        if operation == "Cast":
            return self.cast(node, *operands)
        if operation == "Strptime":
            return self.strptime(node, operands[0])
        if operation in OWN_FUNCTIONS:
            return self.own_function(operation, operands)
        if operation == "Day" and operands[0].is_span:
            return self.scope.of(operands[0].expression.cast(pl.Int64))
        if operation in ("Plus", "Minus") and not joins_text and (result := self.date_sum(operation, *operands)):
            return result
        operands = operands if joins_text else self.converted(node, operands)
        labels = _shared_labels(operands) if operation == "Coalesce" else None
        operands, largest = _widened(operation, operands)
        if operation in _NAN_BLIND:
            operands = list(map(self.nan_as_null, operands))
        if operation == "Div":
            operands[1] = self.divisor(*operands)
        result = self.rebuilt(node, operands, largest)
        if operation in EXTREMES:  # Polars would skip a missing value, and so fill it in.
            complete = pl.all_horizontal(each.expression.is_not_null() for each in operands)
            return self.scope.of(pl.when(complete).then(result.expression))
        return replace(result, labels=labels)

    def whole(self, node: Node) -> list[Operand]:
        with self.scope.guarded(None):
            operands = list(map(self.rewrite, operands_of(node)))
            return whole_function(self.scope, operation_of(node), node["Function"]["call"], operands)

    def rebuilt(self, node: Node, operands: list[Operand], largest: int | None = None) -> Operand:
        for (holder, key), operand in zip(slots(node), operands, strict=True):
            holder[key] = operand.node
        return self.scope.typed(node, largest)

    def literal(self, node: Node) -> Operand:
        match node["Literal"]:
            case {"Dyn": {"Int": value}}:
                return self.scope.typed(node, abs(value))
            case {"Dyn": {"Float": None}}:
                raise RefusalError("a number in it is too large")
            case {"Scalar": {"Decimal": [digits, _, scale]}}:
                whole, fraction = divmod(digits, 10**scale)
                return self.literal({"Literal": {"Dyn": {"Float": digits / 10**scale} if fraction else {"Int": whole}}})
        return self.scope.typed(node)

    def converted(self, node: Node, operands: list[Operand]) -> list[Operand]:
        """The operands as the numbers, dates or text that the operation takes."""
        scope, operation, family = self.scope, operation_of(node), family_of(node)
        if operation in EQUALITIES | ORDERINGS:
            left, right = operands
            if operation in ORDERINGS and operation_of(left.node) in ORDERINGS and right.dtype != pl.Boolean:
                raise RefusalError("a < x < b compares true or false with b; write a < x AND x < b")
            return list(comparable(scope, left, right, ordering=operation in ORDERINGS))
        if operation in _LOGIC and any(each.dtype not in (pl.Boolean, pl.Null) for each in operands):
            # Polars would combine the bits, so that 1 AND 2 is 0.
            raise RefusalError("AND, OR and NOT take conditions; write a comparison for each, such as 'x <> 0'")
        if operation in _OF_NUMBERS or operation in ("Plus", "Minus") or family == "Trigonometry":
            if any(each.is_date for each in operands):
                raise RefusalError(
                    "it uses a date as a number; use year(d), or a difference such as d - date '2020-01-01'"
                )
            return [scope.as_number(each) for each in operands]
        if operation == "Coalesce" or operation in EXTREMES:
            convert = self.unifier(operands, ordered=operation in EXTREMES)
            return [convert(each) for each in operands]
        if family == "StringExpr":
            texts = len(operands) if operation == "ConcatHorizontal" else 1
            return [*map(scope.as_text, operands[:texts]), *operands[texts:]]
        if operation == "DateDiff":
            return list(as_dates(scope, *operands))
        if operation == "DatetimeFunction":
            return [each if each.constants is not None else scope.as_number(each).cast(pl.Int64()) for each in operands]
        if family == "TemporalExpr":
            return [scope.as_date(operands[0]), *operands[1:]]
        return operands

    def unifier(self, values: list[Operand], *, ordered: bool = False) -> Callable[[Operand], Operand]:
        """How to give one type to values of which an expression picks one."""
        scope, present = self.scope, [each for each in values if each.dtype != pl.Null]
        if any(each.is_date for each in present):
            return scope.as_date
        if not ordered and (recode := recoder(scope, present)):
            return recode
        words = [str(each.constants[0]) for each in present if each.is_text and each.constants is not None]
        if ordered and all(each.is_text for each in present):
            guess: Kind = "date" if looks_like_date(pl.Series(words, dtype=pl.String)).all() else "text"
            kinds = {scope.kind(each, guess) for each in present if each.constants is None}
            if kinds in ({"date"}, {"number"}):
                return scope.as_date if kinds == {"date"} else scope.as_number
        elif any(each.is_number for each in present) and (ordered or all(map(is_numeral, words))):
            return scope.as_number
        elif any(each.is_number for each in present) and (marks := {"", *MARKS} & set(words)):
            raise RefusalError(f"{min(marks)!r} would turn its numbers into text; write null for a missing value")
        elif present and all(each.refused and scope.kind(each, "number") == "number" for each in present):
            return scope.as_number
        return (lambda each: each) if len({each.dtype for each in present}) < 2 else scope.as_text

    def choice(self, node: Node) -> Operand:
        """CASE, if and nullif. A cell is refused only in the rows that take its branch."""
        test, *branches = operands_of(node)
        if (condition := self.rewrite(test)).dtype not in (pl.Boolean, pl.Null):
            raise RefusalError("WHEN and if take a condition; write a comparison, such as 'x <> 0'")
        taken = condition.expression.cast(pl.Boolean).fill_null(False)
        values = []
        for rows, branch in zip((taken, ~taken), branches, strict=True):
            with self.scope.guarded(rows):
                values.append(self.rewrite(branch))
        convert = self.unifier(values)
        for at, rows in enumerate((taken, ~taken)):
            with self.scope.guarded(rows):
                values[at] = convert(values[at])
        result = self.rebuilt(node, [condition, *_widened("Ternary", values)[0]])
        return replace(result, labels=_shared_labels(values))

    def cast(self, node: Node, operand: Operand) -> Operand:
        scope, body = self.scope, node["Cast"]
        dtype = scope.typed({"Cast": {**body, "expr": {"Literal": {"Scalar": {"Null": "Null"}}}}}).dtype
        lenient = body["options"] != "Strict"
        if dtype == pl.String:
            return scope.as_text(operand)
        if dtype in (pl.Date, pl.Datetime):
            date = scope.as_date(operand, lenient=lenient)
            return scope.of(date.expression.dt.date()) if dtype == pl.Date else date.cast(pl.Datetime("us"))
        if dtype.is_numeric() and operand.is_date:
            raise RefusalError("it uses a date as a number; use year(d), or a difference such as d - date '2020-01-01'")
        if dtype.is_numeric() and scope.readings is not None:
            operand = scope.as_number(operand, lenient=lenient)
        if dtype == pl.Boolean and operand.is_text:
            raise RefusalError("text cannot be cast to true or false; compare it, as in x = 'yes'")
        if dtype.is_float():
            return operand.cast(pl.Float64())
        body["options"] = "NonStrict"
        result = self.rebuilt(node, [operand])
        if not lenient:
            target = (
                "whole number of that size; cast to bigint or double" if dtype.is_integer() else "value of that type"
            )
            scope.steps.append(Checked(scope.source(self.nan_as_null(operand)), result.expression, target))
        return result

    def strptime(self, node: Node, operand: Operand) -> Operand:
        dtype, options = node["Function"]["function"]["StringExpr"]["Strptime"]
        if options["format"] is None or operand.is_date:
            date = self.scope.as_date(operand)
            return self.scope.of(date.expression.dt.date()) if dtype == {"Literal": "Date"} else date
        options["strict"] = False
        node["Function"]["input"][0] = self.scope.as_text(operand).node
        result = self.scope.typed(node)
        target = f"date of the form {options['format']!r}"
        self.scope.steps.append(Checked(self.scope.source(operand), result.expression, target))
        return result

    def own_function(self, name: str, operands: list[Operand]) -> Operand:
        if len(operands) != OWN_FUNCTIONS[name]:
            raise RefusalError("write date_trunc('month', d)" if name == "date_trunc" else f"write {name}(d)")
        if name != "date_trunc":
            date = self.scope.as_date(operands[0]).expression.dt
            if name == "isodow":
                return self.scope.of(date.weekday().cast(pl.Int64))
            return self.scope.of(date.to_string("%A" if name == "dayname" else "%B"))
        unit = "" if operands[0].constants is None else str(operands[0].constants[0]).lower().removesuffix("s")
        if unit not in _TRUNCATIONS | _CLOCK_TRUNCATIONS:
            units = ", ".join(_TRUNCATIONS | _CLOCK_TRUNCATIONS)
            raise RefusalError(f"write date_trunc('month', d), with one of {units}")
        moment = self.scope.as_date(operands[1])
        if unit in _TRUNCATIONS:
            return self.scope.of(moment.expression.dt.date().dt.truncate(_TRUNCATIONS[unit]))
        moment = moment.cast(pl.Datetime("us")) if moment.dtype == pl.Date else moment
        return self.scope.of(moment.expression.dt.truncate(_CLOCK_TRUNCATIONS[unit]))

    def date_sum(self, operation: str, left: Operand, right: Operand) -> Operand | None:
        """A date less a date, in days, or a date moved by days. None where neither side is a date."""
        scope, both_text = self.scope, left.is_text and right.is_text
        are_spans = operation == "Minus" and (both_text or left.is_date or right.is_date)
        kinds = [scope.kind(each, "date" if are_spans else "number") for each in (left, right)]
        if "date" not in kinds:
            return None
        if operation == "Minus" and "number" not in kinds:
            left, right = as_dates(scope, left, right)
            return scope.of(left.expression - right.expression)
        if operation == "Plus" and kinds[1] == "date":
            left, right, kinds = right, left, kinds[::-1]
        if kinds != ["date", "number"]:
            raise RefusalError(
                "dates can only be subtracted from dates, or moved by a number of days; use year(d) for a year"
            )
        date, days = scope.as_date(left), scope.as_number(right)
        if date.dtype == pl.Date and not days.dtype.is_integer():
            date = date.cast(pl.Datetime("us"))
        micros = (days.cast(pl.Float64()).expression * 86_400e6).round().cast(pl.Int64, strict=False)
        return scope.of(date.expression + pl.duration(microseconds=micros if operation == "Plus" else -micros))

    def nan_as_null(self, operand: Operand) -> Operand:
        """Polars holds NaN to be larger than any number, so that ln(-1) > 0 and 0 / 0 > 0 would be true."""
        if (
            not operand.dtype.is_float()
            or operand.node.keys() & {"Literal"}
            or operand.node.get("Column") in self.scope.stored
        ):
            return operand
        return self.scope.of(operand.expression.fill_nan(None))

    def divisor(self, dividend: Operand, divisor: Operand) -> Operand:
        """A constant divisor as a column. Polars would multiply by its reciprocal, which makes floor(49 / 49) zero."""
        names = columns_in(dividend.node)
        if not names or divisor.dtype != pl.Float64 or columns_in(divisor.node):
            return divisor
        return self.scope.of(column(names[0]).is_null().cast(pl.Float64) * 0 + divisor.expression)


def _shared_labels(values: list[Operand]) -> Labels | None:
    labels = [each.labels for each in values if each.dtype != pl.Null]
    return labels[0] if labels and all(each == labels[0] for each in labels) else None


def _is_text_cast(node: Node) -> bool:
    """Polars writes a || b as the sum of two such casts."""
    return bool(node.get("Cast", {}).get("dtype") == {"Literal": "String"})


def _widened(operation: str, operands: list[Operand]) -> tuple[list[Operand], int | None]:
    """The operands in types that keep the operation right, and a bound on its result if that is an integer."""
    if operation in EQUALITIES | ORDERINGS:
        return operands, None
    bounds = [each.largest for each in operands if each.largest is not None]
    if operation in _LARGEST_RESULT and len(bounds) == len(operands):
        largest = _LARGEST_RESULT[operation](*bounds)
        if largest < 2**127:
            return [each.cast(pl.Int128()) for each in operands], largest
        return [each.cast(pl.Float64()) for each in operands], None
    as_floats = (operation in _NUMERIC or operation in _LARGEST_RESULT) and all(each.is_number for each in operands)
    return [each.cast(pl.Float64()) if as_floats or each.dtype.is_float() else each for each in operands], None
