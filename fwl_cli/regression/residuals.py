"""The second pass: form each regression's real residuals, test them, and gather what its variance needs."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import combinations
from time import perf_counter

import numpy as np

from fwl_cli.batch import Floats, Mask, Sample
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import SPARSE_WIDTH, Totals
from fwl_cli.records.request import Term
from fwl_cli.regression.clock import Clock
from fwl_cli.regression.design.blocks import Block, Formula, Frame, Part, cross
from fwl_cli.regression.design.pairs import Pair, PairPlan, plan_pairs
from fwl_cli.regression.partial.basis import Basis
from fwl_cli.regression.partial.cholesky import inverse
from fwl_cli.regression.partial.columns import Columns, Regression
from fwl_cli.regression.partial.leverage import Leverage, leverage_of
from fwl_cli.regression.variance.carriers import (
    Carriers,
    are_exact,
    carriers_in,
    effective_numbers,
    extent,
    few_carriers,
    in_doubt,
    is_bound_likely,
    least_numbers,
    shares,
)
from fwl_cli.regression.variance.clusters.leverage import ClusterLeverage
from fwl_cli.regression.variance.clusters.products import ClusterProducts
from fwl_cli.regression.variance.robust import Robust
from fwl_cli.regression.variance.sandwich import Covariance, FittedSandwich, Size, Variance
from fwl_cli.regression.variance.scores import Scores, WideScores, finish

TOLERANCE = 1e-10  # of a residual's projection on a control or on a factor, against its norm
SHARED = "residuals"  # the stage that is charged with the work that is no method's own


@frozen()
class Task:
    """A regression, and how it is to be reported: the terms' coefficients are `rows` @ its own + `offset`."""

    regression: Regression
    basis: Basis  # which knows the rounding error and the leverage
    size: Size
    names: Sequence[str]
    rows: Floats  # (terms, regressors)
    offset: Floats | None = None  # (terms, outcomes)
    timer: str = SHARED
    tested: bool = False  # against the controls and the factors, of which it should be net
    carried: bool = True  # whether to find the clusters or rows that carry each term
    with_hc1: bool = False
    picks: Floats | None = None  # its coefficients from those of the basis's regressors; by default, the last of them
    under_null: bool = False  # its residuals are those of zero coefficients, as a score test takes them

    @cached_property
    def scale(self) -> Floats:
        """It gives the regressors about unit norm."""
        return np.sqrt(self.regression.bread.diagonal())

    @cached_property
    def regressors(self) -> Columns:
        return self.regression.regressors * self.scale

    @cached_property
    def bread(self) -> Floats:
        return self.regression.bread / self.scale / self.scale[:, None]

    @cached_property
    def levers(self) -> Floats:
        """(terms, regressors): they form each term's residual on the other regressors, with unit norm."""
        rows = self.rows * self.scale
        rows = rows / np.abs(rows).max(axis=1, keepdims=True)
        levers: Floats = rows @ self.bread
        levers /= np.sqrt((levers * rows).sum(axis=1, keepdims=True))
        return levers

    @cached_property
    def scaled_picks(self) -> Floats:
        roles, count = self.basis.roles, len(self.scale)
        width = len(roles.controls) + len(roles.treatments)
        return (np.eye(count, width, width - count) if self.picks is None else self.picks) / self.scale[:, None]

    @property
    def wide(self) -> bool:
        """Its regressors are too many to form in every row."""
        return bool(self.basis.frame.wide) and len(self.scale) >= SPARSE_WIDTH

    @cached_property
    def formed(self) -> Columns:
        """The regressors, then the residuals. For the test, one random mixture stands for wide regressors."""
        mixture = np.random.default_rng(0).standard_normal((1, len(self.scale))) if self.wide else None
        return (self.regressors if mixture is None else mixture @ self.regressors) | self.regression.residuals


