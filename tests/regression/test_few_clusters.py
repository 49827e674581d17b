"""CR2 against n × n matrices, the jackknife against refits, and the wild bootstrap against a refit of every draw."""

from dataclasses import replace
from itertools import product
from unittest import mock

import numpy as np
import pytest
from scipy import stats

from fwl_cli import pipeline
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.regression.fitted import Fitted
from fwl_cli.regression.inference import bootstrap
from fwl_cli.regression.variance.clusters import products
from tests import frames
from tests.frames import run
from tests.oracle import Dense, assert_matches, dummies, orthonormal

N = 360
EFFECTS = ["", "g", "unit year", "worker", "worker g", "worker year unit", "unit g:year", "block year", "mover year"]
SLOPES = ["unit[t] year", "worker[t] year", "worker[t]", "worker g[t]", "unit year[t]"]


def draw(seed, clusters=9):
    """Units nest in the clusters, and clusters in the blocks. Workers are anywhere, and movers mostly stay."""
    rng = np.random.default_rng(seed)
    unit = rng.permutation(np.arange(N) % (4 * clusters))
    g = np.where(unit < 2 * clusters, unit // 2, (clusters * ((unit / 2 / clusters) - 1) ** 2).astype(int))
    d = {"unit": unit, "g": g, "block": g // 2, "year": rng.integers(0, 4, N), "worker": rng.integers(0, 50, N)}
    d["mover"] = np.where(rng.random(N) < 0.9, unit, rng.integers(0, 4 * clusters, N))
    d |= {name: rng.normal(size=N) for name in ("a", "b", "v", "y2")}
    d |= {"x": rng.normal(size=N) * (1 + g % 3) + d["a"], "w": rng.lognormal(size=N), "f": rng.integers(1, 4, N)}
    return d | {"y": 0.1 * d["x"] + d["a"] + np.sin(g) * d["x"] / 4 + rng.normal(size=N), "t": rng.normal(size=N)}


def spanned(d, absorb):
    columns = [d["a"], d["b"], np.ones(len(d["y"]))]
    for effect in absorb.split():
        factor, _, slope = effect.rstrip("]").partition("[")
        own = dummies(*(d[name] for name in factor.split(":")))
        columns += [own, own * d[slope][:, None]] if slope else [own]
    return columns


def bell_mccaffrey(dense, columns, clusters, weights=None, combinations=None):
    """The variance, and the Satterthwaite df of each combination of the terms."""
    span = orthonormal(np.column_stack(columns) * np.sqrt(1 if weights is None else weights[:, None]))
    maker, adjusted = np.eye(len(span)) - span @ span.T, np.zeros_like(dense.influence)
    for rows in dummies(clusters).T > 0:
        values, vectors = np.linalg.eigh(maker[np.ix_(rows, rows)])
        values, vectors = values[values > 1e-9], vectors[:, values > 1e-9]
        adjusted[rows] = vectors / np.sqrt(values) @ vectors.T @ dense.influence[rows]
    scores, df = dummies(clusters).T @ (adjusted * dense.residuals[:, None]), []
    for lever in adjusted.T if combinations is None else combinations @ adjusted.T:
        each = dummies(clusters) * lever[:, None]
        df.append(np.trace(omega := each.T @ maker @ each) ** 2 / np.square(omega).sum())
    return scores.T @ scores, df


def left_out(d, absorb, weights, terms=("x", "v")):
    """Each cluster's refit."""
    x, controls = np.column_stack([d[term] for term in terms]), spanned(d, absorb)
    return np.array(
        [
            Dense(
                d["y"][rows], x[rows], [c[rows] for c in controls], weights if weights is None else weights[rows]
            ).coef
            for rows in dummies(d["g"]).T == 0
        ]
    )


def fit(d, absorb="", **options):
    """An effect such as unit[t] has a slope for each level."""
    effects = [effect.rstrip("]").partition("[") for effect in absorb.split()]
    slopes = {factor: (slope,) for factor, _, slope in effects if slope}
    if not slopes:
        return frames.fit(d, absorb=absorb, **options)
    batch, held = options.pop("batch", N), options.pop("held", True)
    options |= {"y": "y", "controls": "a b t", "absorb": [factor for factor, _, _ in effects]}
    with frames.reading(d, batch, held), pipeline.open_run(frames.request_for("frame", **options)) as opened:
        model = replace(opened.model, controls=opened.model.controls[:2], slopes=slopes)
        return Fitted(model, next(opened.samples()).fitted.sample).estimate()[0]


def options(absorb, **more):
    kept = {"absorb": absorb, "keep_singletons": True} if absorb else {}
    return {"treat": "x v", "controls": "a b", "cluster": "g"} | kept | more


@pytest.mark.parametrize("absorb", EFFECTS + SLOPES)
@pytest.mark.parametrize(("weights", "clusters", "batch", "cells"), [(None, 9, N, 2**20), ("w", 30, 70, 900)])
def test_cr2_and_cr3(absorb, weights, clusters, batch, cells):
    d = draw(len(absorb), clusters)
    x, controls, w = np.column_stack([d["x"], d["v"]]), spanned(d, absorb), d.get(weights)
    dense = Dense(d["y"], x, controls, w)
    with mock.patch.object(products, "RUN_CELLS", cells):
        cr2, cr3 = (
            fit(d, batch=batch, held=batch == N, **options(absorb, weights=weights, se=se)) for se in ("cr2", "cr3")
        )
    vcov, df = bell_mccaffrey(dense, [x, *controls], d["g"], w)
    assert_matches(cr2, dense, vcov, 1e-7)
    assert cr2.vcov["x"]["v"] == pytest.approx(vcov[0, 1]) and cr2.df == clusters - 1
    for method in (cr2.estimate, cr2.ols):
        assert [each.df for each in method.values()] == pytest.approx(df)
    assert cr2.estimate["x"].p == pytest.approx(2 * stats.t.sf(abs(cr2.estimate["x"].t), df[0]))
    changes = left_out(d, absorb, w) - dense.coef
    assert_matches(cr3, dense, changes.T @ changes * (clusters - 1) / clusters, 1e-7)
    raw = bell_mccaffrey(Dense(d["y"], x, [np.ones(N)], w), [x, np.ones(N)], d["g"], w)
    assert (cr2.raw["x"].se ** 2, cr2.raw["x"].df) == pytest.approx((raw[0][0, 0], raw[1][0]))


@pytest.mark.parametrize("more", [{"se": "cr2"}, {"se": "cr3"}, {"bootstrap": 999}])
def test_a_frequency_repeats_its_row(more):
    d = draw(1)
    counted = fit(d, **options("worker year", freq_weights="f", **more))
    repeated = fit({name: np.repeat(v, d["f"]) for name, v in d.items()}, **options("worker year", **more))
    assert vars(counted.estimate["x"]) == pytest.approx(vars(repeated.estimate["x"]))
    if counted.bootstrap:
        assert vars(counted.bootstrap["x"]) == pytest.approx(vars(repeated.bootstrap["x"]))


def test_cr2_of_shown_controls_contrasts_and_a_second_outcome():
    d = draw(2)
    d["a"] += 1000
    x = np.column_stack([d["x"], d["v"], np.ones(N), d["a"], d["b"]])
    found = run(d, **options("", y="y2 y", se="cr2", show_controls=True, test=["x = 2 * a"])).fits[1]
    dense, contrast = Dense(d["y"], x, []), np.array([1, 0, 0, -2, 0])
    vcov, df = bell_mccaffrey(dense, [x], d["g"], None, np.vstack([np.eye(5), contrast]))
    assert [each.se**2 for each in found.ols.values()] == pytest.approx(vcov.diagonal())
    test = found.tests["x = 2 * a"]
    assert [*(each.df for each in found.ols.values()), test.df] == pytest.approx(df)
    assert (test.coef, test.se**2) == pytest.approx((contrast @ dense.coef, contrast @ vcov @ contrast))


@pytest.mark.parametrize("size", [30, 3000])
def test_a_cluster_of_nearly_all_the_leverage(size):
    d = draw(3, 30)
    d["x"] = d["x"] * np.where(d["g"] == 4, size, 1)
    x, controls = np.column_stack([d["x"], d["v"]]), spanned(d, "unit year")
    dense, model = Dense(d["y"], x, controls), options("unit year", se="cr2")
    vcov, df = bell_mccaffrey(dense, [x, *controls], d["g"])
    assert_matches(found := fit(d, **model), dense, vcov, 1e-6)
    assert found.estimate["x"].df is None and found.estimate["v"].df == pytest.approx(df[1])
    assert fit(d, **model, df="conventional").estimate["x"].df == 29
    changes = left_out(d, "unit year", None) - dense.coef
    assert_matches(fit(d, **model | {"se": "cr3"}), dense, changes.T @ changes * 29 / 30, 1e-6)


@pytest.mark.parametrize("orders", [4, 8])
def test_redundant_effects_under_very_uneven_weights(orders):
    d = draw(1, 30) | {"w": 10 ** np.random.default_rng(0).uniform(0, orders, N)}
    dense = Dense(d["y"], np.column_stack([d["x"], d["v"]]), spanned(d, "unit g:year"), d["w"])
    changes = left_out(d, "unit g:year", d["w"]) - dense.coef
    assert_matches(fit(d, **options("unit g:year", weights="w", se="cr3")), dense, changes.T @ changes * 29 / 30, 1e-6)


def test_an_exact_fit_with_a_coefficient_of_zero():
    d = draw(1)
    found = fit(d | {"y": 2 * d["x"] + d["a"]}, **options("", se="cr2", bootstrap=99, test=["x = a"]))
    assert (found.estimate["v"].se, found.bootstrap["x"].p, found.tests["x = a"].coef) == (0, None, pytest.approx(1))


def test_one_treated_cluster():
    d = draw(4, 30)
    d["x"] = 1.0 * (d["g"] == 7) * (d["year"] > 1)
    model, x, controls = options("g year"), np.column_stack([d["x"], d["v"]]), spanned(d, "g year")
    with pytest.raises(NotEstimableError, match=r"'x' cannot be estimated without the cluster g = 7.*--se cr2"):
        fit(d, **model, se="cr3")
    found, dense = fit(d, **model, se="cr2", bootstrap=99), Dense(d["y"], x, controls)
    assert_matches(found, dense, bell_mccaffrey(dense, [x, *controls], d["g"])[0], 1e-7)
    assert found.estimate["x"].p is found.bootstrap["x"].p is None and found.bootstrap["v"].p
    assert found.thin["x"].rests_on == "g = 7"


def refitted_p(d, absorb, weights, signs, null):
    """Every draw's t, from a dense fit of its own outcome."""
    root = np.sqrt(d.get(weights, np.ones(N)))
    controls, y, members = (
        np.column_stack([d["v"], *spanned(d, absorb)]) * root[:, None],
        d["y"] * root,
        dummies(d["g"]),
    )
    x = d["x"] * root
    short, inverse = orthonormal(controls), np.linalg.pinv(full := np.column_stack([x, controls]))
    errors = y - null * x - short @ (short.T @ (y - null * x))
    outcomes = np.column_stack([y, (y - errors)[:, None] + errors[:, None] * (members @ signs.T)])
    coef = inverse @ outcomes
    t = np.abs(coef[0] - null) / np.linalg.norm(members.T @ (inverse[0][:, None] * (outcomes - full @ coef)), axis=0)
    return np.mean(t[1:] >= t[0] * (1 - 1e-9))


@pytest.mark.parametrize("absorb", ["", "unit year", "worker year", "block", *SLOPES[:2]])
@pytest.mark.parametrize(("weights", "clusters", "formed"), [(None, 8, 300), ("w", 8, 0), ("w", 70, 0)])
def test_the_bootstrap(absorb, weights, clusters, formed):
    d = draw(5, clusters)
    absorb = absorb.replace("unit", "g") if clusters > 8 else absorb
    with mock.patch.object(bootstrap, "FORMED_CLUSTERS", formed):
        found = fit(d, **options(absorb, weights=weights, bootstrap=399, seed=3))
    drawn = np.vstack(list(bootstrap._signs(clusters, 399, 3, 50)))
    signs, own = np.array(list(product([1, -1], repeat=8))) if clusters == 8 else drawn, found.bootstrap["x"]
    assert own.draws == len(signs) and own.p == pytest.approx(refitted_p(d, absorb, weights, signs, 0))
    step = 1e-5 * found.estimate["x"].se
    for end, outwards in ((own.ci_low, -step), (own.ci_high, step)):
        inside, outside = (refitted_p(d, absorb, weights, signs, end + each) for each in (-outwards, outwards))
        assert inside >= 0.05 > outside


def test_the_draws_are_fair_and_follow_the_seed_alone():
    signs = np.vstack(list(bootstrap._signs(70, 4000, 1, 333)))
    assert np.abs(signs.T @ signs / 4000 - np.eye(70)).max() < 0.08 and np.abs(signs.mean(axis=0)).max() < 0.07
    d = draw(6, 30)
    d["g"] = [f"state {g}" for g in d["g"]]
    backwards = {name: values[::-1].copy() for name, values in d.items()}
    first, second, other = (
        fit(data, batch=batch, **options("year", bootstrap=499, seed=seed)).bootstrap["x"]
        for data, batch, seed in ((d, N, 1), (backwards, 41, 1), (d, N, 2))
    )
    assert vars(first) == pytest.approx(vars(second)) and first.ci_low != pytest.approx(other.ci_low)


def test_five_clusters_cannot_reject_at_five_percent():
    found = fit(draw(7, 5), **options("", bootstrap=999)).bootstrap["x"]
    assert found.p >= 2 / 32 and (found.ci_low, found.ci_high, found.draws) == (None, None, 32)


@pytest.mark.parametrize("more", [{"se": "cr2"}, {"se": "cr3"}, {"bootstrap": 99}])
def test_refusals_name_what_works(more):
    d = draw(8)
    for model in (
        options("", cluster="g year"),
        options("", instruments="t y2"),
        options("", extra_df=2),
        options("worker unit"),
    ):
        with mock.patch.object(products, "MOST_WORK", 1000), pytest.raises(InputError, match="--se cr1 alone"):
            fit(d, **model | more)
        assert fit(d, **model, se="cr1").se_type == "cluster"
