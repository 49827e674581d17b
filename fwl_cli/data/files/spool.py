"""Make a pipe or a compressed file into a regular file, which can be read in parts and more than once."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from fwl_cli.data.csv.records import LONGEST_LINE, long_line
from fwl_cli.data.files.sheet import Stored, failures_of
from fwl_cli.errors import InputError

BLOCK = 1 << 20
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_COMPRESSORS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": _ZSTD, b"BZh91AY": "bz2", b"\xfd7zXZ\0": "lzma"}
_LINELESS = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff", b"<stata_dta>", b"$FL", b"HEADER R", b"PK", b"[", *_COMPRESSORS)


class Spool(ExitStack):
    """Temporary files, removed when the block ends. Their folder is made on first use."""

    _folder: Path | None = None
    _count = 0

    def new_path(self) -> Path:
        if self._folder is None:
            import tempfile

            self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="fwl-")))
        self._count += 1
        return self._folder / str(self._count)

    def keep(self, blocks: Iterable[bytes], name: str) -> Stored:
        path = self.new_path()
        with path.open("wb") as target:
            for block in blocks:
                try:
                    target.write(block)
                except OSError as error:
                    raise InputError(
                        f"Cannot make a temporary copy of {name}: {error.strerror}. Set TMPDIR to a folder with room."
                    ) from error
        return Stored.at(path, name)


def store(file: str, spool: Spool) -> Stored:
    path, name = Path(file), "standard input" if file == "-" else file
    with failures_of(name):
        if file == "-":
            if sys.stdin.isatty():
                raise InputError("FILE is -, but nothing is piped in. Name a file, or pipe one.")
            stored = spool.keep(_blocks(sys.stdin.buffer.read, name), name)
        elif path.is_file() and not file.startswith(("/dev/std", "/dev/fd/", "/proc/")):
            stored = Stored.at(path, name)
        else:
            with path.open("rb") as stream:
                stored = spool.keep(_blocks(stream.read, name), name)
    return _unpacked(stored, spool)


def _unpacked(file: Stored, spool: Spool) -> Stored:
    start = file.read(0, 8)
    if start.startswith(b"PK\x03\x04"):
        return _unzipped(file, spool)
    module = next((module for magic, module in _COMPRESSORS.items() if start.startswith(magic)), None)
    if module is None:
        return file
    opener = import_module(module).open
    # Each decompressor has error classes of its own.
    with failures_of(file.name, *_foreign_errors(module)), opener(file.path, "rb") as stream:
        return spool.keep(_blocks(stream.read, file.name), file.name)


def _foreign_errors(module: str) -> list[type[BaseException]]:
    own = {"gzip": ("zlib", "error"), _ZSTD: (_ZSTD, "ZstdError"), "lzma": ("lzma", "LZMAError")}.get(module)
    return [EOFError, getattr(import_module(own[0]), own[1])] if own else [EOFError]


def _unzipped(file: Stored, spool: Spool) -> Stored:
    """An archive's one file. A workbook is an archive too, and stays as it is."""
    import zipfile

    errors = _foreign_errors("gzip")
    errors += [zipfile.BadZipFile, RuntimeError, ValueError]
    with failures_of(file.name, *errors), zipfile.ZipFile(file.path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if {"[Content_Types].xml", "mimetype"} & set(names):
            return file
        if len(names) != 1:
            raise InputError(f"{file.name} holds {len(names)} files. Unpack it, and name a file or the folder.")
        with archive.open(names[0]) as stream:
            return spool.keep(_blocks(stream.read, file.name), file.name)


def _blocks(read: Callable[[int], bytes], name: str) -> Iterator[bytes]:
    """Stops at an endless line, which would otherwise fill the disk before it was refused."""
    block, unbroken = read(BLOCK), 0
    has_lines = not block.startswith(_LINELESS)
    while block:
        unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
        if has_lines and unbroken > LONGEST_LINE:
            raise long_line(name)
        yield block
        block = read(BLOCK)
