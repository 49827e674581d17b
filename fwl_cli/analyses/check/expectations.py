"""`--expect`: conditions in SQL on the rows of a result."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

import polars as pl

from fwl_cli.data.spec.expressions import compile_sql, names_in
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, Value, term_name, union
from fwl_cli.records.result import Fit, Result
from fwl_cli.report.formats import rows
from fwl_cli.report.views.notices import subject_label, value_text
from fwl_cli.report.views.phrases import listed
from fwl_cli.report.views.verdicts import Verdict

# A result has a column of this name, which SQL reserves. Quoted text is matched only to be passed over.
_BARE_GROUP = re.compile(r"""('[^']*'|"[^"]*"|`[^`]*`)|\bgroup\b""")
_TEXT = r"'(?:[^']|'')*'"
_LITERAL = rf"(?:{_TEXT}|-?\d+(?:\.\d+)?\b)"
_LABEL = r"""(?:"(?:term|outcome|group(?:_[^"]+)?)"|\b(?:term|outcome|group(?:_\w+)?)\b)"""
_SUBJECT = rf"(?:(?:lower|upper|trim)\(\s*{_LABEL}\s*\)|{_LABEL})"
_EQUALS = r"(?:==?|<>|!=|is\s+(?:not\s+)?distinct\s+from)"
# Each way in which SQL picks rows by their name. Other text is matched only to be passed over.
_NAMINGS = [
    rf"(?P<subject>{_SUBJECT})\s*(?:{_EQUALS}|(?:not\s+|!)?(?P<like>i?like|regexp|~\*?))\s*(?P<names>{_LITERAL})",
    rf"(?P<subject>{_SUBJECT})\s*(?:not\s+)?in\s*\((?P<names>(?:\s*{_LITERAL}\s*,?)+)\)",
    rf"(?P<names>{_LITERAL})\s*{_EQUALS}\s*(?P<subject>{_SUBJECT})",
    rf"(?P<function>starts_with|ends_with)\(\s*(?P<subject>{_SUBJECT})\s*,\s*(?P<names>{_TEXT})",
    rf"case\s+(?P<subject>{_SUBJECT})\s+(?P<branches>when\b(?:{_TEXT}|(?!\b(?:case|end)\b)[^'])*)",
]
_MINDS_NULL = re.compile(r"\b(null|coalesce|ifnull)\b", re.IGNORECASE)
_ANY_FIGURE = (-1e100, 0.0, 1e100)


@frozen()
class Expectation:
    text: str
    sql: str
    names: Sequence[str]


def parse_expectation(text: str) -> Expectation:
    """Refuses what it can before the fit, which may be long."""
    sql = _BARE_GROUP.sub(lambda match: match[1] or '"group"', text)
    names = names_in(sql, "--expect")
    _refuse_unknown(
        [
            name
            for name in names
            if not name.startswith(("group_", "test", "bootstrap_", "overid_", "p_adjusted", "specification"))
            and name not in union(rows.METHOD_COLUMNS.values())
        ],
        list(rows.COLUMNS),
        text,
    )
    return Expectation(text, sql, names)


def judge_expectations(expectations: Sequence[Expectation], result: Result) -> Iterator[Verdict]:
    if not expectations or not result.fits:
        return
    for fit in result.fits:
        _require_references(result.model, fit)
    owners, records = zip(*((fit, row) for fit in result.fits for row in rows.fit_rows(result.model, fit)), strict=True)
    kinds = rows.COLUMNS | dict.fromkeys(rows.METHOD_COLUMNS.get(result.model.method, ()), float)
    frame = pl.DataFrame(records, schema_overrides=pl.Schema(kinds), infer_schema_length=None)
    for expectation in expectations:
        names = expectation.names
        _refuse_unknown(names, frame.columns, expectation.text)
        if not result.failures:  # What is absent may be in a fit that failed, which is an error already.
            _refuse_absent(expectation, frame)
        # A condition on the fit's own figures is the same on each of its terms, so it is told once.
        is_by_term = not rows.BY_TERM.isdisjoint(names)
        for index, holds in enumerate(_holds(expectation, frame)):
            fit, row = owners[index], records[index]
            if is_by_term or index == 0 or fit is not owners[index - 1]:
                actual = [f"{name} = {_shown(row[name])}" for name in names]
                actual += ["undefined, which fails"] if holds is None else []
                subject = subject_label(fit, str(row["term"]) if is_by_term else None)
                yield Verdict(bool(holds), subject, " ".join(expectation.text.split()), ", ".join(actual))


