"""What each format makes of one file: a header, and pieces that load alone."""

import errno
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path
from typing import Protocol, Self

import polars as pl

from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.result import Caution

MOST_COLUMNS = 100_000
PART_ROWS = 200_000


@frozen()
class Stored:
    """A regular file as it was when first seen. `name` is the user's, even where `path` is a temporary copy."""

    name: str
    path: Path
    size: int
    modified: int

    @classmethod
    def at(cls, path: Path, name: str) -> Self:
        status = path.stat()
        return cls(name, path.absolute(), status.st_size, status.st_mtime_ns)

    def read(self, start: int, stop: int) -> bytes:
        with self.reading(), self.path.open("rb") as stream:
            stream.seek(start)
            return stream.read(min(stop, self.size) - start)

    def lines_before(self, offset: int) -> int:
        step = 1 << 20
        return sum(self.read(start, min(start + step, offset)).count(b"\n") for start in range(0, offset, step))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around any access: a failure names the file, and so does a change to it."""
        with failures_of(self.name):
            try:
                yield
            finally:
                status = self.path.stat()
                if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
                    raise InputError(f"{self.name} changed while it was being read. Run again once it is complete.")


@contextmanager
def failures_of(name: str, *kinds: type[BaseException]) -> Iterator[None]:
    kinds += (OSError, pl.exceptions.PolarsError)
    try:
        yield
    except BaseException as error:
        # Each library that is written in Rust has a class of its own for a panic.
        if not isinstance(error, kinds) and type(error).__name__ != "PanicException":
            raise
        if os.strerror(errno.ENOMEM) in str(error):  # Polars' errors have no number.
            raise MemoryError from error
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {name}: {reason}.") from error
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"Cannot read {name}, which may be damaged or cut off: {reason}") from error


@frozen()
class Hints:
    """Columns of a text file that may be parsed straight to floats. Where that fails, they come as text."""

    floats: frozenset[int] = frozenset()
    decimal: str = "."
    marks: tuple[str, ...] = ()
    keep_na: bool = False  # a text column must still show its NA cells


class Piece(Protocol):
    @property
    def share(self) -> float:
        """Its size, where a full part is 1."""

    def head(self) -> "Piece":
        """Some first rows, or itself if it is small."""

    def tail(self) -> "Piece": ...

    def load(self, positions: Sequence[int], hints: Hints) -> list[pl.Series]: ...

    def locate(self, row: int) -> str: ...


@frozen()
class Sheet:
    name: str
    format: str
    columns: Sequence[str]
    dtypes: Sequence[pl.DataType]
    pieces: Sequence[Piece]
    rows: int  # an estimate, for text
    sample: Piece | None = None  # the first rows, where a String column may hold anything
    separator: str | None = None
    # The next three are by position.
    labels: Mapping[int, Mapping[float | str, str]] = field(default_factory=dict)  # of Stata's and SPSS's codes
    categoricals: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # the levels, if they are ordered
    faults: Mapping[int, str] = field(default_factory=dict)  # why a column cannot be used
    notes: tuple[Caution, ...] = ()
