"""`transformers serve` and llama.cpp's server, on loopback and offline."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import openai

from benchmarks.gguf_file import write_gguf
from model_ops.servers.launched import free_port

_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@contextmanager
def listening(*command: object) -> Iterator[openai.OpenAI]:
    port = free_port()
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(words, env=os.environ | _OFFLINE, **quiet) as process:
        try:
            while True:
                with suppress(httpx2.HTTPError):
                    if httpx2.get(f"http://127.0.0.1:{port}/health").is_success:
                        break
                if process.poll() is not None:
                    raise SystemExit(f"This failed: {' '.join(words)}")
                time.sleep(0.3)
            yield openai.OpenAI(
                base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0
            )
        finally:
            process.terminate()


def transformers_serve(model: Path) -> list[object]:
    program = Path(sys.executable).with_name("transformers")
    return [
        program,
        "serve",
        model,
        "--dtype",
        "float32",
        "--continuous-batching",
        "--cb-num-blocks",
        96,
        "--cb-block-size",
        256,
    ]


def llama_servers(programs: Path, model: Path, folder: Path) -> Iterator[tuple[str, list[object]]]:
    """Few slots reuse a shared prefix more, and many decode more at once."""
    exact, small = write_gguf(model, folder / "f32.gguf"), folder / "q8.gguf"
    subprocess.run(
        [programs / "llama-quantize", exact, small, "Q8_0"], capture_output=True, check=True
    )
    for name, file, slots in (("fp32", exact, 4), ("fp32", exact, 16), ("int8", small, 4)):
        sizes = ["--parallel", slots, "--ctx-size", 1024 * slots, "--threads", os.cpu_count()]
        yield (
            f"llama.cpp, {name}, {slots} slots",
            [programs / "llama-server", "--model", file, "--offline", *sizes],
        )
