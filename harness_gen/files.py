"""Moves harnesses between the archive and folders on disk."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from archive.errors import InputError
from archive.records import Harness
from evaluators.sandbox.mounts import MANIFEST, MOUNTS_FOLDER
from harness_gen.ignoring import Rule, gitignore_in, ignored_by, parse_rule, rules_down_to
from harness_gen.mounting import files_to_mount, manifest_of

ENTRY = "harness.py"
LARGEST_BYTES = 4 << 20
TOOL_FOLDERS = ("__pycache__", "node_modules", "venv")
_OF_A_TOOL = re.compile(rf"{'|'.join(TOOL_FOLDERS)}|\.(git.*|venv|\w+_cache)|.*\.pyc")


def is_kept(name: str) -> bool:
    # Hidden files hold tools' state, or keys as `.env` does.
    return not name.startswith(".") and name not in TOOL_FOLDERS


@dataclass
class Listing:
    """Lists a folder's files by relative path. An ignored folder is listed without its files."""

    kept: dict[str, Path] = field(default_factory=dict)
    ignored: dict[str, Rule] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)  # hidden files and tools' folders

    @property
    def left_out(self) -> list[str]:
        """Return the ignored and hidden paths that an agent might need, so not those of tools."""
        names = (*self.ignored, *self.skipped)
        return [name for name in names if not _OF_A_TOOL.fullmatch(PurePosixPath(name).name)]

    def ignored_part(self, name: str) -> str | None:
        """Return the path itself, or the folder above it, if that is ignored."""
        parts = (name, *map(str, PurePosixPath(name).parents))
        return next((part for part in parts if part in self.ignored), None)

    def rule_for(self, name: str) -> Rule | None:
        part = self.ignored_part(name)
        return self.ignored[part] if part else None


def _list(root: Path, git_rules: list[Rule] | None, own_rules: list[Rule]) -> Listing:
    """Walk the folder without opening any file. With no `git_rules`, .gitignore is not read."""
    listing, folders = Listing(), [(root, git_rules)]
    for folder, rules in folders:
        try:
            paths = sorted(folder.iterdir())
        except OSError as error:
            raise InputError(
                f"{folder} cannot be read: {error.strerror}. Correct that, or leave it out."
            ) from error
        for path in paths:
            name = path.relative_to(root).as_posix()
            if not is_kept(path.name):
                listing.skipped.append(name)
            elif rule := ignored_by([*(rules or []), *own_rules], path, os.path.isdir(path)):  # noqa: PTH112
                listing.ignored[name] = rule
            elif path.is_symlink() or path.is_file():
                listing.kept[name] = path
            elif path.is_dir():
                folders.append((path, None if rules is None else rules + gitignore_in(path)))
    return listing


def list_seed(seed: Path, ignore: Sequence[str] = (), project: Path | None = None) -> Listing:
    """List a seed's folder under its .gitignore files and `ignore`, which overrides them."""
    git_rules = rules_down_to(seed, project)
    # A rule such as "*" that ignores the whole seed cannot be meant for a seed that was named.
    while rule := ignored_by(git_rules, seed / ENTRY, is_folder=False):
        git_rules.remove(rule)
    own_rules = [
        rule for line in ignore for rule in parse_rule(line, seed, f'"{line}" in harness.ignore')
    ]
    if rule := ignored_by(own_rules, seed / ENTRY, is_folder=False):
        raise InputError(f'{seed / ENTRY} is left out by {rule.source}. Add "!{ENTRY}" after that.')
    return _list(seed, git_rules, own_rules)


def _paths(source: Path, listing: Listing | None) -> dict[str, Path]:
    paths = {ENTRY: source}
    if source.is_dir():
        paths = dict(sorted((listing or _list(source, None, [])).kept.items()))
        if link := next((path for path in paths.values() if path.is_symlink()), None):
            raise InputError(f"{link} is a link. A harness holds only its own files: copy it in.")
    if ENTRY not in paths:
        raise InputError(f"{source} has no {ENTRY}. Add one that defines run(task, client, tools).")
    return paths


def _read_texts(source: Path, paths: dict[str, Path]) -> dict[str, str]:
    if sum(path.stat().st_size for path in paths.values()) > LARGEST_BYTES:
        raise InputError(
            f"{source} holds over 4 MB. Keep only the harness's source and prompts in it."
        )
    files = {}
    for name, path in paths.items():
        try:
            files[name] = path.read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{path} is not UTF-8 text, as a harness's code must be. Convert or remove it."
            ) from error
    return files


def read_harness(source: Path) -> Harness:
    """Read a single file, or a folder that holds harness.py, as text."""
    return Harness(files=_read_texts(source, _paths(source, None)))


def read_seed(source: Path, listing: Listing | None) -> Harness:
    """Read the listed files of a seed, with a manifest in place of those that are to be mounted."""
    paths = _paths(source, listing)
    if MANIFEST in paths:
        raise InputError(
            f"{paths[MANIFEST]} lists the mounted files of an export. Copy those from its "
            f"{MOUNTS_FOLDER} folder into the seed, and remove this file."
        )
    try:
        mounted = files_to_mount(paths, LARGEST_BYTES)
        files = _read_texts(source, {name: paths[name] for name in paths if name not in mounted})
        if mounted:
            files[MANIFEST] = manifest_of(mounted, files).model_dump_json(indent=2) + "\n"
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be read: {error.strerror}. Correct that, or leave it out."
        ) from error
    return Harness(files=files)


def write_harness(harness: Harness, folder: Path) -> None:
    for name, text in harness.files.items():
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"Harness {harness.id} names a file outside its folder: {name!r}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
