"""Lin's regression against dense columns built by hand, and the readout as a user meets it."""

import csv
import io
import shlex
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from scipy import stats

from fwl_cli.errors import InputError, NotEstimableError
from tests import frames
from tests.oracle import Dense, dummies

CHECKOUT = ("sample_data/checkout.csv", "--method", "experiment", "--treat", "arm")


def trial(seed=0, n=300):
    rng = np.random.default_rng(seed)
    arm, x, z, g = rng.choice(["a", "b", "c"], n), rng.normal(50, 3, n), rng.normal(size=n), rng.choice(list("pqr"), n)
    y = 5 + 0.3 * x * (1 + 0.2 * (arm == "b")) + z + (g == "q") * (arm == "c") + rng.normal(size=n) * (1 + (arm == "c"))
    return {"y": y, "arm": arm, "x": x, "z": z, "g": g, "w": rng.uniform(0.5, 3, n), "f": rng.integers(1, 4, n)}


def fit(data, **options):
    return frames.fit(data, **{"treat": "arm", "method": "experiment"} | options)


def lin(data, crossed, plain=(), weights=None):
    """The arms' effects, then the constant."""

    def centred(columns):
        return [column - np.average(column, weights=weights) for column in columns]

    arms = dummies(data["arm"])[:, 1:]
    controls = [*centred([*crossed, *plain]), *(arms * column[:, None] for column in centred(crossed))]
    return Dense(data["y"], np.column_stack([arms, np.ones(len(arms))]), controls, weights)


def assert_reads(found, dense, vcov):
    mean = dense.coef[-1]
    assert found.experiment.adjusted_mean == pytest.approx(mean, rel=1e-9)
    assert len(found.estimate) == len(dense.coef) - 1
    for i, each in enumerate(found.estimate.values()):
        gradient = np.eye(len(vcov))[i] / mean - np.eye(len(vcov))[-1] * dense.coef[i] / mean**2
        lift, se = dense.coef[i] / mean, np.sqrt(gradient @ vcov @ gradient)
        expected = (dense.coef[i], np.sqrt(vcov[i, i]), lift, se, lift + stats.t.ppf(0.975, each.df) * se)
        assert (each.coef, each.se, each.lift, each.lift_se, each.lift_ci_high) == pytest.approx(expected, rel=1e-8)


def with_gaps(values, gaps):
    return pl.Series(values).scatter(np.flatnonzero(gaps), None)


