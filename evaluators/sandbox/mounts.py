"""Keeps a seed's large and binary files in one read-only folder, which episodes link to.

The harness holds only a small manifest. So the files count in its id and pass to its children, but
are not stored with each of them, sent to each episode or shown to proposers.
"""

import hashlib
import os
import shutil
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import Field

from archive.records import Record, content_id

MANIFEST = "coevo_mounts.json"
MOUNTS_FOLDER = "mounted_files"  # in a run or an export, with a subfolder for each manifest
_MOST_LINKS = 2000  # for the files of the folders that a manifest lists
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


def _few_files_in(folder: Path, most: int) -> list[Path] | None:
    """Return the files below the folder, or None if there are more than `most`."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    found = list(islice(paths, most + 1))
    return found if len(found) <= most else None


def _hide_from_realpath(folder: Path) -> None:
    """Have a mounted file resolve to its link, since file tools check where a file is."""
    real_path, scratch = os.path.realpath, Path.cwd()

    def as_linked(path: Any, **options: Any) -> Any:
        real = real_path(path, **options)
        if isinstance(real, str) and Path(real).is_relative_to(folder):
            return str(scratch / Path(real).relative_to(folder))
        return real

    os.path.realpath = as_linked  # type: ignore[assignment]


def link(manifest: Manifest, mounts: Path | None) -> list[str]:
    """Link the mounted files into the working folder, and return the folders linked as a whole.

    A walk skips a link to a folder, so each file gets its own unless that would take too long.
    """
    if mounts is None or not (source := mounts / manifest.folder).is_dir():
        raise FileNotFoundError(f"{MOUNTS_FOLDER}/{manifest.folder} is missing. Restore it.")
    room, whole_folders = _MOST_LINKS, []
    for name in manifest.sizes:
        targets = [source / name]
        if targets[0].is_dir():
            if files := _few_files_in(targets[0], room):
                targets, room = files, room - len(files)
            else:
                whole_folders.append(name)
        for target in targets:
            path = target.relative_to(source)
            if not path.exists():  # An edit may have put a file of its own in that place.
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(target)
    _hide_from_realpath(source)
    return whole_folders
