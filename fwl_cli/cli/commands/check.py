import os
from collections.abc import Sequence
from typing import Annotated

from click.exceptions import Exit

from fwl_cli.analyses.check.criteria import Check, Criteria
from fwl_cli.analyses.settings import Option
from fwl_cli.cli.options import OPTIONS, Format, takes_request
from fwl_cli.cli.progress import progress_bar
from fwl_cli.cli.streams import emit, notify, show
from fwl_cli.errors import InputError
from fwl_cli.records.request import Request
from fwl_cli.report.formats.json_format import to_json
from fwl_cli.report.views import verdicts


@takes_request(without=["show_controls"], optional=["file", "y", "treat"])
def check(
    request: Request,
    criteria: Criteria,
    update_baseline: Annotated[
        bool, Option("", "Save this fit as the baseline, if all else passes.", "Checks")
    ] = False,
    config: Annotated[str | None, Option("TOML", "Run the checks in this file; on FILE, if given.", "Checks")] = None,
    junit: Annotated[str | None, Option("PATH", "Also write the verdicts as JUnit XML.", "Checks")] = None,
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
    checks = _checks(request, criteria, config)
    judgements = _judge(checks, update_baseline) if junit is None else _to_junit(checks, update_baseline, junit, config)
    is_printed = config is not None or bool(judgements[0].verdicts)
    if is_printed:
        _print(judgements, format)
    for judgement in judgements:
        place = "" if config is None else f"{judgement.name}: "
        for note in judgement.notes if format == "csv" or not is_printed else ():
            notify("note", f"{place}{note}")
        for warning in judgement.warnings:
            notify("warning", f"{place}{warning}")
        for fault in judgement.faults:
            notify("error", f"{place}{fault.message}")
    raise Exit(verdicts.exit_code(judgements))


def _checks(request: Request, criteria: Criteria, config: str | None) -> list[Check]:
    if config is None:
        if not request.file:
            raise InputError("Give FILE before the options, or --config with a file of checks.")
        return [Check("standard input" if request.file == "-" else request.file, request, criteria)]
    if criteria != Criteria():
        raise InputError(f"With --config, what to check belongs in {config}. Move it there.")
    from fwl_cli.analyses.check.check_file import read_checks

    return read_checks(config, request, OPTIONS)


def _judge(checks: Sequence[Check], update: bool) -> list[verdicts.Judgement]:
    from fwl_cli.analyses.check.checks import judge

    with progress_bar() as progress:
        return judge(checks, progress, update=update)


def _to_junit(checks: Sequence[Check], update: bool, path: str, config: str | None) -> list[verdicts.Judgement]:
    from fwl_cli.data.write.output import whole_file
    from fwl_cli.report.formats.junit import to_junit

    if path == "-":
        raise InputError("--junit needs a file, since the verdicts take standard output.")
    inputs = [name for each in checks for name in (config, each.request.file, each.criteria.baseline) if name]
    if os.path.realpath(path) in map(os.path.realpath, inputs):  # A new baseline is not yet a file.
        raise InputError(f"Cannot write {path}: it is an input; choose another name.")
    with whole_file(path, inputs) as stream:
        judgements = _judge(checks, update)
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
