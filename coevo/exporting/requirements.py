"""Lists the packages that an export needs: its runtime's, and those that its harness loads."""

import ast
import re
import sys
from collections.abc import Iterator
from importlib.metadata import entry_points, packages_distributions, requires, version
from typing import Any

from archive.layers import OUR_PACKAGES
from archive.records import Harness
from coevo.exporting.data import ExportData
from evaluators.sandbox.packages import imported_by
from model_ops.gateway.hosted_client import NEEDED_PACKAGES

_CONFINEMENT = ("landlock", "pyseccomp")


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _optional_dependencies(distribution: str) -> set[str]:
    optional = (line for line in requires(distribution) or [] if "extra ==" in line)
    return {_normalised(re.split(r"[^\w.-]", line)[0]) for line in optional}


def _texts_in(harness: Harness) -> Iterator[str]:
    for name, source in harness.files.items():
        for node in ast.walk(ast.parse(source)) if name.endswith(".py") else ():
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def _programs_run_by(harness: Harness) -> set[str]:
    """Return the modules that it may run with `python -m`, or through their own commands."""
    source = "\n".join(text for name, text in harness.files.items() if name.endswith(".py"))
    commands = {script.name: script.module for script in entry_points(group="console_scripts")}
    first_words = {word for text in _texts_in(harness) for word in text.split()[:1]}
    by_command = {commands[word] for word in first_words & commands.keys()}
    return by_command.union(re.findall(r"""-m["',\s]+([\w.]+)""", source))


def _needed_by_the_harness(data: ExportData) -> set[str]:
    """Return the distributions that it imports, runs or names, and their extras that it loaded.

    Other packages that an episode loaded are left out. They come with these, or else a library
    loaded them only because they happened to be installed, as some do with torch.
    """
    by_module = packages_distributions()

    def distributions(modules: set[str]) -> set[str]:
        packages = {module.partition(".")[0] for module in modules} - {*OUR_PACKAGES}
        return {_normalised(name) for package in packages for name in by_module.get(package, [])}

    loaded = {module for _, episode in data.dev_episodes for module in episode.modules}
    modules = set(imported_by([data.harness, Harness(files=data.setup.tool_files)]))
    modules |= loaded & {text.partition(".")[0] for text in _texts_in(data.harness)}
    if data.setup.campaign["harness"].get("allow_processes"):
        modules |= _programs_run_by(data.harness)
    needed = list(distributions(modules))
    for name in needed:
        needed += (_optional_dependencies(name) & distributions(loaded)).difference(needed)
    return set(needed)


def _cloud_clients(campaign: dict[str, Any]) -> set[str]:
    """Return what LiteLLM needs in addition for a model on Google Cloud or AWS."""
    sections = [campaign["policy"], *campaign.get("models", {}).values()]
    providers = {(section["model"] or "").partition("/")[0] for section in sections}
    return {package for name, (_, package) in NEEDED_PACKAGES.items() if name in providers}


def requirements(data: ExportData) -> str:
    """Pin each package to the installed version, since another version may change the answers."""
    needs, hosted = {"httpx2", "openai", "psutil", "pydantic"}, data.checkpoint.kind == "hosted"
    if hosted or data.setup.campaign.get("models"):
        needs.add("litellm")
    if not hosted:
        needs.add("llguidance")
    if data.examples or not hosted:
        needs |= {"numpy", "torch", "transformers"}
    if data.checkpoint.applies_to:
        needs.add("peft")
    if data.setup.tool_files:
        needs.add("jsonschema")
    needs |= _needed_by_the_harness(data)
    lines = [f"{name}=={version(name).partition('+')[0]}" for name in needs]
    lines += _cloud_clients(data.setup.campaign)
    if sys.platform == "linux":
        lines += [f'{name}=={version(name)}; sys_platform == "linux"' for name in _CONFINEMENT]
    return "".join(f"{line}\n" for line in sorted(lines))
