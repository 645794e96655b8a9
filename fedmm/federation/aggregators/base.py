"""The contract that a server's rule fulfils, and FedAvg."""

from abc import ABC, abstractmethod
from typing import Literal

from pydantic import Field

from fedmm.config.options import Part
from fedmm.federation.messages import Update
from fedmm.federation.state import State
from fedmm.method import Tensors


class Aggregator(Part, ABC):
    @abstractmethod
    def client_weight(self, update: Update) -> float:
        """Of this update, in the mean."""

    def server_update(self, mean: Tensors, state: State) -> Tensors:
        """The tensors to follow `state.shared`. Those in `state.server` are its own, and are checkpointed."""
        return mean


class FedAvg(Aggregator):
    class Options(Aggregator.Options):
        weights: Literal["rows", "equal"] = Field("rows", description="Of the clients, in the mean.")

    options: Options

    def client_weight(self, update: Update) -> float:
        return update.rows if self.options.weights == "rows" else 1
