from typing import Annotated, Literal

from fwl_cli.analyses.settings import Option
from fwl_cli.cli.options import ARGUMENTS, command
from fwl_cli.cli.printing import Output, Paper, destination, format_for, paper_table
from fwl_cli.cli.streams import notify
from fwl_cli.errors import InputError
from fwl_cli.report.views.notices import failure_lines, note_lines, warning_lines


@command
def table(
    results: Annotated[
        tuple[str, ...], Option("RESULT...", "Files saved by fit --format json, or - for a pipe.", ARGUMENTS)
    ],
    format: Annotated[
        Literal["table", "markdown", "latex"] | None, Option("NAME", "table (the default), markdown or latex.")
    ] = None,
    output: Output = "-",
    *,
    paper: Paper,
) -> None:
    """Set saved fits side by side, as a paper does.

    Examples:
      fwl fit wages.csv --y wage --treat union --format json > raw.json
      fwl fit wages.csv --y wage --treat union --absorb year --format json > fe.json
      fwl table raw.json fe.json --labels Pooled 'Year effects' \\
          --rename 'union=Union member' --stars --format latex
    """
    from fwl_cli.report.formats.saved import read_results

    if (chosen := format_for(format, output)) in ("json", "csv"):
        raise InputError(f"-o {output}: a table is not written as {chosen}. End the name in .txt, .md or .tex.")
    paper.refuse_defects(chosen)
    saved = [(path, model) for path in results for model in read_results(path)]
    with destination(output, results) as write:
        write(paper_table([model for _, model in saved], paper, chosen, output))
    for path, (name, result) in saved:
        place = f"{path}, {name}" if name else path
        for line in note_lines(result):
            notify("note", f"{place}: {line}")
        for line in warning_lines(result) + [f"no column for {line}" for line in failure_lines(result)]:
            notify("warning", f"{place}: {line}")
