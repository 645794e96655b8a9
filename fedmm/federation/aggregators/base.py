"""The contract that an aggregator fulfils, and FedAvg."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from fedmm.data.rows import Row
from fedmm.federation.messages import Update
from fedmm.federation.penalties import Penalty
from fedmm.federation.round_sum import weighted_mean
from fedmm.federation.state import State
from fedmm.method import BaseMethod, Tensors
from fedmm.options import Part
from fedmm.utils.errors import UserError

if TYPE_CHECKING:
    from fedmm.federation.server import Server


class Aggregator(Part):
    """How the clients' parameters become the next model.

    Most rules are a weighted mean, and perhaps a step from it. They define `client_weight` and
    `server_update`, and the server needs only the sum of the updates. A rule that must see single updates,
    such as a median, says so by defining `aggregate`.
    """

    training_mode: ClassVar[Literal["federated", "local", "centralised"]] = "federated"
    client_penalty: Penalty | None = None  # added to every client's loss

    def client_weight(self, update: Update) -> float:
        """The weight of `update` in the mean. Its client works this out."""
        raise UserError(f"{self.options.name} must define client_weight, or aggregate.")

    def server_update(self, mean: Tensors, state: State) -> Tensors:
        """The next shared tensors.

        Args:
            mean: The weighted mean of the clients' parameters.
            state: `state.shared` is the model that was broadcast. `state.server` is a dict for the
                aggregator's own tensors, which is checkpointed.
        """
        return mean

    def aggregate(self, state: State, updates: Iterable[Update], server: "Server") -> Tensors:
        """The next shared tensors, in place of both the hooks above. This one gives the weighted mean.

        Args:
            state: As for `server_update`.
            updates: Those of this process's clients, which train as it is gone through, once.
            server: `server.processes.gather` and `server.processes.sum` join the processes of a launch.
        """
        weighed = (replace(update, weight=self.client_weight(update)) for update in updates)
        return weighted_mean(weighed, state.shared, server.processes)

    @property
    def needs_single_updates(self) -> bool:
        return type(self).aggregate is not Aggregator.aggregate

    def probe_rows(self, class_names: Sequence[str], kind: str | None) -> list[Row]:
        """Public rows on which the server runs clients' models, given the classes and what kind they are."""
        return []


class FedAvg(Aggregator):
    """The mean of the clients' parameters, weighted by their rows or equally."""

    class Options(Aggregator.Options):
        weights: Literal["rows", "equal"] = Field("rows", description="Of the clients, in the mean.")

    options: Options

    def client_weight(self, update: Update) -> float:
        return update.rows if self.options.weights == "rows" else 1


def weighed(update: Update, aggregator: Aggregator) -> Update:
    """With the weight that it has in the mean, unless that depends on the other updates."""
    if update.diverged or aggregator.needs_single_updates:
        return update
    return replace(update, weight=aggregator.client_weight(update))


def private_names(method: BaseMethod, aggregator: Aggregator) -> list[str]:
    """Of the trained tensors that stay on their client."""
    if aggregator.training_mode == "federated":
        return [name for name in method.trained() if method.is_private(name)]
    return list(method.trained()) if aggregator.training_mode == "local" else []


def values_sent(aggregator: Aggregator, clients: int, broadcast_values: int, returned_values: int) -> int:
    """In one exchange, down and up."""
    return clients * broadcast_values + returned_values if aggregator.training_mode == "federated" else 0
