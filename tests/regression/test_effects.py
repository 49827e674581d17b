"""Fixed effects against dense dummies, through each solver."""

import re

import numpy as np
import polars as pl
import pytest

from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.records.request import Allowance
from fwl_cli.regression.design import pairs
from fwl_cli.regression.effects import elimination, parameters, schur, solver
from fwl_cli.regression.partial import leverage
from tests.frames import fit
from tests.oracle import Dense, assert_matches, dummies, without_singletons

N = 500


def factors_for(shape, rng):
    if shape == "chain":
        first = np.arange(N) // 4
        second = (np.arange(N) + 2) // 4
    elif shape == "disconnected":
        island = rng.integers(0, 4, N)
        first, second = island * 30 + rng.integers(0, 30, N), island * 8 + rng.integers(0, 8, N)
    else:
        first, second = (rng.random(N) ** 3 * 150).astype(int), (rng.random(N) ** 2 * 60).astype(int)
    return {"f0": first, "f1": second, "f2": rng.integers(0, 7, N), "f3": rng.integers(0, 3, N)}


def draw(shape, seed):
    rng = np.random.default_rng(seed)
    d = factors_for(shape, rng)
    shifts = sum(rng.normal(size=f.max() + 1)[f] for f in d.values())
    d |= {"a": rng.normal(size=N), "x": shifts + rng.normal(size=N), "w": rng.lognormal(0, 1.5, N)}
    return d | {"y": d["x"] + d["a"] + 3 * shifts + rng.normal(size=N), "c": rng.integers(0, 30, N)}


@pytest.fixture(params=["dense", "iteration", "implicit", "factorisation", "partial factorisation"])
def each_solver(request, monkeypatch):
    if request.param == "dense":
        return
    monkeypatch.setattr(solver, "DENSE_LEVELS", 0)
    monkeypatch.setattr(schur, "BAND_ENTRIES", 16)
    monkeypatch.setattr(pairs, "SMALL_CELLS", 0)
    if request.param == "partial factorisation":
        for name, value in (("PATIENCE", 0), ("MOST_FLOPS", 0), ("NEAR", 3)):
            monkeypatch.setattr(solver, name, value)
    elif request.param == "factorisation":
        monkeypatch.setattr(solver, "PATIENCE", 1)
    else:
        monkeypatch.setattr(solver.Solver, "_factorise", lambda *_, **__: None)
    if request.param == "implicit":
        monkeypatch.setattr(solver, "BYTES_PER_ENTRY", 2**60)


@pytest.mark.usefixtures("each_solver")
@pytest.mark.parametrize("shape", ["unbalanced", "disconnected", "chain"])
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_absorbing_equals_dummies(shape, count):
    d, names = draw(shape, count), [f"f{i}" for i in range(count)]
    weighted, scale = count % 2 == 0, 1e12 if shape != "disconnected" else 1
    d["y"] *= scale
    found = fit(d, batch=97, held=count != 3, controls="a", absorb=names, se="hc3", weights="w" if weighted else None)
    keep = without_singletons([d[name] for name in names])
    d = {name: values[keep] for name, values in d.items()}
    weights, spans = d["w"] if weighted else np.ones(keep.sum()), [dummies(d[name]) for name in names]
    dense = Dense(d["y"], d["x"], [d["a"], *spans], weights)
    assert_matches(found, dense, dense.vcov("hc3"), rtol=1e-8)
    assert (found.n, found.dropped_rows.singleton) == (dense.n, N - dense.n)
    assert found.parameters == dense.k if count <= 2 else found.parameters >= dense.k
    spanned = np.column_stack(spans) * np.sqrt(weights)[:, None]
    within = d["y"] * np.sqrt(weights) - spanned @ np.linalg.lstsq(spanned, d["y"] * np.sqrt(weights))[0]
    assert found.within_r2 == pytest.approx(1 - np.sum(dense.residuals**2) / np.sum(within**2))


