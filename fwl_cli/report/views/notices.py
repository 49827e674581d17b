"""The notes, warnings and failures of a result, each said once however many fits share it."""

from collections.abc import Mapping, Sequence

from fwl_cli.records.request import Value
from fwl_cli.records.result import Failure, Fit, Result

_SHOWN = 3
_FAILURES_SHOWN = 20


def value_text(value: Value | None) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def group_label(group: Mapping[str, Value] | None) -> str:
    return ", ".join(f"{column}={value_text(value)}" for column, value in (group or {}).items())


def specification_label(added: Sequence[str]) -> str:
    return " + ".join(added) or "no item"


def _added(fit: Fit | Failure) -> str:
    return "" if fit.specification is None else f"with {specification_label(fit.specification)}"


def fit_label(result: Result, fit: Fit | Failure) -> str:
    """What tells this fit from the result's others; empty where it is the only one."""
    parts = [fit.outcome if len(result.model.y) > 1 else "", group_label(fit.group), _added(fit)]
    return ", ".join(filter(None, parts))


def subject_label(fit: Fit, term: str | None = None, *, specified: bool = True) -> str:
    """Such as 'wage on union, year=1990'."""
    subject = f"{fit.outcome} on {term}" if term else fit.outcome
    return ", ".join(filter(None, [subject, group_label(fit.group), _added(fit) * specified]))


def note_lines(*results: Result) -> list[str]:
    return list(dict.fromkeys(note.message for result in results for note in result.notes))


def warning_lines(result: Result) -> list[str]:
    by_code: dict[str, dict[str, list[int]]] = {}
    for place, fit in enumerate(result.fits):
        for warning in fit.warnings:
            by_code.setdefault(warning.code, {}).setdefault(warning.message, []).append(place)
    lines = []
    for code, by_message in by_code.items():
        messages = list(by_message.items())
        shown = len(messages) if len(result.fits) == 1 else 1 if result.model.items else _SHOWN
        lines += [f"{_scope(result, fits)}{message} [{code}]" for message, fits in messages[:shown]]
        if others := sum(len(fits) for _, fits in messages[shown:]):
            lines.append(f"and {others:,} more of this kind; fit --format json has them all [{code}]")
    return lines


def _scope(result: Result, fits: list[int]) -> str:
    """`fits` are places in the result."""
    if len(fits) == len(result.fits) and not result.failures:
        return ""
    others = f" and {len(fits) - 1:,} more" if len(fits) > 1 else ""
    return f"{fit_label(result, result.fits[fits[0]])}{others}: "


def failure_lines(result: Result) -> list[str]:
    shown, others = result.failures[:_FAILURES_SHOWN], result.failures[_FAILURES_SHOWN:]
    lines = [f"{fit_label(result, failure) or failure.outcome}: {failure.message}" for failure in shown]
    if others:
        lines.append(f"and {len(others):,} more fits failed; fit --format json lists them all")
    return lines
