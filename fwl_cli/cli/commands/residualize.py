import sys
from contextlib import nullcontext
from typing import Annotated

from fwl_cli.analyses.settings import Option
from fwl_cli.cli.options import takes_request
from fwl_cli.cli.outcome import conclude
from fwl_cli.cli.progress import progress_bar
from fwl_cli.cli.streams import tell
from fwl_cli.records.request import Request


@takes_request(without=["show_controls", "test"], optional=["treat"])
def residualize(
    request: Request,
    output: Annotated[str, Option("PATH", "A .csv or .parquet file; - is standard output.", short="-o")] = "-",
    only: Annotated[bool, Option("", "Leave the input's columns out.")] = False,
) -> None:
    """Write the input's rows with residual columns added.

    Each outcome and treatment term gets a column NAME_resid: what the controls leave of it. A row outside the
    sample gets empty cells. The command that fits these residuals is printed on standard error.

    Examples:
      fwl residualize sample_data/penguins.csv --y bill_depth_mm \\
          --treat bill_length_mm --controls species -o residuals.csv
      fwl residualize panel.parquet --y wage hours --absorb worker year --only
    """
    from fwl_cli.analyses.residualize.residual_rows import write_residuals

    # A bar would be drawn over rows that go to the same terminal.
    with nullcontext() if output == "-" and sys.stdout.isatty() else progress_bar() as progress:
        written = write_residuals(request, output, progress, only=only)
    conclude(written.result)
    count = f"{written.rows_used:,} of {written.rows:,} rows have residuals."
    if written.obstacle:
        tell(f"{count} No follow-up command gives the full model's SE: {written.obstacle}.")
    elif request.treat:
        tell(f"{count} For the full model's coefficient and SE:\n{written.command}")
    else:
        tell(f"{count} To regress one on another, give fwl fit these options:\n{written.command}")
