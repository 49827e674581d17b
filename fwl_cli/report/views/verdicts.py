"""What `fwl check` found, and its report."""

from collections.abc import Iterator, Sequence

from fwl_cli.frozen import frozen
from fwl_cli.report.figures import counted
from fwl_cli.report.formats.json_format import SCHEMA, Document
from fwl_cli.report.formats.rows import csv_text
from fwl_cli.report.layout import Block, Grid, Line, Row


@frozen()
class Verdict:
    passed: bool
    subject: str  # the outcome, group and term that were judged
    rule: str
    actual: str


@frozen()
class CheckFault:
    """Why a check, or one of its fits, could not be judged."""

    message: str
    exit_code: int


@frozen()
class Judgement:
    name: str
    verdicts: Sequence[Verdict] = ()
    faults: Sequence[CheckFault] = ()
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    seconds: float = 0.0

    @property
    def status(self) -> str:
        return "error" if self.faults else "pass" if all(verdict.passed for verdict in self.verdicts) else "fail"


def exit_code(judgements: Sequence[Judgement]) -> int:
    """Bad input outranks a model that is not estimable, and that outranks a failed expectation."""
    faults = [fault.exit_code for judgement in judgements for fault in judgement.faults]
    return min(faults) if faults else int(any(judgement.status == "fail" for judgement in judgements))


def verdict_lines(judgements: Sequence[Judgement]) -> list[Block]:
    return [*(list(_lines(judgement)) for judgement in judgements), [_summary(judgements)]]


def _lines(judgement: Judgement) -> Iterator[Line]:
    yield Line(judgement.name, "strong")
    for each in judgement.verdicts:
        text = f"{each.subject}: {each.rule}" + (f" ({each.actual})" if each.actual else "")
        yield Line(f"pass  {text}") if each.passed else Line(f"FAIL  {text}", "bad")
    for fault in judgement.faults:
        yield Line(f"ERROR {fault.message}", "bad")
    yield from (Line(f"note  {note}", "quiet") for note in judgement.notes)


def verdict_tables(judgements: Sequence[Judgement]) -> list[Block]:
    """For a job summary, which is read apart from standard error: the outcome comes first, and warnings stay."""
    blocks: list[Block] = [[_summary(judgements)]]
    for judgement in judgements:
        blocks.append([Line(f"{judgement.name}: {judgement.status}", "strong")])
        rows = [
            Row(
                "pass" if each.passed else "FAIL",
                [each.subject, each.rule, each.actual],
                "plain" if each.passed else "bad",
            )
            for each in sorted(judgement.verdicts, key=lambda each: each.passed)
        ]
        if rows:
            blocks.append(Grid([Row("result", ["estimate", "expectation", "actual"])], rows, flush="left"))
        blocks.append([Line(f"Error: {fault.message}") for fault in judgement.faults])
        blocks.append([Line(f"Warning: {warning}") for warning in judgement.warnings])
        blocks.append([Line(f"Note: {note}") for note in judgement.notes])
    return blocks


def _summary(judgements: Sequence[Judgement]) -> Line:
    passed = [verdict.passed for judgement in judgements for verdict in judgement.verdicts]
    faults = sum(len(judgement.faults) for judgement in judgements)
    text = f"{sum(passed):,} passed, {passed.count(False):,} failed" + (
        f", {counted(faults, 'error')}" if faults else ""
    )
    return Line(text, "bad" if exit_code(judgements) else "good")


def verdict_csv(judgements: Sequence[Judgement]) -> str:
    records = []
    for judgement in judgements:
        rows = [vars(each) | {"status": "pass" if each.passed else "fail"} for each in judgement.verdicts]
        rows += [{"status": "error", "actual": fault.message} for fault in judgement.faults]
        records += [row | {"check": judgement.name} for row in rows]
    return csv_text(("check", "status", "subject", "rule", "actual"), records)


def verdict_document(judgements: Sequence[Judgement]) -> Document:
    checks = [
        {
            "name": judgement.name,
            "status": judgement.status,
            "verdicts": [vars(verdict) for verdict in judgement.verdicts],
            "errors": [fault.message for fault in judgement.faults],
            "warnings": judgement.warnings,
            "notes": judgement.notes,
        }
        for judgement in judgements
    ]
    return {"schema": SCHEMA, "passed": not exit_code(judgements), "checks": checks}
