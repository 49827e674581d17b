"""Rows at the edge of what the formulas can judge, and the search for sets."""

import pickle
from itertools import combinations

import cloudpickle
import numpy as np
import pytest
from pytest import approx

from fwl_cli.analyses.explain import rows
from fwl_cli.data.execution.stream import Threads
from fwl_cli.regression.partial import leverage
from tests.analyses.explain.brute import Brute, explain, only, simulated
from tests.frames import Rows, fit


@pytest.mark.parametrize("column", ["x", "a"])
def test_a_miscoded_value_gets_its_exact_change(column):
    data = simulated(60)
    data[column][17] = 99_999_999
    changes = Brute.of(data, controls="a g").changes()
    found = {row.row: row.change for row in only(data, controls="a g").influential_rows}
    assert 18 in found
    assert found == approx({row: changes[row][0] for row in found}, rel=1e-5)


def test_one_miscoded_value_is_the_smallest_set():
    data = simulated(60)
    data["x"][17], data["y"][17] = 99_999_999, -1000
    flips = only(data, controls="a").flips
    assert flips.sign.rows == flips.significance.rows == (18,)


def test_a_row_with_a_dummy_of_its_own_changes_nothing():
    data = simulated(14)
    data["g"] = np.array([*"aaaabbbb", *"cdefgh"])
    changes = Brute.of(data, controls="g").changes()
    found = only(data, controls="g").influential_rows
    assert [row.change for row in found] == approx([changes[row.row][0] for row in found], abs=1e-12)
    assert [row.change for row in found[8:]] == [0, 0]


def test_the_only_treated_row_has_no_change():
    data = simulated(40)
    data["x"] = (np.arange(40) == 6) * 1.0
    found = only(data, controls="a")
    assert (found.influential_rows[0].row, found.influential_rows[0].change) == (7, None)
    assert all(7 not in removal.rows for removal in (found.flips.sign, found.flips.significance) if removal)


@pytest.mark.parametrize("options", [{}, {"reference": "arm=arm"}])
def test_losing_the_reference_level_is_no_change_of_the_same_term(options):
    data = simulated(40)
    data["arm"][6] = "arm"
    first = only(data, "arm=arm1", treat="arm", controls="a", **options).influential_rows[0]
    assert (first.row, first.change) == (7, None)


def test_out_of_reach_leverage_is_labelled_and_understates(monkeypatch):
    monkeypatch.setattr(leverage, "MOST_LEVELS", 2)
    data = simulated()
    found, brute = only(data, controls="a", absorb="g h"), Brute.of(data, controls="a g h")
    changes = brute.changes()
    assert found.influence_exact is False
    assert all(0.9 < row.change / changes[row.row][0] < 1 for row in found.influential_rows)
    assert found.flips.sign.coef == approx(brute.fit(brute.kept(found.flips.sign)).coef[0])


@pytest.mark.parametrize("seed", range(6))
def test_no_smaller_set_reverses_the_sign(seed):
    data = simulated(16, seed)
    data["y"] = data["y2"]
    found, brute = only(data, controls="a").flips.sign, Brute.of(data, controls="a")
    start = brute.fit().coef[0]
    for gone in combinations(range(16), min(found.size - 1 if found else 3, 3)):
        assert brute.fit(~np.isin(np.arange(16), gone)).coef[0] * start > 0


def test_a_firm_result_has_no_set():
    data = simulated()
    data["y"] += 50 * data["x"]
    flips = only(data, controls="a").flips
    assert (flips.limit, flips.significant, flips.sign, flips.significance) == (30, True, None, None)


@pytest.mark.parametrize("errors", [{"se": "hc3"}, {"cluster": "g", "level": 0.9}])
def test_significance_is_that_of_the_chosen_se(errors):
    data = simulated()
    options = {"controls": "a h", **errors}
    removal = only(data, **options).flips.significance
    keep = ~np.isin(np.arange(1, 121), removal.rows)
    before, after = fit(data, **options).fwl["x"], fit({k: v[keep] for k, v in data.items()}, **options).fwl["x"]
    assert (removal.coef, removal.se, removal.p) == approx((after.coef, after.se, after.p))
    assert before.p < 1 - errors.get("level", 0.95) < after.p


