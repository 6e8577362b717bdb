"""Writes an export's runtime/ folder."""

import re
from pathlib import Path

from archive.layers import OUR_PACKAGES
from archive.records import Harness
from evaluators.suite import sources
from harness_gen.checks.secrets import without_secrets
from harness_gen.files import write_harness

# These modules are copied side by side, so each may import only others of them from coevo.
COPIED = {
    "coevo.exporting.standalone": (
        "__init__ agent agent_process command_line http_server models recorded retrieval service"
    ),
    "evaluators.episodes": "broker hosts limits model_calls requests script",
    "evaluators.runtime": (
        "addresses chat_api embeddings_api memory messages_api proxies responses_api routing seeds "
        "sockets tool_calls"
    ),
    "evaluators.sandbox": (
        "confine connections denials episode link mounts packages pool template usage"
    ),
    "model_ops": "jobs",
    "model_ops.checkpoints": "model_files",
    "model_ops.gateway": (
        "cut_prompts faults hosted_client litellm_client ollama parameters prices reasoning"
    ),
    "model_ops.local": "loading prefill",
    "model_ops.local.serving": "dialect encoder sampling standalone",
    "model_ops.process": "channel lifetime startup",
    "model_ops.templates": "chat_template conversation written_calls",
    "archive": "clock concurrency episodes errors layers records secrets",
}
_OUR_IMPORT = re.compile(rf"from ((?:{'|'.join(OUR_PACKAGES)})(?:\.\w+)+) import")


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
