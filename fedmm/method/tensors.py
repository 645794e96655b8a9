"""Moving a method's trained tensors in and out."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

import torch
from torch import Tensor

from fedmm.method.base import BaseMethod
from fedmm.method.work import Tensors

Value = TypeVar("Value")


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


def prefixed(prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    return {prefix + name: value for name, value in named.items()}


def under(prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    """Those whose names begin with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}
