from collections.abc import Sequence
from typing import Annotated

from fwl_cli.analyses.settings import Option
from fwl_cli.cli.conclusion import conclude_all
from fwl_cli.cli.options import OPTIONS, takes_request
from fwl_cli.cli.printing import FormatOrEnding, Output, Paper, destination, format_for, paper_table
from fwl_cli.cli.progress import progress_bar
from fwl_cli.cli.streams import rendered
from fwl_cli.errors import FwlError, InputError
from fwl_cli.records.request import Request
from fwl_cli.records.result import Result
from fwl_cli.report.formats.json_format import models_document, result_json, to_json
from fwl_cli.report.formats.rows import models_csv, to_csv
from fwl_cli.report.layout import Line
from fwl_cli.report.views.fits import for_paper, for_reading, in_brief

Models = Sequence[tuple[str, Result]]
"""Each with its name in the file of models, or else none."""


@takes_request(optional=["file", "y", "treat"])
def fit(
    request: Request,
    format: FormatOrEnding = None,
    output: Output = "-",
    brief: Annotated[bool, Option("", "Print only the answer.")] = False,
    config: Annotated[str | None, Option("TOML", "Fit the models in this file, and print them side by side.")] = None,
    *,
    paper: Paper,
) -> None:
    """Estimate an effect, by full OLS and by the three FWL steps.

    Examples:
      fwl fit sample_data/penguins.csv --y bill_depth_mm --treat bill_length_mm \\
          --controls species
      fwl fit panel.parquet --y wage --treat union --absorb worker year \\
          --cluster worker
      fwl fit sales.csv --y 'ln(units)' --treat price --controls 'promo_*' \\
          --where 'units > 0' --by region --format csv
      fwl fit --config sample_data/models.toml --stars -o table.tex
    """
    chosen = format_for(format, output)
    paper.refuse_defects(chosen)
    if brief and (chosen in ("json", "csv") or paper != Paper()):
        raise InputError("--brief has a layout of its own. Leave out json, csv and the options of a table for a paper.")
    requests = _requests(request, config)
    with destination(output, [config or "", *(each.file for each in requests.values())]) as write:
        models = _fit(requests)
        is_long = chosen == "json" and not config
        for text in result_json(models[0][1]) if is_long else [_text(models, chosen, paper, output, brief=brief)]:
            write(text)
    is_in_full = not (brief or config or paper != Paper()) and chosen in ("table", "markdown")
    conclude_all(models, notes=not ((is_in_full and models[0][1].fits) or chosen == "json"))


def _requests(request: Request, config: str | None) -> dict[str, Request]:
    if config is None:
        if not request.file:
            raise InputError("FILE is missing. It comes before the options.")
        return {"": request}
    from fwl_cli.analyses.check.check_file import read_checks

    entries = read_checks(config, request, OPTIONS)
    if defects := [f"{each.name}: {each.defect}" for each in entries if each.defect]:
        raise InputError(" ".join(defects))
    return {each.name: each.request for each in entries}


def _fit(requests: dict[str, Request]) -> Models:
    from fwl_cli.pipeline import run_many

    models = []
    with progress_bar() as progress:
        for name, found in zip(requests, run_many(list(requests.values()), progress), strict=True):
            if isinstance(found, FwlError):
                raise type(found)(f"{name}: {found}") if name else found
            models.append((name, found))
    return models


def _text(models: Models, format: str, paper: Paper, output: str, *, brief: bool) -> str:
    is_named, first = models[0]
    if format == "json":
        return to_json(models_document(models))
    if format == "csv":
        return models_csv(models) if is_named else to_csv(first)
    if brief:
        parts = [[[Line(name, "strong")] if name else [], *in_brief(result)] for name, result in models]
        return rendered([block for part in parts for block in part], format, output)
    if is_named or paper != Paper():
        return paper_table(models, paper, format, output)
    return rendered(for_paper(first) if format == "latex" else for_reading(first), format, output)
