"""One check: fit, then judge."""

import time
from dataclasses import dataclass

import polars as pl

from fwl_cli import pipeline
from fwl_cli.analyses.check.baseline import DEFAULT_DRIFT, Baseline, judge_baseline
from fwl_cli.analyses.check.expectations import judge_expectations, parse_expectation
from fwl_cli.analyses.faults import as_fwl_error
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.records.request import Progress, Request
from fwl_cli.report.formats.saved import read_result
from fwl_cli.report.views.notices import failure_lines, warning_lines
from fwl_cli.report.views.verdicts import Fault, Judgement


@dataclass(frozen=True)
class Criteria:
    expect: tuple[str, ...] = ()
    baseline: str | None = None
    max_drift: float | None = None
    max_change: float | None = None


@dataclass(frozen=True)
class Check:
    name: str
    request: Request
    criteria: Criteria
    defect: str | None = None
    """What is wrong with its entry in the check file."""


def judge(check: Check, progress: Progress | None = None) -> Judgement:
    """An error is part of the judgement, so that it stops no other check and reaches the JUnit file."""
    try:
        return _judge(check, progress)
    except (Exception, pl.exceptions.PanicException) as error:
        fault = as_fwl_error(error)
        return Judgement(check.name, faults=[Fault(str(fault), fault.exit_code)])


def _judge(check: Check, progress: Progress | None) -> Judgement:
    started = time.perf_counter()
    _refuse_defects(check)
    expectations = [parse_expectation(text) for text in check.criteria.expect]
    baseline = _read_baseline(check.criteria)
    result = pipeline.run(check.request, progress)
    verdicts = [*judge_expectations(expectations, result), *(judge_baseline(baseline, result) if baseline else ())]
    faults = [Fault(line, NotEstimableError.exit_code) for line in failure_lines(result)]
    if not verdicts and not faults:
        raise NotEstimableError("The data gave no fit to check.")
    return Judgement(check.name, verdicts, faults, warning_lines(result), time.perf_counter() - started)


def _refuse_defects(check: Check) -> None:
    criteria = check.criteria
    if check.defect:
        raise InputError(check.defect)
    for flag, limit in (("--max-drift", criteria.max_drift), ("--max-change", criteria.max_change)):
        if limit is not None and criteria.baseline is None:
            raise InputError(f"{flag} applies to --baseline, which was not given.")
        if limit is not None and not limit >= 0:
            raise InputError(f"{flag} is {limit:g}, but must be 0 or more.")
    if not criteria.expect and criteria.baseline is None:
        raise InputError("There is nothing to check. Give --expect, as in --expect 'coef > 0', or --baseline.")
    if criteria.baseline == check.request.file == "-":
        raise InputError("FILE and --baseline cannot both be standard input.")


def _read_baseline(criteria: Criteria) -> Baseline | None:
    if criteria.baseline is None:
        return None
    max_drift = DEFAULT_DRIFT if criteria.max_drift is None else criteria.max_drift
    return Baseline(criteria.baseline, read_result(criteria.baseline), max_drift, criteria.max_change)