@pytest.mark.parametrize("se", [None, "iid", "hc1", "hc3"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_effects_and_lifts_are_those_of_the_dense_regression(se, weights):
    data = trial()
    found = fit(data, controls="x z g x:z", se=se, weights=weights, batch=70, held=False)
    columns = [data["x"], data["z"], *dummies(data["g"]).T[1:], data["x"] * data["z"]]
    dense, raw = (lin(data, each, weights=data.get(weights)) for each in (columns, []))
    assert_reads(found, dense, dense.vcov(se or "hc2"))
    removed = 1 - dense.vcov(se or "hc2")[0, 0] / raw.vcov(se or "hc2")[0, 0]
    assert found.estimate["arm=b"].variance_removed == pytest.approx(removed)


def test_without_controls_the_se_is_neymans():
    data = trial()
    a, b = (data["y"][data["arm"] == level] for level in "ab")
    found = fit(data).estimate["arm=b"]
    assert (found.coef, found.se) == pytest.approx((b.mean() - a.mean(), np.hypot(stats.sem(a), stats.sem(b))))


def test_frequencies_are_repeated_rows():
    data = trial() | {"x": with_gaps(trial()["x"], np.arange(300) % 7 == 0)}
    repeated = pl.DataFrame(data)[np.repeat(np.arange(300), data["f"])]
    options = {"controls": "x g", "split": [1, 1, 1]}
    short, long = fit(data, freq_weights="f", **options), fit(repeated, **options)
    assert vars(short.estimate["arm=c"]) == pytest.approx(vars(long.estimate["arm=c"]))
    assert vars(short.experiment.balance) == pytest.approx(vars(long.experiment.balance))
    assert (short.split_p, short.experiment.filled) == (pytest.approx(long.split_p), long.experiment.filled)


def test_a_ratio_metric_is_a_weighted_mean():
    data = trial()
    ratio = [(data["y"] * data["w"])[data["arm"] == arm].sum() / data["w"][data["arm"] == arm].sum() for arm in "ab"]
    assert fit(data, weights="w").estimate["arm=b"].lift == pytest.approx(ratio[1] / ratio[0] - 1)


def test_the_weights_may_be_a_control_too():
    data = trial()
    dense = lin(data, [data["w"]], weights=data["w"])
    assert_reads(fit(data, weights="w", controls="w"), dense, dense.vcov("hc2"))


@pytest.mark.parametrize("weights", [None, "w"])
def test_missing_controls_cost_no_rows(weights):
    data, rng = trial(), np.random.default_rng(1)
    no_x, no_g = rng.random((2, 300)) < 0.2
    gaps = {"x": with_gaps(data["x"], no_x), "z": with_gaps(data["z"], no_x), "g": with_gaps(data["g"], no_g)}
    found = fit(data | gaps, controls="x z g", weights=weights, batch=64)
    levels = dummies(np.where(no_g, "none", data["g"])).T[1:]
    dense = lin(data, [data["x"] * ~no_x, data["z"] * ~no_x, no_x, *levels], weights=data.get(weights))
    assert_reads(found, dense, dense.vcov("hc2"))
    assert (found.n, found.dropped_controls, found.experiment.without_products) == (300, {}, ())
    assert found.experiment.filled == {"x": no_x.sum(), "z": no_x.sum(), "g": no_g.sum()}


def test_a_control_that_is_missing_everywhere_changes_nothing():
    data = trial() | {"x": pl.Series([None] * 300, dtype=pl.Float64), "g": pl.Series([None] * 300, dtype=pl.String)}
    assert fit(data, controls="x z g").estimate["arm=b"].se == pytest.approx(
        fit(data, controls="z").estimate["arm=b"].se
    )


def test_a_gap_in_one_arm_does_not_drag_the_centre_towards_zero():
    data = trial()
    gaps = np.isin(np.arange(300), np.flatnonzero(data["arm"] == "a")[:3])
    found = fit(data | {"x": with_gaps(data["x"] + 1950, gaps)}, controls="x")
    dense = lin(data, [np.where(gaps, data["x"][~gaps].mean(), data["x"])], [gaps])
    assert_reads(found, dense, dense.vcov("hc2"))
    assert found.experiment.without_products == ("x is missing",)


def test_a_column_that_is_constant_in_an_arm_has_no_products():
    data = trial()
    data["z"] = np.where(data["arm"] == "c", 0.1, data["z"])
    data["g"] = np.where((data["arm"] == "b") & (data["g"] == "p"), "q", data["g"])  # the first level, of all
    found, dense = fit(data, controls="x z g"), lin(data, [data["x"], data["g"] == "r"], [data["z"], data["g"] == "p"])
    assert_reads(found, dense, dense.vcov("hc2"))
    assert found.experiment.without_products == ("z", "g=p")


def test_columns_that_are_collinear_in_one_arm_do_not_swallow_its_effect():
    data = trial()
    data["z"] = np.where(data["arm"] == "b", 2 * data["x"], data["z"])
    dense = lin(data, [data["x"]], [data["z"]])
    assert_reads(fit(data, controls="x z"), dense, dense.vcov("hc2"))


def test_matched_pairs_give_the_paired_t_test():
    y = np.random.default_rng(0).normal(9, 1, (40, 2))
    data = {"y": y.ravel(), "arm": ["a", "b"] * 40, "pair": np.repeat(np.arange(40), 2)}
    found = fit(data, controls="pair", categorical="pair").estimate["arm=b"]
    assert found.p == pytest.approx(stats.ttest_rel(*y.T).pvalue)


def test_an_arm_that_its_slopes_would_fit_exactly_is_refused():
    data = trial()
    data["arm"][:3] = "d"
    with pytest.raises(NotEstimableError, match="arm d has 3 rows"):
        fit(data, controls="x z")


def clustered_trial():
    data, rng = trial(), np.random.default_rng(2)
    store = rng.integers(0, 45, 300)
    return data | {"store": store, "arm": np.array(list("abc"))[store % 3], "y": data["y"] + rng.normal(size=45)[store]}


def test_clusters_take_cr2_and_are_what_the_split_counts():
    data = clustered_trial()
    found, dense = fit(data, controls="x", cluster="store", split=[2, 1, 1]), lin(data, [data["x"]])
    design = np.column_stack([dummies(data["arm"]), dummies(data["arm"]) * data["x"][:, None]])
    hat, scores = design @ np.linalg.pinv(design), []
    for rows in dummies(data["store"]).T.astype(bool):
        values, vectors = np.linalg.eigh(np.eye(rows.sum()) - hat[rows][:, rows])
        scores.append(dense.influence[rows].T @ (vectors / np.sqrt(values)) @ vectors.T @ dense.residuals[rows])
    assert_reads(found, dense, np.transpose(scores) @ scores)
    assert found.split_p == pytest.approx(stats.chisquare([15, 15, 15], [22.5, 11.25, 11.25]).pvalue)
    assert_reads(fit(data, controls="x", cluster="store", se="cr1"), dense, dense.clustered([data["store"]]))


def test_the_split_starts_with_the_reference_and_a_control_is_that():
    data = trial()
    data["arm"] = np.where(data["arm"] == "b", "Control", np.where(data["arm"] == "a", "A", "c"))
    counts = [(data["arm"] == level).sum() for level in ("Control", "A", "c")]
    found = fit(data, split=[1, 2, 3])
    assert list(found.estimate) == ["arm=A", "arm=c"]
    assert found.split_p == pytest.approx(stats.chisquare(counts, [50, 100, 150]).pvalue)
    assert "split_mismatch" in [warning.code for warning in found.warnings]
    assert list(fit(data, reference="arm=c").estimate) == ["arm=A", "arm=Control"]


def test_a_group_without_the_control_arm_fails_until_a_reference_is_named():
    data = trial()
    data["arm"] = np.where((data["arm"] == "c") & (data["g"] != "p"), "control", np.where(data["arm"] == "a", "a", "b"))
    options = {"treat": "arm", "method": "experiment", "by": "g"}
    (failure,) = frames.run(data, **options).failures
    assert failure.group == {"g": "p"} and "--reference arm=a" in failure.message
    assert not frames.run(data, reference="arm=a", **options).failures


def test_a_split_of_clusters_that_are_in_two_arms_is_refused():
    with pytest.raises(InputError, match="g = p is in more than one"):
        fit(trial(), cluster="g", split=[1, 1, 1])


def test_the_balance_statistic_averages_its_df_over_all_assignments():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=24), "x": rng.normal(size=24), "w": rng.uniform(1, 3, 24), "id": np.arange(24) % 6}
    options = {"controls": "x", "weights": "w", "cluster": "id", "se": "cr1"}
    assignments = sorted(set(permutations([0, 0, 1, 1, 1, 1])))
    tests = [fit(data | {"arm": np.tile(each, 4)}, **options).experiment.balance for each in assignments]
    assert np.mean([test.statistic for test in tests]) == pytest.approx(tests[0].df)


