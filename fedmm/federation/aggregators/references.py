"""The two ways not to federate, which a federation is compared with."""

from fedmm.federation.aggregators.base import Aggregator
from fedmm.federation.messages import Update


class LocalOnly(Aggregator):
    """Every client trains alone, and sends nothing."""

    training_mode = "local"

    def client_weight(self, update: Update) -> float:
        return 0


class Centralised(Aggregator):
    """One client has the rows of all, with the values that were imputed under the partition.

    It ignores `federation.participation`, and starts its optimiser afresh in each round, as any client does.
    """

    training_mode = "centralised"

    def client_weight(self, update: Update) -> float:
        return update.rows
