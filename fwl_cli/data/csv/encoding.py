"""Make any text file into UTF-8 whose lines end in LF or CRLF."""

import codecs
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from fwl_cli.data.files.sheet import Stored
from fwl_cli.data.files.spool import BLOCK, Spool
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.result import Caution

_HEAD = 1 << 16
_WINDOW = 8 << 20
_CACHED = 1 << 19
_CONTINUATIONS = bytes(range(0x80, 0xC0))


@frozen()
class Text:
    file: Stored
    has_hash: bool = True  # If not, no line is a comment. The pass that checks the encoding learns it for little.
    notes: tuple[Caution, ...] = ()


def as_utf8(file: Stored, encoding: str | None, spool: Spool) -> Text:
    head, notes = file.read(0, _HEAD), list[Caution]()
    if encoding is None:
        sample, has_hash = (head, True) if b"\0" in head[:1024] else _foreign_lines(file, head)
        if sample:
            encoding = _detect(sample, file.name)
            message = f"{file.name} is not UTF-8, and was read as {encoding}. If letters look wrong, use --encoding."
            notes.append(Caution("encoding", message))
        # The first line end decides: a Mac's Excel ends rows with CR, and breaks lines inside a cell with LF.
        elif not re.match(rb"[^\r\n]*+\r++[^\n]", head if b"\n" in head else file.read(0, _WINDOW)):
            return Text(file, has_hash)
    try:
        with file.reading(), file.path.open(encoding=encoding or "utf-8") as text:
            return Text(spool.keep(iter(lambda: text.read(BLOCK).encode(), b""), file.name), notes=tuple(notes))
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is not a text encoding. Try utf-8, cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise InputError(f"{file.name} is not valid {encoding}: {error}. Name its encoding with --encoding.") from error


def _detect(sample: bytes, name: str) -> str:
    import chardet

    if encoding := chardet.detect(sample, prefer_superset=True)["encoding"]:
        return encoding
    raise InputError(f"{name} is in no format that fwl reads. If it is text, name its encoding with --encoding.")


def _foreign_lines(file: Stored, head: bytes) -> tuple[bytes, bool]:
    """Some lines that are not UTF-8, if the file has any; and whether it has a #."""
    starts = range(0, file.size, _WINDOW)
    with file.reading(), ThreadPoolExecutor(2) as pool:
        scans = list((pool.map if len(starts) > 1 else map)(partial(_scan, file), starts))
    for start in (start for start, (is_ascii, _) in zip(starts, scans, strict=True) if not is_ascii):
        block = file.read(start, start + _WINDOW + 3).lstrip(_CONTINUATIONS if start else b"")
        try:
            codecs.utf_8_decode(block, "strict", start + _WINDOW + 3 >= file.size)
        except UnicodeDecodeError as error:
            near = block[block.rfind(b"\n", 0, error.start) + 1 :][:BLOCK]
            _refuse_mixture(head + b"\n" + near, file, start + error.start)
            return head if file.size <= _HEAD else b"\n".join(_accented(head)[:-1] + _accented(near)[:500]), True
    return b"", any(has_hash for _, has_hash in scans)


def _scan(file: Stored, start: int) -> tuple[bool, bool]:
    """Whether a window is ASCII, and whether it has a #."""
    block, is_ascii, has_hash = bytearray(_CACHED), True, False
    with file.path.open("rb", buffering=0) as stream:
        stream.seek(start)
        while stream.tell() < start + _WINDOW and (size := stream.readinto(block)):
            is_ascii &= bool(np.frombuffer(block, np.uint8, size).max() < 0x80)
            has_hash = has_hash or block.find(b"#", 0, size) >= 0
    return is_ascii, has_hash


def _accented(text: bytes) -> list[bytes]:
    return [line for line in re.split(rb"[\r\n]", text) if not line.isascii()]


def _refuse_mixture(text: bytes, file: Stored, offset: int) -> None:
    """Two encodings in one file would spell one level in two ways."""
    lines = _accented(text)
    if 4 * sum(line.decode(errors="ignore").encode() == line for line in lines) >= len(lines) > 0:
        raise InputError(
            f"Line {file.lines_before(offset) + 1} of {file.name} is not UTF-8, though other lines are. "
            "Save the file in one encoding, or name it with --encoding."
        )
