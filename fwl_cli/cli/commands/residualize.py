import sys
from contextlib import nullcontext
from typing import Annotated

from fwl_cli.analyses.settings import Option
from fwl_cli.cli.conclusion import conclude
from fwl_cli.cli.options import takes_request
from fwl_cli.cli.progress import progress_bar
from fwl_cli.cli.streams import notify, tell
from fwl_cli.records.request import Request
from fwl_cli.report.formats.escape import plain


@takes_request(
    without=["show_controls", "test", "adjust"],
    optional=["treat"],
    refused=["by", "steps", "optional", "split", "horizon", "leads"],
)
def residualize(
    request: Request,
    output: Annotated[str, Option("PATH", "A .csv or .parquet file; - is standard output.", short="-o")] = "-",
    only: Annotated[bool, Option("", "Leave the input's columns out.")] = False,
    fitted: Annotated[bool, Option("", "Add the full model's Y_fitted and Y_error, outside the sample too.")] = False,
    derived: Annotated[bool, Option("", "Add the derived columns that the model uses.")] = False,
    effects: Annotated[
        str | None, Option("PATH", "Write each absorbed level's effect to a .csv or .parquet file.")
    ] = None,
) -> None:
    """Write the input's rows with residual columns added.

    Each outcome and treatment term gets a column NAME_resid: what the controls leave of it. They all share one
    sample, and a row outside it gets empty cells. The command that fits these residuals is printed on standard error.

    Examples:
      fwl residualize sample_data/penguins.csv --y bill_depth_mm \\
          --treat bill_length_mm --controls species -o residuals.csv
      fwl residualize panel.parquet --y wage hours --absorb worker year --only
      fwl residualize panel.parquet --y wage --absorb worker firm --fitted \\
          --effects effects.csv -o rows.parquet
    """
    from fwl_cli.analyses.residualize.residual_rows import Wanted, write_residuals

    # A bar would be drawn over rows that go to the same terminal.
    with nullcontext() if "-" in (output, effects) and sys.stdout.isatty() else progress_bar() as progress:
        written = write_residuals(request, Wanted(output, only, fitted, derived, effects), progress)
    conclude(written.result)
    for note in written.notes:
        notify("note", note)
    for warning in written.warnings:
        notify("warning", warning)
    if effects:
        tell(f"{written.levels:,} levels have effects.")
    for name, rows in written.rows_fitted.items():
        rest = " In the others a regressor is missing, or the sample does not identify it." * (rows < written.rows)
        tell(f"{rows:,} of {written.rows:,} rows have {plain(name)}.{rest}")
    if written.rows_used is None:
        return
    count = f"{written.rows_used:,} of {written.rows:,} rows have residuals."
    if written.obstacle:
        tell(f"{count} No follow-up command gives the full model's SE: {written.obstacle}.")
    elif request.treat:
        tell(f"{count} For the full model's coefficient and SE:\n{written.command}")
    else:
        tell(f"{count} To regress one on another, give fwl fit these options:\n{written.command}")
