"""Decide which terms are drawn as scatters and which as estimates, and gather both."""

from dataclasses import replace

from fwl_cli import pipeline
from fwl_cli.analyses.plot.charts import charts_of
from fwl_cli.analyses.plot.estimates import drawable, picture_of
from fwl_cli.analyses.plot.levels import Treatment, recorded_treatments, treatments_of
from fwl_cli.analyses.plot.relations import Marking, relations_of
from fwl_cli.errors import InputError
from fwl_cli.methods import method_of
from fwl_cli.records.picture import Picture, Relation
from fwl_cli.records.request import Progress, Request
from fwl_cli.records.result import Fit

MOST_RELATIONS = 6
MOST_BINS = 1_000
_LIBRARY = 70 * 2**20  # bytes that Matplotlib takes
FOR_FILE = Marking(most_points=5_000, density=True)
FOR_TERMINAL = Marking(most_points=500, density=False)


def gather(request: Request, marking: Marking, *, estimates: bool = False, progress: Progress | None = None) -> Picture:
    """With `estimates`, no term is drawn as a scatter."""
    _check_bins(request, marking.bins, estimates)
    if request.steps or request.optional:
        with pipeline.open_run(request, progress, command="plot", reserve=_LIBRARY) as run:
            return picture_of([("", run.result(run.samples()))])
    has_scatter = not method_of(request).without_scatter
    relations: list[Relation] = []
    charted: list[tuple[Fit, Treatment]] = []

    def drawn(sample: pipeline.FittedSample) -> pipeline.FittedSample:
        if not (has_scatter and sample.fitted):
            charted.extend((fit, each) for fit in sample.fits for each in recorded_treatments(fit))
        elif sample.fits:
            treatments = list(treatments_of(sample.linear or sample.fitted))
            single = [] if estimates or request.by else [each for each in treatments if len(each.terms) == 1]
            if len(single) * len(sample.fitted.model.y) > MOST_RELATIONS:
                single = []
            if single:
                pairs = [(fit, each) for fit in sample.fits for each in single]
                relations.extend(relations_of(sample.fitted, pairs, marking, sample.linear))
            charted.extend((fit, each) for fit in sample.fits for each in treatments if each not in single)
        return replace(sample, fitted=None, linear=None)

    with pipeline.open_run(request, progress, command="plot", reserve=_LIBRARY) as run:
        result = run.result(map(drawn, run.samples()))
    relations.sort(key=lambda relation: result.model.y.index(relation.fit.outcome))
    picture = Picture(result, tuple(relations), tuple(charts_of(result.model, charted)))
    if marking.bins and picture.charts and not picture.relations:
        raise InputError(
            f"A treatment of three or more levels, or more than {MOST_RELATIONS} pairs of outcome and treatment, "
            "is drawn as estimates, so --bins has nothing to bin. Leave it out."
        )
    return drawable(picture)


def _check_bins(request: Request, bins: int | None, estimates: bool) -> None:
    if bins is not None and not 2 <= bins <= MOST_BINS:
        raise InputError(f"--bins is {bins}; it takes a number from 2 to {MOST_BINS:,}.")
    if bins and (reason := method_of(request).without_scatter):
        raise InputError(f"--method {request.method} is drawn as estimates, since {reason}. Leave --bins out.")
    given = {"--by": request.by, "--estimates": estimates, "--steps": request.steps, "--optional": request.optional}
    if bins and (option := next(filter(given.get, given), None)):
        raise InputError(f"{option} draws estimates and no rows, so --bins has nothing to bin. Leave one of them out.")
