"""Solve the reduced system: densely when it is small, by iteration when well connected, by sparse LU when thin."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fwl_cli.batch import Floats, Ints
from fwl_cli.records.request import Allowance
from fwl_cli.regression.design.pairs import Matrix
from fwl_cli.regression.effects.schur import ROUNDING, Reduced

Operator = Callable[[Floats], Floats]

DENSE_LEVELS = 600
CHEAP, SMALL = 4, 2e6
TOLERANCE = 1e-13  # of the level means of a residual, against its column's norm
ROUGH = 1e-6  # enough for cross-products, whose error is its square
PATIENCE = 60  # iterations before a sparse factorisation is considered
MOST_ITERATIONS = 20_000
MOST_FLOPS = 5e10
FLOPS_PER_ENTRY = 20  # that a factorisation does in the time that an iteration takes for one entry and one column
NEAR = 48
BYTES_PER_ENTRY = 60  # of a sparse matrix and of its factors
RIDGE = 1e-11  # makes the singular system factorisable; the iteration removes its bias


class Solver:
    """Whether it converged is not judged here, but on the real residuals."""

    def __init__(self, system: Reduced, memory: Allowance) -> None:
        self.system, self.most_entries = system, memory.free // (2 * BYTES_PER_ENTRY)
        self.matrix: Matrix | None = None
        self.factor: Operator | None = None

    def __call__(
        self, right: Floats, norms: Floats, start: Floats | None = None, *, rough: bool = False
    ) -> tuple[Floats, Floats | None]:
        """`right` is (levels, r), the sums by level of r columns whose norms are `norms`.

        With `rough`, an iteration that converges quickly stops early, and returns what it leaves of `right` too.
        """
        system = self.system
        # Forming S takes about as long as an iteration for each multiplication that it takes for an entry of C.
        cheap = system.products <= max(CHEAP * system.entries, SMALL)
        if system.size <= DENSE_LEVELS and cheap:
            return system.root @ (system.root.T @ right), None
        scale = np.where(norms > 0, norms, 1)
        solution, left = np.zeros_like(right), right / scale
        if start is not None:
            solution, left = start / scale, (right - system.apply(start)) / scale
        if self.matrix is None and system.entries > SMALL and system.looks_thin():
            self._persevere(solution, left)
            return solution * scale, None
        rough &= self.matrix is None
        if rough and self._iterate(solution, left, PATIENCE // 2, ROUGH, impatient=True):
            return solution * scale, left * scale
        if rough or not self._iterate(solution, left, PATIENCE, impatient=not self.factor):
            self._persevere(solution, left)
        return solution * scale, None

    def _persevere(self, solution: Floats, left: Floats) -> None:
        """Where iteration is slow. It goes on until it has cost about as much as a factorisation would."""
        if self.matrix is None and self.system.formed_entries() <= self.most_entries:
            self.matrix = self.system.sparse()
            self._diagonal = self.matrix.diagonal()
        if self.matrix is not None and not self.factor:
            widths, work = self._ordering[1], FLOPS_PER_ENTRY * (self.matrix.nnz + 10 * len(left)) * left.shape[1]
            affordable = int(widths @ widths / work) if widths @ widths <= MOST_FLOPS else 0
            if affordable > PATIENCE and self._iterate(solution, left, affordable):
                return
        self._factorise()
        if not self._iterate(solution, left, 10 * PATIENCE):
            self._factorise(or_in_part=True)
            self._iterate(solution, left, MOST_ITERATIONS)

    def _apply(self, effects: Floats) -> Floats:
        system, matrix = self.system, self.matrix
        return system.apply(effects) if matrix is None or matrix.nnz > 3 * system.entries else matrix @ effects

    def _correct(self, solution: Floats, left: Floats, factor: Operator) -> None:
        """Iterative refinement, in place, for as long as it is quick.

        The factors magnify the rounding error that lies in the null space by 1 / RIDGE. That changes no fitted value,
        but beside a small residual it would spoil the step lengths of conjugate gradients.
        """
        before, weights = np.inf, self.system.weights[:, None]
        while TOLERANCE**2 / 100 < (squares := _dots(left, left / weights).max(initial=0)) < before / 10:
            step, before = factor(left), squares
            solution += step
            left -= self._apply(step)

    @cached_property
    def _diagonal(self) -> Floats:
        return self.system.diagonal()

    @property
    def _jacobi(self) -> Floats:
        stands = self._diagonal > ROUNDING * self.system.weights
        return (stands / np.where(stands, self._diagonal, 1))[:, None]

    def _iterate(
        self, solution: Floats, left: Floats, most: int, tolerance: float = TOLERANCE, *, impatient: bool = False
    ) -> bool:
        """Preconditioned conjugate gradients, in place, on the columns that are not yet done.

        If `impatient`, it stops as soon as its pace shows that `most` iterations will not do.
        """
        if self.factor:
            self._correct(solution, left, self.factor)
        precondition, pace = self.factor or self._jacobi.__mul__, [np.inf] * 3
        weights = self.system.weights[:, None]
        active = np.flatnonzero(_dots(left, left / weights) > (tolerance / 10) ** 2)
        # Each column lies together, since NumPy is slow along rows of a few numbers.
        residual, previous = np.asfortranarray(left[:, active]), np.ones(len(active))
        direction, moved = np.zeros_like(residual), np.zeros_like(residual)
        for done in range(1, most + 1):
            if not len(active):
                break
            step = np.asfortranarray(precondition(residual))
            product = _dots(residual, step)
            direction = step + direction * (product / previous)
            image = np.asfortranarray(self._apply(direction))
            curvature = _dots(direction, image)
            # Without curvature the direction lies in the null space, and only rounding error is left.
            moves = curvature > 1e-15 * _dots(direction, direction * weights)
            length = moves * product / np.where(moves, curvature, 1)
            moved += direction * length
            residual -= image * length
            squares = _dots(residual, residual / weights)
            going = moves & (squares > tolerance**2)
            previous = product
            if not going.all():
                left[:, active[~going]] = residual[:, ~going] * (tolerance > TOLERANCE)
                solution[:, active[~going]] += moved[:, ~going]
                active, previous = active[going], product[going]
                residual, direction, moved = (each.T[going].T for each in (residual, direction, moved))
            pace = [*pace[1:], float(squares.max())]
            if impatient and going.any() and pace[2] * min(pace[2] / pace[0], 1) ** ((most - done) / 2) > tolerance**2:
                break
        left[:, active] = residual
        solution[:, active] += moved
        return not len(active)

    def _factorise(self, *, or_in_part: bool = False) -> None:
        """With `or_in_part`, a matrix whose factors would fill in has only its entries near the diagonal factorised.

        Those hold its thin parts, such as chains, where iteration crawls. The well-connected core needs no help.
        """
        if self.factor or self.matrix is None:
            return
        from scipy.sparse import coo_array, diags_array
        from scipy.sparse.linalg import splu

        order, widths = self._ordering
        whole = widths @ widths <= MOST_FLOPS and widths.sum() <= self.most_entries
        if not whole and not (or_in_part and NEAR * len(order) <= self.most_entries):
            return
        matrix, ridge = self.matrix[order][:, order], RIDGE * self.system.weights[order]
        if not whole:
            entries = matrix.tocoo()
            near = np.abs(entries.row - entries.col) <= NEAR
            # What is left out goes to the diagonal, which keeps the matrix positive definite.
            ridge = 100 * ridge + np.bincount(entries.row[~near], np.abs(entries.data[~near]), len(order))
            matrix = coo_array((entries.data[near], (entries.row[near], entries.col[near])), matrix.shape)
        ridged = (matrix + diags_array(ridge)).tocsc()
        factors = splu(ridged, permc_spec="NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
        back, stands = np.argsort(order), self._jacobi > 0
        self.factor = lambda residual: factors.solve((residual * stands)[order])[back] * stands

    @cached_property
    def _ordering(self) -> tuple[Ints, Floats]:
        """An order that keeps entries near the diagonal, and each row's reach, which bounds its fill.

        Levels that meet most others, such as years, go last, where they add one row each.
        """
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        assert self.matrix is not None
        degrees = np.diff(self.matrix.indptr)
        hub = degrees > 10 * max(np.median(degrees), np.sqrt(len(degrees)) / 5)
        rest = np.flatnonzero(~hub)
        inner = self.matrix[rest][:, rest]
        order = reverse_cuthill_mckee(inner, symmetric_mode=True)
        links = inner.tocoo()
        position = np.argsort(order)
        reach = np.zeros(len(rest))
        np.maximum.at(reach, links.row, (position[links.row] - position[links.col]).astype(float))
        return np.concatenate([rest[order], np.flatnonzero(hub)]), reach + hub.sum()


def _dots(left: Floats, right: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->j", left, right)
    return dots
