from dataclasses import replace

import pytest

from fwl_cli.analyses.check.baseline import Baseline, judge_baseline
from fwl_cli.analyses.check.criteria import Criteria
from fwl_cli.errors import InputError
from fwl_cli.records.result import ColumnUse, Failure
from tests.report.records import make_fit, make_result


def failed(then, now, max_drift=3, max_change=None):
    verdicts = list(judge_baseline(Baseline(then, Criteria((), "old.json", max_drift, max_change)), now))
    assert verdicts
    return [(each.subject, each.actual) for each in verdicts if not each.passed]


def result(coef, se):
    return make_result(make_fit({"x": (coef, se)}))


@pytest.mark.parametrize(("coef", "passes"), [(2.49, True), (2.51, False), (-0.49, True), (-0.51, False)])
def test_drift_counts_both_standard_errors(coef, passes):
    assert (not failed(result(1, 0.3), result(coef, 0.4))) == passes  # 3 × √(0.3² + 0.4²) = 1.5


def test_change_is_in_the_coefficients_units_and_drift_still_applies():
    assert failed(result(1, 1), result(1.25, 1), max_change=0.2) == [("y on x", "change = 0.25, coef 1 to 1.25")]
    assert not failed(result(1, 1), result(1.25, 1), max_change=0.25)
    assert failed(result(1, 0.01), result(1.25, 0.01), max_change=1)


def test_a_limit_of_zero_allows_only_rounding():
    assert not failed(result(1, 0.1), result(1 + 1e-14, 0.1), max_drift=0, max_change=0)
    assert failed(result(1, 0.1), result(1 + 1e-8, 0.1), max_drift=0)


def test_terms_that_appear_or_go():
    def arms(levels, reference="a"):
        terms = {f"arm={level}": (1, 0.1) for level in levels}
        return make_result(make_fit(terms, treatments={"arm": ColumnUse("category", 3, reference)}))

    assert failed(arms("bc"), arms("cd")) == [("y on arm=d", "this term appeared"), ("y on arm=b", "this term went")]
    assert failed(arms("c", "a"), arms("c", "b")) == [("y on arm", "it was a, and is b")]


def test_groups_that_appear_or_go():
    def groups(names, failures=()):
        return make_result(*(make_fit(group={"g": name}) for name in names), failures=failures)

    assert failed(groups("ab"), groups("cb")) == [("y, g=c", "this group appeared"), ("y, g=a", "this group went")]
    assert not failed(groups("ab"), groups("b", [Failure("y", {"g": "a"}, "No rows.")]))


@pytest.mark.parametrize(
    ("change", "mention"),
    [
        ({"controls": (("age",),)}, "--controls species only there, and age only here"),
        ({"y": ("w",)}, "--y"),
        ({"weights": "w"}, "--weights w only here"),
        ({"where": ("x > 0",)}, "--where"),
        ({"derive": {"x": "ln(z)"}}, "--derive"),
        ({"no_intercept": True}, "--no-intercept"),
        ({"se": "hc1"}, "--se"),
    ],
)
def test_another_model_is_refused(change, mention):
    then = make_result()
    with pytest.raises(InputError, match=mention):
        failed(then, replace(then, model=replace(then.model, **change)))


def test_order_and_reporting_make_no_other_model():
    then = make_result(controls=(("a",), ("b",)))
    assert not failed(then, make_result(controls=(("b",), ("a",)), se="iid", level=0.9, show_controls=True))
