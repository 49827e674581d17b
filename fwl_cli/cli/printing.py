"""How `fit` and `table` print: the options of a table for a paper, and where the text goes."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from fwl_cli.analyses.settings import Option
from fwl_cli.cli.options import PAPER
from fwl_cli.cli.streams import emit, rendered
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import union
from fwl_cli.records.result import Result
from fwl_cli.report.figures import counted
from fwl_cli.report.formats.latex import to_latex
from fwl_cli.report.layout import Line
from fwl_cli.report.views.fits import for_paper
from fwl_cli.report.views.phrases import LIST_COMMA, listed
from fwl_cli.report.views.side_by_side import Style, is_part, shown_names, shown_terms, side_by_side

FormatOrEnding = Annotated[
    Literal["table", "json", "csv", "markdown", "latex"] | None,
    Option("NAME", "table (the default), json, csv, markdown or latex."),
]
Output = Annotated[str, Option("PATH", "Write to this file. Its ending may choose the format.", short="-o")]

_MOST_DECIMALS = 7
_MOST_SUBSET_COLUMNS = 16
_ENDINGS = {"": "table", ".txt": "table", ".json": "json", ".csv": "csv", ".md": "markdown", ".tex": "latex"}
_option = partial(Option, section=PAPER)


@frozen()
class Paper:
    title: Annotated[str | None, _option("TEXT", "A title; in LaTeX, the caption of a table environment.")] = None
    labels: Annotated[tuple[str, ...], _option("TEXT...", "A heading for each column, in place of (1), (2), ...")] = ()
    rename: Annotated[tuple[str, ...], _option("NAME=TEXT...", "Show a term, outcome or effect under this name.")] = ()
    keep: Annotated[tuple[str, ...], _option("PATTERN...", "Show only these terms, in this order.")] = ()
    drop: Annotated[tuple[str, ...], _option("PATTERN...", "Do not show these terms.")] = ()
    control_group: Annotated[
        tuple[str, ...], _option("TEXT=COLS...", "One row for several controls, as in 'Family=kids,spouse_*'.")
    ] = ()
    mean: Annotated[bool, _option("", "Add the outcome's mean.")] = False
    stars: Annotated[bool, _option("", "Mark p below 0.10, 0.05 and 0.01.")] = False
    decimals: Annotated[int | None, _option("N", "Decimal places; by default three digits of the SE.")] = None
    raw_latex: Annotated[bool, _option("", "Leave the LaTeX in the title, labels and new names as typed.")] = False

    def refuse_defects(self, format: str) -> None:
        if self != Paper() and format in ("json", "csv"):
            name = next(name for name, value in vars(self).items() if value != getattr(Paper, name))
            raise InputError(f"--{name.replace('_', '-')} shapes a table, and {format} holds everything. Leave it out.")
        if self.raw_latex and format != "latex":
            raise InputError("--raw-latex applies to --format latex, which was not given.")
        if self.decimals is not None and not 0 <= self.decimals <= _MOST_DECIMALS:
            raise InputError(f"--decimals is {self.decimals}, and must be from 0 to {_MOST_DECIMALS}")


def format_for(format: str | None, output: str) -> str:
    if chosen := format or _ENDINGS.get(Path(output).suffix.lower()):
        return chosen
    raise InputError(f"-o {output}: end the name in .txt, .md, .tex, .json or .csv, or give --format.")


@contextmanager
def destination(output: str, inputs: Sequence[str]) -> Iterator[Callable[[str], object]]:
    """What writes text to `output`. Enter before long work, since it refuses what cannot be written."""
    if output == "-":
        yield emit
        return
    from fwl_cli.data.write.output import whole_file

    with whole_file(output, inputs) as stream:
        yield lambda text: stream.write(text.encode(errors="backslashreplace"))


def paper_table(models: Sequence[tuple[str, Result]], paper: Paper, format: str, output: str) -> str:
    """A column for each fit, headed by its model's name if the user gave it one."""
    columns = [(result.model, fit) for _, result in models for fit in result.fits]
    names = [re.sub(r"^check \d+$", "", name) for name, result in models for _ in result.fits]
    if not columns:
        return ""
    if any(result.model.optional for _, result in models) and len(columns) > _MOST_SUBSET_COLUMNS:
        return _summaries(models, paper, format, output)
    typed: dict[str, str] = {}

    def text(words: str) -> str:
        """With --raw-latex, a token that passes through escaping, and that no name in the data can imitate."""
        return typed.setdefault(words, f"x{os.urandom(8).hex()}x") if paper.raw_latex else words

    controls = union(fit.controls for _, fit in columns)
    style = Style(
        labels=[text(label) for label in _labels(paper.labels, len(columns))] or names,
        names={name: text(new) for name, new in new_names(paper.rename, shown_names(columns)).items()},
        decimals=paper.decimals,
        stars=paper.stars,
        mean=paper.mean,
        terms=_terms(paper, shown_terms(columns)),
        groups={text(label): members for label, members in map(partial(_group, controls), paper.control_group)},
    )
    blocks = side_by_side(columns, style)
    if format != "latex":
        return rendered([[Line(paper.title, "strong")], *blocks] if paper.title else blocks, format, output)
    latex = to_latex(blocks, paper.title and text(paper.title))
    for words, token in typed.items():
        latex = latex.replace(token, words)
    return latex


