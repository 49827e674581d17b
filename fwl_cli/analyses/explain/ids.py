"""`--id`: the rows that an explanation names, by a column of the input."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fwl_cli.batch import label
from fwl_cli.data.spec.names import Names
from fwl_cli.errors import InputError
from fwl_cli.pipeline import Run
from fwl_cli.records.explanation import Explained, Explanation, Removal


def find_id(typed: str, run: Run) -> str:
    if run.model.instruments:
        raise InputError("--id names influential rows, which are not defined with --instruments. Leave it out.")
    if typed in run.model.derive and typed not in run.table.columns:
        raise InputError(f"--id: '{typed}' is derived. Name a column of {run.table.name}.")
    return Names(run.table.columns, run.table.name).column(typed, "--id")


def with_ids(explained: Explained, column: str, run: Run) -> Explained:
    every = (found for by_term in explained.explanations for found in by_term.values())
    ids = _read(sorted({row for found in every for row in _rows(found)}), column, run)
    named = tuple({term: _named(found, ids) for term, found in by_term.items()} for by_term in explained.explanations)
    return replace(explained, explanations=named, id=column)


def _rows(found: Explanation) -> Iterator[int]:
    yield from (each.row for each in found.influential_rows or ())
    for removal in (found.flips.sign, found.flips.significance) if found.flips else ():
        yield from removal.rows if removal else ()


def _read(rows: list[int], column: str, run: Run) -> dict[int, str | None]:
    """The cells as they are stored. Only the parts that hold one of `rows`, which count from 1, are read again."""
    ids: dict[int, str | None] = {}
    position, starts = str(run.table.columns.index(column)), np.cumsum([1, *run.dataset.sizes])
    for part, start, own in zip(
        run.table.parts, starts, np.split(rows, np.searchsorted(rows, starts[1:])), strict=False
    ):
        if len(own):
            cells = run.table.cells(part)[position].gather(own - start).to_list()
            ids.update(zip(own.tolist(), map(_text, cells), strict=True))
    return ids


def _text(cell: str | float | None) -> str | None:
    """Stata and Excel store whole numbers as floats."""
    return None if cell is None else label(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _named(found: Explanation, ids: Mapping[int, str | None]) -> Explanation:
    def named(removal: Removal | None) -> Removal | None:
        return removal and replace(removal, ids=tuple(ids[row] for row in removal.rows))

    flips = found.flips and replace(
        found.flips, sign=named(found.flips.sign), significance=named(found.flips.significance)
    )
    rows = found.influential_rows and tuple(replace(each, id=ids[each.row]) for each in found.influential_rows)
    return replace(found, influential_rows=rows, flips=flips)