@pytest.mark.usefixtures("each_solver")
@pytest.mark.parametrize("shape", ["unbalanced", "disconnected", "chain"])
@pytest.mark.parametrize("tested_levels", [600, 20])
@pytest.mark.parametrize("absorb", ["", "f2", "f2 f3"])
def test_categorical_controls_count_every_independent_dummy(shape, tested_levels, absorb, monkeypatch):
    monkeypatch.setattr(parameters, "TESTED_LEVELS", tested_levels)
    d = draw(shape, 1)
    d["coarse"] = d["f0"] // 40
    controls = [name for name in ("f1", "f0", "coarse", "f2") if name not in absorb]
    found = fit(d, controls=controls, categorical=controls, absorb=absorb, weights="w", se="hc1")
    dense = Dense(d["y"], d["x"], [dummies(d[name]) for name in controls + absorb.split()], d["w"])
    assert_matches(found, dense, dense.vcov("hc1"), rtol=1e-8)
    assert (found.n, found.parameters) == (N, dense.k)
    assert "coarse=1" in found.dropped_controls


def test_a_missing_part_of_a_combined_factor_is_a_missing_row():
    d = draw("unbalanced", 2)
    frame = pl.DataFrame(d).with_columns(pl.when(pl.int_range(N) % 11 > 0).then("f3").alias("f3"))
    found = fit(frame, batch=64, absorb="f2:f3 c", se="iid")
    d = {name: values[np.arange(N) % 11 > 0] for name, values in d.items()}
    dense = Dense(d["y"], d["x"], [dummies(d["f2"], d["f3"]), dummies(d["c"])])
    assert_matches(found, dense, dense.vcov("iid"))
    assert found.missing_by_column == {"f3": 46}


def test_singletons_go_one_after_another_but_a_repeated_row_is_none():
    d = draw("chain", 3)
    tail = np.arange(20)
    d["f0"][-20:], d["f1"][-20:] = 1000 + tail // 2, 1000 + (tail + 1) // 2
    assert fit(d, absorb="f0 f1").dropped_rows.singleton == N - without_singletons([d["f0"], d["f1"]]).sum() >= 20
    d["f"] = np.where(np.isin(np.arange(N), [N - 20, N - 1]), 3, 1)
    repeated = {name: np.repeat(values, d["f"]) for name, values in d.items()}
    counted = fit(d, absorb="f0 f1", freq_weights="f", se="hc1")
    assert counted.n == without_singletons([repeated["f0"], repeated["f1"]]).sum() > N - 10
    assert counted.fwl["x"].se == pytest.approx(fit(repeated, absorb="f0 f1", se="hc1").fwl["x"].se)


@pytest.mark.parametrize("batch", [7, 1000])
def test_a_factor_nested_in_a_cluster_adds_nothing_to_its_correction(batch):
    d = draw("chain", 4)
    d["state"] = d["f0"] // 5
    dense = Dense(d["y"], d["x"], [dummies(d["f0"]), dummies(d["f2"])])
    assert_matches(fit(d, batch=batch, absorb="f0 f2", cluster="state"), dense, dense.clustered([d["state"]], k=8))
    d["state"][139] += 1  # the last row of its batch, and of its level
    assert_matches(fit(d, batch=batch, absorb="f0 f2", cluster="state"), dense, dense.clustered([d["state"]]))


def test_the_factors_that_are_not_nested_are_counted_among_themselves():
    d = draw("chain", 4)
    d["region"] = d["f0"] % 4
    dense = Dense(d["y"], d["x"], [dummies(d["f0"]), dummies(d["region"], d["f2"])])
    # The treatment and all 28 cells, as fixest and reghdfe count, although the units span 4 of the cells.
    assert_matches(fit(d, absorb="f0 region:f2", cluster="f0"), dense, dense.clustered([d["f0"]], k=29))


@pytest.mark.usefixtures("each_solver")
def test_what_the_effects_absorb():
    d = draw("chain", 5)
    d["size"] = 1e6 * np.sin(d["f0"]) + np.cos(d["f1"])
    found = fit(d, controls="size a", absorb="f0 f1", keep_singletons=True)
    dense = Dense(d["y"], d["x"], [d["a"], dummies(d["f0"]), dummies(d["f1"])])
    assert_matches(found, dense, dense.vcov("iid"))
    assert found.dropped_controls == {"size": "absorbed by the fixed effects"}
    with pytest.raises(NotEstimableError, match="'size' is absorbed"):
        fit(d, treat="size", absorb="f0 f1")


