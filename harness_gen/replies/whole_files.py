"""Tells the code blocks that are whole files from those that only illustrate the prose."""

import re
from pathlib import PurePosixPath

from archive.errors import AttemptFailed
from harness_gen.files import ENTRY
from harness_gen.replies.blocks import TEXT_SUFFIXES, Block

_PYTHON = ("", "py", "python", "python3")
_NOT_FILES = ("diff", "patch", "sh", "bash", "shell", "console")
_RUN = re.compile(r"^(?:(?:async )?def run\(|run = )", re.MULTILINE)
_ANNOUNCED = re.compile(
    r"\b(?:in full|(?:the|a|my) (?:new|full|whole|complete|entire|updated|rewritten|revised)"
    r"(?: (?:file|version of|contents of))? [`*]*[\w/-]+\.\w)",
    re.IGNORECASE,
)
_ELIDED = re.compile(
    r"^\s*(?:(?:#|//|<!--)\s*(?:\.\.\.|\(|\[)|\[|\(|\.\.\.).*"
    r"\b(?:unchanged|existing (?:code|content)|rest of|as before|the same|characters cut)\b"
    r".*[.)\]>]$"
    r"|^\s*#\s*(?:\.\.\.|(?:the )?rest of (?:the )?(?:file|code)\b).*\w",
    re.IGNORECASE | re.MULTILINE,
)


def unapplied(why: str) -> AttemptFailed:
    """Return the error for a reply whose changes cannot be applied."""
    return AttemptFailed(why, "unapplied")


def resolved(path: str | None, files: dict[str, str]) -> str | None:
    """Return the file that is meant, or None if the text only looks like a path (`task.prompt`)."""
    if path is None:
        return None
    path = path.removeprefix("./")
    if not any(name.startswith("harness/") for name in files):
        path = path.removeprefix("harness/")
    return (
        path
        if path in files or "/" in path or PurePosixPath(path).suffix[1:] in TEXT_SUFFIXES
        else None
    )


def _is_entry(block: Block) -> bool:
    return block.language in _PYTHON and _RUN.search(block.text) is not None


def _name(block: Block, files: dict[str, str]) -> str | None:
    name = resolved(block.path, files)
    if name is None and (mentioned := resolved(block.mentioned, files)):
        is_new = (
            mentioned not in files and not _is_entry(block) and block.introduction.endswith(":")
        )
        name = mentioned if is_new or _ANNOUNCED.search(block.introduction) else None
    if name and block.language and (block.language in _PYTHON) != name.endswith(".py"):
        return name if block.path and not _is_entry(block) else None
    return name


def _entry(unnamed: list[Block], files: dict[str, str]) -> Block | None:
    """Return the last block that defines `run` and does not just quote the old file or a block."""
    candidates = [block for block in unnamed if _is_entry(block)]
    longer = [files[ENTRY], *(block.text for block in candidates)]
    fresh = [
        block
        for block in candidates
        if block.text != files[ENTRY]
        if not any(block.text in text and block.text != text for text in longer)
    ]
    return next(reversed(fresh or candidates), None)


def whole_files(blocks: list[Block], files: dict[str, str]) -> tuple[dict[str, str], list[Block]]:
    """Return the whole files by name, and the blocks that were skipped."""
    code = [block for block in blocks if block.search is None]
    has_edits = len(code) < len(blocks)
    by_name: dict[str, Block] = {}
    unnamed = []
    for block, following in zip(code, [*code[1:], None], strict=False):
        if block.language in _NOT_FILES:
            continue
        if (name := _name(block, files)) is None:
            unnamed.append(block)
        elif name != ENTRY or _is_entry(block) or ENTRY not in by_name:
            by_name[name] = block
            bare = following and not (following.language or following.path or following.mentioned)
            if bare and block.fence == "```" and not name.endswith(".py"):
                raise unapplied(f"It is unclear where {name} ends. Fence it with four backticks.")
    if ENTRY not in by_name and not has_edits:
        python = [b for b in unnamed if b.language in _PYTHON and b.mentioned in (None, ENTRY)]
        lone = python[0] if len(python) == 1 and not by_name else None
        if entry := _entry(unnamed, files) or lone:
            by_name[ENTRY] = entry
    for name, block in by_name.items():
        if (gap := _ELIDED.search(block.text)) and gap[0] not in files.get(name, ""):
            raise unapplied(
                f"{name} leaves part of itself out, at {gap[0].strip()!r}. Send it all."
            )
    passed_over = [block for block in code if block not in by_name.values()]
    return {name: block.text for name, block in by_name.items()}, passed_over


def refuse_lost_changes(
    passed_over: list[Block], before: dict[str, str], after: dict[str, str]
) -> None:
    """Refuse the reply if a skipped block looks like a change that was not applied.

    A block about one of the files is a change if it quotes neither that file nor the result.
    """
    known = {
        line.strip() for text in (*before.values(), *after.values()) for line in text.split("\n")
    }
    for block in passed_over:
        lines, name = block.text.split("\n"), resolved(block.mentioned, before)
        if block.language in ("diff", "patch"):
            lines = [line[1:] for line in lines if line[:1] == "+" and line[:3] != "+++"]
        elif block.language in _NOT_FILES or name not in before or before[name] != after.get(name):
            continue
        if any(line.strip() not in known for line in lines):
            raise unapplied(
                f"The block that starts {block.text[:60]!r} is neither a SEARCH/REPLACE edit nor a "
                "whole file under its path. Send it as one of those."
            )
