"""A base for runtimes that watch a simulation."""

from collections.abc import Iterator, Sequence

from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.messages import Update
from fedmm.federation.rounds import RoundRecord, Runtime
from fedmm.federation.state import State
from fedmm.method import RoundContext, Tensors
from fedmm.runtimes.simulation.runtime import Simulation


class Relay(Runtime):
    """It passes everything on. Give a subclass to `experiment.train` as `runtime_around`."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation

    def fit(self, clients: Sequence[int], broadcast: Tensors, context: RoundContext) -> Iterator[Update]:
        return self.simulation.fit(clients, broadcast, context)

    def evaluate(self, model: Tensors, context: RoundContext, request: Request) -> Statistics:
        return self.simulation.evaluate(model, context, request)

    def checkpoint(self, server: State) -> State:
        return self.simulation.checkpoint(server)

    def restore(self, checkpoint: State, history: Sequence[RoundRecord] = ()) -> State:
        return self.simulation.restore(checkpoint, history)
