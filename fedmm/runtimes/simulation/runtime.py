"""The simulation as a runtime. Every process has all the clients, and works for its share of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from fedmm.evaluation.counting import Answers
from fedmm.evaluation.evaluation_set import EvaluationSet
from fedmm.evaluation.scenarios import HeldOut
from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.client import Client, ClientSetup
from fedmm.federation.messages import Update
from fedmm.federation.rounds import RoundRecord, Runtime
from fedmm.federation.state import State
from fedmm.method import RoundContext, Tensors
from fedmm.runtimes.simulation.placement import place
from fedmm.runtimes.simulation.trainer import Trainer
from fedmm.utils.console import progress
from fedmm.utils.processes import Processes


@dataclass
class Simulation(Runtime):
    clients: Sequence[Client]
    trainers: Sequence[Client]  # the same, or one that has the rows of all
    common: HeldOut  # what the aggregate is scored on, when no client's own model is
    setup: ClientSetup
    trainer: Trainer
    processes: Processes
    owners: set[int] = field(default_factory=set)  # the clients that have tensors of their own

    def fit(self, clients: Sequence[int], broadcast: Tensors, context: RoundContext) -> Iterator[Update]:
        sizes = {number: len(rows) for number in clients if (rows := self.trainers[number].rows)}
        placed = place(sizes, self.processes.count, self.trainer.placed_at_once)
        mine = [self.trainers[number] for number in placed[self.processes.rank]]
        with progress(f"Round {context.round}", len(mine), "client", keep=False) as bar:
            for update in self.trainer.fit(mine, broadcast, context):
                bar.update()
                yield update
        self._synchronise(mine)

    def evaluate(self, model: Tensors, context: RoundContext, request: Request) -> Statistics:
        evaluator = self.setup.evaluator
        if not self.owners and not evaluator.scenario.personalised:
            predictions = self._predict([self.common], model, context, request)
            return evaluator.count(*predictions, self.common, None, request)

        with_own = [each for each in self.clients if each.number in self.owners or self.setup.adapts]
        mine, scored = self.processes.share_of(with_own), []
        with progress("Scoring", len(mine), "client", keep=False) as bar:
            for client in mine:
                scored.append((client.number, client.evaluate(model, context, request)))
                bar.update()
        if self.setup.adapts and request.adapts:
            self._synchronise(mine)
        by_client = dict(self.processes.gather(scored))

        # The others all have the aggregate, so a row that several of them are scored on is predicted once.
        others = [client.held_out for client in self.clients if client.number not in by_client]
        predictions, total = self._predict(others, model, context, request), Statistics()
        for client in self.clients:
            total += by_client.get(client.number) or evaluator.count(
                *predictions, client.held_out, client.number, request
            )
        return total

    def scored_on(self, held_out: Sequence[HeldOut], common: HeldOut) -> "Simulation":
        """The same federation, which goes on sharing its clients' tensors with this one."""
        clients = [replace(client, held_out=own) for client, own in zip(self.clients, held_out, strict=True)]
        return replace(self, clients=clients, common=common)

    def checkpoint(self, server: State) -> State:
        """The server's state, with the clients' own tensors beside it."""
        owners = [self.clients[number] for number in self.owners]
        return replace(
            server,
            private={client.number: dict(client.private) for client in owners if client.private},
            personal={client.number: dict(client.personal) for client in owners if client.personal},
        )

    def restore(self, checkpoint: State, history: Sequence[RoundRecord] = ()) -> State:
        """Give the clients their tensors back, and return the server's part."""
        while self.owners:
            client = self.clients[self.owners.pop()]
            client.private.clear()
            client.personal.clear()
        for number in checkpoint.owners:
            self._give(number, checkpoint.private.get(number, {}), checkpoint.personal.get(number, {}))
        return replace(checkpoint, private={}, personal={})

    def _predict(
        self, held_outs: Iterable[HeldOut], model: Tensors, context: RoundContext, request: Request
    ) -> tuple[EvaluationSet, Answers]:
        """By the aggregate. Whole batches are dealt to the processes, so none is padded with repeats."""
        evaluator = self.setup.evaluator
        evaluation_set = evaluator.evaluation_set(held_outs, request)
        evaluator.inference.load(self.setup.untrained | model, context)
        mine = self.processes.share_of(range(len(evaluation_set.batches)))
        by_batch = dict(
            self.processes.gather([*zip(mine, evaluator.predict(evaluation_set, mine, request), strict=True)])
        )
        return evaluation_set, Answers.joined(
            [by_batch[number] for number in range(len(evaluation_set.batches))]
        )

    def _synchronise(self, mine: Iterable[Client]) -> None:
        """A client may be placed on another process next time, so all get the tensors that it now has."""
        changed = [
            (each.number, each.private, each.personal) for each in mine if each.private or each.personal
        ]
        for own in self.processes.gather_singly(changed):
            self._give(*own)

    def _give(self, number: int, private: Tensors, personal: Tensors) -> None:
        self.clients[number].private.update(private)
        self.clients[number].personal.update(personal)
        self.owners.add(number)
