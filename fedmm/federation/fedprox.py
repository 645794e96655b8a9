"""FedProx (Li et al., MLSys 2020): clients are pulled back towards the broadcast model."""

from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor

from fedmm.federation.aggregators.base import FedAvg
from fedmm.method import Losses, Tensors


class FedProx(FedAvg):
    class Options(FedAvg.Options):
        mu: float = Field(0.01, ge=0, description="Clients add mu/2 times their squared distance.")

    options: Options

    @torch.no_grad()
    def regularise(self, parameters: Mapping[str, Tensor], broadcast: Tensors) -> Losses:
        # The gradient is written out, since autograd would keep another copy of the model for it.
        squares = []
        for name, anchor in broadcast.items():
            drift = parameters[name] - anchor
            squares.append(torch.linalg.vector_norm(drift).square())
            # A tensor that the step does not train stays out of it, and so is spared weight decay.
            if (gradient := parameters[name].grad) is not None:
                gradient.add_(drift, alpha=self.options.mu)
        return {"proximal": self.options.mu / 2 * torch.stack(squares).sum()}
