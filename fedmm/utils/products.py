"""Linear layers, through the quicker of torch's two CPU libraries."""

from functools import cache, cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

SMALLEST = 2**16  # weights; below it, oneDNN's overhead outweighs its speed
USUAL_ROWS = 512  # that packed weights are laid out for. They serve any number
Model = TypeVar("Model", bound=nn.Module)


@cache
def prefers_onednn() -> bool:
    """torch's default, MKL, leaves AVX-512 unused on AMD's processors. On others it is the quicker.

    The processor decides, not a timing, since the libraries round differently and a run must repeat exactly.
    """
    described: Any = getattr(torch.cpu, "get_capabilities", dict)()  # older releases of torch cannot say
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and "AMD" in described.get("cpu_name", "") and torch.backends.mkldnn.is_available()


def _takes_onednn(states: Tensor, weight: Tensor) -> bool:
    """In bf16, torch takes it by itself."""
    is_suited = states.is_cpu and states.dtype == weight.dtype == torch.float32 and weight.numel() >= SMALLEST
    if not is_suited or not states.numel() or torch.is_autocast_enabled("cpu"):
        return False
    is_allowed = torch.backends.mkldnn.enabled and not torch._C._are_functorch_transforms_active()  # vmap
    return bool(is_allowed) and prefers_onednn()


def onednn_linear(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # It gives a view, which autograd would forbid the next layer to change in place.
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "").detach()


def quick_linear(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _takes_onednn(states, weight):
        return _OneDnnLinear.apply(states, weight, bias)
    return linear(states, weight, bias)


class QuickLinear(nn.Linear):
    def forward(self, states: Tensor) -> Tensor:
        return quick_linear(states, self.weight, self.bias)


class PatchEmbedding(nn.Conv2d):
    """A convolution whose stride is its size, as one product. It gives `[B, patches, width]`."""

    def __init__(self, width: int, patch_size: int) -> None:
        super().__init__(3, width, patch_size, patch_size)

    def forward(self, pixels: Tensor) -> Tensor:
        size = self.stride[0]
        patches = pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5)
        return quick_linear(patches.flatten(3).flatten(1, 2), self.weight.flatten(1), self.bias)


def with_quick_products(model: Model) -> Model:
    """Its linear layers keep their weights and their names."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = QuickLinear
    return model


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(states if weight.requires_grad else None, weight)
        return onednn_linear(states, weight, bias)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (states, weight), (for_states, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        rows = upstream.reshape(-1, len(weight))
        return (
            onednn_linear(upstream, weight.T) if for_states else None,
            onednn_linear(rows.T, states.reshape(len(rows), -1).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


class FrozenProduct:
    """`linear` with weights that never change. Where steps pass through them, they are packed once."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight, self.bias = weight, bias

    def __call__(self, states: Tensor) -> Tensor:
        if not _takes_onednn(states, self.weight):
            return linear(states, self.weight, self.bias)
        if states.requires_grad:
            return _PackedLinear.apply(states, self)
        return onednn_linear(states, self.weight, self.bias)

    @cached_property
    def packed(self) -> tuple[Tensor, Tensor]:
        """For the forward pass, and for the backward one."""
        pack = torch.ops.mkldnn._reorder_linear_weight
        return pack(self.weight.contiguous(), USUAL_ROWS), pack(self.weight.T.contiguous(), USUAL_ROWS)


class _PackedLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, product: FrozenProduct) -> Tensor:
        context.product = product
        return onednn_linear(states, product.packed[0], product.bias)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return onednn_linear(upstream, context.product.packed[1]), None
