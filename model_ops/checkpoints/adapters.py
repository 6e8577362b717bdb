"""Finds the tensors in a model's files that a LoRA's layers belong to."""

import json
from collections.abc import Iterable
from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import load_file, save_file

CONFIG, TENSORS, PREFIX = "adapter_config.json", "adapter_model.safetensors", "base_model.model."


def layer_of(key: str) -> str:
    return key.rpartition(".lora_")[0].removeprefix(PREFIX)


def rank_of(adapter: Path) -> int:
    return json.loads((adapter / CONFIG).read_text())["r"]


def stored_names(layers: Iterable[str], model: Path) -> dict[str, str]:
    """Return the name under which each layer is stored in the model's files.

    Only the text half of a multimodal model is trained, and its layers then have other names.
    """
    stored: set[str] = set()
    for path in model.glob("*.safetensors"):
        with safe_open(path, framework="numpy") as file:
            stored |= {key.removesuffix(".weight") for key in file.keys()}  # noqa: SIM118
    names = {}
    for layer in layers:
        ending = layer[layer.find(".layers.") :]
        texts = [name for name in stored if name.endswith(ending) and "language_model" in name]
        if layer not in stored and len(texts) != 1:
            raise ValueError(f"the adapter is for a layer that the model lacks: {layer}")
        names[layer] = layer if layer in stored else texts[0]
    return names


def write_for_servers(adapter: Path, model: Path, out: Path) -> None:
    """Write a copy of the adapter that uses the model's stored layer names.

    vLLM skips layers with any other name, and then serves the base model instead.
    """
    tensors, config = load_file(adapter / TENSORS), json.loads((adapter / CONFIG).read_text())
    names = stored_names(map(layer_of, tensors), model)
    out.mkdir(parents=True, exist_ok=True)
    renamed = {key.replace(layer_of(key), names[layer_of(key)]): t for key, t in tensors.items()}
    save_file(renamed, out / TENSORS)
    config["target_modules"] = sorted({layer.rpartition(".")[2] for layer in names})
    (out / CONFIG).write_text(json.dumps(config))
