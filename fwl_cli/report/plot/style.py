"""Matplotlib's settings and fonts for a picture, whatever the user's own configuration says."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.text import Text

# Blue and vermilion stay apart for colour-blind readers, and in grey.
MARKS, LINE, INK, QUIET, FAINT = "#2b6ca3", "#c8420a", "#1a1a1a", "#555555", "#c4c4c4"
_FONT = "DejaVu Sans"  # comes with Matplotlib, so a picture is the same on every machine

_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # `$a$` in a name stays as it is
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": QUIET,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in
       {"color": QUIET, "labelsize": 8, "major.size": 3, "major.width": 0.7}.items()},
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "fwl",  # or else ids are random, and two runs differ
}  # fmt: skip


@contextmanager
def paper_style() -> Iterator[None]:
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `cover_characters` names them all at once
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS)
        yield


def cover_characters(figure: Figure) -> str:
    """Lend the figure installed fonts for the characters that its own lacks. Returns those that no font has."""
    texts = figure.findobj(Text)
    missing = _lacking({mark for text in texts for mark in text.get_text() if not mark.isascii()}, _FONT)
    families = [_FONT]
    for family in sorted({font.name for font in fontManager.ttflist}) if missing else ():
        # Matplotlib's Last Resort font has a box for every character.
        if missing and not family.startswith("Last Resort") and (left := _lacking(missing, family)) != missing:
            missing, families = left, [*families, family]
    for text in texts if len(families) > 1 else ():
        text.set_fontfamily(families)
    return "".join(sorted(missing))


def _lacking(characters: set[str], family: str) -> set[str]:
    with suppress(OSError, RuntimeError, ValueError):  # a font that is gone or cannot be read
        font = get_font(findfont(FontProperties(family=[family])))
        return {mark for mark in characters if not font.get_char_index(ord(mark))}
    return characters
