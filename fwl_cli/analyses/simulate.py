"""Data with a known effect: y = 1.5 x + controls + noise."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import polars as pl
from numpy.random import RandomState
from numpy.typing import NDArray

EFFECT = 1.5
_NORMALS, _PARETOS = 40, 30
_LABELS = [f"C{number}" for number in range(31)]
_CONFOUNDING = 0.25  # of the controls' effect on y that also enters x
_BLOCK_ROWS = 1 << 14

Draw = Callable[[RandomState, int], NDArray[Any]]

# The order is that of a published demonstration, whose figures the default data reproduce. The coefficients and the
# noise follow. RandomState's stream is frozen across NumPy versions, unlike Generator's.
_DRAWS: tuple[Draw, ...] = (
    lambda random, rows: random.standard_normal(rows),
    lambda random, rows: random.standard_normal((rows, _NORMALS)),
    lambda random, rows: random.pareto(2, (rows, _PARETOS)),
    lambda random, rows: random.choice(len(_LABELS), rows),
)


def simulated_frames(rows: int, seed: int, *, confounded: bool = False) -> Iterator[pl.DataFrame]:
    """Blocks of y, x, c1 … c70 and category, equal to one draw of all the rows."""
    random = RandomState(seed)
    streams = [_split_off(random, draw, rows) for draw in _DRAWS]
    on_normals, on_paretos, on_dummies = np.split(
        random.uniform(-1, 1, _NORMALS + _PARETOS + len(_LABELS) - 1), [_NORMALS, _NORMALS + _PARETOS]
    )
    by_label = dict(zip(sorted(_LABELS), [0.0, *on_dummies], strict=True))
    on_labels = np.array([by_label[label] for label in _LABELS])
    names = [f"c{number + 1}" for number in range(_NORMALS + _PARETOS)]

    for x, normals, paretos, labels in zip(*streams, strict=True):
        # The Pareto columns stay out of x: their variance is infinite, so a few rows would decide the raw slope.
        light_tailed = normals @ on_normals + on_labels[labels]
        if confounded:
            x = x + _CONFOUNDING * light_tailed
        y = EFFECT * x + light_tailed + paretos @ on_paretos + random.standard_normal(len(x))
        controls = dict(zip(names, [*normals.T, *paretos.T], strict=True))
        yield pl.DataFrame({"y": y, "x": x, **controls, "category": pl.Series(_LABELS).gather(labels)})


def _split_off(random: RandomState, draw: Draw, rows: int) -> Iterator[NDArray[Any]]:
    """The blocks of `draw` from this point of the stream, while `random` moves on past them.

    Each variable's values are consecutive in the stream. Drawing them twice is the price of never holding them all.
    """
    copy = deepcopy(random)
    for _ in _blocks(random, draw, rows):
        pass
    return _blocks(copy, draw, rows)


def _blocks(random: RandomState, draw: Draw, rows: int) -> Iterator[NDArray[Any]]:
    for start in range(0, rows, _BLOCK_ROWS):
        yield draw(random, min(_BLOCK_ROWS, rows - start))
