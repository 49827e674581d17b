"""Numbers such as -999 and 9999, which surveys and instruments write for a missing value."""

import math
import re
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import polars as pl

from fwl_cli.data.types.labels import Labels
from fwl_cli.data.types.shapes import Seen

_NINES = [10**digits - 1 for digits in range(2, 13)]
_SENTINELS = frozenset(
    sign * float(f"{nines}.{decimals}") for sign in (1, -1) for nines in _NINES for decimals in ("0", "9", "99", "999")
)
# Beside 999 for "no answer" come 998 or 888 for "don't know" and the like. They are no ordinary values either.
_RELATIVES = frozenset(
    float(sign * code)
    for sign in (1, -1)
    for nines in _NINES
    for code in (nines - 1, nines - 2, nines - 3, nines // 9 * 8, nines // 9 * 7)
)
_CODES = {
    **{float(np.float32(code)): code for code in _SENTINELS if abs(code) < 1e4},
    **{code: code for code in _SENTINELS | _RELATIVES},
}
_NO_ANSWER = re.compile(
    r"(?i)refus|missing|(?:n.t|not) (?:know|appl|ask|ans|ascert|sure)|no (?:ans|resp)|inappl|unknown|^(?:dk|n/?a|iap)\b"
)


@dataclass
class Extremes:
    """The range of a column's ordinary values, and the codes beyond it."""

    least: float = math.inf
    most: float = -math.inf
    codes: dict[float, int] = field(default_factory=dict)  # how often each occurs
    kept: dict[float, Seen] = field(default_factory=dict)  # the first of each that passes the filter
    labels: Labels = field(default_factory=dict)  # of the codes that `doubtful_labels` found

    def add(self, other: "Extremes", part: int) -> None:
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)
        self.labels = self.labels or other.labels
        for code, count in other.codes.items():
            self.codes[code] = self.codes.get(code, 0) + count
        for code, seen in other.kept.items():
            self.kept.setdefault(code, replace(seen, part=part))

    @property
    def is_indicator(self) -> bool:
        return not self.codes and self.least >= 0 and self.most <= 1

    def sentinels(self) -> list[float]:
        """The codes in use that lie far outside the other values, if one is labelled, or all nines and repeated."""
        far = [code for code in self.codes if self._is_far(code)]
        is_telling = any(code in self.labels or (code in _SENTINELS and self.codes[code] > 1) for code in far)
        return sorted(code for code in far if code in self.kept) if is_telling else []

    def _is_far(self, code: float) -> bool:
        if code < 0 <= self.least <= self.most:
            return True
        if code in self.labels and self.least <= self.most:
            gap = max(self.least - code, code - self.most)
            return gap > (0 if _NO_ANSWER.search(self.labels[code]) else max(1, (self.most - self.least) / 4))
        if self.least >= self.most:
            return False  # With one other value, such as a price of 0 or 999, nothing shows the scale.
        gap, nearest = (self.least - code, -self.least) if code < 0 else (code - self.most, self.most)
        # 99 is too common a value to doubt unless the others are as small as the answers on a scale.
        times = 5 if abs(code) < 100 else 1.5
        return gap > times * max(self.most - self.least, nearest)


def doubtful_labels(labels: Labels) -> Labels:
    """Those of the codes that surveys keep for Refused and the like: negative, or 7 to 9, 77, 88, 98 and so on.

    One that continues a scale, such as -2 to 2 or 1 to 9, is doubted only if its label reads as no answer.
    """
    codes = sorted(code for code in labels if not isinstance(code, str))
    usual = [code for code in codes if code < 0 or code in (7, 8, 9) or code in _CODES]
    doubted = {code for code in usual if _NO_ANSWER.search(labels[code])}
    is_even = len(codes) > 3 and len({after - before for before, after in pairwise(codes)}) == 1
    for code in (code for code in usual if code > 0 and not is_even):
        if (code - 1 not in labels or code - 1 in doubted) and (code != 7 or 8 in labels):
            doubted.add(code)
    top, bottom = max([0, *(code for code in codes if code not in doubted)]), 0
    while bottom in labels and bottom - 1 in labels:
        bottom -= 1
    bottom = -top if -top in labels and -top - 1 not in labels else bottom if bottom >= -min(top, 3) else 0
    return {code: labels[code] for code in usual if code in doubted or code < bottom}


def find_extremes(cells: pl.Series, passes: pl.Series | None, labels: Labels | None = None) -> Extremes:
    """For most parts this is only a minimum and a maximum. `labels` are the doubtful ones."""
    least, most = _range(cells)
    codes = _CODES | {code: code for code in labels} if labels else _CODES
    if least not in codes and most not in codes:
        return Extremes(least, most)
    values = cells.alias("").cast(pl.Float64)
    is_code = values.is_in(list(codes))
    found = Extremes(*_range(values.filter(~is_code)), labels=labels or {})
    for value, count in values.filter(is_code).alias("value").value_counts().iter_rows():
        found.codes[code := codes[value]] = count
        for row in (values == value if passes is None else (values == value) & passes).arg_true().head(1):
            found.kept[code] = Seen(count, f"{code:.15g}", row)
    return found


def _range(cells: pl.Series) -> tuple[float, float]:
    least, most = cells.min(), cells.max()
    if isinstance(least, int | float) and isinstance(most, int | float) and least <= most:
        return least, most
    return math.inf, -math.inf
