"""What a coefficient says where the outcome, or its mean, is in logarithms."""

import math
import re

from fwl_cli.records.request import Model, term_name, union, whole_name
from fwl_cli.records.result import Estimate, Fit
from fwl_cli.report.figures import significant

_MOST_READINGS = 8
_LOGARITHM = re.compile(r"(?is)\s*(ln|log10|log2)\s*\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)\s*")
_AROUND = re.compile(
    r"(?is)((?:lag|lead|winsor)\s*\()(.*?)((?:,[^,()]*)?\))"
)  # The logarithm could as well be outside.
_DIFFERENCE = re.compile(r"(?is)diff\s*\((.*?)((?:,[^,()]*)?\))")
_TIMES_100 = re.compile(r"(?s)100\s*\*(.*)|(.*)\*\s*100")
_BASES = {"ln": math.e, "log10": 10, "log2": 2}


def log_readings(model: Model, fit: Fit) -> list[str]:
    """None unless the outcome is a logarithm."""
    logarithm = logarithm_of(model, fit.outcome)
    return readings(model, fit, *logarithm) if logarithm else []


def readings(model: Model, fit: Fit, subject: str, scale: float = 1) -> list[str]:
    """A coefficient times `scale` is a change in the natural logarithm of `subject`."""
    if len(fit.estimate) > _MOST_READINGS:
        return []
    alone = [term[0] for term in model.treat if len(term) == 1 and _moves_alone(model, term[0])]
    owners = {term: name for term in fit.estimate for name in alone if term == name or term.startswith(f"{name}=")}
    return [_reading(model, fit, term, name, subject, scale) for term, name in owners.items()]


def _moves_alone(model: Model, name: str) -> bool:
    """In a product, or beside its own square, no coefficient is the effect of its column."""
    others = union(term for term in (*model.treat, *model.controls) if term_name(term) != name)
    own = _sources(model, name)
    return whole_name(name) == name and all(own.isdisjoint(_sources(model, other)) for other in others)


def _sources(model: Model, name: str) -> set[str]:
    """The columns that it is made from, in lower case. A lag is a column of its own."""
    sql = model.derive.get(name)
    if sql is None or re.fullmatch(r"(?is)(lag|lead)\s*\(((?:[^()]|\([^()]*\))*)\)", sql):
        return {(sql or name).lower()}
    words = re.findall(r"""(?i)'[^']*'|((?:lag|lead)\([^()]*\))|"([^"]*)"|\b([^\W\d]\w*)\b(?!\s*\()""", sql)
    return set().union(*(_sources(model, word) for word in map("".join, words) if word and word != name))


def logarithm_of(model: Model, name: str) -> tuple[str, float] | None:
    """What it is the logarithm of, and the change in the natural logarithm that one unit of it stands for."""
    sql = model.derive.get(name, name)
    if (outer := _AROUND.fullmatch(sql)) and (inner := logarithm_of(model, outer[2])):
        return f"{outer[1]}{inner[0]}{outer[3]}", inner[1]
    if (outer := _DIFFERENCE.fullmatch(sql)) and (inner := logarithm_of(model, outer[1])):
        level = inner[0] if inner[0].isidentifier() else f"({inner[0]})"
        return f"{level}/lag({inner[0]}{outer[2]}", inner[1]
    if (outer := _TIMES_100.fullmatch(sql)) and (inner := logarithm_of(model, outer[1] or outer[2] or "")):
        return inner[0], inner[1] / 100
    match = _LOGARITHM.fullmatch(sql)
    return (match[2].strip(), math.log(_BASES[match[1].lower()])) if match else None


def _reading(model: Model, fit: Fit, term: str, name: str, subject: str, scale: float) -> str:
    estimate = fit.estimate[term]
    if term != name:
        reference = fit.treatments[name].reference if name in fit.treatments else None
        cause = f"With {term}" + (f" rather than {reference}" if reference else "")
    elif logarithm := logarithm_of(model, term):
        elasticity = estimate.coef * scale / logarithm[1]
        change = significant(abs(elasticity), 3)
        direction = "lower" if elasticity < 0 else "higher"
        return f"An elasticity: with {logarithm[0]} 1% higher, {subject} is about {change}% {direction}."
    else:
        cause = (
            f"With {term} at 1 rather than 0"
            if fit.arms and (term,) == model.sole_treatment
            else f"With {term} higher by 1"
        )
    return f"{cause}, {subject} changes by {_percent(estimate.coef * scale)}{_interval(estimate, scale)}."


def _interval(estimate: Estimate, scale: float) -> str:
    if estimate.ci_low is None or estimate.ci_high is None:
        return ""
    return f" ({_percent(estimate.ci_low * scale)} to {_percent(estimate.ci_high * scale)})"


def _percent(coef: float) -> str:
    return "+∞" if coef > 700 else f"{'+' * (coef > 0)}{significant(100 * math.expm1(coef), 3)}%"
