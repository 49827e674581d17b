"""Out-of-fold predictions by boosted trees. Each fold has one thread, so their number changes no digit."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
from numpy.typing import NDArray

from fwl_cli.batch import Floats, Mask

# What the trees miss of both steps biases the estimate. With a constant in each leaf, as by default, that is several
# standard errors under smooth confounding; with a line in each, it is a fraction of one.
LEARNER = {"objective": "l2", "num_leaves": 6, "learning_rate": 0.2, "linear_tree": True, "linear_lambda": 1.0}
_REPEATABLE = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "seed": 0, "verbosity": -1}
ROUND, MOST_TREES = 10, 1_000
PATIENCE, LEAST_GAIN = 2, 5e-4  # rounds in which the out-of-fold error does not fall by that share
TAIL = 0.001

Features = NDArray[np.float32]


def tamed(values: Floats) -> Floats:
    """In units that single precision holds, and without the wild values that a leaf's line would follow."""
    low, middle, high = np.quantile(values, [TAIL, 0.5, 1 - TAIL])
    if high > low:
        values = np.clip(values, 2 * low - high, 2 * high - low)
    centred: Floats = values - middle
    return centred / (centred.std() or 1)


class CrossFitter:
    def __init__(
        self, features: Features, categories: Sequence[int], weights: Floats, folds: Sequence[Mask], threads: int
    ) -> None:
        """`features` is (rows, k), and `categories` are the places of those that are codes. A mask is held out."""
        self.weights, self.folds, self.threads = weights, folds, threads
        self.held_out = [features[fold] for fold in folds]

        def binned(fold: Mask) -> lightgbm.Dataset:
            options = LEARNER | _REPEATABLE
            rows = lightgbm.Dataset(
                features[~fold], weight=weights[~fold], categorical_feature=list(categories), params=options
            )
            return rows.construct()

        with ThreadPoolExecutor(threads, initializer=_silence) as pool:
            self.training = list(pool.map(binned, folds))

    def residuals(self, target: Floats, starts: Iterable[Floats]) -> tuple[Floats, Floats, int]:
        """What each fold's start leaves of `target` out of fold, what its trees then leave, and how many there are.

        A start is a prediction for all rows. The folds share the number of trees, which has the least error.
        """
        unit, limits = float(target.std()), (target.min(), target.max())
        boosters, predicted = [], np.empty(len(target))
        for fold, rows, start in zip(self.folds, self.training, starts, strict=True):
            start = np.clip(start, *limits)
            predicted[fold] = start[fold]
            boosters.append(lightgbm.Booster(LEARNER | _REPEATABLE, rows.set_label((target - start)[~fold] / unit)))
        first = best = target - predicted
        chosen = 0
        with ThreadPoolExecutor(self.threads, initializer=_silence) as pool:
            for trees in range(ROUND, MOST_TREES + 1, ROUND):
                for fold, more in zip(self.folds, pool.map(_grow, boosters, self.held_out), strict=True):
                    predicted[fold] += unit * more
                left = target - np.clip(predicted, *limits)
                if self.squares(left) < (1 - LEAST_GAIN) * self.squares(best):
                    best, chosen = left, trees
                elif trees >= chosen + PATIENCE * ROUND:
                    break
        return first, best, chosen

    def squares(self, values: Floats) -> float:
        return float((self.weights * values * values).sum())


def _silence() -> None:
    """LightGBM writes to standard output, and each thread has a verbosity of its own, which parsing options sets."""
    lightgbm.Dataset(np.zeros((1, 1)), params=_REPEATABLE).construct()


def _grow(booster: lightgbm.Booster, held_out: Features) -> Floats:
    """What one more round of trees adds to the prediction."""
    before = booster.current_iteration()
    for _ in range(ROUND):
        booster.update()
    if booster.current_iteration() == before:  # No split was left.
        return np.zeros(len(held_out))
    return np.asarray(booster.predict(held_out, start_iteration=before, num_threads=1), float)
