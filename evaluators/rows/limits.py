"""Refuses files and rows that are far larger than real ones, before they exhaust the machine."""

from pathlib import Path
from typing import Any

from archive.errors import InputError

LARGEST_FILE = 1 << 30  # bytes, also once unpacked
LONGEST_ROW = 8_000_000  # characters
DEEPEST = 100


def check_file(path: Path, unpacked_bytes: int = 0) -> None:
    try:
        size = max(path.stat().st_size, unpacked_bytes)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if size > LARGEST_FILE:
        raise InputError(
            f"{path} holds {size / (1 << 30):.1f} GB, and the limit is 1 GB. Save a sample of it."
        )


def too_long(place: str) -> InputError:
    return InputError(
        f"{place}: the row has over {LONGEST_ROW:,} characters. Shorten or remove it."
    )


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: values are nested over {DEEPEST} deep. Flatten them.")


def check_row(place: str, values: dict[str, Any]) -> None:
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
