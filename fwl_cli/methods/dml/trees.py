"""Out-of-fold predictions by boosted trees. Each fold has one thread, so their number changes no digit."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from fwl_cli.batch import Floats, Ints, Mask

# What the trees miss of both steps biases the estimate. With a constant in each leaf, as by default, that is several
# standard errors under smooth confounding; with a line in each, it is a fraction of one.
LEARNER = {"num_leaves": 4, "min_data_in_leaf": 40, "learning_rate": 0.4, "linear_tree": True, "linear_lambda": 0.1}
_REPEATABLE = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "seed": 0, "verbosity": -1}
ROUND, MOST_TREES = 10, 1_000
PATIENCE, LEAST_GAIN = 2, 5e-4  # rounds in which the out-of-fold error does not fall by that share
# Too few trees miss the same curves in both steps, which is bias. Too many add noise that the steps do not share.
OVERSHOOT = 2  # times the number of trees that has the least error
TAIL = 0.001
LARGE_LEVEL = 5_000  # rows on average, from which a level's effect needs no second fit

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
        self,
        features: Features,
        categories: Sequence[int],
        absorbed: Sequence[Ints],
        weights: Floats,
        folds: Sequence[Mask],
        threads: int,
    ) -> None:
        """`features` is (rows, k), and `categories` are the places of those that are codes. A mask is held out."""
        self.weights, self.folds, self.threads = weights, folds, threads
        self.held_out = [features[fold] for fold in folds]
        coded = (codes.astype(np.intp) for codes in (*absorbed, *(features[:, place] for place in categories)))
        self.small_levels = [codes for codes in coded if len(codes) < LARGE_LEVEL * (codes.max() + 1)]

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

        A start is a prediction for all rows. The folds share the number of trees.
        """
        unit, limits = float(target.std()), (target.min(), target.max())
        learners, started = [], np.empty(len(target))
        for place, (fold, start) in enumerate(zip(self.folds, starts, strict=True)):
            start = np.clip(start, *limits)
            started[fold] = start[fold]
            learners.append(_Fold(self, place, (target - start) / unit))
        first = target - started
        least, best, predicted = self.squares(first), 0, started.copy()
        with ThreadPoolExecutor(self.threads, initializer=_silence) as pool:
            for trees in range(ROUND, MOST_TREES + 1, ROUND):
                for fold, more in zip(self.folds, pool.map(_Fold.grow, learners), strict=True):
                    predicted[fold] = started[fold] + unit * more
                left = target - np.clip(predicted, *limits)
                if (error := self.squares(left)) < (1 - LEAST_GAIN) * least:
                    least, best = error, trees
                elif trees >= max(OVERSHOOT * best, best + PATIENCE * ROUND):
                    break
        return (first, left, trees) if best else (first, first, 0)

    def squares(self, values: Floats) -> float:
        return float((self.weights * values * values).sum())


def _silence() -> None:
    """LightGBM writes to standard output, and each thread has a verbosity of its own, which parsing options sets."""
    lightgbm.Dataset(np.zeros((1, 1)), params=_REPEATABLE).construct()


class _Fold:
    """The trees that predict one fold.

    A level's effect in the linear start holds the mean of the other controls' curves in its few rows, which the trees
    would then learn too little of. So the effects are fitted again after every tree.
    """

    def __init__(self, fitter: CrossFitter, place: int, target: Floats) -> None:
        """`target` is what the start leaves, in all rows."""
        fold, self.features = fitter.folds[place], fitter.held_out[place]
        self.target, self.weights = target[~fold], fitter.weights[~fold]
        self.held_target, self.held_weights = target[fold], fitter.weights[fold]
        self.booster = lightgbm.Booster(LEARNER | _REPEATABLE, fitter.training[place].set_label(self.target))
        self.codes = [(codes[~fold], codes[fold]) for codes in fitter.small_levels]
        self.effects = [np.zeros(codes.max() + 1) for codes in fitter.small_levels]
        self.sizes = [np.bincount(c, self.weights, len(e)) for (c, _), e in zip(self.codes, self.effects, strict=True)]
        self.by_trees = np.zeros(len(self.features))

    def grow(self) -> Floats:
        """The prediction for the held-out rows after one more round."""
        before = self.booster.current_iteration()
        for _ in range(ROUND):
            self.booster.update(fobj=self._gradients if self.codes else None)
        if self.booster.current_iteration() > before:  # Otherwise no split was left.
            self.by_trees += np.asarray(self.booster.predict(self.features, start_iteration=before, num_threads=1))
        predicted: Floats = sum(
            (e[codes] for (_, codes), e in zip(self.codes, self.effects, strict=True)), self.by_trees
        )
        for (_, codes), sizes in zip(self.codes, self.sizes, strict=True):
            # A level that only this fold has takes its effect from its own rows, as in the start.
            sums = np.bincount(codes, self.held_weights * (self.held_target - predicted))
            predicted += (sizes[codes] == 0) * sums[codes] / np.bincount(codes, self.held_weights)[codes]
        return predicted

    def _gradients(self, by_trees: NDArray[Any], _: lightgbm.Dataset) -> tuple[Floats, Floats]:
        left = self.target - by_trees
        for (codes, _held), effects in zip(self.codes, self.effects, strict=True):
            left -= effects[codes]
        for (codes, _held), effects, sizes in zip(self.codes, self.effects, self.sizes, strict=True):
            change = np.bincount(codes, self.weights * left, len(sizes)) / np.where(sizes, sizes, 1)
            effects += change
            left -= change[codes]
        return -self.weights * left, self.weights
