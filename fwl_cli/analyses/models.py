"""Fit several models, so that one's error stops no other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from fwl_cli import pipeline
from fwl_cli.analyses.faults import as_fwl_error
from fwl_cli.errors import FwlError
from fwl_cli.records.request import Progress, Request
from fwl_cli.records.result import Result


def fit_all(requests: Sequence[Request], progress: Progress | None) -> Iterator[Result | FwlError]:
    for request in requests:
        try:
            result = pipeline.run(request, progress)
            yield replace(result, fits=tuple(replace(fit, estimate=fit.estimate or fit.fwl) for fit in result.fits))
        except (Exception, pl.exceptions.PanicException) as error:
            yield as_fwl_error(error)
