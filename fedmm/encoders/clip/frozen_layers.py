"""Short cuts through a layer whose weights never change."""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from fedmm.encoders.layers import Transform
from fedmm.utils.products import FrozenProduct

QUICK_GELU_SLOPE = 1.702


def frozen_linear(weight: Tensor, bias: Tensor) -> Transform:
    """Autocast would convert frozen weights again at every call."""
    converted = cache(lambda dtype: FrozenProduct(weight.to(dtype), bias.to(dtype)))

    def apply(states: Tensor) -> Tensor:
        device = states.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        return converted(dtype)(states)

    return apply


class FrozenMlp:
    """QuickGELU is silu(1.702 x) / 1.702. With those factors moved into the weights, it is one kernel."""

    def __init__(self, first: nn.Linear, gelu: Transform, second: nn.Linear) -> None:
        self.gelu, self.is_quick = gelu, type(gelu).__name__.startswith("QuickGELU")
        if self.is_quick:
            first.weight.mul_(QUICK_GELU_SLOPE)
            first.bias.mul_(QUICK_GELU_SLOPE)
            second.weight.div_(QUICK_GELU_SLOPE)
        self.widen, self.narrow = (frozen_linear(each.weight, each.bias) for each in (first, second))

    def __call__(self, states: Tensor) -> Tensor:
        return self.narrow((silu if self.is_quick else self.gelu)(self.widen(states)))
