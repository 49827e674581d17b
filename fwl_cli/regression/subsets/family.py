"""The solutions of every subset of some items, given the fit that has none of them.

The items' columns and the treatments are cleared of the other controls and the effects once, as if all were treatments.
Each subset is then a small regression among what is left. The one pass that follows tests those columns' real values,
as it does any fit's, and gathers the moments from which each variance follows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fwl_cli.batch import Floats, Ints, Mask, Sample
from fwl_cli.errors import NotEstimableError
from fwl_cli.records.request import Item, Model, term_name
from fwl_cli.records.result import ColumnUse, Fit
from fwl_cli.regression.clock import Clock
from fwl_cli.regression.equations import Equations
from fwl_cli.regression.partial.cholesky import inverse_root
from fwl_cli.regression.partial.columns import Regression
from fwl_cli.regression.residuals import ResidualPass, Solution, Task
from fwl_cli.regression.subsets.choice import EntangledError, terms_of, widest
from fwl_cli.regression.subsets.lines import Lines, by_fwl, by_ols, left_by
from fwl_cli.regression.subsets.moments import HELD_CELLS, Gathered, Moments, Products, pieces
from fwl_cli.regression.variance import variance_of
from fwl_cli.regression.variance.carriers import ENOUGH, LEAST, Carriers
from fwl_cli.regression.variance.sandwich import ROWS, Size

LEAST_PIVOT = 1e-5  # what the earlier columns may leave of one, as a share of its norm
LEAST_RESIDUAL = 1e-4  # as a share of what the fixed controls leave of the outcome


class Family:
    def __init__(
        self, model: Model, fullest: Model, items: Sequence[Item], sample: Sample, first: Sequence[Fit], like: Solution
    ) -> None:
        """`model` has none of the items; `first` holds its records, and `like` its solution."""
        self.model, self.fullest, self.items, self.sample = model, fullest, items, sample
        self.first, self.like, self.variance, self.clock = first, like, variance_of(model), Clock()
        self.terms = [term for term in terms_of(fullest, items) if term not in model.controls]
        try:
            together = replace(model, treat=(*self.terms, *model.treat), reference=fullest.reference)
            self.equations = Equations(together, sample, self.clock)
            self._check_rank()
            self._solve()
            self._pass()
        except (NotEstimableError, np.linalg.LinAlgError):
            raise EntangledError(widest(fullest, items, sample)) from None

    @cached_property
    def _owners(self) -> Mapping[int, list[Item]]:
        """For each of the items' columns, in order, the items that bring it."""
        expansions = (each for each in self.equations.design.expansions if each.term in self.terms)
        return {
            column: [item for item in self.items if term_name(each.term) in item.controls]
            for each in expansions
            for column in each.columns
        }

    def _entangled(self, *columns: int) -> EntangledError:
        owners = (self._owners[column][0] for column in columns if column in self._owners)
        return EntangledError(next(owners, widest(self.fullest, self.items, self.sample)))

    def _check_rank(self) -> None:
        """Every subset must keep the columns that the first fit kept, and all its own."""
        design, basis, first = self.equations.design, self.equations.basis, self.first[0]
        wanted = {*first.fwl, *(fit.outcome for fit in self.first)}
        for column, loss in basis.lost.items():
            if column in self._owners or design.names[column] in wanted:
                raise self._entangled(column, *loss.partners)
        treatments, outcomes = basis.roles.treatments, basis.roles.outcomes
        if (len(treatments), len(outcomes)) != (len(self._owners) + len(first.fwl), len(self.first)):
            raise self._entangled()
        if self.sample.n <= first.parameters + len(self._owners):
            raise self._entangled()

    def _solve(self) -> None:
        basis, count = self.equations.basis, len(self._owners)
        columns = basis.roles.treatments
        x, y = basis.partial_out(columns), basis.partial_out(basis.roles.outcomes)
        root = inverse_root(x.cross(x))
        orthonormal, coordinates = root.T @ x, basis.originals(columns) @ np.linalg.inv(root).T
        pivots = np.abs(coordinates.diagonal()) / np.linalg.norm(coordinates, axis=1)
        if pivots[:count].min(initial=1) < LEAST_PIVOT:
            raise self._entangled(columns[int(pivots[:count].argmin())])
        self._scale = np.sqrt(y.squares())
        explained = y.cross(orthonormal)
        # The residuals are scaled as the other columns are, so that their products stay in range.
        residuals = (y - explained @ orthonormal) * (1 / self._scale)
        self._regression = Regression(orthonormal, residuals, np.zeros((len(x), len(y))), np.eye(len(x)))
        names = [self.equations.design.names[column] for column in columns]
        z, treatments = coordinates[:count], coordinates[[names.index(name) for name in self.like.names]]
        brings = np.array([[item in owners for owners in self._owners.values()] for item in self.items], int)
        self.included: Mask = (np.arange(2 ** len(self.items))[:, None] >> np.arange(len(self.items)) & 1) @ brings > 0
        chunks = [self.included[some] for some in pieces(len(self.included), HELD_CELLS // 16 // len(x) ** 2 + 1)]
        solved = []
        for stage, method in (("fwl_step3", by_fwl), ("ols", by_ols)):
            with self.clock(stage):
                solved += [method(z, treatments, explained / self._scale[:, None], chunk) for chunk in chunks]
        self._lines = Lines.joined(solved)  # FWL's, then those of full OLS
        self._products, self._lacking = Products(len(x), len(y)), None
        if self.variance.needs_leverage:
            left = np.concatenate([self._products.squares(left_by(z, chunk)) for chunk in chunks])
            regressors = self._lines.regressors
            self._lacking = np.vstack([left, left]) - self._products.squares(regressors.mT @ regressors)

    def _pass(self) -> None:
        equations, variance, q = self.equations, self.variance, self._products.q
        tables = sum(equations.frame.sizes[factor] for factor in variance.scored) * len(self._products)
        if 8 * tables * (self.sample.memory.threads + 2) > equations.spare_bytes:
            raise self._entangled()
        by_row = ROWS in variance.units or self.like.hc1 is not None
        lines = self._lines if variance.needs_leverage else None
        moments = Moments(self.model, variance, self._products, by_row, lines, self._lacking)
        task = Task(self._regression, equations.basis, self.like.size, [""] * q, np.eye(q), tested=True, carried=False)
        if task.wide:
            raise self._entangled()
        with self.clock("residuals"):
            second = ResidualPass({"fwl": task}, equations.frame, self.sample, moments, self.clock)
            totals = second.run()
            found = totals["fwl"]
            if not second.converged(totals) or np.abs(found["gram"][:, :q] - np.eye(q)).max() > 1e-10:
                raise self._entangled()
            self._gathered = Gathered(moments, found["variance"], self.sample)
        # In units of each outcome's scale, (lines, outcomes).
        self._rss: Floats = found["rss"] + np.square(self._lines.errors).sum(axis=2)
        noise = equations.basis.noise(self._regression.residuals.weights)
        self._inexact: Mask = (self._rss > np.maximum(LEAST_RESIDUAL, 100 * noise) ** 2).all(axis=1)
        # A subset's columns are combinations of those that were tested, which bounds what is left in them.
        drift = np.linalg.norm(found["drift"][:q]) + found["drift"][q:] / np.sqrt(self._rss.clip(1e-300))
        self._orthogonality: list[float] = drift.max(axis=1).tolist()

    def groups(self) -> Iterator[tuple[Ints, int]]:
        """Some subsets at a time, with the number of columns that each of them adds."""
        added = self.included.sum(axis=1)
        for columns in np.unique(added).tolist():
            alike = np.flatnonzero(added == columns)
            for some in pieces(len(alike), self._gathered.at_once(len(self.like.names))):
                yield alike[some], columns

    def bits(self, control: str) -> int:
        """Those of the items that bring it."""
        return sum(1 << bit for bit, item in enumerate(self.items) if control in item.controls)

    @cached_property
    def uses(self) -> Mapping[str, ColumnUse]:
        return self.equations.design.uses(self.terms, ())

    def solutions(self, places: Ints, columns: int, outcome: int) -> list[Solution | None]:
        """Of some lines that each add `columns` columns: FWL's, or after all those, the lines of full OLS.

        None where the moments cannot give it.
        """
        like, lines, scale = self.like, self._lines[places], self._scale[outcome]
        size = Size(like.size.n, like.size.parameters + columns, like.size.cluster_parameters + columns)
        arguments = lines, places, outcome, self._rss[places, outcome], size
        covariance, sound = self._gathered.covariance(self.variance, *arguments)
        sound &= self._inexact[places]
        hc1 = like.hc1 is not None and places[0] < len(self.included) and variance_of(replace(self.model, se="hc1"))
        robust = self._gathered.covariance(hc1, *arguments)[0].vcov[:, None] * scale**2 if hc1 else None
        carriers: list[dict[int, Carriers]] = [{} for _ in places]
        if units := self.variance.units:
            numbers = np.array(list(self._gathered.effective_numbers(units, lines).values()))
            least = numbers.min(axis=0)
            sound &= (least > 1.001 * LEAST).all(axis=1)  # Naming the row that a term rests on takes its own pass.
            for i, term in np.argwhere(least < ENOUGH).tolist():
                carriers[i][term] = Carriers(float(least[i, term]), units[int(numbers[:, i, term].argmin())], None)
        vcov, *one_way = (each[:, None] * scale**2 for each in (covariance.vcov, *covariance.one_way))
        coef, rss = lines.coef[:, :, [outcome]] * scale, self._rss[places][:, [outcome]] * scale**2
        sound &= np.isfinite(vcov).all(axis=(1, 2, 3))
        # The columns in `like` are not these subsets', but no figure is drawn from them.
        terms = len(like.names)
        like = replace(like, offset=np.zeros((terms, 1)), bread=np.eye(terms), exact=np.zeros(1, bool), size=size)
        return [
            replace(
                like,
                rows=lines.rows[i],
                coef=coef[i],
                rss=rss[i],
                covariance=replace(covariance, vcov=vcov[i], one_way=[each[i] for each in one_way]),
                hc1=None if robust is None else robust[i],
                carriers=carriers[i],
                thin=carriers[i] if self.model.df == "effective" else {},
                orthogonality=self._orthogonality[place],
            )
            if sound[i]
            else None
            for i, place in enumerate(places.tolist())
        ]
