"""Separates a reasoning model's reply from its thinking, which may hold abandoned drafts."""

import re

from archive.errors import AttemptFailed
from harness_gen.replies.blocks import HYPOTHESIS, prose, read_blocks

_OPENING = re.compile(r"^\s*<(?:think|thinking|reasoning)>", re.MULTILINE)
# A harness may handle these tags itself, and then they appear in quotes or in a pattern.
_CLOSING = re.compile(
    r"""(?!(?<=["'])</\w+> )</(?:think|thinking|reasoning)>(?!["'\\)|]|`(?!``))"""
)
# With no opening tag, a closing tag in the middle of a sentence is only being mentioned.
_LONE_CLOSING = re.compile(
    rf"^{_CLOSING.pattern}|{_CLOSING.pattern}(?= *$|\S|\s*HYPOTHESIS)", re.MULTILINE
)


def _outside_blocks(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    blocks = [block for block in read_blocks(text) if block.closed]
    for match in pattern.finditer(text):
        if not any(block.start < match.end() <= block.end for block in blocks):
            return match
    return None


def _conclusion(thoughts: str) -> str:
    """Return the final answer of a model that stopped normally but never closed its think block."""
    blocks = read_blocks(thoughts)
    if not blocks or prose(thoughts[blocks[-1].end :]).strip():
        raise AttemptFailed("The reply ended while the model was still thinking.", "cut_off")
    if stated := list(HYPOTHESIS.finditer(thoughts[: blocks[-1].start])):
        return thoughts[stated[-1].start() :]
    if blocks[-1].search is not None and len(blocks) > 1:
        raise AttemptFailed("The reply's edits cannot be told from its drafts.", "unapplied")
    last_line = thoughts[: blocks[-1].start].rstrip().rfind("\n") + 1  # it may name the file
    return thoughts[max(last_line, blocks[-2].end if len(blocks) > 1 else 0) :]


def without_thoughts(reply: str) -> str:
    text = reply.replace("\r\n", "\n")
    while opening := _OPENING.match(text) or _outside_blocks(_OPENING, text):
        before, thoughts = text[: opening.start()], text[opening.end() :]
        closing = _CLOSING.search(thoughts)
        if closing is None:
            return before if read_blocks(before) else _conclusion(thoughts)
        text = f"{before}\n{thoughts[closing.end() :]}"
    # Some chat templates open the block themselves, so that only its end is in the reply.
    closing = _outside_blocks(_LONE_CLOSING, text)
    return text[closing.end() :] if closing else text
