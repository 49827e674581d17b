"""The clusters that move an estimate most, against a refit without each."""

from unittest import mock

import numpy as np
import pytest

from fwl_cli.regression.inference import leave_out
from fwl_cli.regression.variance.clusters import products
from tests.analyses.explain.brute import explain, only, simulated
from tests.frames import fit


@pytest.mark.parametrize("more", [{}, {"weights": "w", "se": "cr2"}, {"freq_weights": "f", "cluster": "g h"}])
def test_each_change_is_that_of_a_refit(more):
    d, model = simulated(), {"treat": "x v", "controls": "a", "absorb": "h arm", "cluster": "g"} | more
    found, full = only(d, "v", **model).influential_clusters, fit(d, **model).fwl["v"].coef
    assert list(found) == model["cluster"].split()
    for name, clusters in found.items():
        refits = {level: fit({k: v[d[name] != level] for k, v in d.items()}, **model) for level in set(d[name])}
        changes = sorted(
            ((level, each.fwl["v"].coef - full) for level, each in refits.items()), key=lambda c: -abs(c[1])
        )
        assert [(each.level, pytest.approx(each.change)) for each in clusters] == changes[:5]


@pytest.mark.parametrize("absorb", ["", "unit h", "g h", "h arm"])
def test_ruling_clusters_out_changes_nothing(absorb):
    d = simulated(3000) | {"unit": np.arange(3000) % 500}
    d["x"] = d["x"] * np.where(d["unit"] == 9, 100, 1)
    model = {"batch": 400, "treat": "x v", "controls": "a", "absorb": absorb, "cluster": "unit", "weights": "w"}
    every = explain(d, **model).explanations[0]
    with (
        mock.patch.object(leave_out, "SCREENED", 0),
        mock.patch.object(leave_out, "ClusterProducts", wraps=products.ClusterProducts) as spy,
    ):
        some = explain(d, **model).explanations[0]
    assert len(spy.call_args.kwargs["only"]) < 50
    for term, found in some.items():
        expected = [(each.level, pytest.approx(each.change)) for each in every[term].influential_clusters["unit"]]
        assert [(each.level, each.change) for each in found.influential_clusters["unit"]] == expected


def test_a_cluster_that_the_term_needs_comes_first():
    d = simulated()
    first, second, *_ = only(d | {"x": d["x"] * (d["g"] == "g4")}, cluster="g").influential_clusters["g"]
    assert (first.level, first.change) == ("g4", None) and np.isfinite(second.change)


def test_past_the_limit_the_rest_is_still_explained():
    with mock.patch.object(products, "MOST_WORK", 1):
        found = only(simulated(), absorb="h arm", cluster="g")
    assert found.influential_clusters is None and "limited to" in found.undefined["influential_clusters"]
    assert found.influential_rows


def test_rows_are_named_by_a_column(fwl, tmp_path):
    d, path = simulated(), tmp_path / "named.csv"
    lines = (f"{i:04},{y},{x},{g}" for i, (y, x, g) in enumerate(zip(d["y"], d["x"], d["g"], strict=True), 501))
    path.write_text("\n".join(["code,y,x,g", *lines]))
    model = ("explain", path, "--y", "y", "--treat", "x", "--where", "g <> 'g0'")
    found = fwl(*model, "--id", "CODE", "--format", "json").fit["explain"]["x"]
    assert [each["id"] for each in found["influential_rows"]] == [
        f"{each['row'] + 500:04}" for each in found["influential_rows"]
    ]
    removal = found["flips"]["significance"]
    assert removal["ids"] == [f"{row + 500:04}" for row in removal["rows"]]
    assert f"{found['influential_rows'][0]['id']} (row " in fwl(*model, "--id", "code").out
    assert "id" not in fwl(*model, "--format", "json").fit["explain"]["x"]["influential_rows"][0]
    assert "Did you mean 'code'" in fwl(*model, "--id", "cde").err
