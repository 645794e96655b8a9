"""Adding a round's updates up as they arrive, so that memory does not grow with their number."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch

from fedmm.federation.messages import Update
from fedmm.method import Tensors, count_values
from fedmm.utils.processes import Processes


@dataclass(frozen=True)
class Receipt:
    """What is kept of an update, for the round's record."""

    client: int
    rows: int
    values: int
    losses: Mapping[str, float]
    diverged: bool
    prompt_tokens: Tensors


@dataclass(frozen=True)
class Total:
    """The sum of a round's updates."""

    mean: Tensors  # of each shared parameter; the broadcast one, if it was given no weight
    weights: Mapping[str, float]  # that each mean was divided by
    sums: Tensors  # in float64
    receipts: list[Receipt]  # in the order of the clients


class WeightedSum:
    """In float64, so that the order of the terms, which depends on the number of processes, does not show."""

    def __init__(self) -> None:
        self.terms: Tensors = {}
        self.weights: dict[str, float] = {}

    def add(self, tensors: Tensors, weights: Mapping[str, float]) -> None:
        for name, value in tensors.items():
            if name not in self.terms:
                self.terms[name], self.weights[name] = _zeros(value.shape, value.device), 0.0
            self.terms[name].add_(value.to(self.terms[name].device), alpha=weights[name])
            self.weights[name] += weights[name]

    def join(self, processes: Processes) -> None:
        """Become the sum over all processes, of which some may have had no terms."""
        own = [(name, term.shape, self.weights[name]) for name, term in self.terms.items()]
        shapes, self.weights = {}, {}
        for name, shape, weight in processes.gather(own):
            shapes[name], self.weights[name] = shape, self.weights.get(name, 0.0) + weight
        for name, shape in shapes.items():
            term = self.terms[name] if name in self.terms else _zeros(shape, processes.device)
            self.terms[name] = processes.sum(term)

    def take_mean(self, otherwise: Tensors) -> Tensors:
        return {
            name: self.terms.pop(name).div_(weight).to(old) if (weight := self.weights.get(name)) else old
            for name, old in sorted(otherwise.items())  # the order of a resumed run's, too
        }


def _zeros(shape: torch.Size, device: torch.device) -> torch.Tensor:
    return torch.zeros(shape, dtype=torch.float64, device="cpu" if device.type == "mps" else device)


class Averager:
    """The mean of the parameters that clients send."""

    def __init__(self, broadcast: Tensors, weigh: Callable[[Update], float]) -> None:
        self.broadcast, self.weigh, self.sum = broadcast, weigh, WeightedSum()

    def mean(self, updates: Iterable[Update], processes: Processes) -> Tensors:
        for update in updates:
            self.sum.add(*update.weighing(self.weigh(update)))
        self.sum.join(processes)
        return self.sum.take_mean(self.broadcast)


class Inbox:
    def __init__(self, averager: Averager, prompt_tokens: Callable[[Tensors], Tensors]) -> None:
        self.averager, self.prompt_tokens, self.sums = averager, prompt_tokens, WeightedSum()
        self.receipts: list[Receipt] = []

    def add_up(self, updates: Iterable[Update], processes: Processes) -> Total:
        """Each process of a launch has a copy of the server, and all get the same total."""
        mean = self.averager.mean(filter(self._accept, updates), processes)
        self.sums.join(processes)
        receipts = sorted(processes.gather(self.receipts), key=lambda receipt: receipt.client)
        return Total(mean, self.averager.sum.weights, self.sums.terms, receipts)

    def _accept(self, update: Update) -> bool:
        values, tokens = count_values(update.tensors) + count_values(update.sums), {}
        if not update.diverged:
            tokens = self.prompt_tokens(update.tensors)
            self.sums.add(update.sums, dict.fromkeys(update.sums, 1.0))
        receipt = Receipt(update.client, update.rows, values, update.losses, update.diverged, tokens)
        self.receipts.append(receipt)
        return not update.diverged
