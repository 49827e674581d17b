"""`--baseline`: has an estimate, its noise or its sample moved since it was saved?"""

import math
from collections.abc import Iterator

from fwl_cli.analyses.check.criteria import Criteria
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model
from fwl_cli.records.result import Estimate, Fit, Result, fit_key
from fwl_cli.report.formats.json_format import model_choices
from fwl_cli.report.views.notices import subject_label
from fwl_cli.report.views.phrases import listed
from fwl_cli.report.views.verdicts import Verdict

# As a share of the coefficient. Another batch size or thread count changes the last digits, and must not fail a
# limit of zero.
_ROUNDING = 1e-10


@frozen()
class Baseline:
    saved: Result
    criteria: Criteria


def judge_baseline(baseline: Baseline, result: Result) -> Iterator[Verdict]:
    _require_same_model(baseline, result.model)
    kind = "fit" if result.model.items else "group"
    saved = {fit_key(fit): fit for fit in baseline.saved.fits}
    for fit in result.fits:
        if before := saved.pop(fit_key(fit), None):
            yield from _judge_fit(baseline.criteria, before, fit)
        else:
            yield Verdict(False, subject_label(fit), f"same {kind}s as the baseline", f"this {kind} appeared")
    not_estimable = set(map(fit_key, result.failures))  # These are reported as errors.
    for key, before in saved.items():
        if key not in not_estimable:
            yield Verdict(False, subject_label(before), f"same {kind}s as the baseline", f"this {kind} went")


def _require_same_model(baseline: Baseline, model: Model) -> None:
    """The rule for degrees of freedom moves nothing that is compared."""
    then, now = model_choices(baseline.saved.model), model_choices(model)
    if changes := [_change(name, then[name], now[name]) for name in now if then[name] != now[name] and name != "df"]:
        raise InputError(
            f"The baseline {baseline.criteria.baseline} is of another model: {'; '.join(changes)}. "
            "Use its options, or replace it with --update-baseline."
        )


def _change(name: str, then: set[str], now: set[str]) -> str:
    sides = {"there": then - now, "here": now - then}
    differences = [f"{listed(sorted(items))} only {side}" for side, items in sides.items() if items]
    return f"--{name.replace('_', '-')} {', and '.join(differences)}"


def _judge_fit(criteria: Criteria, before: Fit, fit: Fit) -> Iterator[Verdict]:
    yield _judge_size(subject_label(fit), "n", before.n, fit.n, criteria.limit("max_n_change"))
    for level, then in (before.arms or {}).items():
        if now := (fit.arms or {}).get(level):  # An arm that went is a term that went, or another reference.
            yield _judge_size(subject_label(fit), f"arm {level}", then.n, now.n, criteria.limit("max_arm_change"))
    for name, use in fit.treatments.items():
        # The terms may keep their names while what they are measured against changes.
        if name in before.treatments and (was := before.treatments[name].reference) != use.reference:
            actual = f"it was {was or 'none'}, and is {use.reference or 'none'}"
            yield Verdict(False, subject_label(fit, name), "same reference level as the baseline", actual)
    for term in dict.fromkeys([*fit.estimate, *before.estimate]):
        subject = subject_label(fit, term)
        if term in fit.estimate and term in before.estimate:
            yield from _judge_move(criteria, subject, before.estimate[term], fit.estimate[term])
            noise = (each.estimate[term].se * math.sqrt(each.n) for each in (before, fit))
            yield _judge_noise(subject, criteria.limit("max_se_ratio"), *noise)
        else:
            actual = f"this term {'appeared' if term in fit.estimate else 'went'}"
            yield Verdict(False, subject, "same terms as the baseline", actual)


def _judge_size(subject: str, name: str, then: int, now: int, limit: float) -> Verdict:
    change = (now - then) / then if then else math.inf
    rule = f"change in {name} <= {limit * 100:g}%"
    return Verdict(abs(change) <= limit, subject, rule, f"change = {change:+.1%}, {then:,} to {now:,} rows")


def _judge_noise(subject: str, limit: float, then: float, now: float) -> Verdict:
    """SE × √N does not depend on the sample's size, and moves with the units of the outcome or the treatment."""
    least, most = sorted((then, now))
    ratio = 1.0 if most - least <= _ROUNDING * most else most / least if least else math.inf
    actual = f"ratio = {ratio:.3g}, se * sqrt(n) {then:.4g} to {now:.4g}"
    return Verdict(ratio <= limit, subject, f"SE ratio <= {limit:g}", actual)


def _judge_move(criteria: Criteria, subject: str, then: Estimate, now: Estimate) -> Iterator[Verdict]:
    change = abs(now.coef - then.coef)
    noise = math.hypot(then.se, now.se)
    if change <= _ROUNDING * max(abs(then.coef), noise):
        change = 0.0
    drift = change / noise if noise else math.inf if change else 0.0
    move = f"coef {then.coef:.6g} to {now.coef:.6g}"
    limit = criteria.limit("max_drift")
    yield Verdict(drift <= limit, subject, f"drift <= {limit:g}", f"drift = {drift:.3g}, {move}")
    if (most := criteria.max_change) is not None:
        yield Verdict(change <= most, subject, f"change <= {most:g}", f"change = {change:.6g}, {move}")
