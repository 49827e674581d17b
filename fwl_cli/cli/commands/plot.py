from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fwl_cli.analyses.settings import Option
from fwl_cli.cli.options import takes_request
from fwl_cli.cli.outcome import conclude
from fwl_cli.cli.progress import progress_bar
from fwl_cli.cli.streams import emit, notify, page
from fwl_cli.errors import InputError, missing_extra
from fwl_cli.records.request import Request
from fwl_cli.report.formats.terminal import WIDTH

if TYPE_CHECKING:
    from fwl_cli.records.picture import Picture

_FORMATS = ("png", "svg", "pdf")


@takes_request(without=["show_controls"])
def plot(
    request: Request,
    output: Annotated[
        str | None, Option("PATH", "A .png, .svg or .pdf file; by default the terminal.", short="-o")
    ] = None,
    bins: Annotated[int | None, Option("N", "Draw the weighted means of N bins in place of the rows.")] = None,
    estimates: Annotated[bool, Option("", "Draw only the estimates and their intervals.")] = False,
) -> None:
    """Draw the raw and the residualized relation.

    A treatment of three or more levels, as in an event study, and --by are drawn as estimates with their intervals.

    Examples:
      fwl plot sample_data/penguins.csv --y bill_depth_mm --treat bill_length_mm \\
          --controls species -o penguins.png
      fwl plot panel.parquet --y wage --treat tenure --absorb worker year --bins 20
      fwl plot states.csv --y crime --treat period --categorical period \\
          --reference period=-1 --absorb state year --cluster state -o event.pdf
    """
    format = None if output is None else _format_of(output)
    _require("matplotlib" if format else "plotext")
    from fwl_cli.analyses.plot.gather import FOR_FILE, FOR_TERMINAL, gather
    from fwl_cli.data.write.output import check_destination

    if output:
        check_destination(output, [request.file])
    marking = replace(FOR_FILE if format else FOR_TERMINAL, bins=bins)
    with progress_bar() as progress:
        picture = gather(request, marking, estimates=estimates, progress=progress)
    if picture.result.fits and output and format:
        _write(picture, output, format, request.file)
    elif picture.result.fits:
        _print(picture)
    conclude(picture.result)


def _format_of(output: str) -> str:
    format = Path(output).suffix.lower().removeprefix(".")
    if format not in _FORMATS:
        raise InputError(f"-o {output}: the name must end in .png, .svg or .pdf. Without -o, the plot is text.")
    return format


def _require(library: str) -> None:
    """Before the fit, which may be long."""
    if not find_spec(library):
        raise missing_extra(f"Drawing with {library}", "plot")


def _print(picture: "Picture") -> None:
    from fwl_cli.report.plot.text import to_text

    width, colour = page()
    emit(to_text(picture, min(width, WIDTH), colour))


def _write(picture: "Picture", output: str, format: str, source: str) -> None:
    from fwl_cli.data.write.output import whole_file
    from fwl_cli.report.plot.image import to_image

    image = to_image(picture, format)
    with whole_file(output, [source]) as stream:
        stream.write(image.data)
    if image.missing:
        notify("warning", f"no installed font has {image.missing}, so the picture shows boxes. An .svg keeps the text.")
