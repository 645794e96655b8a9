"""The contract that a server's rule fulfils, and FedAvg."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from fedmm.data.rows import Row
from fedmm.federation.state import State
from fedmm.method import Tensors
from fedmm.options import Part
from fedmm.processes import Processes


@dataclass(frozen=True)
class Update:
    """All that leaves a client."""

    client: int
    rows: int
    tensors: Tensors


@dataclass(frozen=True)
class Server:
    """What an aggregator may use. It holds no client's rows."""

    processes: Processes
    represent_probe: Callable[[Tensors], Tensor]  # a model's features on the aggregator's probe rows


class Aggregator(Part, ABC):
    def probe(self, class_names: Sequence[str], kind: str | None) -> list[Row]:
        """Public rows that the server wants to run models on. Their gaps are filled for it."""
        return []

    @abstractmethod
    def aggregate(self, state: State, updates: Iterable[Update], server: Server) -> Tensors:
        """The next shared tensors, the same on every process. Own state goes in `state.server`.

        `updates` trains this process's clients as it is iterated, and may be empty.
        """


class FedAvg(Aggregator):
    class Options(Aggregator.Options):
        weights: Literal["rows", "equal"] = "rows"

    options: Options

    def aggregate(self, state: State, updates: Iterable[Update], server: Server) -> Tensors:
        by_rows = self.options.weights == "rows"
        weighted = ((update.tensors, update.rows if by_rows else 1) for update in updates)
        return weighted_mean(weighted, state.shared, server.processes)


def weighted_mean(weighted: Iterable[tuple[Tensors, float]], like: Tensors, processes: Processes) -> Tensors:
    """The mean over all processes, or `like` if there is nothing to average.

    Terms are summed as they come, so memory does not grow with their number, and in float64, so their
    order, which depends on the number of processes, does not show in the result.
    """
    device: Any = "cpu" if processes.device.type == "mps" else processes.device  # MPS has no float64
    like = dict(sorted(like.items()))  # all processes must lay their sums out alike
    sizes = [value.numel() for value in like.values()]
    total = torch.zeros(sum(sizes) + 1, dtype=torch.float64, device=device)  # the last cell sums the weights
    for tensors, weight in weighted:
        for name, cells in zip(like, total[:-1].split(sizes), strict=True):
            cells.add_(tensors[name].flatten().to(device), alpha=weight)
        total[-1] += weight
    total = processes.sum(total)
    if total[-1] == 0:
        return like
    means = (total[:-1] / total[-1]).split(sizes)
    return {name: mean.view(old.shape).to(old) for (name, old), mean in zip(like.items(), means, strict=True)}
