"""Run checks: refuse what is unsound, fit the rest, then judge."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TypeVar

import polars as pl

from fwl_cli.analyses.check.baseline import Baseline, judge_baseline
from fwl_cli.analyses.check.criteria import Check, refuse_defects
from fwl_cli.analyses.check.expectations import Expectation, judge_expectations, parse_expectation
from fwl_cli.analyses.faults import as_fwl_error
from fwl_cli.data.write.output import check_destination, whole_file
from fwl_cli.errors import FwlError, InputError, NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.pipeline import run_many
from fwl_cli.records.request import Progress
from fwl_cli.records.result import Result
from fwl_cli.report.formats.json_format import result_document, to_json
from fwl_cli.report.formats.saved import read_result
from fwl_cli.report.views.notices import failure_lines, note_lines, warning_lines
from fwl_cli.report.views.phrases import thin_lines
from fwl_cli.report.views.verdicts import CheckFault, Judgement, Verdict, exit_code

T = TypeVar("T")


@frozen()
class _Plan:
    """What can be read before the fit, which may be long."""

    check: Check
    expectations: Sequence[Expectation]
    baseline: Baseline | None


def judge(checks: Sequence[Check], progress: Progress | None = None, *, update: bool = False) -> list[Judgement]:
    """An error is part of a judgement, so that it stops no other check and reaches the JUnit file.

    With `update`, the baselines are not judged but replaced, provided that everything else passes.
    """
    if update:
        _refuse_update(checks)
    plans = [_attempt(partial(_plan, check, update)) for check in checks]
    # The controls' rows are for reading. An expectation is about the treatments.
    requests = [replace(plan.check.request, show_controls=False) for plan in plans if isinstance(plan, _Plan)]
    results = _attempt(partial(run_many, requests, progress))
    each_result = repeat(results) if isinstance(results, FwlError) else iter(results)
    judgements, fitted = [], []
    for check, plan in zip(checks, plans, strict=True):
        found: Judgement | Result | FwlError = plan if isinstance(plan, FwlError) else next(each_result)
        if isinstance(plan, _Plan) and isinstance(found, Result):
            fitted.append((plan, found))
            found = _attempt(partial(_judge, plan, found, update))
        faults = [CheckFault(str(found), found.exit_code)] if isinstance(found, FwlError) else []
        judgements.append(found if isinstance(found, Judgement) else Judgement(check.name, faults=faults))
    if not update:
        return judgements
    if exit_code(judgements):
        kept = "No baseline is updated until every check passes."
        return [replace(each, notes=[*each.notes, kept]) if each.status != "pass" else each for each in judgements]
    return [_update(judgement, *pair) for judgement, pair in zip(judgements, fitted, strict=True)]


def _attempt(action: Callable[[], T]) -> T | FwlError:
    try:
        return action()
    except (Exception, pl.exceptions.PanicException) as error:
        return as_fwl_error(error)


def _plan(check: Check, update: bool) -> _Plan:
    refuse_defects(check)
    path = check.criteria.baseline
    # An older file is read even for an update, so that a mistyped path overwrites nothing but a result.
    is_new = update and path and not (Path(path).exists() and Path(path).stat().st_size)
    baseline = None if path is None or is_new else Baseline(read_result(path), check.criteria)
    return _Plan(check, [parse_expectation(text) for text in check.criteria.expect], baseline)


def _judge(plan: _Plan, result: Result, update: bool) -> Judgement:
    if not result.fits and not result.failures:
        raise NotEstimableError("The data gave no fit to check.")
    verdicts = list(judge_expectations(plan.expectations, result))
    if plan.baseline and not update:
        verdicts += judge_baseline(plan.baseline, result)
    faults = [CheckFault(line, NotEstimableError.exit_code) for line in failure_lines(result)]
    notes = [*note_lines(result), *thin_lines(result.fits)]
    seconds = sum(time for fit in result.fits for stage, time in fit.timings.items() if not stage.startswith("fwl_"))
    return Judgement(plan.check.name, verdicts, faults, warning_lines(result), notes, seconds)


def _refuse_update(checks: Sequence[Check]) -> None:
    owners: dict[str, Check] = {}
    for check in checks:
        if (path := check.criteria.baseline) is None:
            continue
        if path == "-":
            raise InputError("--update-baseline needs --baseline to name a file.")
        check_destination(path, [each.request.file for each in checks])
        if (first := owners.setdefault(os.path.realpath(path), check)).request != check.request:
            raise InputError(
                f"'{first.name}' and '{check.name}' differ in data or model, and would both write {path}. "
                "Give each its own baseline."
            )
    if not owners:
        raise InputError("--update-baseline has nothing to write. Name the file with --baseline, or in the check file.")


def _update(judgement: Judgement, plan: _Plan, result: Result) -> Judgement:
    """Says what the older baseline would have refused, since that is now accepted."""
    if (path := plan.check.criteria.baseline) is None:
        return judgement
    try:
        moves = judge_baseline(plan.baseline, result) if plan.baseline else ()
        accepted = [
            f"Accepted for {each.subject}, against the rule {each.rule}: {each.actual}."
            for each in moves
            if not each.passed
        ]
    except InputError:
        accepted = ["The older baseline was of another model."]
    with whole_file(path) as stream:
        stream.write(to_json(result_document(result)).encode())
    written = Verdict(True, path, "baseline updated" if plan.baseline else "baseline written", "")
    return replace(judgement, verdicts=[*judgement.verdicts, written], notes=[*judgement.notes, *accepted])
