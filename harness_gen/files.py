"""Moves harnesses between the archive and folders on disk."""

import os
from pathlib import Path

from archive.errors import InputError
from archive.records import Harness

ENTRY = "harness.py"
LARGEST_BYTES = 4 << 20
_SKIPPED = ("__pycache__", "node_modules", "venv")


def is_kept(name: str) -> bool:
    # Hidden files are tools' state, or keys as in `.env`.
    return not name.startswith(".") and name not in _SKIPPED


def _paths(folder: Path) -> dict[str, Path]:
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = filter(is_kept, folders)
        for name in [*folders, *filter(is_kept, names)]:
            path = Path(parent, name)
            if path.is_symlink():
                raise InputError(
                    f"{path} is a link. A harness holds only its own files: copy it in."
                )
            if path.is_file():
                found[path.relative_to(folder).as_posix()] = path
    return dict(sorted(found.items()))


def read_harness(source: Path) -> Harness:
    """From a folder that holds harness.py, or from a single file."""
    paths = _paths(source) if source.is_dir() else {ENTRY: source}
    if ENTRY not in paths:
        raise InputError(f"{source} has no {ENTRY}. Add one that defines run(task, client, tools).")
    if sum(path.stat().st_size for path in paths.values()) > LARGEST_BYTES:
        raise InputError(
            f"{source} holds over 4 MB. Keep only the harness's source and prompts in it."
        )
    files = {}
    for name, path in paths.items():
        try:
            files[name] = path.read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{path} is not UTF-8 text, and a harness holds only that. Convert or remove it."
            ) from error
    return Harness(files=files)


def write_harness(harness: Harness, folder: Path) -> None:
    for name, text in harness.files.items():
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"Harness {harness.id} names a file outside its folder: {name!r}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
