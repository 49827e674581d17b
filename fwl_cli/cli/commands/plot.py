from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fwl_cli.analyses.settings import Option
from fwl_cli.cli.conclusion import conclude_all
from fwl_cli.cli.options import ARGUMENTS, takes_request
from fwl_cli.cli.printing import new_names
from fwl_cli.cli.progress import progress_bar
from fwl_cli.cli.streams import emit, notify, page
from fwl_cli.errors import InputError, missing_extra
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Request
from fwl_cli.records.result import Result
from fwl_cli.report.formats.terminal import WIDTH

if TYPE_CHECKING:
    from fwl_cli.records.picture import Picture

_FORMATS = ("png", "svg", "pdf")
_option = partial(Option, section="A picture for a paper")


@frozen()
class Print:
    title: Annotated[str | None, _option("TEXT", "The heading, in place of the model's description; '' for none.")] = (
        None
    )
    xlabel: Annotated[str | None, _option("TEXT", "The label of the horizontal axis.")] = None
    ylabel: Annotated[str | None, _option("TEXT", "The label of the vertical axis.")] = None
    rename: Annotated[tuple[str, ...], _option("NAME=TEXT...", "Another name for a column, term, level or item.")] = ()
    no_footnote: Annotated[bool, _option("", "Leave out the notes on the sample and the marks.")] = False


@takes_request(without=["show_controls"], optional=["y", "treat"])
def plot(
    request: Request,
    more: Annotated[
        tuple[str, ...], Option("RESULT...", "Where FILE was saved by fit --format json: others like it.", ARGUMENTS)
    ] = (),
    output: Annotated[
        str | None, Option("PATH", "A .png, .svg or .pdf file; by default the terminal.", short="-o")
    ] = None,
    bins: Annotated[int | None, Option("N", "Draw the weighted means of N bins in place of the rows.")] = None,
    estimates: Annotated[bool, Option("", "Draw only the estimates and their intervals.")] = False,
    *,
    words: Print,
) -> None:
    """Draw the raw and the residualized relation.

    A treatment of three or more levels, as in an event study, --by and saved results are drawn as estimates with their
    intervals. --steps and --optional are drawn as a specification curve.

    Examples:
      fwl plot sample_data/penguins.csv --y bill_depth_mm --treat bill_length_mm \\
          --controls species -o penguins.png
      fwl plot panel.parquet --y wage --treat tenure --absorb worker year --bins 20
      fwl plot states.csv --y crime --treat period --categorical period \\
          --reference period=-1 --absorb state year --cluster state -o event.pdf
      fwl plot wages.csv --y wage --treat union --optional age educ absorb=firm
      fwl plot saved.json --title '' --rename 'wage=Log wage' -o figure.pdf
    """
    format = None if output is None else _format_of(output)
    _require("matplotlib" if format else "plotext")
    from fwl_cli.data.write.output import check_destination

    files = [request.file, *more]
    if output:
        check_destination(output, files)
    if not request.y and not request.treat and (more or request.file == "-" or request.file.lower().endswith(".json")):
        from fwl_cli.analyses.plot.estimates import picture_of

        models = _saved(request, files, bins)
        picture = picture_of(models)
    elif more:
        raise InputError(f"{more[0]!r} is one argument too many. Put quotes round a value with spaces, or a glob.")
    else:
        from fwl_cli.analyses.plot.gather import FOR_FILE, FOR_TERMINAL, gather

        marking = replace(FOR_FILE if format else FOR_TERMINAL, bins=bins)
        with progress_bar() as progress:
            picture = gather(request, marking, estimates=estimates, progress=progress)
        models = [("", picture.result)]
    if picture.result.fits and output and format:
        _write(_worded(picture, words), output, format, files)
    elif picture.result.fits:
        _print(_worded(picture, words))
    conclude_all(models)


def _saved(request: Request, files: Sequence[str], bins: int | None) -> list[tuple[str, Result]]:
    """Where there are several, each has a name: its own, or its file's."""
    from fwl_cli.report.formats.saved import read_results

    if request != Request(request.file) or bins is not None:
        raise InputError(
            "A saved result holds its model and no rows, so --bins and the options of a model do not apply. "
            "Leave them out, or plot the data with --y and --treat."
        )
    saved = [(path, name, result) for path in files for name, result in read_results(path)]
    if len(saved) == 1:
        return [("", saved[0][2])]
    for names in ([name or Path(path).stem for path, name, _ in saved], [f"{p} {n}".strip() for p, n, _ in saved]):
        if len(set(names)) == len(names):
            return [(name, result) for name, (*_, result) in zip(names, saved, strict=True)]
    raise InputError("A saved result is named twice. Leave one out.")


def _worded(picture: "Picture", words: Print) -> "Picture":
    from fwl_cli.records.picture import Wording
    from fwl_cli.report.plot.names import Renamer, names_in

    relations, charts = picture.relations, picture.charts
    across = {*(each.term for each in relations), *(each.across if each.upright else None for each in charts)}
    up = {*(each.fit.outcome for each in relations), *(None if each.upright else each.across for each in charts)}
    for option, text, kinds in (("--xlabel", words.xlabel, across), ("--ylabel", words.ylabel, up)):
        if text and len(kinds) > 1:
            raise InputError(f"{option} would label panels that show different things. Name each with --rename.")
    if words.rename:
        known = names_in(picture)
        names = new_names(words.rename, known)
        if twice := [text for text, count in Counter(names.get(name, name) for name in known).items() if count > 1]:
            raise InputError(f"--rename would show two things as {twice[0]!r}. Give each its own name.")
        picture = Renamer(names).picture(picture)
    return replace(picture, wording=Wording(words.title, words.xlabel, words.ylabel, not words.no_footnote))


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


def _write(picture: "Picture", output: str, format: str, sources: Sequence[str]) -> None:
    from fwl_cli.data.write.output import whole_file
    from fwl_cli.report.plot.image import to_image

    image = to_image(picture, format)
    with whole_file(output, sources) as stream:
        stream.write(image.data)
    if image.missing:
        notify("warning", f"no installed font has {image.missing}, so the picture shows boxes. An .svg keeps the text.")
