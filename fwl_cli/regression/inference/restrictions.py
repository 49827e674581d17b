"""What a --test says: a pattern for the treatment terms that are all zero, or linear restrictions on any terms."""

import math
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import union, whole_name

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?![\w.])")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_WORD = re.compile(r"[^\s+*/(),=-]+")
_FORM = "A restriction is linear in the terms, as in 'a + 2 * b = 1, c = 0'."


class UnknownTermError(InputError):
    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


@frozen()
class Restrictions:
    """That `rows` times the terms' coefficients equal `values`. None follows from the others."""

    texts: Sequence[str]
    rows: Floats  # (restrictions, terms)
    values: Floats


def read_test(test: str, treatments: Sequence[str], controls: Sequence[str] = ()) -> list[int] | Restrictions:
    """The places of the treatments that match; or restrictions on the treatments and then the controls."""
    pieces = [test] if test in treatments else [piece.strip() for piece in re.split(r",(?![^()]*\))", test)]
    matches = [_matching(piece, treatments) for piece in pieces]
    if all(matches):
        return sorted(set().union(*matches))
    bases = [[name for name in controls if _is_column_of(name, piece)] for piece in pieces]
    if all(own or found for own, found in zip(bases, matches, strict=True)):
        columns = union((*bases, (treatments[at] for found in matches for at in found)))
        return _Parser(", ".join(f"{_quoted(name)} = 0" for name in columns), [*treatments, *controls]).restrictions()
    piece = pieces[matches.index([])]
    is_level = "=" in piece and any(term.startswith(piece.partition("=")[0] + "=") for term in treatments)
    if "=" in test and test not in controls and not (is_level and piece.count("=") == 1 and '"' not in piece):
        return _Parser(test, [*treatments, *controls]).restrictions()
    advice = f" For the control, write '{_quoted(piece)} = 0'." if piece in controls else ""
    raise UnknownTermError(
        f"--test: no treatment term matches '{piece}'. The terms are {_listed(treatments)}.{advice}", piece
    )


def _matching(pattern: str, terms: Sequence[str]) -> list[int]:
    """A term, a glob, or the name of the category, spline or polynomial whose columns the terms are."""
    if pattern in terms:
        return [terms.index(pattern)]
    return [
        i
        for i, term in enumerate(terms)
        if fnmatchcase(term, pattern) or term.startswith(f"{pattern}=") or _is_column_of(term, pattern)
    ]


def _is_column_of(term: str, basis: str) -> bool:
    return whole_name(term) != term and whole_name(term).replace(" ", "") == basis.replace(" ", "")


def _quoted(name: str) -> str:
    return name if name.isidentifier() else '"' + name.replace('"', '""') + '"'


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (", …" if len(names) > 12 else "")


class _Parser:
    """By recursive descent. An expression's value is its multiple of each term, and then its constant."""

    def __init__(self, test: str, names: Sequence[str]) -> None:
        self.test, self.names, self.at = test, names, 0

    def restrictions(self) -> Restrictions:
        found: list[tuple[str, Floats]] = []
        while not found or self._take(","):
            sides = [self._side()]
            while self._take("==") or self._take("="):
                sides.append(self._side())
            if len(sides) == 1:
                raise self._unexpected("'='")
            found += [(f"{a} = {b}", left - right) for (a, left), (b, right) in pairwise(sides)]
        if self.test[self.at :].strip():
            raise self._unexpected("a sign or a comma")
        kept: dict[str, Floats] = {}
        for text, row in found:
            if not row[:-1].any() or not np.isfinite(row).all():
                raise self._fault(f"'{text}' restricts no term.")
            rows = np.array([*kept.values(), row])
            if _is_independent(rows[:, :-1]):
                kept[text] = row
            elif _is_independent(rows):
                raise self._fault(f"'{text}' contradicts the restrictions before it.")
        rows = np.array(list(kept.values()))
        return Restrictions(list(kept), rows[:, :-1], -rows[:, -1])

    def _side(self) -> tuple[str, Floats]:
        start, value = self.at, self._sum()
        return self.test[start : self.at].strip(), value

    def _sum(self) -> Floats:
        value = self._product()
        while sign := self._take("+") or -self._take("-"):
            value = value + sign * self._product()
        return value

    def _product(self) -> Floats:
        value = self._factor()
        while (times := self._take("*")) or self._take("/"):
            other = self._factor()
            if times and not value[:-1].any():
                value, other = other, value
            if other[:-1].any():
                raise self._fault(f"a term is multiplied or divided by a term. {_FORM} An interaction is a:b.")
            if not times and not other[-1]:
                raise self._fault("it divides by zero.")
            value = value * other[-1] if times else value / other[-1]
        return value

    def _factor(self) -> Floats:
        self._take("")
        rest, value = self.test[self.at :], np.zeros(len(self.names) + 1)
        if name := self._bare_name(rest):
            self.at += len(name)
        elif quoted := _QUOTED.match(rest):
            name, self.at = quoted[1].replace('""', '"'), self.at + quoted.end()
        elif sign := self._take("+") or -self._take("-"):
            return sign * self._factor()
        elif self._take("("):
            value = self._sum()
            if not self._take(")"):
                raise self._unexpected("')'")
            return value
        elif (number := _NUMBER.match(rest)) and math.isfinite(float(number[0])):
            value[-1], self.at = float(number[0]), self.at + number.end()
            return value
        elif word := _WORD.match(rest):
            name = word[0]
        else:
            raise self._unexpected("a term or a number")
        if name not in self.names:
            raise UnknownTermError(
                f"--test {self.test!r}: the fit has no term '{name}'. Its terms are {_listed(self.names)}. "
                "A name with signs in it goes in double quotes.",
                name,
            )
        value[self.names.index(name)] = 1
        return value

    def _bare_name(self, rest: str) -> str | None:
        """The longest that starts `rest`, so that log(x) and arm=B need no quotes. A number does."""
        names = [name for name in self.names if rest.startswith(name) and not _WORD.match(rest, len(name))]
        name = max((name for name in names if not _NUMBER.fullmatch(name)), key=len, default=None)
        if name and any(re.match(r"\s*[-+*/]", name[len(other) :]) for other in names):
            raise self._fault(f"'{name}' is a term, and also arithmetic on another. Put each name in double quotes.")
        return name

    def _take(self, sign: str) -> int:
        self.at = len(self.test) - len(self.test[self.at :].lstrip())
        found = self.test.startswith(sign, self.at)
        self.at += len(sign) * found
        return int(found)

    def _unexpected(self, wanted: str) -> InputError:
        rest = self.test[self.at :].strip()
        return self._fault(f"{wanted} is missing {f'before {rest!r}' if rest else 'at the end'}. {_FORM}")

    def _fault(self, text: str) -> InputError:
        return InputError(f"--test {self.test!r}: {text}")


def _is_independent(rows: Floats) -> bool:
    rows = rows / np.abs(rows).max(axis=1, keepdims=True)
    return int(np.linalg.matrix_rank(rows / np.maximum(np.abs(rows).max(axis=0), 1e-300), 1e-10)) == len(rows)
