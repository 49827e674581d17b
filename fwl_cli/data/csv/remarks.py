"""Lines among and under the rows that are no rows: comments, notes, and a SQL client's last words."""

import re
from collections.abc import Callable, Iterator

from fwl_cli.data.csv.rows import Body, TextRow, is_number, is_word, split_rows
from fwl_cli.data.files.sheet import Stored
from fwl_cli.data.files.spool import BLOCK, Spool

_TAIL_BYTES = 1 << 16
_CLOSING = re.compile(
    r"[-+=_*`]{3,}|\(\d+ rows?(?: affected)?\)|\d+ rows? (?:selected\.|in set.*)|\[\d+ rows x \d+ columns\]"
)
_OPENING = re.compile(
    r"(?i)[#*†‡©]+ ?[^\W\d]|[#*†‡©]+ |(?:notes?|sources?|footnotes?|quelle|fuente|fonte|notas?)\b ?[:.]|"
    r"(?:\(\w\)|\[\w\]|\d[.)/]) [^\W\d]"
)


def table_end(file: Stored, separator: str, body: Body, start: int, stop: int, *, guess: bool) -> tuple[int, int]:
    """The offset after the last row between two offsets, and the lines of notes under it.

    Without `guess`, only lines that cannot be rows are notes.
    """
    origin = max(start, stop - _TAIL_BYTES)
    lines = file.read(origin, stop).split(b"\n")[origin > start :]
    end, count, doubtful = stop, 0, 0  # A doubtful line is a note only if a blank line or a sure note is above it.
    at, record = stop + 1, b""
    for line in reversed(lines if body.width > 1 else []):
        record = line + b"\n" + record
        if record.count(b'"') % 2 and not re.fullmatch(rb'(?i)(?:notes?|sources?):[^"\n]*\d"[^"\n]*\n', record):
            continue
        is_cut, at = at > stop, at - len(record)
        rows = split_rows(re.findall("[^\n]*\n", record.decode(errors="replace")), separator, file.name)
        record = b""
        sure = _is_note(rows[0], body, guess, is_cut) if len(rows) == 1 else None if rows else True
        if sure is None:
            break
        doubtful += len(rows)
        if sure and doubtful:
            end, count, doubtful = at, count + doubtful, 0
    else:
        return stop, 0
    return end, count


def _is_note(row: TextRow, body: Body, guess: bool, is_cut: bool) -> bool | None:
    """True if surely, False if it may be, and None for a row of data. `is_cut`: no line feed ends it."""
    filled = [cell for cell in row.cells if cell]
    text, is_ragged = " ".join(filled), abs(len(row.cells) - body.width) > (not row.cells[-1])
    if _CLOSING.fullmatch(text):
        return True
    numbers = sum(map(is_number, filled))
    if not (is_ragged or guess):
        return None
    if not any(map(is_word, text.split())):
        return False if len(row.cells) == 1 and not numbers else None
    if len(filled) == 2 and re.fullmatch(r"\d\d?", row.cells[0]) and len(filled[1].split()) > 1 and body.words(row):
        return False  # a numbered footnote
    # A row that was cut short may be one long text.
    could_open_row = 0 not in body.numeric and any(len(one.cells[0].split()) > 2 for one in body.rows)
    if not is_ragged and (body.numbers(row) or (len(filled) > 1 and not body.words(row))):
        return None
    if _OPENING.match(text) and (numbers < 2 or text.startswith("#")) and not (could_open_row and not is_ragged):
        return True
    if numbers > 1 or is_number(filled[0]):
        return None
    is_prose = (": " in text or len(filled[0].split()) > 2 or body.words(row) > 1) and not could_open_row
    is_alone = len(filled) == 1 and (body.words(row) > 0 or (len(row.cells) == 1 and not is_cut))
    return not numbers and (is_prose or is_alone) and bool(body.numeric or is_ragged)


def without_comments(
    file: Stored, separator: str, body: Body, spans: list[tuple[int, int]], spool: Spool, *, guess: bool
) -> tuple[Stored, int]:
    """A copy with spaces for the lines in `spans` that open with #, so that offsets stay; and their number."""
    # Where rows open with #, as colours and ranks do, no line is a comment.
    hashed = sum(row.is_remark and (row.has_number or not body.numeric) for row in body.rows)
    if 0 not in body.numeric and 2 * hashed > len(body.rows):
        return file, 0

    def is_comment(line: bytes) -> bool:
        (row,) = split_rows([line.decode(errors="replace").replace("\n", "") + "\n"], separator, file.name)
        is_disabled = any(row.cells[0][1:] == one.cells[0] for one in body.rows)
        is_unlike = 0 in body.numeric or is_disabled or bool(body.numeric and re.match(rb"#+ (?!of )", line))
        return row.is_remark and (len(row.cells) != body.width or (guess and is_unlike))

    found = []
    for start, stop in spans:
        if any(b"\n#" in file.read(max(at - 1, 0), at + BLOCK + 1) for at in range(start, stop, BLOCK)):
            found += [(at, len(line)) for at, line in _hash_lines(file, start, stop, is_comment)]
    if not found:
        return file, 0
    copy = spool.keep((file.read(at, at + BLOCK) for at in range(0, file.size, BLOCK)), file.name)
    with copy.path.open("r+b") as stream:
        for at, size in found:
            stream.seek(at)
            stream.write(b" " * size)
    return Stored.at(copy.path, file.name), len(found)


def _hash_lines(
    file: Stored, start: int, stop: int, is_comment: Callable[[bytes], bool]
) -> Iterator[tuple[int, bytes]]:
    """Each comment's offset and text. A line inside a quoted cell is none."""
    is_quoted = False
    with file.reading(), file.path.open("rb") as stream:
        stream.seek(start)
        while start < stop and (block := stream.read(min(BLOCK, stop - start))):
            block += b"" if block.endswith(b"\n") else stream.readline()
            seen = 0
            for match in re.finditer(rb"(?m)^#[^\r\n]*", block):
                is_quoted ^= block.count(b'"', seen, match.start()) % 2 == 1
                seen = match.start()
                if not is_quoted and is_comment(match[0]):
                    seen = match.end()
                    yield start + match.start(), match[0]
            is_quoted ^= block.count(b'"', seen) % 2 == 1
            start += len(block)
