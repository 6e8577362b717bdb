"""Does arithmetic on LoRA files: folds one into its model, or sums several exactly."""

import json
import shutil
from pathlib import Path

import torch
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


def fold(model: Path, adapter: Path, out: Path) -> Path:
    """Write the model with the adapter folded in.

    This works file by file, so the architecture stays as it is. Changed tensors become fp32.
    """
    loras = read_adapter(adapter)
    changes = {f"{name}.weight": loras[layer] for layer, name in stored_names(loras, model).items()}
    out.mkdir(parents=True)
    for path in model_files(model):
        if path.suffix != ".safetensors":
            shutil.copyfile(path, out / path.name)
            continue
        tensors = load_file(path)
        for name in tensors.keys() & changes.keys():
            down, up = changes[name]
            tensors[name] = torch.addmm(tensors[name].float(), up.float(), down.float())
        save_file(tensors, out / path.name, {"format": "pt"})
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
