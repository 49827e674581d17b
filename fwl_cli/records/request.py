"""What is asked: the options as typed, and as resolved."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields
from functools import cached_property
from itertools import combinations
from typing import Any, Literal

from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen

INTERCEPT = "(Intercept)"

SeChoice = Literal["iid", "hc0", "hc1", "hc2", "hc3", "cr1", "cr2", "cr3", "nw", "dk", "conley"]
SeType = SeChoice | Literal["cluster"]
MethodName = Literal["ols", "poisson", "experiment", "did", "dml"]
"""Each but ols is in methods/ and in report/views/methods/."""
DfRule = Literal["effective", "conventional"]
Value = str | int | float | bool
Term = tuple[str, ...]
"""One column, or the columns of an interaction."""
Progress = Callable[[str, int, int], None]
"""Told a stage's name, the batches done and the batches in all."""


@frozen()
class Reading:
    """What the user says about the file. `None` leaves it to the file."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    na: tuple[str, ...] | None = None
    sheet: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    lines: str | None = None  # A-B
    no_header: bool = False


@frozen(kw_only=True)
class Choices:
    """The options that name no column, and so pass from a request to its model as they are."""

    method: MethodName = "ols"
    where: tuple[str, ...] = ()
    keep_singletons: bool = False
    no_intercept: bool = False
    se: SeChoice | None = None  # None: not chosen
    lags: int | None = None
    cutoff: float | None = None  # km
    bootstrap: int | None = None
    seed: int | None = None
    level: float = 0.95
    df: DfRule = "effective"
    extra_df: int = 0
    test: tuple[str, ...] = ()
    adjust: Literal["holm", "bh"] | None = None
    show_controls: bool = False
    split: tuple[float, ...] = ()
    horizon: int | None = None
    leads: int | None = None

    def choices(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Choices)}


@frozen()
class Request(Choices):
    """The options as typed. Column lists still hold their commas, globs and `...`."""

    file: str
    y: tuple[str, ...] = ()
    treat: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()
    absorb: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    weights: str | None = None
    freq_weights: str | None = None
    time: str | None = None
    panel: str | None = None
    coordinates: tuple[str, ...] = ()
    exposure: str | None = None
    cluster: tuple[str, ...] = ()
    derive: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    reading: Reading = Reading()
    memory: int | None = None  # bytes
    scheduler: str | None = None


@frozen()
class Item:
    """What one word of --steps or --optional adds to the model, by the terms' names."""

    name: str
    controls: tuple[str, ...] = ()
    absorb: tuple[str, ...] = ()
    slopes: tuple[str, ...] = ()  # each as factor:column

    def __str__(self) -> str:
        return self.name


@frozen()
class Model(Choices):
    """The options as resolved: every name is a column, spelt as the file spells it."""

    y: tuple[str, ...]
    treat: tuple[Term, ...] = ()
    controls: tuple[Term, ...] = ()
    own_controls: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by outcome: those that {y} named
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    reference: Mapping[str, str] = field(default_factory=dict)
    absorb: tuple[Term, ...] = ()
    slopes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by the name of an absorbed factor
    instruments: tuple[Term, ...] = ()
    weights: str | None = None
    freq_weights: str | None = None
    time: str | None = None
    panel: str | None = None
    coordinates: tuple[str, ...] = ()
    exposure: str | None = None
    cluster: tuple[Term, ...] = ()
    derive: Mapping[str, str] = field(default_factory=dict)  # name to SQL, in order; expressions in place too
    by: tuple[str, ...] = ()
    steps: tuple[Item, ...] = ()  # `controls`, `absorb` and `slopes` hold the terms of every item
    optional: tuple[Item, ...] = ()

    @property
    def items(self) -> tuple[Item, ...]:
        return self.steps or self.optional

    def absorbed_name(self, term: Term) -> str:
        """With its slopes, if it is an absorbed factor that has any."""
        slopes = self.slopes.get(term_name(term)) if term in self.absorb else None
        return term_name(term) + (f"[{','.join(whole_names(slopes))}]" if slopes else "")

    @property
    def se_type(self) -> SeType:
        return "cluster" if self.cluster and self.se in (None, "cr1") else self.se or "iid"

    @property
    def sole_treatment(self) -> Term:
        """The column that is the only treatment, but for its interactions. Empty where there is none."""
        return next((term for term in self.treat if len(term) == 1 and all(term[0] in t for t in self.treat)), ())

    @cached_property
    def regressors(self) -> tuple[Term, ...]:
        return self.treat + self.controls + self.instruments

    @property
    def weight_column(self) -> str | None:
        return self.weights or self.freq_weights

    @cached_property
    def periods(self) -> Term:
        """The columns that place a row in time, where the fit itself needs them and not only a lag."""
        is_needed = self.se in ("nw", "dk") or self.method == "did"
        return tuple(name for name in (self.panel, self.time) if name and is_needed)

    @property
    def grouping_columns(self) -> tuple[str, ...]:
        """The columns that sort rows into levels, whatever their type."""
        return union((*self.absorb, *self.cluster, self.periods, self.by))

    @cached_property
    def auxiliary(self) -> tuple[str, ...]:
        """The numeric columns that a fit reads beside its outcomes, regressors and weights."""
        return union((self.coordinates, [self.exposure] if self.exposure else [], *self.slopes.values()))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column that has a role."""
        weights = (self.weight_column,) if self.weight_column else ()
        return union((self.y, *self.regressors, weights, self.auxiliary, self.grouping_columns))

    @cached_property
    def cluster_crossings(self) -> tuple[tuple[int, Term], ...]:
        """Each intersection of clusters, with its sign in the sum of Cameron, Gelbach and Miller (2011)."""
        return tuple(
            ((-1) ** (size + 1), union(chosen))
            for size in range(1, len(self.cluster) + 1)
            for chosen in combinations(self.cluster, size)
        )


@frozen()
class Allowance:
    """Memory in bytes, and the threads that fit in it."""

    cap: int  # for the whole process
    free: int  # what the libraries and the batches in flight leave of it
    threads: int

    def require(self, needed: int, what: str) -> None:
        if needed > self.free:
            # With a margin, since a larger cap starts more threads.
            megabytes = (self.cap + needed - self.free) * 5 // 4 // 2**20
            raise InputError(
                f"{what} needs about {megabytes:,} MB of memory, and may use {self.cap // 2**20:,} MB. "
                f"Allow more with --memory {megabytes}M, if the machine has it."
            )


def union(terms: Iterable[Iterable[str]]) -> Term:
    """The names in any of `terms`, each once, in order."""
    return tuple(dict.fromkeys(name for term in terms for name in term))


def whole_name(name: str) -> str:
    """For a term with a column of a spline or polynomial, such as poly(x, 3)[2], the name of them all."""
    return re.sub(r"(?i)(\b(?:spline|poly) *\(.*?\))\[\d+\]", r"\1", name) if ")[" in name else name


def whole_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(whole_name, names)))


def term_name(term: Term) -> str:
    return ":".join(term)
