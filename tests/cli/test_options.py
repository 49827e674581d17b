"""From the words of a command line to a `Request`, and from an exception to an exit code."""

import errno

import pytest

from fwl_cli.cli.app import COMMANDS
from fwl_cli.cli.commands.fit import fit
from fwl_cli.cli.options import OPTIONS
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.records.request import Reading, Request
from tests.report.records import make_result

MODEL = ["fit", "d.csv", "--y", "y", "--treat", "x"]


@pytest.fixture
def requested(fwl, monkeypatch):
    def parse(*args):
        seen = []
        monkeypatch.setattr("fwl_cli.pipeline.run_many", lambda requests, _: seen.extend(requests) or [make_result()])
        run = fwl(*args)
        assert run.code == 0, run.err
        return seen[0]

    return parse


def test_options_left_out_keep_the_defaults(requested):
    assert requested(*MODEL) == Request("d.csv", y=("y",), treat=("x",))


def test_lists_take_spaces_and_repeats_and_leave_the_rest_to_the_header(requested):
    request = requested("fit", "-", "--y", "a", "b c", "--treat=x", "w", "--controls", "c,d", "e*", "--controls", "...")
    assert request == Request("-", y=("a", "b c"), treat=("x", "w"), controls=("c,d", "e*", "..."))


@pytest.mark.parametrize("marks", [["-99"], ["-99", "-9.5", "-", "-inf", "NA"], [""], ["---"]])
def test_missing_marks_may_look_like_options(requested, marks):
    request = requested(*MODEL, "--na", *marks, "--no-intercept")
    assert request.reading == Reading(na=tuple(marks)) and request.no_intercept


def test_sql_is_one_value_and_may_be_repeated(requested):
    request = requested("fit", "--where", "-x > 0", "d.csv", *MODEL[2:], "--where", "a in (1, 2)", "--derive=z = 1")
    assert (request.file, request.where, request.derive) == ("d.csv", ("-x > 0", "a in (1, 2)"), ("z = 1",))


def test_numbers(requested):
    request = requested(*MODEL, "--lags", "0", "--level", "0.9", "--extra-df", "-1", "--se", "nw", "--se", "nw")
    assert (request.lags, request.level, request.extra_df, request.se) == (0, 0.9, -1, "nw")


@pytest.mark.parametrize(("text", "size"), [("1G", 2**30), ("1.5gb", 3 * 2**29), ("500MiB", 500 * 2**20), ("12", 12)])
def test_memory_sizes(requested, text, size):
    assert requested(*MODEL, "--memory", text).memory == size


@pytest.mark.parametrize(
    ("args", "mention"),
    [
        ([*MODEL, "--se", "hc1", "--se", "hc3"], "--se is given twice"),
        ([*MODEL, "--weights", "--no-intercept"], "--weights needs a value"),
        ([*MODEL, "--controls"], "--controls needs a value"),
        ([*MODEL, "--weights", "a", "b"], "--weights takes one value"),
        ([*MODEL, "--where", "x", ">", "0"], "quotes"),
        ([*MODEL, "--se", "robust"], "hc1"),
        ([*MODEL, "--lags", "1.5"], "whole number"),
        ([*MODEL, "--memory", "lots"], "2G"),
        ([*MODEL, "--contols", "z"], "--controls"),
        ([*MODEL, "--format", "xml"], "markdown"),
        (["fit", "--y", "y", "--treat", "x", "d.csv"], "before the options"),
        (["fit", "a.csv", "b.csv", *MODEL[2:]], "quotes"),
        (["fit", "d.csv", "--y", "y"], "--treat"),
        (["explain", "d.csv", "--y", "y"], "--treat"),
        (["fit", "d.csv", "-y", "y"], "No such option"),
        (["fti"], "fit"),
        ([], "Usage"),
    ],
)
def test_bad_usage(fwl, args, mention):
    run = fwl(*args)
    assert (run.code, run.out) == (2, "") and mention in run.err


@pytest.mark.parametrize(
    ("error", "code", "mention"),
    [
        (InputError("no [red] \x1b[2J column"), 2, r"error: no [red] \x1b[2J column"),
        (NotEstimableError("one cluster"), 3, "one cluster"),
        (MemoryError(), 2, "--memory"),
        (PermissionError(errno.EACCES, "Permission denied", "d.csv"), 2, "d.csv: Permission denied"),
        (ZeroDivisionError("oops"), 2, "internal error (ZeroDivisionError: oops)"),
        (EOFError(), 2, "internal error"),
        (type("PanicException", (BaseException,), {})("oops"), 2, "internal error"),
        (KeyboardInterrupt(), 130, ""),
        (BrokenPipeError(), 141, ""),
    ],
)
def test_every_exception_has_an_exit_code(monkeypatch, capsys, error, code, mention):
    from fwl_cli.cli.app import run

    def fail(request, progress):
        raise error

    monkeypatch.delenv("FWL_DEBUG", raising=False)
    monkeypatch.setattr("fwl_cli.pipeline.run_many", fail)
    assert run(MODEL) == code
    out, err = capsys.readouterr()
    assert out == "" and mention in err and bool(err) == bool(mention)


@pytest.mark.parametrize("name", sorted(OPTIONS.keys() - {"file"}))
def test_every_option_reaches_the_request(requested, name):
    (option,) = (param for param in fit.params if param.name == name)
    value = [] if option.is_flag else [getattr(option.type, "choices", ["7"])[-1]]
    request, plain = requested(*MODEL, *option.opts, *value), Request("d.csv", y=("y",), treat=("x",))
    assert request != plain or value == [getattr(plain, name)]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_fits_80_columns(fwl, command):
    run = fwl(command, "--help")
    assert run.code == 0 and "Examples:\n" in run.out and f"fwl {command} " in run.out.partition("Examples:")[2]
    assert max(map(len, run.out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("command", "usage"), [("plot", "FILE [RESULT...]"), ("check", "[FILE]"), ("table", "RESULT...")]
)
def test_the_usage_line_puts_the_file_first(fwl, command, usage):
    assert fwl(command, "--help").out.startswith(f"Usage: fwl {command} {usage} [OPTIONS]\n")


@pytest.mark.parametrize(
    ("command", "flag", "value"),
    [("residualize", "--by", "sex"), ("residualize", "--steps", "sex"), ("explain", "--optional", "sex")],
)
def test_help_leaves_out_an_option_that_is_refused_with_a_reason(fwl, command, flag, value):
    assert f"  {flag} " not in fwl(command, "--help").out
    run = fwl(command, "sample_data/penguins.csv", "--y", "bill_depth_mm", "--treat", "bill_length_mm", flag, value)
    assert run.code == 2 and flag in run.err and "No such option" not in run.err
