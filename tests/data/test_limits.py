"""The limits that the system sets on the process."""

import os
import resource
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import polars as pl
import proclimits
import pytest

from fwl_cli.analyses.faults import as_fwl_error
from fwl_cli.data.execution.memory import MB, cap_of
from fwl_cli.data.files.sheet import failures_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These limits are Linux's.")


def limited(megabytes):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (megabytes * MB, megabytes * MB))


def test_the_default_cap_follows_the_control_group(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=100 * MB))
    assert (cap_of(None), cap_of(500 * MB)) == (90 * MB, 500 * MB)


def test_threads_follow_the_cores_that_the_process_may_use():
    script = "from fwl_cli.data.execution.limits import cores; print(cores())"
    one = {min(os.sched_getaffinity(0))}
    assert (
        subprocess.check_output([sys.executable, "-c", script], preexec_fn=lambda: os.sched_setaffinity(0, one))
        == b"1\n"
    )


def test_a_limit_on_address_space_gives_the_result_or_exit_2(fwl_process, tmp_path):
    rng = np.random.default_rng(0)
    pl.DataFrame({"y": rng.normal(size=500), "x": rng.normal(size=500)}).write_csv(path := tmp_path / "d.csv")
    fit = ["fit", path, "--y", "y", "--treat", "x", "--format", "json"]
    assert fwl_process(*fit, preexec_fn=limited(2000)).fit["fwl"] == fwl_process(*fit).fit["fwl"]
    refused = fwl_process(*fit, preexec_fn=limited(200))
    assert refused.code == 2 and "ulimit -v" in refused.err


def test_a_failed_allocation_names_that_limit(monkeypatch):
    assert "--memory" in str(as_fwl_error(MemoryError()))
    monkeypatch.setattr("fwl_cli.data.execution.limits.address_space", lambda: 700 * MB)
    with pytest.raises(MemoryError) as caught, failures_of("sound.parquet"):
        raise OSError("Cannot allocate memory (os error 12)")
    assert "`ulimit -v` allows 700 MB" in str(as_fwl_error(caught.value))


@pytest.mark.parametrize(("ending", "code"), [("os.abort()", 2), ("os._exit(1)", 2), ("sys.exit(3)", 3)])
def test_a_library_that_ends_the_process_under_that_limit_is_exit_2(ending, code):
    script = f"import os, sys, fwl_cli.cli.address_space as a; a.guard_address_space(); {ending}"
    done = subprocess.run([sys.executable, "-c", script], preexec_fn=limited(2000), capture_output=True)
    assert (done.returncode, b"ulimit -v" in done.stderr) == (code, code == 2)
