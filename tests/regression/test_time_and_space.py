"""Driscoll–Kraay and Conley against kernels over all pairs of rows."""

import datetime
import tracemalloc

import numpy as np
import pytest

from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.regression.variance.conley import PLACE_BYTES, neighbour_sums
from tests.frames import fit, run
from tests.oracle import Dense, assert_matches, dummies

N = 900
CONLEY = {"se": "conley", "coordinates": ["lat", "lon"]}


def draw(seed):
    rng = np.random.default_rng(seed)
    d = {name: rng.normal(size=N) for name in ("y", "y2", "a", "v", "z")}
    d |= {"unit": rng.integers(0, 30, N), "month": rng.choice([*range(12), *range(14, 30)], N)}
    d |= {"lat": rng.uniform(-20, -10, N), "lon": rng.uniform(172, 188, N), "f": rng.integers(1, 4, N)}
    return d | {"x": d["z"] + d["a"] + rng.normal(size=N), "w": rng.lognormal(size=N)}


def kilometres(d):
    lat, lon = np.radians(d["lat"]), np.radians(d["lon"])
    half = np.sin((lat[:, None] - lat) / 2) ** 2 + np.outer(*[np.cos(lat)] * 2) * np.sin((lon[:, None] - lon) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(np.minimum(half, 1)))


@pytest.mark.parametrize(("lags", "weights", "instruments"), [(0, None, ""), (3, "w", ""), (40, None, "z")])
def test_driscoll_kraay(lags, weights, instruments):
    d = draw(lags)
    dense = Dense(d["y"], d["x"], [d["a"], dummies(d["unit"])], d.get(weights), d.get(instruments))
    kernel = np.maximum(1 - np.abs(d["month"][:, None] - d["month"]) / (lags + 1), 0)
    vcov = dense.scores.T @ kernel @ dense.scores * 28 / 27 * (N - 1) / (N - dense.k)
    d["date"] = [datetime.date(2020 + month // 12, 1 + month % 12, 1) for month in d["month"].tolist()]
    model = {
        "controls": "a",
        "absorb": "unit",
        "se": "dk",
        "lags": lags,
        "weights": weights,
        "instruments": instruments,
    }
    for when in ({"time": "month"}, {"time": "date"}, {"time": "month", "panel": "unit"}):
        assert_matches(found := fit(d, batch=200, **model, **when), dense, vcov)
        assert found.df == found.estimate["x"].df == 27


@pytest.mark.parametrize("place", ["date line", "both conventions", "pole", "repeated", "metres"])
@pytest.mark.parametrize(("weights", "instruments", "batch"), [(None, "", N), ("w", "z v", 130)])
def test_conley(place, weights, instruments, batch):
    d, cutoff = draw(1), 0.002 if place == "metres" else 90
    if place == "both conventions":
        d["lon"][::2] -= 360
    elif place == "pole":
        d["lat"], d["lon"] = 100 + d["lat"], (d["lon"] - 180) * 22
    elif place == "repeated":
        d["lat"], d["lon"] = d["lat"].round(), d["lon"].round() / 2
    elif place == "metres":
        d["lat"], d["lon"] = 50 + d["lat"] / 4e4, 8 + d["lon"] / 4e4
    x = np.column_stack([d["x"], d["v"]])
    z = np.column_stack([d["z"], d["v"]]) if instruments else None
    dense = Dense(d["y"], x, [d["a"], dummies(d["unit"])], d.get(weights), z)
    model = {"treat": "x v", "controls": "a", "absorb": "unit", "instruments": instruments.replace("v", "v2")}
    found = run(d | {"v2": d["v"]}, batch, y="y2 y", weights=weights, cutoff=cutoff, **CONLEY, **model).fits[1]
    assert_matches(found, dense, dense.scores.T @ (kilometres(d) <= cutoff) @ dense.scores * N / (N - dense.k))
    assert found.estimate["x"].df == N - dense.k


@pytest.mark.parametrize("reach", [0.01, 0.3, 1.5, 9])
def test_the_tree_finds_every_neighbour_on_any_threads(reach):
    rng = np.random.default_rng(2)
    points, values = rng.normal(size=(3, 5000)) ** 3 / 4, rng.normal(size=(5000, 2))
    found = neighbour_sums(points, values, reach, 1)
    near = np.linalg.norm(points[:, ::9, None] - points[:, None], axis=0) <= reach
    np.testing.assert_allclose(found[::9], near @ values, atol=1e-9)
    assert (neighbour_sums(points, values, reach, 2) == found).all()


@pytest.mark.parametrize("threads", [1, 2])
def test_the_search_stays_within_the_memory_counted_for_it(threads):
    count = 100_000
    points = np.random.default_rng(0).uniform(size=(3, count)) * [[1], [1], [0]]
    tracemalloc.start()
    try:
        neighbour_sums(points, np.ones((count, 1)), 0.002, threads)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < count * PLACE_BYTES


@pytest.mark.parametrize("model", [CONLEY | {"cutoff": 60}, {"se": "dk", "time": "month", "lags": 2}])
def test_a_frequency_repeats_its_row(model):
    d = draw(3)
    repeated = fit({name: np.repeat(values, d["f"]) for name, values in d.items()}, **model)
    assert vars(fit(d, freq_weights="f", **model).estimate["x"]) == pytest.approx(vars(repeated.estimate["x"]))


def test_a_variance_that_is_not_positive_gives_no_number():
    d = draw(4)
    dense = Dense(d["y"], d["x"], [np.ones(N)])
    scores, distances = dense.scores[:, 0], kilometres(d)
    negative = next(km for km in range(300, 2000, 50) if scores @ (distances <= km) @ scores < 0)
    for cutoff in (negative, 30_000):
        with pytest.raises(NotEstimableError, match=r"not positive.*shorter --cutoff"):
            fit(d, cutoff=cutoff, **CONLEY)
    assert fit(d, cutoff=50, **CONLEY).estimate["x"].se > 0


def test_swapped_coordinates_are_refused():
    with pytest.raises(InputError, match=r"'lon' is 1\d\d.* in row 1, which is no latitude"):
        fit(draw(5), se="conley", coordinates=["lon", "lat"], cutoff=50)
