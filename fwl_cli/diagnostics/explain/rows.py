"""What an explanation needs from the rows, in two passes: one finds thresholds, the other what exceeds them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from fwl_cli.diagnostics.explain.algebra import Squares
from fwl_cli.diagnostics.explain.candidates import Aim, Candidates, ScoreHistogram
from fwl_cli.diagnostics.explain.concentration import LevelShares, ShareHistogram, TopShare, categories_of
from fwl_cli.diagnostics.explain.hat import hat_of
from fwl_cli.diagnostics.explain.influence import Influence
from fwl_cli.diagnostics.explain.passes import Passes
from fwl_cli.diagnostics.explain.refits import Refits
from fwl_cli.diagnostics.explain.removal import QUICK, THOROUGH, Effort, Goal, Search
from fwl_cli.explanation import Concentration, Flips, InfluentialRow, Removal
from fwl_cli.model import Fit, Model, union
from fwl_cli.regression.engine import Fitted

MOST_REMOVED = 20_000  # rows, and at most a quarter of the sample
MOST_SEARCHED_TERMS = 30
THOROUGH_CELLS = 2e6  # rows × columns × terms, up to which refits are cheap


@dataclass(frozen=True)
class Carriers:
    """The rows that carry one coefficient, as the passes found them. Refits settle the rest."""

    term: str
    unit: float  # the coefficient's change for a pull of 1
    influence: Influence
    candidates: Mapping[Goal, Candidates]

    def influential(self, refits: Refits) -> tuple[InfluentialRow, ...]:
        return self.influence.rows(self.unit, partial(refits.change, self.term))

    def removal(self, goal: Goal, refits: Refits, effort: Effort) -> Removal | None:
        if goal not in self.candidates:
            return None
        search = Search(goal, partial(refits.without, term=self.term), bool(refits.run.model.freq_weights))
        queue = self.candidates[goal].queue()
        predicted = goal.predict(queue, self.unit, refits.fit.n - refits.fit.parameters)
        single = search.among_singles(self.influence.delicate.rows.tolist())
        return single or search.along(queue.places, predicted, effort)


class RowFindings:
    """It keeps nothing of the fitted model, whose memory the refits need."""

    def __init__(self, fitted: Fitted, fits: Sequence[Fit], squares: Squares) -> None:
        design, sample, terms = fitted.design, fitted.design.sample, fitted.terms
        self.level, self.limit = design.model.level, min(max(sample.n // 4, 1), MOST_REMOVED)
        self.effort = THOROUGH if sample.rows * design.width * len(terms) <= THOROUGH_CELLS else QUICK
        self.unsearched = _why_unsearched(design.model, len(terms))
        noisy = [fit for fit in fits if squares.outcomes[fit.outcome]]
        aims = {(fit.outcome, term): self._aims(fitted, fit, term, squares) for fit in noisy for term in terms}

        passes = Passes(fitted, squares)
        shares = [ShareHistogram(place) for place in range(len(terms))]
        scores = {aim: ScoreHistogram(aim) for found in aims.values() for aim in found.values()}
        levels = LevelShares({f: len(sample.factors[f]) for f in categories_of(design)}, len(terms))
        passes.fill([*shares, *scores.values(), levels], "ranking rows")
        largest_levels = [levels.largest(place, sample.factors) for place in range(len(terms))]
        del levels

        top_rows = -(-sample.n // 100)
        tops = [TopShare(found.term, top_rows, found.histogram.bracket(top_rows)) for found in shares]
        self.carriers = {key: self._carriers(fitted, *key, squares, found, scores) for key, found in aims.items()}
        collectors = [
            each for found in self.carriers.values() for each in (found.influence, *found.candidates.values())
        ]
        hat = hat_of(fitted)
        passes.fill([*tops, *collectors], "influence", hat)
        self.exact = hat.exact
        self.concentration = {
            term: Concentration(top_rows, top.total(), found)
            for term, top, found in zip(terms, tops, largest_levels, strict=True)
        }

    def flips(self, term: str, refits: Refits) -> Flips:
        estimate, carriers = refits.fit.fwl[term], self.carriers[refits.fit.outcome, term]
        sign, significance = (carriers.removal(Goal(estimate, kind), refits, self.effort) for kind in (False, True))
        significant = estimate.ci_low > 0 or estimate.ci_high < 0
        # What reverses the sign also ends the significance of that sign.
        if significant and sign and (significance is None or sign.size < significance.size):
            significance = sign
        return Flips(self.limit, significant, sign, significance)

    def _aims(self, fitted: Fitted, fit: Fit, term: str, squares: Squares) -> dict[Goal, Aim]:
        goals = [] if self.unsearched else [Goal(fit.fwl[term], interval) for interval in (False, True)]
        place, unit = _place(fitted, fit.outcome, term), _unit(squares, fit.outcome, term)
        # A coefficient that is zero but for rounding has no sign to reverse.
        return {goal: Aim(*place, goal.distance / unit) for goal in goals if abs(goal.distance) > 1e-13 * unit}

    def _carriers(
        self,
        fitted: Fitted,
        outcome: str,
        term: str,
        squares: Squares,
        aims: Mapping[Goal, Aim],
        scores: Mapping[Aim, ScoreHistogram],
    ) -> Carriers:
        floors = {aim: scores[aim].histogram.bracket(self.limit)[0] for aim in aims.values()}
        candidates = {goal: Candidates(aim, self.limit, floors[aim]) for goal, aim in aims.items()}
        return Carriers(term, _unit(squares, outcome, term), Influence(*_place(fitted, outcome, term)), candidates)


def _place(fitted: Fitted, outcome: str, term: str) -> tuple[int, int]:
    return fitted.terms.index(term), fitted.outcomes.index(outcome)


def _unit(squares: Squares, outcome: str, term: str) -> float:
    return math.sqrt(squares.outcomes[outcome]) / math.sqrt(squares.terms[term])


def _why_unsearched(model: Model, terms: int) -> str | None:
    if terms > MOST_SEARCHED_TERMS:
        return f"Each set takes refits, so none is sought where there are over {MOST_SEARCHED_TERMS} treatment terms."
    if model.freq_weights in union((model.y, *model.regressors)):
        return (
            f"{model.freq_weights} is both the frequency and a variable, so one copy of a row cannot be removed. "
            "Give the variable another name with --derive."
        )
    return None
