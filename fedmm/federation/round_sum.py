"""Adding a round's updates up as they arrive, so that memory does not grow with their number."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

import torch

from fedmm.federation.messages import Update
from fedmm.method import Tensors
from fedmm.method.tensors import count_values
from fedmm.utils.processes import Processes

MASKED = "masked"  # the name of a masked update's one sum, which is added up modulo 2^64


@dataclass(frozen=True)
class ClientLog:
    """What the round's record notes of one client. No model is computed from it."""

    client: int
    values: int  # that it sent
    diverged: bool
    prompt_tokens: Tensors


@dataclass(frozen=True)
class RoundSum:
    """All that the server learns from a round's updates."""

    mean: Tensors  # of each shared parameter; the broadcast one, if it was given no weight
    sums: Tensors  # in float64
    losses: dict[str, float]  # each term's mean over the rows of the clients that had it
    logs: list[ClientLog]  # in the order of the clients
    masked_rows: int | None = None  # under masks, only these totals are known of the clients
    masked_diverged: int = 0

    @property
    def diverged(self) -> int:
        return self.masked_diverged + sum(log.diverged for log in self.logs)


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
        mean = {}
        for name, old in sorted(otherwise.items()):  # the order of a resumed run's, too
            weight = self.weights.get(name)
            mean[name] = self.terms.pop(name).div_(weight).to(old) if weight else old
        return mean


def _zeros(shape: torch.Size, device: torch.device) -> torch.Tensor:
    return torch.zeros(shape, dtype=torch.float64, device="cpu" if device.type == "mps" else device)


def weighted_mean(updates: Iterable[Update], broadcast: Tensors, processes: Processes) -> Tensors:
    """Of the parameters, by the weights that the updates carry. One that a client lacks has no weight."""
    total = WeightedSum()
    for update in updates:
        weights = {name: update.weight * update.shares.get(name, 1) for name in update.tensors}
        total.add(update.tensors, weights)
    total.join(processes)
    return total.take_mean(broadcast)


def add_up(
    updates: Iterable[Update],
    average: Callable[[Iterable[Update]], Tensors],
    prompt_tokens: Callable[[Tensors], Tensors],
    processes: Processes,
) -> RoundSum:
    """Each process of a launch has a copy of the server and some of the updates, and all get the same sum.

    Args:
        updates: This process's, which are gone through once.
        average: From those that have not diverged to the mean of their parameters, over all processes.
        prompt_tokens: What to log of a client's parameters.
        processes: Those of the launch.
    """
    sums, logs, losses, rows = WeightedSum(), [], defaultdict[str, float](float), Counter[str]()

    masked: Tensors = {}  # only real sites mask, and their server is one process

    def accept(update: Update) -> bool:
        values = count_values(update.tensors) + count_values(update.sums)
        tokens = {} if update.diverged else prompt_tokens(update.tensors)
        logs.append(ClientLog(update.client, values, update.diverged, tokens))
        if update.diverged:
            return False
        if MASKED in update.sums:
            masked[MASKED] = masked.get(MASKED, 0) + update.sums[MASKED]
            return False
        sums.add(update.sums, dict.fromkeys(update.sums, 1.0))
        for name, loss in update.losses.items():
            losses[name] += loss * update.rows
            rows[name] += update.rows
        return True

    mean = average(filter(accept, updates))
    sums.join(processes)
    all_logs, all_losses, all_rows = zip(*processes.gather([(logs, dict(losses), rows)]), strict=True)
    mean_losses = {
        name: sum(own.get(name, 0) for own in all_losses) / count
        for name, count in sum(all_rows, Counter[str]()).items()
    }
    in_order = sorted(chain(*all_logs), key=lambda log: log.client)
    return RoundSum(mean, sums.terms | masked, mean_losses, in_order)
