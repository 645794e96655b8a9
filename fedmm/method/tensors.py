"""Moving a method's trained tensors in and out."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from fedmm.method.base import BaseMethod
from fedmm.method.work import Tensors


def read_from(method: BaseMethod, names: Iterable[str], device: torch.device | str = "cpu") -> Tensors:
    """Copies of trained tensors. Those that are kept for every client would not fit on a GPU."""
    trained = method.trained()
    return {name: trained[name].detach().to(device, copy=True) for name in names}


@torch.no_grad()
def write_to(method: BaseMethod, tensors: Tensors) -> None:
    for name, value in method.trained().items():
        value.copy_(tensors[name])


def count_values(tensors: Mapping[str, Tensor]) -> int:
    return sum(value.numel() for value in tensors.values())
