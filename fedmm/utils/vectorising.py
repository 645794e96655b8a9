"""For work that vectorised clients can do in one call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def for_all_clients(function: Callable[[Tensor], Tensor], given: Tensor) -> Tensor:
    """`function(given)`, where the first dimension holds independent problems.

    When clients are vectorised, under `torch.vmap`, the function gets all their problems as one plain tensor.
    """
    return _Joined.apply(function, given) if is_vectorised(given) else function(given)


def is_vectorised(values: Tensor) -> bool:
    return torch.func.debug_unwrap(values) is not values


class _Joined(torch.autograd.Function):
    """Only a way to give `torch.vmap` a rule. Autograd records the function's own operations."""

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def vmap(_: Any, dimensions: Any, function: Any, given: Tensor) -> tuple[Tensor, int]:
        stacked = given.movedim(dimensions[1], 0)
        return function(stacked.flatten(0, 1)).unflatten(0, stacked.shape[:2]), 0