def _summaries(models: Sequence[tuple[str, Result]], paper: Paper, format: str, output: str) -> str:
    if paper != Paper():
        raise InputError(
            f"--optional gives more than {_MOST_SUBSET_COLUMNS} fits, which are summarised and have no columns to "
            "shape. Leave out the options of a table for a paper, or choose the columns with --steps."
        )
    parts = [[[Line(name, "strong")] if name else [], *for_paper(result)] for name, result in models]
    return rendered([block for part in parts for block in part], format, output)


def _labels(typed: Sequence[str], fits: int) -> Sequence[str]:
    """A comma separates labels only where they would otherwise be too few."""
    if len(typed) in (0, fits):
        return typed
    labels = [label.strip() for item in typed for label in item.split(",")]
    if len(labels) != fits:
        raise InputError(f"--labels gives {counted(len(labels), 'label')} for {counted(fits, 'fit')}")
    return labels


def new_names(items: Sequence[str], known: Collection[str]) -> dict[str, str]:
    names = {}
    for item in items:
        # A level's own name holds an equals sign, so the longest known name wins.
        if not (matches := [name for name in known if item.startswith(f"{name}=")]):
            raise InputError(f"--rename {item!r} should be NAME=TEXT, with a name among {listed(sorted(known), 20)}")
        name = max(matches, key=len)
        names[name] = item[len(name) + 1 :]
    return names


def _terms(paper: Paper, terms: Sequence[str]) -> list[str]:
    dropped = set(_matching("--drop", paper.drop, terms))
    kept = [term for term in _matching("--keep", paper.keep, terms) or terms if term not in dropped]
    if not kept:
        raise InputError("--drop leaves no term to show. Drop fewer, or add the controls with --show-controls.")
    return kept


def _group(controls: Sequence[str], item: str) -> tuple[str, list[str]]:
    label, _, patterns = item.rpartition("=")
    if not label:
        raise InputError(f"--control-group {item!r} should be TEXT=COLS, as in 'Family=kids,spouse_*'.")
    return label, _matching("--control-group", [patterns], controls)


def _matching(option: str, items: Sequence[str], names: Sequence[str]) -> list[str]:
    """A pattern is a name, a category for all its levels, or a glob."""
    found = []
    for pattern in union([item] if item in names else map(str.strip, re.split(LIST_COMMA, item)) for item in items):
        exact = [name for name in names if is_part(name, pattern)]
        if not (matches := exact or [name for name in names if fnmatchcase(name, pattern)]):
            raise InputError(f"{option} {pattern!r} matches none of these: {listed(names, 20) or 'there are none'}.")
        found += matches
    return list(dict.fromkeys(found))
