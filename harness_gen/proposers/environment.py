"""Builds the environment of a `command` proposer, which gets no secret that it was not given."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

# What programs need in order to start, to find their own settings and to reach the network.
_BASIC = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TZ|LANG|LANGUAGE|TERM|COLORTERM|NO_COLOR"
    r"|LC_(?:ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)"
    r"|XDG_(?:CONFIG|CACHE|DATA|STATE)_HOME|CLAUDE_CONFIG_DIR|CODEX_HOME"
    r"|SSL_CERT_(?:FILE|DIR)|(?:REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
    r"|(?:DY)?LD_LIBRARY_PATH|PYTHON(?:PATH|HOME|UTF8|IOENCODING)|VIRTUAL_ENV|CONDA_PREFIX"
)
_PROXY = re.compile(r"(?:https?|all|no)_proxy", re.IGNORECASE)
# Claude Code replaces this file by renaming one beside it. Through a link it could not, and would
# overwrite the user's own in place, from several attempts at once.
_REPLACED_FILE = ".claude.json"


def _is_basic(name: str, value: str) -> bool:
    return bool(_BASIC.fullmatch(name) or (_PROXY.fullmatch(name) and "@" not in value))


def minimal_environment(named: Sequence[str]) -> dict[str, str]:
    """Return the basic variables, and those that the user named."""
    return {
        name: value for name, value in os.environ.items() if name in named or _is_basic(name, value)
    }


def _link_entries(real: Path, copy: Path, hidden: set[Path], above_hidden: set[Path]) -> None:
    copy.mkdir(mode=0o700)
    with contextlib.suppress(PermissionError):
        for entry in real.iterdir():
            target = Path(os.path.realpath(entry))
            if entry in above_hidden and entry.name.startswith("."):
                _link_entries(entry, copy / entry.name, hidden, above_hidden)
            elif target not in hidden:
                (copy / entry.name).symlink_to(entry)


def _copy_in_place_of_link(link: Path) -> None:
    """Replace a link in the scratch home with a copy of its file, unless that may be a hidden one.

    The engine can read what the program may not, so a file that has a second name is left alone.
    """
    with contextlib.suppress(OSError):
        original = link.readlink()
        if original.is_file() and not original.is_symlink() and original.stat().st_nlink == 1:
            Path(shutil.copy(original, f"{link}.copy")).replace(link)


def writable_home(hidden: Sequence[Path], scratch: Path) -> Path:
    """Return a home folder in which a confined program can create files.

    Hiding ~/.ssh stops it creating files directly in the real one, and agents keep lock files
    there. It then gets a scratch folder of links to everything that is not hidden.
    """
    home = Path.home().resolve()
    existing = {Path(os.path.realpath(path)) for path in hidden if os.path.exists(path)}  # noqa: PTH110
    above_hidden = {folder for path in existing for folder in path.parents}
    if home not in above_hidden:
        return Path.home()
    _link_entries(home, scratch / "home", existing, above_hidden)
    if existing.isdisjoint([home, *home.parents]):
        _copy_in_place_of_link(scratch / "home" / _REPLACED_FILE)
    return scratch / "home"
