import json
from typing import Annotated, Literal

from fwl_cli.analyses.settings import Option
from fwl_cli.cli.options import takes_reading
from fwl_cli.cli.streams import emit, show
from fwl_cli.records.request import Reading
from fwl_cli.report.views.columns import column_blocks


@takes_reading
def columns(
    file: str,
    reading: Reading,
    format: Annotated[Literal["table", "json"], Option("NAME", "table or json.")] = "table",
) -> None:
    """List a file's columns as fit reads them.

    Examples:
      fwl columns wages.csv
      fwl columns survey.csv --na -99 --format json
    """
    from fwl_cli.analyses.columns import overview

    found = overview(file, reading)
    if format == "json":
        emit(json.dumps(found, indent=2) + "\n")
    else:
        show(column_blocks(found))
