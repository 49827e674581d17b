"""Terms of many levels, whose dummies are never built, against dense dummies."""

import numpy as np
import pytest

from fwl_cli.regression import residuals
from fwl_cli.regression.design import blocks, pairs, terms
from fwl_cli.regression.variance import carriers, scores
from tests.frames import fit
from tests.oracle import Dense, assert_matches, dummies

N, LEVELS = 1500, 20


@pytest.fixture(autouse=True, params=["dense pairs", "sparse pairs"])
def wide(request, monkeypatch):
    monkeypatch.setattr(terms, "WIDE_CELLS", 0)
    monkeypatch.setattr(scores, "BAND_CELLS", 1000)
    if request.param == "sparse pairs":
        monkeypatch.setattr(pairs, "SMALL_CELLS", 0)


@pytest.fixture(scope="module")
def d():
    rng = np.random.default_rng(4)
    d = {name: rng.normal(size=N) for name in ("a", "x", "y2")}
    d |= {name: rng.integers(0, size, N) for name, size in (("t", LEVELS), ("g", 18), ("u", 170), ("v", 6), ("c", 300))}
    d |= {"w": rng.uniform(0.3, 3, N), "z": np.where(rng.random(N) < 0.7, d["t"], rng.integers(0, LEVELS, N))}
    return d | {"y": np.sin(d["t"]) + d["a"] * d["g"] / 9 + np.cos(d["u"]) + rng.normal(size=N) * (1 + d["t"] / 9)}


@pytest.mark.parametrize("se", ["iid", "hc1", "hc3", "u", "c", "u c"])
@pytest.mark.parametrize(("absorb", "weighted", "batch"), [("", False, N), ("u v", True, 400), ("u v", False, 90)])
def test_a_treatment_of_many_levels(d, se, absorb, weighted, batch):
    clusters = [] if se in ("iid", "hc1", "hc3") else se.split()
    options = {"cluster": clusters} if clusters else {"se": se}
    options |= {"treat": "t x", "controls": "a", "categorical": "t", "weights": "w" if weighted else None}
    found = fit(d, batch=batch, absorb=absorb, keep_singletons=bool(absorb), **options)
    x, w = np.column_stack([dummies(d["t"])[:, 1:], d["x"]]), d["w"] if weighted else None
    dense = Dense(d["y"], x, [d["a"], np.ones(N), *(dummies(d[name]) for name in absorb.split())], w)
    raw = Dense(d["y"], x, [np.ones(N)], w)

    def vcov(of, k=None):
        return of.clustered([d[name] for name in clusters], k) if clusters else of.vcov(se)

    assert_matches(found, dense, vcov(dense, found.cluster_parameters))
    assert found.vcov["t=3"]["x"] == pytest.approx(vcov(dense, found.cluster_parameters)[2, -1], rel=1e-7)
    assert [e.se for e in found.raw.values()] == pytest.approx(np.sqrt(vcov(raw).diagonal()), rel=1e-9)
    assert not found.shared_partialling


@pytest.mark.parametrize("redundant", [False, True])
def test_slopes_by_level_as_treatments_and_controls(d, redundant):
    options = {"treat": "x:t", "controls": "g g:a t" + " twice" * redundant, "categorical": "t g", "se": "hc1"}
    found = fit(d | {"twice": 2 * d["a"]}, batch=700, show_controls=True, weights="w", **options)
    controls = [dummies(d["g"]), dummies(d["t"]), dummies(d["g"]) * d["a"][:, None]]
    dense = Dense(d["y"], dummies(d["t"]) * d["x"][:, None], controls, d["w"])
    assert_matches(found, dense, dense.vcov("hc1"))
    assert (found.parameters, found.shared_partialling) == (dense.k, redundant)


@pytest.mark.parametrize("cluster", [None, "pair", "u"])
@pytest.mark.parametrize("shape", ["levels", "effects", "absorbed slopes", "slopes as treatments", "weights"])
def test_the_bound_on_the_effective_number_hides_no_thin_level(d, cluster, shape, monkeypatch):
    bounds, least_numbers = [], carriers.least_numbers
    monkeypatch.setattr(carriers, "CLUSTERS_PER_TERM", 0)
    monkeypatch.setattr(carriers, "TABLE_CELLS", 2000)
    monkeypatch.setattr(residuals, "least_numbers", lambda *given: bounds.append(least_numbers(*given)) or bounds[-1])
    d = d | {"pair": np.arange(N) // 2, "t": np.r_[[20] * 3, [21] * 9, d["t"][12:]], "x": d["x"] * 30}
    levels, w = dummies(d["t"]), d["w"] if shape == "weights" else None
    x, controls, options = levels[:, 1:], [d["a"], np.ones(N)], {"treat": "t", "controls": "a"}
    if shape == "effects":
        controls, options["absorb"] = [*controls, dummies(d["g"]), dummies(d["v"])], "g v"
    elif shape == "absorbed slopes":
        controls, options["absorb"] = [*controls, dummies(d["g"]), dummies(d["g"]) * d["x"][:, None]], "g[x]"
    elif shape == "slopes as treatments":
        x, controls, options = levels * d["x"][:, None], [levels], {"treat": "x:t", "controls": "t"}
    options |= {"cluster": cluster} if cluster else {"se": "hc1"}
    found = fit(d, batch=400, categorical="t", weights=None if w is None else "w", **options)
    shares = Dense(d["y"], x, controls, w).influence ** 2
    shares = dummies(d[cluster]).T @ shares if cluster else shares
    effective = shares.sum(axis=0) ** 2 / (shares**2).sum(axis=0)
    assert (bounds[0] <= effective * (1 + 1e-9)).all() and (effective[-2:] < 20).all()
    assert (bounds[0] > 20).any() or shape != "levels" or cluster == "u"
    expected = [found.df if one >= 20 else max(one - 1, 1) if one >= 1.5 else None for one in effective]
    assert [estimate.df for estimate in found.estimate.values()] == pytest.approx(expected)


def test_one_large_cluster_makes_no_table_of_every_cluster_and_level(d, monkeypatch):
    tables, shares = [], carriers.shares

    def watched(variance, block, levers, *, pooled):
        tables.append(0 if pooled else len(levers))
        return shares(variance, block, levers, pooled=pooled)

    monkeypatch.setattr(carriers, "shares", watched)
    monkeypatch.setattr(carriers, "TABLE_CELLS", 0)
    d = d | {"firm": np.maximum(np.arange(N), 60), "t": np.r_[d["t"][:-4], [20] * 4]}
    found = fit(d, treat="t", categorical="t", cluster="firm")
    assert set(tables) == {0, 1} and list(found.thin) == ["t=20"]


def test_instruments_of_many_levels(d):
    found = fit(d, treat="t", instruments="z", categorical="t z", controls="a", cluster="c")
    dense = Dense(d["y"], dummies(d["t"])[:, 1:], [d["a"], np.ones(N)], None, dummies(d["z"])[:, 1:])
    assert_matches(found, dense, dense.clustered([d["c"]]))


def test_no_block_holds_the_dummies(d, monkeypatch):
    widths, blocks_of = [], blocks.Frame.blocks

    def watched(*arguments):
        for block in blocks_of(*arguments):
            widths.append(len(block.values))
            yield block

    monkeypatch.setattr(blocks.Frame, "blocks", watched)
    fit(d, treat="t", categorical="t", controls="a", absorb="u", cluster="u")
    assert set(widths) == {3}
