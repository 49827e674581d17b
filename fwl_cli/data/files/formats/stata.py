"""A Stata, SPSS or SAS file, rewritten as Arrow, with its value labels beside it."""

import codecs
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from fwl_cli.data.files.formats.columnar import open_columnar
from fwl_cli.data.files.sheet import Sheet, Stored, failures_of
from fwl_cli.data.files.spool import Spool
from fwl_cli.data.types.labels import spelt
from fwl_cli.errors import InputError, missing_extra

_FORMATS = {"dta": "Stata", "sav": "SPSS", "sas7bdat": "SAS", "xport": "SAS"}
# The reader takes iconv's names. The others are Python's own, with - for _.
_ICONV = {
    "utf-8-sig": "utf-8",
    "mac-roman": "macintosh",
    "mac-latin2": "mac-centraleurope",
    "mac-iceland": "mac-is",
    "kz1048": "rk1048",
    "ptcp154": "pt154",
    "shift_jisx0213": "shift_jisx0213",
}


def open_stata(file: Stored, kind: str, encoding: str | None, spool: Spool) -> Sheet:
    try:
        import pyreadstat
    except ImportError as error:
        raise missing_extra(f"Reading {file.name}", "stata") from error
    path, charset = spool.new_path(), _iconv_name(encoding) if encoding else None
    with failures_of(file.name, pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError):
        read = getattr(pyreadstat, f"read_{kind}")
        try:
            frame, about = read(str(file.path), output_format="polars", encoding=charset)
        except (pyreadstat.ReadstatError, UnicodeError) as error:
            if encoding and "unsupported character set" in str(error):
                raise _unsupported(encoding) from error
            if not (isinstance(error, UnicodeError) or re.search("encoding|character set", str(error))):
                raise
            raise InputError(
                f"{file.name} holds text that is not in {encoding or 'the encoding that it declares'}. "
                "Name its encoding with --encoding: --encoding latin1 reads any byte."
            ) from error
        singles = [name for name, stored in about.readstat_variable_types.items() if stored == "float"]
        frame.cast({name: pl.Float32 for name in singles if frame.schema[name].is_float()}).write_ipc(path)
    labels = {
        frame.columns.index(name): distinct
        for name, found in about.variable_value_labels.items()
        if (distinct := _distinct(found, frame.schema[name] == pl.String))
    }
    return replace(open_columnar(Stored.at(path, file.name), "Arrow"), format=_FORMATS[kind], labels=labels)


def _iconv_name(encoding: str) -> str:
    try:
        keeps_ascii = b"name".decode(encoding, "ignore") == "name"
    except (LookupError, UnicodeError) as error:
        raise InputError(f"--encoding {encoding} is an unknown text encoding. Try utf-8, cp1252 or latin1.") from error
    if not keeps_ascii:  # The reader would lose the columns' names.
        raise _unsupported(encoding)
    name = codecs.lookup(encoding).name
    return _ICONV.get(name, name.replace("_", "-"))


def _unsupported(encoding: str) -> InputError:
    return InputError(
        f"Stata, SPSS and SAS files cannot be read as {encoding}. Try --encoding utf-8, cp1252 or latin1."
    )


def _distinct(labels: Mapping[Any, str], is_text: bool) -> dict[float | str, str]:
    """Two codes that share a label stay two levels. A label on a missing number, such as .a, has no use."""
    uses = Counter(labels.values())
    return {
        code if is_text else float(code): (label if uses[label] == 1 and label.strip() else f"{label} ({spelt(code)})")
        for code, label in labels.items()
        if isinstance(code, str) == is_text
    }
