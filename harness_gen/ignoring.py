"""Decides which files of a seed are ignored, as git would, without running git."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from archive.errors import InputError

_FOLDER_GROUP = "ps_d"  # the group in pathspec's expressions for the slash after a matched folder


@dataclass(frozen=True)
class Rule:
    """Holds one line of gitignore syntax."""

    base: Path  # the folder that the pattern is relative to
    expression: re.Pattern[str]
    ignores: bool  # false for a line that starts with "!"
    source: str  # where it was written, for messages

    def matches(self, path: Path, is_folder: bool) -> bool:
        """Return whether the rule matches this exact path.

        pathspec also matches everything inside a matched folder. Git does not: "!data/" leaves
        data/key.pem ignored, and a rule for a folder above the seed says nothing about its files.
        """
        name = path.relative_to(self.base).as_posix()
        match = self.expression.search(name)
        if match and not match.groupdict().get(_FOLDER_GROUP):
            return True
        if not is_folder or _FOLDER_GROUP not in self.expression.groupindex:
            return False
        return any(m.end(_FOLDER_GROUP) > len(name) for m in self.expression.finditer(f"{name}/"))


def parse_rule(line: str, base: Path, source: str) -> list[Rule]:
    """Return the line's rule, or none for a comment. Raises ValueError if it is malformed."""
    try:
        patterns = GitIgnoreSpec.from_lines([line], backend="simple").patterns
    except (ValueError, re.error) as error:
        raise ValueError(f'"{line}" is not a gitignore pattern. Correct it') from error
    return [Rule(base, p.regex, bool(p.include), source) for p in patterns if p.regex]


def _read_rules(file: Path, base: Path) -> list[Rule]:
    if not file.is_file():
        return []
    try:
        lines = file.read_text("utf-8-sig", errors="surrogateescape").splitlines()
    except OSError as error:
        raise InputError(
            f"{file} cannot be read ({error.strerror}), so it is not known which files to leave "
            "out of the seed. Make it readable."
        ) from error
    rules = []
    for number, line in enumerate(lines, start=1):
        with contextlib.suppress(ValueError):  # Git also skips a malformed line.
            rules += parse_rule(line, base, f"{file} line {number}")
    return rules


def gitignore_in(folder: Path) -> list[Rule]:
    return _read_rules(folder / ".gitignore", folder)


def rules_down_to(seed: Path, project: Path | None) -> list[Rule]:
    """Return the rules from the repository's root down to the seed's own folder, weakest first.

    Outside a repository, as in an unpacked download of one, the project's folder is the root.
    """
    folders = [seed, *seed.parents]
    root = next((folder for folder in folders if (folder / ".git").exists()), None)
    if root is None:
        root = project if project is not None and project in folders else seed
    rules = _read_rules(root / ".git" / "info" / "exclude", root)
    for folder in reversed(folders[: folders.index(root) + 1]):
        rules += gitignore_in(folder)
    return rules


def ignored_by(rules: Sequence[Rule], path: Path, is_folder: bool) -> Rule | None:
    """Return the rule that ignores the path, if any. The last rule that matches decides."""
    rule = next((rule for rule in reversed(rules) if rule.matches(path, is_folder)), None)
    return rule if rule and rule.ignores else None
