"""Cross-fitting on data whose truth is known, and the properties that hold whatever the trees learn."""

import re
import shlex
from unittest import mock

import numpy as np
import polars as pl
import pytest

from fwl_cli.data.execution import memory
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.methods.dml.folds import deal
from tests import frames


def curved(seed=0, n=2_000):
    """The effect of x is 1. The curve's sign depends on a category, in an order that no line follows."""
    rng = np.random.default_rng(seed)
    a, b, kind = rng.uniform(-2, 2, n), rng.uniform(-2, 2, n), rng.integers(6, size=n)
    bend = (a**2 - 4 / 3) + np.where(kind % 2, b, -b)
    x = bend + rng.normal(size=n)
    extras = {"g": rng.integers(100, size=n), "w": rng.uniform(0.5, 2, n), "noise": rng.normal(size=n)}
    return {"y": x + 1.5 * bend + rng.normal(size=n), "x": x, "a": a, "b": b, "kind": kind.astype(str), **extras}


def figures(estimate):
    return estimate.coef, estimate.se, estimate.df


def fit(data, **options):
    return frames.fit(data, **{"method": "dml", "controls": "a b kind"} | options)


@pytest.fixture(scope="module")
def found():
    return fit(curved())


@pytest.fixture
def file(tmp_path):
    pl.DataFrame(curved()).write_parquet(path := tmp_path / "curved.parquet")
    return path


MODEL = ("--y", "y", "--treat", "x", "--controls", "a", "b", "kind", "--method", "dml")


def test_it_removes_what_the_linear_fit_leaves(found):
    linear = fit(curved(), method="ols", se="hc1")
    assert (found.fwl, found.raw, found.outcome_mean) == (linear.fwl, linear.raw, linear.outcome_mean)
    assert found.fwl["x"].coef > 2
    assert found.estimate["x"].coef == pytest.approx(1, abs=0.08)
    assert found.estimate["x"].se == pytest.approx(2_000**-0.5, rel=0.15)
    assert found.dml.steps["x"].r2 == pytest.approx(1 - 1 / curved()["x"].var(), abs=0.05)
    assert found.dml.steps["x"].linear_r2 < 0.01


def test_r2_is_out_of_fold():
    step = fit(curved(n=300), y="noise", controls="a b g", categorical="g").dml.steps["noise"]
    assert step.linear_r2 < 0 and step.r2 < 0


def test_only_the_seed_changes_the_answer(found):
    with mock.patch.object(memory, "cores", return_value=1):
        again = fit(curved(), batch=333, held=False, seed=0)
    assert figures(again.estimate["x"]) == pytest.approx(figures(found.estimate["x"]), rel=1e-9)
    assert 0 < abs(fit(curved(), seed=1).estimate["x"].coef - found.estimate["x"].coef) < 0.05


def test_units_and_offsets_change_nothing(found):
    d = curved()
    moved = fit(d | {"y": 1e60 * d["y"], "x": d["x"] + 1e6, "a": 1e-50 * d["a"], "b": 1.7e9 + 100 * d["b"]})
    assert moved.estimate["x"].coef == pytest.approx(1e60 * found.estimate["x"].coef, rel=1e-3)


def test_a_larger_effect_moves_the_estimate_by_just_as_much(found):
    d = curved()
    larger = fit(d | {"y": d["y"] + 50 * d["x"]}).estimate["x"]
    assert (larger.coef - 50, larger.se) == pytest.approx((found.estimate["x"].coef, found.estimate["x"].se))


def test_a_wild_control_value_does_no_harm():
    d = curved()
    d["noise"][7] = 1e9
    assert fit(d, controls="a b kind noise").estimate["x"].coef == pytest.approx(1, abs=0.1)


def test_outcomes_and_groups_give_the_figures_of_single_fits():
    d = curved(n=600) | {"half": np.arange(600) % 2}
    fits = frames.run(d, batch=250, method="dml", controls="a b kind", y="y noise", by="half", where=["g > 5"]).fits
    for each in fits:
        rows = (d["half"] == each.group["half"]) & (d["g"] > 5)
        alone = fit({name: values[rows] for name, values in d.items()}, y=each.outcome)
        assert figures(each.estimate["x"]) == pytest.approx(figures(alone.estimate["x"]), rel=1e-7)
    assert len(fits) == 4


def test_each_level_of_a_treatment_has_its_own_trees():
    d, rng = curved(), np.random.default_rng(1)
    arm = np.digitize(d["a"] ** 2 + 2 * rng.normal(size=2_000), [0.5, 2.5])
    y = np.array([0, 1, 3])[arm] + 2 * d["a"] ** 2 + rng.normal(size=2_000)
    answer = fit(d | {"y": y, "arm": np.array(list("pqr"))[arm]}, treat="arm")
    assert [each.coef for each in answer.estimate.values()] == pytest.approx([1, 3], abs=0.2)
    assert list(answer.dml.steps) == ["y", "arm=q", "arm=r"] and answer.treatments["arm"].reference == "p"
    assert answer.arms["r"].mean == pytest.approx(y[arm == 2].mean())


