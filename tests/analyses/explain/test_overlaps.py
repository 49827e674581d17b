"""Controls whose split is arbitrary share one shift, so that no order or coding changes a figure."""

import numpy as np
import pytest
from pytest import approx

from tests.analyses.explain.brute import Brute, only, simulated


@pytest.fixture(scope="module")
def data():
    data = simulated(200)
    g, h = (np.unique(data[name], return_inverse=True)[1] for name in "gh")
    texts = {"region": g // 2, "cohort": g - h, "island": 10 * (g < 3) + h, "pair": h // 2}
    numbers = {"total": data["a"] + data["b"], "size": g**2.0, "tenure": data["a"] + g, "one": np.full(200, 0.1)}
    return data | {name: codes.astype(str) for name, codes in texts.items()} | numbers


@pytest.mark.parametrize("show_controls", [False, True])
@pytest.mark.parametrize(
    ("groups", "options"),
    [
        (["g region", "h", "a"], {}),
        (["g island", "a"], {}),
        (["g h cohort", "arm", "a"], {}),
        (["g region", "h pair", "arm"], {}),
        (["g h g:h", "a"], {}),
        (["g", "a g:a", "b"], {}),
        (["g:a h:a", "b"], {}),
        (["a b total", "v", "g"], {}),
        (["a tenure g", "h", "b"], {}),
        (["g h", "a"], {"no_intercept": True}),
    ],
    ids=str,
)
def test_overlapping_controls_are_one_in_any_order(data, groups, options, show_controls):
    names = " ".join(groups).split()
    each = Brute.of(data, controls=" ".join(names), **options).shifts()
    expected = {frozenset(group.split()): sum(each[name] for name in group.split()) for group in groups}
    for order in (names, names[::-1]):
        shifts = only(data, controls=order, show_controls=show_controls, **options).shifts
        assert {frozenset(name.split(" + ")): shift for name, shift in shifts.items()} == approx(expected)


@pytest.mark.parametrize("show_controls", [False, True])
def test_a_category_nested_in_an_absorbed_factor(data, show_controls):
    shifts = only(data, controls="region a", absorb="g h", show_controls=show_controls).shifts
    expected = Brute.of(data, controls="a g h").shifts()
    assert shifts == approx({"region + g": expected["g"], "a": expected["a"], "h": expected["h"]})


@pytest.mark.parametrize("options", [{"absorb": "g"}, {"controls": "g"}, {"controls": "g", "show_controls": True}])
def test_a_number_that_is_dropped_in_any_order_shifts_nothing(data, options):
    shifts = only(data, **options | {"controls": f"size one a {options.get('controls', '')}"}).shifts
    assert shifts == approx(Brute.of(data, controls="a g").shifts() | {"size": 0, "one": 0})


def test_large_connected_factors_stay_apart():
    random = np.random.default_rng(0)
    data = simulated(4000) | {name: random.integers(0, 620, 4000).astype(str) for name in "gh"}
    found = only(data, batch=10**6, controls="a", absorb="g h arm", keep_singletons=True)
    assert list(found.shifts) == ["a", "g", "h", "arm"]
