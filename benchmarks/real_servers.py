"""Runs the provider contract and a short campaign against llama.cpp's server and Ollama.

    micromamba create -p SERVERS/llama_cpp -c conda-forge llama.cpp
    micromamba create -p SERVERS/ollama -c conda-forge ollama
    pip install gguf
    python -m benchmarks.real_servers SERVERS

In one environment, Ollama would load llama.cpp's libraries and crash.
Both serve Granite 4 350M in int8, on loopback. llama.cpp is offline, and Ollama has its cloud
features off and a home folder of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx2

import coevo
from archive.concurrency import CancelToken
from archive.database import Database
from archive.ledger import Ledger
from benchmarks.gguf_file import write_gguf
from benchmarks.open_models import TICKETS
from benchmarks.speed.other_servers import listening
from model_ops.checkpoints.hub import fetch_model
from model_ops.gateway.gateway import Gateway, Timeouts
from model_ops.gateway.providers import HostedProvider
from model_ops.servers.launched import free_port
from tests.model_ops.contract import CHECKS

_MODEL = "ibm-granite/granite-4.0-350m"
_CONTEXT = 1024
_KEY_VARIABLE = "LOCAL_SERVER_KEY"
# For each API: the model's name for LiteLLM, and the path that follows the server's address.
_SHARED_APIS = {
    "Chat Completions": ("openai/granite", "/v1"),
    "Responses": ("openai/responses/granite", "/v1"),
    "Anthropic Messages": ("anthropic/granite", ""),
}
_OLLAMA_APIS = {
    "its own": ("ollama_chat/granite", ""),
    "its own, as ollama/": ("ollama/granite", ""),
}
# Ollama does not read a model's Jinja template, so this writes Granite's turns in Go's language.
_OLLAMA_TEMPLATE = """<|start_of_role|>system<|end_of_role|>
{{- if .System }}{{ .System }}{{ else }}You are a helpful assistant.{{ end }}
{{- if .Tools }} You may call these tools:
<tools>
{{- range .Tools }}
{{ json . }}
{{- end }}
</tools>

Write each call in this form:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>
{{- end }}<|end_of_text|>
{{ range .Messages }}
{{- if eq .Role "user" }}<|start_of_role|>user<|end_of_role|>{{ .Content }}<|end_of_text|>
{{ else if eq .Role "assistant" }}<|start_of_role|>assistant<|end_of_role|>{{ .Content }}
{{- if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|end_of_text|>
{{ else if eq .Role "tool" }}<|start_of_role|>user<|end_of_role|>
<tool_response>
{{ .Content }}
</tool_response><|end_of_text|>
{{ end }}
{{- end }}<|start_of_role|>assistant<|end_of_role|>"""


def _quantised(programs: Path, folder: Path) -> Path:
    small = folder / "granite.gguf"
    if not small.exists():
        exact = write_gguf(fetch_model(_MODEL), folder / "fp32.gguf")
        command = [programs / "llama-quantize", exact, small, "Q8_0"]
        subprocess.run(command, capture_output=True, check=True)
        exact.unlink()
    return small


@contextmanager
def llama_cpp(programs: Path, model: Path) -> Iterator[str]:
    options = ["--offline", "--alias", "granite", "--parallel", 2, "--ctx-size", 2 * _CONTEXT]
    with listening(programs / "llama-server", "--model", model, *options) as client:
        yield str(client.base_url).removesuffix("/v1/")


@contextmanager
def ollama(programs: Path, model: Path) -> Iterator[str]:
    address = f"http://127.0.0.1:{free_port()}"
    variables = {"PATH": os.environ["PATH"], "HOME": str(model.parent), "OLLAMA_HOST": address}
    variables |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(_CONTEXT)}
    recipe = model.with_name("Modelfile")
    recipe.write_text(f'FROM {model}\nTEMPLATE """{_OLLAMA_TEMPLATE}"""\n', encoding="utf-8")
    with (
        model.with_name("ollama.log").open("w") as log,
        subprocess.Popen(
            [programs / "ollama", "serve"], env=variables, stdout=log, stderr=log
        ) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(httpx2.HTTPError):
                    httpx2.get(address).raise_for_status()
                    break
                time.sleep(0.3)
            command = [programs / "ollama", "create", "granite", "--file", recipe]
            subprocess.run(command, env=variables, capture_output=True, check=True)
            yield address
        finally:
            server.terminate()


def _broken_promises(model: str, api_base: str) -> list[str]:
    broken = []
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(Path(folder), writable=True)) as database,
    ):
        provider = HostedProvider(model, api_base, None, os.environ[_KEY_VARIABLE])
        gateway = Gateway(provider, Ledger(database, {}), CancelToken(), Timeouts(120, 10))
        for check in CHECKS:
            try:
                check(gateway, _CONTEXT)
            except Exception as error:
                broken.append(f"{check.__name__}: {error!r:.400}")
    return broken


def _campaign(model: str, api_base: str, out: Path) -> str:
    """Evolve a harness for the example tickets, and describe the result."""
    policy = {"model": model, "api_base": api_base, "api_key_env": _KEY_VARIABLE, "concurrency": 2}
    campaign = {
        "suite": TICKETS | {"dev_size": 24, "test_size": 24},
        "policy": policy,
        "budget": {"episodes": 260},
    }
    report = coevo.run(campaign, out, progress=False).report()
    cells = report.test.cells
    scores = f"{cells.baseline.value:.1%} for the seed and {cells.both.value:.1%} for the winner"
    return f"{report.spent.episodes} episodes; the test gave {scores} ({report.verdict})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", type=Path, help="the folder that holds both environments")
    parser.add_argument("--folder", type=Path, help="where to keep the model and the runs")
    parser.add_argument("--no-campaigns", action="store_true")
    arguments = parser.parse_args()
    os.environ[_KEY_VARIABLE] = "not-needed"  # so that no real key is sent
    failures = 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.folder or Path(temporary)).resolve()
        file = _quantised(arguments.servers / "llama_cpp" / "bin", folder)
        for start, apis in ((llama_cpp, _SHARED_APIS), (ollama, _OLLAMA_APIS | _SHARED_APIS)):
            with start(arguments.servers / start.__name__ / "bin", file) as address:
                for api, (model, path) in apis.items():
                    broken = _broken_promises(model, address + path)
                    failures += len(broken)
                    passed = f"{len(CHECKS) - len(broken)} of {len(CHECKS)} checks"
                    print(f"{start.__name__}, {api}: {passed}", *broken, sep="\n    ", flush=True)
                if not arguments.no_campaigns:
                    model, path = next(iter(apis.values()))
                    result = _campaign(model, address + path, folder / start.__name__)
                    print(f"{start.__name__}, a campaign: {result}", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
