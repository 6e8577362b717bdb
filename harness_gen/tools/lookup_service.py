"""Offers the look-ups to a `command` or `inbox` proposer, through files beside its brief.

Files work even for a coding agent whose own sandbox allows no socket. The program can change them
at any moment, and the engine can read what the program may not, so no link is ever followed.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from archive.dialogue import Dialogue
from archive.records import ProposerStep, ToolUse
from harness_gen.tools import lookup_script
from harness_gen.tools.lookups import Lookups

_MOST_LOOKUPS = 200  # in one try
_LONGEST_REQUEST = 4096  # bytes


def about(lookups: Lookups | None) -> str:
    """Return the part of a brief that describes the look-ups."""
    if lookups is None:
        return ""
    return (
        "To look into the archive of past attempts, run `lookup.py`, which is beside the folder "
        '`harness/`, as in `python3 ../lookup.py search_archive query="voting"`. The harness above '
        f"is that of attempt {lookups.parent.id}.\n\n{lookups.toolset().summary}\n\n"
    )


def install(folder: Path) -> None:
    """Put the script in a folder that no program has been given yet."""
    (folder / "lookup.py").write_bytes(Path(lookup_script.__file__).read_bytes())
    (folder / lookup_script.FOLDER).mkdir()


def _take_request(name: str, folder: int) -> str:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        os.unlink(name, dir_fd=folder)
        status = os.fstat(descriptor)
        is_its_own = stat.S_ISREG(status.st_mode) and not status.st_nlink
        return os.read(descriptor, _LONGEST_REQUEST).decode(errors="replace") if is_its_own else ""
    finally:
        os.close(descriptor)


def _put_answer(stem: str, text: str, folder: int) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with os.fdopen(os.open(f"{stem}.draft", flags, 0o644, dir_fd=folder), "wb") as file:
        file.write(text.encode())
    os.rename(f"{stem}.draft", f"{stem}.answer", src_dir_fd=folder, dst_dir_fd=folder)


@contextmanager
def serving(
    folder: Path,
    lookups: Lookups | None,
    dialogue: Dialogue,
    screen: Callable[[str], str] = lambda text: text,
) -> Iterator[Callable[[], None]]:
    """Yield a function that answers the requests which are waiting, and stores them as steps."""
    try:
        requests = os.open(folder / lookup_script.FOLDER, os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:  # It has been removed, or an earlier release posted the brief.
        yield lambda: None
        return

    def answer(request: str) -> str:
        turn, (name, _, arguments) = dialogue.current, screen(request).partition("\n")
        if lookups is None or turn is None or len(turn.steps) >= _MOST_LOOKUPS:
            return "Error: no look-ups are left."
        result = screen(lookups.toolset().call(name, arguments))
        call = ToolUse(name=name, arguments=arguments, result=result)
        dialogue.amend(steps=[*turn.steps, ProposerStep(calls=[call])])
        return result

    def answer_all() -> None:
        for name in os.listdir(requests):  # noqa: PTH208 (it is a descriptor)
            if name.endswith(".request"):
                with suppress(OSError):
                    result = answer(_take_request(name, requests))
                    _put_answer(name.removesuffix(".request"), result, requests)

    try:
        yield answer_all
    finally:
        os.close(requests)
