"""The textbook answer, from dense dummies and `lstsq`. It shares no code with the product."""

from itertools import combinations

import numpy as np


def codes(*columns):
    return np.unique(
        np.column_stack([np.unique(c, return_inverse=True)[1] for c in columns]), axis=0, return_inverse=True
    )[1]


def dummies(*columns):
    found = codes(*columns)
    return np.eye(found.max() + 1)[found]


def without_singletons(factors):
    keep = np.ones(len(factors[0]), bool)
    while True:
        alone = keep & np.any([np.bincount(f[keep], minlength=f.max() + 1)[f] == 1 for f in factors], axis=0)
        if not alone.any():
            return keep
        keep &= ~alone


def orthonormal(matrix):
    if not matrix.shape[1]:
        return matrix
    u, s, _ = np.linalg.svd(matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300), full_matrices=False)
    return u[:, s > 1e-9 * s[0]]


class Dense:
    """Weighted least squares of `y` on `x` (n, terms) and `controls`, or 2SLS with `instruments`."""

    def __init__(self, y, x, controls, weights=None, instruments=None):
        root = np.sqrt(np.ones(len(y)) if weights is None else weights)
        y, x = y * root, x.reshape(len(y), -1) * root[:, None]
        span = orthonormal(np.column_stack([np.empty((len(y), 0)), *controls]) * root[:, None])
        self.n, self.k = len(y), span.shape[1] + x.shape[1]
        fitted = x
        if instruments is not None:
            exogenous = orthonormal(np.column_stack([span, instruments.reshape(len(y), -1) * root[:, None]]))
            fitted = exogenous @ (exogenous.T @ x)
        full = np.column_stack([fitted, span])
        coef = np.linalg.lstsq(full, y)[0]
        self.coef = coef[: x.shape[1]]
        self.residuals = y - np.column_stack([x, span]) @ coef
        self.influence = np.linalg.pinv(full)[: x.shape[1]].T
        self.leverage = (orthonormal(full) ** 2).sum(axis=1)

    @property
    def scores(self):
        return self.influence * self.residuals[:, None]

    def vcov(self, kind, k=None):
        df = self.n - (k or self.k)
        if kind == "iid":
            return self.residuals @ self.residuals / df * self.influence.T @ self.influence
        room = 1 - self.leverage
        power = {"hc2": 0.5, "hc3": 1}.get(kind)
        scores = self.scores if power is None else (self.scores[room > 1e-9].T / room[room > 1e-9] ** power).T
        return scores.T @ scores * (self.n / df if kind == "hc1" else 1)

    def clustered(self, clusters, k=None):
        total = 0
        for size in range(1, len(clusters) + 1):
            for chosen in combinations(clusters, size):
                sums = dummies(*chosen).T @ self.scores
                total = total - (-1) ** size * sums.T @ sums
        g = min(len(np.unique(cluster)) for cluster in clusters)
        return total * g / (g - 1) * (self.n - 1) / (self.n - (k or self.k))

    def newey_west(self, time, panel, lags):
        kernel = np.maximum(1 - np.abs(time[:, None] - time) / (lags + 1), 0) * (panel[:, None] == panel)
        return self.scores.T @ kernel @ self.scores * self.n / (self.n - self.k)

    def wald(self, vcov):
        return self.coef @ np.linalg.solve(vcov, self.coef)


def assert_matches(fit, dense, vcov, rtol=1e-9):
    """Both methods give the oracle's coefficients and SEs. `fit` is the product's record."""
    se = np.sqrt(vcov.diagonal())
    for method in (fit.ols, fit.fwl):
        found = [method[term] for term in fit.fwl]
        np.testing.assert_allclose([e.se for e in found], se, rtol=rtol)
        np.testing.assert_allclose([e.coef for e in found] / se, dense.coef / se, rtol=rtol, atol=rtol)