def test_the_balance_test_of_rows_is_pillais():
    data = trial()
    x = np.column_stack([data["x"], dummies(data["g"])[:, 1:]])
    x, arms = x - x.mean(axis=0), dummies(data["arm"])
    trace = np.trace(np.linalg.solve(x.T @ x, x.T @ arms @ np.linalg.pinv(arms) @ x))
    found = fit(data | {"one": np.full(300, 0.1)}, controls="x one g").experiment.balance
    assert (found.statistic, found.df, found.p) == pytest.approx((299 * trace, 6, stats.chi2.sf(299 * trace, 6)))


def test_balance_within_clusters_is_a_score_test():
    data = trial() | {"site": np.arange(300) % 30}
    arms = dummies(data["arm"])[:, 1:]
    scores = dummies(data["site"]).T @ ((arms - arms.mean(axis=0)) * (data["x"] - data["x"].mean())[:, None])
    expected = scores.sum(axis=0) @ np.linalg.solve(scores.T @ scores, scores.sum(axis=0))
    assert fit(data, controls="x", cluster="site").experiment.balance.statistic == pytest.approx(expected)


@pytest.mark.parametrize("shift", [0, -100])
def test_lift_needs_a_mean_that_is_clearly_positive(shift):
    data = trial()
    data["y"] += shift + 0.01 - data["y"][data["arm"] == "a"].mean()
    found = fit(data).estimate["arm=b"]
    assert (found.lift, found.lift_se, found.lift_ci_low) == (None, None, None)
    assert found.p < 0.05


