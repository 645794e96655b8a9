"""`fedmm.Aggregator` and `fedmm.FedAvg`: the contract, with the first release's hooks made into a strategy.

`aggregate` gets every update and the launch's processes, so it runs only in a simulation.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Any, ClassVar

import torch
from torch import Tensor

from fedmm.data.rows import Row
from fedmm.federation.aggregators import base
from fedmm.federation.inbox import Averager
from fedmm.federation.messages import Update, from_bytes, to_bytes
from fedmm.federation.penalties import Penalty
from fedmm.federation.state import State
from fedmm.federation.strategies import Represent, Strategy
from fedmm.method import Losses, Method, Tensors
from fedmm.runtimes.simulation.runtime import Simulation
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes

HELD_BYTES = 2**28  # past this, a round's updates wait for `aggregate` on disk


@dataclass(frozen=True)
class Server:
    """What `aggregate` may use. The engine's own server is not public."""

    processes: Processes
    represent_probe: Represent


class Aggregator(base.Aggregator):
    pools_rows: ClassVar[bool] = False

    def client_weight(self, update: Update) -> float:
        raise UserError(f"{self.options.name} must define client_weight, or aggregate.")

    def stays_on_client(self, method: Method, name: str) -> bool:
        return method.is_private(name)

    def values_sent(self, clients: int, shared_values: int) -> int:
        return 0 if self.pools_rows else 2 * clients * shared_values

    def regularise(self, parameters: Mapping[str, Tensor], broadcast: Tensors) -> Losses:
        return {}

    def probe(self, class_names: Sequence[str], kind: str | None) -> list[Row]:
        return []


class FedAvg(base.FedAvg, Aggregator):
    def aggregate(self, state: State, updates: Iterable[Update], server: Server) -> Tensors:
        averager = Averager(state.shared, lambda update: base.FedAvg.client_weight(self, update))
        for update in updates:
            averager.add(update)
        return averager.mean(server.processes)


class PlugInStrategy(Strategy):
    simulation: Simulation  # `aggregate` finds its clients' tensors in `state`

    def __init__(self, plug_in: Aggregator) -> None:
        super().__init__(mode="centralised" if plug_in.pools_rows else "federated", probe=plug_in.probe)
        self.plug_in = plug_in
        if not self._overrides("aggregate"):
            self.aggregator = plug_in
        if self._overrides("regularise"):
            self.penalty = _Regularise(plug_in)

    def _overrides(self, hook: str) -> bool:
        return getattr(type(self.plug_in), hook, getattr(FedAvg, hook)) is not getattr(FedAvg, hook)

    def private_names(self, method: Method) -> list[str]:
        return [name for name in method.trained() if self.plug_in.stays_on_client(method, name)]

    def traffic(self, clients: int, broadcast_values: int, returned_values: int) -> int:
        if self._overrides("values_sent"):
            return self.plug_in.values_sent(clients, broadcast_values)
        return super().traffic(clients, broadcast_values, returned_values)

    def averager(self, state: State, represent: Represent) -> Averager:
        if not self._overrides("aggregate"):
            return super().averager(state, represent)
        plug_in: Any = self.plug_in

        def aggregate(updates: Iterable[Update], processes: Processes) -> Tensors:
            whole = self.simulation.checkpoint(state)
            shared = plug_in.aggregate(whole, updates, Server(processes, represent))
            state.server, state.average = whole.server, whole.average
            self.simulation.restore(whole)
            return shared

        return _Spool(aggregate)


@dataclass(frozen=True)
class _Regularise(Penalty):
    plug_in: Aggregator

    def __call__(self, parameters: Mapping[str, Tensor], broadcast: Tensors) -> Losses:
        return self.plug_in.regularise(parameters, broadcast)


class _Spool(Averager):
    """It keeps the updates as bytes, and hands them to `aggregate` one at a time."""

    def __init__(self, aggregate: Callable[[Iterable[Update], Processes], Tensors]) -> None:
        super().__init__({}, lambda _: 0)
        self.aggregate, self.file = aggregate, SpooledTemporaryFile(HELD_BYTES)  # noqa: SIM115
        self.lengths: list[int] = []
        self.device = torch.device("cpu")

    def add(self, update: Update) -> None:
        self.lengths.append(self.file.write(to_bytes(update)))

    def __iter__(self) -> Iterator[Update]:
        start = 0
        for length in self.lengths:
            self.file.seek(start)
            yield from_bytes(Update, self.file.read(length), self.device)
            start += length

    def mean(self, processes: Processes) -> Tensors:
        self.device = processes.device
        with self.file:
            return self.aggregate(self, processes)


def as_strategy(part: Strategy | base.Aggregator) -> Strategy:
    if isinstance(part, Aggregator):
        return PlugInStrategy(part)
    return part if isinstance(part, Strategy) else Strategy(part)


def introduce(strategy: Strategy, simulation: Simulation) -> None:
    if isinstance(strategy, PlugInStrategy):
        strategy.simulation = simulation
