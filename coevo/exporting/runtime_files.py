"""Writes an export's runtime/ folder, and lists the packages that the export imports."""

import re
import sys
from importlib.metadata import packages_distributions, version
from pathlib import Path

from archive.records import Harness
from coevo.exporting.data import ExportData
from evaluators.sandbox.packages import OURS, imported_by
from evaluators.suite import sources
from harness_gen.checks.secrets import without_secrets
from harness_gen.files import write_harness

# These modules are copied side by side, so each may import only others of them from coevo.
COPIED = {
    "coevo.exporting.standalone": (
        "__init__ agent agent_process command_line http_server models retrieval service"
    ),
    "evaluators.episodes": "broker requests script",
    "evaluators.runtime": (
        "chat_api memory messages_api proxies responses_api routing seeds sockets tool_calls"
    ),
    "evaluators.sandbox": "confine packages pool template usage",
    "model_ops": "jobs",
    "model_ops.checkpoints": "model_files",
    "model_ops.gateway": "litellm_client",
    "model_ops.local": "loading",
    "model_ops.local.serving": "dialect encoder standalone",
    "model_ops.process": "channel lifetime",
    "archive": "clock concurrency episodes errors records",
}
_OUR_IMPORT = re.compile(rf"from ((?:{'|'.join(OURS)})(?:\.\w+)+) import")
_CONFINEMENT = ("landlock", "pyseccomp")


def _with_relative_imports(source: str, dots: str) -> str:
    def relative(match: re.Match[str]) -> str:
        module = "" if match[1] in COPIED else match[1].rpartition(".")[2]
        return f"from {dots}{module} import"

    return _OUR_IMPORT.sub(relative, source)


def write_runtime(folder: Path, tool_files: dict[str, str]) -> None:
    """Copy the runtime's modules and the suite's tools, with their imports made relative."""
    folder.mkdir()
    for package, modules in COPIED.items():
        for name, source in sources(package, *modules.split()).items():
            (folder / name).write_text(_with_relative_imports(source, "."), "utf-8")
    tools = {
        name: source if "/" in name else _with_relative_imports(source, "..")
        for name, source in tool_files.items()
    }
    write_harness(without_secrets(Harness(files=tools)), folder / "suite")


def requirements(data: ExportData) -> str:
    """Pin each package to the installed version, since another version may change the answers."""
    needs, hosted = {"openai", "psutil", "pydantic"}, data.checkpoint.kind == "hosted"
    needs |= {"litellm"} if hosted else {"llguidance"}
    if data.examples or not hosted:
        needs |= {"numpy", "torch", "transformers"}
    if data.checkpoint.applies_to:
        needs.add("peft")
    if data.setup.tool_files:
        needs.add("jsonschema")
    distributions = packages_distributions()
    for module in imported_by([data.harness, Harness(files=data.setup.tool_files)]):
        needs.update(distributions.get(module.partition(".")[0], []))
    lines = [f"{name}=={version(name).partition('+')[0]}" for name in needs]
    if sys.platform == "linux":
        lines += [f'{name}=={version(name)}; sys_platform == "linux"' for name in _CONFINEMENT]
    return "".join(f"{line}\n" for line in sorted(lines))
