"""Decide the rank, and bring the columns to a form whose cross-products keep their digits.

Cross-products square the condition number. Where that would cost digits, each column is replaced by what the
factors and the earlier columns leave of it, and the sums are taken again from the real rows. This is repeated
Cholesky QR, in which a pivot too small to trust waits for the next round. The usual design needs no round at all.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fwl_cli.batch import Floats, Mask, Sample
from fwl_cli.errors import NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Term
from fwl_cli.regression.clock import Clock
from fwl_cli.regression.design.blocks import Formula, Frame
from fwl_cli.regression.design.sums import Sums, sums_of
from fwl_cli.regression.design.terms import Roles
from fwl_cli.regression.effects.elimination import Effects
from fwl_cli.regression.partial.cholesky import inverse, ordered_root
from fwl_cli.regression.partial.columns import Columns
from fwl_cli.regression.partial.precision import Precision

MOST_CANCELLATION = 200.0  # of a column's norm; its square multiplies the rounding error of the cross-products
TRUSTED_PIVOT = 1e-11
MOST_ROUNDS = 12
SUMS_ERROR = 4e-13  # what the sums and the solver may leave of the columns that cancel to form a residual


@frozen()
class Loss:
    """Why a column has no variation of its own."""

    absorbed: bool  # the factors explain it alone
    partners: tuple[int, ...]  # otherwise, the columns that weigh most in explaining it


class Basis:
    """The working columns: `transform`' times the dense ones, less the factors' effects.

    The transform is upper triangular, so the controls span what they did. A treatment is changed only by controls
    and earlier treatments, and an outcome only by controls.
    """

    gram: Floats  # the working columns' cross-products, net of the factors
    norms: Floats  # theirs, before the factors are removed
    _inverse: Floats | None  # of the controls' cross-products, once it is needed

    def __init__(
        self,
        roles: Roles,
        sums: Sums,
        precision: Precision,
        effects: Effects | None,
        frame: Frame,
        sample: Sample,
        clock: Clock,
        *,
        settled: bool = False,
        start: "Basis | None" = None,
    ) -> None:
        """`settled` says that the columns are known to be independent and well conditioned."""
        self.roles, self.precision, self.effects, self.frame = roles, precision, effects, frame
        self._sample, self._clock = sample, clock
        self._slopes_error = sum(slope.rounding for slope in frame.slopes.values()) if effects else 0.0
        self.transform = np.eye(len(sums.gram))
        self.lost: dict[int, Loss] = {}
        self.refined = False
        self._removed: Mapping[Term, Floats] = {}
        earlier = start._elimination if start and not start.refined else None
        self._adopt(sums, earlier.solved if earlier else None, rough=3 * len(roles.controls) > 2 * len(roles.all))
        self.dense_norms, self._first_within = self.norms, self.gram.diagonal()
        if not settled:
            self._finish_solve(sums.gram)
            self._settle()

    def columns(self, chosen: Sequence[int]) -> Columns:
        weights = np.zeros((len(chosen), len(self.gram)))
        for row, column in enumerate(chosen):
            weights[row, column] = 1
        return Columns(self, weights)

    def partial_out(self, chosen: Sequence[int]) -> Columns:
        """What the controls and the effects leave of some working columns. The controls are factorised once."""
        left = self.columns(chosen)
        if chosen:
            controls = np.array(self.roles.controls, np.intp)
            if self._inverse is None:
                self._inverse = inverse(self.gram.take(controls, 0).take(controls, 1))
            left.weights[:, controls] = -self.gram.take(chosen, 0).take(controls, 1) @ self._inverse
        return left

    def formula(self, weights: Floats) -> Formula:
        return self.frame.formula(*self.expand(weights))

    def expand(self, weights: Floats) -> tuple[Floats, Mapping[Term, Floats]]:
        """k combinations of the working columns, as weights (k, columns) on the model's, less effects (levels, k)."""
        effects = self._elimination.effects(weights) if self._elimination else {}
        for factor, removed in self._removed.items():
            effects[factor] += removed @ weights.T
        return weights @ self.transform.T if self.refined else weights, effects

    def originals(self, columns: Sequence[int]) -> Floats:
        """The weights (k, k) that turn k working columns back into the dense ones, given the columns before them."""
        return np.linalg.inv(self.transform[np.ix_(columns, columns)]).T.astype(float, copy=False)

    def noise(self, weights: Floats) -> Floats:
        """The norm below which each of k combinations, `weights` (k, columns), is rounding error."""
        noise: Floats = np.abs(weights @ self.transform.T) @ self.precision.stored + self._effects_noise(weights)
        return noise

    def drift(self, weights: Floats) -> Floats:
        """The projection on the controls that the rounding of the sums may leave in each of k combinations."""
        rounding = (SUMS_ERROR + self._slopes_error) * self.norms
        rounding += 4e-15 * (self.dense_norms @ np.abs(self.transform) + self.effect_norms)
        drift: Floats = np.abs(weights) @ rounding
        return drift

    def _effects_noise(self, weights: Floats) -> Floats | float:
        return (1e-15 + self._slopes_error) * np.abs(weights) @ self.effect_norms if self._removed else 0.0

    def refine(self) -> None:
        """Take one more round, because the real residuals showed that the sums were not exact enough."""
        self._rebase(self._orthogonalise()[0])
        self._settle()

    def _finish_solve(self, total: Floats) -> None:
        """Only what the controls leave of the other columns is ever formed, so only that needs exact effects."""
        elimination, targets = self._elimination, self.roles.all[len(self.roles.controls) :]
        if elimination is None or elimination.left is None:
            return
        before = self.gram
        with self._clock("elimination"):
            elimination.finish(self._orthogonalise()[0][:, targets].T)
            if (np.abs(before - total + elimination.explained).diagonal() > 1e-10 * self.norms**2).any():
                elimination.finish(np.eye(len(total)))  # A thin part of the graph had hidden behind a small residual.
        self.gram = total - elimination.explained
        self._first_within = self.gram.diagonal()

    def _adopt(self, sums: Sums, start: Floats | None = None, *, rough: bool = False) -> None:
        self.norms = np.sqrt(sums.gram.diagonal())
        self._inverse = None
        with self._clock("elimination"):
            self._elimination = (
                self.effects.eliminate(sums.by_level, self.norms, start, rough=rough) if self.effects else None
            )
        self.gram = sums.gram - self._elimination.explained if self._elimination else sums.gram
        self.effect_norms = np.zeros(len(self.norms))
        if self.effects:
            for factor, table in self._removed.items():
                self.effect_norms += np.sqrt(self.effects.weights[factor] @ table**2)

    def _rebase(self, step: Floats) -> None:
        weights, self._removed = self.expand(step.T)
        self.transform, self.refined = weights.T.copy(), True
        self.transform[list(self.lost)] = 0
        self._elimination = None  # It may hold the last round's sums.
        with self._clock("sums"):
            columns = self.frame.formula(self.transform.T, self._removed)
            sums = sums_of(columns, self._sample.source, self.frame, list(self._removed))
        self._adopt(sums)

    def _settle(self) -> None:
        for _ in range(MOST_ROUNDS):
            step = self._next_step()
            if step is None:
                return
            self._rebase(step)
        raise NotEstimableError(
            "No convergence: the regressors are too nearly collinear for their rank to be decided. "
            "Centre the columns before taking powers or products of them, or leave some out."
        )

    def _next_step(self) -> Floats | None:
        """Drop the dependent columns. Returns the change that the others need, if any."""
        while True:
            step, pivots = self._orthogonalise()
            live = np.array(self.roles.all, int)
            columns = step[:, live]
            left = np.maximum(np.einsum("ij,ij->j", columns, self.gram @ columns), 0)
            cancelled = self.norms**2 @ columns**2
            at_most, dense = np.sqrt(left + 1e-14 * cancelled), self.transform @ columns
            spread = np.abs(dense[live, np.arange(len(live))]) * self.dense_norms[live]
            rounding = self.precision.bound(dense.T, self.precision.single[live] > 0, spread, at_most)
            dependent = live[at_most <= rounding + self._effects_noise(columns.T)]
            if not len(dependent):
                return None if (cancelled <= MOST_CANCELLATION**2 * left).all() else step
            for column in dependent.tolist():
                self._drop(column, step[:, column])
                if self.transform[column, self.roles.all].any():
                    return self._unmix(column)
                if pivots[column]:
                    break  # The later columns were reduced by this one, so they are judged again.

    def _orthogonalise(self) -> tuple[Floats, Mask]:
        """The step that makes the columns orthogonal as far as the sums can tell, and the columns used as pivots."""
        roles, width = self.roles, len(self.gram)
        step, pivots, floor = np.zeros((width, width)), np.zeros(width, bool), TRUSTED_PIVOT * self.norms**2
        live, count = np.array(roles.all, int), len(roles.controls)
        z, rest, gram = live[:count], live[count:], self.gram.take(live, 0).take(live, 1)
        root, stands = ordered_root(gram[:count, :count], floor[z])
        orthonormal, pivots[z] = root.compress(stands, 1), stands
        loadings = orthonormal.T @ gram[:count, count:]
        step[z[:, None], z], step[z[:, None], rest], step[rest, rest] = root, -orthonormal @ loadings, 1
        treatments, instruments = len(roles.treatments), len(roles.instruments)
        for block in (slice(treatments), slice(treatments, treatments + instruments)):
            if len(columns := rest[block]) > 1:
                left = gram[count:, count:][block, block] - loadings[:, block].T @ loadings[:, block]
                root, pivots[columns] = ordered_root(left, floor[columns])
                step[:, columns] = step[:, columns] @ root
        return step, pivots

    def _drop(self, column: int, remainder: Floats) -> None:
        shares = np.abs(self.transform @ remainder) * np.sqrt(np.maximum(self._first_within, 0))
        own, shares[column], shares[0] = shares[column], 0, 0
        partners = tuple(int(i) for i in np.argsort(-shares)[:3] if shares[i] > 1e-3 * own)
        within = self._first_within[column]
        absorbed = (
            within <= max(1e-11 * self.dense_norms[column] ** 2, self.precision.stored[column] ** 2) or not partners
        )
        self.lost[column] = Loss(bool(absorbed), () if absorbed else partners)
        self.roles = self.roles.without([column])

    def _unmix(self, column: int) -> Floats:
        """The step that takes a dropped column back out of those that an earlier round reduced by it."""
        live = self.roles.all
        step = np.zeros_like(self.gram)
        step[live, live] = 1
        step[column, live] = -self.transform[column, live] / self.transform[column, column]
        return step
