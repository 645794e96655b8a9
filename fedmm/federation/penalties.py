"""Terms that a client adds to its loss, whatever its method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fedmm.method import Losses, Tensors


class Penalty(ABC):
    vectorises: ClassVar[bool] = False  # it needs neither autograd nor a client's seed

    @abstractmethod
    def __call__(self, parameters: Mapping[str, Tensor], broadcast: Tensors) -> Losses:
        """Add to a client's gradients before its step, and return the loss terms that this stands for."""


@dataclass(frozen=True)
class Proximal(Penalty):
    """FedProx's (Li et al., MLSys 2020): clients are pulled back towards the broadcast model."""

    mu: float
    vectorises = True

    @torch.no_grad()
    def __call__(self, parameters: Mapping[str, Tensor], broadcast: Tensors) -> Losses:
        # The gradient is written out, since autograd would keep another copy of the model for it.
        squares = []
        for name, anchor in broadcast.items():
            drift = parameters[name] - anchor
            squares.append(torch.linalg.vector_norm(drift).square())
            # A tensor that the step does not train stays out of it, and so is spared weight decay.
            if (gradient := parameters[name].grad) is not None:
                gradient.add_(drift, alpha=self.mu)
        return {"proximal": self.mu / 2 * torch.stack(squares).sum()}
