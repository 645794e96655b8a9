"""Server optimisers (Hsu et al., 2019; Reddi et al., ICLR 2021): the clients' mean change is a gradient.

Their state starts at zero. Unlike Flower's, FedAdam has no bias correction.
"""

from abc import abstractmethod
from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor

from fedmm.federation.aggregators.base import FedAvg
from fedmm.federation.state import State
from fedmm.method import Tensors

Memory = Callable[[str], Tensor]  # one tensor's running statistic, by name; it starts at zero


class ServerOptimiser(FedAvg):
    @abstractmethod
    def step(self, change: Tensor, memory: Memory) -> Tensor:
        """What to add to a tensor whose clients moved it by `change`. Updates the memory in place."""

    def server_update(self, mean: Tensors, state: State) -> Tensors:
        return {
            name: old + self.step(mean[name] - old, _memory(state.server, name, old))
            for name, old in state.shared.items()
        }


def _memory(store: Tensors, name: str, like: Tensor) -> Memory:
    def recall(statistic: str) -> Tensor:
        key = f"{statistic}/{name}"
        return store[key] if key in store else store.setdefault(key, torch.zeros_like(like))

    return recall


class FedAvgM(ServerOptimiser):
    class Options(FedAvg.Options):
        lr: float = Field(1.0, gt=0, description="The server's.")
        momentum: float = Field(0.9, ge=0, lt=1, description="The server's.")

    options: Options

    def step(self, change: Tensor, memory: Memory) -> Tensor:
        return self.options.lr * memory("momentum").mul_(self.options.momentum).add_(change)


class FedAdam(ServerOptimiser):
    class Options(FedAvg.Options):
        lr: float = Field(0.01, gt=0, description="The server's.")
        beta1: float = Field(0.9, ge=0, lt=1, description="Decay of the first moment.")
        beta2: float = Field(0.99, ge=0, lt=1, description="Decay of the second moment.")
        tau: float = Field(1e-3, gt=0, description="Added to the root of the second moment.")

    options: Options

    def step(self, change: Tensor, memory: Memory) -> Tensor:
        momentum, variance = memory("momentum"), memory("variance")
        momentum.lerp_(change, 1 - self.options.beta1)
        variance.add_(self.pull(variance, change.square()), alpha=1 - self.options.beta2)
        return self.options.lr * momentum / (variance.sqrt() + self.options.tau)

    def pull(self, variance: Tensor, square: Tensor) -> Tensor:
        """How the second moment moves towards this round's squared change."""
        return square - variance


class FedYogi(FedAdam):
    def pull(self, variance: Tensor, square: Tensor) -> Tensor:
        return square * (square - variance).sign()
