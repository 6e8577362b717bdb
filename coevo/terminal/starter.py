"""Implements `coevo init`, which writes a campaign file and a harness to start from."""

import json
import os
import re
import shutil
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from archive.errors import InputError
from coevo.running.inputs import read_inputs
from coevo.settings.campaign import parse_campaign
from coevo.settings.sections import TEMPLATE_PREFIX
from coevo.terminal.preview import table_preview
from coevo.terminal.wrapper import Wrapper, wrapper_for
from evaluators.rows import read_rows
from evaluators.rows.hub import is_hub_id
from evaluators.scoring.proof import prove_scorer
from evaluators.scoring.scorers import SCORERS
from evaluators.settings import data_source, text_encoding
from evaluators.suites.own.suite import OwnSuite
from evaluators.suites.registry import SUITES
from evaluators.suites.table.layout import Layout, recognise
from harness_gen.files import write_harness
from harness_gen.templates import FEW_SHOT, TEMPLATES, build_template
from model_ops.checkpoints.facts import ModelFacts

_SUITES = SUITES | {"own": OwnSuite}
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CAMPAIGN = """\
seed = 0

[suite]
{suite}

[policy]
{policy}

[proposer]
kind = "builtin"
# To have a language model write the harnesses, use these two lines in its place:
# kind = "llm"
# model = "anthropic/NAME"

[harness]
seeds = [{seed}]{ignore}

[budget]
episodes = 3000
minutes = 60
"""


@dataclass(frozen=True)
class Starter:
    """Holds the options of `coevo init`."""

    suite: str = "table"
    data: str | None = None
    keys: dict[str, Any] = field(default_factory=dict)  # of [suite], from the flags of those names
    template: str | None = None
    model: str | None = None
    api_base: str | None = None
    agent: str | None = None


def _toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _toml_value(value: str | int | list[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_string, value))}]"
    return _toml_string(value) if isinstance(value, str) else str(value)


def _source(data: str) -> Path:
    try:
        return data_source(data, Path())
    except ValueError:
        raise InputError(f"{data} does not exist. Check the path.") from None


def _layout(folder: Path, starter: Starter) -> Layout:
    """Return the [suite] keys for the user's data, or for samples, which are written now."""
    keys = starter.keys
    if keys.keys() - {"encoding"} and not (starter.data and starter.suite == "table"):
        flag = min(keys.keys() - {"encoding"}).replace("_", "-")
        raise InputError(f"--{flag} describes a table. Give --data FILE too.")
    if starter.data is None:
        return Layout(_SUITES[starter.suite].write_sample(folder), [])
    if starter.suite == "own":
        raise InputError("A suite of your own reads its own data. Leave out --data.")
    source = _source(starter.data)
    located = {"data": str(source) if is_hub_id(source) else _relative(source, folder)}
    if starter.suite != "table":
        return Layout(located | keys, [])
    if (scorer := keys.get("scorer", "exact")) not in SCORERS:
        raise InputError(
            f'--scorer cannot be "{scorer}". Use one of: {", ".join(SCORERS)}. For a judge or a '
            "function of your own, change suite.scorer in campaign.toml afterwards."
        )
    if "encoding" in keys:
        _check_encoding(keys["encoding"])
    wanted = [*keys.get("input", []), *keys.get("choices", []), *filter(None, [keys.get("target")])]
    layout = recognise(read_rows(source, wanted, keys.get("encoding")), keys)
    return Layout(located | layout.keys, layout.left_out)


def _check_encoding(name: str) -> None:
    try:
        text_encoding(name)
    except ValueError:
        raise InputError(f'--encoding cannot be "{name}". Use a name such as cp1250.') from None


def _relative(path: Path, folder: Path) -> str:
    return os.path.relpath(path, folder.resolve())


def _sample_name(starter: Starter) -> str:
    return "suite.py" if starter.suite == "own" else "data"


def _policy_settings(starter: Starter) -> str:
    if not starter.model:
        hint = '# Or, to evolve the harness alone: model = "openai/NAME"'
        return f'checkpoint = "{SMALL_MODEL}"\n{hint}'
    address = f"\napi_base = {_toml_string(starter.api_base)}" if starter.api_base else ""
    return f"model = {_toml_string(starter.model)}{address}"