def test_a_large_sample_takes_few_refits_and_still_confirms(monkeypatch):
    monkeypatch.setattr(rows, "THOROUGH_CELLS", 0)
    data = simulated(5000)
    brute = Brute.of(data, controls="a g")
    quick = only(data, batch=900, controls="a g").flips.sign
    monkeypatch.undo()
    assert quick.coef == approx(brute.fit(brute.kept(quick)).coef[0]) and quick.coef < 0
    assert quick.size <= 1.05 * only(data, batch=900, controls="a g").flips.sign.size


def test_frequencies_find_the_sets_of_the_repeated_rows():
    data = simulated()
    repeated = {name: np.repeat(values, data["f"]) for name, values in data.items()}
    counted, plain = only(data, controls="a g", freq_weights="f").flips, only(repeated, controls="a g").flips
    for one, other in ((counted.sign, plain.sign), (counted.significance, plain.significance)):
        assert (one.size, one.coef, one.se) == approx((other.size, other.coef, other.se))


def test_a_frequency_that_is_also_a_control_is_never_lowered():
    found = only(simulated(), controls="a f", freq_weights="f")
    assert found.flips is None and list(found.undefined) == ["flips"]


def test_many_terms_are_not_searched(monkeypatch):
    monkeypatch.setattr(rows, "MOST_SEARCHED_TERMS", 1)
    (by_term,) = explain(simulated(), treat="x v").explanations
    assert all(found.flips is None and found.influential_rows for found in by_term.values())


def test_of_identical_rows_the_earlier_comes_first():
    data = {name: np.tile(values, 12) for name, values in simulated(23).items()}
    first = max(Brute.of(data, controls="a g").changes().items(), key=lambda item: abs(item[1][0]))[0]
    expected = [(first - 1) % 23 + 1 + 23 * copy for copy in range(10)]
    assert [row.row for row in only(data, controls="a g").influential_rows] == expected


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_units_change_nothing(scale):
    data = simulated()
    plain = only(data, controls="a g", benchmark="a", weights="w")
    scaled = data | {"x": data["x"] * scale, "a": data["a"] / scale, "w": data["w"] * 1e12}
    found = only(scaled, controls="a g", benchmark="a", weights="w")
    assert found.shifts["g"] * scale == approx(plain.shifts["g"])
    assert found.bounds[0].coef * scale == approx(plain.bounds[0].coef)
    assert found.influential_rows[0].change * scale == approx(plain.influential_rows[0].change)
    assert found.flips.sign.rows == plain.flips.sign.rows
    assert found.se_factors.noise == approx(plain.se_factors.noise)


PARTS = {}


def part_at(address):
    return PARTS[address]


def as_reference(part):
    """A file's part travels as a path and an offset, and not as its rows."""
    PARTS[id(part)] = part
    return part_at, (id(part),)


def test_the_passes_travel_to_workers_and_bring_back_little(monkeypatch):
    sent, returned = [], []

    def remote(self, function, items):
        sent.append(len(packed := cloudpickle.dumps(function)))
        for item in items:
            returned.append(len(result := pickle.dumps(pickle.loads(packed)(item))))
            yield pickle.loads(result)

    data = simulated(40_000)
    data["y"] -= 0.3 * data["x"]
    options = {"batch": 20_000, "held": False, "controls": "a", "absorb": "g h", "benchmark": "a"}
    monkeypatch.setattr(rows, "MOST_REMOVED", 500)
    local = only(data, **options)
    monkeypatch.setattr(Threads, "map", remote)
    monkeypatch.setattr(Threads, "remote", True)
    monkeypatch.setattr(Rows, "__reduce__", as_reference, raising=False)
    assert only(data, **options) == local and local.flips.sign
    assert max(sent + returned) < 8 * 20_000
