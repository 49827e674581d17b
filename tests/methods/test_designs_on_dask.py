"""Experiments and imputation give the same figures on a Dask cluster."""

from dataclasses import replace

import polars as pl
import pytest
from distributed import LocalCluster

from fwl_cli import pipeline
from tests.frames import request_for
from tests.methods.test_did import panel

pytestmark = pytest.mark.xdist_group("dask")

MODELS = {
    "did": {"treat": "d", "panel": "unit", "time": "t", "horizon": 6, "leads": 2, "test": ["d@1 = d@0"]},
    "experiment": {"treat": "arm", "cluster": "unit", "split": [1, 1]},
}


@pytest.fixture(scope="module")
def cluster():
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=1, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **local) as started:
        yield started


@pytest.mark.parametrize("method", MODELS)
def test_a_cluster_gives_the_local_figures(cluster, tmp_path, method):
    data = panel(starts=(0, 3, 5, 7, 99), kept=0.9).with_columns(
        pl.when(pl.col("w") > 0.7).then("x"), pl.when(pl.col("w") < 2.8).then("g"), arm=pl.col("unit") % 2
    )
    for i, part in enumerate(data.sort("d", "t").iter_slices(130)):
        part.write_parquet(tmp_path / f"{i}.parquet")
    request = request_for(tmp_path, y="y", controls="x g", weights="w", method=method, **MODELS[method])
    (here,) = pipeline.run(request).fits
    (there,) = pipeline.run(replace(request, scheduler=cluster.scheduler_address)).fits
    assert (there.n, there.dropped_rows, there.split_p) == (here.n, here.dropped_rows, here.split_p)
    for term, each in here.estimate.items():
        assert vars(there.estimate[term]) == pytest.approx(vars(each))
