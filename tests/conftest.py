"""Two ways to run `fwl`: in this process, which is quick, and as a real one, for pipes and signals."""

import json
import subprocess
import sys
from dataclasses import dataclass

import pytest

from fwl_cli.cli.app import run


@dataclass(frozen=True)
class Run:
    code: int
    out: str
    err: str

    def __post_init__(self):
        # A crash also exits with 2, and must not pass for a refusal.
        assert "Traceback" not in self.err and "internal error" not in self.err, self.err

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def fit(self):
        """The only fit of a successful `--format json` run."""
        assert self.code == 0, self.err
        (fit,) = self.json["fits"]
        return fit


@pytest.fixture
def fwl(capfd, monkeypatch):
    """`fwl("fit", path, "--y", "y", ...)` gives a `Run`. An unexpected exception reaches the test."""
    monkeypatch.setenv("FWL_DEBUG", "1")

    def call(*args):
        capfd.readouterr()
        code = run([str(arg) for arg in args])
        return Run(code, *capfd.readouterr())

    return call


@pytest.fixture(scope="session")
def fwl_command():
    """The start of the argument list, for `subprocess.Popen` or `shlex.join`."""
    return [sys.executable, "-m", "fwl_cli"]


@pytest.fixture(scope="session")
def fwl_process(fwl_command):
    """As `fwl`, in a real process. `stdin` is text or bytes; other keywords go to `subprocess.run`."""

    def call(*args, stdin=b"", **options):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 120} | options
        done = subprocess.run([*fwl_command, *map(str, args)], input=data, **options)
        return Run(done.returncode, (done.stdout or b"").decode(), (done.stderr or b"").decode())

    return call
