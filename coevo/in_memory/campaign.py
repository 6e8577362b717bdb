"""Reads a campaign from its file, or from a dict that may hold rows, a scorer and seeds."""

import inspect
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from archive.errors import InputError
from coevo.in_memory.fingerprint import fingerprint
from coevo.in_memory.rows import column_name, table_of
from coevo.in_memory.seeds import Seed, name_of, seed_from
from coevo.in_memory.source import takes
from coevo.settings.campaign import Campaign, load_campaign, parse_campaign
from coevo.settings.stored import ROWS_IN_MEMORY
from evaluators.rows.row import column_key
from evaluators.suites.table.own_scorer import FunctionReference

CampaignSource = Path | Mapping[str, Any]
_SPLIT_KEYS = ("data", "train", "dev", "test")
_COLUMN_KEYS = ("input", "target", "context", "choices", "tools", "group", "subset")
_A_DICT = Path("campaign")  # names a dict in messages, and puts it in the working folder


@dataclass(frozen=True)
class GivenCampaign:
    """Holds a campaign, with whatever part of it was given as Python objects."""

    name: Path  # for messages
    settings: Campaign  # which name the temporary files that the rows are read from
    seeds: dict[str, Seed] = field(default_factory=dict)  # by their names in harness.seeds
    row_files: dict[Path, str] = field(default_factory=dict)  # each with its key, as a label

    @property
    def lasting_settings(self) -> Campaign:
        """Return the settings to run with and store, in which no temporary file is named."""
        suite, marker = self.settings.suite, Path(ROWS_IN_MEMORY)
        changes = {
            key: [marker if path in self.row_files else path for path in getattr(suite, key)]
            for key in _SPLIT_KEYS
            if any(path in self.row_files for path in getattr(suite, key))
        }
        return self.settings.changed(suite=suite.changed(**changes)) if changes else self.settings

    def in_users_terms(self, message: str) -> str:
        """Make a message speak of `suite.train row 4`, and not of a line of a temporary file."""
        if not self.row_files:
            return message
        for file, label in self.row_files.items():
            for spelling in (str(file), file.name):
                message = message.replace(spelling, label)
        return re.sub(r"(suite\.\w+(?:\[\d+\])?,?) line(s? \d)", r"\1 row\2", message)