def _ignore_setting(seed: Path, paths: list[Path]) -> str:
    """Return the line that keeps these paths out of the seed, or nothing if none is inside it."""
    resolved = (path.resolve() for path in paths)
    inside = (path.relative_to(seed).as_posix() for path in resolved if seed in path.parents)
    rules = ("/" + re.sub(r"([][*?\\])", r"\\\1", name) for name in inside)
    listed = ", ".join(map(_toml_string, rules))
    return f"\nignore = [{listed}]" if listed else ""


def _write(folder: Path, starter: Starter, wrapper: Wrapper | None) -> str:
    layout = _layout(folder, starter)
    suite = {"name": starter.suite} | layout.keys
    # A few-shot harness holds train rows, so it is built anew whenever the splits are drawn.
    writes_harness = not wrapper and starter.template not in FEW_SHOT
    file, ignore = folder / "campaign.toml", ""
    seed = "harness/" if writes_harness else f"{TEMPLATE_PREFIX}{starter.template}"
    if wrapper:
        seed = _relative(wrapper.seed, folder)
        data = Path(starter.data or folder / _sample_name(starter))
        ignore = _ignore_setting(wrapper.seed, [file, folder / "runs", data])
    text = _CAMPAIGN.format(
        suite="\n".join(f"{key} = {_toml_value(value)}" for key, value in suite.items()),
        policy=_policy_settings(starter),
        seed=_toml_string(seed),
        ignore=ignore,
    )
    inputs = read_inputs(parse_campaign(tomllib.loads(text) | {"harness": {}}, file))
    train = inputs.splits.train
    inputs.suite.close()
    if writes_harness:
        template = starter.template or next(iter(inputs.suite.templates), "examples")
        policy = ModelFacts(starter.model or "the default checkpoint", hosted=bool(starter.model))
        harness = build_template(template, inputs.suite, train, policy)
        write_harness(harness, folder / "harness")
    written = f"{file} and {folder / 'harness'}" if writes_harness else str(file)
    if wrapper and not wrapper.file.exists():
        wrapper.file.write_text(wrapper.source, encoding="utf-8")
        written += f" and {os.path.relpath(wrapper.file)}"
    file.write_text(text, encoding="utf-8")
    sizes = f"{len(train):,} train, {len(inputs.splits.dev)} dev, {len(inputs.splits.test)} test"
    lines = [f"Wrote {written}. Tasks: {sizes}."]
    if starter.suite == "own":
        lines.append(
            f"The tasks are samples. Put yours, and your scorer, in {folder / 'suite.py'}."
        )
    elif starter.data is None and "data" in suite:
        lines.append(f"The tasks are generated samples, in {folder / 'data'}.")
    elif "target" in suite:
        lines.append(table_preview(layout, inputs.suite, train[0]))
        proof = prove_scorer(inputs.suite, train)
        lines += [f"Warning: {warning}" for warning in (proof.warnings if proof else [])]
    lines += inputs.splits.notes
    return "\n".join([*lines, f"Next: coevo run {file} --out {folder / 'runs' / 'first'}"])


def write_starter(folder: Path, starter: Starter) -> str:
    """Write a starter project, and return what to tell the user.

    Nothing is overwritten, and a failure leaves nothing behind.
    """
    for option, known in (("suite", _SUITES), ("template", TEMPLATES)):
        if getattr(starter, option) not in (*known, None):
            raise InputError(f"--{option} must be one of: {', '.join(known)}.")
    if starter.agent and starter.template:
        raise InputError("--agent and --template each give the seed. Keep one of them.")
    if starter.api_base and not starter.model:
        raise InputError("--api-base is the address of a model. Give --model openai/NAME too.")
    wrapper = wrapper_for(starter.agent) if starter.agent else None
    if ".." in folder.parts:  # `new/..` does not exist until `new` is made, and then holds files
        folder = Path(os.path.realpath(folder))
    paths = [folder / "campaign.toml"]
    if not wrapper:
        paths.append(folder / "harness")
    if not starter.data:
        paths.append(folder / _sample_name(starter))
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise InputError(f"{taken[0]} exists already, and is not overwritten. Name another folder.")
    made = paths[1:] if os.path.lexists(folder) else [folder]
    if wrapper and not os.path.lexists(wrapper.file):
        made.append(wrapper.file)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return _write(folder, starter, wrapper)
    except (InputError, OSError) as error:
        for path in made:
            if path.is_file():
                path.unlink()
            shutil.rmtree(path, ignore_errors=True)
        if isinstance(error, OSError):
            place = error.filename or folder
            raise InputError(f"{place} cannot be written: {error.strerror}.") from error
        raise
