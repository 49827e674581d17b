"""Write the input's rows with their residuals, and find the fit that follows from them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fwl_cli.analyses.residualize.follow_up import (
    Spellings,
    carried_columns,
    command_line,
    derived_from,
    follow_up,
    option_line,
)
from fwl_cli.data.execution.stream import Threads
from fwl_cli.data.files.stack import Stack
from fwl_cli.data.write.cells import Cells, beside
from fwl_cli.data.write.output import check_destination, frame_format, write_frames
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.pipeline import Run, open_run
from fwl_cli.records.request import Model, Progress, Request
from fwl_cli.records.result import Result
from fwl_cli.regression.fitted import Fitted
from fwl_cli.report.formats.escape import plain, spreadsheet

SUFFIX = "_resid"
_FROM_RESIDUALS = (None, "iid", "hc0", "hc1", "cr1", "nw", "dk")


@dataclass(frozen=True)
class Written:
    result: Result
    rows: int
    rows_used: int
    command: str | None = None  # without a treatment, only its options: which residual is the outcome is unknown
    obstacle: str | None = None  # why there is no command


def write_residuals(request: Request, out: str, progress: Progress | None, *, only: bool) -> Written:
    _check_usage(request, out)
    with open_run(request, progress, command="residualize", needs_treatment=False, reserve=100 * 2**20) as run:
        (outcome,) = run.samples(shared=True)
        if outcome.failures or not (fitted := outcome.fitted):
            raise NotEstimableError(outcome.failures[0].message)
        model, header, format = run.model, run.table.columns, frame_format(out)
        names = _names(run, fitted, format, only=only)
        carried = carried_columns(model, header)
        levels = {*model.categorical, *(name for term in model.cluster for name in term), model.panel or ""}
        spellings = Spellings(
            {name: header.index(name) for name in carried if not only}, levels, request.reading.decimal
        )
        cells = Cells(run.table, range(0 if only else len(header)), Threads(run.memory.threads))
        cells = cells.for_parquet(levels.intersection(carried)) if format == "parquet" else cells.for_csv()
        frames = spellings.watch(beside(cells, run.dataset.sizes, fitted.residuals()))
        write_frames(frames, out, [request.file], names=[*cells.names, *names])
        written = Written(run.result([outcome]), run.dataset.size, fitted.sample.rows)
        obstacle = _obstacle(model, carried if only else (), spellings) or _lost_types(run, spellings, format)
    if obstacle:
        return replace(written, obstacle=obstacle)
    # With clusters, K enters only their correction, which leaves out the effects nested in them.
    removed = (fitted.cluster_parameters if model.cluster else fitted.parameters) - len(fitted.terms)
    file = out if Path(out).is_file() and not out.startswith("/dev/") else "-"
    following = follow_up(request, model, header, names, format, spellings.with_commas())
    following = replace(following, file=file, extra_df=removed)
    command = command_line(following) if following.treat else option_line(replace(following, y=()))
    if any(plain(line) != line for line in command.split("\n")):
        return replace(written, obstacle="a name in it would hold a control character. Rename that column or level")
    return replace(written, command=command)


def _obstacle(model: Model, left_out: Sequence[str], spellings: Spellings) -> str | None:
    if model.se in ("hc2", "hc3"):
        return f"{model.se} needs each row's leverage on the controls. Fit the original file, or use --se hc1"
    if model.method not in ("ols", "dml") or model.bootstrap or model.se not in _FROM_RESIDUALS:
        return "this method or SE needs more than the residuals. Fit the original file"
    if left_out:
        return f"it needs {', '.join(map(repr, left_out))}, which --only leaves out"
    for name in spellings.with_commas():
        if name != model.weight_column or not spellings.proves_its_comma(name):
            return (
                f"beside the residuals' decimal points, '{name}' could be read as other numbers. "
                "Fit the original file, or write Parquet with -o"
            )
    return None


def _check_usage(request: Request, out: str) -> None:
    if request.by:
        raise InputError(
            "--by cannot be residualized, since the terms and the parameters removed differ by group. Take one group "
            "with --where, or give each its own coefficients: --absorb GROUP --controls GROUP:COL."
        )
    if request.instruments:
        raise InputError(
            "--instruments has no part in residuals on the controls. To residualize the instruments too, "
            "add them to --treat."
        )
    frame_format(out)
    check_destination(out, [request.file])


def _lost_types(run: Run, spellings: Spellings, format: str) -> str | None:
    if not isinstance(table := run.table, Stack):
        return None
    for name in derived_from(run.model, table.columns):
        if table.labels(table.columns.index(name)):
            return f"'{name}' is written without its value labels, which --derive may use. Fit the original file"
    is_retyped = format == "csv" and table.first[0].format != "text"
    for name in spellings.with_dressed_integers() if is_retyped else ():
        return f"in CSV, levels of '{name}' such as 1 and 1.0 would be one. Write Parquet with -o"
    return None


def _names(run: Run, fitted: Fitted, format: str, *, only: bool) -> list[str]:
    names = [name + SUFFIX for name in (*fitted.outcomes, *fitted.terms)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two residual columns would be named '{repeated[0]}'. Rename one with --derive.")
    if only:
        # Otherwise the header is a row of input cells, which are left as they are.
        return list(map(spreadsheet, names)) if format == "csv" else names
    existing = {*run.table.columns, *run.model.derive}
    if taken := [name for name in names if name in existing]:
        raise InputError(f"There already is a column '{taken[0]}'. Rename it, or leave the input out with --only.")
    return names
