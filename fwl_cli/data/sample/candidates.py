"""The rows that a sample is drawn from. They can be sent to another process, without the file or its reader."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from fwl_cli.batch import PASSES, Batch, Ints, Mask, Values
from fwl_cli.data.execution.stream import Stream
from fwl_cli.data.sample.counts import Keys, Rule
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, Term, Value
from fwl_cli.records.result import Caution


class CountedValues(Values, Protocol):
    @property
    def counts(self) -> Ints:
        """Of the file's rows that have each."""


@frozen()
class Traits:
    """What the read found out about a model's columns."""

    model: Model
    dictionaries: Mapping[str, CountedValues]
    gaps: frozenset[str]  # the columns that have a missing value
    coarse: frozenset[str]  # those that were rounded to single precision
    categories: frozenset[str]  # regressors that enter as dummies
    worded: frozenset[str]  # those of them that are text or dates
    lagged: frozenset[str]  # the columns that rest on a lag
    placing: Sequence[str]  # those that place a row in the panel
    cautions: Sequence[Caution]  # for every fit


@frozen(kw_only=True)
class Candidates:
    """All of a dataset's rows, or one group's. Those that fail the filter are still among them."""

    traits: Traits
    stream: Stream
    size: int  # rows, at most
    whole: bool = True  # so that the dataset's counts are those of these rows
    group: Mapping[str, Value] | None = None
    ungrouped: int = 0  # rows that pass the filter and are in no group
    figures: Mapping[str, Mapping[str, Any]] | None = None  # that its aggregates and transforms found

    @property
    def keep(self) -> Callable[[Batch], Mask] | None:
        return passes if self.traits.model.where else None

    def keys(self, factors: Sequence[Term]) -> dict[Term, Keys]:
        dictionaries = self.traits.dictionaries
        return {f: Keys(f, tuple(len(dictionaries[name]) for name in f), self.size) for f in factors}

    def gaps(self, columns: Sequence[str]) -> tuple[str, ...]:
        return tuple(filter(self.traits.gaps.__contains__, columns))

    def rule(self, columns: Sequence[str]) -> Rule:
        """Rows that pass the filter and have all of `columns`."""
        return Rule(self.keep, self.gaps(columns))


def passes(batch: Batch) -> Mask:
    return np.asarray(batch.column(PASSES), bool)
