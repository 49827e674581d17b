"""Absorbed slopes, their predictions and the levels' effects, against dense dummies."""

from contextlib import contextmanager

import numpy as np
import pytest

from fwl_cli import pipeline
from fwl_cli.errors import NotEstimableError
from fwl_cli.regression.design import pairs
from fwl_cli.regression.effects import schur, solver
from tests.frames import fit as fit_once
from tests.frames import reading, request_for
from tests.oracle import Dense, assert_matches, dummies

N = 700
MODELS = [
    {"u": "t"},
    {"u": "t", "year": ""},
    {"u": "t s", "year": ""},
    {"u": "", "g": "s t"},
    {"u": "s", "g": "a", "year": ""},
]


def draw(seed):
    rng = np.random.default_rng(seed)
    d = {name: rng.integers(0, size, N) for name, size in (("u", 40), ("year", 9), ("g", 6), ("c", 30))}
    d["year"][d["u"] < 2] = 4  # These units have no trend.
    d |= {name: rng.normal(size=N) for name in "abz"} | {"t": d["year"] + 2000.0, "w": rng.uniform(0.3, 3, N)}
    d["s"] = 50 * d["u"] + rng.normal(size=N)
    trend = np.sin(d["u"]) * d["year"]
    d["x"] = trend + d["z"] + rng.normal(size=N)
    return d | {"y": d["x"] + trend + d["b"] + d["g"] * d["a"] + rng.normal(size=N), "inside": np.arange(N) % 7 > 0}


def spanned(d, model):
    centred = d | {"t": d["year"], "s": d["s"] - 50 * d["u"] * ("s" in model["u"]) * ("s" not in model.get("g", ""))}
    return [
        dummies(d[f]) * np.reshape(centred.get(n, 1), (-1, 1))
        for f, names in model.items()
        for n in ("1", *names.split())
    ]


@contextmanager
def fitted(d, model, batch=N, held=True, **options):
    absorb = [f"{factor}[{','.join(names.split())}]" if names else factor for factor, names in model.items()]
    options = {"y": "y", "treat": "x", "controls": "b", "absorb": absorb} | options
    with reading(d, batch, held), pipeline.open_run(request_for("frame", **options)) as run:
        yield next(run.samples()).fitted


@pytest.fixture(params=["dense", "iteration"])
def each_solver(request, monkeypatch):
    if request.param == "iteration":
        for module, name in ((solver, "DENSE_LEVELS"), (pairs, "SMALL_CELLS"), (schur, "SMALL_LEVELS")):
            monkeypatch.setattr(module, name, 0)
        monkeypatch.setattr(schur, "BAND_ENTRIES", 50)


@pytest.mark.usefixtures("each_solver")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("options", "batch", "held"),
    [
        ({"se": "iid"}, N, True),
        ({"se": "hc3", "weights": "w"}, 90, False),
        ({"cluster": "c", "instruments": "z"}, 200, True),
    ],
)
def test_slopes_equal_their_dummies(model, options, batch, held):
    d = draw(batch)
    with fitted(d, model, batch, held, **options) as found:
        (fit,) = found.estimate()
    dense = Dense(
        d["y"], d["x"], [d["b"], *spanned(d, model)], d.get(options.get("weights")), d.get(options.get("instruments"))
    )
    assert fit.parameters == dense.k
    assert_matches(
        fit, dense, dense.clustered([d["c"]]) if "cluster" in options else dense.vcov(options["se"]), rtol=1e-8
    )


@pytest.mark.parametrize("offset", [20240100, 1.7e9])
def test_a_trend_in_dates_is_a_trend_in_years(offset):
    d, model = draw(1), {"u": "t", "year": ""}
    with fitted(d | {"t": d["year"] + offset}, model, weights="w") as found:
        (fit,) = found.estimate()
    dense = Dense(d["y"], d["x"], [d["b"], *spanned(d, model)], d["w"])
    assert (fit.parameters, fit.shared_partialling) == (dense.k, False)
    assert_matches(fit, dense, dense.vcov("iid"))


