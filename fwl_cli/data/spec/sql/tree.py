"""An expression as the tree that Polars parses it to."""

import io
import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from fwl_cli.data.spec.sql.syntax import NOT_ROW_WISE, OWN, TOO_DEEP, RefusalError, parse_fault, standard_sql

Node = Any
"""An expression as Polars writes it in JSON: {kind: body}."""

FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, UnicodeError)
ORDERINGS = {"Lt", "LtEq", "Gt", "GtEq"}
EQUALITIES = {"Eq", "NotEq", "EqValidity", "NotEqValidity", "IsIn"}
EXTREMES = {"MaxHorizontal", "MinHorizontal"}
_ROW_WISE_KINDS = {"Column", "Literal", "BinaryExpr", "Function", "Cast", "Ternary", "Alias"}


def parse(sql: str) -> Node:
    try:
        tree = to_node(pl.sql_expr(standard_sql(sql)))
    except FAILURES as error:
        raise RefusalError(parse_fault(sql, str(error))) from None
    if "Alias" in tree:
        # Polars takes a trailing word for the result's name, so 'age > 30 female' would ignore half of what was meant.
        raise RefusalError(
            f"{tree['Alias'][1]!r} is left over at the end; join conditions with AND, put text in single quotes, and "
            "put a name that holds a space in double quotes"
        )
    for node in walk(tree):
        if not isinstance(node, dict) or not node.keys() <= _ROW_WISE_KINDS:
            raise RefusalError(NOT_ROW_WISE)
        match node:
            case {"Function": {"input": [{"Literal": {"Scalar": {"String": str(name)}}}, *rest]}} if name[:1] == OWN:
                function, _, call = name[1:].partition(OWN)
                node["Function"] = {"input": rest, "function": function, "call": call}
    return tree


def walk(tree: Node) -> Iterator[Node]:
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(operands_of(node)))


def columns_in(tree: Node) -> list[str]:
    return list(dict.fromkeys(node["Column"] for node in walk(tree) if "Column" in node))


def slots(node: Node) -> list[tuple[Any, Any]]:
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


def operands_of(node: Node) -> list[Node]:
    return [holder[key] for holder, key in slots(node)]


def operation_of(node: Node) -> str:
    """The name of a node's operator or function, or else its kind."""
    match node:
        case {"BinaryExpr": {"op": str(name)}} | {"Function": {"function": str(name) | {"Sql": {"Binary": str(name)}}}}:
            return name
        case {"Function": {"function": family}}:
            (member,) = family.values()
            return str(next(iter(member)) if isinstance(member, dict) and member else member)
    return str(next(iter(node)))


def family_of(node: Node) -> str:
    """StringExpr for a function of text, TemporalExpr for one of dates, and so on."""
    function = node.get("Function", {}).get("function")
    return str(next(iter(function))) if isinstance(function, dict) else ""


def balanced(node: Node) -> Node:
    """A long run of +, AND or OR as a balanced tree, since Polars reads only shallow trees back."""
    operation, operands, rest = operation_of(node), [], node
    while operation in ("Plus", "And", "Or") and rest.get("BinaryExpr", {}).get("op") == operation:
        operands.append(rest["BinaryExpr"]["right"])
        rest = rest["BinaryExpr"]["left"]

    def join(nodes: list[Node]) -> Node:
        if half := len(nodes) // 2:
            return {"BinaryExpr": {"left": join(nodes[:half]), "op": operation, "right": join(nodes[half:])}}
        return nodes[0]

    return join([rest, *reversed(operands)]) if len(operands) > 16 else node


def to_expression(node: Node) -> pl.Expr:
    try:
        return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")
    except pl.exceptions.ComputeError:
        raise RefusalError(TOO_DEEP) from None


def to_node(expression: pl.Expr) -> Node:
    return json.loads(expression.meta.serialize(format="json"))


def column(name: str) -> pl.Expr:
    """Unlike pl.col, this never reads the name as a pattern."""
    return to_expression({"Column": name})
