"""SQL, for --where, --derive, --expect and the terms of a model."""

import re
from collections.abc import Mapping

import polars as pl

from fwl_cli.data.spec.sql.operands import Operand, Scope, stored_operands
from fwl_cli.data.spec.sql.rewriter import Rewriter
from fwl_cli.data.spec.sql.syntax import BASES, NOT_ROW_WISE, RefusalError, explained, quoted
from fwl_cli.data.spec.sql.tree import (
    FAILURES,
    columns_in,
    operands_of,
    operation_of,
    parse,
)
from fwl_cli.errors import InputError

_DERIVE = re.compile(r'\s*(?:"((?:[^"]|"")+)"|([^="<>!]+?))\s*=(?!=)\s*(\S.*?)\s*', re.DOTALL)


def split_derive(text: str) -> tuple[str, str]:
    """The name and the SQL of 'name = SQL'. The name may be in double quotes."""
    with explained(text, "--derive"):
        match = _DERIVE.fullmatch(text)
    name = (match[2] or match[1].replace('""', '"')).strip() if match else ""
    if not match or not name:
        raise InputError(f"--derive {quoted(text)} is not of the form 'name = SQL', such as 'log_wage = ln(wage)'.")
    return name, match[3]


def names_in(sql: str, option: str) -> list[str]:
    """The columns that `sql` mentions, as typed, each once."""
    with explained(sql, option):
        return columns_in(parse(sql))


def columns_made_by(sql: str, option: str) -> list[str]:
    """An expression is its own name. The columns of a spline or polynomial are numbered."""
    with explained(sql, option):
        if (function := operation_of(tree := parse(sql))) not in BASES:
            return [sql]
        match operands_of(tree):
            case [_, {"Literal": {"Dyn": {"Int": int(count)}}}] if 1 <= count <= BASES[function]:
                return [f"{sql}[{number}]" for number in range(1, count + 1)]
        raise RefusalError(f"write {function}(x, k), where k is the number of columns, from 1 to {BASES[function]}")


def compile_sql(sql: str, option: str, columns: Mapping[str, str], schema: Mapping[str, pl.DataType]) -> pl.Expr:
    """`sql` as an expression on a frame of `schema` whose text is only text."""
    return compile_in(Scope(stored_operands(schema)), sql, option, columns).expression


def compile_in(scope: Scope, sql: str, option: str, columns: Mapping[str, str], *, basis: int | None = None) -> Operand:
    """`columns` maps each typed name to the scope's. The steps that must run first are added to the scope.

    `basis` picks one column of a spline or polynomial, from 0.
    For --where and --expect it is a condition. Integer arithmetic gives Int128, or Float64 where that could overflow.
    """
    with explained(sql, option):
        scope.origin = f"{option} {quoted(sql)}"
        try:
            rewriter = Rewriter(scope, columns)
            result = rewriter.rewrite(parse(sql)) if basis is None else rewriter.whole(parse(sql))[basis]
            row = scope.empty_row(result.node)
            if not result.expression.meta.is_row_separable(schema=row.schema):
                raise RefusalError(NOT_ROW_WISE)
            # Some type errors surface only when there is a row to evaluate.
            row.select(result.expression)
        except FAILURES as error:
            raise RefusalError(evaluation_fault(error)) from None
        if option.startswith(("--where", "--expect")) and result.dtype != pl.Boolean:
            raise RefusalError("it is not a condition that is true or false; write a comparison, such as 'x <> 0'")
        return result


def evaluation_fault(error: BaseException) -> str:
    if "regex" in str(error):
        return "its pattern is no valid regular expression; put a backslash before a sign that stands for itself"
    if re.search("format|chrono", str(error)):
        return "its format does not suit the dates; write one such as '%Y-%m-%d'"
    return (
        "a function or operator is given a value that it cannot take; check which columns are numbers, text and dates "
        "with `fwl columns`, and convert one with cast(x as double), cast(x as varchar) or cast(x as date)"
    )
