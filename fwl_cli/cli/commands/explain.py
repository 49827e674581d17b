from typing import Annotated

from fwl_cli.analyses.settings import Option
from fwl_cli.cli.conclusion import conclude
from fwl_cli.cli.options import takes_request
from fwl_cli.cli.printing import FormatOrEnding, Output, destination, format_for
from fwl_cli.cli.progress import progress_bar
from fwl_cli.cli.streams import rendered
from fwl_cli.records.request import Request
from fwl_cli.report.formats.json_format import to_json
from fwl_cli.report.views.explanation import explained_csv, explained_document, explained_report


@takes_request(refused=["steps", "optional", "method", "exposure", "split", "horizon", "leads"])
def explain(
    request: Request,
    benchmark: Annotated[
        tuple[str, ...], Option("COL...", "Adjust for a missing control 1, 2 and 3 times as strong as these together.")
    ] = (),
    id: Annotated[str | None, Option("COL", "Name the rows that carry the estimate by this column.")] = None,
    format: FormatOrEnding = None,
    output: Output = "-",
) -> None:
    """Show what moves the estimate, and what would overturn it.

    Reports the shift due to each control, the factors of the standard error, how strong a missing control would have
    to be, the rows and clusters that carry the estimate, and whom it is about.

    Examples:
      fwl explain sample_data/penguins.csv --y bill_depth_mm \\
          --treat bill_length_mm --controls species sex --benchmark sex
      fwl explain panel.parquet --y wage --treat union --absorb worker year \\
          --cluster worker --format json
    """
    from fwl_cli.analyses.explain import assemble

    chosen = format_for(format, output)
    with destination(output, [request.file]) as write:
        with progress_bar() as progress:
            explained = assemble.explain(request, benchmark, progress, id)
        if chosen == "json":
            write(to_json(explained_document(explained)))
        else:
            write(
                explained_csv(explained) if chosen == "csv" else rendered(explained_report(explained), chosen, output)
            )
    conclude(explained.result)
