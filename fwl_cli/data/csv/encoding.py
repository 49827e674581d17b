"""Make any text file into UTF-8 whose lines end in LF or CRLF."""

import codecs
import mmap
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from fwl_cli.data.files.sheet import Stored
from fwl_cli.data.files.spool import BLOCK, Spool
from fwl_cli.errors import InputError

_HEAD = 1 << 16
_WINDOW = 8 << 20
_CONTINUATIONS = bytes(range(0x80, 0xC0))


def as_utf8(file: Stored, encoding: str | None, wanted: Collection[str], spool: Spool) -> Stored:
    head = file.read(0, _HEAD)
    if encoding is None and (sample := head if b"\0" in head[:1024] else _foreign_lines(file, head)):
        encoding = _detect(sample, file.name, wanted)
    # The first line end decides: a Mac's Excel ends rows with CR, and breaks lines inside a cell with LF.
    if encoding is None and not re.match(rb"[^\r\n]*+\r++[^\n]", head if b"\n" in head else file.read(0, _WINDOW)):
        return file
    try:
        with file.reading(), file.path.open(encoding=encoding or "utf-8") as text:
            return spool.keep(iter(lambda: text.read(BLOCK).encode(), b""), file.name)
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is not a text encoding. Try utf-8, cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise InputError(f"{file.name} is not valid {encoding}: {error}. Name its encoding with --encoding.") from error


def _foreign_lines(file: Stored, head: bytes) -> bytes:
    """Some lines to tell the encoding by, or none if the whole file is UTF-8."""
    starts = range(0, file.size, _WINDOW)
    with file.reading(), ThreadPoolExecutor(2) as pool:
        is_ascii = list((pool.map if len(starts) > 1 else map)(partial(_is_ascii, file), starts))
    for start in (start for start, plain in zip(starts, is_ascii, strict=True) if not plain):
        block = file.read(start, start + _WINDOW).lstrip(_CONTINUATIONS if start else b"")
        try:
            codecs.utf_8_decode(block, "strict", start + _WINDOW >= file.size)
        except UnicodeDecodeError as error:
            near = block[block.rfind(b"\n", 0, error.start) + 1 :][:BLOCK]
            _refuse_mixture(head + b"\n" + near, file, start + error.start)
            return head if file.size <= _HEAD else b"\n".join(_accented(head)[:-1] + _accented(near)[:500])
    return b""


def _is_ascii(file: Stored, start: int) -> bool:
    """Mapped, since a copy costs more than the test; by window, since mapped pages count as memory."""
    size = min(_WINDOW, file.size - start)
    with (
        file.path.open("rb") as stream,
        mmap.mmap(stream.fileno(), size, offset=start, access=mmap.ACCESS_READ) as view,
    ):
        return bool(np.frombuffer(view, np.uint8).max() < 0x80)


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


def _detect(sample: bytes, name: str, wanted: Collection[str]) -> str:
    from charset_normalizer import CharsetMatch, from_bytes

    def merit(match: CharsetMatch) -> tuple[int, float, bool]:
        """A few accents fit many code pages equally. The user's names decide, and then the commonest page."""
        named = sum(word in str(match) for word in wanted if not word.isascii())
        return named, -match.chaos, "cp1252" in match.could_be_from_charset

    best = max(from_bytes(sample), key=merit, default=None)
    if best is None:
        raise InputError(f"{name} is in no format that fwl reads. If it is text, name its encoding with --encoding.")
    return "cp1252" if "cp1252" in best.could_be_from_charset else best.encoding
