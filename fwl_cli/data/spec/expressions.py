"""Row-wise Polars SQL, for --where, --derive and --expect.

Polars parses the text. Its tree is then rewritten from the leaves up, wherever Polars' own typing would give a wrong
number without a word: wrapped integers, single precision, decimals of seven places, a date compared with a year.
"""

import io
import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from fwl_cli.errors import InputError

MAX_CHARACTERS = 10_000
MAX_OPERATORS = 300  # Polars' parser takes cubic time in the length of a chain of them

Node = Any
"""An expression as Polars writes it in JSON: {kind: body}."""

_ORDERINGS = {"Lt", "LtEq", "Gt", "GtEq"}
_COMPARISONS = {"Eq", "NotEq", "EqValidity", "NotEqValidity", "IsIn", *_ORDERINGS}
_NAN_BLIND = {"MaxHorizontal", "MinHorizontal", "IsNull", "IsNotNull", "Coalesce"}
_LOGIC = {"And", "Or", "Xor"}
_NUMERIC = {"Sqrt", "Cbrt", "ToFloat", "Div", "Mul", "Rem", "IntDiv"}
_LARGEST_RESULT: Mapping[str, Callable[..., int]] = {
    "Plus": operator.add,
    "Minus": operator.add,
    "Mul": operator.mul,
    "Rem": max,
    "IntDiv": max,
    "Abs": abs,
}
"""For each integer operation, a bound on its result's size from bounds on its operands'."""
_ROW_WISE_KINDS = {"Column", "Literal", "BinaryExpr", "Function", "Cast", "Ternary", "Alias"}
_NOT_ROW_WISE = (
    "each value must follow from its own row, so aggregates, windows, subqueries, column patterns and random numbers "
    "are not allowed; compute such a figure first and write it as a number"
)
_TOO_DEEP = "it is nested too deeply; build it in steps with --derive"
_REFUSED_TEXT = (
    (r"^\s*$", "it is empty"),
    # Polars opens the files that a subquery names while it is still parsing.
    (r"\bselect\b|\(\s*from\b", _NOT_ROW_WISE),
    (r"--|/\*", "-- and /* start a comment, which would hide the rest; write a - (-b) with brackets"),
    (r"(=|<>)\s*null\b", "nothing equals NULL; write IS NULL or IS NOT NULL"),
)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`""")
_OPERATOR = re.compile(r"[-+*/%&]|\|\|?|::|\b(?:and|or|xor)\b", re.IGNORECASE)
_NUMBER_LIST = re.compile(r"\bin\s*\([-\d.,\s]*\)", re.IGNORECASE)
_DERIVE = re.compile(r'\s*(?:"((?:[^"]|"")+)"|([^="<>!]+?))\s*=(?!=)\s*(\S.*?)\s*', re.DOTALL)


class _Refusal(Exception):
    """Why an expression is not allowed. `_explained` adds which one."""


def split_derive(text: str) -> tuple[str, str]:
    """The name and the SQL of 'name = SQL'. The name may be in double quotes."""
    _check_length(text, "--derive")
    match = _DERIVE.fullmatch(text)
    name = (match[2] or match[1].replace('""', '"')).strip() if match else ""
    if not match or not name:
        raise InputError(f"--derive {_quoted(text)} is not of the form 'name = SQL', such as 'log_wage = ln(wage)'.")
    return name, match[3]


def names_in(sql: str, option: str) -> list[str]:
    """The columns that `sql` mentions, as typed, each once."""
    with _explained(sql, option):
        return list(dict.fromkeys(node["Column"] for node in _walk(_parse(sql)) if "Column" in node))


def compile_sql(sql: str, option: str, columns: Mapping[str, str], schema: Mapping[str, pl.DataType]) -> pl.Expr:
    """`sql` as an expression on a frame of `schema`, where `columns` maps each typed name to the frame's.

    For --where and --expect it is a condition. Integer arithmetic gives Int128, or Float64 where that could overflow.
    """
    with _explained(sql, option):
        rewriter = _Rewriter(columns, schema)
        result = rewriter.rewrite(_parse(sql))
        if option.startswith(("--where", "--expect")) and result.dtype != pl.Boolean:
            raise _Refusal("it is not a condition that is true or false; write a comparison, such as 'x <> 0'")
        expression = _expression(result.node)
        if not expression.meta.is_row_separable(schema=rewriter.frame.schema):
            raise _Refusal(_NOT_ROW_WISE)
        # Some type errors surface only when there is a row to evaluate.
        rewriter.frame.select(expression)
        return expression


@contextmanager
def _explained(sql: str, option: str) -> Iterator[None]:
    _check_length(sql, option)
    try:
        yield
    except RecursionError:
        raise InputError(f"{option} {_quoted(sql)}: {_TOO_DEEP}.") from None
    except (_Refusal, OSError, UnicodeError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"{option} {_quoted(sql)}: {reason}.") from None


def _check_length(text: str, option: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{option} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 200 else text[:200] + "…")


def _check_text(sql: str) -> None:
    unquoted = _QUOTED.sub("x", sql)
    for pattern, reason in _REFUSED_TEXT:
        if re.search(pattern, unquoted, re.IGNORECASE):
            raise _Refusal(reason)
    if len(_OPERATOR.findall(_NUMBER_LIST.sub("", unquoted))) > MAX_OPERATORS:
        raise _Refusal(f"it has more than {MAX_OPERATORS} operators; use IN (…), or build it in steps with --derive")


def _parse(sql: str) -> Node:
    _check_text(sql)
    tree = _node(pl.sql_expr(sql))
    if "Alias" in tree:
        # Polars takes a trailing word for the result's name, so 'age > 30 female' would ignore half of what was meant.
        raise _Refusal(
            f"{tree['Alias'][1]!r} is left over at the end; join conditions with AND, and put a name that holds "
            "a space in double quotes"
        )
    for node in _walk(tree):
        if not isinstance(node, dict) or not node.keys() <= _ROW_WISE_KINDS:
            raise _Refusal(_NOT_ROW_WISE)
        if _operation(node) == "FieldByName":
            raise _Refusal('put a name that holds a dot in double quotes, as in "a.b"')
    return tree


def _walk(tree: Node) -> Iterator[Node]:
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        pending.extend(holder[key] for holder, key in reversed(_slots(node)))


def _slots(node: Node) -> list[tuple[Any, Any]]:
    """Where a node keeps its operands, as (container, key)."""
    match node:
        case {"BinaryExpr": body}:
            return [(body, "left"), (body, "right")]
        case {"Ternary": body}:
            return [(body, "predicate"), (body, "truthy"), (body, "falsy")]
        case {"Function": {"input": inputs}}:
            return [(inputs, position) for position in range(len(inputs))]
        case {"Cast": body}:
            return [(body, "expr")]
        case {"Alias": body}:
            return [(body, 0)]
    return []


def _operation(node: Node) -> str:
    """The name of a node's operator or function, or "" if it is neither."""
    match node:
        case {"BinaryExpr": {"op": str(name)}} | {"Function": {"function": str(name) | {"Sql": {"Binary": str(name)}}}}:
            return name
        case {"Function": {"function": family}}:
            (member,) = family.values()
            return str(next(iter(member)) if isinstance(member, dict) else member)
    return ""


def _balanced(node: Node) -> Node:
    """A long run of +, AND or OR as a balanced tree, since Polars reads only shallow trees back."""
    operation, operands, rest = _operation(node), [], node
    while operation in ("Plus", "And", "Or") and rest.get("BinaryExpr", {}).get("op") == operation:
        operands.append(rest["BinaryExpr"]["right"])
        rest = rest["BinaryExpr"]["left"]

    def join(nodes: list[Node]) -> Node:
        half = len(nodes) // 2
        return (
            {"BinaryExpr": {"left": join(nodes[:half]), "op": operation, "right": join(nodes[half:])}}
            if half
            else nodes[0]
        )

    return join([rest, *reversed(operands)]) if len(operands) > 16 else node


def _expression(node: Node) -> pl.Expr:
    try:
        return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")
    except pl.exceptions.ComputeError:
        raise _Refusal(_TOO_DEEP) from None


def _node(expression: pl.Expr) -> Node:
    return json.loads(expression.meta.serialize(format="json"))


@dataclass(frozen=True)
class _Typed:
    node: Node
    dtype: pl.DataType
    largest: int | None = None  # of an integer or Boolean, in absolute value

    def cast(self, dtype: pl.DataType) -> "_Typed":
        if dtype == self.dtype:
            return self
        template = _node(pl.col("operand").cast(dtype))
        template["Cast"]["expr"] = self.node
        return _Typed(template, dtype, self.largest if dtype.is_integer() else None)


class _Rewriter:
    def __init__(self, columns: Mapping[str, str], schema: Mapping[str, pl.DataType]) -> None:
        self.columns = columns
        self.frame = pl.DataFrame(
            {name: pl.Series([None], dtype=schema[name]) for name in schema.keys() & columns.values()}
        )

    def rewrite(self, node: Node) -> _Typed:
        if "Column" in node:
            if self.columns.get(node["Column"]) not in self.frame.columns:
                raise _Refusal(f"there is no column {node['Column']!r}")
            # Unlike pl.col, this node is never read as a pattern.
            return self.typed({"Column": self.columns[node["Column"]]})
        if "Literal" in node:
            return self.literal(node)
        node = _balanced(node)
        operation, slots = _operation(node), _slots(node)
        operands, largest = _prepare(operation, [self.rewrite(holder[key]) for holder, key in slots])
        if operation in _COMPARISONS | _NAN_BLIND:
            operands = list(map(_nan_as_null, operands))
        if operation == "Div":
            operands[1] = _divisor(*operands)
        for (holder, key), operand in zip(slots, operands, strict=True):
            holder[key] = operand.node
        if operation == "Strptime":
            _assume_iso_dates(node)
        return self.typed(node, largest)

    def literal(self, node: Node) -> _Typed:
        match node["Literal"]:
            case {"Dyn": {"Int": value}}:
                return self.typed(node, abs(value))
            case {"Dyn": {"Float": None}}:
                raise _Refusal("a number in it is too large")
            case {"Scalar": {"Decimal": [digits, _, scale]}}:
                whole, fraction = divmod(digits, 10**scale)
                return self.literal({"Literal": {"Dyn": {"Float": digits / 10**scale} if fraction else {"Int": whole}}})
        return self.typed(node)

    def typed(self, node: Node, largest: int | None = None) -> _Typed:
        (dtype,) = self.frame.lazy().select(_expression(node)).collect_schema().dtypes()
        if isinstance(dtype, pl.Decimal):
            return _Typed(node, dtype, 10**dtype.precision).cast(pl.Float64() if dtype.scale else pl.Int128())
        if dtype == pl.Boolean:
            return _Typed(node, dtype, 1)
        if dtype.is_integer() and largest is None:
            largest = pl.select(dtype.max()).item() + 1  # type: ignore[attr-defined]
        return _Typed(node, dtype, largest)


def _prepare(operation: str, operands: list[_Typed]) -> tuple[list[_Typed], int | None]:
    """The operands in types that keep the operation right, and a bound on its result if that is an integer."""
    if operation in _COMPARISONS:
        # Single precision stays, so that x = 0.1 finds the 0.1 that the file stored.
        left, right = operands
        if operation in _ORDERINGS and _operation(left.node) in _ORDERINGS and right.dtype != pl.Boolean:
            raise _Refusal("a < x < b compares true or false with b; write a < x AND x < b")
        return [_comparable(left, right), _comparable(right, left)], None
    if operation in _LOGIC and any(each.dtype not in (pl.Boolean, pl.Null) for each in operands):
        # Polars would combine the bits, so that 1 AND 2 is 0.
        raise _Refusal("AND and OR join conditions; write a comparison on each side, such as 'x <> 0'")
    if operation in _NUMERIC and any(each.dtype == pl.String for each in operands):
        raise _Refusal("it does arithmetic on text")
    bounds = [each.largest for each in operands if each.largest is not None]
    if operation in _LARGEST_RESULT and len(bounds) == len(operands):
        largest = _LARGEST_RESULT[operation](*bounds)
        if largest < 2**127:
            return [each.cast(pl.Int128()) for each in operands], largest
        return [each.cast(pl.Float64()) for each in operands], None
    if operation in _NUMERIC or operation in _LARGEST_RESULT:
        operands = [
            each.cast(pl.Float64()) if each.largest is not None and _all_numbers(operands) else each
            for each in operands
        ]
    return [each.cast(pl.Float64()) if each.dtype.is_float() else each for each in operands], None


def _nan_as_null(operand: _Typed) -> _Typed:
    """Polars holds NaN to be larger than any number, so that ln(-1) > 0 and 0 / 0 > 0 would be true."""
    if not operand.dtype.is_float() or "Literal" in operand.node:
        return operand
    return _Typed(_node(_expression(operand.node).fill_nan(None)), operand.dtype)


def _all_numbers(operands: list[_Typed]) -> bool:
    return all(each.dtype.is_float() or each.largest is not None for each in operands)


def _divisor(dividend: _Typed, divisor: _Typed) -> _Typed:
    """A constant divisor as a column. Polars would multiply by its reciprocal, which makes floor(49 / 49) zero."""
    column = next((node for node in _walk(dividend.node) if "Column" in node), None)
    if column is None or divisor.dtype != pl.Float64 or any("Column" in node for node in _walk(divisor.node)):
        return divisor
    zeros = _expression(column).is_null().cast(pl.Float64) * 0
    return _Typed(_node(zeros + _expression(divisor.node)), divisor.dtype)


def _comparable(operand: _Typed, other: _Typed) -> _Typed:
    if not other.dtype.is_temporal():
        return operand
    if operand.dtype.is_numeric():
        # Polars would compare the count of days since 1970.
        raise _Refusal("it compares a date or time with a number; write the date as '2020-01-31', or use year(…)")
    if "Literal" in operand.node and operand.dtype in (pl.String, pl.List(pl.String)):
        return _Typed(_node(_read_times(pl.select(_expression(operand.node)).to_series(), other.dtype)), other.dtype)
    return operand


def _read_times(text: pl.Series, dtype: pl.DataType) -> pl.Expr:
    """A text constant, or a list of them, as constants of a temporal `dtype`."""
    values = text.explode() if text.dtype == pl.List else text
    if dtype == pl.Time:
        times = values.str.to_time(strict=False)
    else:
        # A day-first or month-first guess could be the wrong one.
        iso = values.str.contains(r"^\d{4}-\d\d-\d\d").all()
        zone = getattr(dtype, "time_zone", None)
        times = values.str.to_datetime(time_zone=zone, strict=False) if iso else values.clear(len(values))
    if times.has_nulls():
        raise _Refusal("write a date as '2020-01-31', and a time as '2020-01-31 14:30:00'")
    if text.dtype == pl.List:
        return pl.lit(times.cast(dtype).to_list(), dtype=pl.List(dtype))
    return pl.lit(times.item(), dtype=times.dtype)


def _assume_iso_dates(node: Node) -> None:
    """Polars would guess the format of date(text) afresh in each batch."""
    dtype, options = node["Function"]["function"]["StringExpr"]["Strptime"]
    if options["format"] is None:
        options["format"] = "%Y-%m-%d" if dtype == {"Literal": "Date"} else "%Y-%m-%d %H:%M:%S%.f"
