"""What only a real process shows: pipes, signals, terminals and imports."""

import os
import pty
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    draw = np.random.default_rng(1)
    path = tmp_path_factory.mktemp("process") / "data.csv"
    pl.DataFrame({"y": draw.normal(size=3000), "x": draw.normal(size=3000), "g": np.arange(3000) % 200}).write_csv(path)
    return ["fit", str(path), "--y", "y", "--treat", "x"]


def imported(fwl_process, *args):
    run = fwl_process(*args, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert run.code == 0
    return {line.rpartition("|")[2].strip() for line in run.err.splitlines()}


def test_help_imports_nothing_heavy(fwl_process):
    assert not imported(fwl_process, "--help") & {"polars", "numpy", "rich", "msgspec"}


def test_json_imports_neither_rich_nor_msgspec(fwl_process, fit):
    assert not imported(fwl_process, *fit, "--format", "json", "--level", "0.9") & {"rich", "msgspec"}


def test_version(fwl):
    assert fwl("--version").out == f"fwl {version('fwl-cli')}\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [("fwl fi", "fit"), ("fwl fit d.csv --y a b --clu", "--cluster"), ("fwl fit d.csv --format ma", "markdown")],
)
@pytest.mark.parametrize(("script", "prefix"), [("bash_complete", "plain,"), ("complete_bash", "")])  # now, and in 0.1
def test_completion(fwl_process, line, expected, script, prefix):
    shell = {"_FWL_COMPLETE": script, "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    assert fwl_process(env=os.environ | shell).out.split() == [prefix + expected]


def test_installed_completion_is_read_by_the_shell_once(fwl, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("shellingham.detect_shell", lambda: ("bash", "/bin/bash"))
    (start_up := tmp_path / ".bashrc").write_text("mine=kept")
    assert [fwl("--install-completion").code for _ in range(2)] == [0, 0]
    assert start_up.read_text().count("source") == 1
    shell = subprocess.run(["bash", "-c", f"source {start_up}; echo $mine; complete -p fwl"], capture_output=True)
    assert shell.stdout.startswith(b"kept\ncomplete") and "_FWL_COMPLETE" in fwl("--show-completion").out


@pytest.mark.parametrize("buffering", ["", "1"])
def test_a_reader_that_leaves_early_ends_the_run_quietly(fwl_command, fit, buffering):
    command = [*fwl_command, *fit, "--by", "g", "--format", "json"]  # More than a pipe holds.
    env = os.environ | {"PYTHONUNBUFFERED": buffering}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env) as process:
        assert process.stdout.readline().startswith(b'{"schema": 1')
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_an_error(fwl_process, fit):
    with Path("/dev/full").open("wb") as full:
        run = fwl_process(*fit, stdout=full)
    assert (run.code, run.err) == (2, "error: cannot write to standard output: No space left on device\n")


@pytest.mark.parametrize(("descriptor", "code"), [(0, 0), (1, 2), (2, 0)])
def test_a_closed_stream(fwl_process, fit, descriptor, code):
    assert fwl_process(*fit, preexec_fn=lambda: os.close(descriptor)).code == code


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_quietly_and_leaves_no_file(fwl_command, tmp_path, number):
    command = [*fwl_command, "check", "-", "--y", "y", "--treat", "x", "--expect", "n > 0", "--junit", "out.xml"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    # A shell starts its background jobs with SIGINT ignored, and the tests may be one.
    with subprocess.Popen(
        command, **pipes, **options, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        process.stdin.write(b"y,x\n" + b"1,2\n" * 100_000)  # Returns only once fwl is reading.
        process.stdin.flush()
        process.send_signal(number)
        assert process.wait(15) == 128 + number
        assert process.stdout.read() == process.stderr.read() == b""
    assert list(tmp_path.iterdir()) == []


def test_output_is_utf8_in_any_locale(fwl_process, fit):
    assert "R²" in fwl_process(*fit, env=os.environ | {"PYTHONIOENCODING": "ascii"}).out


def on_terminal(command, stream, until, **variables):
    """What the command writes to a terminal, until that holds `until`. Its standard input stays open so long."""
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=env, **{stream: theirs}):
        os.close(theirs)
        text = b""
        while until not in text:
            text += os.read(ours, 4096)
    os.close(ours)
    return text


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_on_a_terminal(fwl_command, fit, no_color):
    text = on_terminal([*fwl_command, *fit], "stdout", b"FWL steps", NO_COLOR=no_color)
    assert (b"\x1b[" in text) != bool(no_color)


def test_a_wait_shows_progress_on_a_terminal():
    script = (
        "import signal, sys; from fwl_cli.cli.progress import progress_bar; signal.alarm(30)\n"
        "with progress_bar() as report: report('[red]sums', 1, 4); sys.stdin.read()"
    )
    assert b"[red]sums" in on_terminal([sys.executable, "-c", script], "stderr", b"25%")
