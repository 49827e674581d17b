"""From the rows that pass the filter to the sample of one fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fwl_cli.batch import Sample, factor_of, factors_of
from fwl_cli.data.dataset.coding import is_text
from fwl_cli.data.dataset.survey import Survey
from fwl_cli.data.execution.stream import Stream
from fwl_cli.data.sample.census import Census, Sieve, Tally, recoded, take_census
from fwl_cli.data.sample.singletons import singleton_rule
from fwl_cli.errors import NotEstimableError
from fwl_cli.records.request import Allowance, Term, Value, term_name
from fwl_cli.records.result import DroppedRows

NEARLY_EVERY_ROW = 0.9


@dataclass(frozen=True)
class Pool:
    """The rows that pass the filter: all of them, or one group's."""

    stream: Stream
    filtered: int
    group: Mapping[str, Value] | None = None
    ungrouped: int = 0  # rows in no group


def outcome_sets(survey: Survey) -> list[tuple[str, ...]]:
    """Outcomes that are missing in the same rows share a sample, and so most of their work."""
    sets: dict[int, tuple[str, ...]] = {}
    for name, pattern in survey.findings.patterns.items():
        sets[pattern] = (*sets.get(pattern, ()), name)
    return list(sets.values())


def sieve_for(survey: Survey, factors: tuple[Term, ...], columns: tuple[str, ...], *, weighed: bool) -> Sieve:
    return Sieve(
        survey.loader.model,
        tuple(name for name in columns if name in survey.findings.gaps),
        weighed and survey.findings.zero_weights,
        {factor: tuple(len(survey.dictionaries[name]) for name in factor) for factor in factors},
    )


def draw_sample(survey: Survey, pool: Pool, outcomes: tuple[str, ...], memory: Allowance) -> Sample:
    model, categories = survey.loader.model, survey.loader.categories
    columns = tuple(name for name in model.columns if name in outcomes or name not in model.y)
    sieve = sieve_for(survey, factors_of(model, categories), columns, weighed=True)
    drops_singletons = bool(model.absorb) and not model.keep_singletons
    if pool.group or drops_singletons or sieve.gaps or sieve.zero_weights or any(len(f) > 1 for f in sieve.shapes):
        complete = take_census(pool.stream, sieve)
    else:
        complete = _whole(survey, sieve)
    census = complete
    if drops_singletons and (rule := singleton_rule(pool.stream, sieve, complete)):
        sieve = replace(sieve, also=rule)
        census = take_census(pool.stream, sieve)
    sample = Sample(
        source=recoded(pool.stream, sieve, census),
        outcomes=outcomes,
        rows=census.rows,
        n=census.n,
        factors=census.levels(survey.dictionaries),
        categories=categories,
        coarse=frozenset(survey.findings.coarse),
        weights=survey.findings.weights,
        memory=memory,
        group=pool.group,
        ungrouped=pool.ungrouped,
        dropped=DroppedRows(pool.filtered, complete.missing, complete.zero_weight, complete.n - census.n),
        missing_by_column=dict(complete.missing_by_column),
        emptied=complete.emptied(),
    )
    if not sample.rows:
        raise no_rows(sample.dropped, sample.missing_by_column)
    _refuse_identifiers(sample, survey)
    return sample


def _whole(survey: Survey, sieve: Sieve) -> Census:
    """Where no row can drop out, the survey already is the census, which spares a pass."""
    every = {factor: np.arange(shape[0]) for factor, shape in sieve.shapes.items()}
    tallies = {factor: Tally(keys, keys[:0]) for factor, keys in every.items()}
    return Census(survey.findings.rows, survey.findings.frequency, tallies=tallies)


def no_rows(dropped: DroppedRows, missing_by_column: Mapping[str, int]) -> NotEstimableError:
    worst = sorted(missing_by_column.items(), key=lambda item: -item[1])[:5]
    causes = [
        (dropped.filtered, "fail --where"),
        (dropped.missing, f"have a missing value ({', '.join(f'{name}: {count:,}' for name, count in worst)})"),
        (dropped.zero_weight, "have a weight of zero"),
        (dropped.singleton, "are alone in a level of --absorb"),
    ]
    found = "; ".join(f"{count:,} {cause}" for count, cause in causes if count)
    return NotEstimableError(f"No rows are left: {found}." if found else "The file has a header but no rows.")


def _refuse_identifiers(sample: Sample, survey: Survey) -> None:
    model, schema = survey.loader.model, survey.loader.schema
    for term in model.regressors:
        factor = factor_of(term, sample.categories)
        if not factor or not any(is_text(schema[name]) or schema[name].is_temporal() for name in factor):
            continue
        levels = len(sample.factors[factor])
        if levels > max(1, NEARLY_EVERY_ROW * sample.n):
            raise NotEstimableError(
                f"'{term_name(factor)}' is text or dates with {levels:,} levels in {sample.n:,} rows, so its dummies "
                "would explain nearly every row. If it is an identifier or a note, leave it out of the model; if it "
                "should be a number, `fwl columns` shows how it is read."
            )
