"""What is answered."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field
from typing import Literal

from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, SeType, Value


@frozen()
class Estimate:
    """`t` and `p` are undefined where the fit is exact and the SE is zero.

    `df`, `p` and the interval are undefined where the term rests on one cluster or row.
    """

    coef: float
    se: float
    t: float | None
    p: float | None
    ci_low: float | None
    ci_high: float | None
    df: float | None = field(default=None, kw_only=True)
    p_adjusted: float | None = field(default=None, kw_only=True)

    @property
    def ends(self) -> tuple[float, float]:
        """Of the interval as it is drawn: just the coefficient, where there is none."""
        return (self.coef, self.coef) if self.ci_low is None or self.ci_high is None else (self.ci_low, self.ci_high)


@frozen()
class FwlEstimate(Estimate):
    naive_se: float | None
    vif: float | None
    partial_r2: float | None


@frozen()
class ArmEstimate(Estimate):
    """Lift is the effect over the reference arm's adjusted mean, and undefined unless that is clearly positive."""

    lift: float | None
    lift_se: float | None
    lift_ci_low: float | None
    lift_ci_high: float | None
    variance_removed: float | None  # by the controls, as a share of the variance of the difference in means


@frozen()
class WaldTest:
    """That all of `terms` are zero, or that they hold, if they are restrictions.

    Undefined where their variance matrix is singular.
    """

    terms: tuple[str, ...]
    f: float | None
    p: float | None
    df: float | None = None  # of the denominator
    thin: tuple[str, ...] = ()  # the terms that lower `df`, or leave `p` undefined
    conventional_p: float | None = None  # where `thin` moves `p`
    coef: float | None = None  # of a single restriction: its left side less its right
    se: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None


@frozen()
class Bootstrap:
    """Without `p` there is no interval. With it, a `None` end is unbounded."""

    p: float | None
    ci_low: float | None
    ci_high: float | None
    draws: int


@frozen()
class Overidentification:
    """Sargan's test under the classical variance, and otherwise Hansen's J."""

    statistic: float | None
    df: int
    p: float | None


@frozen()
class FirstStage:
    f: float | None
    anderson_rubin: tuple[tuple[float | None, float | None], ...] | None = None
    """The confidence set as one or two intervals, where a `None` end is unbounded."""


@frozen()
class DroppedRows:
    filtered: int = 0
    missing: int = 0
    zero_weight: int = 0
    singleton: int = 0
    lagged: int = 0  # complete but for a lag, lead or difference
    separated: int = 0
    unimputed: int = 0


@frozen()
class ColumnUse:
    """How a treatment, control or instrument, as the user named it, entered the model."""

    kind: Literal["number", "category", "slopes"]  # slopes: a number interacted with a category
    levels: int | None = None
    reference: str | None = None


@frozen()
class Absorbed:
    levels: int
    parameters: int  # counted in K, beyond the constant
    nested: bool  # in a cluster, and so left out of the cluster correction


@frozen()
class Caution:
    """A warning. Its code is stable; its message is not."""

    code: str
    message: str


@frozen()
class Thin:
    """Why a term has fewer degrees of freedom than the fit."""

    effective: float  # G*, the number of clusters or rows that carry it
    unit: str  # "rows", or the name of the cluster
    conventional_p: float | None
    rests_on: str | None = None  # where G* is below 1.5: "state = Florida", or "row 17"


@frozen()
class Arm:
    n: int
    mean: float


@frozen()
class Balance:
    """The chi-square test that the controls have the same means in every arm."""

    statistic: float
    df: int
    p: float


@frozen()
class Readout:
    """What an experiment tells beside its effects."""

    reference: str
    adjusted_mean: float  # of the reference arm, at the controls' means over all arms
    adjusted_mean_se: float
    clusters: Mapping[str, int] | None  # in each arm, where each cluster lies in one
    balance: Balance | None
    filled: Mapping[str, int]  # for each control that is missing somewhere, in how many rows
    without_products: tuple[str, ...]  # the control columns that have one slope for all arms


@frozen()
class Imputation:
    """What a difference in differences rests on."""

    rows: Mapping[str, int]  # by term: the treated rows that it averages, or the untreated rows at that lead
    untreated_rows: int
    treated_units: int
    cohorts: int  # distinct periods of adoption
    vcov: Mapping[str, Mapping[str, float]]  # of the averages


@frozen()
class FirstStep:
    """How well the controls predict a column, out of fold."""

    r2: float
    linear_r2: float
    trees: int


@frozen()
class CrossFit:
    folds: int
    seed: int
    steps: Mapping[str, FirstStep]  # for the outcome, then each term


@frozen()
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
    estimate: Mapping[str, Estimate] = field(default_factory=dict)  # the answer
    thin: Mapping[str, Thin] = field(default_factory=dict)  # the terms whose `df` is not the conventional one
    outcome_mean: float | None = None
    arms: Mapping[str, Arm] | None = None  # by level, for one binary or categorical treatment
    shared_partialling: bool = False  # full OLS used FWL's partialling out, so that `orthogonality` is the check
    orthogonality: float | None = None  # the residuals' largest projection on a control or factor, over their norm
    bootstrap: Mapping[str, Bootstrap] | None = None
    overid: Overidentification | None = None
    experiment: Readout | None = None
    split_p: float | None = None
    iterations: int | None = None  # of a Poisson fit
    dml: CrossFit | None = None
    did: Imputation | None = None
    negative_weight_share: float | None = None  # of the treated rows, in a two-way fit of a staggered treatment
    specification: tuple[str, ...] | None = None  # the items of --steps or --optional that were added
    transforms: Mapping[str, Mapping[str, float | tuple[float, ...]]] | None = None  # knots, cuts and limits, by call


@frozen()
class Failure:
    outcome: str
    group: Mapping[str, Value] | None
    message: str
    specification: tuple[str, ...] | None = None


@frozen()
class Result:
    model: Model
    fits: Sequence[Fit]
    failures: tuple[Failure, ...]
    notes: tuple[Caution, ...] = ()  # what was read, left out or chosen for the user


def fit_key(fit: Fit | Failure) -> Hashable:
    """What tells it from a result's other fits, however the options were ordered."""
    return fit.outcome, frozenset((fit.group or {}).items()), frozenset(fit.specification or ())
