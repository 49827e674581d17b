import numpy as np
import pytest

from fwl_cli.data.spec.options import check_options
from fwl_cli.data.spec.roles import assign_roles
from fwl_cli.errors import InputError
from tests.frames import fit, request_for

HEADER = ["", "y", "x", "Age", "c1", "c2", "a,b", "p:q", "d[1]", "Unnamed: 0"]


def model(header=HEADER, **options):
    return assign_roles(request_for("f", **{"y": "y", "treat": "x"} | options), header, "f").model


@pytest.mark.parametrize(
    ("typed", "terms"),
    [
        (["c1,c2", "c1"], ["c1", "c2"]),
        (["c*"], ["c1", "c2"]),
        ([" age "], ["Age"]),
        (["a,b", "p:q", "d[1]"], ["a,b", "p:q", "d[1]"]),
        (["c1,a,b,c2"], ["c1", "a,b", "c2"]),
        (["age:c*", "c1:Age"], ["Age|c1", "Age|c2"]),
        (["p:q:c1"], ["p:q|c1"]),
        (["..."], ["Age", "c1", "c2", "a,b", "p:q", "d[1]"]),
    ],
)
def test_lists(typed, terms):
    assert ["|".join(term) for term in model(controls=typed).controls] == terms


def test_every_other_column_skips_other_roles_and_the_outcome_s_relatives():
    derive = ["ly = ln(y)", "y2 = y * y", "cc = c1 * c1"]
    found = model(["y", "x", "c1", "c2", "w"], y="ly", derive=derive, controls="...", weights="w", cluster="c2")
    assert found.controls == (("c1",), ("cc",))


def test_references_may_hold_commas_and_equals_signs():
    found = model(controls="c1 c2 Age", reference=["c1=a,b=1,c2=<=5", "age=x"])
    assert found.reference == {"c1": "a,b=1", "c2": "<=5", "Age": "x"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"controls": "agee"}, "Did you mean 'Age'"),
        ({"controls": "z*"}, r"matches 'z\*'"),
        ({"controls": "y"}, "'y' is an outcome"),
        ({"controls": "x"}, "both --treat and --controls"),
        ({"controls": "x:c1"}, "Move it to --treat"),
        ({"controls": "c1", "instruments": "c1"}, "instruments itself"),
        ({"categorical": "c1"}, "no regressor"),
        ({"reference": "c1=a"}, "not in --treat"),
        ({"derive": ["x = 1"]}, "already has"),
        ({"header": ["y", "x", "x"]}, "appears 2 times"),
        ({"header": ["y", "X", "x "]}, "could mean"),
    ],
)
def test_names_that_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        model(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"se": "hc1", "cluster": "c"},
        {"weights": "w", "freq_weights": "f"},
        {"no_intercept": True, "absorb": "f"},
        {"keep_singletons": True},
        {"se": "nw", "time": "t"},
        {"lags": 2},
        {"se": "hc3", "instruments": "z"},
        {"se": "hc2", "extra_df": 1},
        {"by": "g", "extra_df": 1},
        {"level": 95},
    ],
)
def test_options_that_contradict(options):
    with pytest.raises(InputError, match="--" + list(options)[-1].replace("_", "-")):
        check_options(request_for("f", y="y", treat="x", **options), needs_treatment=True)


VALUES = {"y": np.sin(np.arange(20)), "x": np.arange(20.0) - 2, "t": np.arange(20) // 2, "g": ["a", "b"] * 10}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"derive": ["k = ln(x)"], "treat": "k"}, "not finite in 3 rows.*--where"),
        ({"weights": "x"}, "negative weight in 2 rows"),
        ({"derive": ["f = t / 4"], "freq_weights": "f"}, "not a whole number"),
        ({"derive": ["k = x * 1e200"], "treat": "k"}, "Rescale"),
        ({"derive": ["k = x * 1e-200"], "controls": "k"}, "Rescale"),
        ({"y": "g"}, "must hold numbers"),
        ({"where": ["x + 1"]}, "condition"),
        ({"reference": "x=1"}, "--categorical x"),
        ({"treat": "g", "reference": "g=c"}, "Its levels are a, b"),
        ({"se": "nw", "time": "t", "lags": 1}, "2 rows have t = 0.*--panel"),
    ],
)
def test_values_that_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        fit(VALUES, batch=2, **options)


def test_the_filter_that_a_message_suggests_works():
    assert fit(VALUES, derive=["k = ln(x)"], treat="k", where=["abs(k) < 1e308"]).n == 17


@pytest.mark.parametrize("values", [VALUES["g"], VALUES["t"] % 3, VALUES["t"] % 3 / 2])
def test_a_name_that_polars_would_read_as_a_pattern(values):
    found = fit(VALUES | {"^a$": values}, absorb="^a$", where=['"^a$" is not null']).fwl["x"]
    assert found == fit(VALUES | {"a": values}, absorb="a").fwl["x"]
