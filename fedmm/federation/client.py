"""A client. It owns its rows, with their fills, and its private tensors. Only messages leave it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fedmm.data.rows import Row
from fedmm.evaluation.evaluator import Evaluator
from fedmm.evaluation.scenarios import HeldOut, PersonalModel
from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.messages import Update
from fedmm.federation.server import methods_step
from fedmm.federation.stages import UpdateStage
from fedmm.federation.training import Assignment, LocalResult, LocalTraining
from fedmm.method import RoundContext, Tensors, read_from
from fedmm.utils.hashing import derive_seed


@dataclass(frozen=True)
class ClientSetup:
    """What the clients of one process have in common."""

    training: LocalTraining
    evaluator: Evaluator
    stages: Sequence[UpdateStage]
    untrained: Tensors  # the private tensors, as every client starts with them
    personal_model: PersonalModel | None
    is_alone: bool  # nothing is sent, so a client is its own server

    @property
    def adapts(self) -> bool:
        return self.personal_model == "adapted" and self.training.method.adapts


@dataclass(frozen=True)
class Client:
    number: int
    rows: Sequence[Row]
    held_out: HeldOut
    setup: ClientSetup
    private: Tensors = field(default_factory=dict)  # once it has trained
    personal: Tensors = field(default_factory=dict)  # scored, but never trained on

    def fit(self, broadcast: Tensors, context: RoundContext) -> Update:
        assignment = self.assignment(context)
        return self.finish(self.setup.training.run(broadcast, *assignment), broadcast, assignment.context)

    def evaluate(self, model: Tensors, context: RoundContext, request: Request) -> Statistics:
        setup = self.setup
        if setup.adapts and request.adapts and self.rows:
            own = replace(context, seed=derive_seed(context.seed, "adaptation", context.round, self.number))
            self.personal.update(setup.training.adapt(setup.untrained | model | self.private, self.rows, own))
        setup.evaluator.inference.load(self.version_of(model), context)
        return setup.evaluator.evaluate(self.held_out, self.number, request)

    def version_of(self, model: Tensors) -> Tensors:
        return self.setup.untrained | model | self.private | self.personal

    def assignment(self, context: RoundContext) -> Assignment:
        """With `finish`, the two ends of `fit`. A runtime may train several clients at once between them."""
        seed = derive_seed(context.seed, "client", context.round, self.number)
        own = replace(
            context,
            seed=seed,
            client=self.number,
            labels=sorted({label for row in self.rows for label in row.all_labels}),
        )
        return Assignment(self.setup.untrained | self.private, self.rows, own)

    def finish(self, result: LocalResult, broadcast: Tensors, context: RoundContext) -> Update:
        setup, method = self.setup, self.setup.training.method
        update = Update(
            self.number, len(self.rows), result.shared, sums={} if setup.is_alone else result.sums
        )
        if result.is_finite():
            self.private.update(result.private)
            if setup.is_alone:
                sums = {name: value.cpu().double() for name, value in result.sums.items()}
                self.private.update(methods_step(method, self.private, sums, context))
            if setup.personal_model == "local":
                self.personal.update({name: value.cpu() for name, value in result.shared.items()})
                if result.shared:  # what it trained but sent in another form is part of its model too
                    self.personal.update(read_from(method, broadcast.keys() - result.shared.keys()))
            update = replace(
                update, shares=setup.training.shares(self.rows, context.seed), losses=result.losses
            )
        else:
            update = replace(update, diverged=True)
        for stage in setup.stages:
            update = stage.on_client(update, broadcast, context)
        return update
