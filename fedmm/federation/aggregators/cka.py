"""FedMVP's aggregation: a client weighs more the more its model's features resemble the others'."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.federation.inbox import Averager
from fedmm.federation.messages import Update
from fedmm.method import Tensors
from fedmm.utils.processes import Processes


class CkaAverager(Averager):
    """No weight is known until all have trained, so unlike the others this holds the round's updates."""

    def __init__(self, broadcast: Tensors, represent: Callable[[Tensors], Tensor]) -> None:
        self.weights: dict[int, float] = {}
        super().__init__(broadcast, lambda update: self.weights[update.client])
        self.represent = represent

    def mean(self, updates: Iterable[Update], processes: Processes) -> Tensors:
        held, own = [], []
        for update in updates:
            own.append((update.client, self.represent(self.broadcast | update.tensors).cpu()))
            held.append(replace(update, tensors={name: each.cpu() for name, each in update.tensors.items()}))
        if features := dict(sorted(processes.gather(own), key=lambda pair: pair[0])):
            weights = graph_weights(torch.stack(list(features.values())))
            self.weights = dict(zip(features, weights.tolist(), strict=True))
        return super().mean(held, processes)


def similarity(features: Tensor) -> Tensor:
    """Linear CKA between clients: `[K, rows, width]` to `[K, K]`. NaN for constant features."""
    unit = normalize(features.double(), dim=-1)
    centred = unit - unit.mean(1, keepdim=True)
    grams = (centred @ centred.mT).flatten(1)
    norms = grams.norm(dim=1, keepdim=True)
    grams = grams / norms.masked_fill(norms < 1e-10, torch.nan)  # below this, only rounding is left
    return grams @ grams.T


def graph_weights(features: Tensor) -> Tensor:
    degrees = similarity(features).sum(1)
    if not degrees.isfinite().all():
        degrees = torch.ones_like(degrees)
    return degrees / degrees.sum()
