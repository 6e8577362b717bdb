"""Keeps a seed's large and binary files in one read-only folder, which episodes link to.

The harness holds only a small manifest. So the files count in its id and pass to its children, but
are not stored with each of them, sent to each episode or shown to proposers.
"""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from archive.records import Record, content_id

MANIFEST = "coevo_mounts.json"
MOUNTS_FOLDER = "mounted_files"  # in a run or an export, with a subfolder for each manifest
_SQLITE_HEADER, _WAL_FLAGS = b"SQLite format 3\0", slice(18, 20)


class Manifest(Record):
    folder: str = Field(pattern=r"^\w+$")  # the hash of all the files
    sizes: dict[str, int]  # in bytes, by the relative path of a file or of a whole folder

    def covers(self, name: str) -> bool:
        return any(f"{name}/".startswith(f"{path}/") for path in self.sizes)


def manifest_in(files: Mapping[str, str]) -> Manifest | None:
    return Manifest.model_validate_json(files[MANIFEST]) if MANIFEST in files else None


def files_in(folder: Path) -> dict[str, Path]:
    """Return the files below a folder by their relative paths, without following any link."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    files = (path for path in paths if path.is_file() and not path.is_symlink())
    return {path.relative_to(folder).as_posix(): path for path in files}


def files_id(files: Mapping[str, Path]) -> str:
    """Hash the files' names and contents. Empty ones do not count, since `store` may add some."""
    digests = {}
    for name, path in files.items():
        if path.stat().st_size:
            with path.open("rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return content_id("mounts", digests)


def _make_readable_by_sqlite(path: Path) -> None:
    """SQLite opens a read-only database in WAL mode only if its two side files exist."""
    with path.open("rb") as file:
        header = file.read(_WAL_FLAGS.stop)
    if header.startswith(_SQLITE_HEADER) and header[_WAL_FLAGS] == b"\2\2":
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").touch()


def store(files: Mapping[str, Path], target: Path) -> bool:
    """Copy the files to a folder that is named by their hash. Return False if they have another."""
    unfinished = target.with_name(".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    for name, path in files.items():
        (unfinished / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, unfinished / name)
    if files_id(files_in(unfinished)) != target.name:
        shutil.rmtree(unfinished)
        return False
    for name in files:
        _make_readable_by_sqlite(unfinished / name)
    unfinished.rename(target)
    return True


def link(files: Mapping[str, str], mounts: Path | None) -> None:
    """Link the harness's mounted files into the working folder."""
    if (manifest := manifest_in(files)) is None:
        return
    if mounts is None or not (mounts / manifest.folder).is_dir():
        raise FileNotFoundError(f"{MOUNTS_FOLDER}/{manifest.folder} is missing. Restore it.")
    for path in map(Path, manifest.sizes):
        if not path.exists():  # An edit may have put a file of its own in that place.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(mounts / manifest.folder / path)
