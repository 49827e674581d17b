"""A block's scores, w · x · e, in the two forms that variances are made of: summed by level, or squared row by row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import LevelSums, Totals
from fwl_cli.records.request import Term
from fwl_cli.regression.design.blocks import Block, Formula, Part, cross
from fwl_cli.regression.design.pairs import Pair, PairPlan, band_of, by_rows, in_threads
from fwl_cli.regression.design.sums import own_squares, products

BAND_CELLS = 2**17  # of the scores by level that a thread forms at once, so that they stay in the cache


@frozen(timed=True)
class Scores:
    block: Block
    x: Floats  # (terms, rows), each of about unit norm, which keeps squared scores in range
    e: Floats  # (outcomes, rows)
    leverage: Floats | None  # per unit of weight, for a variance that needs it

    def by_level(self, factor: Term) -> Any:
        """Its total is (levels, outcomes × terms)."""
        scores = self.block.weighted(self.e)[:, None] * self.x
        return self.block.dummies(factor).cross(scores.reshape(-1, scores.shape[2]))

    def squared(self, errors: Floats) -> Any:
        """Σ errors² · x x' for `errors` (outcomes, rows). Its total is (outcomes, terms, terms)."""
        return np.array([cross(scores := self.x * error, scores) for error in errors])


@frozen()
class WideScores(Scores):
    """For regressors too many to form. Each is a combination of the built columns and of the dummies of `parts`,
    so the sums are taken of those, and `finish` combines them once."""

    parts: Sequence[Part]
    plans: Mapping[Pair, PairPlan]

    def by_level(self, factor: Term) -> Any:
        plans: dict[Pair, PairPlan] = {
            (factor, part): self.plans[factor, part] for part in self.parts if part != factor
        }
        return self._products("levels", self.block.weighted(self.e), [factor], plans)

    def squared(self, errors: Floats) -> Any:
        plans = {pair: plan for pair, plan in self.plans.items() if set(pair) <= set(self.parts)}
        return self._products("squares", errors * errors, self.parts, plans)

    def _products(self, kind: str, weights: Floats, parts: Sequence[Part], plans: Mapping[Pair, PairPlan]) -> Totals:
        each = (products(self.block, self.block.values, own, parts, plans) for own in weights)
        return Totals({(kind, outcome): found for outcome, found in enumerate(each)})


def finish(total: Any, x: Formula | None, plans: Mapping[Pair, PairPlan], threads: int) -> Floats:
    """The grand total of `by_level` or `squared`, as an array. `x` forms the regressors of `WideScores`."""
    if not isinstance(total, Totals) or x is None:
        found: Floats = total.table if isinstance(total, LevelSums) else total
        return found
    if ("squares", 0) in total:
        return np.array([_quadratic_form(sums, x, plans) for sums in total.values()])
    scores = [_level_scores(sums, x, plans, threads) for sums in total.values()]
    return np.hstack(scores) if scores[1:] else scores[0]


def _level_scores(sums: Totals, x: Formula, plans: Mapping[Pair, PairPlan], threads: int) -> Floats:
    (factor,) = (key[1] for key in sums if key[0] == "levels")
    built = sums["levels", factor].table
    pairs = {part: by_rows(plans[factor, part].matrix(sums[factor, part])) for part in x.tables if part != factor}
    scores, step = np.empty((len(built), len(x))), 1 + BAND_CELLS // len(x)

    def form(levels: slice) -> None:
        own = np.dot(built[levels], x.weights.T, out=scores[levels])
        for part, table in x.tables.items():
            own -= built[levels, :1] * table[levels] if part == factor else band_of(pairs[part], levels) @ table

    list(in_threads(form, [slice(start, start + step) for start in range(0, len(built), step)], threads))
    return scores


def _quadratic_form(sums: Totals, x: Formula, plans: Mapping[Pair, PairPlan]) -> Floats:
    half: Floats = x.weights @ sums["gram"] @ x.weights.T / 2
    for part, table in x.tables.items():
        right = own_squares(sums, part)[:, None] / 2 * table
        right -= sums["levels", part].table @ x.weights.T
        for other in (other for other in x.tables if (part, other) in sums):
            right += plans[part, other].matrix(sums[part, other]) @ x.tables[other]
        half += table.T @ right
    return half + half.T
