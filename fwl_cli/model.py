"""What is asked and what is answered, as frozen plain data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Literal

from fwl_cli.errors import InputError

INTERCEPT = "(Intercept)"

SeChoice = Literal["iid", "hc0", "hc1", "hc2", "hc3", "nw"]
SeType = SeChoice | Literal["cluster"]
Value = str | int | float | bool
Term = tuple[str, ...]
"""One column, or the columns of an interaction."""
Progress = Callable[[str, int, int], None]
"""Told a stage's name, the batches done and the batches in all."""


@dataclass(frozen=True)
class Reading:
    """What the user says about the file. `None` leaves it to the file."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    na: tuple[str, ...] | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Request:
    """The options as typed. Column lists still hold their commas, globs and `...`."""

    file: str
    y: tuple[str, ...] = ()
    treat: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()
    absorb: tuple[str, ...] = ()
    keep_singletons: bool = False
    instruments: tuple[str, ...] = ()
    weights: str | None = None
    freq_weights: str | None = None
    se: SeChoice | None = None
    time: str | None = None
    lags: int | None = None
    panel: str | None = None
    cluster: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    derive: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    extra_df: int = 0
    no_intercept: bool = False
    show_controls: bool = False
    level: float = 0.95
    test: tuple[str, ...] = ()
    reading: Reading = Reading()
    memory: int | None = None  # bytes
    scheduler: str | None = None


@dataclass(frozen=True)
class Model:
    """The options as resolved: every name is a column, spelt as the file spells it."""

    y: tuple[str, ...]
    treat: tuple[Term, ...] = ()
    controls: tuple[Term, ...] = ()
    categorical: tuple[str, ...] = ()
    reference: Mapping[str, str] = field(default_factory=dict)
    absorb: tuple[Term, ...] = ()
    keep_singletons: bool = False
    instruments: tuple[Term, ...] = ()
    weights: str | None = None
    freq_weights: str | None = None
    se: SeChoice | None = None  # None: not chosen
    time: str | None = None
    lags: int | None = None
    panel: str | None = None
    cluster: tuple[Term, ...] = ()
    where: tuple[str, ...] = ()
    derive: Mapping[str, str] = field(default_factory=dict)  # name to SQL, in order
    by: tuple[str, ...] = ()
    extra_df: int = 0
    no_intercept: bool = False
    show_controls: bool = False
    level: float = 0.95
    test: tuple[str, ...] = ()

    @property
    def se_type(self) -> SeType:
        return "cluster" if self.cluster else self.se or "iid"

    @cached_property
    def regressors(self) -> tuple[Term, ...]:
        return self.treat + self.controls + self.instruments

    @property
    def weight_column(self) -> str | None:
        return self.weights or self.freq_weights

    @cached_property
    def periods(self) -> Term:
        """The columns that place a row in time, for Newey–West."""
        return tuple(name for name in (self.panel, self.time) if name)

    @property
    def grouping_columns(self) -> tuple[str, ...]:
        """The columns that sort rows into levels, whatever their type."""
        return union((*self.absorb, *self.cluster, self.periods, self.by))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column that has a role."""
        weights = (self.weight_column,) if self.weight_column else ()
        return union((self.y, *self.regressors, weights, self.grouping_columns))

    @cached_property
    def cluster_crossings(self) -> tuple[tuple[int, Term], ...]:
        """Each intersection of clusters, with its sign in the sum of Cameron, Gelbach and Miller (2011)."""
        return tuple(
            ((-1) ** (size + 1), union(chosen))
            for size in range(1, len(self.cluster) + 1)
            for chosen in combinations(self.cluster, size)
        )


@dataclass(frozen=True)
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


def term_name(term: Term) -> str:
    return ":".join(term)


@dataclass(frozen=True)
class Estimate:
    """`t` and `p` are undefined where the fit is exact and the SE is zero."""

    coef: float
    se: float
    t: float | None
    p: float | None
    ci_low: float
    ci_high: float


@dataclass(frozen=True)
class FwlEstimate(Estimate):
    naive_se: float | None
    vif: float | None
    partial_r2: float | None


@dataclass(frozen=True)
class WaldTest:
    """That all of `terms` are zero. Undefined where their variance matrix is singular."""

    terms: tuple[str, ...]
    f: float | None
    p: float | None


@dataclass(frozen=True)
class FirstStage:
    f: float | None
    anderson_rubin: tuple[tuple[float | None, float | None], ...] | None = None
    """The confidence set as one or two intervals, where a `None` end is unbounded."""


@dataclass(frozen=True)
class DroppedRows:
    filtered: int = 0
    missing: int = 0
    zero_weight: int = 0
    singleton: int = 0


@dataclass(frozen=True)
class ColumnUse:
    """How a treatment, control or instrument, as the user named it, entered the model."""

    kind: Literal["number", "category", "slopes"]  # slopes: a number interacted with a category
    levels: int | None = None
    reference: str | None = None


@dataclass(frozen=True)
class Absorbed:
    levels: int
    parameters: int  # counted in K, beyond the constant
    nested: bool  # in a cluster, and so left out of the cluster correction


@dataclass(frozen=True)
class Caution:
    """A warning. Its code is stable; its message is not."""

    code: str
    message: str


@dataclass(frozen=True)
class Fit:
    outcome: str
    group: Mapping[str, Value] | None
    n: int
    parameters: int
    cluster_parameters: int | None  # K in the cluster correction
    df: int
    dropped_rows: DroppedRows
    missing_by_column: Mapping[str, int]
    dropped_controls: Mapping[str, str]  # term to reason, such as "absorbed by the fixed effects"
    treatments: Mapping[str, ColumnUse]
    controls: Mapping[str, ColumnUse]
    absorbed: Mapping[str, Absorbed]
    se_type: SeType
    clusters: Mapping[str, int]
    raw: Mapping[str, Estimate]
    ols: Mapping[str, Estimate]  # the treatments, then with --show-controls the controls
    fwl: Mapping[str, FwlEstimate]
    vcov: Mapping[str, Mapping[str, float]]
    joint: WaldTest
    tests: Mapping[str, WaldTest]  # by --test pattern
    first_stage: Mapping[str, FirstStage] | None
    agree: bool
    difference: float  # the largest gap between the methods, as a share of max(|coef|, SE)
    r2: float | None
    within_r2: float | None  # None without --absorb
    timings: Mapping[str, float]
    """Seconds. Shared: read, sums, effects, residuals. Own: ols, fwl_step1, fwl_step2, fwl_step3, and their sum fwl."""
    warnings: tuple[Caution, ...]


@dataclass(frozen=True)
class Failure:
    outcome: str
    group: Mapping[str, Value] | None
    message: str


@dataclass(frozen=True)
class Result:
    model: Model
    fits: tuple[Fit, ...]
    failures: tuple[Failure, ...]
