"""The contract that a server's rule fulfils, and FedAvg."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from fedmm.config.options import Part
from fedmm.data.rows import Row
from fedmm.federation.state import State
from fedmm.method import Losses, Method, Tensors
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes


@dataclass(frozen=True)
class Update:
    """All that leaves a client."""

    client: int
    rows: int
    tensors: Tensors
    shares: Mapping[str, float] = field(default_factory=dict)  # see Method.shares

    def weighing(self, weight: float) -> tuple[Tensors, dict[str, float]]:
        return self.tensors, {name: weight * self.shares.get(name, 1) for name in self.tensors}


class Updates:
    """Clients train as these are iterated, so a second pass would find nothing and average to zero."""

    def __init__(self, updates: Iterator[Update]) -> None:
        self._updates, self.is_spent = updates, False

    def __iter__(self) -> Iterator[Update]:
        if self.is_spent:
            raise UserError("The aggregator goes through `updates` twice. Keep them with list(updates).")
        self.is_spent = True
        return self._updates


@dataclass(frozen=True)
class Server:
    """What an aggregator may use. It holds no client's rows."""

    processes: Processes
    represent_probe: Callable[[Tensors], Tensor]  # a model's features on the aggregator's probe rows


class Aggregator(Part, ABC):
    pools_rows: ClassVar[bool] = False  # all rows train one model, in one place

    def stays_on_client(self, method: Method, name: str) -> bool:
        return method.is_private(name)

    def values_sent(self, clients: int, shared_values: int) -> int:
        """In a round, down and up."""
        return 0 if self.pools_rows else 2 * clients * shared_values

    def regularise(self, parameters: Mapping[str, Tensor], broadcast: Tensors) -> Losses:
        """Add to a client's gradients before its step, and return the loss terms that this stands for."""
        return {}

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
        weights: Literal["rows", "equal"] = Field("rows", description="Of the clients, in the mean.")

    options: Options

    def aggregate(self, state: State, updates: Iterable[Update], server: Server) -> Tensors:
        by_rows = self.options.weights == "rows"
        weighted = (update.weighing(update.rows if by_rows else 1) for update in updates)
        return weighted_mean(weighted, state.shared, server.processes)


def weighted_mean(
    weighted: Iterable[tuple[Tensors, Mapping[str, float]]], like: Tensors, processes: Processes
) -> Tensors:
    """Each tensor's mean over all processes, or its value in `like` if it was given no weight.

    Terms are summed as they come, so memory does not grow with their number, and in float64, so their
    order, which depends on the number of processes, does not show in the result.
    """
    device: Any = "cpu" if processes.device.type == "mps" else processes.device  # MPS has no float64
    names = sorted(like)  # all processes must lay their sums out alike
    sizes = [like[name].numel() for name in names]
    sums = torch.zeros(sum(sizes), dtype=torch.float64, device=device)
    totals = torch.zeros(len(names), dtype=torch.float64)
    for tensors, weights in weighted:
        for name, cells in zip(names, sums.split(sizes), strict=True):
            cells.add_(tensors[name].flatten().to(device), alpha=weights[name])
        totals += totals.new_tensor([weights[name] for name in names])
    sums, totals = processes.sum(sums), processes.sum(totals.to(device))
    return {
        name: cells.div_(total).view(like[name].shape).to(like[name], copy=True) if total else like[name]
        for name, cells, total in zip(names, sums.split(sizes), totals.tolist(), strict=True)
    }
