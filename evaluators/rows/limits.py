"""Refuses files and rows that are far larger than real ones, before they exhaust the machine."""

import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from archive.errors import InputError

LARGEST_FILE = 1 << 30  # bytes, also once unpacked
LONGEST_ROW = 8_000_000  # characters
DEEPEST = 100
_MEMORY_SHARE = 0.5  # of what is free. Making and splitting the tasks needs the rest.
_CGROUP = Path("/sys/fs/cgroup")
# These give a container's memory limit and what it uses, under cgroup v2 and v1.
_CGROUP_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def _free_in_container() -> Iterator[int]:
    for limit_file, usage_file, key in _CGROUP_FILES:
        with suppress(OSError, ValueError, KeyError):  # There is no such limit.
            limit, usage = ((_CGROUP / name).read_text() for name in (limit_file, usage_file))
            yield int(limit) - int(dict(map(str.split, usage.splitlines()))[key])


def free_memory() -> int:
    """Return the bytes that this process can still take, given its machine and its limits."""
    free = [psutil.virtual_memory().available, *_free_in_container()]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        free.append(address_space - psutil.Process().memory_info().vms)
    return min(free)


class MemoryBudget:
    """Limits the memory that reading one file may take, which its size on disk does not show."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._free = free_memory()
        self._used_before = self._process.memory_info().rss

    def left(self) -> int:
        """Return the bytes that reading may still take."""
        used = self._process.memory_info().rss - self._used_before
        return int(self._free * _MEMORY_SHARE) - used

    def reserve(self, path: Path, size: int) -> None:
        """Refuse the file unless this many more bytes fit."""
        if size > self.left():
            raise self.refusal(path)

    def refusal(self, path: Path) -> InputError:
        return InputError(
            f"{path} is too large to work with in the {self._free / (1 << 30):.1f} GB of memory "
            "that is free. Save a sample of its rows, with only the columns that you use."
        )


def check_file(path: Path, unpacked_bytes: int = 0) -> None:
    try:
        size = max(path.stat().st_size, unpacked_bytes)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if size > LARGEST_FILE:
        raise too_large(path)


def too_large(path: Path) -> InputError:
    return InputError(
        f"{path} is too large: the limit is 1 GB, before and after unpacking. Save a sample of it."
    )


def too_long(place: str) -> InputError:
    return InputError(
        f"{place}: the row has over {LONGEST_ROW:,} characters. Shorten or remove it."
    )


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: values are nested over {DEEPEST} deep. Flatten them.")


def check_row(place: str, values: dict[str, Any]) -> None:
    """Refuse a row that is too long or too deeply nested."""
    level: list[Any] = [values]
    length = 0
    for _ in range(DEEPEST + 1):
        length += sum(len(value) if isinstance(value, str) else 1 for value in level)
        if length > LONGEST_ROW:
            raise too_long(place)
        nested = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        )
        level = [value for container in nested for value in container]
        if not level:
            return
    raise too_deep(place)
