"""Writing results: a file appears whole or not at all, and never in place of an input."""

import glob
import os
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from queue import Empty, Full, Queue
from threading import Event
from typing import BinaryIO, Literal, cast

import polars as pl
from polars.io.plugins import register_io_source

from fwl_cli.errors import InputError

_STANDARD_INPUT, _STANDARD_OUTPUT, _STANDARD_ERROR = 0, 1, 2
_POLL_SECONDS = 0.02
_SLICE_CELLS = 1 << 18
# A reader holds a whole row group, so wide frames get shorter ones.
_GROUP_ROWS, _GROUP_CELLS = 1 << 17, 1 << 21


@contextmanager
def whole_file(path: str | Path, inputs: Iterable[str | Path] = ()) -> Iterator[BinaryIO]:
    """A binary stream whose bytes become `path` when the block ends well. "-" is standard output.

    `inputs` are as the user gave them: files, folders, globs or "-". A pipe or device is written directly.
    """
    check_destination(path, inputs)
    try:
        with _open(path) as stream:
            yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _cannot_write(path, error.strerror or str(error)) from None


def check_destination(path: str | Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse a destination that is an input or cannot be written. Cheap, so call it before long work."""
    if not str(path):
        raise InputError("The name of an output file is empty. Give a path, or - for standard output.")
    descriptor = _descriptor(path)
    target = _status(path if descriptor is None else descriptor)
    if target and stat.S_ISDIR(target.st_mode):
        raise _cannot_write(path, "it is a folder; name a file")
    if target and not stat.S_ISREG(target.st_mode):
        return
    for source in inputs:
        if target and any(os.path.samestat(target, each) for each in _statuses(source)):
            raise _cannot_write(path, "it is the input; choose another name")
    if descriptor is None:
        folder = Path(os.path.realpath(path)).parent
        if not _status(folder) or str(path).endswith(os.sep):
            raise _cannot_write(path, "its folder does not exist")
        # Renaming would replace even a read-only file.
        if not os.access(folder, os.W_OK) or (target and not os.access(path, os.W_OK)):
            raise _cannot_write(path, "permission denied")


def check_apart(path: str | Path, other: str | Path, reason: str) -> None:
    """Refuse two destinations that are one, under any names."""
    first, second = (_status(each if (number := _descriptor(each)) is None else number) for each in (path, other))
    if os.path.samestat(first, second) if first and second else os.path.realpath(path) == os.path.realpath(other):
        raise _cannot_write(path, reason)


def frame_format(path: str | Path) -> Literal["csv", "parquet"]:
    """The format that a destination's name asks for. A name without an ending, as a pipe's is, means CSV."""
    ending = Path(path).suffix.lower()
    if ending in (".parquet", ".pq"):
        return "parquet"
    if ending in (".csv", ""):
        return "csv"
    raise _cannot_write(path, f"rows are written as .csv or .parquet, not as {ending}")


def write_frames(
    frames: Iterable[pl.DataFrame], path: str | Path, inputs: Iterable[str | Path] = (), names: Sequence[str] = ()
) -> None:
    """Write one or more frames of one schema as one file, holding only a few at a time.

    `names` replace the frames' own. In CSV they may repeat.
    """
    write = _write_parquet if frame_format(path) == "parquet" else _write_csv
    with whole_file(path, inputs) as stream:
        relay = _Relay(stream)
        try:
            write(chain.from_iterable(map(_slices, frames)), names, cast(BinaryIO, relay))
        except (OSError, pl.exceptions.PolarsError) as error:
            raise relay.fault or error from None


def _slices(frame: pl.DataFrame) -> Iterable[pl.DataFrame]:
    """Polars buffers a fixed number of frames, whatever their size."""
    return frame.iter_slices(max(1, _SLICE_CELLS // frame.width)) if frame.height else [frame]


class _Relay:
    """Keeps a stream's own error, since Polars passes on only its text."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        self.fault: BaseException | None = None

    def write(self, data: bytes) -> int:
        try:
            return self.stream.write(data)
        except BaseException as error:
            self.fault = error
            raise

    def flush(self) -> None:
        """Closing the stream flushes it."""


def _write_csv(frames: Iterator[pl.DataFrame], names: Sequence[str], stream: BinaryIO) -> None:
    for position, frame in enumerate(frames):
        if position == 0:
            pl.DataFrame([[name or None] for name in names or frame.columns]).write_csv(stream, include_header=False)
        # Most readers skip a blank line, and would lose the row.
        frame.write_csv(stream, include_header=False, null_value='""' if frame.width == 1 else "")


def _write_parquet(frames: Iterator[pl.DataFrame], names: Sequence[str], stream: BinaryIO) -> None:
    """Polars pulls frames on threads of its own. They are made on this one, where errors and Ctrl-C keep their type."""
    if names:
        frames = (frame.rename(dict(zip(frame.columns, names, strict=True))) for frame in frames)
    first = next(frames)
    handed: Queue[pl.DataFrame] = Queue(maxsize=1)
    ended = Event()

    def receive(*_: object) -> Iterator[pl.DataFrame]:
        while not (ended.is_set() and handed.empty()):
            with suppress(Empty):
                yield handed.get(timeout=_POLL_SECONDS)

    source = register_io_source(receive, schema=first.schema, validate_schema=True)
    group_rows = max(1, min(_GROUP_ROWS, _GROUP_CELLS // first.width))
    with ThreadPoolExecutor(1) as pool:
        try:
            sink = pool.submit(source.sink_parquet, stream, row_group_size=group_rows, engine="streaming")
            for frame in chain([first], frames):
                while not _offer(handed, frame):
                    if sink.done():
                        return sink.result()
        finally:
            ended.set()
        return sink.result()


def _offer(queue: Queue[pl.DataFrame], frame: pl.DataFrame) -> bool:
    with suppress(Full):
        queue.put(frame, timeout=_POLL_SECONDS)
        return True
    return False


def _cannot_write(path: str | Path, reason: str) -> InputError:
    name = "standard output" if str(path) == "-" else path
    return InputError(f"Cannot write {name}: {reason[:1].lower()}{reason[1:]}.")


def _status(file: str | Path | int) -> os.stat_result | None:
    try:
        return os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    except (OSError, ValueError):
        return None


def _statuses(source: str | Path) -> Iterator[os.stat_result]:
    """Of every file that an input stands for."""
    if str(source) == "-":
        yield from filter(None, [_status(_STANDARD_INPUT)])
        return
    matches = [source] if _status(source) else glob.iglob(str(source), recursive=True)  # noqa: PTH207
    for match in map(Path, matches):
        yield from filter(None, map(_status, match.rglob("*") if match.is_dir() else [match]))


def _descriptor(path: str | Path) -> int | None:
    """The open descriptor that `path` names. Opening it afresh would lose a shell's `>>`."""
    name = str(path)
    if name.startswith(("/dev/fd/", "/proc/self/fd/")) and Path(name).name.isdecimal():
        return int(Path(name).name)
    return {"-": _STANDARD_OUTPUT, "/dev/stdout": _STANDARD_OUTPUT, "/dev/stderr": _STANDARD_ERROR}.get(name)


@contextmanager
def _open(path: str | Path) -> Iterator[BinaryIO]:
    descriptor, existing = _descriptor(path), _status(path)
    if descriptor is not None:
        sys.stdout.flush()
        with os.fdopen(descriptor, "wb", closefd=False) as stream:
            yield stream
    elif existing and not stat.S_ISREG(existing.st_mode):
        with Path(path).open("wb") as stream:
            yield stream
    else:
        # Through a link, the file that it points to is replaced and the link stays.
        with _replacing(Path(os.path.realpath(path)), existing) as stream:
            yield stream


@contextmanager
def _replacing(target: Path, existing: os.stat_result | None) -> Iterator[BinaryIO]:
    # Named before it is made, so that Ctrl-C at any moment still finds it. Hidden, so that no glob reads it.
    temporary = target.with_name(f".fwl-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as stream:
            if existing:
                temporary.chmod(stat.S_IMODE(existing.st_mode))
            yield stream
        temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()
