"""Runs a program that can reach every file but some. For coding agents, which need their own
settings, tools and network, and so cannot have an episode's sandbox.

Landlock can only allow, so each entry beside the way down to a hidden path is allowed by name.
It follows that the program cannot make or remove entries in the folders on that way.
"""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path


def hiding(hidden: Sequence[Path], kept: Sequence[Path], command: Sequence[str]) -> list[str]:
    """The command, started through this file. What is kept is in reach even inside the hidden."""
    paths = json.dumps([[str(path.resolve()) for path in group] for group in (hidden, kept)])
    return [sys.executable, "-P", __file__, paths, *command]


def _beside(hidden: list[Path]) -> Iterator[Path]:
    outermost = [path for path in hidden if not any(p in hidden for p in path.parents)]
    ways = {folder for path in outermost for folder in path.parents} | {Path("/")}
    # A rule is attached to the file, not to its name, so a second name would give it away.
    secret = {(stat.st_dev, stat.st_ino) for stat in (path.stat() for path in hidden)}
    for folder in ways:
        with contextlib.suppress(PermissionError):
            for entry in folder.iterdir():
                with contextlib.suppress(OSError):
                    stat = entry.lstat()
                    named = entry in ways or (stat.st_dev, stat.st_ino) in secret
                    if not named and not entry.is_symlink():
                        yield entry


def main() -> None:
    from landlock import FSAccess, Ruleset

    hidden, kept = (
        [Path(p) for p in group if Path(p).exists()] for group in json.loads(sys.argv[1])
    )
    files = Ruleset()
    files.allow("/", rules=FSAccess.READ_DIR)
    for path in (*_beside(hidden), *kept):
        with contextlib.suppress(OSError):  # it has gone, or is of a kind that takes no rule
            files.allow(path, rules=None if path.is_dir() else FSAccess.all_file())
    files.apply()
    try:
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(f"{sys.argv[2]} could not be started: {error.strerror}")


if __name__ == "__main__":
    main()
