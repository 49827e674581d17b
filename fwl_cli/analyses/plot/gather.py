"""Decide which terms are drawn as scatters and which as estimates, and gather both."""

from dataclasses import replace

from fwl_cli import pipeline
from fwl_cli.analyses.plot.charts import charts_of
from fwl_cli.analyses.plot.levels import Treatment, treatments_of
from fwl_cli.analyses.plot.relations import Marking, relations_of
from fwl_cli.errors import InputError
from fwl_cli.methods import method_of
from fwl_cli.records.picture import Picture, Relation
from fwl_cli.records.request import Progress, Request
from fwl_cli.records.result import Fit

MOST_RELATIONS = 6
MOST_CHARTS = 24
MOST_BINS = 1_000
FOR_FILE = Marking(most_points=5_000, density=True)
FOR_TERMINAL = Marking(most_points=500, density=False)


def gather(request: Request, marking: Marking, *, estimates: bool = False, progress: Progress | None = None) -> Picture:
    """With `estimates`, no term is drawn as a scatter."""
    _check_bins(request, marking.bins, estimates)
    estimates |= bool(method_of(request).without_scatter)
    relations: list[Relation] = []
    charted: list[tuple[Fit, Treatment]] = []

    def drawn(outcome: pipeline.Outcome) -> pipeline.Outcome:
        if outcome.fitted and outcome.fits:
            treatments = list(treatments_of(outcome.linear or outcome.fitted))
            single = [] if estimates or request.by else [each for each in treatments if len(each.terms) == 1]
            if len(single) * len(outcome.fitted.model.y) > MOST_RELATIONS:
                single = []
            if single:
                pairs = [(fit, each) for fit in outcome.fits for each in single]
                relations.extend(relations_of(outcome.fitted, pairs, marking, outcome.linear))
            charted.extend((fit, each) for fit in outcome.fits for each in treatments if each not in single)
        return replace(outcome, fitted=None, linear=None)

    with pipeline.open_run(request, progress, command="plot", reserve=70 * 2**20) as run:
        result = run.result(map(drawn, run.samples()))
    relations.sort(key=lambda relation: result.model.y.index(relation.fit.outcome))
    picture = Picture(result, tuple(relations), tuple(charts_of(result.model, charted)))
    _check_drawable(picture, marking.bins)
    return picture


def _check_bins(request: Request, bins: int | None, estimates: bool) -> None:
    if bins is not None and not 2 <= bins <= MOST_BINS:
        raise InputError(f"--bins is {bins}; it takes a number from 2 to {MOST_BINS:,}.")
    if bins and (reason := method_of(request).without_scatter):
        raise InputError(f"--method {request.method} is drawn as estimates, since {reason}. Leave --bins out.")
    if bins and (request.by or estimates):
        option = "--by" if request.by else "--estimates"
        raise InputError(f"{option} draws estimates and no rows, so --bins has nothing to bin. Leave one of them out.")


def _check_drawable(picture: Picture, bins: int | None) -> None:
    if bins and picture.charts and not picture.relations:
        raise InputError(
            f"A treatment of three or more levels, or more than {MOST_RELATIONS} pairs of outcome and treatment, "
            "is drawn as estimates, so --bins has nothing to bin. Leave it out."
        )
    if len(picture.charts) > MOST_CHARTS:
        raise InputError(
            f"These estimates need {len(picture.charts):,} charts; the limit is {MOST_CHARTS}. Name fewer outcomes or "
            "treatments, narrow the groups with --where, or draw from `fwl fit --format csv`."
        )
    if picture.result.model.test and len(picture.result.fits) > MOST_CHARTS:
        raise InputError(
            f"--test would add a line for each of {len(picture.result.fits):,} fits; the limit is {MOST_CHARTS}. "
            "Leave it out: `fwl fit` prints them all."
        )
