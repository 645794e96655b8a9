"""What may be done to updates on their way, whatever the method and the aggregator."""

from fedmm.federation.messages import Update
from fedmm.federation.round_sum import RoundSum
from fedmm.method import RoundContext, Tensors


class UpdateStage:
    """Stages nest: a client applies them in order, and the server in reverse, before its optimiser."""

    def preview(self, sums: Tensors, context: RoundContext) -> Tensors:
        """What a method gets back from `LocalWork.preview`."""
        return sums

    def on_client(self, update: Update, broadcast: Tensors, context: RoundContext) -> Update:
        return update

    def on_server(self, total: RoundSum, broadcast: Tensors, context: RoundContext) -> RoundSum:
        return total
