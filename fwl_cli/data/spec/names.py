"""From the names as typed to the columns of a file."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import product

from fwl_cli.errors import InputError
from fwl_cli.records.request import Term, union

# How other programs write a model.
_FORMULAS = (
    (r".*\^\d+\)?", "For a power, use --derive 'x2 = x ^ 2'."),
    (r".+[#^&].+", "Write : between the columns of an interaction or a combined factor, as in a:b."),
    (r"i\..+|(C|factor|as\.factor)\(.+\)", "Give the name alone, and add it to --categorical."),
    (r".*\+.*", "Put spaces or commas between the names, not +."),
)


class Names:
    """The columns that options may name: the header's, then the derived ones."""

    def __init__(self, header: Sequence[str], file: str) -> None:
        self.file = file
        self.counts = Counter(name for name in header if name)
        self.folded: defaultdict[str, list[str]] = defaultdict(list)
        for name in self.counts:
            self.folded[_fold(name)].append(name)

    def add(self, name: str) -> None:
        if name in self.counts:
            raise InputError(f"--derive: {self.file} already has a column '{name}'. Choose another name.")
        self.counts[name] = 1
        self.folded[_fold(name)].append(name)

    def find(self, typed: str, option: str) -> str | None:
        """An exact name wins, then the only one that differs in case or outer spaces."""
        matches = [typed] if typed in self.counts else self.folded.get(_fold(typed), [])
        if len(matches) > 1:
            raise InputError(f"{option}: '{typed}' could mean {_listed(matches)}. Spell it as the file does.")
        return self.once(matches[0], option) if matches else None

    def once(self, name: str, option: str) -> str:
        if self.counts[name] > 1:
            raise InputError(
                f"{option}: the name '{name}' appears {self.counts[name]} times in the header of {self.file}. "
                "Rename all but one."
            )
        return name

    def column(self, typed: str, option: str) -> str:
        if name := self.find(typed, option):
            return name
        from difflib import get_close_matches

        near = get_close_matches(_fold(typed), self.folded, n=1)
        if near:
            hint = f"Did you mean '{self.folded[near[0]][0]}'?"
        else:
            hint = f"It has {_listed(list(self.counts))}. `fwl columns` lists them."
        if formula := next((fix for pattern, fix in _FORMULAS if re.fullmatch(pattern, typed)), None):
            hint = formula
        raise InputError(f"{option}: {self.file} has no column '{typed}'. {hint}")

    def in_sql(self, typed: str, option: str) -> str:
        try:
            return self.column(typed, option)
        except InputError as error:
            if self.folded.get(_fold(typed)):
                raise
            raise InputError(f"{error} If it is text, put it in single quotes: '{typed}'.") from None

    def columns(self, typed: Iterable[str], option: str) -> tuple[str, ...]:
        terms = self.terms(typed, option)
        if joined := [term for term in terms if len(term) > 1]:
            raise InputError(f"{option} takes single columns, not '{':'.join(joined[0])}'. Use --derive for a product.")
        return union(terms)

    def terms(self, typed: Iterable[str], option: str) -> tuple[Term, ...]:
        """Each term once, however its columns are ordered."""
        found: dict[frozenset[str], Term] = {}
        for item in typed:
            for term in self._expand(item, option):
                found.setdefault(frozenset(term), term)
        return tuple(found.values())

    def _expand(self, item: str, option: str) -> list[Term]:
        if name := self.find(item, option):
            return [(name,)]
        if "," in item and item.strip(", "):
            pieces = self._split(item, ",", option)
            return [term for piece in pieces if piece.strip() for term in self._expand(piece, option)]
        if ":" in item:
            sides = [self._matches(side, option) for side in self._split(item, ":", option)]
            terms = [term for term in product(*sides) if len(set(term)) == len(term)]
            if not terms:
                raise InputError(f"{option}: '{item}' repeats a column. For a square, use --derive 'x2 = x * x'.")
            return terms
        return [(name,) for name in self._matches(item, option)]

    def _split(self, item: str, mark: str, option: str) -> list[str]:
        """Split at `mark`, except inside a column's own name."""
        rest, pieces = item.split(mark), []
        while rest:
            size = next((n for n in range(len(rest), 1, -1) if self.find(mark.join(rest[:n]), option)), 1)
            pieces.append(mark.join(rest[:size]))
            rest = rest[size:]
        return pieces

    def _matches(self, typed: str, option: str) -> list[str]:
        if self.find(typed, option) or not any(mark in typed for mark in "*?["):
            return [self.column(typed, option)]
        matches = [name for name in self.counts if fnmatchcase(name, typed)]
        matches = matches or [name for name in self.counts if fnmatchcase(_fold(name), _fold(typed))]
        if not matches:
            raise InputError(f"{option}: no column of {self.file} matches '{typed}'. `fwl columns` lists them.")
        return [self.once(name, option) for name in matches]


def _fold(name: str) -> str:
    return name.strip().casefold()


def _listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
