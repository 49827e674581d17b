"""The overview of a file's columns, as a report."""

from collections.abc import Mapping
from typing import Any

from fwl_cli.report.figures import counted
from fwl_cli.report.layout import Block, Grid, Line, Row

_LEVELS_WIDTH = 32


def column_blocks(overview: Mapping[str, Any]) -> list[Block]:
    columns = overview["columns"]
    title = f"{overview['file']}: {counted(overview['rows'], 'row')}, {counted(len(columns), 'column')}"
    header = Row("column", ["read as", "missing", "range or levels"], "strong")
    problems = [Line(column["problem"], "bad") for column in columns if column["problem"]]
    return [[Line(title, "strong")], Grid([header], [_row(column) for column in columns]), problems]


def _row(column: Mapping[str, Any]) -> Row:
    name = column["name"] or "(unnamed)"
    if column["problem"]:
        return Row(name, [column["type"], "", "see below"], "bad")
    return Row(name, [column["type"], f"{column['missing']:,}", _values(column)])


def _values(column: Mapping[str, Any]) -> str:
    if column["type"] != "category":
        ends = (column["min"], column["max"])
        return "" if None in ends else " to ".join(f"{end:.15g}" if end % 1 == 0 else f"{end:.6g}" for end in ends)
    if column["levels"] is None:
        return "over 100,000 levels"
    if not column["levels"]:
        return ""
    text = f"{column['levels']:,}: {', '.join(column['first_levels'])}"
    is_whole = len(text) <= _LEVELS_WIDTH and column["levels"] == len(column["first_levels"])
    return text if is_whole else text[: _LEVELS_WIDTH - 1] + "…"
