"""Fit every specification of --steps or --optional to one sample."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fwl_cli.batch import Sample
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.methods import Answer, Method
from fwl_cli.records.request import Model, Progress
from fwl_cli.records.result import Failure, Fit
from fwl_cli.records.specifications import Specification, specifications_of, specified

MOST_ROWS_FITTED = 5 * 10**9  # over all the specifications that take their own passes
LEAST_ROWS = 25_000  # a fit of fewer rows takes about as long

Records = Sequence[Fit | Failure]


def fit_specifications(model: Model, sample: Sample, method: Method, progress: Progress | None) -> Answer:
    """`sample` is that of the fullest model, which `model` is."""
    wanted = specifications_of(model)
    sample = method.common_sample(method.model_for(model, sample.outcomes), sample)
    _refuse_long(len(wanted), sample)
    records: list[Fit | Failure] = []
    for done, added in enumerate(wanted):
        if progress:
            progress("specifications", done, len(wanted))
        records += _alone(model, sample, method, added)
    return Answer(records, None)


def _refuse_long(fits: int, sample: Sample) -> None:
    if fits * max(sample.rows, LEAST_ROWS) > MOST_ROWS_FITTED:
        most = MOST_ROWS_FITTED // max(sample.rows, LEAST_ROWS)
        raise InputError(
            f"--optional needs {fits:,} separate fits of {sample.rows:,} rows, and the limit at that size is {most:,}. "
            "Join some items with commas, as in a,b, or move some to --controls."
        )


def _alone(model: Model, sample: Sample, method: Method, added: Specification) -> Iterator[Fit | Failure]:
    try:
        records = method.fit(method.model_for(specified(model, added), sample.outcomes), sample).records
    except NotEstimableError as error:
        records = [Failure(name, sample.group, str(error)) for name in sample.outcomes]
    return (replace(record, specification=added) for record in records)
