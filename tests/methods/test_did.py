"""Imputation against dense dummies, with Gardner's variance written as his two-stage GMM sandwich."""

import shlex

import numpy as np
import polars as pl
import pytest
from scipy import stats

from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.report.formats.rows import fit_rows
from tests import frames
from tests.oracle import Dense, dummies

ADOPTION = ("sample_data/adoption.csv", "--y", "y", "--derive", "post = coalesce(year >= adopted, false)")
DID = (*ADOPTION, "--treat", "post", "--method", "did", "--panel", "unit", "--time", "year")


def panel(starts=(3, 5, 7, 99), units=60, periods=10, kept=1.0, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    unit, t = np.divmod(np.arange(units * periods), periods)
    event, x = t - np.resize(starts, units)[unit], rng.normal(size=len(t))
    y = (
        rng.normal(size=units)[unit]
        + np.sin(t)
        + (event >= 0) * (1 + event / 2)
        + noise * (x + rng.normal(size=len(t)))
    )
    columns = {"y": y, "d": event >= 0, "unit": unit, "t": t, "event": event, "x": x, "region": unit // 5}
    frame = pl.DataFrame(columns | {"w": rng.uniform(0.5, 3, len(t)), "g": rng.choice(list("pqr"), len(t))})
    return frame.filter((rng.random(len(t)) < kept) | (event == 0)).sample(fraction=1, shuffle=True, seed=seed)


def fit(data, **options):
    return frames.fit(data, **{"treat": "d", "method": "did", "panel": "unit", "time": "t"} | options)


class TwoStage:
    def __init__(self, data, controls=(), weights=None):
        self.data = data = {name: data[name].to_numpy() for name in data.columns}
        self.w, off = data[weights] if weights else np.ones(len(data["y"])), ~data["d"]
        self.z = z = np.column_stack([dummies(data["unit"]), dummies(data["t"]), *controls])
        self.inverse = np.linalg.pinv(z[off].T @ (z * self.w[:, None])[off], rcond=1e-11, hermitian=True)
        self.gap = data["y"] - z @ self.inverse @ z.T @ (self.w * off * data["y"])
        self.imputed = data["d"] & (np.abs(z - z @ np.linalg.pinv(z[off], rcond=1e-11) @ z[off]).max(axis=1) < 1e-7)

    def mean(self, horizon=None):
        """The estimate, each row's score, and each row's c."""
        on, off = self.imputed & (horizon is None or self.data["event"] == horizon), ~self.data["d"]
        coef = np.average(self.gap[on], weights=self.w[on])
        first = self.w * off * (self.z @ self.inverse @ self.z.T @ (self.w * on))
        scores = self.w * on * (self.gap - coef) - first * self.gap
        return coef, scores / self.w[on].sum(), (self.w * on - first) / self.w[on].sum()

    def variance(self, scores, *cluster):
        return np.square(dummies(*(self.data[name] for name in cluster)).T @ scores).sum()

    def effective(self, c, cluster):
        s = dummies(self.data[cluster]).T @ (c**2 / self.w)
        return s.sum() ** 2 / (s @ s)


def assert_matches(found, oracle, horizons, cluster="unit"):
    for horizon in (None, *horizons):
        coef, scores, c = oracle.mean(horizon)
        each, effective = found.estimate["d" if horizon is None else f"d@{horizon}"], oracle.effective(c, cluster)
        df = found.df if effective >= 20 else min(max(effective - 1, 1), found.df)
        se = np.sqrt(oracle.variance(scores, cluster))
        assert (each.coef, each.se, each.df) == pytest.approx((coef, se, df), rel=1e-7)
        assert each.p == pytest.approx(2 * stats.t.sf(abs(coef / se), df), rel=1e-5)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", ["unit", "region"])
def test_averages_are_those_of_the_dense_two_stages(weights, cluster):
    data = panel(kept=0.8)
    found = fit(data, controls="x g", weights=weights, cluster=cluster, horizon=6, batch=97, held=False)
    assert_matches(found, TwoStage(data, [data["x"], dummies(data["g"])], weights), range(7), cluster)
    two_way = frames.fit(data, treat="d", controls="x g", absorb="unit t", weights=weights, cluster=cluster)
    assert found.dropped_rows.unimputed or vars(found.fwl["d"]) == pytest.approx(vars(two_way.fwl["d"]))


def test_further_effects():
    data = panel(starts=(4, 6, 99))
    assert_matches(fit(data, absorb="region:t"), TwoStage(data, [dummies(data["region"], data["t"])]), [])


@pytest.mark.parametrize("starts", [(4, 6, 99), (1, 4, 6, 99)])
def test_unit_trends_need_two_untreated_rows(starts):
    data = panel(starts=starts)
    oracle = TwoStage(data, [dummies(data["unit"]) * data["t"].to_numpy()[:, None]])
    found = fit(data, absorb="unit[t]", horizon=1)
    assert_matches(found, oracle, [0, 1])
    assert found.dropped_rows.unimputed == (135 if 1 in starts else 0)


def test_two_ways_of_clustering():
    data = panel(periods=30, starts=(8, 15, 22, 99))
    oracle = TwoStage(data)
    scores = oracle.mean()[1]
    expected = oracle.variance(scores, "unit") + oracle.variance(scores, "t") - oracle.variance(scores, "unit", "t")
    assert fit(data, cluster="unit t").estimate["d"].se == pytest.approx(np.sqrt(expected))


def test_rows_that_cannot_be_imputed_are_counted():
    """Some units are always treated, some have one untreated row, and from period 7 no unit is untreated."""
    data = panel(starts=(0, 1, 4, 7))
    found, oracle = fit(data, horizon=2, batch=150), TwoStage(data)
    assert_matches(found, oracle, range(3))
    assert found.dropped_rows.unimputed == data["d"].sum() - oracle.imputed.sum() == 15 * 10 + 45 * 3
    assert (found.n, found.did.treated_units, found.did.cohorts) == (600 - 285, 30, 2)
    assert "unimputed_rows" in [warning.code for warning in found.warnings]


def test_effects_that_no_untreated_row_links_impute_nothing():
    data = panel(starts=(3, 99)).filter((pl.col("event") > -50) | (pl.col("t") > 2))
    with pytest.raises(NotEstimableError, match="No treated row can be imputed"):
        fit(data)


def test_a_control_that_only_treated_rows_have_makes_them_unimputable():
    data = panel().with_columns(late=pl.col("event") > 3)
    found = fit(data, controls="late")
    assert found.dropped_rows.unimputed == data["late"].sum()
    assert found.estimate["d"].coef == pytest.approx(fit(data.filter(~pl.col("late"))).estimate["d"].coef)


def test_outcomes_without_noise_give_the_truth():
    data = panel(noise=0).with_columns(sales=pl.col("d") * (2.0 + pl.col("event")), z=pl.col("y") + pl.col("x"))
    y, sales, z = frames.run(data, y="y sales z", treat="d", method="did", panel="unit", time="t").fits
    event = data.filter("d")["event"].mean()
    assert (y.estimate["d"].coef, sales.estimate["d"].coef) == pytest.approx((1 + event / 2, 2 + event))
    assert vars(z.estimate["d"]) == pytest.approx(vars(fit(data, y="z").estimate["d"]))


def test_one_or_two_treated_units_give_no_false_confidence():
    one = fit(panel(starts=(5, *[99] * 59)))
    assert (one.estimate["d"].p, one.joint.p, one.thin["d"].rests_on) == (None, None, "unit = 0")
    assert fit(panel(starts=(5, 5, *[99] * 58))).estimate["d"].df == pytest.approx(1, abs=0.2)
    assert fit(panel(starts=(5, *[99] * 59)), df="conventional").estimate["d"].df == 59


def test_leads_are_a_regression_on_the_untreated_rows():
    data = panel()
    found, off = fit(data, leads=2, horizon=0, controls="x", weights="w"), data.filter(~pl.col("d"))
    off = {name: off[name].to_numpy() for name in off.columns}
    leads = np.column_stack([off["event"] == -2, off["event"] == -1])
    dense = Dense(off["y"], leads, [dummies(off["unit"]), dummies(off["t"]), off["x"]], off["w"])
    vcov = dense.clustered([off["unit"]], k=dense.k - 59)
    assert list(found.estimate) == ["d", "d@-2", "d@-1", "d@0"]
    assert [found.estimate[term].coef for term in ("d@-2", "d@-1")] == pytest.approx(dense.coef)
    assert found.tests["leads"].f == pytest.approx(dense.wald(vcov) / 2)


def test_contrasts_of_horizons():
    data = panel(units=16)
    found, oracle = fit(data, horizon=2, leads=2, test=["d@2 - d@0 = 1", "d@[0-9]", "d@-1"]), TwoStage(data)
    coef, scores, c = (late - early for late, early in zip(oracle.mean(2), oracle.mean(0), strict=True))
    test = found.tests["d@2 - d@0 = 1"]
    expected = (coef - 1, np.sqrt(oracle.variance(scores, "unit")), oracle.effective(c, "unit") - 1)
    assert (test.coef, test.se, test.df) == pytest.approx(expected)
    assert found.tests["d@[0-9]"].terms == ("d@0", "d@1", "d@2")
    assert found.tests["d@-1"].p == pytest.approx(found.estimate["d@-1"].p)


@pytest.mark.parametrize("lost", ["t = 5", "event = 0"])
def test_a_row_that_is_left_out_still_dates_the_adoption(lost):
    data = panel()
    gone = pl.sql_expr(lost)
    filtered = fit(data, where=[f"not ({lost})"], horizon=2)
    incomplete = fit(data.with_columns(y=pl.when(~gone).then("y")), horizon=2)
    for found in (filtered, incomplete):
        assert_matches(found, TwoStage(data.filter(~gone)), [1, 2])
        assert "uncertain_adoption" not in [warning.code for warning in found.warnings]
    assert "uncertain_adoption" in [warning.code for warning in fit(panel(kept=0.7), horizon=2).warnings]


def test_dates_count_in_their_own_spacing():
    data = panel()
    monthly = data.with_columns(t=pl.date(2020, pl.col("t") + 1, 1))
    assert fit(monthly, horizon=2, leads=1).estimate == fit(data, horizon=2, leads=1).estimate


@pytest.mark.parametrize("sparse", [False, True])
def test_a_repeated_period_is_refused(sparse):
    data = panel().with_columns(t=pl.col("t") + 10 * pl.col("unit") * sparse)
    again = data.filter(unit=6, event=1)
    with pytest.raises(InputError, match=f"unit = 6, t = {again['t'][0]}\\."):
        fit(pl.concat([data, again]), batch=100, keep_singletons=True)


def test_a_treatment_that_ends_is_refused_until_those_rows_are_left_out():
    data = panel().with_columns(d=pl.col("d") & (pl.col("event") < 6))
    with pytest.raises(InputError, match=r"15 of the units: unit = 0 has 1 in 3 and 0 in 9.*--where"):
        fit(data)
    assert fit(data, where=["event < 6"]).n == 585


def test_specifications_share_the_rows_that_all_can_impute():
    data = panel().with_columns(late=pl.col("event") > 3)
    fits = frames.run(data, treat="d", method="did", panel="unit", time="t", steps=["x", "late"], horizon=1).fits
    assert {each.n for each in fits} == {600 - data["late"].sum()}
    assert_matches(fits[0], TwoStage(data.filter(~pl.col("late"))), [0, 1])


@pytest.mark.parametrize(
    ("options", "advice"), [("--leads 7", "--leads 6"), ("--horizon 7", "--horizon 6"), ("--se hc1", "--cluster")]
)
def test_advice_works(fwl, options, advice):
    run = fwl("fit", *DID, *options.split())
    assert run.code == 2 and advice in run.err
    assert fwl("fit", *DID, *(advice + " unit" * (advice == "--cluster")).split()).code == 0


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("fit", *DID[:-2]), "--time COL"),
        (("fit", *DID[:-4], "--time", "year", "--panel", "unti"), "--panel: "),
        (("fit", *DID, "--horizon", "1", "--leads", "1", "--test", "post@*"), "separate fits"),
        (("fit", *ADOPTION, "--treat", "adopted", *DID[7:]), "0 and 1"),
        (("explain", *DID), "--leads"),
        (("residualize", *DID), "--method ols"),
    ],
)
def test_refusals(fwl, arguments, named):
    run = fwl(*arguments)
    assert run.code == 2 and named in run.err


