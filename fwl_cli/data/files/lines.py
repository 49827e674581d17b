"""The lines, or rows, that `--lines` names."""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from fwl_cli.data.files.sheet import Stored
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen

END = sys.maxsize
_BLOCK = 1 << 20


@frozen()
class Lines:
    spans: tuple[tuple[int, int], ...] = ((1, END),)  # in order, from 1, and with both ends

    @property
    def first(self) -> int:
        return self.spans[0][0]

    @property
    def last(self) -> int:
        return self.spans[-1][1]

    def __contains__(self, line: int) -> bool:
        return any(first <= line <= last for first, last in self.spans)

    def rows(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """What is named of the rows from `start` to before `stop`, counted from 0."""
        spans = ((max(start, first - 1), min(stop, last)) for first, last in self.spans)
        return (span for span in spans if span[0] < span[1])

    def offsets(self, file: Stored) -> list[tuple[int, int]]:
        """Each span's first byte, after any byte order mark, and the byte after its last line feed."""
        starts = line_starts(file, (line for first, last in self.spans for line in (first, last + 1)))
        starts[0] = starts[0] or 3 * (file.read(0, 3) == "\ufeff".encode())
        return list(zip(starts[::2], starts[1::2], strict=True))


def parse_lines(text: str | None) -> Lines | None:
    if text is None:
        return None
    found = [re.fullmatch(r"\s*([0-9]{0,15})\s*-\s*([0-9]{0,15})\s*", item) for item in text.split(",")]
    spans = tuple((int(one[1] or 1), int(one[2] or END)) for one in found if one)
    in_order = all(0 < first <= last for first, last in spans) and all(a[1] < b[0] for a, b in pairwise(spans))
    if len(spans) < len(found) or not in_order:
        raise InputError(f"--lines takes rising ranges from 1, such as 4-250, 4-, -250 or 2-40,42-80, not {text!r}.")
    return Lines(spans)


def line_starts(file: Stored, lines: Iterable[int]) -> list[int]:
    """The offsets of lines given in order. One past the end starts at the file's size."""
    starts, at, line = [], 0, 1
    for wanted in lines:
        while line < wanted < END and at < file.size:
            feeds = np.flatnonzero(np.frombuffer(file.read(at, at + _BLOCK), np.uint8) == 10)[: wanted - line]
            line += len(feeds)
            at += int(feeds[-1]) + 1 if line == wanted else _BLOCK
        starts.append(at if line == wanted else file.size)
    return starts


def without(first: int, lines: Iterable[int], last: int) -> str:
    """The value of --lines that names those from `first` to `last` but for some."""
    ends = pairwise([first - 1, *sorted(lines), last + 1])
    return ",".join(f"{a + 1}-{b - 1}" for a, b in ends if b - a > 1)
