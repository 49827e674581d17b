"""From FILE to the files that it names, with the columns that their folders add."""

import filecmp
import glob
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from fwl_cli.errors import InputError
from fwl_cli.records.result import Caution

_NOT_DATA = re.compile(r"[._]|~\$|(readme|licen[cs]e)(\.\w+)?$|(thumbs\.db|desktop\.ini)$|.*\.(md|crc)$", re.IGNORECASE)
_BACKUP = re.compile(r".*(~|\.(bak|bk|backup|old|orig|save|swp|tmp|xlk)\d*)|#.*#", re.IGNORECASE)
_COPY = "(?:copy|kopie|copie|copia|cópia|backups?|bak|bkp|old|orig|original)"
# What a copy adds to its original's name. These count only beside that original.
_COPY_MARK = re.compile(
    rf"^{_COPY} (?:of|von|de) |(?:[ ._-]+{_COPY}[ _-]*(?:[\d_-]*|\(\d+\))| ?\([^()]*{_COPY}[^()]*\))(?=\.|$)",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(?: ?\(\d+\)|[ _-]?(?:\d{4}(?:[_-]\d\d)+|v?\d+))(?=\.|$)|\.[\d_-]+$")
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_VERSIONED = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}


def find_files(file: str) -> tuple[dict[str, dict[str, str]], list[Caution]]:
    """Each file's name, in order, with its hive partitions; and what to say of them."""
    path = Path(file)
    if file == "-":
        return {file: {}}, []
    if path.exists() and not path.is_dir():
        _refuse_versioned([path])
        return {file: {}}, []
    if file and path.is_dir():
        root, found = path, _files_under(path)
    else:
        root = next((parent for parent in path.parents if parent.exists()), Path())
        matches = map(Path, glob.glob(file, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        found = [one for match in matches for one in (_files_under(match) if match.is_dir() else [match])]
        found = [one for one in found if not any(part.startswith(("_", "~$")) for part in one.relative_to(root).parts)]
    if not found:
        raise InputError(
            f"The folder {file} holds no data file." if file and path.is_dir() else f"No such file: {file}"
        )
    _refuse_versioned(found)
    every = set(found)
    # A glob that matches only backups asks for them.
    kept = sorted(one for one in every if not _is_backup(one, every)) or sorted(every)
    backups = [one.relative_to(root) for one in sorted(every - set(kept))]
    return {str(one): _partitions(one.relative_to(root)) for one in kept}, _account(kept, backups)


def _files_under(folder: Path) -> list[Path]:
    entries = [entry for entry in folder.iterdir() if not _NOT_DATA.match(entry.name)]
    return [one for entry in entries for one in (_files_under(entry) if entry.is_dir() else [entry])]


def _refuse_versioned(files: Iterable[Path]) -> None:
    homes = {one.resolve() for one in {file.parent for file in files}}
    for folder in sorted({above for home in homes for above in (home, *home.parents)}):
        for kind, sign in _VERSIONED.items():
            if (folder / sign.partition("/")[0]).is_dir() and any(folder.glob(sign)):
                raise InputError(
                    f"{folder} is a table in {kind} format, whose files may hold deleted or replaced rows. "
                    "Export it to Parquet in another folder first."
                )


def _is_backup(file: Path, every: Collection[Path]) -> bool:
    if _BACKUP.fullmatch(file.name):
        return True
    if re.fullmatch(f"{_COPY}|archive", file.parent.name, re.IGNORECASE) and file.parent.parent / file.name in every:
        return True
    if (original := file.parent / _COPY_MARK.sub("", file.name)) != file and original in every:
        return True
    if file.suffix in _PACKED and file.with_suffix("") in every:
        return True
    # "pay (1).csv" may be another export, or another version of pay.csv.
    return (original := unnumbered(file)) != file and original in every and filecmp.cmp(file, original, shallow=False)


def unnumbered(file: Path) -> Path:
    return file.parent / _NUMBERED.sub("", file.name)


def _account(kept: Sequence[Path], backups: Sequence[Path]) -> list[Caution]:
    read = f"Read {len(kept):,} file{'s' * (len(kept) > 1)}"
    if not backups:
        return [Caution("files_read", f"{read}.")]
    names = ", ".join(one.as_posix() for one in backups[:3]) + ", …" * (len(backups) > 3)
    copies = "copies" if len(backups) > 1 else "copy"
    return [Caution("backups_left_out", f"{read}, and left out {len(backups):,} backup {copies}: {names}.")]


def _partitions(path: Path) -> dict[str, str]:
    from urllib.parse import unquote

    pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
    return {unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}
