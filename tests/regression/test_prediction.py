"""Predictions inside and outside the sample, against dense least squares."""

import numpy as np
import pytest

from fwl_cli import pipeline
from fwl_cli.regression.fitted import Solved
from tests.frames import reading, request_for
from tests.oracle import dummies


def draw(seed, n=500):
    """Two unconnected blocks of levels, and two controls that are equal, except in rows that the filter removes."""
    rng = np.random.default_rng(seed)
    inside, block = np.arange(n) % 5 > 0, rng.integers(0, 2, n)
    d = {name: rng.normal(size=n) for name in ("x", "a", "y")} | {"inside": inside, "w": rng.uniform(0.5, 2, n)}
    d["g"] = rng.integers(0, 12, n) + 12 * block + 99 * (np.arange(n) == 0)
    d["h"] = rng.integers(0, 4, n) + 4 * np.where(inside | (rng.random(n) < 0.7), block, 1 - block)
    d["b"] = 1e3 + 2 * d["a"] + (~inside & (rng.random(n) < 0.3))
    d["k"] = rng.choice(list("pqr"), n)
    return d


def design(d, names):
    columns = {"g": dummies(d["g"]), "h": dummies(d["h"]), "k": dummies(d["k"]), "b": d["b"] - 1e3}
    columns["k:a"] = columns["k"] * d["a"][:, None]
    return np.column_stack([np.ones(len(d["y"])), *(columns.get(name, d.get(name)) for name in ["x", *names.split()])])


MODELS = [("a", ""), ("a b", "g"), ("a k:a", "g h"), ("a b k", "g h")]


@pytest.mark.parametrize(("controls", "absorb"), MODELS)
@pytest.mark.parametrize(("seed", "batch", "held"), [(0, 10**6, True), (1, 70, False)])
def test_predictions_are_given_exactly_where_they_are_identified(controls, absorb, seed, batch, held):
    d = draw(seed)
    z, inside, root = design(d, f"{controls} {absorb}"), d["inside"], np.sqrt(d["w"])
    inverse = np.linalg.pinv(z[inside] * root[inside, None], 1e-10)
    identified = np.abs(z - z @ inverse @ (z[inside] * root[inside, None])).max(axis=1) < 1e-7
    expected = np.where(identified, z @ inverse @ (d["y"] * root)[inside], np.nan)
    loadings = np.array([identified & ~inside, identified * d["a"]])
    options = {"controls": controls, "absorb": absorb, "weights": "w", "where": ("inside",)}
    with reading(d, batch, held), pipeline.open_run(request_for("frame", y="y", treat="x", **options)) as run:
        fitted = next(run.samples()).fitted
        sample = fitted.sample

        def over(source, predictor):
            return np.hstack(list(source.map(predictor, "")))

        np.testing.assert_allclose(over(sample.everywhere, fitted.predictor(everywhere=True))[0], expected, atol=1e-8)
        again = Solved(fitted.model, sample, fitted)
        np.testing.assert_allclose(over(sample.source, again.predictor())[0], expected[inside], atol=1e-8)
        representer = fitted.representer(lambda rows: loadings[:, rows.rows], 2)
        np.testing.assert_allclose(over(sample.source, representer), loadings @ z @ inverse / root[inside], atol=1e-8)
    assert identified.all() == (not absorb)
