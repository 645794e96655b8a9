"""`fedmm.Aggregator` and `fedmm.FedAvg`: the contract, with the first release's hooks made into a strategy.

`aggregate` gets every update and the launch's processes, so it runs only in a simulation.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import Tensor

from fedmm.data.rows import Row
from fedmm.federation.aggregators import base
from fedmm.federation.inbox import Averager
from fedmm.federation.messages import Update
from fedmm.federation.penalties import Penalty
from fedmm.federation.state import State
from fedmm.federation.strategies import Represent, Strategy
from fedmm.method import Losses, Method, Tensors
from fedmm.runtimes.simulation.runtime import Simulation
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes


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
        return averager.mean(updates, server.processes)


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
        return _Aggregate(self.plug_in, state, self.simulation, represent)


@dataclass(frozen=True)
class _Regularise(Penalty):
    plug_in: Aggregator

    def __call__(self, parameters: Mapping[str, Tensor], broadcast: Tensors) -> Losses:
        return self.plug_in.regularise(parameters, broadcast)


class _Aggregate(Averager):
    """The clients train as `aggregate` goes through their updates, so it can prepare for them first."""

    def __init__(self, plug_in: Any, state: State, simulation: Simulation, represent: Represent) -> None:
        super().__init__(state.shared, lambda _: 0)
        self.plug_in, self.state, self.simulation, self.represent = plug_in, state, simulation, represent
        self.whole, self.is_spent = simulation.checkpoint(state), False

    def __iter__(self) -> Iterator[Update]:
        if self.is_spent:
            raise UserError("The aggregator goes through `updates` twice. Keep them with list(updates).")
        self.is_spent = True
        self.simulation.restore(self.whole)
        self.before = self.simulation.checkpoint(self.state)
        return self.updates

    def mean(self, updates: Iterable[Update], processes: Processes) -> Tensors:
        self.updates = (replace(update, tensors=self.broadcast | update.tensors) for update in updates)
        shared = self.plug_in.aggregate(self.whole, self, Server(processes, self.represent))
        if not self.is_spent:
            raise UserError("`aggregate` must go through `updates`.")
        deque(self.updates, maxlen=0)  # any that it left
        whole, after = self.whole, self.simulation.checkpoint(self.state)
        whole.private |= _replaced(self.before.private, after.private)
        whole.personal |= _replaced(self.before.personal, after.personal)
        self.simulation.restore(whole)
        self.state.server, self.state.average = whole.server, whole.average
        return shared


def _replaced(before: dict[int, Tensors], after: dict[int, Tensors]) -> dict[int, Tensors]:
    """The tensors of the clients that trained, which go over any that `aggregate` gave them."""
    return {
        client: own
        for client, own in after.items()
        if any(value is not before.get(client, {}).get(name) for name, value in own.items())
    }


def as_strategy(part: Strategy | base.Aggregator) -> Strategy:
    if isinstance(part, Aggregator):
        return PlugInStrategy(part)
    return part if isinstance(part, Strategy) else Strategy(part)


def introduce(strategy: Strategy, simulation: Simulation) -> None:
    if isinstance(strategy, PlugInStrategy):
        strategy.simulation = simulation
