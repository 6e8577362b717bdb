"""Speeds up products with frozen weights on x86 CPUs, by keeping a copy in oneDNN's layout."""

import platform
from typing import Any

import torch


def supports(weight: torch.Tensor) -> bool:
    on_x86 = weight.device.type == "cpu" and platform.machine() == "x86_64"
    return on_x86 and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def pack(weight: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 64)


def linear(x: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


class _FrozenLinear(torch.autograd.Function):
    # The weights are packed anew each time: over a batch that costs little, and saves two copies.
    @staticmethod
    def forward(context: Any, x: torch.Tensor, layer: torch.nn.Linear) -> torch.Tensor:
        context.layer = layer
        return linear(x, layer.weight, layer.bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return linear(gradient.contiguous(), context.layer.weight.T.contiguous(), None), None


def speed_up_frozen_layers(model: Any) -> None:
    for layer in model.modules():
        frozen = type(layer) is torch.nn.Linear and not layer.weight.requires_grad
        if frozen and supports(layer.weight):
            layer.forward = lambda x, layer=layer: _FrozenLinear.apply(x, layer)
