"""Products with frozen weights, through the quicker of torch's two CPU libraries."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

SMALLEST = 2**16  # weights; below it, oneDNN's overhead outweighs its speed


@cache
def prefers_onednn() -> bool:
    """torch's default, MKL, leaves AVX-512 unused on AMD's processors. On others it is the quicker.

    The processor decides, not a timing, since the libraries round differently and a run must repeat exactly.
    """
    described: Any = getattr(torch.cpu, "get_capabilities", dict)()  # older releases of torch cannot say
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and "AMD" in described.get("cpu_name", "") and torch.backends.mkldnn.is_available()


def product(states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`linear`, with no gradient for the weights. In bf16, torch takes oneDNN by itself."""
    is_suited = states.is_cpu and states.dtype == weight.dtype == torch.float32 and weight.numel() >= SMALLEST
    is_allowed = torch.backends.mkldnn.enabled and not torch._C._are_functorch_transforms_active()  # vmap
    if is_suited and is_allowed and prefers_onednn():
        return _OneDnnLinear.apply(states, weight, bias)
    return linear(states, weight, bias)


def onednn_linear(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.weight = weight
        return onednn_linear(states, weight, bias)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return onednn_linear(upstream, context.weight.T), None, None