@frozen()
class Solution:
    """A regression on regressors of about unit norm. The terms' coefficients are `rows` @ `coef` + `offset`."""

    names: Sequence[str]
    rows: Floats  # (terms, regressors)
    offset: Floats  # (terms, outcomes)
    regressors: Columns
    residuals: Columns
    coef: Floats  # (regressors, outcomes)
    bread: Floats
    rss: Floats  # (outcomes,)
    exact: Mask  # (outcomes,): the residuals are rounding error
    size: Size
    covariance: Covariance
    hc1: Floats | None  # as `covariance.vcov`, where no SE was chosen
    carriers: Mapping[int, Carriers]  # of the terms that few carry
    thin: Mapping[int, Carriers]  # the same, unless the conventional degrees of freedom were asked for
    orthogonality: float | None  # of a tested regression: the largest projection that is left, over the norm
    picks: Floats  # as in `FittedSandwich`
    by_cluster: Callable[[Term], ClusterLeverage]


@frozen()
class _Probe:
    """What a task does to each block. It holds no source, so it can travel to a worker."""

    formed: Formula
    outcomes: int
    variance: Variance
    hc1: Variance | None
    levers: Floats | Formula | None
    bounded: bool  # G* is bounded from the columns' extent, and no lever is formed
    parts: Sequence[Part] | None  # of wide regressors
    plans: Mapping[Pair, PairPlan]
    controls: int  # how many of the built columns, from the first, the formed ones are tested against
    factors: Sequence[Part]  # and which dummies
    timer: str

    @property
    def width(self) -> int:
        """Of its work on a row."""
        return max(len(self.formed), len(self.levers) if isinstance(self.levers, Formula) else 0)

    def __call__(self, block: Block, leverage: Floats | None, clock: Clock) -> Totals:
        with clock(self.timer):
            formed = self.formed(block)
            weighted = block.weighted(formed)
            x, e = formed[: -self.outcomes], formed[-self.outcomes :]
            wide = () if self.parts is None else (self.parts, self.plans)
            scores = (WideScores if wide else Scores)(block, x, e, leverage, *wide)
            totals = Totals(
                gram=cross(weighted[: len(x)], formed),
                rss=np.array([np.dot(left, right) for left, right in zip(weighted[len(x) :], e, strict=True)]),
                variance=self.variance.gather(scores),
            )
        if self.hc1:
            totals["hc1"] = self.hc1.gather(scores)
        if self.controls:
            totals["controls"] = cross(weighted, block.values[: self.controls])
            totals["factors"] = Totals({part: block.dummies(part).cross(weighted) for part in self.factors})
        if self.levers is not None:
            levers = self.levers(block) if isinstance(self.levers, Formula) else x if len(x) == 1 else self.levers @ x
            totals["shares"] = shares(self.variance, block, levers, pooled=True)
        if self.bounded:
            totals["extent"] = extent(self.variance, block)
        return totals


