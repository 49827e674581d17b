"""Explanations the slow way, by refitting dense dummies. It shares no code with the product."""

from dataclasses import dataclass, field, replace

import numpy as np

from fwl_cli.analyses.explain import assemble
from tests.frames import reading, request_for
from tests.oracle import Dense, dummies


def explain(data, batch=37, held=True, benchmark=None, **options):
    with reading(data, batch, held):
        return assemble.explain(request_for("frame", **{"y": "y", "treat": "x"} | options), (benchmark or "").split())


def only(data, term="x", **options):
    (by_term,) = explain(data, **options).explanations
    return by_term[term]


def simulated(n=120, seed=0):
    random = np.random.default_rng(seed)
    g, h, arm = random.integers(0, 6, n), random.integers(0, 4, n), random.integers(0, 3, n)
    a, b = random.normal(size=n) + 0.3 * g, 100 + 5 * random.normal(size=n)
    x, v = 0.5 * a + 0.3 * h + random.normal(size=n), random.normal(size=n) - 0.4 * a
    noise = 0.6 * a + 0.05 * b + 0.4 * g - 0.3 * h + random.normal(size=n)
    return {
        "y": 0.3 * x + 0.2 * v + 0.3 * arm + noise,
        "y2": noise + random.normal(size=n),
        **{"x": x, "v": v, "a": a, "b": b, "z": x + random.normal(size=n)},
        **{name: np.char.add(name, codes.astype(str)) for name, codes in {"g": g, "h": h, "arm": arm}.items()},
        "w": random.uniform(0.2, 5, n),
        "f": random.integers(1, 4, n),
    }


def columns(data, term):
    """Every column that a term spans, with no reference level left out."""
    names = term.split(":")
    texts = [data[name] for name in names if data[name].dtype.kind == "U"]
    product = np.prod([np.ones(len(data["x"])), *(data[n] for n in names if data[n].dtype.kind != "U")], axis=0)
    return (dummies(*texts) if texts else 1) * product[:, None]


@dataclass(frozen=True)
class Brute:
    y: np.ndarray
    x: np.ndarray  # (rows, terms)
    controls: dict  # by name, each (rows, columns)
    weights: np.ndarray
    rows: np.ndarray  # their numbers in the input, from 1
    constant: bool
    data: dict = field(repr=False)

    @staticmethod
    def of(data, keep=None, y="y", treat="x", controls="", absorb="", weights=None, freq_weights=None, **options):
        """Frequency weights repeat the rows."""
        rows = np.arange(len(data["x"])) if keep is None else np.flatnonzero(keep)
        rows = np.repeat(rows, data[freq_weights][rows]) if freq_weights else rows
        data = {name: values[rows] for name, values in data.items()}
        x = [found[:, 1:] if found.shape[1] > 1 else found for found in (columns(data, t) for t in treat.split())]
        named = {term: columns(data, term) for term in f"{controls} {absorb}".split()}
        w = data[weights] if weights else np.ones(len(rows))
        return Brute(data[y], np.hstack(x), named, w, rows + 1, not options.get("no_intercept"), data)

    @property
    def base(self):
        return np.ones((len(self.y), int(self.constant)))

    def fit(self, keep=slice(None)):
        controls = [found[keep] for found in (self.base, *self.controls.values())]
        return Dense(self.y[keep], self.x[keep], controls, self.weights[keep])

    def solve(self, target, *regressors):
        root = np.sqrt(self.weights)
        return np.linalg.lstsq(np.hstack(regressors) * root[:, None], target * root, rcond=1e-11)[0]

    def residuals(self, target, *regressors):
        return target - np.hstack(regressors) @ self.solve(target, *regressors)

    def others(self, term):
        return np.delete(self.x, term, axis=1), self.base, *self.controls.values()

    def without(self, control):
        return replace(self, controls={name: found for name, found in self.controls.items() if name != control})

    def shifts(self, term=0):
        """Gelbach's auxiliary regressions, of each control's fitted contribution on the raw model."""
        coef = self.solve(self.y, self.x, self.base, *self.controls.values())
        start, found = self.x.shape[1] + self.constant, {}
        for name, values in self.controls.items():
            found[name] = -self.solve(values @ coef[start : start + values.shape[1]], self.x, self.base)[term]
            start += values.shape[1]
        return found

    def changes(self):
        """By row number, each term's change without one copy of that row."""
        full, every = self.fit().coef, np.arange(len(self.y))
        numbers, firsts = np.unique(self.rows, return_index=True)
        return {int(row): self.fit(every != first).coef - full for row, first in zip(numbers, firsts, strict=True)}

    def kept(self, removal):
        keep = np.ones(len(self.y), bool)
        for row, copies in zip(removal.rows, removal.copies or [1] * len(removal.rows), strict=True):
            keep[np.flatnonzero(self.rows == row)[:copies]] = False
        assert (~keep).sum() == removal.size
        return keep

    def variance_shares(self, term=0):
        squares = self.weights * self.residuals(self.x[:, term], *self.others(term)) ** 2
        return squares / squares.sum()