@pytest.mark.parametrize(("off", "on"), [("no", "yes"), ("untreated", "treated")])
def test_a_category_of_two_levels_is_a_treatment(off, on):
    data = panel(kept=0.9).with_columns(s=pl.when("d").then(pl.lit(on)).otherwise(pl.lit(off)))
    data = data.with_columns(s=pl.when(pl.col("x") > 2).then(pl.lit("aside")).otherwise("s")).filter(pl.col("x") < 2.3)
    data = data.filter((pl.col("s") != "aside") | (pl.col("event") < -1))
    options, named = {"horizon": 2, "leads": 2, "where": ["s <> 'aside'", "t <> 5"], "controls": "g"}, {}
    if on < off:
        with pytest.raises(InputError, match=f"--reference s={off}"):
            fit(data, treat="s", **options)
        named = {"reference": [f"s={off}"]}
        assert fit(data, treat="s", reference=[f"s={off}", "g=q"], **options).did
    expected, found = fit(data, **options), fit(data, treat="s", **options, **named)
    assert list(found.estimate) == [f"s={on}{term[1:]}" for term in expected.estimate]
    for one, other in zip(found.estimate.values(), expected.estimate.values(), strict=True):
        assert (one.coef, one.se) == pytest.approx((other.coef, other.se))
    shares = [
        two_way(data, where=options["where"], **own).negative_weight_share for own in ({}, {"treat": "s"} | named)
    ]
    assert shares[0] == shares[1] > 0


