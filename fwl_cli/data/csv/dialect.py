"""Find the header and the separator of a delimited file, from its first lines."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from fwl_cli.data.csv.aligned import Layout, find_layout
from fwl_cli.data.csv.header import BODY_ROWS, Header, find_header, name_key
from fwl_cli.data.csv.records import LONGEST_LINE, long_line
from fwl_cli.data.csv.rows import Body, TextRow, split_rows
from fwl_cli.data.files.lines import END, Lines, line_starts
from fwl_cli.data.files.sheet import Stored
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Reading

_SEPARATORS = "\t;|,"  # The comma loses a tie, since it is also a decimal mark.
_RARE_SEPARATORS = " :~^\x01\x1f"  # tried only where the usual ones show none of the names
_HEADS = ((40, 1 << 15), (300, 1 << 15), (5000, 1 << 19))  # lines and bytes, for ever longer searches
_RULE = r"(?=.*--)[-+=:|,;\t ]+"
_NEAR = 10  # lines above those that --lines names, where a second table's header may be


@frozen()
class Dialect:
    separator: str
    columns: tuple[str, ...]
    spare: bool  # each row ends in a separator that the header lacks
    start: int  # the offset of the first row
    above: int  # the lines over the header that are not empty
    line_bytes: int
    body: Body


def find_dialect(file: Stored, reading: Reading, lines: Lines | None, wanted: Collection[str]) -> Dialect | Layout:
    """A layout, where the columns are aligned with spaces."""
    separator = "\t" if reading.separator in (r"\t", "tab") else reading.separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n' or not separator.isascii()):
        raise InputError(f"--separator takes one ASCII character or tab, not {separator!r}.")
    names = set() if reading.no_header else {name_key(name) for name in wanted if not name.startswith("'")} - {""}
    search = _Search(file, separator, names, reading.no_header, lines)
    if lines and lines.first > 1:
        near = lines.first if reading.no_header else max(1, lines.first - _NEAR)
        opening = _first_lines(file, line_starts(file, [near])[0], lines.first - near, 1 << 20)
        gaps = [at for at, line in enumerate(opening[:-1]) if not line.strip(b",;\t \r\n")]
        if found := search.below(near + (gaps[-1] if gaps else 0), is_trial=not reading.no_header):
            return found
    if found := search.below(1, is_trial=False):
        return found
    raise InputError(f"{file.name} is empty.")


@frozen()
class _Search:
    file: Stored
    separator: str | None
    names: set[str]
    no_header: bool
    lines: Lines | None

    def below(self, origin: int, *, is_trial: bool) -> Dialect | Layout | None:
        """From the line `origin` on. A trial gives up unless it finds a header above the lines that were named."""
        file, (offset,) = self.file, line_starts(self.file, [origin])
        first, last = (self.lines.first, self.lines.last) if self.lines else (0, END)
        raw: list[bytes] = []
        header, layout = None, None
        for most, most_bytes in _HEADS:
            if len(longer := _first_lines(file, offset, min(most, last + 1 - origin), most_bytes)) > len(raw):
                raw, text = longer, [line.decode(errors="surrogateescape").lstrip("\ufeff") for line in longer]
                header, layout = self._best(text)
            is_whole = offset + sum(map(len, raw)) == file.size
            if is_whole or (header and _is_sure(header, self.names, most == _HEADS[0][0])):
                break
        if header is None:
            return None
        line = origin + header.rows[0].last_line
        if is_trial and (
            header.is_data or line > first or not (header.named if self.names else header.fits and header.body.numeric)
        ):
            return None
        if header.is_data and not self.no_header and line >= first:
            raise InputError(
                f"{file.name} seems to have no header: line {line} holds numbers like the lines under it. Say "
                f"--no-header to name the columns c1, c2 and so on, or --lines {line + 1}- if that line is the header."
            )
        if layout:
            return layout
        columns, spare, end = self._columns(header, text)
        line_bytes = max(1, sum(map(len, raw[-BODY_ROWS:])) // len(raw[-BODY_ROWS:]))
        above = split_rows(text[: header.rows[0].last_line + 1], header.separator, file.name)[:-1]
        skipped = 0 if self.lines else sum(not re.fullmatch(f"{_RULE}|sep=.?", "".join(row.cells)) for row in above)
        start = offset + sum(map(len, raw[:end]))
        return Dialect(header.separator, columns, spare, start, skipped, line_bytes, header.body)

    def _columns(self, header: Header, text: Sequence[str]) -> tuple[tuple[str, ...], bool, int]:
        """The names, whether rows end in a spare separator, and the lines down to the first row."""
        top, *under = header.rows[: 1 + BODY_ROWS]
        if self.no_header:
            above = split_rows(text[: top.last_line + 1], header.separator, self.file.name)[:-1]
            return (
                tuple(f"c{at + 1}" for at in range(header.body.width)),
                False,
                above[-1].last_line + 1 if above else 0,
            )
        end = under.pop(0) if under and re.fullmatch(_RULE, "".join(under[0].cells)) else top
        under = [row for row in under if len(row.cells) == header.body.width] or under
        if _has_row_names(top, under, text, header.separator):
            return ("", *top.cells), False, end.last_line + 1
        return *_columns(top.cells, under, self.names), end.last_line + 1

    def _best(self, text: Sequence[str]) -> tuple[Header | None, Layout | None]:
        separator, names = self.separator, self.names

        def headers(marks: str, lines: Sequence[str] = text) -> list[Header]:
            found = ((mark, split_rows(lines, mark, self.file.name)) for mark in marks)
            return [self._header(mark, rows) for mark, rows in found if rows]

        def present(marks: str) -> str:
            return "".join(mark for mark in marks if any(mark in line for line in text))

        if separator is None and (told := re.fullmatch(r'"?sep=([ !#-~\t])"?\s*', text[0])):
            return next(iter(headers(told[1], ["\n", *text[1:]])), None), None  # Excel's own line
        found = headers(separator or present(_SEPARATORS) or ",")
        if separator is None and not any(one.named if names else _is_even(one) for one in found):
            rare = (one for one in headers(present(_RARE_SEPARATORS)) if one.fits and all(one.rows[0].cells[1:]))
            found += [one for one in rare if (one.named > 1 if names else _is_even(one))]
        best = max(found, key=lambda header: header.merit, default=None)
        if best and (separator == " " or (separator is None and (best.separator == " " or not _is_plain(best)))):
            layout = find_layout(text, names)
            for one in headers("\t", list(map(layout.with_tabs, text))) if layout else ():
                is_likely = one.named > 1 or (_is_even(one) and one.body.numeric) or separator == " "
                is_spaced = (
                    best.separator == " " and _is_even(best) and all(best.rows[0].cells) and best.even >= one.even
                )
                if is_likely and not is_spaced and (one.merit > best.merit or best.separator == " "):
                    return one, layout
        return best, None

    def _header(self, separator: str, rows: Sequence[TextRow]) -> Header:
        header = find_header(separator, rows, self.names)
        if not self.no_header:
            return header
        # The first row stands in its place.
        body, is_named = header.body, self.lines and self.lines.first > 1
        first = next(
            at
            for at, row in enumerate(rows)
            if is_named or (len(row.cells) == body.width and not (row.is_remark and 0 in body.numeric))
        )
        return replace(header, rows=rows[first:], fits=True)


def _is_sure(header: Header, names: set[str], at_first_look: bool) -> bool:
    if at_first_look:
        return bool(names) and header.named == len(names) and header.fits and len(header.rows) > BODY_ROWS
    return header.named > 0 or (not names and len(header.rows[0].cells) > 1)


def _is_plain(header: Header) -> bool:
    return header.named > 1 or (
        _is_even(header) and len(header.rows[0].cells) >= header.body.width and not header.is_data
    )


def _is_even(header: Header) -> bool:
    """Whether it parts the lines into the same columns, but for some notes."""
    rows = [row for row in header.rows if row.has_number and not row.is_remark] or header.rows
    uneven = sum(len(row.cells) != header.body.width for row in rows)
    is_wide = len(header.rows[0].cells) > 1 and not header.rows[0].is_remark
    return is_wide and header.fits and uneven <= 1 + len(rows) // 10 * bool(header.body.numeric)


def _first_lines(file: Stored, offset: int, most: int, most_bytes: int) -> list[bytes]:
    lines: list[bytes] = []
    size = 0
    with file.reading(), file.path.open("rb") as stream:
        stream.seek(offset)
        while len(lines) < most and (size < most_bytes or (len(lines) < BODY_ROWS and size < 1 << 20)):
            if not (line := stream.readline(LONGEST_LINE + 2)):
                break
            if len(line) > LONGEST_LINE + 1:
                raise long_line(file.name)
            lines.append(line)
            size += len(line)
    return lines


def _has_row_names(header: TextRow, body: Sequence[TextRow], lines: Sequence[str], separator: str) -> bool:
    """R's write.table opens each row with its name, which it quotes even if it is a number, and gives no header."""
    name = "[0-9]+" if separator == "," else '[^"]+'  # An unquoted decimal comma adds a cell too.
    numbered = re.compile(rf'"{name}"(?=.*?{re.escape(separator)}-?[0-9])')
    return (
        len({row.cells[0] for row in body}) == len(body) > 1
        and lines[header.last_line].startswith('"')
        and all(len(row.cells) == len(header.cells) + 1 and numbered.match(lines[row.last_line]) for row in body)
    )


def _columns(header: list[str], body: Sequence[TextRow], names: set[str]) -> tuple[tuple[str, ...], bool]:
    bare = name_key(header[0][1:])
    if header[0].startswith("#") and name_key(header[0]) not in names and bare in names:
        header = [header[0][1:].strip(), *header[1:]]  # NumPy writes its header as a comment.
    if body and (width := len(body[0].cells)) < len(header) and not any(header[width:]):
        return tuple(header[:width]), False
    extras = [row.cells[-1] for row in body if len(row.cells) == len(header) + 1]
    return tuple(header), 2 * len(extras) > len(body) and not any(extras)
