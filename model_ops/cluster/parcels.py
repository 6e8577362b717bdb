"""Moves a model's folder between machines in pieces, under the hash of its contents."""

import hashlib
import shutil
from pathlib import Path

from archive.records import content_id
from model_ops.checkpoints.model_files import model_files

_PIECE = 32 << 20

Listing = dict[str, int]  # each file's size, by its path in the folder


def listing(folder: Path) -> Listing:
    """Return the model's file sizes, including one level down, where an embedder has settings."""
    places = [folder, *(path for path in folder.iterdir() if path.is_dir())]
    files = sorted(file for place in places for file in model_files(place))
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


def parcel_id(folder: Path) -> str:
    digests = {}
    for name in listing(folder):
        with (folder / name).open("rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return content_id("parcel", digests)


def pieces(files: Listing) -> list[tuple[str, int]]:
    """Return the file name and offset of each piece, in the order to send them."""
    return [
        (name, offset) for name, size in files.items() for offset in range(0, size or 1, _PIECE)
    ]


def read_piece(folder: Path, name: str, offset: int) -> bytes:
    with (folder / name).open("rb") as file:
        file.seek(offset)
        return file.read(_PIECE)


def write_piece(folder: Path, name: str, offset: int, data: bytes) -> None:
    """Write one piece. Pieces must be written in the order that `pieces` gives."""
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"{name} is outside its folder")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("ab" if offset else "wb") as file:
        file.write(data)


def arrived(folder: Path, key: str) -> bool:
    """Return whether the folder's hash is `key`, and remove the folder if it is not."""
    whole = parcel_id(folder) == key
    if not whole:
        shutil.rmtree(folder)
    return whole
