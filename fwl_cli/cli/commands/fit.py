from fwl_cli.cli.options import Format, takes_request
from fwl_cli.cli.outcome import conclude
from fwl_cli.cli.progress import progress_bar
from fwl_cli.cli.streams import emit, show
from fwl_cli.records.request import Request
from fwl_cli.records.result import Result
from fwl_cli.report.formats.json_format import result_document, to_json
from fwl_cli.report.formats.rows import to_csv
from fwl_cli.report.views.fits import for_paper, for_reading


@takes_request()
def fit(
    request: Request,
    format: Format = "table",
) -> None:
    """Compare full OLS with the three FWL steps.

    Examples:
      fwl fit sample_data/penguins.csv --y bill_depth_mm --treat bill_length_mm \\
          --controls species
      fwl fit panel.parquet --y wage --treat union --absorb worker year \\
          --cluster worker
      fwl fit sales.csv --derive 'lq = ln(units)' --y lq --treat price \\
          --controls 'promo_*' --where 'units > 0' --by region --format csv
    """
    from fwl_cli.pipeline import run

    with progress_bar() as progress:
        result = run(request, progress)
    _print(result, format)
    conclude(result)


def _print(result: Result, format: Format) -> None:
    if format == "json":
        emit(to_json(result_document(result)))
    elif format == "csv":
        emit(to_csv(result))
    else:
        show(for_paper(result) if format == "latex" else for_reading(result), format)
