"""Applies the changes that a reply asks for, either all of them or none."""

import json
import re
from typing import Any

from archive.errors import AttemptFailed
from archive.finish_reasons import how_cut_off, is_cut_off
from archive.records import Harness
from harness_gen.checks.static import defines_run, tree_problem
from harness_gen.files import ENTRY
from harness_gen.proposal import Proposal
from harness_gen.replies.blocks import HYPOTHESIS, PATH, Block, breaks_off, prose, read_blocks
from harness_gen.replies.replacing import replace_once
from harness_gen.replies.thinking import without_thoughts
from harness_gen.replies.whole_files import refuse_lost_changes, resolved, unapplied, whole_files

_DELETE = re.compile(rf"^[*`]*DELETE:?[*` ]+({PATH})[*` ]*$", re.MULTILINE)
_MARKER = re.compile(r"^\s*(?:<{4,} ?SEARCH|={7}$|>{4,} ?REPLACE)", re.MULTILINE)
_EDIT_END = re.compile(r"> ?REPLACE\b")
_JSON_START = re.compile(r'\{\s*(?:"|\Z)')
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}]')
NO_HYPOTHESIS = "The proposer gave no hypothesis."


def stated_hypothesis(text: str) -> str | None:
    """Return the text of the last HYPOTHESIS line, or None if there is none."""
    stated = HYPOTHESIS.findall(re.sub(r"\x1b\[[\d;]*m", "", text))  # a CLI may colour its output
    return " ".join(stated[-1].split()).strip("*_` ")[:600] if stated else None


def hypothesis_in(text: str) -> str:
    """Return the reply's stated hypothesis, or else its first sentence of prose."""
    outside_blocks = prose(text)
    sentences = [line for line in outside_blocks.split("\n") if len(line.split()) > 3]
    return stated_hypothesis(outside_blocks) or (sentences or [NO_HYPOTHESIS])[0].strip()[:600]


def _edit(files: dict[str, str], block: Block) -> str:
    """Apply one edit to the files, and return the name of the file that it changed."""
    assert block.search is not None
    marker = _MARKER.search(f"{block.search}\n{block.text}")
    if not block.closed or (marker and not any(marker[0] in text for text in files.values())):
        raise unapplied("Each edit needs one SEARCH line, one ======= line and one REPLACE line.")
    name = resolved(block.path, files)
    if name is None and block.search in files.get(block.mentioned or "", ""):
        name = block.mentioned
    if not block.search.strip():
        if name is None or files.get(name, "").strip():
            raise unapplied("An edit's SEARCH text is empty. Give the lines to be replaced.")
        files[name] = f"{block.text}\n"
        return name
    if name is None:
        holders = [name for name, text in files.items() if block.search in text] or [ENTRY]
        if len(holders) > 1:
            raise unapplied(f"An edit fits {' and '.join(holders)}. Name its file above it.")
        name = holders[0]
    if name not in files:
        raise unapplied(f"There is no {name} to edit. The files are: {', '.join(files)}.")
    files[name] = replace_once(name, files[name], block.search, block.text)
    return name


def _refuse_unfinished(text: str, blocks: list[Block]) -> None:
    """Refuse a reply that visibly breaks off, whatever finish reason it came with."""
    if not blocks:
        return
    last = blocks[-1]
    # An edit that reaches its REPLACE line is malformed rather than cut off, and can be repaired.
    malformed = last.search is not None and _EDIT_END.search(text, last.start)
    if not last.closed and not malformed:
        raise AttemptFailed("The reply ended in the middle of a block of code.", "cut_off")
    if breaks_off(text, blocks):
        raise AttemptFailed("The reply ended before it had given all its changes.", "cut_off")


def _changed_files(text: str, before: dict[str, str]) -> dict[str, str]:
    blocks = read_blocks(text)
    _refuse_unfinished(text, blocks)
    if not blocks and defines_run(text):
        return before | {ENTRY: f"{text.strip()}\n"}
    whole, passed_over = whole_files(blocks, before)
    files = before | whole
    edits = [block for block in blocks if block.search is not None]
    for block in edits:
        if (name := _edit(files, block)) in whole:
            raise unapplied(f"{name} is both sent whole and edited. Do one or the other.")
    deleted = [resolved(path, before) or path for path in _DELETE.findall(prose(text))]
    for name in deleted:
        if files.pop(name, None) is None:
            raise unapplied(f"There is no {name} to delete. The files are: {', '.join(files)}.")
    if not (whole or edits or deleted):
        raise unapplied("The reply holds no SEARCH/REPLACE edit, and no whole file under its path.")
    refuse_lost_changes(passed_over, before, files)
    return files


def visible_reply(reply: str, finish_reason: str = "stop") -> str:
    """Return the reply without its thinking. Raise AttemptFailed if it is cut off or empty."""
    if is_cut_off(finish_reason):
        raise AttemptFailed(f"The reply was cut off {how_cut_off(finish_reason)}.", "cut_off")
    text = without_thoughts(reply)
    if not text.strip():
        raise AttemptFailed("The reply was empty, or held nothing but thinking.", "empty_reply")
    return text


def apply_reply(parent: Harness, reply: str, finish_reason: str = "stop") -> Proposal:
    """Return the parent with the reply's changes.

    If the reply cannot be used, raise AttemptFailed with an outcome that says what was wrong.
    """
    text = visible_reply(reply, finish_reason)
    before = {name: source.replace("\r\n", "\n") for name, source in parent.files.items()}
    files = {}
    for name, source in sorted(_changed_files(text, before).items()):
        if source == before.get(name):
            files[name] = parent.files[name]
        else:  # A file keeps its style of line ending.
            files[name] = (
                source.replace("\n", "\r\n") if "\r\n" in parent.files.get(name, "") else source
            )
    child = Harness(files=files)
    if problem := tree_problem(child):
        raise AttemptFailed(problem, "invalid")
    return Proposal(child, hypothesis_in(text))


def _is_never_closed(text: str, start: int) -> bool:
    """Return whether the text ends inside the JSON object that opens at `start`."""
    depth = 0
    for token in _JSON_TOKEN.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return False
    return True


def last_object(text: str) -> dict[str, Any]:
    """Return the last JSON object in the text. Raises ValueError if there is no finished one."""
    last, start = None, text.find("{")
    while start >= 0:
        try:
            last, end = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            # Otherwise an earlier draft, or an object nested in this one, would stand in for it.
            if _JSON_START.match(text, start) and _is_never_closed(text, start):
                raise ValueError("it ends in the middle of a JSON object") from None
            end = start + 1
        start = text.find("{", end)
    if last is None:
        raise ValueError("it holds no JSON object")
    return last
