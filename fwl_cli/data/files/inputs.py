"""From FILE to the files that it names, with the columns that their folders add."""

import glob
import re
from pathlib import Path

from fwl_cli.errors import InputError

_NOT_DATA = re.compile(r"[._]|~\$|(readme|licen[cs]e)(\.\w+)?$|(thumbs\.db|desktop\.ini)$|.*\.(md|crc)$", re.IGNORECASE)


def find_files(file: str) -> dict[str, dict[str, str]]:
    """Each file's name, in order, with its hive partitions."""
    path = Path(file)
    if file == "-" or (path.exists() and not path.is_dir()):
        return {file: {}}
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
    return {str(one): _partitions(one.relative_to(root)) for one in sorted(set(found))}


def _files_under(folder: Path) -> list[Path]:
    if (folder / "_delta_log").exists():
        raise InputError(f"{folder} is a Delta table, whose files may hold deleted rows. Export it to Parquet first.")
    entries = [entry for entry in folder.iterdir() if not _NOT_DATA.match(entry.name)]
    return [one for entry in entries for one in (_files_under(entry) if entry.is_dir() else [entry])]


def _partitions(path: Path) -> dict[str, str]:
    from urllib.parse import unquote

    pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
    return {unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}
