"""`--baseline`: has an estimate moved since it was saved?"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from fwl_cli.errors import InputError
from fwl_cli.records.request import Model
from fwl_cli.records.result import Estimate, Failure, Fit, Result
from fwl_cli.report.formats.json_format import model_document
from fwl_cli.report.views.notices import subject_label
from fwl_cli.report.views.phrases import listed
from fwl_cli.report.views.verdicts import Verdict

DEFAULT_DRIFT = 3.0
_ONLY_REPORTING = ("level", "show_controls", "test")
# As a share of the coefficient. Another batch size or thread count changes the last digits, and must not fail a
# limit of zero.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Baseline:
    path: str
    saved: Result
    max_drift: float
    max_change: float | None


def judge_baseline(baseline: Baseline, result: Result) -> Iterator[Verdict]:
    _require_same_model(baseline, result.model)
    saved = {_key(fit): fit for fit in baseline.saved.fits}
    for fit in result.fits:
        if before := saved.pop(_key(fit), None):
            yield from _judge_fit(baseline, before, fit)
        else:
            yield Verdict(False, subject_label(fit), "same groups as the baseline", "this group appeared")
    not_estimable = set(map(_key, result.failures))  # These are reported as errors.
    for key, before in saved.items():
        if key not in not_estimable:
            yield Verdict(False, subject_label(before), "same groups as the baseline", "this group went")


def _key(fit: Fit | Failure) -> Hashable:
    return fit.outcome, frozenset((fit.group or {}).items())


def _require_same_model(baseline: Baseline, model: Model) -> None:
    then, now = _choices(baseline.saved.model), _choices(model)
    if changes := [_change(name, then[name], now[name]) for name in now if then[name] != now[name]]:
        raise InputError(
            f"The baseline {baseline.path} is of another model: {'; '.join(changes)}. "
            "Use its options, or save a new baseline with `fwl fit --format json`."
        )


def _choices(model: Model) -> dict[str, set[str]]:
    """What each option holds, in no order, since order changes no coefficient."""
    document = model_document(model) | {"se": model.se or "iid"}
    return {name: _items(value) for name, value in document.items() if name not in _ONLY_REPORTING}


def _items(value: Any) -> set[str]:
    if isinstance(value, dict):
        return {f"{key}={item.strip()}" for key, item in value.items()}
    if isinstance(value, list):
        return {item.strip() for item in value}
    return set() if value is None or value is False else {"set" if value is True else str(value)}


def _change(name: str, then: set[str], now: set[str]) -> str:
    sides = {"there": then - now, "here": now - then}
    differences = [f"{listed(sorted(items))} only {side}" for side, items in sides.items() if items]
    return f"--{name.replace('_', '-')} {', and '.join(differences)}"


def _judge_fit(baseline: Baseline, before: Fit, fit: Fit) -> Iterator[Verdict]:
    for name, use in fit.treatments.items():
        # The terms may keep their names while what they are measured against changes.
        if name in before.treatments and (then := before.treatments[name].reference) != use.reference:
            actual = f"it was {then or 'none'}, and is {use.reference or 'none'}"
            yield Verdict(False, subject_label(fit, name), "same reference level as the baseline", actual)
    for term in dict.fromkeys([*fit.fwl, *before.fwl]):
        subject = subject_label(fit, term)
        if term in fit.fwl and term in before.fwl:
            yield from _judge_move(baseline, subject, before.fwl[term], fit.fwl[term])
        else:
            actual = f"this term {'appeared' if term in fit.fwl else 'went'}"
            yield Verdict(False, subject, "same terms as the baseline", actual)


def _judge_move(baseline: Baseline, subject: str, then: Estimate, now: Estimate) -> Iterator[Verdict]:
    change = abs(now.coef - then.coef)
    noise = math.hypot(then.se, now.se)
    if change <= _ROUNDING * max(abs(then.coef), noise):
        change = 0.0
    drift = change / noise if noise else math.inf if change else 0.0
    move = f"coef {then.coef:.6g} to {now.coef:.6g}"
    limit = baseline.max_drift
    yield Verdict(drift <= limit, subject, f"drift <= {limit:g}", f"drift = {drift:.3g}, {move}")
    if (most := baseline.max_change) is not None:
        yield Verdict(change <= most, subject, f"change <= {most:g}", f"change = {change:.6g}, {move}")
