"""Reads a file's bytes, and unpacks them if the file is compressed."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from archive.errors import InputError
from evaluators.rows.limits import check_file
from evaluators.rows.source import Source


def _open_zstd(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, compression="zstd")


COMPRESSIONS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
}
_DAMAGE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_CHUNK = 1 << 20  # bytes
# With one emoji in it, a whole text takes four bytes a character, beside the bytes themselves.
_MEMORY_PER_BYTE = 5


def format_suffix(path: Path) -> str:
    """Return the suffix that names a file's format, such as `.jsonl` for `a.JSONL.gz`."""
    is_packed = path.suffix.lower() in COMPRESSIONS
    return Path(path.stem if is_packed else path.name).suffix.lower()


def _only_json_file(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if member.filename.lower().endswith((".json", ".jsonl"))
        if not Path(member.filename).name.startswith(".")  # macOS adds a ._ twin of each
    ]
    if len(members) != 1:
        raise InputError(
            f"{path} holds {len(members)} .json or .jsonl files, not one. Unpack it, and name the "
            "file."
        )
    return members[0]


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            member = _only_json_file(path, archive)
            with archive.open(member) as file:
                yield path / member.filename.lstrip("/"), file
    elif suffix in COMPRESSIONS:
        with COMPRESSIONS[suffix](path) as file:
            yield path, file
    else:
        with path.open("rb") as file:
            yield path, file


def read_bytes(source: Source) -> tuple[Path, bytes]:
    """Return the name that messages should give the content, and the unpacked content."""
    path = source.path
    check_file(path)
    chunks, size = [], 0
    try:
        with _opened(path) as (name, file):
            while chunk := file.read(_CHUNK):
                size += len(chunk)
                check_file(path, size)
                source.reserve(size * _MEMORY_PER_BYTE)
                chunks.append(chunk)
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except _DAMAGE as error:
        raise InputError(f"{path} cannot be unpacked ({error}). Download it again.") from error
    return name, b"".join(chunks)
