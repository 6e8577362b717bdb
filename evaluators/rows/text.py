"""Turns a text file's bytes into text."""

import re
from collections.abc import Sequence
from pathlib import Path

import chardet

from archive.errors import InputError
from evaluators.rows.packed import read_bytes
from evaluators.rows.source import Source

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Spreadsheets and editors save in these. Given all that it knows, chardet takes some ASCII for
# UTF-7, and short Western files for rare code pages.
_IN_USE = (
    *_UNICODE,
    *(f"cp{page}" for page in (*range(1250, 1259), 850, 866, 874, 932, 949)),
    *(f"iso8859-{part}" for part in (1, 2, 5, 7, 15)),
    *("gb18030", "big5hkscs", "euc_jis_2004", "koi8-r", "mac-roman"),
)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def _guess(data: bytes, choices: Sequence[str]) -> str:
    """Guess the encoding from all the bytes. By default chardet reads only the first 200,000."""
    guess = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=choices,
        no_match_encoding=None,
        prefer_superset=True,
        compat_names=False,
    )
    return guess["encoding"] or "utf-8"  # Control codes, as in logs, make it name no encoding.


def _decode(path: Path, data: bytes, encoding: str, advice: str) -> str:
    """Decode the bytes, without any byte order mark, and normalise line ends."""
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{path} line {line}: this is not {encoding.upper()}. {advice}") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path} line {line}: a NUL byte, which text does not hold. {advice}")
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    text = text.replace("\r\n", "\n")
    return text.replace("\r", "\n")


def read_text(path: Path) -> str:
    """Read a file that has to be Unicode, such as TOML. No code page is guessed for it."""
    _, data = read_bytes(Source(path))
    return _decode(path, data, _guess(data, _UNICODE), "Save it as UTF-8.")


def source_text(source: Source, *, is_unicode: bool = False) -> tuple[Path, str]:
    """Return a data file's name for messages, and its text. A guessed code page is noted.

    If the format `is_unicode`, as JSON is, no code page is guessed. One damaged character would
    otherwise garble all the others.
    """
    name, data = read_bytes(source)
    encoding = source.encoding or _guess(data, _UNICODE if is_unicode else _IN_USE)
    text = _decode(name, data, encoding, "Save it as UTF-8, or set suite.encoding to its encoding.")
    if not source.encoding and encoding not in _UNICODE and (first := _NOT_ASCII.search(text)):
        line_start = text.rfind("\n", 0, first.start()) + 1
        line = text.count("\n", 0, line_start) + 1
        excerpt = text[max(line_start, first.start() - 20) : first.start() + 30].partition("\n")[0]
        source.notes.append(
            f"{name} is not UTF-8, and was read as {encoding}, in which line {line} has "
            f"{excerpt!r}. If that is garbled, set suite.encoding, or save the file as UTF-8."
        )
    return name, text
