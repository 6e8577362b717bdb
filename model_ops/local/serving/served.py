"""Loads a model whose LoRA adapter can be switched in place."""

from pathlib import Path

import torch

from archive.records import Precision
from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import Weights
from model_ops.local import onednn
from model_ops.local.loading import load_model
from model_ops.local.lora import Lora, read_adapter
from model_ops.local.memory import free_and_total
from model_ops.local.packing import use_packed_attention


class _Linear(torch.nn.Module):
    """Wraps a linear layer so that it can carry a LoRA.

    If the layer keeps a packed copy of its weight in fp32, the LoRA is folded into that copy and
    costs nothing. In bf16 it stays separate, because folding would round its smaller changes away.
    """

    def __init__(self, linear: torch.nn.Linear, has_room_to_pack: bool) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self._uses_onednn = onednn.supports(self.weight)
        self._repacks = self._uses_onednn and has_room_to_pack
        self._folds = self._repacks and self.weight.dtype == torch.float32
        self.set_lora(None)

    def set_lora(self, lora: Lora | None) -> None:
        self.lora = None if lora is None else (lora[0].to(self.weight), lora[1].to(self.weight))
        self._packed: torch.Tensor | None = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self._product(x)
        return y if self.lora is None or self._folds else y + x @ self.lora[0].T @ self.lora[1].T

    def _product(self, x: torch.Tensor) -> torch.Tensor:
        if not self._uses_onednn:
            return torch.nn.functional.linear(x, self.weight, self.bias)
        if not self._repacks:
            return onednn.linear_unpacked(x, self.weight, self.bias)
        if self._packed is None:
            weight = self.weight.detach()
            if self.lora is not None and self._folds:
                weight = torch.addmm(weight, self.lora[1], self.lora[0])
            self._packed = onednn.pack(weight)
        return onednn.linear(x, self._packed, self.bias)


def _has_room_to_pack(model: torch.nn.Module) -> bool:
    """Return whether the weights and a packed copy leave half of the memory for everything else."""
    both = sum(weight.nbytes + onednn.packed_bytes(weight) for weight in model.parameters())
    _, total = free_and_total(torch.device("cpu"))
    return both <= total / 2


class ServedModel:
    def __init__(self, folder: Path, precision: Precision | None = None) -> None:
        self.folder = folder
        self.model = load_model(folder, precision).requires_grad_(False)
        self._full_id = folder_id(folder)
        self.id = self._full_id
        use_packed_attention(self.model)
        self._linears: dict[str, _Linear] = {}
        has_room = _has_room_to_pack(self.model)
        for name, module in list(self.model.named_modules()):
            if type(module) is torch.nn.Linear:
                self._linears[name] = _Linear(module, has_room)
                self.model.set_submodule(name, self._linears[name])

    def switch(self, weights: Weights) -> None:
        """Switch to these weights' adapter. `id` becomes the hash of the files really loaded."""
        on_disk = folder_id(weights.adapter) if weights.adapter else self._full_id
        if on_disk != weights.id:
            raise ValueError(f"the files of checkpoint {weights.id} have changed on disk")
        loras = read_adapter(weights.adapter) if weights.adapter else {}
        if unknown := loras.keys() - self._linears.keys():
            raise ValueError(f"the adapter is for a layer that the model lacks: {min(unknown)}")
        for name, linear in self._linears.items():
            if name in loras or linear.lora is not None:
                linear.set_lora(loras.get(name))
        self.id = on_disk
