"""Write the input's rows with their residuals, and find the fit that follows from them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from fwl_cli.analyses.residualize.follow_up import carried_columns, command_line, follow_up, option_line, reproduces
from fwl_cli.data.execution.stream import Threads
from fwl_cli.data.write.cells import Cells, beside
from fwl_cli.data.write.output import check_destination, frame_format, write_frames
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.pipeline import Run, open_run
from fwl_cli.records.request import Progress, Request
from fwl_cli.records.result import Result
from fwl_cli.regression.fitted import Fitted
from fwl_cli.report.formats.escape import plain, spreadsheet

SUFFIX = "_resid"
_MISREAD = (
    "its weights, clusters or periods are not read back from this output as they were read from the input. "
    "Fit the original file, or write Parquet with -o"
)


@dataclass(frozen=True)
class Written:
    result: Result
    rows: int
    rows_used: int
    removed: int  # parameters, as --extra-df counts them
    command: str | None = None  # without a treatment, only its options: which residual is the outcome is unknown
    obstacle: str | None = None  # why there is no command


def write_residuals(request: Request, out: str, progress: Progress | None, *, only: bool) -> Written:
    _check_usage(request, out)
    with ExitStack() as scratch:
        with open_run(request, progress, command="residualize", needs_treatment=False, reserve=100 * 2**20) as run:
            writer = _Writer(run, out, only=only)
            writer.write(writer.cells(range(0 if only else len(run.table.columns))), out, request.file)
            written = writer.account()
            if written.obstacle:
                return written
            following = follow_up(request, run.model, run.table.columns, writer.names, written.removed)
            rehearsal = writer.rehearsal(scratch) if following.treat else None
        # After the run is closed, so that both fit in the same memory.
        if rehearsal and not reproduces(replace(following, file=rehearsal, memory=request.memory), written.result.fits):
            return replace(written, obstacle=_MISREAD)
    file = out if Path(out).is_file() and not out.startswith("/dev/") else "-"
    command = command_line(replace(following, file=file)) if following.treat else option_line(replace(following, y=()))
    if any(plain(line) != line for line in command.split("\n")):
        return replace(written, obstacle="a name in it would hold a control character. Rename that column or level")
    return replace(written, command=command)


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


class _Writer:
    def __init__(self, run: Run, out: str, *, only: bool) -> None:
        self.run, self.only, self.format = run, only, frame_format(out)
        (outcome,) = run.samples(shared=True)
        if outcome.failures or not outcome.fitted:
            raise NotEstimableError(outcome.failures[0].message)
        self.fitted: Fitted = outcome.fitted
        self.result = run.result([outcome])
        self.names = self._names()
        self.carried = carried_columns(run.model, run.table.columns)

    def _names(self) -> list[str]:
        names = [name + SUFFIX for name in (*self.fitted.outcomes, *self.fitted.terms)]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"Two residual columns would be named '{repeated[0]}'. Rename one with --derive.")
        if self.only:
            # Otherwise the header is a row of input cells, which are left as they are.
            return list(map(spreadsheet, names)) if self.format == "csv" else names
        existing = {*self.run.table.columns, *self.run.model.derive}
        if taken := [name for name in names if name in existing]:
            raise InputError(f"There already is a column '{taken[0]}'. Rename it, or leave the input out with --only.")
        return names

    def cells(self, positions: Sequence[int]) -> Cells:
        cells = Cells(self.run.table, positions, Threads(self.run.memory.threads))
        return cells.for_parquet() if self.format == "parquet" else cells.for_csv()

    def write(self, cells: Cells, path: str, *inputs: str) -> None:
        frames = beside(cells, self.run.survey.sizes, self.fitted.residuals())
        write_frames(frames, path, inputs, names=[*cells.names, *self.names])

    def account(self) -> Written:
        fitted, model = self.fitted, self.run.model
        # With clusters, K enters only their correction, which leaves out the effects nested in them.
        removed = (fitted.cluster_parameters if model.cluster else fitted.parameters) - len(fitted.terms)
        obstacle = None
        if model.se in ("hc2", "hc3"):
            obstacle = f"{model.se} needs each row's leverage on the controls. Fit the original file, or use --se hc1"
        elif self.only and self.carried:
            obstacle = f"it needs {', '.join(map(repr, self.carried))}, which --only leaves out"
        return Written(self.result, sum(self.run.survey.sizes), fitted.sample.rows, removed, obstacle=obstacle)

    def rehearsal(self, scratch: ExitStack) -> str | None:
        """A copy of the columns that the follow-up reads, where they may not survive being written.

        Text can change its meaning on the way: 1.234 is another number without the input's decimal comma. Only
        reading it back can tell.
        """
        positions = [self.run.table.columns.index(name) for name in self.carried]
        stored = Cells(self.run.table, positions, Threads(1)).dtypes()
        if all(dtype.is_integer() or dtype == pl.Float64 for dtype in stored):
            return None
        path = str(Path(scratch.enter_context(TemporaryDirectory(prefix="fwl-"))) / f"rehearsal.{self.format}")
        self.write(self.cells(positions), path)
        return path
