"""What `aggregator.name` chooses: a way to run, and the parts that the clients and the server each get."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from pydantic import Field
from torch import Tensor

from fedmm.config.options import Choice
from fedmm.data.rows import Row
from fedmm.federation.aggregators.base import Aggregator, FedAvg
from fedmm.federation.aggregators.cka import CkaAverager
from fedmm.federation.inbox import Averager
from fedmm.federation.penalties import Penalty, Proximal
from fedmm.federation.probe import ProbeSettings, probe_rows
from fedmm.federation.stages import UpdateStage
from fedmm.federation.state import State
from fedmm.method import Method, Tensors

Represent = Callable[[Tensors], Tensor]  # a model's features on the probe rows
BY_ROWS = FedAvg(FedAvg.Options(name="fedavg"))


@dataclass
class Strategy:
    aggregator: Aggregator = BY_ROWS
    mode: Literal["federated", "local", "centralised"] = "federated"
    penalty: Penalty | None = None
    stages: Sequence[UpdateStage] = ()
    probe: Callable[[Sequence[str], str | None], list[Row]] | None = None  # given the classes and their kind

    def private_names(self, method: Method) -> list[str]:
        """Of the trained tensors that stay on their client."""
        if self.mode == "federated":
            return [name for name in method.trained() if method.is_private(name)]
        return list(method.trained()) if self.mode == "local" else []

    def averager(self, state: State, represent: Represent) -> Averager:
        return Averager(state.shared, self.aggregator.client_weight)

    def traffic(self, clients: int, broadcast_values: int, returned_values: int) -> int:
        """The values sent in a round, down and up."""
        return clients * broadcast_values + returned_values if self.mode == "federated" else 0


class FedProx(Strategy):
    class Options(FedAvg.Options):
        mu: float = Field(0.01, ge=0, description="Clients add mu/2 times their squared distance.")

    def __init__(self, options: Options) -> None:
        super().__init__(FedAvg(options), penalty=Proximal(options.mu))


class CkaGraph(Strategy):
    class Options(ProbeSettings, Aggregator.Options):
        pass

    def __init__(self, options: Options) -> None:
        super().__init__(probe=partial(probe_rows, options))

    def averager(self, state: State, represent: Represent) -> Averager:
        return CkaAverager(state.shared, represent)


class LocalOnly(Strategy):
    Options = Aggregator.Options

    def __init__(self, options: Choice) -> None:
        super().__init__(mode="local")


class Centralised(Strategy):
    Options = Aggregator.Options

    def __init__(self, options: Choice) -> None:
        super().__init__(mode="centralised")
