"""Draw one sample, and fit it by the model's method."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import TypeVar

from fwl_cli.data.sample.candidates import Candidates
from fwl_cli.data.sample.sample import draw_sample
from fwl_cli.errors import NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.methods import Answer, method_of
from fwl_cli.records.request import Allowance, Term, whole_name
from fwl_cli.records.result import Failure, Fit

T = TypeVar("T")


@frozen()
class SampleRecords:
    fits: tuple[Fit, ...]
    failures: tuple[Failure, ...]


class ReadClock:
    """The time spent on reading and on choosing rows, which the next fit to be reported carries."""

    def __init__(self, seconds: float = 0.0) -> None:
        self.seconds = seconds

    @contextmanager
    def running(self) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            self.seconds += perf_counter() - start

    def timing(self, items: Iterator[T]) -> Iterator[T]:
        while True:
            with self.running():
                item = next(items, None)
            if item is None:
                return
            yield item

    def collect(self) -> float:
        seconds, self.seconds = self.seconds, 0.0
        return seconds


def fit_sample(
    rows: Candidates, outcomes: tuple[str, ...], memory: Allowance, clock: ReadClock, *, bare: bool = False
) -> tuple[SampleRecords, Answer]:
    """A `bare` fit has only the treatments' estimates."""
    asked, method = rows.traits.model, method_of(rows.traits.model)
    model = method.model_for(asked, outcomes)
    model = replace(model, bootstrap=None, test=()) if bare else model
    try:
        with clock.running():
            sample = draw_sample(rows, outcomes, memory, model, method.optional_columns(model))
        if model.items:
            from fwl_cli.specifications import fit_specifications

            answer = fit_specifications(asked, sample, method, rows.stream.progress)
        else:
            answer = method.fit(model, sample)
    except NotEstimableError as error:
        answer = Answer([Failure(name, rows.group, str(error)) for name in outcomes], None)
    fits = tuple(
        replace(
            fit,
            timings={**fit.timings, "read": clock.collect()},
            warnings=(*fit.warnings, *rows.traits.cautions),
            controls={whole_name(name): use for name, use in fit.controls.items()} if model.derive else fit.controls,
            transforms=rows.figures,
        )
        for fit in answer.records
        if isinstance(fit, Fit)
    )
    return SampleRecords(fits, tuple(record for record in answer.records if isinstance(record, Failure))), answer


def fit_groups(sets: Sequence[Term], memory: Allowance, task: tuple[list[Candidates], float]) -> list[SampleRecords]:
    """Each set of outcomes in each of some groups, which come with the seconds that it took to read them."""
    clock = ReadClock(task[1])
    return [fit_sample(rows, outcomes, memory, clock)[0] for rows in task[0] for outcomes in sets]
