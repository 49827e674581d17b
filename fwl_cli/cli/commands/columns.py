from typing import Annotated

from fwl_cli.analyses.settings import Option
from fwl_cli.cli.options import OPTIONS, Format, takes_reading
from fwl_cli.cli.streams import emit, notify, show
from fwl_cli.records.request import Reading
from fwl_cli.report.formats.json_format import to_json
from fwl_cli.report.views.columns import column_blocks, columns_csv, summary_blocks

Names = tuple[str, ...]


@takes_reading
def columns(
    file: str,
    reading: Reading,
    only: Annotated[Names, Option("COL...", "Describe these columns, in this order.")] = (),
    where: Annotated[Names, Option("SQL", OPTIONS["where"].help)] = (),
    by: Annotated[Names, Option("COL...", "Statistics for each group.")] = (),
    categorical: Annotated[Names, Option("COL...", OPTIONS["categorical"].help)] = (),
    numeric: Annotated[Names, Option("COL...", OPTIONS["numeric"].help)] = (),
    format: Format = "table",
    memory: Annotated[int | None, OPTIONS["memory"]] = None,
) -> None:
    """List a file's columns, types and summary statistics.

    Examples:
      fwl columns wages.csv
      fwl columns survey.csv --na income=-99 --format json
      fwl columns trial.dta --only age income sex --by arm --format latex
    """
    from fwl_cli.analyses.columns import overview

    found = overview(file, reading, only, where=where, by=by, categorical=categorical, numeric=numeric, memory=memory)
    if format == "json":
        emit(to_json(found))
    elif format == "csv":
        emit(columns_csv(found))
    else:
        show(column_blocks(found) if format == "table" else summary_blocks(found), format)
    for note in found["notes"]:
        notify("note", note["message"])
    for warning in found["warnings"]:
        notify("warning", f"{warning['message']} [{warning['code']}]")