class ResidualPass:
    def __init__(
        self, tasks: Mapping[str, Task], frame: Frame, sample: Sample, variance: Variance, clock: Clock
    ) -> None:
        self.tasks, self.frame, self.sample, self.variance, self.clock = tasks, frame, sample, variance, clock
        self.hc1 = Robust(variance.model) if variance.model.se is None else None
        self.plans: dict[str, Mapping[Pair, PairPlan]] = {}

    def run(self, *others: "partial[Totals]") -> Totals:
        """The totals of each task, by name, and those of `others`, by their place."""
        probes = {name: self._probe(name, task) for name, task in self.tasks.items()}
        bases = {id(task.basis): task.basis for task in self.tasks.values() if self.variance.needs_leverage}
        leverages = {key: leverage_of(basis) for key, basis in bases.items()}
        keys = {name: id(task.basis) for name, task in self.tasks.items()}
        width = max([probe.width for probe in probes.values()] + [each.width for each in leverages.values()])
        start = perf_counter()
        measure = partial(_measure, probes, keys, leverages, others)
        totals = self.frame.total(self.sample.source, measure, "residuals", width)
        # Threads work at the same time, so their seconds are scaled to those that passed.
        spent = totals.pop("clock").seconds
        share = min(1.0, (perf_counter() - start) / sum(spent.values()))
        for stage, seconds in spent.items():
            self.clock.charge(stage, seconds * share)
        return totals

    def _probe(self, name: str, task: Task) -> _Probe:
        frame, effects = self.frame, list(task.basis.effects.weights) if task.basis.effects else []
        with self.clock(task.timer):
            formed = task.formed.formula()
        levers: Floats | Formula | None = None
        carried = task.carried and bool(self.variance.units)
        bounded = carried and task.wide and is_bound_likely(self.variance, self.sample, len(task.names))
        if carried and not bounded:
            levers = (task.levers @ task.regressors).formula() if task.wide else task.levers
        parts: list[Part] = [*effects, *frame.wide]
        # A variance sums its scores either by level or row by row.
        pairs: list[Pair] = [(factor, part) for factor in self.variance.scored for part in parts if factor != part]
        pairs = (pairs if self.variance.scored else list(combinations(parts, 2))) if task.wide else []
        plans = self.plans[name] = plan_pairs(pairs, frame, self.sample.rows, self.sample.memory, 0)
        last = max(task.basis.roles.controls, default=0)
        return _Probe(
            formed,
            len(task.regression.residuals),
            self.variance,
            self.hc1 if task.with_hc1 else None,
            levers,
            bounded,
            parts if task.wide else None,
            plans,
            int(np.searchsorted(frame.built, last, side="right")) if task.tested else 0,
            [*effects, *(first for first in frame.wide if first <= last)],
            task.timer,
        )

    def converged(self, totals: Totals) -> bool:
        """Whether each regression's residuals are orthogonal to its regressors, and FWL's to the controls too."""
        for name, task in self.tasks.items():
            if task.basis is not self.tasks["fwl"].basis or task.under_null:
                continue  # Only that basis can be refined, and the pass corrects the other's coefficients.
            found, weights = totals[name], task.formed.weights[:, : len(task.basis.gram)]
            count, norms = len(found["gram"]), _norms(found)
            drift = self._drift(task, found) if task.tested else np.zeros(len(norms))
            own = (np.abs(found["gram"][:, count:]) / norms[:count, None]).max(axis=0, initial=0)
            drift[count:] = np.maximum(drift[count:], own)
            if not (drift <= TOLERANCE * norms + task.basis.drift(weights)).all():
                return False
        return True

    def _drift(self, task: Task, found: Totals) -> Floats:
        """Each formed column's largest projection on a control or on a factor."""
        if "drift" not in found:
            basis, by_level = task.basis, found.pop("factors")
            built = np.zeros((len(found["controls"]), len(self.frame.built)))
            built[:, : found["controls"].shape[1]] = found["controls"]
            wide = {part: sums.table.T for part, sums in by_level.items() if isinstance(part, int)}
            controls = list(basis.roles.controls)
            crossed = np.abs(self.frame.widened(built, wide)[:, controls]) / basis.dense_norms[controls]
            weights: Mapping[Term, Floats] = basis.effects.weights if basis.effects else {}
            on_factors = [np.sqrt((1 / weights[f]) @ np.square(by_level[f].table)) for f in weights]
            found["drift"] = np.max([crossed.max(axis=1, initial=0), *on_factors], axis=0)
        drift: Floats = found["drift"].copy()
        return drift

    def solutions(self, totals: Totals) -> dict[str, Solution]:
        """It empties `totals` of the tasks' own, so that their tables are freed one by one."""
        shared = {id(task.basis): partial(_by_cluster, task.basis, self.sample, {}) for task in self.tasks.values()}
        fits = {name: self._corrected(task, totals[name]) for name, task in self.tasks.items()}

        def sandwich(name: str, key: str) -> FittedSandwich:
            task, found, (_, bread, rss) = self.tasks[name], totals[name].pop(key), fits[name]
            x = task.regressors.formula() if task.wide and found else None
            gathered = {
                key: finish(found.pop(key), x, self.plans[name], self.sample.memory.threads) for key in list(found)
            }
            columns = task.regressors, task.regression.residuals
            terms = task.names, task.rows * task.scale, task.scaled_picks
            return FittedSandwich(
                bread, rss, task.size, self.sample, gathered, *terms, *columns, self.frame, shared[id(task.basis)]
            )

        chosen: dict[str, Covariance] = {}
        for names in [list(self.tasks)] if self.variance.takes_a_pass else [[name] for name in self.tasks]:
            with self.clock(SHARED if self.variance.takes_a_pass else self.tasks[names[0]].timer):
                chosen |= zip(names, self.variance.covariances([sandwich(n, "variance") for n in names]), strict=True)
        found = {}
        for name, task in self.tasks.items():
            hc1 = self.hc1.covariance(sandwich(name, "hc1")).vcov if self.hc1 and "hc1" in totals[name] else None
            found[name] = self._solution(task, totals.pop(name), fits[name], chosen[name], hc1, shared[id(task.basis)])
        return found

    def _corrected(self, task: Task, found: Totals) -> tuple[Floats, Floats, Floats]:
        """The coefficients, the bread and the residuals' squares, with what the real rows add to the sums' digits."""
        coef, rss, count = task.regression.coef / task.scale[:, None], found["rss"], len(found["gram"])
        if task.wide or task.under_null:
            return coef, task.bread, rss
        with self.clock(task.timer):
            bread, crossed = inverse(found["gram"][:, :count]), found["gram"][:, count:]
            return coef + bread @ crossed, bread, np.maximum(rss - (bread @ crossed * crossed).sum(axis=0), 0)

    def _solution(
        self,
        task: Task,
        found: Totals,
        fit: tuple[Floats, Floats, Floats],
        chosen: Covariance,
        hc1: Floats | None,
        by_cluster: Callable[[Term], ClusterLeverage],
    ) -> Solution:
        regression, basis, count, (coef, bread, rss) = task.regression, task.basis, len(found["gram"]), fit
        noise = basis.noise(task.formed.weights[:, : len(basis.gram)])
        orthogonality = None
        if task.tested:
            real = _norms(found) > noise
            orthogonality = float((self._drift(task, found)[real] / _norms(found)[real]).max(initial=0))
        carriers = self._carriers(task, found)
        return Solution(
            names=task.names,
            rows=task.rows * task.scale,
            offset=np.zeros((len(task.rows), len(rss))) if task.offset is None else task.offset,
            regressors=task.regressors,
            residuals=regression.residuals,
            coef=coef,
            bread=bread,
            rss=rss,
            exact=np.sqrt(rss) <= noise[count:],
            size=task.size,
            covariance=chosen,
            hc1=hc1,
            carriers=carriers,
            thin=carriers if self.variance.model.df == "effective" else {},
            orthogonality=orthogonality,
            picks=task.scaled_picks,
            by_cluster=by_cluster,
        )

    def _carriers(self, task: Task, totals: Totals) -> dict[int, Carriers]:
        """The terms that a bound on G* leaves in doubt take passes of their own."""
        variance, sample = self.variance, self.sample
        if "extent" in totals:
            least = least_numbers(totals["extent"], (task.levers @ task.regressors).formula(), variance.units)
        elif "shares" not in totals:
            return {}
        elif are_exact(totals["shares"], variance, sample):
            return {term: found for term, found in enumerate(carriers_in(totals["shares"], variance, sample)) if found}
        else:
            least = effective_numbers(totals["shares"], variance.units).min(axis=0)
        if not (doubtful := in_doubt(least)):
            return {}
        levers = task.levers[doubtful] @ task.regressors
        found = few_carriers(levers, variance, self.frame, sample, screen="extent" in totals)
        return {doubtful[place]: carriers for place, carriers in found.items()}


def _by_cluster(basis: Basis, sample: Sample, made: dict[Term, ClusterLeverage], cluster: Term) -> ClusterLeverage:
    if cluster not in made:
        made[cluster] = ClusterLeverage(ClusterProducts(basis, cluster, sample))
    return made[cluster]


def _norms(found: Totals) -> Floats:
    norms: Floats = np.sqrt(np.concatenate([found["gram"].diagonal(), found["rss"]]))
    return norms


def _measure(
    probes: Mapping[str, _Probe],
    keys: Mapping[str, int],
    leverages: Mapping[int, Leverage],
    others: Sequence["partial[Totals]"],
    block: Block,
) -> Totals:
    clock = Clock()
    with clock(SHARED):
        # Finding each row's level is shared work, and must not fall on the method that comes first.
        for part in (*(first := next(iter(probes.values()))).factors, *first.variance.scored):
            block.dummies(part)
        leverage = {key: of_block(block) for key, of_block in leverages.items()}
        totals = Totals({name: probe(block, leverage.get(keys[name]), clock) for name, probe in probes.items()})
        totals.update((place, function(block)) for place, function in enumerate(others))
    totals["clock"] = clock
    return totals
