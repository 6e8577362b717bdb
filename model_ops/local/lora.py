"""Does arithmetic on LoRA files: folds one into its model, or sums several exactly."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from model_ops.checkpoints.adapters import CONFIG, PREFIX, TENSORS, layer_of, stored_names
from model_ops.checkpoints.model_files import model_files

# The down matrix, and the up matrix with the scale folded in.
Lora = tuple[torch.Tensor, torch.Tensor]


def read_adapter(folder: Path) -> dict[str, Lora]:
    config, tensors = json.loads((folder / CONFIG).read_text()), load_file(folder / TENSORS)
    scale = config["lora_alpha"] / config["r"]
    return {
        layer: (
            tensors[f"{PREFIX}{layer}.lora_A.weight"],
            tensors[f"{PREFIX}{layer}.lora_B.weight"] * scale,
        )
        for layer in map(layer_of, tensors)
    }


def _check_disk(model: Path, changes: dict[str, Lora], out: Path) -> None:
    needed = sum(path.stat().st_size for path in model_files(model))
    for path in model.glob("*.safetensors"):
        with safe_open(path, framework="pt") as file:
            for name in changes.keys() & file.keys():
                if file.get_slice(name).get_dtype() != "F32":  # It grows by two bytes a weight.
                    needed += 2 * math.prod(file.get_slice(name).get_shape())
    if (free := shutil.disk_usage(out).free) < needed:
        raise OSError(
            f"Folding the adapter into the model needs {needed / 1e9:.1f} GB of disk, and "
            f"{free / 1e9:.1f} GB is free. Free some space."
        )


def _in_fp32(config: dict[str, Any]) -> dict[str, Any]:
    """Return the config with fp32 as its dtype, which loaders use unless told otherwise."""
    parts = {key: _in_fp32(part) for key, part in config.items() if key == "text_config"}
    older_name = {"torch_dtype": "float32"} if "torch_dtype" in config else {}
    return config | parts | older_name | {"dtype": "float32"}


def fold(model: Path, adapter: Path, out: Path) -> Path:
    """Write the model with the adapter folded in.

    This works file by file, so the architecture stays as it is. Changed tensors become fp32,
    and the config asks for fp32, because bf16 would round much of the change away.
    """
    loras = read_adapter(adapter)
    changes = {f"{name}.weight": loras[layer] for layer, name in stored_names(loras, model).items()}
    out.mkdir(parents=True)
    _check_disk(model, changes, out)
    for path in model_files(model):
        if path.suffix != ".safetensors":
            shutil.copyfile(path, out / path.name)
            continue
        tensors = load_file(path)
        for name in tensors.keys() & changes.keys():
            down, up = changes[name]
            tensors[name] = torch.addmm(tensors[name].float(), up.float(), down.float())
        save_file(tensors, out / path.name, {"format": "pt"})
    config = json.loads((model / "config.json").read_text(encoding="utf-8"))
    (out / "config.json").write_text(json.dumps(_in_fp32(config), indent=2))
    return out


def add_up(shares: list[tuple[Path, float]], out: Path) -> None:
    """Write the weighted sum of LoRAs by concatenating their factors, so their ranks add up.

    Averaging the factors would not average their products.
    """
    configs = [json.loads((folder / CONFIG).read_text()) for folder, _ in shares]
    adapters = [(read_adapter(folder), share) for folder, share in shares]
    rank, tensors = sum(config["r"] for config in configs), {}
    layers = sorted({layer for loras, _ in adapters for layer in loras})
    for layer in layers:
        parts = [(*loras[layer], share) for loras, share in adapters if layer in loras]
        down = torch.cat([down for down, _, _ in parts])
        up = torch.cat([up * share for _, up, share in parts], dim=1)
        spare = rank - len(down)  # nonzero if one of the adapters lacks this layer
        tensors[f"{PREFIX}{layer}.lora_A.weight"] = torch.nn.functional.pad(down, (0, 0, 0, spare))
        tensors[f"{PREFIX}{layer}.lora_B.weight"] = torch.nn.functional.pad(up, (0, spare))
    out.mkdir(parents=True)
    save_file(tensors, out / TENSORS, {"format": "pt"})
    config = configs[0] | {"r": rank, "lora_alpha": rank, "target_modules": layers}
    (out / CONFIG).write_text(json.dumps(config, indent=2, sort_keys=True))
