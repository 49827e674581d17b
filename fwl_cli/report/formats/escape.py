"""A name or level from the user's file, made inert for each place where it is shown."""

import re
import unicodedata

# Controls, line separators, marks that reorder the text around them, and code points that UTF-8 or XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# An underscore inside a word is no emphasis, and names such as bill_depth_mm should stay readable as source.
_MARKDOWN = re.compile(r"[\\`*\[\]<>&|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.")
_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    # Braced, since after \\ or \midrule a bracket or a star would be read as an argument.
    **{mark: "{" + mark + "}" for mark in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "²": r"$^2$",
    "·": r"$\cdot$",
    "×": r"$\times$",
    "−": "$-$",
    "∞": r"$\infty$",
    "√": r"$\surd$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "–": "--",
    "…": r"\dots{}",
    "-": "-{}",  # Only before another, with which it would join into a dash.
    **{letter: rf"{{\fontencoding{{T1}}\selectfont {letter}}}" for letter in "ąĄęĘįĮųŲðÐþÞđĐ«»"},
    **{
        letter: "$\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") + "$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
    "Δ": r"$\Delta$",
}
_LATEX_SPECIAL = re.compile(r"""[&%$#_{}\[\]*\\~^<>|`"]|-(?=-)|[^ -~]""")
_LATEX_KNOWS = "ßæÆøØœŒłŁı€£¥°µ§±‘’“”—"
_LATEX_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"


def plain(text: str) -> str:
    """For a terminal, a plot or XML: one line, with each control character spelt out."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", plain(text))


def latex(text: str) -> str:
    return _LATEX_SPECIAL.sub(lambda match: _latex_character(match[0]), plain(text))


def _latex_character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    parts = unicodedata.normalize("NFD", character)
    if character in _LATEX_KNOWS or (character < "\u0180" and len(parts) == 2 and parts[1] in _LATEX_ACCENTS):
        return character
    # pdfLaTeX stops at a character that it has no font for, so it gets the code point; XeTeX and LuaTeX go on.
    return rf"\ifdefined\Umathcode {character}\else{{[U+{ord(character):04X}]}}\fi{{}}"


def spreadsheet(text: str) -> str:
    """For a CSV cell: a leading apostrophe stops what a spreadsheet would run as a formula."""
    text = plain(text)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[+-]?\d*\.?\d*", text)
    return "'" + text if is_formula else text
