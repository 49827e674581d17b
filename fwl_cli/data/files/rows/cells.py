"""A rough reading of a sheet's rows, before its columns have types: their numbers, and labels such as Total."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import islice
from sys import intern
from typing import NamedTuple

import numpy as np
import polars as pl

from fwl_cli.batch import Floats
from fwl_cli.data.csv.delimited import TextPiece
from fwl_cli.data.csv.rows import NUMBER, is_number, is_word
from fwl_cli.data.files.sheet import Hints, Piece, Sheet

TOTAL = (
    "(?:grand |sub[- ]?|sous[- ])?total(?:s|e|es|i)?|total g[eé]n[eé]ral|total geral|totale (?:complessivo|generale)|"
    "(?:ins)?gesamt|gesamt(?:summe|ergebnis)|(?:zwischen)?summe|(?:eind|sub)?totaal|razem|ogółem|toplam|итого?|всего|"
    "both sexes"
)
MEAN = "mean|average|avg|mittelwert|durchschnitt|moyenne|promedio|m[eé]dia|overall|sum|somme|suma|summa|ergebnis|all"
UNSPACED = "合計|合计|总计|總計|小計|小计|平均|합계|총계"
STATISTIC = r"median|min(?:imum)?|max(?:imum)?|count|n|s\.?d\.?|st(?:d|andard)?\.? ?(?:dev(?:iation)?\.?)?|variance"
KEYWORD = f"(?:{TOTAL}|{MEAN}|{UNSPACED})"
_LABEL = rf"\W*{KEYWORD}(?:[\W_].{{0,60}})?|.{{0,60}}(?:[\W_]{KEYWORD}|{UNSPACED})\W*"
# Every label has one of these. Looking for them takes no pattern, which is slow to compile.
STEMS = (
    *("h sexes", "total", "totaal", "gesamt", "sum", "somme", "ergebnis", "razem", "ogół", "toplam", "mean", "av"),
    *("mittelw", "durchschn", "moyenne", "medi", "média", "all", "тог", "ТОГ", "сего", "СЕГО", *UNSPACED.split("|")),
    *("max", "minimum", "count", "dev", "variance"),
)
_HEARD_COLUMNS = 200
_MOST_NUMERIC = 16
_SAMPLE_ROWS = 40


class Label(NamedTuple):
    row: int
    column: int
    text: str


class SheetCells:
    def __init__(self, sheet: Sheet, wanted: Collection[str], decimal: str | None) -> None:
        self.sheet, self._decimal = sheet, decimal
        asked = [at for at, name in enumerate(sheet.columns) if name in wanted]
        self._heard = list(dict.fromkeys([*asked[:_HEARD_COLUMNS], *range(len(sheet.columns))[:_HEARD_COLUMNS]]))
        self.head, self.tail = sheet.pieces[0].head(), sheet.pieces[-1].tail()
        self.is_short = len(sheet.pieces) == 1 and self.head == sheet.pieces[0]
        self._loaded: dict[int, pl.Series] = {}

    @cached_property
    def texts(self) -> list[int]:
        return [at for at in self._heard if self.sheet.dtypes[at] in (pl.String, pl.Categorical, pl.Enum)]

    @cached_property
    def first_cells(self) -> dict[int, list[str]]:
        """Of the columns that are stored as text."""
        columns = zip(self.texts, self.load(self.head, self.texts), strict=True)
        return {at: [(cell or "").strip() for cell in cells[:_SAMPLE_ROWS].to_list()] for at, cells in columns}

    @cached_property
    def numeric(self) -> list[int]:
        """Some columns of numbers, first those that the user named."""
        return list(islice(filter(self._is_numeric, self._heard), _MOST_NUMERIC))

    def _is_numeric(self, at: int) -> bool:
        if at not in self.first_cells:
            return self.sheet.dtypes[at].is_numeric()
        cells = self.first_cells[at]
        cells = cells[max(0, min(4, len(cells) - 3)) :][:12]  # A survey's questions come first.
        return sum(map(is_number, cells)) > sum(map(is_word, cells))

    def load(self, piece: Piece, positions: Sequence[int]) -> list[pl.Series]:
        if piece is not self.head:
            return piece.load(positions, Hints()) if positions else []
        if missing := [at for at in positions if at not in self._loaded]:
            self._loaded |= zip(missing, piece.load(missing, Hints()), strict=True)
        return [self._loaded[at] for at in positions]

    def numbers(self, piece: Piece, positions: Sequence[int]) -> Floats:
        """(rows, positions), with NaN where a cell is no number."""
        columns = [self._floats(at, cells) for at, cells in zip(positions, self.load(piece, positions), strict=True)]
        values = np.column_stack(columns)
        return np.where(abs(values) < 1e150, values, np.nan)

    def _floats(self, at: int, cells: pl.Series) -> Floats:
        cells = cells.alias("")
        if cells.dtype == pl.Float32 and len(cells) < 100_000:
            cells = cells.cast(pl.String)  # to keep the digits that it shows
        elif at in self.first_cells:
            cells, has_comma = cells.cast(pl.String), self._has_decimal_comma(at)
            plain = cells.cast(pl.Float64, strict=False)
            if has_comma or plain.null_count() > cells.null_count():
                digits = cells.str.extract(f"^\\s*({NUMBER})\\s*$").str.replace_all(r"^\(|−", "-")
                cells = digits.str.replace_all(f"[^-0-9eE{',' if has_comma else '.'}]", "").str.replace(",", ".")
            else:
                cells = plain
        return np.asarray(cells.cast(pl.Float64, strict=False).to_numpy())

    def _has_decimal_comma(self, at: int) -> bool:
        text = "\n".join(filter(is_number, self.first_cells[at]))
        if self._decimal or not ("," in text or self.sheet.separator == ";"):
            return self._decimal == ","
        if re.search(r"(?m),(?:\d\d?|\d{4,})\D*$|\.\d{3}[.,]|^-?0,", text):
            return True
        return self.sheet.separator == ";" and not re.search(r"(?m)\.(?:\d\d?|\d{4,})\D*$|^-?0\.", text)

    def labels(self, piece: Piece, *, statistics: bool = False) -> list[Label]:
        """The first label of each row that has one. With `statistics`, Min and SD count too."""
        if isinstance(piece, TextPiece):
            # Most of the text is digits, which are quicker to delete than to search.
            letters = piece.text().translate(None, b"0123456789.-").decode(errors="ignore")
            if not _has_stem(pl.Series([letters])):
                return []
        found: dict[int, Label] = {}
        coded = [at for at, names in self.sheet.labels.items() if _has_stem(pl.Series(list(names.values())))]
        positions = sorted({*self.texts, *coded})
        for at, cells in zip(positions, self.load(piece, positions), strict=True):
            cells = cells.alias("")
            if at in coded:
                cells = cells.cast(pl.Float64) if cells.dtype.is_numeric() else cells
                cells = cells.replace_strict(self.sheet.labels[at], default=None, return_dtype=pl.String)
            cells = cells.cast(pl.String)
            if _has_stem(cells) or (statistics and at not in self.numeric):
                cells, others = cells.str.strip_chars(), STATISTIC if statistics else "median"
                rows = cells.str.contains(f"(?i)^(?:{_LABEL}|(?:{others}) ?:?)$").arg_true()
                for row, text in zip(rows.to_list(), cells.gather(rows).to_list(), strict=True):
                    found.setdefault(row, Label(row, at, intern(text)))
        return sorted(found.values(), key=lambda label: label.row)


def _has_stem(texts: pl.Series) -> bool:
    return bool(texts.str.contains_any(list(STEMS), ascii_case_insensitive=True).any())
