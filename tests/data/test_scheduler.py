"""A real Dask cluster of worker processes, on loopback."""

import os
import signal
import socket
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from distributed.versions import get_versions

from fwl_cli import pipeline
from fwl_cli.data.sample.sample import draw_sample
from fwl_cli.errors import InputError
from tests.frames import figures, request_for

pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **options) as started:
        yield started


@pytest.fixture(scope="module", params=["parquet", "csv"])
def folder(request, tmp_path_factory):
    """Each file brings levels of its own, so that no worker sees them all."""
    path, rng = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    for i in range(8):
        columns = {name: rng.normal(size=400) for name in ("y", "x", "a", "z")}
        columns |= {"id": [f"w{k}" for k in rng.integers(i * 100, i * 100 + 150, 400)], "t": rng.integers(0, 5, 400)}
        columns |= {"unit": np.arange(400), "period": np.full(400, i)}
        frame = pl.DataFrame(columns | {"g": rng.choice(["p", "q"], 400)}).with_columns(
            pl.when(pl.col("a") < 2).then("a")
        )
        getattr(frame, f"write_{request.param}")(path / f"{i}.{request.param}")
    return path


def without_timings(result):
    return [replace(fit, timings={}) for fit in result.fits]


@pytest.mark.parametrize(
    "options",
    [
        {"controls": "a g", "absorb": "id t", "cluster": "id t", "where": ["z > -2"]},
        {"controls": "a g:z id", "se": "hc3", "derive": ["w = 1 + t / 2"], "weights": "w"},
        {"optional": ["a", "z", "g"], "absorb": "t", "cluster": "id"},
        {"optional": ["a", "z"], "se": "hc3"},
        {"controls": "lag(z) spline(a,3) bins(z,4) std(z)", "panel": "unit", "time": "period", "by": "g"},
    ],
)
def test_a_cluster_gives_the_local_result(cluster, folder, options):
    request = request_for(folder, y="y", treat="x", **options)
    remote = pipeline.run(replace(request, scheduler=cluster.scheduler_address))
    assert without_timings(remote) == without_timings(pipeline.run(request))


def test_groups_on_a_cluster(cluster, folder):
    request = request_for(folder, y="y", treat="x", controls="a", by="g")
    remote, local = pipeline.run(replace(request, scheduler=cluster.scheduler_address)), pipeline.run(request)
    assert [fit.group for fit in remote.fits] == [{"g": "p"}, {"g": "q"}]
    for found, expected in zip(remote.fits, local.fits, strict=True):
        assert figures(found) == pytest.approx(figures(expected), rel=1e-10)


def test_a_worker_that_is_killed_mid_run_changes_nothing(cluster, folder):
    request = request_for(folder, y="y", treat="x", controls="a", absorb="id t", cluster="id")
    killed = []

    def kill_one(stage, done, total):
        if stage == "cross-products" and not killed:
            killed.append(next(iter(cluster.workers.values())).pid)
            os.kill(killed[0], signal.SIGKILL)

    remote = pipeline.run(replace(request, scheduler=cluster.scheduler_address), kill_one)
    assert killed
    assert without_timings(remote) == without_timings(pipeline.run(request))


@pytest.mark.parametrize("listening", [False, True])
def test_a_scheduler_that_does_not_answer(tmp_path, listening, monkeypatch):
    monkeypatch.setattr("fwl_cli.data.execution.scheduler.CONNECT_SECONDS", 0.5)
    (tmp_path / "d.csv").write_text("y,x\n1,2\n2,5\n4,4\n")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            pipeline.run(request_for(tmp_path / "d.csv", y="y", treat="x", scheduler=address))


@pytest.mark.parametrize(
    ("package", "version", "said"), [("python", "3.8.1.final.0", "Python 3.8"), ("dask", "1.2", "Dask 1.2")]
)
def test_a_worker_with_another_version_gets_no_task(cluster, folder, package, version, said, monkeypatch):
    def claim(version):
        from distributed import versions

        real = vars(versions).setdefault("real_package_info", versions.get_package_info)
        versions.get_package_info = (lambda names: real(names) | {package: version}) if version else real

    request = request_for(folder, y="y", treat="x", scheduler=cluster.scheduler_address)
    monkeypatch.setattr(Client, "submit", lambda *_, **__: pytest.fail("a task was sent"))
    with Client(cluster) as client:
        client.wait_for_workers(2)
        client.run(claim, version)
        try:
            with pytest.raises(InputError, match=f"The worker at .* runs {said}, but this is"):
                pipeline.run(request)
        finally:
            client.run(claim, None)


def test_a_scheduler_with_another_version_is_refused(cluster, folder, monkeypatch):
    other = {"packages": get_versions()["packages"] | {"distributed": "2020.1"}}
    monkeypatch.setattr("distributed.node.get_versions", lambda packages=None: other)  # The scheduler runs here.
    with pytest.raises(InputError, match=r"The scheduler at .* runs distributed 2020\.1, but"):
        pipeline.run(request_for(folder, y="y", treat="x", scheduler=cluster.scheduler_address))


def test_a_changed_and_narrowed_sample_on_a_cluster(cluster, folder):
    def gathered(scheduler):
        request = request_for(folder, y="y", treat="x", controls="a", absorb="id t", scheduler=scheduler)
        with pipeline.open_run(request) as opened:
            sample = draw_sample(opened.pool, ("y",), opened.memory)
            sample = sample.changed(lambda b: {"x": b.column("x") * 2}).narrowed(
                lambda b: b.column("x") > 0, "filtered"
            )
            return sample.dropped, [
                np.hstack(list(source.map(lambda b: [b.rows, b.column("x"), b.codes[("id",)]], ""))).tolist()
                for source in (sample.source, sample.everywhere)
            ]

    assert gathered(cluster.scheduler_address) == gathered(None)
