"""What `fwl explain` answers, as frozen plain data. The fields' names are the JSON keys of docs/explain.md."""

from collections.abc import Mapping
from dataclasses import field

from fwl_cli.frozen import frozen
from fwl_cli.records.result import Result


@frozen()
class SeFactors:
    """classical_se = noise / (variation × √n)."""

    noise: float
    variation: float
    n: int
    classical_se: float


@frozen()
class Bound:
    """The estimate under a confounder `multiple` times as strong as the benchmark. Empty where none can be."""

    multiple: int
    r2_treatment: float | None = None
    r2_outcome: float | None = None
    coef: float | None = None
    se: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None


@frozen()
class InfluentialRow:
    row: int  # among the input's data rows, from 1
    change: float | None  # the coefficient without it, less that with it; None where there is none without it
    id: str | None = None  # its cell in the column of --id


@frozen()
class InfluentialCluster:
    level: str
    change: float | None  # as for a row


@frozen()
class Removal:
    """Rows whose removal overturns a finding, and the refit without them."""

    size: int  # in frequency weights, where there are any
    coef: float
    se: float
    p: float | None
    rows: tuple[int, ...]
    copies: tuple[int, ...] | None  # with frequency weights, how many of each row go
    ids: tuple[str | None, ...] | None = None  # with --id


@frozen()
class Flips:
    """A removal is None where the search, among sets of up to `limit` rows, found none."""

    limit: int
    significant: bool  # with all rows
    sign: Removal | None
    significance: Removal | None


@frozen()
class LevelShare:
    level: str
    share: float  # of the residualized treatment's variance
    sample_share: float  # of the rows, or of their weight


@frozen()
class Concentration:
    top_rows: int  # 1% of the rows, rounded up
    top_share: float
    levels: Mapping[str, tuple[LevelShare, ...]]  # by category, the largest shares first


@frozen()
class Explanation:
    """One treatment term of one fit. A part that is not defined is None, and `undefined` holds the reason."""

    se_factors: SeFactors
    shifts: Mapping[str, float] | None = None
    robustness_value: float | None = None
    robustness_value_alpha: float | None = None
    benchmark: str | None = None
    bounds: tuple[Bound, ...] | None = None
    influential_rows: tuple[InfluentialRow, ...] | None = None
    influence_exact: bool | None = None
    influential_clusters: Mapping[str, tuple[InfluentialCluster, ...]] | None = None  # by way of clustering
    flips: Flips | None = None
    concentration: Concentration | None = None
    undefined: Mapping[str, str] = field(default_factory=dict)  # by field


JOINER = " + "
"""Between the names of controls that share one shift."""


@frozen()
class Explained:
    result: Result
    explanations: tuple[Mapping[str, Explanation], ...]  # for each of the result's fits, by term
    id: str | None = None  # the column that names the rows
