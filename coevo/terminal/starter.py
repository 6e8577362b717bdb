"""Implements `coevo init`, which writes a campaign file and a harness to start from."""

import json
import os
import re
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

from archive.errors import InputError
from coevo.running.inputs import read_inputs
from coevo.settings.campaign import parse_campaign
from coevo.settings.sections import TEMPLATE_PREFIX
from coevo.terminal.wrapper import Wrapper, wrapper_for
from evaluators.suites.own.suite import OwnSuite
from evaluators.suites.registry import SUITES
from evaluators.suites.table.columns import guess_columns
from harness_gen.files import write_harness
from harness_gen.templates import FEW_SHOT, TEMPLATES, build_template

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
    data: Path | None = None
    input: str | None = None
    target: str | None = None
    template: str | None = None
    model: str | None = None
    api_base: str | None = None
    agent: str | None = None


def _toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _suite_settings(folder: Path, starter: Starter) -> dict[str, str]:
    if (starter.input or starter.target) and not (starter.data and starter.suite == "table"):
        raise InputError("--input and --target name the columns of a table. Give --data FILE too.")
    if starter.data is None:
        return _SUITES[starter.suite].write_sample(folder)
    if starter.suite == "own":
        raise InputError("A suite of your own reads its own data. Leave out --data.")
    if not starter.data.exists():
        raise InputError(f"{starter.data} does not exist. Check the path.")
    settings = {"data": os.path.relpath(starter.data.resolve(), folder.resolve())}
    if starter.suite == "table":
        settings |= guess_columns(starter.data, starter.input, starter.target)
    return settings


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
    suite = {"name": starter.suite} | _suite_settings(folder, starter)
    # A few-shot harness holds train rows, so it is built anew whenever the splits are drawn.
    writes_harness = not wrapper and starter.template not in FEW_SHOT
    template = starter.template or next(iter(_SUITES[starter.suite].templates), "examples")
    file, ignore = folder / "campaign.toml", ""
    seed = "harness/" if writes_harness else TEMPLATE_PREFIX + template
    if wrapper:
        seed = os.path.relpath(wrapper.seed, folder.resolve())
        data = starter.data or folder / _sample_name(starter)
        ignore = _ignore_setting(wrapper.seed, [file, folder / "runs", data])
    text = _CAMPAIGN.format(
        suite="\n".join(f"{key} = {_toml_string(value)}" for key, value in suite.items()),
        policy=_policy_settings(starter),
        seed=_toml_string(seed),
        ignore=ignore,
    )
    inputs = read_inputs(parse_campaign(tomllib.loads(text) | {"harness": {}}, file))
    train = inputs.splits.train
    inputs.suite.close()
    if writes_harness:
        harness = build_template(template, inputs.suite, train, bool(starter.model))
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
        lines.append(
            'The input is the column "{input}", the target "{target}" and the scorer {scorer}. '
            "Change them in campaign.toml if that is wrong.".format(**suite)
        )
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
