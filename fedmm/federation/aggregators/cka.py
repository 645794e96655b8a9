"""FedMVP's aggregation: a client weighs more the more its model's features resemble the others'."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.data.rows import Row
from fedmm.federation.aggregators.base import Aggregator
from fedmm.federation.messages import Update
from fedmm.federation.probe import ProbeSettings, probe_rows
from fedmm.federation.round_sum import weighted_mean
from fedmm.federation.server import Server
from fedmm.federation.state import State
from fedmm.method import Tensors


class CkaGraph(Aggregator):
    class Options(ProbeSettings, Aggregator.Options):
        pass

    def probe_rows(self, class_names: Sequence[str], kind: str | None) -> list[Row]:
        return probe_rows(self.options, class_names, kind)

    def aggregate(self, state: State, updates: Iterable[Update], server: Server) -> Tensors:
        """No weight is known until all have trained, so this holds the round's updates."""
        held, own = [], []
        for update in updates:
            own.append((update.client, server.represent_probe(update.tensors).cpu()))
            held.append(replace(update, tensors={name: each.cpu() for name, each in update.tensors.items()}))
        features = dict(sorted(server.processes.gather(own), key=lambda pair: pair[0]))
        if features:
            weights = dict(
                zip(features, graph_weights(torch.stack([*features.values()])).tolist(), strict=True)
            )
            held = [replace(update, weight=weights[update.client]) for update in held]
        return weighted_mean(held, state.shared, server.processes)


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
