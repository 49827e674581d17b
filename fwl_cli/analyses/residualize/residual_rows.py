"""Write the input's rows with what the model adds to them, and find the fit that follows from the residuals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from pathlib import Path

import polars as pl

from fwl_cli.analyses.residualize.effects_table import FactorEffects, effect_frames, effects_of, inert
from fwl_cli.analyses.residualize.follow_up import FollowUp
from fwl_cli.analyses.residualize.model_columns import (
    Added,
    Prediction,
    derived_columns,
    model_columns,
    predicted_columns,
)
from fwl_cli.analyses.residualize.refused_values import refused_values
from fwl_cli.batch import Mask
from fwl_cli.data.execution.stream import Threads
from fwl_cli.data.sample.pool import Pool
from fwl_cli.data.write.cells import InputColumns, beside, spread
from fwl_cli.data.write.output import check_apart, check_destination, frame_format, write_frames
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.pipeline import Run, open_run
from fwl_cli.records.request import Progress, Request
from fwl_cli.records.result import Result
from fwl_cli.regression.fitted import Fitted
from fwl_cli.report.formats.escape import spreadsheet
from fwl_cli.sample_fits import SampleRecords

SUFFIX = "_resid"
WRITER_BYTES, PASS_BYTES = 100 * 2**20, 40 * 2**20  # the latter for a second pass beside that of the residuals
_IMPUTING = " To impute untreated outcomes, replace --panel and --time by --absorb, and --treat D by --where 'D = 0'."


@frozen()
class Wanted:
    out: str = "-"
    only: bool = False
    fitted: bool = False
    derived: bool = False
    effects: str | None = None


@frozen()
class Written:
    result: Result
    rows: int
    rows_used: int | None  # None where no residuals were written
    rows_fitted: Mapping[str, int]  # by column
    levels: int  # in the table of effects
    notes: Sequence[str]
    warnings: Sequence[str]  # beside those of the result's fits
    command: str | None = None  # without a treatment, only its options: which residual is the outcome is unknown
    obstacle: str | None = None  # why there is no command


@dataclass
class _Fits:
    """What is kept of each sample's fit."""

    records: list[SampleRecords] = field(default_factory=list)
    predictions: list[Prediction] = field(default_factory=list)
    effects: list[FactorEffects] = field(default_factory=list)
    linear: Fitted | None = None  # which has residuals


def write_residuals(request: Request, wanted: Wanted, progress: Progress | None) -> Written:
    _check_usage(request, wanted)
    out, format = wanted.out, frame_format(wanted.out)
    reserve = WRITER_BYTES + PASS_BYTES * (wanted.fitted or wanted.derived)
    with open_run(request, progress, command="residualize", needs_treatment=False, reserve=reserve) as run:
        model, header, pool = run.model, run.table.columns, run.pool
        derived = derived_columns(model, header) if wanted.derived else []
        if wanted.derived and not derived:
            raise InputError("--derived has nothing to write: the model uses no derived column. Leave it out.")
        fits, predicted = _fit(run, wanted), predicted_columns(model) if wanted.fitted else []
        linear, derived_names = fits.linear, [each.name for each in derived]
        residuals = [n + SUFFIX for n in (*linear.outcomes, *linear.terms, *linear.instruments)] if linear else []
        _require_room(run, len(residuals))
        names = _names(run, wanted, derived_names, [*residuals, *(each.name for each in predicted)])
        cells = InputColumns(run.table, range(0 if wanted.only else len(header)), Threads(run.memory.threads))
        following = FollowUp(request, model, run.table, format, [*cells.names, *derived_names])
        cells = cells.for_parquet(following.levels) if format == "parquet" else cells.for_csv()
        if wanted.effects:
            for_csv = frame_format(wanted.effects) == "csv"
            table = effect_frames(model, fits.effects, run.dataset.dictionaries, for_csv=for_csv)
            write_frames(table, wanted.effects, [request.file])
        sizes, counts = run.dataset.sizes, Counter[str]()
        others: Iterable[list[pl.Series]] = repeat([], len(sizes))
        if derived or predicted:
            columns = model_columns(pool, derived_names, fits.predictions)
            others = _screened(columns, [*derived, *predicted], refused_values(pool), counts)
        partialled = spread(linear.residuals(), sizes) if linear else repeat([], len(sizes))
        escape = inert if format == "csv" else lambda column: column
        added = (
            [*map(escape, own[: len(derived)]), *left, *own[len(derived) :]]
            for own, left in zip(others, partialled, strict=True)
        )
        write_frames(following.watch(beside(cells, added)), out, [request.file], names=[*cells.names, *names])
        written = Written(
            run.result(fits.records),
            run.dataset.size,
            linear.sample.rows if linear else None,
            {each.name: counts[each.name] for each in predicted[::2]},
            sum(len(each.levels) for each in fits.effects),
            list(_notes(pool, linear, wanted)) if linear else (),
            list(_warnings(pool, fits)),
        )
        if not linear:
            return written
        file = out if Path(out).is_file() and not out.startswith("/dev/") else "-"
        command, obstacle = following.command(file, linear, names[len(derived) :][: len(residuals)])
    return replace(written, command=command, obstacle=obstacle)


