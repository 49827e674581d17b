"""Rows that sum or average others, and would pass for observations. A label raises the question; numbers settle it."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from fwl_cli.batch import Floats, Ints, Mask
from fwl_cli.data.csv.delimited import TextPiece
from fwl_cli.data.csv.header import name_key
from fwl_cli.data.files.lines import without
from fwl_cli.data.files.rows.cells import KEYWORD, MEAN, STATISTIC, TOTAL, UNSPACED, Label, SheetCells
from fwl_cli.data.files.rows.sums import is_far_larger, is_nearly_sum, match, moments, running, spread_of, together
from fwl_cli.data.files.sheet import Piece
from fwl_cli.data.spec.sql.syntax import as_name
from fwl_cli.errors import InputError

LEAST_ROWS = 10  # that a row without a label must sum
_LAST_ROWS = 3
_PROBED_COLUMNS = 3
_SEARCHED_BYTES = 8 << 20  # A longer file is searched whole only if there is a sign at one of its ends.
_SEARCHED_CELLS = 200_000
_SINGLE_CELLS = 200_000  # Beyond these, the rows between labels are added up as they are read.
_LONGEST_RUN = 2000  # of rows above a subtotal, where no other label marks their start
_MOST_SEARCHES = 30
_GROUPING_COLUMNS = 8
_COMPARED_CELLS = 20_000  # at a time
_ASIDE = r"(?: ?\(.*\)|,? (?:of |for )?all\b.*)?"  # after a label that is still bare


class Total(NamedTuple):
    piece: Piece
    row: int
    label: str


def named_totals(wanted: Collection[str]) -> frozenset[str]:
    """The labels that a filter names. It then decides on their rows."""
    return frozenset(one[1:-1] for one in wanted if re.fullmatch(f"(?is)'.*{KEYWORD}.*'", one))


def find_totals(files: Sequence[SheetCells], wanted: Collection[str], *, has_sign: bool = False) -> list[Total]:
    """In one file, or in several that continue each other. Raises InputError where a row is in doubt."""
    if not (files[0].numeric and (has_sign or any(map(_has_sign, files)))):
        return []
    rows = _Rows(
        files, [(cells, piece) for cells in files for piece in ([cells.head] if cells.is_short else cells.sheet.pieces)]
    )
    if not rows.filled.any():
        return []
    named, names, first = named_totals(wanted) if rows.labels else (), set(map(name_key, wanted)), files[0]
    filtered = {at for at in first.texts if name_key(first.sheet.columns[at]) in names} - {*first.numeric}
    is_named = np.array(
        [one.text in named and one.column in {*filtered, *first.sheet.labels} for one in rows.labels], bool
    )
    borne = rows.borne_out()
    if (doubtful := rows.doubtful(borne) & ~is_named).any():
        label = rows.labels[doubtful.argmax()]
        fact = f"is labelled {label.text!r}, but its numbers do not sum or average the other rows"
        raise rows.refusal(rows.marked[doubtful], rows.marked[borne], fact, label)
    rows.refuse_unlabelled(rows.marked[borne])
    rows.refuse_levels(rows.marked[borne], wanted, filtered)
    return [Total(*rows.place(rows.marked[at])[1:], rows.labels[at].text) for at in np.flatnonzero(borne & ~is_named)]


def refuse_total_folders(file: str, partitions: Mapping[str, str], wanted: Collection[str]) -> None:
    for name, value in partitions.items():
        if _is_total(value) and value not in named_totals(wanted):
            raise InputError(f"{file} seems to hold the totals of other files. {_by_filter(name, value)}")


def _by_filter(name: str, label: str) -> str:
    column = as_name(name)
    condition = f"{column} is distinct from '{label}'" if label else f"{column} is not null"
    quoted = f'"{condition}"' if re.fullmatch(r"[\w ']+", condition) else shlex.quote(condition)
    return f"Leave such rows out with --where {quoted}, or keep every row with --lines 1-."


def _has_sign(cells: SheetCells) -> bool:
    """Whether the file is worth reading whole."""
    if cells.is_short:
        return True
    sheet, head, tail = cells.sheet, cells.head, cells.tail
    # Each column of a long Parquet file costs the reading of a row group.
    positions = cells.numeric if sheet.sample else cells.numeric[:_PROBED_COLUMNS]
    first, last = cells.numbers(head, positions), cells.numbers(tail, positions)
    first = first[(~np.isnan(first)).any(axis=1).argmax() :] if len(first) else first
    ends = [(first[0], first[1:])] if len(first) else []
    ends += [(last[row], last[:row]) for row in range(-min(_LAST_ROWS, len(last)), 0)]
    if len(last) < LEAST_ROWS or any(_stands_out(row, others, sheet.rows) for row, others in ends):
        return True
    if sheet.rows * len(cells.numeric) <= _SINGLE_CELLS and _run_above(last):
        return True
    if isinstance(head, TextPiece):
        is_searched = head.file.size <= _SEARCHED_BYTES
    else:
        is_searched = sheet.rows * len(cells.texts) <= _SEARCHED_CELLS
    if is_searched:
        return any(cells.labels(piece) for piece in sheet.pieces)
    opening, closing = cells.labels(head), cells.labels(tail)
    # A rating of "average" is no reason, nor is a firm's name among the rows.
    often = Counter(label.text for label in (*opening, *closing))
    outer = [one for one in opening if one.row < _LAST_ROWS] + [
        one for one in closing if one.row >= len(last) - _LAST_ROWS
    ]
    if any(map(_is_total, often)) or any(often[label.text] < 5 for label in outer):
        return True
    return bool(opening and _Rows([cells], [(cells, head)]).borne_out().any())


def _stands_out(row: Floats, others: Floats, rows: int) -> bool:
    """Whether it dwarfs its neighbours as a total would, or lies at their centre as means would."""
    if len(others) < 2:
        return True
    kept, summed = np.nan_to_num(others), moments(others, row).sum(axis=0)
    with np.errstate(all="ignore"):
        # Even a sum of both signs grows with the root of the rows. The largest of a heavy tail must not pass for one.
        least = np.fmax(np.clip(rows**0.5 / 50, 2, 8) * abs(kept).max(axis=0), abs(kept.sum(axis=0)) / 2)
        towers = (abs(row) > least) & ((kept != 0).sum(axis=0) > 1)
        gaps = abs(summed[2] / summed[0] / spread_of(summed))[spread_of(summed) > 0]
    is_central = len(gaps) > 1 and gaps.max() < min(0.5, 4 / len(others) ** 0.5) and gaps.prod() < 1e-3
    return bool(towers.sum() > (0 if np.isnan(row).any() or len(row) <= _PROBED_COLUMNS else 1) or is_central)


def _run_above(values: Floats) -> int | None:
    """How many rows above it the last row sums, in two columns or more."""
    above = values[-2 : -_LONGEST_RUN - 2 : -1]
    with np.errstate(all="ignore"):
        is_near = abs(np.nancumsum(above, axis=0) - values[-1]) <= 1e-6 * abs(values[-1])
    is_telling = (abs(values[-1]) >= 30) | (values[-1] % 1 > 0)  # Small counts add up by accident.
    is_near &= np.cumsum(np.nan_to_num(above) != 0, axis=0) > 1
    runs = np.flatnonzero((is_near & is_telling).sum(axis=1)[1:] > 1) + 2
    return int(runs[0]) if len(runs) else None


def _is_total(text: str) -> bool:
    return bool(re.fullmatch(rf"(?i)\W*(?:{TOTAL}|{UNSPACED}){_ASIDE}\W*", text))


def _labels(cells: SheetCells, piece: Piece, values: Floats, *, is_last: bool) -> list[Label]:
    """Those of rows that have a number. Min and SD count only at the very end."""
    found = cells.labels(piece, statistics=is_last)
    has_number, closing = np.isfinite(values).sum(axis=1) > 0, len(values) - LEAST_ROWS
    statistics = set(filter(_is_statistic, {one.text for one in found}))
    return [one for one in found if has_number[one.row] and (one.row >= closing or one.text not in statistics)]


class _Rows:
    """A table's numbers in blocks. A row that has a label, is at an end or is the largest is a block of its own."""

    def __init__(self, files: Sequence[SheetCells], pieces: Sequence[tuple[SheetCells, Piece]]) -> None:
        self.pieces, self.positions = pieces, files[0].numeric
        self.is_single = sum(cells.sheet.rows for cells in files) * len(self.positions) <= _SINGLE_CELLS
        self.centre = np.full(len(self.positions), np.nan)
        self.labels: list[Label] = []  # whose `row` is a block
        blocks, firsts, places, count = [], [], [], 0
        for index, (cells, piece) in enumerate(pieces):
            if not len(values := cells.numbers(piece, self.positions)):
                continue
            labels = _labels(cells, piece, values, is_last=index == len(pieces) - 1)
            starts = self._starts(values, labels)
            found = np.searchsorted(starts, [one.row for one in labels]) + count
            self.labels += [Label(int(at), one.column, one.text) for one, at in zip(labels, found, strict=True)]
            blocks.append(self._moments(values, starts))
            firsts.append(values[starts])
            places.append(np.column_stack([np.full(len(starts), index), starts]))
            count += len(starts)
        width = len(self.positions)
        self.blocks: Floats = np.concatenate(blocks or [np.zeros((0, 4, width))])
        self.values: Floats = np.concatenate(firsts or [np.zeros((0, width))])  # of each block's first row
        self._places = np.concatenate(places or [np.zeros((0, 2), int)])
        self.filled: Mask = self.blocks[:, 0].sum(axis=1) > 0
        self.marked: Ints = np.array([label.row for label in self.labels], np.intp)

    def _starts(self, values: Floats, labels: Sequence[Label]) -> Ints:
        """Of a piece's blocks."""
        rows, marked = len(values), (label.row for label in labels)
        alone = np.array([*range(LEAST_ROWS), *range(rows - LEAST_ROWS, rows), *marked, *_largest(values)])
        starts = np.arange(rows) if self.is_single else np.union1d(alone, alone + 1)
        return starts[(starts >= 0) & (starts < rows)]

    def _moments(self, values: Floats, starts: Ints) -> Floats:
        self.centre = np.where(np.isnan(self.centre), np.fmin.reduce(values), self.centre)
        if self.is_single:
            return moments(values, self.centre)
        columns = (moments(values[:, [at]], self.centre[[at]]) for at in range(values.shape[1]))
        return np.dstack([np.add.reduceat(column, starts) for column in columns])

    def place(self, block: int) -> tuple[SheetCells, Piece, int]:
        index, row = self._places[block]
        cells, piece = self.pieces[index]
        return cells, piece, int(row)

    def _all_but(self, blocks: Ints) -> Mask:
        counted = np.ones(len(self.blocks), bool)
        counted[blocks] = False
        return counted

    @cached_property
    def _is_bare(self) -> Mask:
        """Total, as against Total Energies or North Total."""
        return self._where(partial(re.fullmatch, rf"(?i)\W*(?:{KEYWORD}|{STATISTIC}){_ASIDE}\W*"))

    def _where(self, test: Callable[[str], object]) -> Mask:
        passes = {text: bool(test(text)) for text in {label.text for label in self.labels}}
        return np.array([passes[label.text] for label in self.labels], bool)

    @cached_property
    def _families(self) -> list[Ints]:
        """Labels of one make in one column, such as North Total and South Total."""
        families, makes = defaultdict(list), {}
        for index, label in enumerate(self.labels):
            if label.text not in makes:
                word = re.search(rf"(?i)(?<![^\W_]){KEYWORD}(?![^\W_])|{UNSPACED}", label.text)
                makes[label.text] = (
                    (word[0].lower(), word.start() > 0, word.end() < len(label.text)) if word else label.text
                )
            families[label.column, makes[label.text]].append(index)
        return [np.array(family) for family in families.values()]

    def borne_out(self) -> Mask:
        """For each label, whether its row sums or averages a run of rows next to it, or all of them."""
        borne = sure = self._borne_together()
        if sure.all():
            return sure
        chance, is_whole = np.ones(len(borne)), np.zeros_like(borne)
        is_statistic = self._where(_is_statistic)
        for attempt in range(6):
            # At first no labelled row counts as data. Then names may, and outer totals span the inner ones.
            summing = borne | self._is_bare
            trials = [(~borne, np.ones_like(borne)), (summing, summing), (~borne & summing, summing)]
            trials += [(np.ones_like(borne), np.ones_like(borne)), (borne, borne)] if attempt < 2 else []
            for bounds, uncounted in {(a.tobytes(), b.tobytes()): (a, b) for a, b in trials}.values():
                found, whole = self._compare(self.marked[bounds], self.marked[uncounted])
                chance, is_whole = np.fmin(chance, found), is_whole | whole
            if attempt == 0:
                chance = np.fmin(chance, self._search(chance))
            before, borne = borne, (sure | self._judge(chance, is_whole)) & ~is_statistic
            if borne.all() or (borne == before).all():
                break
        return borne

    def _borne_together(self) -> Mask:
        """In whatever order the rows are, subtotals add up to what the other rows do."""
        borne, data = np.zeros(len(self.marked), bool), self._sum(self._all_but(self.marked))
        owns = [self._sum(self.marked[family]) for family in self._families]
        names = [own * ~self._is_bare[family[0]] for family, own in zip(self._families, owns, strict=True)]
        for family, own, named in zip(self._families, owns, names, strict=True):
            # Firms such as Total Energies may be among the rows that are summed.
            found = together(own, np.stack([data, data + sum(names) - named]), self.centre)
            borne[family] = len(family) > 1 and ((found.sums > 0) & (found.chance < 1e-5)).any()
        return borne

    def _sum(self, blocks: Ints | Mask) -> Floats:
        return np.asarray(self.blocks[blocks].sum(axis=0))

    def _compare(self, bounds: Ints, uncounted: Ints) -> tuple[Floats, Mask]:
        """With the run up to the bound above, the run down to the one below, all above, and all."""
        sums, edges = running(self.blocks, self._all_but(uncounted)), np.concatenate([[0], bounds, [len(self.blocks)]])
        chances, are_whole = [], []
        for at in np.array_split(self.marked, len(self.marked) * len(self.positions) // _COMPARED_CELLS + 1):
            above, below = edges[np.searchsorted(bounds, at)], edges[np.searchsorted(bounds, at, "right") + 1]
            runs = (sums[at] - sums[above], sums[below] - sums[at + 1], sums[at], sums[at] + sums[-1] - sums[at + 1])
            found = [match(self.values[at], run, self.centre) for run in runs]
            chances.append(np.min([one.chance for one in found], axis=0))
            are_whole.append(np.any([one.is_whole for one in found], axis=0))
        return np.concatenate(chances), np.concatenate(are_whole)

    def _search(self, chance: Floats) -> Floats:
        """With runs of any length above, since some groups may lack a subtotal."""
        found, sums = np.ones(len(chance)), running(self.blocks, self._all_but(self.marked))
        for index in np.flatnonzero(chance > 1e-6)[-_MOST_SEARCHES:]:
            if len(runs := sums[at := self.marked[index]] - sums[max(0, at - _LONGEST_RUN) : at]):
                tried = match(self.values[[at]], runs, self.centre)
                found[index] = np.where(tried.sums > 0, tried.chance * len(runs), 1).min()
        return found

    def _judge(self, chance: Floats, is_whole: Mask) -> Mask:
        """A row can be sure alone. Sums of small numbers are sure only together."""
        borne = np.zeros(len(chance), bool)
        fits = is_whole | (chance < 1e-2)
        is_total = self._where(_is_total)
        for family in self._families:
            borne[family] = chance[family] * len(family) < np.where(
                is_total[family], 2e-2, np.where(self._is_bare[family], 1e-3, 1e-5)
            )
            is_regular = len(family) > 1 and fits[family].mean() >= 0.75 and np.median(chance[family]) < 0.5
            if (is_regular and np.log(chance[family] + 1e-300).sum() < np.log(1e-5)) or borne[family].mean() >= 0.5:
                borne[family] |= fits[family]
            elif len(family) > 2 * LEAST_ROWS:
                borne[family] &= chance[family] < 1e-12  # A level that many rows have agrees now and then.
        return borne

    def doubtful(self, borne: Mask) -> Mask:
        """Rows that the numbers do not bear out, and whose label is no name or level either."""
        doubtful, at = np.zeros(len(borne), bool), self.marked
        first, last = np.flatnonzero(self.filled)[[0, -1]]
        is_unbroken = np.cumsum(self._all_but(at)[: last + 1] & self.filled[: last + 1])
        is_closing = is_unbroken[at] == is_unbroken[-1]  # Only labelled rows follow it.
        data, statistics = self._sum(self._all_but(at)), (is_closing & self._where(_is_statistic)).sum()
        for family in self._families:
            label, rows = self.labels[family[0]], at[family]
            if not self._is_bare[family[0]]:
                is_suffixed = re.search(rf"(?i){KEYWORD}\W*$", label.text)
                is_placed = len(family) > 1 or rows[0] == first or is_closing[family[0]]
                is_near = (
                    is_placed and data[0].max() >= LEAST_ROWS and is_nearly_sum(self._sum(rows), data, self.centre)
                )
                doubtful[family] = is_near or (bool(is_suffixed) and borne[family].mean() >= 0.5)
            elif _is_total(label.text):
                is_spaced = (np.diff(rows) > 1).all() and (rows[0] == first or is_closing[family[-1]])
                doubtful[family] = len(family) < 3 or is_spaced or borne[family].mean() >= 0.5
                if not (doubtful[family] | borne[family]).all():
                    # A level like others has numbers like theirs, and not a row for each of theirs.
                    counts = self._column(label.column).unique_counts().to_numpy()
                    is_even = len(counts) > 2 and (abs(counts / len(family) - 1) < 0.05).all()
                    doubtful[family] = is_even or is_far_larger(self._sum(rows), data, self.centre)
            elif len(family) == 1 and is_closing[family[0]]:
                # Further along a full row, "average" is as likely to be a rare answer. SD may be South Dakota.
                stands_apart = label.column == 0 or label.column in self.positions or np.isnan(self.values[rows]).any()
                is_mean = re.match(rf"(?i)\W*(?!all|m[eé]dia\b)(?:{MEAN}|median|m..imum|count|st|var)", label.text)
                doubtful[family] = bool((is_mean or statistics > 1) and stands_apart) or (borne & is_closing).any()
            else:
                doubtful[family] = borne[family].mean() >= 0.5
        return doubtful & ~borne

    def _column(self, position: int) -> pl.Series:
        return pl.concat(cells.load(piece, [position])[0].alias("").cast(pl.String) for cells, piece in self.pieces)

    def refuse_unlabelled(self, totals: Ints) -> None:
        counted = self._all_but(totals) & self.filled
        if len(rows := np.flatnonzero(counted)) <= LEAST_ROWS:
            return
        whole, last = self._sum(counted), rows[-_LAST_ROWS:]
        # World may be anywhere in the alphabet, but is the largest.
        largest = rows[_largest(self.values[rows])]
        alone = np.array([rows[0], *sorted({*largest} - {rows[0], *last})])
        ends = np.concatenate([alone, last])
        others = whole - np.concatenate([self.blocks[alone], self.blocks[last][::-1].cumsum(axis=0)[::-1]])
        found = match(self.values[ends], others, self.centre)
        is_sum = (found.sums > 1 - found.is_whole) & (found.chance < 1e-4)
        is_sum[1 : len(alone)] &= (found.sums > 1)[1 : len(alone)]
        is_mean = found.is_whole & (found.means > 1) & (found.chance < 1e-7)
        for index in np.flatnonzero((is_sum | is_mean) & (others[:, 0].max(axis=1) >= LEAST_ROWS)):
            fact = f"holds the {'total' if is_sum[index] else 'mean'} of the other rows"
            raise self.refusal(ends[index:] if index >= len(alone) else ends[[index]], totals, fact)
        # Subtotals without a label: each sums the rows back to the one before it.
        chain, values = list[int](), self.values[rows]
        while self.is_single and len(values) > 2 and (run := _run_above(values)):
            chain.insert(0, rows[len(values) - 1])
            values = values[: -run - 1]
        if len(chain) > 1 and not len(values):
            raise self.refusal(
                np.array(chain), totals, f"is the first of {len(chain)} subtotals of the rows above them"
            )

    def refuse_levels(self, totals: Ints, wanted: Collection[str], filtered: Collection[int]) -> None:
        """Totals under any name, such as T for both sexes, or under none, as SQL's ROLLUP leaves them."""
        counted, literals = self._all_but(totals) & self.filled, [one[1:-1] for one in wanted if one.startswith("'")]
        cells, weights = self.pieces[0][0], np.nan_to_num(abs(self.values)).T * counted
        for position in [at for at in cells.texts if at not in self.positions][: _GROUPING_COLUMNS * self.is_single]:
            texts = self._column(position).fill_null("")
            if position in filtered and texts.is_in(literals).any():
                continue  # The filter chooses among its levels.
            codes = texts.rank("dense").to_numpy()
            for code in sorted({np.bincount(codes, column).argmax() for column in weights}):
                own, others = np.flatnonzero(counted & (codes == code)), counted & (codes != code)
                # A row with a gap in a column of the model is dropped anyway.
                if (
                    len(own) > 1
                    and others.sum() >= LEAST_ROWS
                    and ((text := texts[int(own[0])]) or position not in filtered)
                ):
                    found = together(self._sum(own), self._sum(others)[None], self.centre)
                    if ((found.sums > 1) & (found.chance < 1e-6)).any():
                        level = f"{repr(text) if text else 'nothing'} in column {cells.sheet.columns[position]}"
                        fact = f"is the first of {len(own):,} with {level}, which together sum the other rows"
                        raise self.refusal(own, totals, fact, Label(0, position, text))

    def refusal(self, blocks: Ints, totals: Ints, fact: str, label: Label | None = None) -> InputError:
        """--lines overrides every guess, so its value must leave out the sure totals too."""
        cells, piece, row = self.place(blocks[0])
        message = f"{cells.sheet.name} seems to have a summary row at {piece.locate(row)}: it {fact}."
        own = [at for at in np.flatnonzero(self.filled)[[0, -1]] if self.place(at)[0] is cells]
        if len(own) < 2 or len(blocks) + len(totals) > LEAST_ROWS:
            ways = "Remove such rows, or name the lines that hold the data with --lines; --lines 1- keeps every row."
        else:
            first, last = self._line(own[0]), self._line(len(self.blocks) - 1)
            sure = [self._line(at) for at in totals]
            out = without(first, {*sure, *map(self._line, blocks)}, last)
            ways = f"Leave it out with --lines {out}, or keep it with --lines {without(first, sure, last)}."
        name = label and label.column not in self.positions and cells.sheet.columns[label.column]
        if label and name and len(blocks) + len(totals) > LEAST_ROWS and "'" not in label.text:
            ways = _by_filter(name, label.text)
        return InputError(f"{message} {ways}")

    def _line(self, block: int) -> int:
        _, piece, row = self.place(block)
        return int(piece.locate(row).split()[-1])


def _largest(values: Floats) -> Ints:
    return np.asarray(np.fmax(abs(values), 0).argmax(axis=0))


def _is_statistic(text: str) -> bool:
    return bool(re.fullmatch(f"(?i)(?:{STATISTIC}) ?:?", text))
