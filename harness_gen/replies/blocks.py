"""Finds the fenced code and the search-and-replace edits in a reply, and the files they name.

A Markdown parser will not do: models nest fences of one length, and leave edits unfenced.
"""

import itertools
import re
import textwrap
from dataclasses import dataclass

HYPOTHESIS = re.compile(
    r"^[ #>*_`\d.-]*(?i:hypothesis)[*_` ]*(?::|$)[*_`\s]*(.+(?:\n[a-z].* .+)*)", re.MULTILINE
)
_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)")
_SEARCH = re.compile(r"\s*<{4,} ?SEARCH\b.*")
_DIVIDER = re.compile(r"\s*={4,9}\s*")
_REPLACE = re.compile(r"\s*>{4,} ?REPLACE\b.*")
PATH = r"[\w./\\-]{0,200}\w\.[A-Za-z][A-Za-z0-9]{0,7}"
_LABEL = re.compile(
    rf"(?:[#>*_`\s-]|\d+\.\s|//|<!--)*(?:(?:new |updated )?(?:file|filename|path)\s*:?[*_`\s]*)?"
    rf"({PATH})[*_`]*(?:\s*\([\w ]+\))?[*_`:\s]*(?:-->)?",
    re.IGNORECASE,
)
_MENTION = re.compile(r"[\w/-]{1,200}\.(?:py|md|txt|jsonl?|ya?ml|toml|csv|jinja)\b")


@dataclass(frozen=True)
class Block:
    start: int
    end: int
    closed: bool
    text: str  # the code, or an edit's replacement
    search: str | None = None  # set for an edit
    language: str = ""
    path: str | None = None  # named on a line of its own, or on the fence
    mentioned: str | None = None  # in the sentence before it, which is weaker evidence


def _labelled(line: str) -> str | None:
    label = _LABEL.fullmatch(line.strip()) if len(line) < 300 else None
    return label[1].removeprefix("./") if label else None


def _fence_end(lines: list[str], start: int) -> int:
    opening = _FENCE.fullmatch(lines[start])
    assert opening is not None
    depth, quotes = 0, 0
    for at in range(start + 1, len(lines)):
        fence = _FENCE.fullmatch(lines[at])
        in_string = quotes % 2 and opening[2].strip().startswith("py")
        if fence and fence[1].startswith(opening[1]) and not in_string:
            depth += 1 if fence[2].strip() else -1
            if depth < 0:
                return at
        quotes += lines[at].count('"""')
    bare = [at for at in range(start + 1, len(lines)) if lines[at].strip() == opening[1]]
    return bare[0] if bare else len(lines)  # the nesting or the quotes never balanced


def _first(pattern: re.Pattern[str], lines: list[str], start: int, end: int) -> int:
    return next((at for at in range(start, end) if pattern.fullmatch(lines[at])), end)


def read_blocks(text: str) -> list[Block]:
    lines = text.split("\n")
    offsets = [0, *itertools.accumulate(len(line) + 1 for line in lines), len(text) + 1]
    blocks: list[Block] = []
    at, path, mentioned, wrapped = 0, None, None, False
    while at < len(lines):
        line, fence = lines[at], _FENCE.fullmatch(lines[at])
        last = at
        if _SEARCH.fullmatch(line):
            last = _first(_REPLACE, lines, at, len(lines))
            divider = _first(_DIVIDER, lines, at, last)
            old, new = (
                "\n".join(part) for part in (lines[at + 1 : divider], lines[divider + 1 : last])
            )
            closed = divider < last < len(lines)
            path = _labelled(line.partition("SEARCH")[2]) or path
            # The name stands for the edits that follow, too.
            blocks.append(
                Block(offsets[at], offsets[last + 1], closed, new, old, "", path, mentioned)
            )
        elif fence and wrapped and not fence[2].strip():
            wrapped = False
        elif fence:
            on_fence = re.search(PATH, fence[2][:300])
            path = on_fence[0].removeprefix("./") if on_fence else path
            end = _fence_end(lines, at)
            wrapped = _first(_SEARCH, lines, at, end) < end
            if not wrapped:
                last, body = end, lines[at + 1 : end]
                if body and body[0].startswith(("#", "//")) and not path:
                    path = _labelled(body[0])
                code = "".join(f"{row}\n" for row in body)
                code = textwrap.dedent(code) if line[0].isspace() else code
                language = re.split(r"\W", fence[2].strip().lower())[0]
                span = offsets[at], offsets[last + 1]
                blocks.append(Block(*span, end < len(lines), code, None, language, path, mentioned))
                path = mentioned = None
        elif label := _labelled(line):
            path, mentioned = label, None
        elif line.strip():
            names = _MENTION.findall(line[-500:])
            if len(set(names)) == 1:
                path, mentioned = None, names[0]
            elif not (blocks and blocks[-1].search is not None):
                mentioned = None
        at = last + 1
    return blocks


def prose(text: str) -> str:
    """All that is outside the blocks."""
    for block in reversed(read_blocks(text)):
        text = f"{text[: block.start]}\n{text[block.end :]}"
    return "\n".join(line for line in text.split("\n") if not _FENCE.fullmatch(line))
