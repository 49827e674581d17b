"""The overview of a file's columns, as a report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fwl_cli.report.figures import aligned, counted, figure
from fwl_cli.report.formats.rows import csv_text
from fwl_cli.report.layout import Block, Grid, Line, Row
from fwl_cli.report.views.notices import group_label

_LEVELS_WIDTH = 32
_HEADINGS = {"mean": "mean", "sd": "SD", "min": "min", "p25": "25%", "median": "median", "p75": "75%", "max": "max"}

Document = Mapping[str, Any]


def column_blocks(overview: Document) -> list[Block]:
    """How each column is read, and then the statistics. The first grid has the range already."""
    columns = overview["columns"]
    header = Row("column", ["read as", "missing", "range or levels"], "strong")
    types = Grid([header], [_type_row(column) for column in columns])
    keys = [key for key in _HEADINGS if key not in ("min", "max")]
    return [[_title(overview)], types, *_statistics(overview, keys, levels="groups" in overview), _problems(overview)]


def summary_blocks(overview: Document) -> list[Block]:
    """A paper's table of summary statistics."""
    return [*_statistics(overview, list(_HEADINGS), levels=True), [_title(overview)], _problems(overview)]


def columns_csv(overview: Document) -> str:
    """A row for each column, or with groups, for each group and column."""
    records = [
        column | {"group": group_label(part.get("group"))}
        for part in overview.get("groups", [overview])
        for column in part["columns"]
    ]
    return csv_text(["name", "group", "type", "n", "missing", *_HEADINGS, "levels", "problem"], records)


def _title(overview: Document) -> Line:
    filtered = f" ({overview['filtered']:,} filtered out)" if overview["filtered"] else ""
    rows, columns = counted(overview["rows"], "row"), counted(len(overview["columns"]), "column")
    return Line(f"{overview['file']}: {rows}{filtered}, {columns}", "strong")


def _problems(overview: Document) -> list[Line]:
    return [Line(column["problem"], "bad") for column in overview["columns"] if column["problem"]]


def _type_row(column: Document) -> Row:
    name = column["name"] or "(unnamed)"
    if column["problem"]:
        return Row(name, [column["type"], "", "see below"], "bad")
    return Row(name, ["date" if column["dates"] else column["type"], f"{column['missing']:,}", _values(column)])


def _values(column: Document) -> str:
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


def _statistics(overview: Document, keys: Sequence[str], *, levels: bool) -> list[Block]:
    lines = list(_lines(overview, levels))
    filled = [figures for _, figures in lines if figures]
    if not filled:
        return []
    columns = [[f"{figures['n']:,}" for figures in filled]]
    columns += [aligned([_figure(figures, key) for figures in filled]) for key in keys]
    cells = zip(*columns, strict=True)
    header = Row("", ["N", *(_HEADINGS[key] for key in keys)], "strong")
    return [Grid([header], [Row(label, next(cells) if figures else ()) for label, figures in lines])]


def _lines(overview: Document, levels: bool) -> Iterator[tuple[str, Document]]:
    """Labels with their figures. With groups, each number or level heads a line for every group."""
    groups = overview.get("groups", [])
    for at, column in enumerate(overview["columns"]):
        if not column["name"] or (groups and column["name"] in groups[0]["group"]):
            continue
        is_number = column["type"] in ("number", "boolean")
        for level in [None] if is_number else (levels and column["counts"]) or ():
            label = column["name"] if is_number else f"{column['name']}={level}"
            yield label, {} if groups else _figures(column, level)
            for group in groups:
                yield "  " + group_label(group["group"]), _figures(group["columns"][at], level)


def _figures(column: Document, level: str | None) -> Document:
    """A level's mean is its share."""
    if level is None:
        return column
    return {"n": column["n"], "mean": column["counts"].get(level, 0) / column["n"] if column["n"] else None}


def _figure(figures: Document, key: str) -> str:
    """To the third digit of the SD."""
    if (value := figures.get(key)) is None:
        return ""
    scale = figures.get("sd", 0.5) or abs(value) or 1
    is_whole = key not in ("mean", "sd") and value % 1 == 0
    return figure(value, 0 if is_whole and abs(value) < 1e9 else math.floor(math.log10(min(scale, 1e300))) - 2)
