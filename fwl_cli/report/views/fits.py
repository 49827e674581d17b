"""Which layout suits a result."""

from fwl_cli.records.result import Result
from fwl_cli.report.layout import Block
from fwl_cli.report.views.comparison import comparison
from fwl_cli.report.views.overview import overview
from fwl_cli.report.views.side_by_side import Style, side_by_side

_MOST_FITS_IN_FULL = 3
_MOST_COLUMNS = 6


def for_reading(result: Result) -> list[Block]:
    if len(result.fits) > _MOST_FITS_IN_FULL:
        return overview(result)
    return [block for fit in result.fits for block in comparison(result.model, fit)]


def for_paper(result: Result) -> list[Block]:
    if len(result.fits) > _MOST_COLUMNS:
        return overview(result)
    return side_by_side([(result.model, fit) for fit in result.fits], Style()) if result.fits else []