@pytest.mark.usefixtures("each_solver")
def test_effects_that_dwarf_the_signal_cost_no_digits():
    d = draw("disconnected", 6)
    d |= {name: np.round(d[name] * 256) / 256 for name in "xy"}
    dense = Dense(d["y"], d["x"], [dummies(d["f0"]), dummies(d["f1"])])
    d |= {name: d[name] + 2.0**22 * (d["f0"] % 7 - d["f1"]) for name in "xy"}
    assert_matches(fit(d, absorb="f0 f1", keep_singletons=True, se="hc1"), dense, dense.vcov("hc1"), rtol=1e-7)


@pytest.mark.parametrize("options", [{"se": "hc1"}, {"se": "hc3"}, {"se": "hc1", "show_controls": True}])
@pytest.mark.parametrize("absorbed", [False, True])
def test_a_rough_solve_of_many_controls_loses_nothing(options, absorbed, monkeypatch):
    for name, value in (("DENSE_LEVELS", 0), ("BYTES_PER_ENTRY", 2**60)):
        monkeypatch.setattr(solver, name, value)
    rough, finish = [], elimination.Elimination.finish
    monkeypatch.setattr(
        elimination.Elimination, "finish", lambda e, w: (rough.append(e.left is not None), finish(e, w))
    )
    rng = np.random.default_rng(0)
    f, g = rng.integers(0, 100, 3000), rng.integers(0, 40, 3000)
    z = rng.normal(size=(3000, 8)) + 30 * rng.normal(size=(40, 8))[g]
    d = {"f": f, "g": g, "x": z.sum(axis=1) + rng.normal(size=3000)} | {f"z{i}": z[:, i] for i in range(8)}
    d |= {"y": d["x"] - z[:, 0] + rng.normal(size=3000)} | ({"z8": np.sin(g) + np.cos(f)} if absorbed else {})
    found = fit(d, controls="z*", absorb="f g", **options)
    dense = Dense(d["y"], d["x"], [z, dummies(f), dummies(g)])
    assert rough[0]
    assert_matches(found, dense, dense.vcov(options["se"]), rtol=1e-10)
    assert found.dropped_controls == ({"z8": "absorbed by the fixed effects"} if absorbed else {})


def test_a_solver_that_stops_early_gives_no_number(monkeypatch):
    for name, value in (("DENSE_LEVELS", 0), ("PATIENCE", 1), ("MOST_ITERATIONS", 1), ("BYTES_PER_ENTRY", 2**60)):
        monkeypatch.setattr(solver, name, value)
    with pytest.raises(NotEstimableError, match="No convergence"):
        fit(draw("chain", 7), absorb="f0 f1")


