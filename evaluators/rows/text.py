"""Turns a text file's bytes into text."""

import codecs
import re
from pathlib import Path

from archive.errors import InputError
from evaluators.rows.limits import check_file

_BYTE_ORDER_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)
# Western text has its accents one or two at a time. A pair that is valid UTF-8 means a file of
# mixed encodings, and a longer run means another alphabet's code page.
_NOT_WESTERN = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|[\x80-\xff]{4}")


def _decoded(data: bytes) -> str:
    declared = next(
        (encoding for prefixes, encoding in _BYTE_ORDER_MARKS if data.startswith(prefixes)), None
    )
    try:
        return data.decode(declared or "utf-8")
    except UnicodeDecodeError:
        if declared or _NOT_WESTERN.search(data):
            raise
        return data.decode("cp1252")


def read_text(path: Path) -> str:
    check_file(path)
    try:
        return decode(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def decode(path: Path, data: bytes) -> str:
    """Decode UTF-8, Windows-1252, or UTF-16 with a byte order mark, and normalise line ends."""
    try:
        text = _decoded(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path} line {line}: this is not UTF-8, and the file is not all Windows-1252 either. "
            "Save it as UTF-8."
        ) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path} line {line}: a NUL byte, which text does not hold. Save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")