def _as_in_a_file(value: Any) -> Any:
    """Copy settings into the types that TOML has. A key that is None is left out."""
    if isinstance(value, Mapping):
        return {key: _as_in_a_file(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_as_in_a_file(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _sources(value: Any) -> list[Any]:
    """List the paths and tables that one key gives. A list of dicts is a single table."""
    if not isinstance(value, list | tuple) or not value:
        return [value]
    is_source = isinstance(value[0], str | os.PathLike) or hasattr(value[0], "shape")
    is_list_of_rows = isinstance(value[0], list) and any(isinstance(r, Mapping) for r in value[0])
    return list(value) if is_source or is_list_of_rows else [value]


def _write_rows(data: Any, label: str, suite: dict[str, Any], file: Path) -> None:
    table = table_of(data, label)
    named = (name for key in _COLUMN_KEYS for name in np.ravel(suite.get(key, [])))
    used = {column_key(part) for name in named for part in (name, re.split(r"[.\[]", name)[0])}
    for column, problem in table.unusable.items():
        if column_key(column) in used or not table.columns:
            raise InputError(f'{label}, column "{column}": {problem}.')
    with file.open("w", encoding="ascii") as lines:
        lines.writelines(json.dumps(row) + "\n" for row in table.rows())


def _stage_rows(given: Mapping[str, Any], suite: dict[str, Any], folder: Path) -> dict[Path, str]:
    """Write each table to a file for the suite to read, and name that file in `suite`."""
    labels = {}
    for key in (key for key in _SPLIT_KEYS if given.get(key) is not None):
        sources, suite[key] = _sources(given[key]), []
        for number, source in enumerate(sources):
            if isinstance(source, str | os.PathLike):
                suite[key].append(os.fspath(source))
                continue
            label = f"suite.{key}[{number}]" if len(sources) > 1 else f"suite.{key}"
            if suite.get("name") != "table":
                raise InputError(
                    f'{label} is not a path, and only "name": "table" takes rows from memory. '
                    "Set suite.name to that, or give a file."
                )
            file = folder / f"{key}-{number}.jsonl"
            _write_rows(source, label, suite, file)
            labels[file] = label
            suite[key].append(str(file))
    return labels


def _suite_section(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return [suite] without its data. A column's label need not be text in a data frame."""
    suite = _as_in_a_file({key: value for key, value in given.items() if key not in _SPLIT_KEYS})
    for key in _COLUMN_KEYS if suite.get("name") == "table" else ():
        if isinstance(labels := suite.get(key), list):
            suite[key] = [column_name(label) for label in labels]
        elif isinstance(labels, int | float):
            suite[key] = column_name(labels)
    return suite


def _scorer_reference(scorer: Any) -> FunctionReference:
    if not takes(scorer, 2) or isinstance(scorer, type):
        raise InputError(
            f"suite.scorer, {name_of(scorer)}, has to take (task, answer) and return a score, but "
            f"it takes {inspect.signature(scorer)}. The reference answer is task.answer."
        )
    return FunctionReference.to(scorer, name_of(scorer), fingerprint(scorer))


def _seed_objects(listed: list[Any]) -> dict[int, tuple[str, Seed]]:
    """Return a name and a harness for each seed that is not a path, by its place in the list."""
    made: dict[int, tuple[str, Seed]] = {}
    for place, seed in enumerate(listed):
        if isinstance(seed, ModuleType) or callable(seed):
            kind = "module" if isinstance(seed, ModuleType) else "function"
            name = f"<{kind} {name_of(seed)}>"
            if any(name == other for other, _ in made.values()):
                name = f"<{kind} {name_of(seed)} {place + 1}>"
            made[place] = name, seed_from(seed, name)
    return made


def _from_dict(given: Mapping[str, Any], folder: Path) -> GivenCampaign:
    values = _as_in_a_file({key: value for key, value in given.items() if key != "suite"})
    row_files, scorer = {}, None
    if isinstance(section := given.get("suite"), Mapping):
        values["suite"] = suite = _suite_section(section)
        row_files = _stage_rows(section, suite, folder)
        if callable(suite.get("scorer")):
            scorer = _scorer_reference(suite["scorer"])
            # The settings are checked as they would be with a scorer in a file.
            (folder / "scorer.py").touch()
            suite["scorer"] = str(folder / "scorer.py")
    harness = values.get("harness")
    listed = harness.get("seeds", []) if isinstance(harness, dict) else []
    listed = listed if isinstance(listed, list) else [listed]
    if made := _seed_objects(listed):
        harness["seeds"] = [seed for place, seed in enumerate(listed) if place not in made]
    settings = parse_campaign(values, _A_DICT)
    if scorer:
        settings = settings.changed(suite=settings.suite.changed(scorer=scorer))
    if made:
        paths = iter(settings.harness.seeds)
        names = [made[place][0] if place in made else next(paths) for place in range(len(listed))]
        settings = settings.changed(harness=settings.harness.changed(seeds=names))
    return GivenCampaign(_A_DICT, settings, dict(made.values()), row_files)


@contextmanager
def opened_campaign(source: CampaignSource) -> Iterator[GivenCampaign]:
    """Read a campaign. Rows from memory are on disk only until the block ends."""
    if isinstance(source, Path):
        yield GivenCampaign(source, load_campaign(source))
        return
    with tempfile.TemporaryDirectory(prefix="coevo-rows-") as folder:
        given = _from_dict(source, Path(folder).resolve())
        try:
            yield given
        except InputError as error:
            raise InputError(given.in_users_terms(str(error))) from None