def test_limits_name_the_alternative(monkeypatch):
    monkeypatch.setattr(leverage, "MOST_LEVELS", 10)
    monkeypatch.setattr(parameters, "TESTED_LEVELS", 5)
    monkeypatch.setattr(parameters, "MOST_TESTED_LEVELS", 10)
    d = draw("unbalanced", 8)
    with pytest.raises(InputError, match="--se hc1"):
        fit(d, absorb="f0 f1", se="hc2")
    with pytest.raises(InputError, match="--where 'w > "):
        fit(d | {"w": d["w"] ** 8}, absorb="f0 f1", weights="w")
    with pytest.raises(InputError, match="--absorb"):
        fit(d, controls="f0 f1 c", categorical="f0 f1 c")


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_long_blocks_with_runs_or_scattered_text_levels(order):
    rng, n = np.random.default_rng(9), 60_000
    d = {"id": np.arange(n) // 4 * 3, "t": np.arange(n) % 4, "x": rng.normal(size=n)}
    d["y"] = d["x"] + np.sin(d["id"]) + d["t"] + rng.normal(size=n)
    frame = pl.DataFrame(d)
    if order == "shuffled":
        frame = frame.sample(fraction=1, shuffle=True, seed=1).with_columns(pl.col("id").cast(pl.String))
    found = fit(frame, batch=9_001, absorb="id t", cluster="id").fwl["x"]
    # In a balanced panel, two-way demeaning has a closed form.
    x, y = (v - v.mean(axis=0) - v.mean(axis=1)[:, None] + v.mean() for v in (d[k].reshape(-1, 4) for k in "xy"))
    coef = (x * y).sum() / (x * x).sum()
    scores = (x * (y - coef * x)).sum(axis=1)
    assert found.coef == pytest.approx(coef, rel=1e-11)
    assert found.se**2 == pytest.approx(scores @ scores / (x * x).sum() ** 2 * 15_000 / 14_999 * (n - 1) / (n - 5))


def test_the_factors_solve_for_a_remainder_near_rounding_error(monkeypatch):
    """As a round of refinement asks them to. Rounding error in the null space must not spoil the steps."""
    for name in ("DENSE_LEVELS", "PATIENCE"):
        monkeypatch.setattr(solver, name, 0)
    rng = np.random.default_rng(0)
    d = factors_for("disconnected", rng)
    table, f, g = dummies(d["f0"]).T @ dummies(d["f1"]), ("f",), ("g",)
    system = schur.Reduced({f: table.sum(axis=1), g: table.sum(axis=0)}, {(f, g): table}, 1)
    right = 1e-11 * system.apply(rng.normal(size=(system.size, 5))) + 1e-14 * rng.normal(size=(system.size, 5))
    solved, _ = solver.Solver(system, Allowance(2**30, 2**30, 1))(right, np.ones(5))
    assert np.abs(right - system.apply(solved)).max() < 1e-13


@pytest.mark.parametrize(("shape", "factorised"), [("movers", False), ("chain", True)])
def test_a_factorisation_is_taken_only_where_it_is_cheaper(shape, factorised, monkeypatch):
    taken, factorise = [], solver.Solver._factorise
    monkeypatch.setattr(solver.Solver, "_factorise", lambda *a, **k: (taken.append(1), factorise(*a, **k)))
    rng, n = np.random.default_rng(0), 60_000
    worker = rng.integers(0, 12_000, n)
    moved = np.where(rng.random(n) < 0.9, worker % 2000, rng.integers(0, 2000, n))
    d = {"worker": worker, "firm": moved if shape == "movers" else worker % 2000 + rng.integers(0, 2, n)}
    d |= {"x": rng.normal(size=n), "y": rng.normal(size=n), "w": rng.lognormal(0, 2, n)}
    assert fit(d, absorb="worker firm", weights="w").orthogonality < 1e-11
    assert bool(taken) == factorised


def test_the_cap_that_is_advised_holds_every_table_of_pairs():
    rng, n = np.random.default_rng(0), 400_000
    d = {name: rng.integers(0, 3000, n) for name in "abcd"} | {"x": rng.normal(size=n), "y": rng.normal(size=n)}
    with pytest.raises(InputError, match="table of the pairs") as refusal:
        fit(d, batch=50_000, absorb="a b c d", memory=250 * 2**20)
    advised = int(re.findall(r"--memory (\d+)M", str(refusal.value))[0])
    assert fit(d, batch=50_000, absorb="a b c d", memory=advised * 2**20).n == n


def test_skewed_sizes_do_not_pass_for_a_thin_graph(monkeypatch):
    monkeypatch.setattr(solver, "SMALL", 0)
    monkeypatch.setattr(schur.Reduced, "sparse", lambda system: pytest.fail("the reduced matrix was formed"))
    rng, n = np.random.default_rng(0), 60_000
    d = {"g": np.arange(n) // 3, "h": (rng.random(n) ** 4 * 2000).astype(int)}
    assert fit(d | {"x": rng.normal(size=n), "y": rng.normal(size=n)}, absorb="g h").orthogonality < 1e-11


def test_a_ring_is_factorised_without_iterating_first(monkeypatch):
    monkeypatch.setattr(solver, "SMALL", 0)
    monkeypatch.setattr(solver, "DENSE_LEVELS", 0)
    monkeypatch.setattr(pairs, "SMALL_CELLS", 0)
    looks, verdicts = schur.Reduced.looks_thin, []
    monkeypatch.setattr(schur.Reduced, "looks_thin", lambda system: verdicts.append(looks(system)) or verdicts[-1])
    rng, row = np.random.default_rng(0), np.arange(1800)
    d = {"g": row // 3, "h": row % 250, "x": rng.normal(size=1800), "y": rng.normal(size=1800)}
    dense = Dense(d["y"], d["x"], [dummies(d["g"]), dummies(d["h"])])
    assert_matches(fit(d, absorb="g h", se="hc0"), dense, dense.vcov("hc0"))
    assert verdicts == [True]
