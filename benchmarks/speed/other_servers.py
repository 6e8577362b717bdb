"""`transformers serve` and llama.cpp's server, on loopback and offline."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import openai

_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@contextmanager
def listening(*command: object) -> Iterator[openai.OpenAI]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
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


def write_gguf(model: Path, out: Path) -> Path:
    """SmolLM2 in fp32. llama.cpp's packages come without its converter."""
    import gguf
    from safetensors.torch import load_file
    from transformers import AutoConfig, AutoTokenizer

    config, tokenizer = AutoConfig.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    writer, layers = gguf.GGUFWriter(out, "llama"), config.num_hidden_layers
    writer.add_block_count(layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    merges = json.loads((model / "tokenizer.json").read_text())["model"]["merges"]
    numbers, special = range(config.vocab_size), tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(numbers)))
    writer.add_token_types([3 if number in special else 1 for number in numbers])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in load_file(model / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # it rotates neighbours, not halves
            halves = tensor.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            tensor = halves.transpose(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, (".weight",)), tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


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