def test_a_logarithm_has_no_lift():
    assert fit(trial(), y=["ln(y)"], controls="x").estimate["arm=b"].lift is None


def test_each_outcome_takes_its_own_control(fwl):
    both = fwl("fit", *CHECKOUT, "--y", "spend,visits", "--controls", "pre_{y},device", "--format", "json").json["fits"]
    for each in both:
        name = each["outcome"]
        alone = fwl("fit", *CHECKOUT, "--y", name, "--controls", f"pre_{name}", "device", "--format", "json").fit
        assert each["estimate"]["arm=coupon"] == pytest.approx(alone["estimate"]["arm=coupon"])
        assert each["controls"] == alone["controls"]


def test_the_outcome_may_stand_inside_an_expression():
    data = trial()
    data["pre_y"] = with_gaps(data["x"], gaps := data["z"] > 1)
    dense = lin(data, [np.log(data["x"]) * ~gaps, gaps])
    assert_reads(fit(data, controls=["ln(pre_{y})"]), dense, dense.vcov("hc2"))


def test_a_dozen_outcomes_are_one_table(fwl):
    derived = [word for i in range(12) for word in ("--derive", f"m{i} = spend * {10**i / 1e4} + visits")]
    run = fwl("fit", *CHECKOUT, *derived, "--y", "m*", "--controls", "pre_spend", "--split", 2, 1, 1)
    assert run.out.count("arm=coupon") == run.out.count("Split test") == 1
    assert max(map(len, run.out.splitlines())) <= 80


def test_a_gate_on_lift_and_the_split(fwl):
    model = (*CHECKOUT, "--y", "spend", "--controls", "pre_spend")
    gate = ("--expect", "lift_ci_low > -0.05", "--expect", "split_p > 0.001")
    assert fwl("check", *model, "--split", 2, 1, 1, *gate).code == 0
    assert fwl("check", *model, "--split", 1, 1, 1, *gate).code == 1
    assert fwl("check", *model, *gate).code == 1  # No split was tested.
    rows = list(csv.DictReader(io.StringIO(fwl("fit", *model, "--split", 2, 1, 1, "--format", "csv").out)))
    found = fwl("fit", *model, "--split", 2, 1, 1, "--format", "json").fit
    assert (float(rows[1]["lift"]), float(rows[1]["split_p"])) == (
        found["estimate"]["arm=coupon"]["lift"],
        found["split_p"],
    )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--absorb device", "--controls"),
        ("--split 1 1", "control, banner, coupon"),
        ("--split 1 0 1", "positive"),
        ("--treat device", "one column of arms"),
        ("--steps absorb=device", "absorbs nothing"),
        ("--controls post_{y}", "post_spend"),
    ],
)
def test_refusals(fwl, options, named):
    run = fwl("fit", *CHECKOUT, "--y", "spend", *shlex.split(options))
    assert run.code == 2 and named in run.err


def test_other_methods_say_whose_the_braces_are():
    with pytest.raises(InputError, match="only with --method experiment"):
        fit(trial(), method="ols", controls="pre_{y}")


def test_numbered_arms_need_categorical():
    data = trial() | {"arm": np.arange(300) % 3}
    with pytest.raises(InputError, match="--categorical arm"):
        fit(data)
    assert list(fit(data, categorical="arm").estimate) == ["arm=1", "arm=2"]


def test_an_outcome_without_the_control_arm_takes_no_other_reference(fwl):
    outcomes = ("--y", "spend", "if(arm = 'control', null, visits)")
    run = fwl("fit", "sample_data/checkout.csv", "--method", "experiment", "--treat", "arm", *outcomes)
    assert run.code == 3 and "No row used is in the control arm" in run.err