def test_folds_keep_clusters_whole_however_they_are_coded():
    inner = np.random.default_rng(0).integers(60, size=900)
    folds = deal(900, {("inner",): inner, ("outer",): inner // 3}, seed=4)
    assert (np.sum(folds, axis=0) == 1).all()
    assert [len(set(inner[fold] // 3)) for fold in folds] == [4] * 5
    assert np.array_equal(folds, deal(900, {("outer",): 19 - inner // 3}, seed=4))
    with pytest.raises(InputError, match="cross"):
        deal(900, {("a",): inner % 7, ("b",): inner // 3}, seed=0)
    with pytest.raises(NotEstimableError, match="there are 4 clusters"):
        deal(900, {("a",): inner % 4}, seed=0)


@pytest.mark.parametrize("cluster", ["", "g"])
@pytest.mark.parametrize("options", [{"controls": "a b kind g", "categorical": "g"}, {"absorb": "g t"}])
def test_effects_of_few_rows_hide_no_curve_from_the_trees(options, cluster):
    d, (g, t) = curved(n=6_000), np.divmod(np.arange(6_000), 4)
    effect = np.random.default_rng(2).normal(size=1_500)[g] + t * ("absorb" in options)
    d |= {"g": g, "t": t, "x": d["x"] + effect, "y": d["y"] + 4 * effect}
    answer = fit(d, cluster=cluster, **options).estimate["x"]
    assert answer.coef == pytest.approx(1, abs=0.05)
    assert answer.se == pytest.approx(4_500**-0.5, rel=0.3)


@pytest.mark.parametrize("options", [(), ("--weights", "w", "--cluster", "g", "--absorb", "g")])
def test_the_residuals_give_the_estimate(fwl, file, tmp_path, options):
    answer = fwl("fit", file, *MODEL, *options, "--format", "json").fit["estimate"]["x"]
    written = fwl("residualize", file, *MODEL, *options, "-o", tmp_path / "out.parquet")
    rows = pl.read_parquet(tmp_path / "out.parquet")
    x, y, w = rows["x_resid"].to_numpy(), rows["y_resid"].to_numpy(), rows["w"].to_numpy() if options else 1
    assert (w * x) @ y / ((w * x) @ x) == pytest.approx(answer["coef"])
    following = fwl(*shlex.split(written.err.splitlines()[-1])[1:], "--format", "json").fit
    assert following["estimate"]["x_resid"]["se"] == pytest.approx(answer["se"])


def test_plot_shows_the_raw_rows_and_the_cross_fitted_ones(fwl, file, found):
    slopes = dict(re.findall(r"(No controls|DML): slope ([\d.]+)", fwl("plot", file, *MODEL).out))
    expected = {"No controls": found.raw["x"].coef, "DML": found.estimate["x"].coef}
    assert {name: float(text) for name, text in slopes.items()} == pytest.approx(expected, abs=1e-3)


def test_tests_are_of_the_cross_fitted_terms_alone(fwl, file, found):
    test = fit(curved(), test=["x = 1"]).tests["x = 1"]
    assert (test.coef + 1, test.se) == pytest.approx((found.estimate["x"].coef, found.estimate["x"].se))
    table = fwl("fit", file, *MODEL, "--test", "x = 1").out
    assert table.index("x = 1") < table.index("The linear fit")
    with pytest.raises(InputError, match="no term 'a'"):
        fit(curved(), test=["x = a"])


def test_a_treatments_reference_turns_its_sign():
    data = curved(n=600)
    data["arm"] = np.where(data["x"] > 0, "high", "low")
    (one,), (other,) = (fit(data, treat="arm", reference=[f"arm={arm}"]).estimate.values() for arm in ("high", "low"))
    assert other.coef == pytest.approx(-one.coef, rel=0.02)


@pytest.mark.parametrize("treatment", ["a > 0", "exp(a + b)"])
def test_a_treatment_that_is_made_from_the_controls_is_refused(treatment):
    with pytest.raises(InputError, match="determine the treatment"):
        fit(curved(), treat=[treatment])


def test_a_treatment_that_the_controls_determine_is_flagged():
    d = curved()
    assert "predictable_treatment" in [each.code for each in fit(d | {"x": d["a"] ** 2}).warnings]
    with pytest.raises(InputError, match="determine the treatment 'a:b'"):
        fit(d, treat="a:b")


def test_controls_that_no_tree_can_split_leave_the_linear_answer():
    answer = fit(curved(n=15) | {"one": np.ones(15)}, controls="one a")
    assert [step.trees for step in answer.dml.steps.values()] == [0, 0] and answer.estimate["x"].se > 0


@pytest.mark.parametrize(
    "options",
    [
        ["--freq-weights", "g"],
        ["--instruments", "w"],
        ["--show-controls"],
        ["--no-intercept"],
        ["--se", "nw", "--time", "g", "--lags", "1"],
    ],
)
def test_what_it_cannot_do_is_refused(fwl, file, options):
    refused = fwl("fit", file, *MODEL, *options)
    assert refused.code == 2 and f"--method dml does not take {options[0]}" in refused.err


def test_too_little_memory_is_refused_with_an_amount_that_works(fwl, file):
    refused = fwl("fit", file, *MODEL, "--memory", "200M")
    assert refused.code == 2 and "Growing trees" in refused.err
    assert fwl("fit", file, *MODEL, *re.search(r"--memory \d+M", refused.err)[0].split()).code == 0


def test_without_the_extra_the_error_names_it(fwl, file, monkeypatch):
    monkeypatch.setattr("fwl_cli.methods.dml.find_spec", lambda name: None)
    refused = fwl("fit", file, *MODEL)
    assert refused.code == 2 and "fwl-cli[dml]" in refused.err


def test_the_library_writes_nothing(fwl_process, file):
    done = fwl_process("fit", file, *MODEL, "--format", "json")
    assert done.fit["dml"]["folds"] == 5 and not done.err
