"""Suggests why a `command` proposer did not work, from its arguments and its output."""

import re
from collections.abc import Sequence
from pathlib import Path

_NESTED_SANDBOX = (
    "The proposer's own sandbox cannot start inside coevo's confinement. Turn that sandbox off, "
    "which for codex is --sandbox danger-full-access."
)
_DENIED = (
    "The proposer may have needed a file that the confinement hides, or a new file in a folder "
    "above one. Point it at HOME or TMPDIR, which it can write to, or set proposer.confine = false."
)
_NO_LOGIN = (
    "The proposer may have no valid key. Log in with it first, or name its key's variable in "
    "proposer.env, since it is given no others."
)
_NO_NETWORK = (
    "The proposer may be unable to reach its provider. If it needs a variable for that, such as a "
    "base URL or a proxy with a password, name it in proposer.env."
)
_NOT_STARTED = "Check that the proposer is executable, and that its interpreter is installed."
_CLAUDE_FLAGS = (
    "With -p, claude refuses whatever would need approval. Give it --permission-mode acceptEdits, "
    '--add-dir .. and --allowedTools "Bash(python3 *)".'
)
_ANY_SYSTEM = (
    (r"could not be started", _NOT_STARTED),
    (r"\b401\b|unauthori[sz]ed|api[ _-]?key|/login|not logged in|authenticat", _NO_LOGIN),
    (r"ECONNREFUSED|ENOTFOUND|connection (error|refused)|error sending request", _NO_NETWORK),
)
_WHEN_CONFINED = (
    (r"bwrap:|bubblewrap command|sandbox.*(denied|not permitted|failed)", _NESTED_SANDBOX),
    (r"EACCES|permission denied|operation not permitted", _DENIED),
)
_CODEX_WITH_A_SANDBOX = re.compile(r"\b(workspace-write|read-only)\b|--full-auto")


def _runs(program: str, command: Sequence[str]) -> bool:
    return Path(command[0]).stem == program


def sandbox_conflict(command: Sequence[str], *, confined: bool) -> str | None:
    """Return a warning if the command asks for a sandbox that cannot start in the confinement."""
    options = " ".join(word for word in command if " " not in word)  # A prompt is not an option.
    if confined and _runs("codex", command) and _CODEX_WITH_A_SANDBOX.search(options):
        return _NESTED_SANDBOX
    return None


def likely_cause(command: Sequence[str], output: str, *, confined: bool) -> str | None:
    """Return advice for a command that failed with this output, if the failure is a known one."""
    for pattern, advice in _ANY_SYSTEM + (_WHEN_CONFINED if confined else ()):
        if re.search(pattern, output, re.IGNORECASE):
            return advice
    return sandbox_conflict(command, confined=confined)


def likely_cause_of_inaction(command: Sequence[str], output: str, *, confined: bool) -> str:
    """Return advice for a command that exited normally, without doing what it was asked."""
    if _runs("claude", command):
        return _CLAUDE_FLAGS
    return likely_cause(command, output, confined=confined) or (
        "If the proposer is a coding agent, let it edit files and run python3 without asking. "
        "A program that acts only on a full brief may be working as it should."
    )
