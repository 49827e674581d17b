"""Which arm each row is in, and how many rows and clusters each arm has."""

import shlex
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Floats, Ints, Sample, label
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.keys import present
from fwl_cli.records.request import Model, Term

CONTROL = "control"


@frozen()
class Assignment:
    """From a batch to each row's arm. It can be pickled."""

    name: str
    is_category: bool
    count: int
    cluster: Term  # the first of --cluster, taken as the unit of assignment; empty where that is the row
    weight_column: str | None
    repeated: bool  # the weights count rows

    def __call__(self, batch: Batch) -> Ints:
        if self.is_category:
            return batch.codes[(self.name,)].astype(np.intp)
        return batch.column(self.name).astype(np.intp)

    def weights(self, batch: Batch) -> Floats | None:
        return batch.column(self.weight_column).astype(float, copy=False) if self.weight_column else None

    def frequencies(self, batch: Batch) -> Floats | None:
        return self.weights(batch) if self.repeated else None


@frozen()
class Arms:
    of: Assignment
    labels: list[str]
    rows: Ints  # in each arm
    of_cluster: Ints | None  # each cluster's arm, where there are clusters and none is in two
    divided: str | None  # a cluster that is in two

    @property
    def units(self) -> Ints:
        """The clusters in each arm, or else the rows."""
        return self.rows if self.of_cluster is None else np.bincount(self.of_cluster)


def arms_of(model: Model, sample: Sample) -> Arms:
    ((name,),), cluster = model.treat, model.cluster[0] if model.cluster else ()
    levels = sample.factors[(name,)] if name in sample.categories else None
    labels = [levels.name(code) for code in range(len(levels))] if levels else ["0", "1"]
    of = Assignment(name, bool(levels), len(labels), cluster, model.weight_column, bool(model.freq_weights))
    rows, seen = (
        np.zeros(of.count, np.int64),
        np.zeros((len(sample.factors[cluster]) if cluster else 0, of.count), bool),
    )
    for counts, cells in sample.source.map(partial(_counts, of), "arms"):
        rows += counts
        seen.flat[cells] = True
    if np.count_nonzero(rows) < 2:
        raise NotEstimableError(f"Every row used has {name} = {labels[rows.argmax()]}, so there is no arm to compare.")
    if len(divided := np.flatnonzero(seen.sum(axis=1) > 1)):
        return Arms(of, labels, rows, None, sample.level_name(cluster, int(divided[0])))
    return Arms(of, labels, rows, seen.argmax(axis=1) if cluster else None, None)


def _counts(of: Assignment, batch: Batch) -> tuple[Ints, Ints]:
    if not of.is_category and len(other := (values := batch.column(of.name))[(values != 0) & (values != 1)]):
        raise InputError(
            f"--method experiment compares arms, but '{of.name}' is a number with values such as {other[0]:g}. "
            f"If each value is an arm, add --categorical {shlex.quote(of.name)}."
        )
    arms = of(batch)
    cells = present(batch.codes[of.cluster].astype(np.int64) * of.count + arms) if of.cluster else arms[:0]
    return np.bincount(arms, of.frequencies(batch), of.count).astype(np.int64), cells


def default_reference(model: Model, arms: Arms, sample: Sample) -> dict[str, str]:
    name = arms.of.name
    named = [level for level in arms.labels if level.casefold() == CONTROL]
    if not named and (model.by or len(model.y) > 1) and arms.of.is_category:
        # Against another arm, this group or outcome would answer another question than the rest of its table.
        (values,) = sample.factors[(name,)].values
        if any(label(values[i]).casefold() == CONTROL for i in range(len(values))):
            other = shlex.quote(f"{name}={arms.labels[0]}")
            raise NotEstimableError(
                f"No row used is in the control arm. To compare the others, add --reference {other}."
            )
    return {name: named[0]} if len(named) == 1 else {}
