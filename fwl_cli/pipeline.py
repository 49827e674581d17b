"""The one way from a request to fits."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, groupby, islice

from fwl_cli.batch import Batch, factor_of
from fwl_cli.data.dataset.views import read_views
from fwl_cli.data.execution.memory import LIBRARIES, cap_of, part_cells, plan_memory
from fwl_cli.data.execution.packed import Packed
from fwl_cli.data.execution.stream import Stream, Threads, Workers, reported
from fwl_cli.data.files.opening import open_table
from fwl_cli.data.files.rows.totals import named_totals
from fwl_cli.data.files.table import Table
from fwl_cli.data.sample.groups import Groups
from fwl_cli.data.sample.pool import Pool
from fwl_cli.data.spec.derived import uses
from fwl_cli.data.spec.options import check_options
from fwl_cli.data.spec.roles import EVERY_OTHER, Roles, assign_roles, mentioned
from fwl_cli.errors import FwlError, NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.methods import Command, method_of
from fwl_cli.multiple_tests import with_adjusted
from fwl_cli.records.request import Allowance, Model, Progress, Request, Term
from fwl_cli.records.result import Caution, Failure, Fit, Result
from fwl_cli.records.specifications import count_of
from fwl_cli.regression.fitted import Fitted, largest_footprint
from fwl_cli.sample_fits import ReadClock, SampleRecords, fit_groups, fit_sample

BYTES_PER_FIT = 12_000  # of the record of a fit of one term, and of its text while that is written
BYTES_PER_PACKED_FIT = 6_000
FITS_PER_PROCESS = 500  # that repay its start
GROUPS_PER_TASK = 20
SMALL_GROUP = 2**13  # rows


@frozen()
class FittedSample(SampleRecords):
    """What became of the outcomes that share one sample."""

    fitted: Fitted | None  # None where the sample as a whole could not be fitted
    pool: Pool  # the rows that the sample was drawn from
    linear: Fitted | None = None  # as in a method's Answer


def run(request: Request, progress: Progress | None = None) -> Result:
    with open_run(request, progress) as opened:
        return opened.answer()


def run_many(requests: Sequence[Request], progress: Progress | None = None) -> list[Result | FwlError]:
    """Each request's result or fault, in order. Those that read one file in the same way share the read."""
    answers: dict[int, Result | FwlError] = {}
    by_input: dict[object, dict[int, Request]] = {}
    for i, request in enumerate(requests):
        try:
            request = method_of(request).prepare(request, "fit")
            check_options(request, needs_treatment=True)
            totals = named_totals(mentioned(request))  # A filter that names a row of totals keeps it in the table.
            key = (request.file, request.reading, totals, request.memory, request.scheduler)
            by_input.setdefault(key, {})[i] = request
        except FwlError as error:
            answers[i] = error
    for sharing in by_input.values():
        try:
            with _open_input(list(sharing.values()), progress) as opened:
                answers |= opened.answers(sharing)
        except FwlError as error:
            answers |= dict.fromkeys(sharing, error)
    return [answers[i] for i in range(len(requests))]


@contextmanager
def open_run(
    request: Request,
    progress: Progress | None = None,
    *,
    command: Command = "fit",
    needs_treatment: bool = True,
    reserve: int = 0,
) -> Iterator["Run"]:
    """Read the file once. While this is open, a fitted model can pass over its rows again.

    `reserve` is the memory, in bytes, that the caller needs for its own work.
    """
    request = method_of(request).prepare(request, command)
    check_options(request, needs_treatment=needs_treatment)
    with _open_input([request], progress, reserve) as opened:
        (only,) = opened.read([opened.roles(request)])
        yield only


@contextmanager
def _open_input(requests: Sequence[Request], progress: Progress | None, reserve: int = 0) -> Iterator["_Input"]:
    request, clock = requests[0], ReadClock()
    with ExitStack() as stack:
        with clock.running():
            cap, names = cap_of(request.memory), set().union(*map(mentioned, requests))
            table = stack.enter_context(open_table(request.file, request.reading, names, part_cells(cap)))
            memory = plan_memory(cap, table, reserve)
            workers: Workers = Threads(memory.threads)
            if request.scheduler:
                from fwl_cli.data.execution.scheduler import connect

                workers = stack.enter_context(connect(request.scheduler))
        yield _Input(table, Stream(table.parts, workers, progress), memory, clock)