def test_months_in_digits_have_no_gap_at_new_year():
    data = panel().with_columns(month=202001 + (pl.col("t") + 6) // 12 * 100 + (pl.col("t") + 6) % 12)
    expected, found = (fit(data, time=time, horizon=4, leads=2) for time in ("t", "month"))
    assert found.did.rows == expected.did.rows
    assert found.estimate["d@3"].coef == pytest.approx(expected.estimate["d@3"].coef)


def test_the_never_treated_are_not_lost_in_silence(fwl):
    def run(treatment):
        return fwl("fit", *ADOPTION[:3], "--treat", treatment, *DID[7:], "--format", "json").fit

    (message,) = (each["message"] for each in run("year >= adopted")["warnings"] if each["code"] == "missing_treatment")
    assert run(message.split("make it ")[1].split(" to compare")[0])["n"] == 600


def test_a_category_has_an_event_study_too(fwl):
    run = fwl("plot", *ADOPTION, "--treat", "if(post, 'yes', 'no')", *DID[7:], "--leads", "2")
    assert run.code == 0 and "periods since treatment" in run.out


def test_a_lagged_outcome_is_no_control():
    warned = ["moved_control" in [w.code for w in fit(panel(), controls=[c]).warnings] for c in ("lag(y)", "lag(x)")]
    assert warned == [True, False]


def test_the_reading_in_percent_stands_with_the_answer(fwl):
    out = fwl("fit", DID[0], "--y", "ln(y + 20)", *DID[3:]).out
    assert out.index("changes by") < out.index("For comparison")


def two_way(data, **options):
    return frames.fit(data, **{"treat": "d", "absorb": "t unit", "cluster": "unit"} | options)


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_two_way_fit_reports_its_negative_weights(weights):
    data = panel(starts=(2, 5, 8), kept=0.9)
    d, w = data["d"].to_numpy(), data[weights].to_numpy() if weights else None
    influence = Dense(data["y"].to_numpy(), d, [dummies(data["unit"]), dummies(data["t"])], w).influence[:, 0]
    found = two_way(data, weights=weights, batch=100)
    assert found.negative_weight_share == pytest.approx(np.mean(influence[d] < 0)) and found.negative_weight_share > 0.1


def test_the_periods_may_be_part_of_a_combined_factor():
    data = panel(starts=(2, 5, 8), kept=0.9)
    d, cells = data["d"].to_numpy(), dummies(data["region"].to_numpy(), data["t"].to_numpy())
    influence = Dense(data["y"].to_numpy(), d, [dummies(data["unit"]), cells], None).influence[:, 0]
    found = two_way(data, absorb="unit region:t", keep_singletons=True)
    assert found.negative_weight_share == pytest.approx(np.mean(influence[d] < -1e-9))
    assert "--panel unit --time t " in found.warnings[-1].message
    assert two_way(panel(starts=(5, 99)), absorb="unit region:t").negative_weight_share is None


def test_the_warning_gives_the_command(fwl):
    (warning,) = fwl("fit", *DID[:7], "--absorb", "unit", "year", "--cluster", "unit", "--format", "json").fit[
        "warnings"
    ]
    advice = shlex.split(warning["message"][warning["message"].index("--method") :].removesuffix(" avoids this."))
    found = fwl("fit", *DID[:7], "--absorb", "unit", "year", *advice, "--format", "json").fit
    assert (found["estimate"]["post"]["coef"], found["fwl"]["post"]["coef"]) == pytest.approx((2.13, 1.46), abs=0.07)


def test_other_two_way_fits_say_nothing():
    common, switching = panel(starts=(5, 99), kept=0.7), panel().with_columns(d=pl.col("x") > 0)
    assert two_way(common.filter(pl.col("x") > -1)).negative_weight_share is None
    assert two_way(switching).negative_weight_share is None
    assert two_way(panel(), treat="x").negative_weight_share is None


@pytest.mark.parametrize("method", ["did", "dml", "ols"])
def test_a_row_has_the_diagnostics_of_fwl_only_where_that_is_its_estimate(method):
    placing = {"panel": "unit", "time": "t"} if method == "did" else {}
    result = frames.run(panel(), treat="d", controls="x", method=method, **placing)
    (row,) = fit_rows(result.model, result.fits[0])
    assert [row[name] is None for name in ("vif", "partial_r2", "naive_se")] == [method != "ols"] * 3
