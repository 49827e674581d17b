"""From the names as typed to the columns of a file, and to the expressions that stand in place of one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate, chain, combinations, product

from fwl_cli.data.spec.expressions import columns_made_by, names_in
from fwl_cli.data.spec.sql.syntax import as_name, tokens_of
from fwl_cli.errors import InputError
from fwl_cli.records.request import Term, term_name, union

_SLOPES = re.compile(r"(.+?)\[(.*[^\s,].*)\]\s*")
_GLOB = re.compile(r"[^'\"]*[?[][^'\"]*|\*.*|.*\*")
_EXPANDED = re.compile(r"(?i)\s*(spline|poly|bins)\s*\(.*\)\s*")
_FACTOR = r"i\..+|(C|factor|as\.factor)\(.+\)"
# How other programs write a model.
_FORMULAS = (
    (r".+[#^&].+", "Write : between the columns of an interaction or a combined factor, as in a:b."),
    (_FACTOR, "Give the name alone, and add it to --categorical."),
    (r"[LFD]\d*\..+", "Write lag(x), lead(x, 2) or diff(x), with --panel and --time."),
    (r".*\+.*", "Put spaces or commas between the names, not +."),
)


class Names:
    """The columns that options may name: the header's, then the derived ones."""

    def __init__(self, header: Sequence[str], file: str) -> None:
        self.file = file
        self.expressions: dict[str, str] = {}  # the SQL of each column that was made in place
        self.mentions: dict[str, dict[str, str]] = {}  # for each SQL text, its names as typed and as the file has them
        self.options: dict[str, str] = {}  # that first named each of those columns
        self.spellings: dict[tuple[str, ...], str] = {}  # of the expressions, by their tokens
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
        if near := self._near(typed, 0.6):
            hint = f"Did you mean '{near}'?"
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

    def single(self, typed: str, option: str) -> str:
        """A column or an expression."""
        name, *others = [found] if (found := self.find(typed, option)) else self._expression(typed, option)
        if others:
            raise InputError(f"{option} takes single columns, but '{typed}' makes several. Make it a regressor.")
        return name

    def columns(self, typed: Iterable[str], option: str) -> tuple[str, ...]:
        found: list[str] = []
        for item in self._items(typed, option):
            if len(self._split(item, ":", option)) > 1:
                self.terms([item], option)
                raise InputError(f"{option} takes single columns, not '{item}'. For a product, write (a * b).")
            found += self._globbed(item, option) or [self.single(item, option)]
        return tuple(dict.fromkeys(found))

    def terms(self, typed: Iterable[str], option: str) -> tuple[Term, ...]:
        return distinct(term for item in self._items(typed, option) for term in self._expand(item, option))

    def treatments(self, typed: Iterable[str]) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
        """The treatments, and the terms of any a*b that lack a."""
        treat, moderators = list[Term](), list[Term]()
        for item in self._items(typed, "--treat"):
            sides = self._crossed(item, "--treat")
            for term in self._expand(item, "--treat"):
                (moderators if sides and term[0] not in sides[0] else treat).append(term)
        columns = set(union(term for term in treat if len(term) == 1))
        # A product that holds another treatment is part of that one's effect.
        treat += [term for term in moderators if columns.intersection(term)]
        return distinct(treat), distinct(term for term in moderators if columns.isdisjoint(term))

    def absorbed(self, typed: Iterable[str], option: str) -> tuple[tuple[Term, ...], dict[str, tuple[str, ...]]]:
        """The factors, and by the name of each that has them, the columns of its slopes."""
        factors, slopes = dict[frozenset[str], Term](), dict[str, tuple[str, ...]]()
        for item in self._items(typed, option):
            sloped = None if self._globbed(item, option) else _SLOPES.fullmatch(item)
            columns = self.terms([sloped[2]], option) if sloped else ()
            if joined := [term for term in columns if len(term) > 1]:
                raise InputError(f"{option}: a slope is on one number. Write ({' * '.join(joined[0])}) for a product.")
            for term in self._expand(sloped[1] if sloped else item, option):
                name = term_name(factors.setdefault(frozenset(term), term))
                slopes |= {name: union((slopes.get(name, ()), *columns))} if columns else {}
        return tuple(factors.values()), slopes

    def _items(self, typed: Iterable[str], option: str) -> Iterator[str]:
        for item in typed:
            yield from filter(str.strip, self._split(item, ",", option)) if item.strip(", ") else [item]

    def _expand(self, item: str, option: str) -> list[Term]:
        if sides := self._crossed(item, option):
            margins = (chosen for size in range(len(sides)) for chosen in combinations(sides, size + 1))
            return [term for chosen in margins for term in product(*chosen)]
        sides = [
            self._globbed(side, option) or self._expression(side, option) for side in self._split(item, ":", option)
        ]
        if terms := [term for term in product(*sides) if len(set(term)) == len(term)]:
            return terms
        raise InputError(f"{option}: '{item}' repeats a column. For a square, write '{as_name(sides[0][0])}^2'.")

    def _crossed(self, item: str, option: str) -> list[list[str]]:
        """The sides of a*b, if they are different columns or what SQL cannot multiply. Else it is a glob or SQL."""
        if "*" not in item or self._globbed(item, option):
            return []
        sides = self._split(item, "*", option)
        if len(sides) < 2 or not all(self.find(side, option) or _EXPANDED.fullmatch(side) for side in sides):
            return []
        found = [self._globbed(side, option) or self._expression(side, option) for side in sides]
        return found if len(union(found)) == sum(map(len, found)) else []

    def _split(self, item: str, mark: str, option: str) -> list[str]:
        """Split at a lone `mark`, except inside a column's own name, brackets or quotes."""
        rest, pieces = item.split(mark) if mark == "," else re.split(f"(?<![{mark}])[{mark}](?![{mark}])", item), []
        while rest:
            runs = list(accumulate(rest, lambda run, piece: run + mark + piece))
            named = (run for run in reversed(runs) if self.find(run, option))
            pieces.append(next(chain(named, filter(_is_closed, runs), runs)))
            rest = rest[runs.index(pieces[-1]) + 1 :]
        return pieces

    def _globbed(self, typed: str, option: str) -> list[str]:
        """The column of this name, or else those that it matches."""
        if (name := self.find(typed, option)) or not any(mark in typed for mark in "*?["):
            return [name] if name else []
        matches = [name for name in self.counts if fnmatchcase(name, typed)]
        matches = matches or [name for name in self.counts if fnmatchcase(_fold(name), _fold(typed))]
        return [self.once(name, option) for name in matches]

    def _expression(self, typed: str, option: str) -> list[str]:
        """The columns that it makes. However it is spaced, it keeps the name that it was first given."""
        sql = typed.strip()
        if _GLOB.fullmatch(sql):
            hint = "Slopes belong in --absorb." if _SLOPES.fullmatch(sql) else "`fwl columns` lists them."
            raise InputError(f"{option}: no column of {self.file} matches '{typed}'. {hint}")
        joined = re.split("[#^&+]" if option in ("--absorb", "--cluster", "--by") else "[#^&]", sql)
        is_formula = len(joined) > 1 and all(self.find(side, option) for side in joined)
        if is_formula or not is_sql(sql) or re.fullmatch(_FACTOR, sql):
            return [self.column(typed, option)]
        try:
            mentions = {name: self.in_sql(name, option) for name in names_in(sql, option)}
        except InputError:
            # A column's name may hold brackets or signs too.
            if not self._near(sql, 0.8):
                raise
            mentions = {}
        if not mentions:
            return [self.column(typed, option)]
        if re.fullmatch(r'"([^"]|"")*"', sql):
            return list(mentions.values())
        sql = self.spellings.setdefault(tokens_of(sql), sql)
        self.mentions[sql], names = mentions, columns_made_by(sql, option)
        self.options = dict.fromkeys(names, option) | self.options
        self.expressions |= {name: sql for name in names if name not in self.counts}
        if taken := [name for name in names if name in self.counts]:
            raise InputError(f"{option}: {self.file} already has '{taken[0]}'. Name such columns as '{sql}*'.")
        return names

    def _near(self, typed: str, cutoff: float) -> str | None:
        from difflib import get_close_matches

        return next((self.folded[near][0] for near in get_close_matches(_fold(typed), self.folded, 1, cutoff)), None)


def is_sql(typed: str) -> bool:
    """Whether it is more than a name, if it is no column's."""
    return bool(re.search(r"""(?i)[-+*/^%<>=(|"]|::|\s(is|and|or|like|ilike|between|when)\s|^not\s""", typed))


def distinct(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Each term once, however its columns are ordered."""
    found: dict[frozenset[str], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    return tuple(found.values())


def _is_closed(text: str) -> bool:
    bare = re.sub(r"""'[^']*'|"[^"]*\"""", "", text)
    return not re.search("['\"]", bare) and bare.count("(") + bare.count("[") <= bare.count(")") + bare.count("]")


def _fold(name: str) -> str:
    return name.strip().casefold()


def _listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
