"""Speeds up products with frozen weights on x86 CPUs, by keeping a copy in oneDNN's layout."""

import platform
from functools import cache
from typing import Any

import torch

# A model up to this size keeps a transposed copy of each weight that gradients pass through.
# Transposing it anew takes a fifth of a small batch's time.
_MOST_PARAMETERS_TO_COPY = 1e9


def supports(weight: torch.Tensor) -> bool:
    return weight.device.type == "cpu" and _is_available()


def _is_available() -> bool:
    return platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()


@cache
def has_bf16() -> bool:
    """Return whether the processor has instructions for bf16 products, which oneDNN may use."""
    return (
        _is_available()
        and torch.cpu._is_avx512_bf16_supported()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _usable(weight: torch.Tensor) -> torch.Tensor:
    """Without bf16 instructions, multiply in fp32. `linear` then rounds the result as bf16 would.

    So a run that began in bf16 can be continued on any x86 processor at the speed of fp32.
    """
    return (weight if has_bf16() else weight.float()).detach().contiguous()


def pack(weight: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(_usable(weight), 64)


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    bias = None if bias is None else bias.to(weight.dtype)
    y = torch.ops.mkldnn._linear_pointwise(x.to(weight.dtype), weight, bias, "none", [], "")
    return y.to(x.dtype)


def linear_unpacked(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    """Multiply by a weight as it is, for a model that is too large to keep a second copy of."""
    return linear(x, _usable(weight), bias)


def packed_bytes(weight: torch.Tensor) -> int:
    return weight.nbytes if has_bf16() else 4 * weight.numel()


class _Frozen:
    """Holds one frozen layer's weight for the forward and the backward pass."""

    def __init__(self, layer: torch.nn.Linear, keeps_a_copy: bool) -> None:
        self.layer, self._keeps_a_copy = layer, keeps_a_copy
        self._transposed: torch.Tensor | None = None
        # fp32 is as fast unpacked, but bf16 would be rearranged for every product.
        packs = keeps_a_copy and layer.weight.dtype == torch.bfloat16
        self.weight = pack(layer.weight) if packs else _usable(layer.weight)

    def transposed(self) -> torch.Tensor:
        if not self._keeps_a_copy:
            return _usable(self.layer.weight.T)
        if self._transposed is None:
            self._transposed = pack(self.layer.weight.T)
        return self._transposed


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, frozen: _Frozen) -> torch.Tensor:
        context.frozen = frozen
        return linear(x, frozen.weight, frozen.layer.bias)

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
