"""The one way from a request to fits."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from time import perf_counter
from typing import TypeVar

from fwl_cli.batch import Batch
from fwl_cli.data.dataset.survey import Survey, take_survey
from fwl_cli.data.execution.memory import cap_of, part_cells, plan_memory
from fwl_cli.data.execution.stream import Threads, Workers
from fwl_cli.data.files.protocol import Table
from fwl_cli.data.files.table import open_table
from fwl_cli.data.sample.groups import find_groups
from fwl_cli.data.sample.sample import Pool, draw_sample, outcome_sets
from fwl_cli.data.spec.options import check_options
from fwl_cli.data.spec.roles import assign_roles, mentioned
from fwl_cli.errors import NotEstimableError
from fwl_cli.records.request import Allowance, Model, Progress, Request
from fwl_cli.records.result import Failure, Fit, Result
from fwl_cli.regression.engine import Fitted, fit_sample
from fwl_cli.regression.footprint import largest_footprint
from fwl_cli.regression.summary import summarise

T = TypeVar("T")


@dataclass(frozen=True)
class Records:
    fits: tuple[Fit, ...]
    failures: tuple[Failure, ...]


@dataclass(frozen=True)
class Outcome(Records):
    """What became of the outcomes that share one sample."""

    fitted: Fitted | None  # None where the sample as a whole could not be fitted
    pool: Pool  # the rows that the sample was drawn from

    def records(self) -> Records:
        return Records(self.fits, self.failures)


def run(request: Request, progress: Progress | None = None) -> Result:
    with open_run(request, progress) as opened:
        return opened.result(opened.records())


@contextmanager
def open_run(
    request: Request, progress: Progress | None = None, *, needs_treatment: bool = True, reserve: int = 0
) -> Iterator["Run"]:
    """Read the file once. While this is open, a fitted model can pass over its rows again.

    `reserve` is the memory, in bytes, that the caller needs for its own work.
    """
    start = perf_counter()
    check_options(request, needs_treatment=needs_treatment)
    cap = cap_of(request.memory)
    with ExitStack() as stack:
        table = stack.enter_context(open_table(request.file, request.reading, mentioned(request), part_cells(cap)))
        roles = assign_roles(request, table.columns, table.name)
        memory = plan_memory(cap, table, reserve)
        workers: Workers = Threads(memory.threads)
        if request.scheduler:
            from fwl_cli.data.execution.scheduler import connect

            workers = stack.enter_context(connect(request.scheduler))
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
        for pool in self._each_pool(lambda pool: pool, 1):
            for outcomes in sets:
                yield self._fit(self.survey, pool, outcomes)

    def records(self) -> Iterator[Records]:
        """As `samples`, where only the records are wanted, so that other processes can fit some of the groups."""
        sets = outcome_sets(self.survey)

        def fit_all(pool: Pool) -> list[Records]:
            return [self._fit(self.survey, pool, outcomes).records() for outcomes in sets]

        return chain.from_iterable(self._each_pool(fit_all, self.memory.threads))

    def refit(self, pool: Pool, outcome: str, thin: Callable[[Batch], Batch]) -> Outcome:
        """Fit again on what `thin` leaves of each batch. It may drop rows, or lower their weights as far as zero."""
        # The survey then no longer tells which rows count, so they are counted afresh.
        survey = replace(self.survey, findings=replace(self.survey.findings, zero_weights=True))
        return self._fit(survey, replace(pool, stream=pool.stream.then(thin)), (outcome,))

    def result(self, samples: Iterable[Records]) -> Result:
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
        return Result(self.model, tuple(fits), tuple(failures), tuple(self.table.notes))

    def _each_pool(self, function: Callable[[Pool], T], processes: int) -> Iterator[T]:
        if not self.model.by:
            return iter([function(Pool(self._stream, self.survey.findings.filtered.total()))])
        return find_groups(self.survey, self._stream).map(function, self._room, processes)

    def _fit(self, survey: Survey, pool: Pool, outcomes: tuple[str, ...]) -> Outcome:
        try:
            start = perf_counter()
            sample = draw_sample(survey, pool, outcomes, self.memory)
            read_seconds = self._read_seconds + perf_counter() - start
            fitted = fit_sample(self.model, sample)
        except NotEstimableError as error:
            return Outcome((), tuple(Failure(name, pool.group, str(error)) for name in outcomes), None, pool)
        records = list(summarise(fitted, read_seconds))
        cautions = survey.loader.reader.cautions
        fits = tuple(replace(r, warnings=(*r.warnings, *cautions)) for r in records if isinstance(r, Fit))
        return Outcome(fits, tuple(record for record in records if isinstance(record, Failure)), fitted, pool)
