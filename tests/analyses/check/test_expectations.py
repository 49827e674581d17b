import math
from dataclasses import replace

import pytest

from fwl_cli.analyses.check.expectations import judge_expectations, parse_expectation
from fwl_cli.errors import InputError
from fwl_cli.records.result import ColumnUse, DroppedRows
from tests.report.records import make_fit, make_result

FIT = make_fit({"x": (-0.5, 0.1)}, n=90, dropped_rows=DroppedRows(missing=10), r2=math.nan, group={"year": 1990})


def verdicts(text, result=None):
    return list(judge_expectations([parse_expectation(text)], result or make_result(FIT)))


@pytest.mark.parametrize(
    "text",
    [
        "coef < 0",
        "n >= 90 and vif < 10",
        "coef between -1 and 0",
        "abs(coef / se) > 4.9",
        "missing / (n + missing) = 0.1",
        "dropped_share = 0.1",
        "agree",
        "warnings = ''",
        "term in ('x') and se_type like 'i%'",
        "group_year = 1990",
        "group = 'year=1990' and \"group\" <> 'a group' and length('group') = 5",
        "within_r2 is null",
        "case when n > 50 then p < 0.05 else true end",
        "n * 1000000000000 * 1000000000000 > 0",
    ],
)
def test_passes(text):
    assert [verdict.passed for verdict in verdicts(text)] == [True]


@pytest.mark.parametrize(
    "text",
    [
        "coef > 0",
        "within_r2 > 0",
        "not (within_r2 > 0)",
        "r2 > 0",
        "r2 <> 1",
        "sqrt(coef) > 0",
        "ln(coef) <> 0",
        "0.0 / (n - n) > 0",
    ],
)
def test_false_null_and_nan_fail(text):
    assert [verdict.passed for verdict in verdicts(text)] == [False]


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("coeff > 0", "Did you mean 'coef'"),
        ("group_firm = 1", "group_year"),
        ("test_p > 0.1", "test_p"),
        ("0 < coef < 1", "a < x AND x < b"),
        ("coef", "not a condition"),
        ("term > 0", "--expect"),
        ("coef >", "--expect"),
        ("", "--expect"),
        ("max(coef) < 0", "--expect"),
    ],
)
def test_refusals(text, mention):
    with pytest.raises(InputError) as refusal:
        verdicts(text)
    assert mention in str(refusal.value)


def test_each_term_is_judged_but_a_figure_of_the_fit_only_once():
    result = make_result(*(make_fit({"a": (1.25, 0.1), "b": (-2.5, 0.1)}, group={"g": name}) for name in "uv"))
    assert [(each.passed, each.subject, each.actual) for each in verdicts("coef > 0 and n > 1", result)[:2]] == [
        (True, "y on a, g=u", "coef = 1.25, n = 342"),
        (False, "y on b, g=u", "coef = -2.5, n = 342"),
    ]
    assert [each.subject for each in verdicts("n > 1", result)] == ["y, g=u", "y, g=v"]


def test_a_category_needs_its_reference():
    fit = replace(make_fit({"arm=b": (1, 0.1)}), treatments={"arm": ColumnUse("category", 2, "a")})
    with pytest.raises(InputError, match="--reference 'arm=a'"):
        verdicts("coef > 0", make_result(fit))
    assert verdicts("coef > 0", make_result(fit, reference={"arm": "a"}))[0].passed


@pytest.mark.parametrize(
    "text",
    [
        "term <> 'w' or coef > 0",
        "'w' != term or coef > 0",
        "outcome = 'Y' or coef < 0",
        "term not in ('x', 'w') or coef < 0",
        "term not like 'lead%' or coef > 0",
        "term !~ '^lead' or coef > 0",
        "not starts_with(term, 'lead') or coef > 0",
        "lower(\"term\") <> 'X' or coef > 0",
        "case when term = 'w' then coef > 0 else true end",
        "case term when 'x' then coef < 0 when 'w' then coef > 0 else true end",
        "group_year <> 1991 or coef > 0",
        "group <> '1990' or coef > 0",
    ],
)
def test_a_name_that_no_row_has_is_refused(text):
    with pytest.raises(InputError, match="The result has"):
        verdicts(text)


@pytest.mark.parametrize("text", ["group_year <> 1991", "term not like 'x%' or coef < 0", "se_type <> 'term = 1'"])
def test_what_only_looks_like_an_absent_name(text):
    assert verdicts(text)[0].passed


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("p > 0.05", False),
        ("not (p < 0.05)", False),
        ("case when p < 0.05 then false else true end", False),
        ("case when ci_low > 0 or ci_high < 0 then 1 else 0 end = 0", False),
        ("term_df > 0", False),
        ("p is null", True),
        ("coef < 0 or p < 0.05", True),
    ],
)
def test_a_missing_p_passes_only_on_purpose(text, passes):
    fit = replace(FIT, estimate={"x": replace(FIT.estimate["x"], p=None, ci_low=None, ci_high=None, df=None)})
    assert verdicts(text, make_result(fit))[0].passed == passes
