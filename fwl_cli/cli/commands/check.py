from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fwl_cli.cli.options import Format, takes_request
from fwl_cli.cli.progress import progress_bar
from fwl_cli.cli.streams import emit, notify, show
from fwl_cli.errors import InputError
from fwl_cli.records.request import Request
from fwl_cli.report.formats.json_format import to_json
from fwl_cli.report.views import verdicts

if TYPE_CHECKING:
    from fwl_cli.analyses.check.checks import Check, Criteria


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Checks")


@takes_request(without=["show_controls"], optional=["file", "y", "treat"])
def check(
    request: Request,
    expect: Annotated[
        list[str] | None, _option("SQL", "Must hold on each row of fit --format csv. May be repeated.")
    ] = None,
    baseline: Annotated[str | None, _option("RESULT", "A result saved by fit --format json, to compare with.")] = None,
    max_drift: Annotated[
        float | None, _option("N", "The most a coefficient may move, in SEs of the difference. Default: 3.")
    ] = None,
    max_change: Annotated[float | None, _option("SIZE", "The most it may move, in its own units.")] = None,
    config: Annotated[str | None, _option("TOML", "Run the checks in this file, in place of FILE.")] = None,
    junit: Annotated[str | None, _option("PATH", "Also write the verdicts as JUnit XML.")] = None,
    format: Format = "table",
) -> None:
    """Pass or fail on expectations about the estimate.

    The exit is 0 for a pass, 1 for a failure, 2 for bad input and 3 for a model that cannot be estimated.

    Examples:
      fwl check sales.csv --y units --treat price --controls store \\
          --expect 'ci_high < 0' --expect 'n >= 1000 and vif < 10'
      fwl check sales.csv --y units --treat price --baseline last_month.json
      fwl check --config sample_data/fwl.toml --junit report.xml
    """
    from fwl_cli.analyses.check.checks import Criteria

    checks = _checks(request, Criteria(tuple(expect or ()), baseline, max_drift, max_change), config)
    judgements = _judge_all(checks) if junit is None else _judge_to_junit(checks, junit, config)
    if config is not None or judgements[0].verdicts:
        _print(judgements, format)
    for judgement in judgements:
        place = "" if config is None else f"{judgement.name}: "
        for warning in judgement.warnings:
            notify("warning", f"{place}{warning}")
        for fault in judgement.faults:
            notify("error", f"{place}{fault.message}")
    raise typer.Exit(verdicts.exit_code(judgements))


def _checks(request: Request, criteria: "Criteria", config: str | None) -> list["Check"]:
    from fwl_cli.analyses.check.check_file import read_checks
    from fwl_cli.analyses.check.checks import Check, Criteria

    if config is None:
        if not request.file:
            raise InputError("Give FILE before the options, or --config with a file of checks.")
        return [Check("standard input" if request.file == "-" else request.file, request, criteria)]
    # These belong to the machine, not to the check.
    resources: dict[str, Any] = {k: v for k in ("memory", "scheduler") if (v := getattr(request, k)) is not None}
    if request != Request("", **resources) or criteria != Criteria():
        raise InputError(f"With --config, the data, the model and what to check belong in {config}. Move them there.")
    return [replace(each, request=replace(each.request, **resources)) for each in read_checks(config)]


def _judge_all(checks: Sequence["Check"]) -> list[verdicts.Judgement]:
    from fwl_cli.analyses.check.checks import judge

    with progress_bar() as progress:
        return [judge(each, progress) for each in checks]


def _judge_to_junit(checks: Sequence["Check"], path: str, config: str | None) -> list[verdicts.Judgement]:
    from fwl_cli.data.write.output import whole_file
    from fwl_cli.report.formats.junit import to_junit

    if path == "-":
        raise InputError("--junit needs a file, since the verdicts take standard output.")
    inputs = [config, *(each.request.file for each in checks), *(each.criteria.baseline for each in checks)]
    with whole_file(path, [name for name in inputs if name]) as stream:
        judgements = _judge_all(checks)
        stream.write(to_junit(judgements))
    return judgements


def _print(judgements: Sequence[verdicts.Judgement], format: Format) -> None:
    if format == "json":
        emit(to_json(verdicts.verdict_document(judgements)))
    elif format == "csv":
        emit(verdicts.verdict_csv(judgements))
    elif format == "table":
        show(verdicts.verdict_lines(judgements), wrap=False)
    else:
        show(verdicts.verdict_tables(judgements), format)
