"""Makes the changes that a reply asks for: all of them, or none."""

import difflib
import re

from archive.errors import AttemptFailed
from archive.records import Harness
from harness_gen.checks.static import defines_run, tree_problem
from harness_gen.files import ENTRY
from harness_gen.proposal import Proposal
from harness_gen.replies.blocks import HYPOTHESIS, PATH, Block, prose, read_blocks
from harness_gen.replies.thinking import without_thoughts

_DELETE = re.compile(rf"^[*`]*DELETE:?[*` ]+({PATH})[*` ]*$", re.MULTILINE)
_ELIDED = re.compile(
    r"^\s*#\s*(?:\.\.\.|\(|\[).*\b(?:unchanged|existing|rest of|as before)\b"
    r"|^\s*# (?:the )?rest of (?:the )?(?:file|code)\b|^\[[\d,]+ characters cut\]$",
    re.IGNORECASE | re.MULTILINE,
)
_PYTHON = ("", "py", "python", "python3")
NO_HYPOTHESIS = "The proposer gave no hypothesis."


def _unapplied(why: str) -> AttemptFailed:
    return AttemptFailed(why, "unapplied")


def stated_hypothesis(text: str) -> str | None:
    stated = HYPOTHESIS.findall(text)
    return " ".join(stated[-1].split()).strip("*_` ")[:600] if stated else None


def hypothesis_in(text: str) -> str:
    sentences = [line for line in prose(text).split("\n") if len(line.split()) > 3]
    return stated_hypothesis(prose(text)) or (sentences or [NO_HYPOTHESIS])[0].strip()[:600]


def _places(text: str, search: str) -> list[int]:
    """As whole lines if there are any such, or "x = 1" would also match "max = 10"."""
    pattern = re.escape(search)
    whole = [match.start() for match in re.finditer(rf"(?m)^(?={pattern}$)", text)]
    return whole or [match.start() for match in re.finditer(f"(?={pattern})", text)]


def _miss(name: str, text: str, search: str) -> str:
    lines = text.split("\n")
    wanted = [line for line in search.split("\n") if line.strip()]
    stray = next((line for line in wanted if line not in lines), wanted[0])
    close = difflib.get_close_matches(stray, lines, n=1)
    hint = f" The closest line is {close[0][:200]!r}." if close and close[0] != stray else ""
    return f"The SEARCH text with the line {stray[:200]!r} is not in {name}.{hint} Copy it exactly."


def _edit(files: dict[str, str], block: Block) -> None:
    assert block.search is not None
    name = block.path or (block.mentioned if block.mentioned in files else None)
    if not block.search.strip():
        if name is None or files.get(name, "").strip():
            raise _unapplied("An edit's SEARCH text is empty. Give the lines to be replaced.")
        files[name] = f"{block.text}\n"
        return
    if name is None:
        holders = [name for name, text in files.items() if block.search in text] or [ENTRY]
        if len(holders) > 1:
            raise _unapplied(f"An edit fits {' and '.join(holders)}. Name its file above it.")
        name = holders[0]
    if name not in files:
        raise _unapplied(f"There is no {name} to edit. The files are: {', '.join(files)}.")
    text, places = files[name], _places(files[name], block.search)
    if not places:
        raise _unapplied(_miss(name, text, block.search))
    if len(places) > 1:
        raise _unapplied(
            f"The SEARCH text {block.search[:200]!r} matches {len(places)} places in {name}. Add "
            "the lines around it, so that it matches one."
        )
    files[name] = text[: places[0]] + block.text + text[places[0] + len(block.search) :]


def _whole_files(blocks: list[Block], files: dict[str, str]) -> dict[str, str]:
    """Blocks that only illustrate the prose are passed over. Of two for one file, the last wins."""
    edits = any(block.search is not None for block in blocks)
    code = [b for b in blocks if b.search is None and b.language not in ("diff", "patch")]
    found: dict[str, str] = {}
    for block in code:
        name = block.path or block.mentioned
        if name and not block.path and name.endswith(".py") and block.language not in _PYTHON:
            continue  # such as a command that runs it
        is_entry = block.language in _PYTHON and "run" in block.text and defines_run(block.text)
        if name is None and is_entry:
            name = ENTRY
        if name is None or (edits and not block.path and name in files):
            continue
        if name != ENTRY or is_entry or not (edits or defines_run(found.get(ENTRY, ""))):
            found[name] = block.text
    python = [block for block in code if block.language in _PYTHON]
    if not found and not edits and len(python) == 1:
        found[ENTRY] = python[0].text
    for name, text in found.items():
        if (gap := _ELIDED.search(text)) and gap[0] not in files.get(name, ""):
            raise _unapplied(
                f"{name} leaves part of itself out, at {gap[0].strip()!r}. Send it all."
            )
    return found


def _changed_files(text: str, files: dict[str, str]) -> dict[str, str]:
    blocks = read_blocks(text)
    if blocks and not blocks[-1].closed:
        if blocks[-1].search is not None and "REPLACE" in text[blocks[-1].start :]:
            raise _unapplied("An edit has no ======= line between its two parts. Add one.")
        raise AttemptFailed("The reply ended in the middle of a block of code.", "cut_off")
    if not blocks and defines_run(text):
        return files | {ENTRY: f"{text.strip()}\n"}
    whole, deleted = _whole_files(blocks, files), _DELETE.findall(prose(text))
    edits = [block for block in blocks if block.search is not None]
    if not (whole or edits or deleted):
        raise _unapplied("The reply holds no SEARCH/REPLACE edit and no whole file.")
    files = files | whole
    for block in edits:
        if not block.closed:
            raise _unapplied("An edit has no ======= line between its two parts. Add one.")
        _edit(files, block)
    return {name: text for name, text in files.items() if name not in deleted}


def visible_reply(reply: str, finish_reason: str = "stop") -> str:
    if finish_reason == "length":
        raise AttemptFailed("The reply was cut off at the token limit.", "cut_off")
    text = without_thoughts(reply)
    if not text.strip():
        raise AttemptFailed("The reply was empty, or held nothing but thinking.", "empty_reply")
    return text


def apply_reply(parent: Harness, reply: str, finish_reason: str = "stop") -> Proposal:
    """Raises AttemptFailed, with the outcome that says what was wrong with the reply."""
    text = visible_reply(reply, finish_reason)
    before = {name: source.replace("\r\n", "\n") for name, source in parent.files.items()}
    files = {}
    for name, source in sorted(_changed_files(text, before).items()):
        if source == before.get(name):
            files[name] = parent.files[name]
        else:  # a file keeps its kind of line end
            files[name] = (
                source.replace("\n", "\r\n") if "\r\n" in parent.files.get(name, "") else source
            )
    child = Harness(files=files)
    if problem := tree_problem(child):
        raise AttemptFailed(problem, "invalid")
    return Proposal(child, hypothesis_in(text))
