"""Refuse a folder in which one file repeats the first rows of another, which would count them twice."""

import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice, pairwise, takewhile
from pathlib import Path

from fwl_cli.data.files.inputs import unnumbered
from fwl_cli.data.files.sheet import Hints, Sheet
from fwl_cli.errors import InputError

_HEAD_BYTES = 1 << 16
_FEWEST_ROWS, _ENOUGH_ROWS, _MOST_ROWS = 4, 20, 200  # by which two files are compared
_CHANCE_BYTES = 80  # Rows that compress to no more, such as a run of zeros, may open two files by chance.


def refuse_repeats(named: Mapping[str, Sheet], partitions: Mapping[str, Mapping[str, str]]) -> None:
    """Under different key=value folders, the same text is not the same row."""
    sheets = {Path(name): sheet for name, sheet in named.items()}
    originals = {path: original for path in sheets if (original := unnumbered(path)) != path and original in sheets}
    namesakes = {*originals, *originals.values()}

    def opening(path: Path, most: int | None = None) -> list[bytes]:
        """Decoding rows costs about as much as reading a small file, so it is kept for the likely copies."""
        return _first_lines(path, most) or (_first_rows(sheets[path]) if path in namesakes else [])

    alike = defaultdict(list)
    for path, name in zip(sheets, named, strict=True):
        if len(rows := opening(path, _MOST_ROWS)) >= _FEWEST_ROWS:
            alike[hash((*partitions[name].items(), *rows[:_FEWEST_ROWS]))].append(path)
    for group in (group for group in alike.values() if len(group) > 1):
        # Once sorted, each file is next to the one with which it shares the most.
        for (rows, file), (others, other) in pairwise(sorted((opening(one), one) for one in group)):
            shared = [row for row, _ in takewhile(lambda pair: pair[0] == pair[1], zip(rows, others, strict=False))]
            is_telling = len(zlib.compress(b"\n".join(shared[1:]))) > _CHANCE_BYTES  # The first may be a header.
            is_namesake = originals.get(file) == other or originals.get(other) == file
            # Other files may share a preamble, or the same dates with nothing yet to report.
            is_mostly = 4 * len(set(rows) & set(others)) > 3 * min(len(set(rows)), len(set(others)))
            if len(shared) >= min(len(rows), _ENOUGH_ROWS) and (is_namesake or (is_telling and is_mostly)):
                first, copy = sorted((str(file), str(other)), key=len)
                raise InputError(
                    f"{copy} starts with the same rows as {first}, and may be another version of it. Move one away, "
                    "or choose the files with a glob. To read both, give each file a folder: part=1, part=2 and so on."
                )


def _first_rows(sheet: Sheet) -> list[bytes]:
    usable = [at for at in range(len(sheet.columns)) if at not in sheet.faults]
    columns = sheet.pieces[0].head().load(usable, Hints()) if sheet.pieces else []
    return [repr(row).encode() for row in zip(*(cells.head(_MOST_ROWS) for cells in columns), strict=True)]


def _first_lines(file: Path, most: int | None) -> list[bytes]:
    """The first lines of text that hold a digit, but for comments and narrow titles, which any two files may share."""
    if not file.is_file():  # A pipe can be read only once.
        return []
    with file.open("rb") as stream:
        start = stream.read(_HEAD_BYTES)
    whole = [] if b"\0" in start else start.splitlines()[: -1 if len(start) == _HEAD_BYTES else None]
    lines = list(islice(filter(re.compile(rb"(?!#)\D*\d").match, whole), most))
    separators = [len(line) - len(line.translate(None, b",;\t|")) for line in lines]
    last = sorted(separators[-9:])
    return [line for line, own in zip(lines, separators, strict=True) if 2 * own > last[len(last) // 2] or not last[-1]]
