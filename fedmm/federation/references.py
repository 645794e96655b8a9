"""The two references for any federated run: no collaboration, and no separation."""

from collections.abc import Iterable

from fedmm.federation.aggregators.base import Aggregator, Server, Update, weighted_mean
from fedmm.federation.state import State
from fedmm.method import Method, Tensors


class LocalOnly(Aggregator):
    def stays_on_client(self, method: Method, name: str) -> bool:
        return True

    def aggregate(self, state: State, updates: Iterable[Update], server: Server) -> Tensors:
        for _ in updates:  # they hold nothing, but clients train only as they are asked for
            pass
        return {}


class Centralised(Aggregator):
    pools_rows = True

    def stays_on_client(self, method: Method, name: str) -> bool:
        return False

    def aggregate(self, state: State, updates: Iterable[Update], server: Server) -> Tensors:
        # The mean of the one update takes it from the process that trained it to the others.
        return weighted_mean((update.weighing(1) for update in updates), state.shared, server.processes)