@frozen()
class _Input:
    table: Table
    parts: Stream
    memory: Allowance
    clock: ReadClock

    def roles(self, request: Request) -> Roles:
        table = self.table
        roles = assign_roles(request, table.columns, table.name, table.index)
        if table.index and EVERY_OTHER in request.controls and table.index not in roles.model.columns:
            said = f"--controls ... skips the column {table.index}, as pandas' row numbers. Name it to include it."
            table.notes[:] = dict.fromkeys([*table.notes, Caution("index_left_out", said)])
        return roles

    def read(self, models: Sequence[Roles]) -> list["Run"]:
        with self.clock.running():
            dataset, views = read_views(self.table, models, self.parts, self.memory)
            reserve = 0
            for view in views:
                values = {name: len(dataset.dictionaries[key]) for name, key in view.factors.items()}
                outcomes = max(Pool.of(dataset, view, 0).outcome_sets(), key=len)
                model, categories = replace(view.model, y=outcomes), view.reader.categories
                linear = largest_footprint(model, categories, values, dataset.size, self.memory.threads)
                reserve = max(reserve, linear + method_of(model).footprint(model, dataset.size))
            room = 0 if self.parts.workers.remote else max(self.memory.free - reserve - dataset.table_bytes, 0)
            # Held rows leave room for the copies that --by makes.
            if dataset.held_bytes > (room // 3 if any(view.model.by for view in views) else room):
                dataset = replace(dataset, batches=None)
            pools = [Pool.of(dataset, view, room - dataset.held_bytes) for view in views]
            return [Run(self.table, pool, self.memory, self.clock) for pool in pools]

    def answers(self, requests: dict[int, Request]) -> Iterator[tuple[int, Result | FwlError]]:
        """Models share a read unless they need a column in different types, such as a number and a category."""
        reads: list[tuple[dict[str, object], dict[int, Roles]]] = []
        for i, request in requests.items():
            try:
                roles = self.roles(request)
            except FwlError as error:
                yield i, error
                continue
            own = uses(roles)
            shared = next((r for r in reads if all(r[0].get(name, use) == use for name, use in own.items())), None)
            if shared is None:
                reads.append(shared := ({}, {}))
            shared[0].update(own)
            shared[1][i] = roles
        for _, models in reads:
            yield from self._answers(list(models.items()))

    def _answers(self, models: list[tuple[int, Roles]]) -> Iterator[tuple[int, Result | FwlError]]:
        try:
            runs: list[Run] | FwlError = self.read([roles for _, roles in models])
        except FwlError as error:
            runs = error.with_traceback(None)  # The traceback would keep the rows.
        if isinstance(runs, list):
            for (i, _), one in zip(models, runs, strict=True):
                try:
                    yield i, one.answer()
                except FwlError as error:
                    yield i, error.with_traceback(None)
        elif len(models) == 1:
            yield models[0][0], runs
        else:
            # A fault in one model's columns must not fail the others.
            yield from self._answers(models[: len(models) // 2])
            yield from self._answers(models[len(models) // 2 :])


class Run:
    """One model on rows that have been read."""

    def __init__(self, table: Table, pool: Pool, memory: Allowance, clock: ReadClock) -> None:
        self.table, self.dataset, self.memory = table, pool.dataset, memory
        self.model: Model = pool.view.model
        shares = method_of(self.model).shares_samples(self.model)
        self._outcome_sets = pool.outcome_sets() if shares else [(name,) for name in self.model.y]
        self.pool, self._clock, self._notes = pool, clock, tuple(table.notes)
        levels = {name: dictionary.series for name, dictionary in pool.dataset.dictionaries.items()}
        pool.view.reader.inspect_levels(levels, pool.levels_that_pass)

    def samples(self, *, shared: bool = False) -> Iterator[FittedSample]:
        """Fit each group and outcome in turn. With `shared`, all outcomes use the rows on which all are present."""
        sets = [self.model.y] if shared else self._outcome_sets
        return self._fit_each(sets, self._pools(self._bulk * BYTES_PER_FIT), self._clock)

    def answer(self) -> Result:
        """The result, where only the records are wanted. Many small groups are then fitted by several processes."""
        spare = self.pool.stream.room - self._bulk * BYTES_PER_FIT
        if self._groups and spare < 0 and self._count > FITS_PER_PROCESS:
            pools = self._pools(self._bulk * BYTES_PER_PACKED_FIT)
            return self.result(self._fit_each(self._outcome_sets, pools, self._clock), Packed)
        processes = min(self.memory.threads, self._count // FITS_PER_PROCESS, spare // (4 * LIBRARIES))
        if processes < 2 or not self._groups or self._groups.sizes.max() > SMALL_GROUP:
            return self.result(self.samples())
        from fwl_cli.data.execution.processes import in_processes

        groups = self._clock.timing(self.pool.portable(self._pools(self._bulk * BYTES_PER_FIT)))
        tasks = ((run, self._clock.collect()) for run in iter(lambda: list(islice(groups, GROUPS_PER_TASK)), []))
        fit = partial(fit_groups, self._outcome_sets, self.memory)
        return self.result(chain.from_iterable(in_processes(fit, tasks, processes)))

    def refit(self, pool: Pool, outcome: str, thin: Callable[[Batch], Batch]) -> FittedSample:
        """Fit again on what `thin` leaves of each batch. It may drop rows, or lower their weights as far as zero."""
        return self._fit(pool.thinned(thin), (outcome,), ReadClock(), bare=True)

    def result(
        self, samples: Iterable[SampleRecords], keep: Callable[[Iterable[Fit]], Sequence[Fit]] = tuple
    ) -> Result:
        """The records, group by group in the order of --y. Where a single fit was asked for, its failure is raised."""
        failures: list[Failure] = []

        def fits_of(records: SampleRecords) -> tuple[Fit, ...]:
            failures.extend(records.failures)
            return records.fits

        places = {name: place for place, name in enumerate(self.model.y)}
        groups = groupby(chain.from_iterable(map(fits_of, samples)), lambda fit: fit.group)
        ordered = (fit for _, group in groups for fit in sorted(group, key=lambda fit: places[fit.outcome]))
        fits = keep(with_adjusted(keep(ordered), self.model.adjust) if self.model.adjust else ordered)
        if failures and not fits and len(self.model.y) == 1 and not self.model.by:
            raise NotEstimableError(failures[0].message)
        return Result(self.model, fits, tuple(failures), self._notes)

    @cached_property
    def _groups(self) -> Groups | None:
        with self._clock.running():
            return Groups(self.pool) if self.model.by else None

    @property
    def _count(self) -> int:
        """Of the fits."""
        return len(self.model.y) * count_of(self.model) * (len(self._groups) if self._groups else 1)

    @property
    def _bulk(self) -> int:
        """The size of the records, in fits of one term."""
        model, categories = self.model, self.pool.view.reader.categories
        shown = model.treat + model.controls * model.show_controls
        terms = sum(math.prod(len(self.dataset.dictionaries[n]) for n in factor_of(t, categories)) for t in shown)
        # A group has no more levels than rows.
        return (self._count + min(self._count * terms, len(model.y) * count_of(model) * self.dataset.size)) // 2

    def _pools(self, records: int) -> Iterator[Pool]:
        """`records` is the memory that the fits' records will take."""
        # Most of it is for their text, which comes when the batches are gone.
        after = replace(self.memory, free=self.memory.cap - LIBRARIES)
        if self._groups or self.model.optional:
            after.require(records, f"Reporting {self._count:,} fits")
        if not self._groups:
            return iter([self.pool])
        stream = self.pool.stream
        pools = self._groups.pools(max(stream.room - records, stream.room // 2))
        return reported(pools, "groups", len(self._groups), stream.progress)

    def _fit_each(self, sets: Sequence[Term], pools: Iterator[Pool], clock: ReadClock) -> Iterator[FittedSample]:
        for pool, outcomes in clock.timing(pair for each in pools for pair in each.each_for(sets)):
            yield self._fit(pool, outcomes, clock)

    def _fit(self, pool: Pool, outcomes: tuple[str, ...], clock: ReadClock, *, bare: bool = False) -> FittedSample:
        records, answer = fit_sample(pool, outcomes, self.memory, clock, bare=bare)
        return FittedSample(records.fits, records.failures, answer.fitted, pool, answer.linear)
