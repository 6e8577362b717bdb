"""Chooses the files of a seed that are mounted read-only, rather than held as text and edited."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from evaluators.sandbox.mounts import Manifest, files_id

_LARGEST_TEXT = 1 << 20
_MANY_FILES = 100  # A folder with more mounted files, and no others, is listed as a whole.


def _is_text(path: Path) -> bool:
    try:
        return "\0" not in path.read_bytes().decode()
    except UnicodeDecodeError:
        return False


def _folders_above(name: str) -> list[str]:
    """Return the folders that hold the file, outermost first, without the seed's own."""
    return [str(folder) for folder in PurePosixPath(name).parents[-2::-1]]


def files_to_mount(paths: Mapping[str, Path], room: int) -> dict[str, Path]:
    """Return the binary and large files, and then the fullest folders' data until the rest fits."""
    sizes = {name: path.stat().st_size for name, path in paths.items()}
    data = [name for name in paths if not name.endswith(".py")]
    mounted = {name for name in data if sizes[name] > _LARGEST_TEXT or not _is_text(paths[name])}
    left = sum(size for name, size in sizes.items() if name not in mounted)
    by_folder = Counter[Path]()
    for name in set(data) - mounted:
        by_folder[paths[name].parent] += sizes[name]
    whole_folders = set()
    for folder, size in sorted(by_folder.items(), key=lambda item: (-item[1], item[0])):
        if left > room:
            whole_folders.add(folder)
            left -= size
    return {
        name: paths[name] for name in data if name in mounted or paths[name].parent in whole_folders
    }


def manifest_of(mounted: Mapping[str, Path], texts: Collection[str]) -> Manifest:
    with_text = {folder for name in texts for folder in _folders_above(name)}
    counts = Counter(folder for name in mounted for folder in _folders_above(name))
    sizes = Counter[str]()
    for name, path in mounted.items():
        folders = (one for one in _folders_above(name) if one not in with_text)
        linked = next((one for one in folders if counts[one] > _MANY_FILES), name)
        sizes[linked] += path.stat().st_size
    return Manifest(folder=files_id(mounted), sizes=sizes)
