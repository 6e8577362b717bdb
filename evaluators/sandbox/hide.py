"""Runs a program that can reach every file except some hidden ones.

This is for coding agents, which need their own settings, tools and network, and so cannot use an
episode's sandbox.

Landlock can only allow, so every sibling of a hidden path or of its ancestors is allowed by name.
As a result, the program cannot create or remove entries in those ancestor folders.
"""

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

_CAPABILITY_VERSION = 0x20080522
_INSPECTING = (17, 19, 21, 38)  # CAP_SYS_RAWIO, CAP_SYS_PTRACE, CAP_SYS_ADMIN and CAP_PERFMON


def hiding(
    hidden: Sequence[Path], kept: Sequence[Path], command: Sequence[str], list_file: Path
) -> list[str]:
    """Wrap the command so that it cannot reach `hidden`, except for the paths in `kept`.

    The paths are written to `list_file`, since there may be too many for a command line.
    """
    paths = [[os.path.realpath(path) for path in group] for group in (hidden, kept)]
    list_file.write_text(json.dumps(paths))
    return [sys.executable, "-P", __file__, str(list_file), *command]


def _siblings(hidden: set[Path]) -> Iterator[Path]:
    outermost = [path for path in hidden if hidden.isdisjoint(path.parents)]
    ancestors = {folder for path in outermost for folder in path.parents} | {Path("/")}
    # A rule is attached to the file, not to its name, so a second name would give it away.
    secret = {(stat.st_dev, stat.st_ino) for stat in (path.stat() for path in hidden)}
    for folder in ancestors:
        with contextlib.suppress(PermissionError):
            for entry in folder.iterdir():
                with contextlib.suppress(OSError):
                    stat = entry.lstat()
                    named = entry in ancestors or (stat.st_dev, stat.st_ino) in secret
                    if not named and not entry.is_symlink():
                        yield entry


def _give_up_inspecting_processes() -> None:
    """Drop the capabilities with which root can read /proc/PID/environ in spite of Landlock.

    Landlock has set no_new_privs by now, so starting a program does not bring them back.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    # These are the effective, permitted and inheritable sets, for each 32 capabilities.
    sets = (ctypes.c_uint32 * 3 * 2)()
    failed = libc.capget(header, sets)
    for capability in _INSPECTING:
        for kind in range(3):
            sets[capability // 32][kind] &= ~(1 << capability % 32)
    if failed or libc.capset(header, sets):
        sys.exit(f"It could not be confined: {os.strerror(ctypes.get_errno())}.")


def main() -> None:
    from landlock import FSAccess, Ruleset

    groups = json.loads(Path(sys.argv[1]).read_text())
    hidden, kept = ({Path(path) for path in filter(os.path.exists, group)} for group in groups)
    files = Ruleset()
    files.allow("/", rules=FSAccess.READ_DIR)
    for path in (*_siblings(hidden), *kept):
        with contextlib.suppress(OSError):  # it has gone, or is of a kind that takes no rule
            files.allow(path, rules=None if path.is_dir() else FSAccess.all_file())
    files.apply()
    _give_up_inspecting_processes()
    try:
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(f"{sys.argv[2]} could not be started: {error.strerror}")


if __name__ == "__main__":
    main()
