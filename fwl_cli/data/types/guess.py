"""The first guess at the types of a table's columns, from what the file declares and from its first rows."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from fwl_cli.data.files.part import Member
from fwl_cli.data.files.sheet import Hints
from fwl_cli.data.files.table import Table
from fwl_cli.data.types.cleaning import Marks, column_marks
from fwl_cli.data.types.column import Column, stored_type
from fwl_cli.data.types.labels import levels_type, tidy_labels
from fwl_cli.data.types.reader import Reader
from fwl_cli.data.types.rule import REFUSED, Typed, TypeRule, Use, looks_grouped, proven_marks
from fwl_cli.data.types.shapes import BLANKS, Shape, Tally, tally_few
from fwl_cli.errors import InputError

_SAMPLE_CELLS = 4000
_SAMPLE_ROWS = (20, 300)
_PLAIN = {".": (Shape.POINT, Shape.POINT_OR_GROUP), ",": (Shape.COMMA, Shape.COMMA_OR_GROUP)}

Texts = Sequence[str | None]


def named_reader(
    table: Table, columns: Sequence[str], *, categories: Collection[str], outcomes: Collection[str]
) -> Reader:
    """Without outcomes this is for a copy rather than a fit, so what the format stores as text stays text."""
    uses = [Use(name, name in categories and name not in outcomes, name in outcomes) for name in columns]
    return replace(guess_types(table, by_position(table, uses), keep_text=not outcomes), review=None)


def by_position(table: Table, uses: Sequence[Use]) -> dict[int, Use]:
    positions = {name: position for position, name in enumerate(table.columns)}
    return {positions[use.name]: use for use in uses}


def guess_types(table: Table, uses: Mapping[int, Use], *, keep_text: bool = False) -> Reader:
    sheet, sources = next(file for file in table.files if file[0] is table.first[0])
    member = None if sheet.sample is None else Member(sheet.sample, None, sources)
    marks = column_marks(table.reading.na, table.columns)
    stored = {position: table.stored(position) for position in uses}
    texts = [position for position in uses if stored[position] == pl.String]
    if member:
        cells = _sample(member, texts)
    else:
        cells = {at: [value] for at in texts if sheet.pieces and isinstance(value := sources[at], str)}
    samples = {position: _tally(cells.get(position, ()), marks[position]) for position in uses}
    rule = TypeRule(table.reading.decimal, sheet.separator, partial(_marks_in_file, member, len(table.columns)))
    rule = rule.knowing((use, samples[position]) for position, use in uses.items())
    # Where every column is stored as text, or even the outcome, the file's types say nothing.
    is_dump = set(sheet.dtypes) == {pl.String()} or any(
        uses[at].outcome and not (uses[at].numeric or uses[at].period) and table.categorical(at) is None for at in texts
    )
    is_typed = member is None and (keep_text or not is_dump)
    columns = []
    for position, use in uses.items():
        column = _declared(table, position, use, marks[position])
        if column is None:
            declared = is_typed and position < len(sheet.columns) and not stored[position].is_numeric()
            declared = (declared or table.categorical(position) is not None) and not use.outcome
            category = use.category or (declared and (keep_text or table.categorical(position) is not None))
            use = replace(use, declared=declared, category=category)
            column = _sampled(position, use, marks[position], cells.get(position, ()), samples[position], rule)
        elif column.labels is None and stored[position] != pl.Duration:
            stored[position] = column.typed.dtype
        columns.append(column)
    dtypes, date_order = tuple(stored.values()), table.reading.date_order
    return Reader(tuple(columns), dtypes, rule, date_order, table.notes, table.review)


def _declared(table: Table, position: int, use: Use, marks: Marks) -> Column | None:
    """The column as the format types it, or None where its cells must tell."""
    dtype, order = stored_type(table.stored(position), use), table.categorical(position)
    is_number = dtype is not None and dtype.is_numeric()
    labels = {code: name for code, name in (table.labels(position) or {}).items() if isinstance(code, str) != is_number}
    labels = dict(sorted(labels.items()))
    if order and not labels and is_number:
        labels = {float(level): level.removesuffix(".0") for level in order}
    elif order and not labels and dtype is None:
        labels = {level: level for level in tidy_labels(dict(enumerate(order))).values()}
    if labels and use.outcome and dtype is not None:
        return Column(position, use, Typed(dtype), marks, labels=tidy_labels(labels))
    if labels and not use.outcome:
        use, labels = replace(use, category=use.category or bool(order) or not is_number), tidy_labels(labels)
        return Column(position, use, Typed(levels_type(labels)), marks, labels=labels)
    if dtype is None:
        return None
    use = replace(use, category=use.category or (order is not None and not use.outcome))
    return Column(position, use, Typed(pl.Float64() if dtype == pl.Duration else dtype), marks)


def _sampled(position: int, use: Use, marks: Marks, cells: Texts, sample: Tally, rule: TypeRule) -> Column:
    """A fault in the sample waits for `settle`, since the whole column may tell another story."""
    decimal = rule.likely_decimal
    try:
        typed = rule.judge(use, sample, lambda _: "", marks.settles_na)
    except InputError:
        typed = REFUSED if use.excusable and sample.has(Shape.WORD) else Typed(pl.Float64(), decimal)
    plain = None
    if typed == Typed(pl.Float64(), decimal) and not use.category and not sample.has(Shape.WORD, Shape.TRUTH):
        # Only a fraction shows that the column holds no codes, whose zeros and digits a float would lose.
        awkward = re.search(f"[^-+0-9{decimal}A-Za-z#/<>\n]", "\n".join(c.lstrip() for c in cells if c and c != "."))
        if not (awkward or looks_grouped(sample)):
            plain = next((shape for shape in _PLAIN[decimal] if sample.has(shape)), None)
    return Column(position, use, typed, marks, sample, plain)


def _sample(member: Member, positions: Sequence[int]) -> dict[int, Texts]:
    if not positions:
        return {}
    least, most = _SAMPLE_ROWS
    rows = min(max(_SAMPLE_CELLS // len(positions), least), most)
    loaded = zip(positions, member.load(positions, Hints()), strict=True)
    return {position: cells.head(rows).to_list() if cells.dtype == pl.String else [] for position, cells in loaded}


def _tally(cells: Texts, marks: Marks) -> Tally:
    trimmed = ((row, cell.strip(BLANKS)) for row, cell in enumerate(cells) if cell)
    return tally_few((row, cell) for row, cell in trimmed if cell and cell not in marks.texts)


def _marks_in_file(member: Member | None, width: int) -> frozenset[str]:
    """The decimal marks that the first rows prove, in any column of numbers."""
    tallies = [_tally(cells, Marks()) for cells in _sample(member, range(width)).values()] if member else []
    return proven_marks(tally for tally in tallies if not tally.has(Shape.WORD))
