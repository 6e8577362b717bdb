"""Speeds up products with frozen weights on x86 CPUs, by keeping a copy in oneDNN's layout."""

import platform
from typing import Any

import torch

# A model up to this size keeps a transposed copy of each weight that gradients pass through.
# Transposing it anew takes a fifth of a small batch's time.
_MOST_PARAMETERS_TO_COPY = 1e9


def supports(weight: torch.Tensor) -> bool:
    on_x86 = weight.device.type == "cpu" and platform.machine() == "x86_64"
    return on_x86 and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def pack(weight: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 64)


def linear(x: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


class _Frozen:
    """Holds one frozen layer's weight for the backward pass."""

    def __init__(self, layer: torch.nn.Linear, keeps_a_copy: bool) -> None:
        self.layer, self._keeps_a_copy = layer, keeps_a_copy
        self._transposed: torch.Tensor | None = None

    def transposed(self) -> torch.Tensor:
        if not self._keeps_a_copy:
            return self.layer.weight.T.contiguous()
        if self._transposed is None:
            self._transposed = pack(self.layer.weight.T)
        return self._transposed


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, frozen: _Frozen) -> torch.Tensor:
        context.frozen = frozen
        return linear(x, frozen.layer.weight, frozen.layer.bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return linear(gradient.contiguous(), context.frozen.transposed(), None), None


def speed_up_frozen_layers(model: Any) -> None:
    is_small = sum(weight.numel() for weight in model.parameters()) <= _MOST_PARAMETERS_TO_COPY
    for layer in model.modules():
        is_frozen = type(layer) is torch.nn.Linear and not layer.weight.requires_grad
        if is_frozen and supports(layer.weight):
            frozen = _Frozen(layer, is_small)
            layer.forward = lambda x, frozen=frozen: _FrozenLinear.apply(x, frozen)
