"""A coefficient's cluster scores, with each cluster's residuals divided by a power of 1 − its leverage.

A cluster's leverage is its block of the hat matrix, U_g U_g'. A function of it acts on l'U_g' as the same function of
C = U_g'U_g acts on the loadings l. That takes a few products with C, by Lanczos's method.
Directions of leverage 1, such as a nested effect, hold no residual and are left out.
"""

from dataclasses import replace

import numpy as np

from fwl_cli.batch import Floats, Mask
from fwl_cli.errors import NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.regression.variance.clusters.products import ClusterProducts, Run, Vectors

UNBIASED = 0.5  # the power of CR2
LEFT_OUT = 1.0  # the power at which a score is the coefficient less that without the cluster
LEVERAGE_ONE = 1e-9
TOLERANCE = 1e-11
LOST = 1e-10  # the share of the loadings' squares, in directions of leverage 1, that is not rounding error
MOST_STEPS = 1000
SMALL = 0.05  # a leverage below which a power series is quicker than eigenvectors


@frozen()
class Corrected:
    scores: Floats  # (clusters, outcomes)
    needed: Mask  # (clusters,): without it, the coefficient is not identified
    df: float | None  # Satterthwaite's, at the power UNBIASED


class ClusterLeverage:
    def __init__(self, products: ClusterProducts) -> None:
        self.products = products
        self._found: dict[tuple[bytes, float], Corrected] = {}

    def corrected(self, pick: Floats, power: float) -> Corrected:
        """For the combination `pick` of the working regressors' coefficients. Full OLS asks for the same as FWL."""
        loadings = pick @ self.products.root
        norm = float(np.hypot.reduce(np.abs(loadings)))
        if (key := ((np.round(loadings / norm, 13) + 0.0).tobytes(), power)) not in self._found:
            self._found[key] = self._correct(loadings / norm, power)
        return replace(self._found[key], scores=self._found[key].scores * norm)

    def _correct(self, loadings: Floats, power: float) -> Corrected:
        scores, shares, images = [], [], []
        for run in self.products.runs():
            vector, own = _lanczos(run, run.each(loadings), power)
            scores.append(np.column_stack([run.dots(vector, run.residuals(i)) for i in range(self.products.outcomes)]))
            shares.append(own)
            if power == UNBIASED:
                images.append(run.split(run.apply(vector)))
        lost, kept = np.hstack(shares)
        df = _satterthwaite(kept, self.products.joined(images)) if images else None
        return Corrected(np.vstack(scores), lost > LOST, df)


def _lanczos(run: Run, start: Floats, power: float) -> tuple[Floats, Floats]:
    """(I − C)^−power times `start`; and (2, clusters), the sum of squares of U_g start at leverage 1, and below it."""
    basis, diagonal = [start], []
    beside: list[Floats] = []
    combination, shares = np.zeros((0, run.count)), np.zeros((2, run.count))
    waiting, check, growth = np.arange(run.count), 1, np.ones(run.count)
    for step in range(1, MOST_STEPS + 1):
        image = run.apply(basis[-1])
        if beside:
            image -= run.scaled(basis[-2], beside[-1])
        diagonal.append(run.dots(image, basis[-1]))
        image -= run.scaled(basis[-1], diagonal[-1])
        beside.append(np.sqrt(run.dots(image, image)))
        growth *= beside[-1]  # at most the residual, and about that where leverage is small
        if step >= check and growth[waiting].max() <= 10 * TOLERANCE:
            combination = np.pad(combination, [(0, step - len(combination)), (0, 0)])
            on, off = np.array(diagonal)[:, waiting], np.array(beside)[:, waiting]
            combination[:, waiting], shares[:, waiting], residual = _on_tridiagonal(on, off, power)
            waiting, check = waiting[residual > TOLERANCE], step + 1 + step // 8
            if not len(waiting):
                return sum(map(run.scaled, basis, combination), np.zeros_like(start)), shares
        basis.append(run.scaled(image, (beside[-1] > 1e-14) / np.maximum(beside[-1], 1e-14)))
    raise NotEstimableError(
        "No convergence in the clusters' leverage, which very uneven weights can cause. Use --se cr1 with --bootstrap."
    )


def _on_tridiagonal(diagonal: Floats, beside: Floats, power: float) -> tuple[Floats, Floats, Floats]:
    """The same on each cluster's tridiagonal form of C, (steps, clusters); and the residual of the solve by I − C."""
    combination, shares = np.zeros_like(diagonal), np.array([np.zeros_like(diagonal[0]), diagonal[0]])
    term, last, bound = (
        np.zeros_like(diagonal),
        np.zeros_like(diagonal[0]),
        diagonal.max(axis=0) + 2 * beside.max(axis=0),
    )
    term[0], binomial = bound < SMALL, 1.0
    for order in range(1, 100):
        combination += binomial * term
        last += term[-1]
        if np.abs(term).max() < 1e-16:
            break
        earlier, term, binomial = term, diagonal * term, binomial * (power + order - 1) / order
        term[1:] += beside[:-1] * earlier[:-1]
        term[:-1] += beside[:-1] * earlier[1:]
    large, steps = np.flatnonzero(bound >= SMALL), np.arange(len(diagonal))
    matrices = np.zeros((len(large), len(steps), len(steps)))
    matrices[:, steps, steps], matrices[:, steps[1:], steps[:-1]] = diagonal[:, large].T, beside[:-1, large].T
    values, vectors = np.linalg.eigh(matrices)
    stands, weights = 1 - values > LEVERAGE_ONE, vectors[:, 0]
    room = np.where(stands, 1 - values, 1)
    combination[:, large] = np.einsum("gij,gj->ig", vectors, weights * stands / room**power)
    last[large] = np.einsum("gj,gj->g", vectors[:, -1], weights / room)
    shares[:, large] = (weights**2 * ~stands).sum(axis=1), (weights**2 * values * stands).sum(axis=1)
    return combination, shares, np.abs(last) * beside[-1]


def _satterthwaite(own: Floats, images: Vectors) -> float:
    """(tr Ω)² / tr Ω², where Ω is the covariance of the CR2 scores under independent errors of one variance.

    Its diagonal is `own`, and its other entries are minus the inner products of `images`.
    """
    squares, trace = images.squares(), own.sum()
    # The squares of these would swamp the other entries, so they are never added and taken away again.
    heavy, light = np.flatnonzero(squares > trace), np.flatnonzero(squares <= trace)
    direct = np.square(images[heavy].cross(images))
    direct[range(len(heavy)), heavy] = 0
    between = direct.sum() + direct[:, light].sum()
    if len(light):
        between += images[light].squared_crosses() - np.square(squares[light]).sum()
    return float(trace**2 / (own @ own + between)) if trace > 0 else 1.0
