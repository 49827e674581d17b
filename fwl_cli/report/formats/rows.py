"""A result as flat rows, one for each outcome, group and term: what CSV prints and `check` judges."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fwl_cli.records.request import Model, Value
from fwl_cli.records.result import Fit, Result
from fwl_cli.report.formats.escape import spreadsheet
from fwl_cli.report.views.notices import group_label, value_text
from fwl_cli.report.views.phrases import answer

Record = dict[str, Value | None]

TERM_COLUMNS: dict[str, type] = {"term": str} | dict.fromkeys(
    ("coef", "se", "t", "p", "ci_low", "ci_high", "naive_se", "vif", "partial_r2", "raw_coef", "first_stage_f"), float
)
COLUMNS: dict[str, type] = {
    **{"outcome": str, "group": str},
    **TERM_COLUMNS,
    **{"n": int, "parameters": int, "df": int, "se_type": str, "clusters": int},
    **{"joint_f": float, "joint_p": float, "agree": bool, "r2": float, "within_r2": float},
    **{"filtered": int, "missing": int, "zero_weight": int, "singleton": int, "dropped_share": float},
    **{"warnings": str, "term_df": float, "outcome_mean": float},
}
"""The columns that every result has."""
_IN_FIRST_RELEASE = list(COLUMNS).index("term_df")
_BOOTSTRAP = {f"bootstrap_{figure}": figure for figure in ("p", "ci_low", "ci_high")}
_OVERID = {f"overid_{figure}": figure for figure in ("statistic", "df", "p")}
_CONTRAST = ("coef", "se", "ci_low", "ci_high")
_OF_ARMS = ("lift", "lift_se", "lift_ci_low", "lift_ci_high", "variance_removed")
METHOD_COLUMNS = {"experiment": (*_OF_ARMS, "split_p", "balance_p"), "did": ("leads_p", "unimputed")}
BY_TERM = {*TERM_COLUMNS, *_OF_ARMS, *_BOOTSTRAP, "p_adjusted", "term_df"}


def column_names(model: Model) -> list[str]:
    """Newer columns come last, so that scripts may count from the left."""
    names = [*COLUMNS, *METHOD_COLUMNS.get(model.method, ()), *["specification"] * bool(model.items)]
    names += [*_inference_names(model), *["lagged"] * _has_lags(model)]
    return [*names[:_IN_FIRST_RELEASE], *_test_names(model), *_group_names(model), *names[_IN_FIRST_RELEASE:]]


def _has_lags(model: Model) -> bool:
    texts = (*model.columns, *model.derive.values()) if model.time else ()
    return any(re.search(r"(?i)\b(lag|lead|diff)\s*\(", text) for text in texts)


def _tests(model: Model) -> dict[str, str]:
    """Each --test, by the start of its columns' names."""
    return {f"test{number if number > 1 else ''}": test for number, test in enumerate(dict.fromkeys(model.test), 1)}


def _test_names(model: Model) -> list[str]:
    return [f"{name}_{figure}" for name in _tests(model) for figure in "fp"]


def _inference_names(model: Model) -> list[str]:
    contrasts = [f"{name}_{figure}" for name, test in _tests(model).items() if "=" in test for figure in _CONTRAST]
    options = {"adjust": ["p_adjusted"], "bootstrap": _BOOTSTRAP, "instruments": _OVERID}
    return contrasts + [name for option, names in options.items() if getattr(model, option) for name in names]


def _group_names(model: Model) -> list[str]:
    return [f"group_{column}" for column in model.by]


def fit_rows(model: Model, fit: Fit) -> Iterator[Record]:
    shared = dict.fromkeys([*COLUMNS, *METHOD_COLUMNS.get(model.method, ())]) | _fit_figures(model, fit)
    diagnosed = {} if fit.did or fit.dml else fit.fwl  # There, FWL is the fit that the answer is compared with.
    for term in {**fit.estimate, **fit.ols}:
        estimate, raw, stage = answer(fit, term), fit.raw.get(term), (fit.first_stage or {}).get(term)
        row = shared | (vars(diagnosed[term]) if term in diagnosed else {}) | vars(estimate)
        row |= {"term": term, "df": fit.df, "term_df": estimate.df}
        row |= {"raw_coef": raw.coef if raw else None, "first_stage_f": stage.f if stage else None}
        if fit.bootstrap:
            row |= {name: getattr(fit.bootstrap.get(term), figure, None) for name, figure in _BOOTSTRAP.items()}
        if not model.adjust:
            del row["p_adjusted"]
        yield {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in row.items()}


def _fit_figures(model: Model, fit: Fit) -> Record:
    dropped = fit.dropped_rows
    # The filter chooses the population, so what it removes is no loss from it.
    lost = sum(vars(dropped).values()) - dropped.filtered
    tests = {
        f"{name}_{figure}": getattr(fit.tests.get(test), figure, None)
        for name, test in _tests(model).items()
        for figure in ("f", "p", *_CONTRAST * ("=" in test))
    }
    return {
        "outcome": fit.outcome,
        "group": group_label(fit.group),
        "n": fit.n,
        "parameters": fit.parameters,
        "df": fit.df,
        "se_type": fit.se_type,
        "clusters": min(fit.clusters.values(), default=None),
        "joint_f": fit.joint.f,
        "joint_p": fit.joint.p,
        "agree": fit.agree,
        "r2": fit.r2,
        "within_r2": fit.within_r2,
        "outcome_mean": fit.outcome_mean,
        **({} if fit.specification is None else {"specification": " + ".join(fit.specification)}),
        **({"split_p": fit.split_p} if fit.split_p is not None else {}),
        **({"balance_p": fit.experiment.balance.p} if fit.experiment and fit.experiment.balance else {}),
        **({"leads_p": fit.tests["leads"].p} if model.leads else {}),
        **vars(dropped),
        "dropped_share": lost / (fit.n + lost),
        "warnings": " ".join(dict.fromkeys(warning.code for warning in fit.warnings)),
        **tests,
        **{name: getattr(fit.overid, figure, None) for name, figure in _OVERID.items() if model.instruments},
        **dict(zip(_group_names(model), [(fit.group or {}).get(column) for column in model.by], strict=True)),
    }


def to_csv(result: Result) -> str:
    return csv_text(column_names(result.model), (row for fit in result.fits for row in fit_rows(result.model, fit)))


def models_csv(models: Sequence[tuple[str, Result]]) -> str:
    names = dict.fromkeys(name for _, result in models for name in column_names(result.model))
    records = (
        row | {"model": name} for name, result in models for fit in result.fits for row in fit_rows(result.model, fit)
    )
    return csv_text(["model", *names], records)


def csv_text(names: Sequence[str], records: Iterable[Mapping[str, Value | None]]) -> str:
    """A name that a record lacks is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_cells(names))
    writer.writerows(_cells([record.get(name) for name in names]) for record in records)
    return text.getvalue()


def _cells(values: Sequence[Value | None]) -> list[Value | None]:
    return [spreadsheet(value_text(value)) if isinstance(value, str | bool) else value for value in values]
