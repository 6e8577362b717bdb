"""Records which campaigns this user has started, and with which code.

The records are empty files in the user's state folder. They are never kept in the run folder,
because whoever sends a run controls all that is in it.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path

from archive.results import Setup
from coevo.settings.campaign import Campaign
from coevo.trust.code import code_file, with_its_imports


def _digest(value: object) -> str:
    """Return a full-length hash. The short ids that name a run's records are too weak for this."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _code_digest(campaign: Campaign) -> str:
    """Hash the campaign's code by content and relative path, so that a project can be moved."""
    digests = {}
    if file := code_file(campaign):
        for module in with_its_imports(file):
            name = str(module.relative_to(file.parent))
            digests[name] = hashlib.sha256(module.read_bytes()).hexdigest()
    return _digest(digests)


def _record_folder(setup: Setup) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():  # the XDG specification says to ignore a relative path
        state = Path.home() / ".local" / "state"
    return state / "coevo" / "started" / _digest(setup.campaign)


# A run goes on without its record, and then counts as someone else's. `Path.home` raises
# RuntimeError for a user who has no home folder.
_NO_RECORD = (OSError, RuntimeError)


def record_start(setup: Setup, campaign: Campaign) -> None:
    """Record that the user wrote this campaign, which the run has stored in `setup`."""
    with contextlib.suppress(*_NO_RECORD):
        record = _record_folder(setup) / _code_digest(campaign)
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.touch()


def started_by_user(setup: Setup) -> bool:
    """Return whether this user has given `coevo run` exactly the campaign that a run has stored."""
    with contextlib.suppress(*_NO_RECORD):
        return _record_folder(setup).is_dir()
    return False


def started_with_this_code(setup: Setup, campaign: Campaign) -> bool:
    """Return whether the code that the campaign names now is what the user started it with."""
    with contextlib.suppress(*_NO_RECORD):
        return (_record_folder(setup) / _code_digest(campaign)).exists()
    return False
