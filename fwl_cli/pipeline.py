"""The one way from a request to fits."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from time import perf_counter

from threadpoolctl import threadpool_limits

from fwl_cli.batch import Batch
from fwl_cli.data.groups import find_groups
from fwl_cli.data.memory import plan_memory
from fwl_cli.data.options import check_options
from fwl_cli.data.protocol import Table
from fwl_cli.data.roles import assign_roles, mentioned
from fwl_cli.data.sample import Pool, draw_sample, outcome_sets
from fwl_cli.data.stream import Threads, Workers
from fwl_cli.data.survey import Survey, take_survey
from fwl_cli.data.table import open_table
from fwl_cli.errors import NotEstimableError
from fwl_cli.model import Allowance, Caution, Failure, Fit, Model, Progress, Request, Result
from fwl_cli.regression.engine import Fitted, fit_sample
from fwl_cli.regression.footprint import largest_footprint
from fwl_cli.regression.summary import summarise


@dataclass(frozen=True)
class Outcome:
    """What became of the outcomes that share one sample."""

    fitted: Fitted | None  # None where the sample as a whole could not be fitted
    fits: tuple[Fit, ...]
    failures: tuple[Failure, ...]
    pool: Pool  # the rows that the sample was drawn from


def run(request: Request, progress: Progress | None = None) -> Result:
    with open_run(request, progress) as opened:
        return opened.result(opened.samples())


@contextmanager
def open_run(request: Request, progress: Progress | None = None, *, needs_treatment: bool = True) -> Iterator["Run"]:
    """Read the file once. While this is open, a fitted model can pass over its rows again."""
    start = perf_counter()
    check_options(request, needs_treatment=needs_treatment)
    memory = plan_memory(request.memory)
    with ExitStack() as stack:
        # Batches run side by side, so threads inside BLAS would only contend with them.
        stack.enter_context(threadpool_limits(1, "blas"))
        workers: Workers = Threads(memory.threads)
        if request.scheduler:
            from fwl_cli.data.scheduler import connect

            workers = stack.enter_context(connect(request.scheduler))
        table = stack.enter_context(open_table(request.file, request.reading, mentioned(request)))
        roles = assign_roles(request, table.columns, table.name)
        survey = take_survey(table, roles, workers, memory, progress, hold=not request.scheduler)
        yield Run(survey, memory, start, remote=bool(request.scheduler))


class Run:
    def __init__(self, survey: Survey, memory: Allowance, start: float, *, remote: bool) -> None:
        self.survey, self.memory = survey, memory
        self.table: Table = survey.table
        self.model: Model = survey.loader.model
        values = {name: len(dictionary) for name, dictionary in survey.dictionaries.items()}
        reserve = largest_footprint(self.model, survey.loader.categories, values, survey.findings.rows, memory.threads)
        self._room = 0 if remote else max(memory.free - reserve, 0)
        # Held rows leave room for the copies that --by makes.
        self._stream = survey.stream(self._room * 2 // 3 if self.model.by else self._room)
        self._room -= survey.findings.rows * survey.row_bytes if self._stream.resident else 0
        self._read_seconds = perf_counter() - start

    def samples(self, *, shared: bool = False) -> Iterator[Outcome]:
        """Fit each group and outcome in turn. With `shared`, all outcomes use the rows on which all are present."""
        sets = [self.model.y] if shared else outcome_sets(self.survey)
        pools, cautions = self._pools()
        for pool in pools:
            for outcomes in sets:
                yield self._fit(self.survey, pool, outcomes, cautions)

    def refit(self, pool: Pool, outcome: str, thin: Callable[[Batch], Batch]) -> Outcome:
        """Fit again on what `thin` leaves of each batch. It may drop rows, or lower their weights as far as zero."""
        # The survey then no longer tells which rows count, so they are counted afresh.
        survey = replace(self.survey, findings=replace(self.survey.findings, zero_weights=True))
        return self._fit(survey, replace(pool, stream=pool.stream.then(thin)), (outcome,), ())

    def result(self, samples: Iterator[Outcome] | list[Outcome]) -> Result:
        """The records, group by group in the order of --y. Where a single fit was asked for, its failure is raised."""
        fits: list[Fit] = []
        failures: list[Failure] = []
        for outcome in samples:
            fits += outcome.fits
            failures += outcome.failures
            del outcome  # so that its level tables are freed before the next fit
        if failures and len(self.model.y) == 1 and not self.model.by:
            raise NotEstimableError(failures[0].message)
        groups = {id(fit.group): i for i, fit in enumerate(fits)}
        fits.sort(key=lambda fit: (groups[id(fit.group)], self.model.y.index(fit.outcome)))
        return Result(self.model, tuple(fits), tuple(failures))

    def _pools(self) -> tuple[Iterator[Pool], tuple[Caution, ...]]:
        if not self.model.by:
            return iter([Pool(self._stream, self.survey.findings.filtered.total())]), ()
        groups = find_groups(self.survey, self._stream)
        message = f"{groups.ungrouped:,} rows are in no group, because a column of --by is missing in them."
        return groups.pools(self._room), (Caution("missing_group", message),) if groups.ungrouped else ()

    def _fit(self, survey: Survey, pool: Pool, outcomes: tuple[str, ...], cautions: tuple[Caution, ...]) -> Outcome:
        try:
            start = perf_counter()
            sample = draw_sample(survey, pool, outcomes, self.memory)
            read_seconds = self._read_seconds + perf_counter() - start
            fitted = fit_sample(self.model, sample)
        except NotEstimableError as error:
            return Outcome(None, (), tuple(Failure(name, pool.group, str(error)) for name in outcomes), pool)
        records = list(summarise(fitted, read_seconds))
        fits = [record for record in records if isinstance(record, Fit)]
        if cautions:
            fits = [replace(fit, warnings=fit.warnings + cautions) for fit in fits]
        return Outcome(fitted, tuple(fits), tuple(record for record in records if isinstance(record, Failure)), pool)
