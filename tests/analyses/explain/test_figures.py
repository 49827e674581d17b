"""Every figure against refits of dense dummies, for each kind of model."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

from tests import frames
from tests.analyses.explain.brute import Brute, explain, only, simulated

MODELS = {
    "numbers": {"controls": "a b"},
    "no controls": {},
    "categories": {"controls": "a g h"},
    "categories shown": {"controls": "a g h", "show_controls": True},
    "absorbed": {"controls": "a b", "absorb": "g h"},
    "three factors": {"controls": "a arm", "absorb": "g h"},
    "absorbed and shown": {"controls": "a h", "absorb": "g", "show_controls": True},
    "weights": {"controls": "a h", "absorb": "g", "weights": "w"},
    "frequencies": {"controls": "a h", "absorb": "g", "freq_weights": "f"},
    "interactions": {"controls": "a b a:b g:v h"},
    "several treatments": {"treat": "x v", "controls": "a g"},
    "a category as treatment": {"treat": "arm x", "controls": "a g", "weights": "w"},
    "no intercept": {"controls": "a b", "no_intercept": True},
    "no intercept, a category": {"controls": "a g", "no_intercept": True},
}


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    """For each term: its place, its explanation and the brute-force model."""
    options, data = MODELS[request.param], simulated()
    (by_term,) = explain(data, benchmark="a" if options else None, **options).explanations
    brute = Brute.of(data, **options)
    assert len(by_term) == brute.x.shape[1]
    return [(term, found, brute) for term, found in enumerate(by_term.values())]


def classical(dense, term):
    return dense.coef[term], np.sqrt(dense.vcov("iid")[term, term]), dense.n - dense.k


def test_shifts(case):
    for term, found, brute in case:
        assert found.shifts == approx(brute.shifts(term), abs=1e-9)
        raw = brute.solve(brute.y, brute.x, brute.base)[term]
        assert sum(found.shifts.values()) == approx(brute.fit().coef[term] - raw, abs=1e-10)


def test_the_three_factors_of_the_se(case):
    for term, found, brute in case:
        factors, dense = found.se_factors, brute.fit()
        left = brute.residuals(brute.x[:, term], *brute.others(term))
        assert factors.n == len(brute.y)
        assert factors.variation == approx(np.sqrt(np.average(left**2, weights=brute.weights)))
        assert factors.classical_se == approx(classical(dense, term)[1])
        assert factors.noise / (factors.variation * np.sqrt(factors.n)) == approx(factors.classical_se)


def confounded(brute, term, r2_treatment, r2_outcome):
    """Refit with a real confounder that has these partial R², in the direction that shrinks the estimate."""
    others, root = brute.others(term), np.sqrt(brute.weights)
    left, errors = brute.residuals(brute.x[:, term], *others), brute.residuals(brute.y, brute.x, *others)
    noise = brute.residuals(np.random.default_rng(1).normal(size=len(root)), brute.x, brute.y[:, None], *others)
    left, errors, noise = (column / np.linalg.norm(column * root) for column in (left, errors, noise))
    rest = np.sign(brute.fit().coef[term]) * np.sqrt(r2_outcome) * errors + np.sqrt(1 - r2_outcome) * noise
    confounder = np.sqrt(r2_treatment) * left + np.sqrt(1 - r2_treatment) * rest
    return classical(Brute(**vars(brute) | {"controls": brute.controls | {"": confounder[:, None]}}).fit(), term)


def test_a_confounder_at_the_robustness_value_just_overturns_the_estimate(case):
    for term, found, brute in case:
        assert confounded(brute, term, found.robustness_value, found.robustness_value)[0] == approx(0, abs=1e-9)
        coef, se, df = confounded(brute, term, found.robustness_value_alpha, found.robustness_value_alpha)
        if found.robustness_value_alpha:
            assert abs(coef) / se == approx(stats.t.ppf(0.975, df))
        else:
            assert abs(coef) / se < stats.t.ppf(0.975, df)


def test_in_a_tiny_sample_the_worst_confounder_explains_less_of_the_outcome():
    data = simulated(6)
    data["y"] = 6 * data["x"] + data["y"]
    found, brute = only(data), Brute.of(data)

    def t(r2_outcome):
        coef, se, _ = confounded(brute, 0, found.robustness_value_alpha, r2_outcome)
        return coef / se

    worst = optimize.minimize_scalar(t, bounds=(0, found.robustness_value_alpha), method="bounded")
    assert worst.x < 0.9 * found.robustness_value_alpha
    assert worst.fun == approx(stats.t.ppf(0.975, 3))


def partial_r2(brute, target, regressors, benchmark):
    with_it, without = brute.residuals(target, *regressors, benchmark), brute.residuals(target, *regressors)
    return 1 - brute.weights @ with_it**2 / (brute.weights @ without**2)


def assert_bounds(found, brute, term, benchmark, chosen=None):
    others, columns = brute.without(benchmark).others(term), brute.controls[benchmark]
    d = partial_r2(brute, brute.x[:, term], others, columns)
    y = partial_r2(brute, brute.y, (brute.x, *others), columns)
    assert [bound.multiple for bound in found.bounds] == [1, 2, 3]
    for k, bound in enumerate(found.bounds, 1):
        if k * d / (1 - d) >= 1:
            assert bound.coef is None and bound.se is None
            continue
        f2 = k * d / (1 - k * d) * d / (1 - d)
        assert bound.r2_treatment == approx(k * d / (1 - d))
        assert bound.r2_outcome == approx(min((np.sqrt(k) + np.sqrt(f2)) ** 2 / (1 - f2) * y / (1 - y), 1))
        coef, se, df = confounded(brute, term, bound.r2_treatment, bound.r2_outcome)
        if chosen:
            se, df = se * chosen.se / found.se_factors.classical_se, chosen.df
        assert (bound.coef, bound.se) == approx((coef, se), abs=1e-8)
        se = max(se, chosen.se) if chosen else se
        assert (bound.ci_low, bound.ci_high) == approx(coef + se * stats.t.ppf([0.025, 0.975], df), abs=1e-7)


def test_bounds(case):
    for term, found, brute in case:
        if brute.controls:
            assert_bounds(found, brute, term, "a")
        else:
            assert found.bounds is None and not found.undefined


@pytest.mark.parametrize(
    "options", [{"controls": "a h"}, {"controls": "a h", "show_controls": True}, {"absorb": "g h", "cluster": "g"}]
)
def test_a_category_as_benchmark(options):
    data = simulated()
    chosen = frames.fit(data, **options).estimate["x"] if "cluster" in options else None
    assert_bounds(only(data, benchmark="H", **options), Brute.of(data, **options), 0, "h", chosen)


def assert_influential(found, changes, term=0):
    expected = sorted(changes, key=lambda row: -abs(changes[row][term]))[:10]
    assert [row.row for row in found.influential_rows] == expected
    assert [row.change for row in found.influential_rows] == approx([changes[row][term] for row in expected], rel=1e-7)
    assert found.influence_exact


def test_influential_rows(case):
    changes = case[0][2].changes()
    for term, found, _ in case:
        assert_influential(found, changes, term)


def test_removals_flip_what_they_claim(case):
    for term, found, brute in case:
        start, se, df = classical(brute.fit(), term)
        assert found.flips.significant == (abs(start) / se > stats.t.ppf(0.975, df))
        assert found.flips.significance
        for removal in filter(None, (found.flips.sign, found.flips.significance)):
            coef, se, df = classical(brute.fit(brute.kept(removal)), term)
            assert (removal.coef, removal.se) == approx((coef, se))
            if removal is found.flips.sign:
                assert coef * start < 0
            else:
                assert (np.sign(start) * coef / se > stats.t.ppf(0.975, df)) != found.flips.significant


def test_concentration(case):
    for term, found, brute in case:
        shares, top = brute.variance_shares(term), -(-len(brute.y) // 100)
        assert found.concentration.top_rows == top
        assert found.concentration.top_share == approx(np.sort(shares)[-top:].sum(), rel=1e-9)
        categories = {name for control in brute.controls for name in control.split(":") if name in ("g", "h", "arm")}
        assert set(found.concentration.levels) == categories
        for name, levels in found.concentration.levels.items():
            inside = {level: brute.data[name] == level for level in set(brute.data[name])}
            largest = sorted(inside, key=lambda level: -shares[inside[level]].sum())[:5]
            assert [level.level for level in levels] == largest
            assert [level.share for level in levels] == approx([shares[inside[level]].sum() for level in largest])
            expected = [np.average(inside[level], weights=brute.weights) for level in largest]
            assert [level.sample_share for level in levels] == approx(expected)


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize("weighting", [{}, {"freq_weights": "f"}])
def test_groups_outcomes_filters_and_missing_rows_keep_the_input_row_numbers(held, weighting):
    data = simulated(200)
    data["a"][::11], data["y2"][3::7], data["f"][5::13] = np.nan, np.nan, 0
    data["half"] = np.arange(200) % 2
    options = {"controls": "a h", **weighting}
    explained = explain(data, held=held, y="y y2", by="half", where=["b < 106"], benchmark="a", **options)
    assert len(explained.explanations) == 4
    for fit, by_term in zip(explained.result.fits, explained.explanations, strict=True):
        keep = (data["half"] == fit.group["half"]) & (data["b"] < 106) & ~np.isnan(data["a"] + data[fit.outcome])
        found, brute = by_term["x"], Brute.of(data, keep, y=fit.outcome, **options)
        assert found.shifts == approx(brute.shifts())
        assert_influential(found, brute.changes())
        assert_bounds(found, brute, 0, "a")
        removal = found.flips.sign or found.flips.significance
        assert removal.coef == approx(brute.fit(brute.kept(removal)).coef[0])


def test_outcomes_that_share_a_sample():
    data = simulated()
    explained = explain(data, y="y y2", treat="x v", controls="a g", benchmark="a")
    for fit, by_term in zip(explained.result.fits, explained.explanations, strict=True):
        brute = Brute.of(data, y=fit.outcome, treat="x v", controls="a g")
        assert by_term["v"].shifts == approx(brute.shifts(1))
        assert_influential(by_term["v"], brute.changes(), 1)
        assert_bounds(by_term["v"], brute, 1, "a")


def test_ill_conditioned_controls_and_treatments():
    data = simulated()
    data |= {"b2": (data["b"] + 1000) ** 2, "v": data["x"] + data["v"] / 1000}
    brute = Brute.of(data | {"b": data["b"] - 100, "b2": (data["b"] - 100) ** 2}, treat="x v", controls="a b b2 g")
    found = only(data, "v", treat="x v", controls="a b b2 g")
    expected = brute.shifts(1)
    assert found.shifts["b"] + found.shifts["b2"] == approx(expected["b"] + expected["b2"], rel=1e-5)
    assert (found.shifts["a"], found.shifts["g"]) == approx((expected["a"], expected["g"]), rel=1e-6)
    assert_influential(found, brute.changes(), 1)


@pytest.mark.parametrize("controls", ["", "a"])
def test_the_top_share_where_many_rows_are_tied_or_nearly(controls):
    data = simulated(30_000)
    data["x"] = np.arange(30_000) % 2.0
    shares = Brute.of(data, controls=controls).variance_shares()
    found = only(data, batch=7000, controls=controls).concentration
    assert found.top_share == approx(np.sort(shares)[-300:].sum(), rel=1e-7)
