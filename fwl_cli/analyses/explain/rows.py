"""What an explanation needs from the rows, in two passes: one finds thresholds, the other what exceeds them."""

import math
from collections.abc import Sequence
from functools import partial

from fwl_cli.analyses.explain.concentration import LevelShares, TopShare, categories_of, shares_of
from fwl_cli.analyses.explain.influence import Influence
from fwl_cli.analyses.explain.passes import fill
from fwl_cli.analyses.explain.ranking import Histogram
from fwl_cli.analyses.explain.refits import Refits
from fwl_cli.analyses.explain.removal import QUICK, THOROUGH, Aim, Candidates, Effort, Goal, Search
from fwl_cli.records.explanation import Concentration, Flips, InfluentialRow, LevelShare, Removal
from fwl_cli.records.request import Model, union
from fwl_cli.records.result import Fit
from fwl_cli.regression.fitted import Fitted

MOST_REMOVED = 20_000  # rows, and at most a quarter of the sample
MOST_SEARCHED_TERMS = 30
THOROUGH_CELLS = 2e6  # rows × columns × terms, up to which refits are cheap


class TermRows:
    """The rows that carry one coefficient. The passes find them, and refits settle the rest."""

    def __init__(self, fitted: Fitted, fit: Fit, term: str, *, searched: bool) -> None:
        place = fitted.terms.index(term), fitted.outcomes.index(fit.outcome)
        self.term, self.estimate = term, fit.fwl[term]
        self.unit = math.sqrt(fitted.full.rss[place[1]]) * math.sqrt(fitted.full.bread[place[0], place[0]])  # of a pull
        self.limit = min(max(fit.n // 4, 1), MOST_REMOVED)
        self.goals = Goal(self.estimate, interval=False), Goal(self.estimate, interval=True)
        self.influence = Influence(*place)
        # A coefficient that is zero but for rounding has no sign to reverse.
        open_goals = [goal for goal in self.goals if searched and abs(goal.distance) > 1e-13 * self.unit]
        self.aims = {goal: Aim(*place, goal.distance / self.unit) for goal in open_goals}
        self.scores = {goal: Histogram(aim.scores) for goal, aim in self.aims.items()}
        self.candidates: dict[Goal, Candidates] = {}

    def second_pass(self) -> list[Influence | Candidates]:
        """Its collectors, once the first pass has filled `scores`."""
        for goal, scores in self.scores.items():
            self.candidates[goal] = Candidates(self.aims[goal], self.limit, scores.bracket(self.limit)[0])
        return [self.influence, *self.candidates.values()]

    def influential(self, refits: Refits) -> tuple[InfluentialRow, ...]:
        return self.influence.rows(self.unit, partial(refits.change, self.term))

    def flips(self, refits: Refits, effort: Effort) -> Flips:
        sign, significance = (self._removal(goal, refits, effort) for goal in self.goals)
        significant = self.goals[1].distance * self.estimate.coef > 0
        # What reverses the sign also ends the significance of that sign.
        if significant and sign and (significance is None or sign.size < significance.size):
            significance = sign
        return Flips(self.limit, significant, sign, significance)

    def _removal(self, goal: Goal, refits: Refits, effort: Effort) -> Removal | None:
        if goal not in self.candidates:
            return None
        search = Search(goal, partial(refits.without, term=self.term), bool(refits.run.model.freq_weights))
        queue = self.candidates[goal].queue()
        predicted = goal.predict(queue, self.unit, refits.fit.n - refits.fit.parameters)
        single = search.among_singles(self.influence.delicate.ranked().rows.tolist())
        return single or search.along(queue.places, predicted, effort)


class RowFindings:
    """It keeps nothing of the fitted model, whose memory the refits need."""

    def __init__(self, fitted: Fitted, fits: Sequence[Fit]) -> None:
        terms = fitted.terms
        self.effort = THOROUGH if fitted.sample.rows * fitted.width * len(terms) <= THOROUGH_CELLS else QUICK
        self.unsearched = _why_unsearched(fitted.model, len(terms))
        self.by_term = {
            (fit.outcome, term): TermRows(fitted, fit, term, searched=not self.unsearched)
            for fit in fits
            for term in terms
            if fitted.full.rss[fitted.outcomes.index(fit.outcome)]
        }
        tops, levels = self._first_pass(fitted)
        second = [collector for each in self.by_term.values() for collector in each.second_pass()]
        fill(fitted, [*tops, *second], "influence", with_leverage=True)
        self.exact = fitted.has_exact_leverage
        self.concentration = {
            term: Concentration(top.count, top.total(), largest)
            for term, top, largest in zip(terms, tops, levels, strict=True)
        }

    def _first_pass(self, fitted: Fitted) -> tuple[list[TopShare], list[dict[str, tuple[LevelShare, ...]]]]:
        """For each term, the collector of its top 1% of rows, and its largest levels."""
        terms = range(len(fitted.terms))
        shares = [Histogram(partial(shares_of, term)) for term in terms]
        scores = [found for each in self.by_term.values() for found in each.scores.values()]
        levels = LevelShares(categories_of(fitted))
        fill(fitted, [*shares, *scores, levels], "ranking rows")
        count = -(-fitted.sample.n // 100)
        tops = [TopShare(term, count, shares[term].bracket(count)) for term in terms]
        return tops, [levels.largest(term, fitted.sample.factors) for term in terms]


def _why_unsearched(model: Model, terms: int) -> str | None:
    if terms > MOST_SEARCHED_TERMS:
        return f"Each set takes refits, so none is sought where there are over {MOST_SEARCHED_TERMS} treatment terms."
    if model.freq_weights in union((model.y, *model.regressors)):
        return (
            f"{model.freq_weights} is both the frequency and a variable, so one copy of a row cannot be removed. "
            "Give the variable another name with --derive."
        )
    return None
