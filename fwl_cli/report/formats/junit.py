"""Judgements as JUnit XML: a suite for each check, and a case for each verdict or fault."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fwl_cli.report.formats.escape import plain
from fwl_cli.report.views.verdicts import Judgement


def to_junit(judgements: Sequence[Judgement]) -> bytes:
    root = Element("testsuites", _totals(judgements), name="fwl check")
    root.extend([_suite(judgement) for judgement in judgements])
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _totals(judgements: Sequence[Judgement]) -> dict[str, str]:
    verdicts = [verdict for judgement in judgements for verdict in judgement.verdicts]
    errors = sum(len(judgement.faults) for judgement in judgements)
    return {
        "tests": str(len(verdicts) + errors),
        "failures": str(sum(not verdict.passed for verdict in verdicts)),
        "errors": str(errors),
        "time": f"{sum(judgement.seconds for judgement in judgements):.3f}",
    }


def _suite(judgement: Judgement) -> Element:
    name = plain(judgement.name)
    suite = Element("testsuite", _totals([judgement]), name=name)
    # A case's name holds no figure, so that a CI server can follow it from run to run.
    for verdict in judgement.verdicts:
        case = SubElement(suite, "testcase", classname=name, name=plain(f"{verdict.subject}: {verdict.rule}"))
        actual = plain(verdict.actual)
        if verdict.passed:
            SubElement(case, "system-out").text = actual
        else:
            SubElement(case, "failure", message=actual).text = f"Expected {plain(verdict.rule)}; found {actual}"
    for number, fault in enumerate(judgement.faults, 1):
        case = SubElement(suite, "testcase", classname=name, name=f"error {number}")
        message = plain(fault.message)
        SubElement(case, "error", message=message, type=f"exit {fault.exit_code}").text = message
    if judgement.notes:
        SubElement(suite, "system-out").text = "\n".join(map(plain, judgement.notes))
    if judgement.warnings:
        SubElement(suite, "system-err").text = "\n".join(map(plain, judgement.warnings))
    return suite
