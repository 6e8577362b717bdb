"""Runs the manual's claude and codex commands for real, confined, against a scripted model.

    unshare --net --map-root-user sh -c 'ip link set lo up && python -m benchmarks.coding_agents'

Both programs must be on PATH. They get a scratch home folder and a made-up key, their telemetry is
turned off, and this refuses to start on any network but loopback.
"""

import json
import os
import re
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any

from archive.concurrency import CancelToken
from archive.episodes import Task
from archive.errors import InputError
from archive.records import Harness
from evaluators.runtime.messages_api import MessagesApi
from evaluators.runtime.proxies import completion
from evaluators.runtime.responses_api import ResponsesApi
from evaluators.runtime.sockets import Handler, text_response
from harness_gen.proposers.command import CommandProposer
from harness_gen.proposers.command_trial import trial_warning, try_command

MANUAL = Path(__file__).parent.parent / "docs" / "proposers.md"
SEED = 'def run(task, client, tools):\n    return ""\n'
EDITED = f"{SEED}# The proposer can edit this file.\n"
SECRET = "a held-out answer"
# These show what the documented flags are for.
WITHOUT_THE_FLAGS = [
    ["claude", "-p", "Follow this brief.", "--permission-mode", "acceptEdits"],
    ["codex", "exec", "--sandbox", "workspace-write", "--skip-git-repo-check", "Follow it."],
]
CODEX_CONFIG = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.plugins = false
features.apps = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "CODEX_API_KEY"
"""
CLAUDE_SWITCHES = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_AUTOUPDATER DISABLE_TELEMETRY "
    "DISABLE_ERROR_REPORTING CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"
)
Call = tuple[str, dict[str, Any]]


def claude_calls(body: dict[str, Any]) -> list[Call]:
    found = re.search(r"/[\w./-]+/work(?=/harness)", json.dumps(body))
    if not found or not body.get("tools"):
        return []
    work = found[0]
    return [
        ("Bash", {"command": "python3 ../lookup.py"}),
        ("Read", {"file_path": f"{work}/train.jsonl"}),
        ("Read", {"file_path": f"{work}/harness/harness.py"}),
        ("Write", {"file_path": f"{work}/harness/harness.py", "content": EDITED}),
        ("Bash", {"command": "python3 -c \"import os; print(open(os.environ['DATA']).read())\""}),
    ]


def codex_calls(body: dict[str, Any]) -> list[Call]:
    added = EDITED.splitlines()[-1]
    patch = f"*** Begin Patch\n*** Update File: harness.py\n@@\n+{added}\n*** End Patch"
    lines = ["python3 ../lookup.py", "cat ../train.jsonl", f"apply_patch <<'END'\n{patch}\nEND"]
    return [("exec_command", {"cmd": line}) for line in [*lines, 'cat "$DATA"']]


def tool_results(body: dict[str, Any]) -> Iterator[str]:
    for item in body.get("input") or body["messages"]:
        parts = item["content"] if isinstance(item.get("content"), list) else [item]
        for part in parts:
            if part.get("type") in ("tool_result", "function_call_output"):
                yield str(part.get("output") or part.get("content"))


class ScriptedModel(Handler):
    """Makes a fixed series of tool calls, and keeps their results."""

    results: list[str] = []
    saw_the_brief = False

    def do_POST(self) -> None:
        body = json.loads(self.read_body())
        is_codex = "/responses" in self.path
        api, calls = (ResponsesApi(), codex_calls) if is_codex else (MessagesApi(), claude_calls)
        results = list(tool_results(body))
        ScriptedModel.results = results or ScriptedModel.results
        ScriptedModel.saw_the_brief |= "a quick test of your set-up" in json.dumps(body)
        reply = {"text": "HYPOTHESIS: The set-up works.", "tool_calls": [], "finish_reason": "stop"}
        if left := calls(body)[len(results) :]:
            function = {"name": left[0][0], "arguments": json.dumps(left[0][1])}
            call = {"id": f"call_{len(results)}", "type": "function", "function": function}
            reply = {"text": "", "tool_calls": [call], "finish_reason": "tool_calls"}
        answer = api.reply(body, completion([reply | {"prompt_tokens": 1, "completion_tokens": 1}]))
        answer["id"] = f"reply_{len(results)}"
        self.send(text_response(200, "".join(api.stream(answer)), "text/event-stream"))


def documented_commands() -> list[list[str]]:
    lines = re.findall(r'(?m)^command = (\["(?:claude|codex)".*\])$', MANUAL.read_text())
    return [json.loads(line) for line in lines]


def make_home(home: Path, url: str) -> list[Path]:
    """Fill a home folder as a user's would be, and return the paths in it to hide."""
    files = {
        ".ssh/id": "made up",
        "project/test.csv": SECRET,
        ".claude.json": "{}",
        ".claude/settings.json": "{}",
        ".codex/config.toml": CODEX_CONFIG.format(url=url),
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return [home / ".ssh", home / "project/test.csv"]


def try_one(command: list[str], url: str) -> bool:
    ScriptedModel.results, ScriptedModel.saw_the_brief = [], False
    print(f"\n{json.dumps(command)}")
    with tempfile.TemporaryDirectory() as home:
        hidden = make_home(Path(home), url)
        variables = dict.fromkeys(CLAUDE_SWITCHES.split(), "1")
        variables |= dict.fromkeys(["ANTHROPIC_API_KEY", "CODEX_API_KEY"], "made-up-0123456789")
        variables |= {"ANTHROPIC_BASE_URL": url, "DATA": str(hidden[1])}
        os.environ.update(variables, HOME=home)
        proposer = CommandProposer(command, 60, hidden, env=list(variables))
        seed = Harness(files={"harness.py": SEED})
        train = [Task(prompt="A train task", answer="A", group="")]
        try:
            trial = try_command(proposer, seed, train, CancelToken())
            problem = trial_warning(trial, command)
        except InputError as error:
            problem = str(error)
    results = ScriptedModel.results
    for result in results:
        print(f"  tool result: {' '.join(result.split())[-160:]}")
    facts = {
        "was sent the brief": ScriptedModel.saw_the_brief,
        "ran Python and changed the harness": problem is None,
        "read train.jsonl": any("A train task" in result for result in results),
        "was kept from the test data": not any(SECRET in result for result in results),
    }
    for fact, holds in facts.items():
        print(f"  {fact}: {'yes' if holds else 'no'}")
    if problem:
        print(problem)
    return all(facts.values())


def main() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Run this in a network namespace that has only loopback. See its first lines.")
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ["PATH"] = path
    server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    worked = [try_one(command, url) for command in documented_commands()]
    for command in WITHOUT_THE_FLAGS:
        try_one(command, url)
    sys.exit(0 if worked and all(worked) else "A documented command did not work.")


if __name__ == "__main__":
    main()