def _fit(run: Run, wanted: Wanted) -> _Fits:
    """Residuals share one sample, so that they can be regressed on each other. Poisson has none, and needs none."""
    fits, is_linear = _Fits(), run.model.method != "poisson"
    for sample in run.samples(shared=is_linear):
        if sample.failures or not (fitted := sample.fitted):
            raise NotEstimableError(sample.failures[0].message)
        fits.records.append(SampleRecords(sample.fits, ()))
        fits.predictions += [Prediction.of(fitted, run.pool)] if wanted.fitted else []
        fits.effects += effects_of(fitted) if wanted.effects else []
        fits.linear = fitted if is_linear else None
        del sample, fitted  # before the next one's working columns are made
    return fits


def _require_room(run: Run, columns: int) -> None:
    """A treatment of many levels makes a column of each, for every batch that waits to be written."""
    held = 8 * columns * min(max(run.dataset.sizes) * (2 * run.memory.threads + 6), 2 * run.dataset.size)
    if held > WRITER_BYTES:
        run.memory.require(run.memory.free - run.pool.stream.room + held, f"Writing {columns:,} columns of residuals")


def _notes(pool: Pool, fitted: Fitted, wanted: Wanted) -> Iterator[str]:
    if not wanted.fitted and not wanted.effects:
        return
    if len(pool.outcome_sets()) > 1:
        yield (
            "The outcomes share one sample, so a row that lacks one is fitted for none. "
            "To fit an outcome on all its own rows, as `fwl fit` does, give it alone."
        )
    if dropped := sorted(fitted.dropped_controls):
        names = ", ".join(dropped[:5]) + (f" and {len(dropped) - 5:,} more" if len(dropped) > 5 else "")
        yield f"Dropped, since the other controls and effects explain them and take up their part: {names}."
    if count := fitted.sample.dropped.singleton:
        yield (
            f"{count:,} singleton{'s were' if count > 1 else ' was'} dropped, and such a level has no effect or fitted "
            "value. --keep-singletons gives both, from that one row."
        )


def _warnings(pool: Pool, fits: _Fits) -> Iterator[str]:
    if not pool.view.model.treat:  # Then there is no fit to carry them.
        yield from (f"{caution.message} [{caution.code}]" for caution in pool.view.reader.cautions)
    if count := sum(int((~each.found.unique).sum()) for each in fits.effects):
        yield (
            f"The data do not fix {count:,} of the effects, even within a connected set: other figures give the same "
            "fitted values. They have identified = false."
        )


def _screened(
    parts: Iterable[list[pl.Series]],
    added: Sequence[Added],
    refused: Iterable[Mapping[str, Mask]],
    counts: Counter[str],
) -> Iterator[list[pl.Series]]:
    """Empty the cells that rest on a refused value, and count the others."""
    for columns, masks in zip(parts, refused, strict=True):
        for place, each in enumerate(added):
            for name in masks.keys() & each.sources:
                columns[place] = columns[place].zip_with(pl.Series(~masks[name]), columns[place].clear(1))
            counts[each.name] += columns[place].count()
        yield columns


def _check_usage(request: Request, wanted: Wanted) -> None:
    if request.by:
        raise InputError(
            "--by cannot be residualized, since the terms and the parameters removed differ by group. Take one group "
            "with --where, or give each its own coefficients: --absorb GROUP --controls GROUP:COL."
        )
    if request.method == "poisson" and not wanted.fitted:
        raise InputError(
            "`fwl residualize` takes --method poisson only with --fitted, for its means: a regression on residuals "
            "holds only for a linear fit. Add --fitted, or leave --method out."
        )
    if request.method not in ("ols", "poisson") and (wanted.fitted or wanted.effects is not None):
        raise InputError(
            f"{'--fitted' if wanted.fitted else '--effects'} takes --method ols or poisson, which fit one equation to "
            f"the outcome. Leave --method out.{_IMPUTING * (request.method == 'did')}"
        )
    if wanted.effects is not None and not request.absorb:
        raise InputError("--effects writes the levels of --absorb, and there is none. Name the factor in --absorb.")
    for path in chain([wanted.out], [] if wanted.effects is None else [wanted.effects]):
        frame_format(path)
        check_destination(path, [request.file])
    if wanted.effects is not None:
        check_apart(wanted.effects, wanted.out, "the rows go there. Give --effects and -o a file each")


def _names(run: Run, wanted: Wanted, derived: Sequence[str], results: Sequence[str]) -> list[str]:
    names = [*derived, *results]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two new columns would be named '{repeated[0]}'. Rename one with --derive.")
    if wanted.only:
        # Otherwise the header is a row of input cells, which are left as they are.
        return list(map(spreadsheet, names)) if frame_format(wanted.out) == "csv" else names
    existing = {*run.table.columns, *run.model.derive}
    if taken := [name for name in results if name in existing]:
        raise InputError(f"There already is a column '{taken[0]}'. Rename it, or leave the input out with --only.")
    return names
