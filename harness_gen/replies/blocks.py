"""Finds the fenced code and the search-and-replace edits in a reply, and the files they name.

A Markdown parser will not do: models nest fences of one length, and leave edits unfenced.
"""

import itertools
import re
import textwrap
from dataclasses import dataclass, replace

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
TEXT_SUFFIXES = (
    "py",
    "md",
    "txt",
    "jsonl",
    "json",
    "yaml",
    "yml",
    "toml",
    "csv",
    "tsv",
    "jinja",
    "j2",
    "sql",
    "xml",
    "lark",
)
_MENTION = re.compile(rf"[\w/-]{{1,200}}\.(?:{'|'.join(TEXT_SUFFIXES)})\b")


@dataclass(frozen=True)
class Block:
    """Holds one fenced block of code, or one search-and-replace edit, from a reply."""

    start: int
    end: int
    closed: bool
    text: str  # the code, or an edit's replacement
    search: str | None = None  # set for an edit
    fence: str = ""
    language: str = ""
    path: str | None = None  # named on a line of its own, or on the fence
    introduction: str = ""  # the last line of prose before it

    @property
    def mentioned(self) -> str | None:
        """Return the file that the block's introduction names, which is only weak evidence."""
        names = set(_MENTION.findall(self.introduction[-500:]))
        return names.pop() if len(names) == 1 else None


def _labelled(line: str) -> str | None:
    label = _LABEL.fullmatch(line.strip()) if len(line) < 300 else None
    return label[1] if label else None


def _fence_end(lines: list[str], start: int) -> int:
    opening = _FENCE.fullmatch(lines[start])
    assert opening is not None
    depth, quotes = 0, 0
    for index in range(start + 1, len(lines)):
        fence = _FENCE.fullmatch(lines[index])
        in_string = quotes % 2 and opening[2].strip().startswith("py")
        if fence and fence[1].startswith(opening[1]) and not in_string:
            depth += 1 if fence[2].strip() else -1
            if depth < 0:
                return index
        quotes += lines[index].count('"""')
    bare = [index for index in range(start + 1, len(lines)) if lines[index].strip() == opening[1]]
    if not bare:
        return len(lines)
    # The nesting or the quotes never balanced. A bare fence that closes a nested block is not the
    # end of this one.
    inner = (_FENCE.fullmatch(line) for line in lines[start + 1 : bare[0]])
    is_nested = any(fence and fence[1] == opening[1] for fence in inner)
    return len(lines) if is_nested else bare[0]


def _first(pattern: re.Pattern[str], lines: list[str], start: int, end: int) -> int:
    return next((index for index in range(start, end) if pattern.fullmatch(lines[index])), end)


def _edit_at(lines: list[str], first: int) -> tuple[Block, int]:
    """Parse the edit at this line. Return it, without its offsets, and its last line's index."""
    last = _first(_REPLACE, lines, first, len(lines))
    divider = _first(_DIVIDER, lines, first, last)
    search, text = "\n".join(lines[first + 1 : divider]), "\n".join(lines[divider + 1 : last])
    path = _labelled(lines[first].partition("SEARCH")[2])
    return Block(0, 0, divider < last < len(lines), text, search, path=path), last


def _code_at(lines: list[str], first: int, fence: re.Match[str], last: int) -> Block:
    body = lines[first + 1 : last]
    code = "".join(f"{line}\n" for line in body)
    return Block(
        start=0,
        end=0,
        closed=last < len(lines),
        text=textwrap.dedent(code) if lines[first][0].isspace() else code,
        fence=fence[1],
        language=re.split(r"\W", fence[2].strip().lower())[0],
        path=_labelled(body[0]) if body and body[0].startswith(("#", "//")) else None,
    )


def read_blocks(text: str) -> list[Block]:
    """Return the reply's code blocks and edits in order, each with any file that it names."""
    lines = text.split("\n")
    offsets = [0, *itertools.accumulate(len(line) + 1 for line in lines), len(text) + 1]
    blocks: list[Block] = []
    index, label, introduction, wrapped = 0, None, "", False
    while index < len(lines):
        line, fence, block, last = lines[index], _FENCE.fullmatch(lines[index]), None, index
        if _SEARCH.fullmatch(line):
            block, last = _edit_at(lines, index)
            edited = blocks[-1] if blocks and blocks[-1].search is not None else None
            if edited and not label and not _MENTION.search(introduction):
                label, introduction = edited.path, edited.introduction  # more of the same file
        elif fence and wrapped and not fence[2].strip():
            wrapped = False
        elif fence:
            on_fence, end = re.search(PATH, fence[2][:300]), _fence_end(lines, index)
            label = on_fence[0] if on_fence else label
            wrapped = _first(_SEARCH, lines, index, end) < end  # the fence is only around edits
            if not wrapped:
                block, last = _code_at(lines, index, fence, end), end
        elif named := _labelled(line):
            label, introduction = named, ""
        elif line.strip():
            introduction = line.strip()
        if block:
            blocks.append(
                replace(
                    block,
                    start=offsets[index],
                    end=offsets[last + 1],
                    path=label or block.path,
                    introduction=introduction,
                )
            )
            label, introduction = None, ""
        index = last + 1
    return blocks


def breaks_off(text: str, blocks: list[Block]) -> bool:
    """Return whether the text after the last block begins a further change, and then ends."""
    rest = [line.strip() for line in text[blocks[-1].end :].split("\n") if line.strip()]
    if rest and (rest[-1].endswith(":") or rest[-1].startswith("<<")):
        return True
    remaining = [line for line in rest if not _FENCE.fullmatch(line)]
    if len(remaining) == 1 and _labelled(remaining[0]) and _MENTION.search(remaining[0]):
        return True
    # Fences outside the blocks are those around edits, and come in pairs.
    starts, ends = [0, *(b.end for b in blocks)], [*(b.start for b in blocks), len(text)]
    outside = "\n".join(text[start:end] for start, end in zip(starts, ends, strict=True))
    return sum(bool(_FENCE.fullmatch(line)) for line in outside.split("\n")) % 2 == 1


def prose(text: str) -> str:
    """Return the text that is outside the blocks."""
    for block in reversed(read_blocks(text)):
        text = f"{text[: block.start]}\n{text[block.end :]}"
    return "\n".join(line for line in text.split("\n") if not _FENCE.fullmatch(line))