@pytest.mark.parametrize("model", MODELS)
def test_predictions_and_effects(model):
    d = draw(1)
    inside = d["inside"]
    d["year"][(d["u"] < 2) & ~inside] = 5  # Only a trend could predict these.
    d["t"] = d["year"] + 2000.0
    z = np.column_stack([d["x"], d["b"], *spanned(d, model)])
    inverse = np.linalg.pinv(z[inside], 1e-11)
    identified = np.abs(z - z @ inverse @ z[inside]).max(axis=1) < 1e-6
    expected = np.where(identified, z @ inverse @ d["y"][inside], np.nan)
    with fitted(d, model, 150, where=("inside",)) as found:
        (predicted,) = np.hstack(list(found.sample.everywhere.map(found.predictor(everywhere=True), "")))
        tables = found.effects()
    np.testing.assert_allclose(predicted, expected, atol=1e-7)
    assert identified.all() == ("t" not in model["u"])
    rebuilt = z[:, :2] @ (inverse @ d["y"][inside])[:2]
    for table in tables:
        codes = d[table.factor[0]]
        rebuilt += table.effects[codes, 0] + sum(
            np.nan_to_num(b[codes, 0]) * d[name] for name, b in table.slopes.items()
        )
        assert table.rows.tolist() == np.bincount(codes[inside]).tolist() and set(table.sets) == {1}
        assert table is tables[0] or table.rows @ table.effects[:, 0] == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(rebuilt[inside], expected[inside], atol=1e-6)
    # Trends and the years' effects can trade a common trend.
    assert all(table.unique.all() for table in tables) == ("year" not in model or "t" not in model["u"])


def test_each_connected_set_has_its_own_normalisation():
    d = draw(2)
    d["g"] = d["g"] + 6 * (d["u"] >= 20)
    with fitted(d, {"u": "", "g": ""}) as found:
        units, groups = found.effects()
    assert units.sets.tolist() == [1] * 20 + [2] * 20 and groups.sets.tolist() == [1] * 6 + [2] * 6
    assert np.bincount(groups.sets, groups.rows * groups.effects[:, 0]) == pytest.approx(0, abs=1e-9)
    assert units.unique.all() and groups.unique.all()


@pytest.mark.parametrize("years", [4, 9, 30])
def test_cubic_trends_in_calendar_years(years):
    d = draw(3)
    year = np.random.default_rng(50).integers(0, years, N)
    d |= {"year": year, "t": year + 2020.0, "s": (year + 2020.0) ** 2, "a": (year + 2020.0) ** 3}
    d["cubic"] = np.sin(d["u"]) * (year - 3) ** 3
    with fitted(d, {"u": "t s a", "year": ""}, weights="w", controls="b cubic") as found:
        (fit,) = found.estimate()
    trends = [dummies(d["u"]) * (year[:, None] / years) ** power for power in range(4)]
    dense = Dense(d["y"], d["x"], [d["b"], *trends, dummies(year)], d["w"])
    assert (fit.parameters, list(fit.dropped_controls)) == (dense.k, ["cubic"])
    assert_matches(fit, dense, dense.vcov("iid"), rtol=1e-7)


def test_powers_that_lack_the_digits_are_refused_until_they_are_centred():
    d = draw(3)
    raw, centred = ({f"p{k}": (d["year"] + start) ** k for k in range(1, 5)} for start in (2020.0, 20.0))
    with pytest.raises(NotEstimableError, match="slope on 'p4' is too nearly collinear"):
        fit_once(d | raw, absorb=["u[p1,p2,p3,p4]"])
    dense = Dense(d["y"], d["x"], [dummies(d["u"]) * (d["year"][:, None] - 4) ** k for k in range(5)])
    assert_matches(fit_once(d | centred, absorb=["u[p1,p2,p3,p4]"]), dense, dense.vcov("iid"))