def _refuse_unknown(names: Sequence[str], known: Sequence[str], text: str) -> None:
    for name in names:
        if name not in known:
            near = get_close_matches(name.lower(), known, n=1)
            hint = f"Did you mean '{near[0]}'? " if near else ""
            for method in (method for method, own in rows.METHOD_COLUMNS.items() if name in own):
                hint = f"It comes with --method {method}. "
            raise InputError(
                f"--expect {text!r}: a result has no '{name}'. {hint}It has {', '.join(known)}. "
                "With --by COL, the group's value is group_COL."
            )


def _refuse_absent(expectation: Expectation, frame: pl.DataFrame) -> None:
    """`term <> 'B' or coef > 0` holds on every row if the term is called arm=B, and so checks nothing."""
    if all(name.startswith("group") for name in expectation.names):
        return  # It is about which groups there are.
    for naming in _NAMINGS:
        for match in re.finditer(f"{naming}|{_TEXT}", expectation.sql, re.IGNORECASE):
            found = match.groupdict()
            branches = re.findall(rf"\bwhen\s*({_LITERAL})", found.get("branches") or "", re.IGNORECASE)
            for name in branches or re.findall(_LITERAL, found.get("names") or ""):
                subject, function = found["subject"], found.get("function")
                sql = f"{function}({subject}, {name})" if function else f"{subject} {found.get('like') or '='} {name}"
                columns = names_in(sql, "--expect")
                if not any(_evaluate(Expectation(expectation.text, sql, columns), frame)):
                    values = [value_text(value) for value in frame[columns[0]].unique(maintain_order=True)]
                    raise InputError(
                        f"--expect {expectation.text!r}: no {columns[0]} matches {name}. "
                        f"The result has {listed(map(repr, values), 12)}."
                    )


def _holds(expectation: Expectation, frame: pl.DataFrame) -> list[bool | None]:
    """`None` where the answer hangs on an undefined figure, as in `case when p < 0.05 then false else true end`."""
    holds = _evaluate(expectation, frame)
    undefined = [name for name in expectation.names if frame[name].dtype.is_float() and frame[name].has_nulls()]
    if undefined and not _MINDS_NULL.search(expectation.sql):
        for value in _ANY_FIGURE:
            supposed = _evaluate(expectation, frame.with_columns(frame[name].fill_null(value) for name in undefined))
            holds = [None if each and other is False else each for each, other in zip(holds, supposed, strict=True)]
    return holds


def _require_references(model: Model, fit: Fit) -> None:
    """By default the reference is the first level in the data, so a new level could turn every sign."""
    for term in model.treat:
        use = fit.treatments.get(term_name(term))
        if use is None or use.reference is None or (fit.experiment and use.reference.casefold() == "control"):
            continue
        for column in term:
            has_levels = len(term) == 1 or any(f":{column}=" in f":{name}" for name in fit.estimate)
            if has_levels and column not in model.reference:
                level = use.reference if len(term) == 1 else "LEVEL"
                raise InputError(
                    f"The treatment '{column}' is a category, so its sign depends on which level is left out. "
                    f"Name that level, as in --reference '{column}={level}'."
                )


def _evaluate(expectation: Expectation, frame: pl.DataFrame) -> list[bool | None]:
    """`None` where the condition is null, or any number in it is NaN: Polars holds that NaN > 0."""
    condition = compile_sql(expectation.sql, "--expect", {name: name for name in expectation.names}, frame.schema)
    try:
        holds = _column(condition, frame)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"--expect {expectation.text!r} cannot be evaluated: {str(error).splitlines()[0]}") from error
    undefined = pl.repeat(False, frame.height, eager=True)
    pending = [condition]
    while pending:
        operands = pending.pop().meta.pop()
        for operand in operands:
            if (values := _column(operand, frame)).dtype.is_float():
                undefined |= values.is_nan().fill_null(False)
        pending += operands
    return [None if is_undefined else each for each, is_undefined in zip(holds, undefined, strict=True)]


def _column(expression: pl.Expr, frame: pl.DataFrame) -> pl.Series:
    return frame.with_columns(value=expression)["value"]


def _shown(value: Value | None) -> str:
    return "null" if value is None else f"{value:.6g}" if isinstance(value, float) else value_text(value) or "''"
