"""A client. It owns its rows, with their fills, and its private tensors. Only messages leave it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fedmm.data.rows import Row
from fedmm.evaluation.evaluator import Evaluator
from fedmm.evaluation.scenarios import HeldOut, PersonalModel
from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.aggregators.base import Aggregator, weighed
from fedmm.federation.messages import Update, with_zeros
from fedmm.federation.server import methods_step
from fedmm.federation.training import Assignment, LocalResult, LocalTraining
from fedmm.method import Method, RoundContext, Tensors
from fedmm.method.tensors import read_from
from fedmm.utils.hashing import derive_seed


@dataclass(frozen=True)
class ClientSetup:
    """What the clients of one process have in common."""

    training: LocalTraining
    evaluator: Evaluator
    aggregator: Aggregator
    untrained: Tensors  # the private tensors, as every client starts with them
    personal_model: PersonalModel | None

    @property
    def is_alone(self) -> bool:
        """Nothing is sent, so a client is its own server."""
        return self.aggregator.training_mode == "local"

    @property
    def adapts(self) -> bool:
        method = self.training.method
        return self.personal_model == "adapted" and isinstance(method, Method) and method.adapts


@dataclass(frozen=True)
class Client:
    number: int
    rows: Sequence[Row]
    held_out: HeldOut
    setup: ClientSetup
    private: Tensors = field(default_factory=dict)  # once it has trained
    personal: Tensors = field(default_factory=dict)  # scored, but never trained on

    def fit(self, broadcast: Tensors, context: RoundContext) -> Update:
        assignment, training = self.assignment(context), self.setup.training
        if self.personal and training.method.is_closing(context):  # its own model is finished likewise
            own = self.version_of(broadcast)
            sums = training.run(own, {}, self.rows, assignment.context).sums
            self.personal.update(methods_step(training.method, own, sums, context))
        return self.finish(training.run(broadcast, *assignment), broadcast, assignment.context)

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
        setup = self.setup
        if result.is_finite():
            update = self._keep_and_send(result, broadcast, context)
        else:
            sums = {} if setup.is_alone else result.sums
            update = Update(self.number, len(self.rows), result.shared, sums=sums, diverged=True)
        for stage in setup.training.stages:
            update = stage.on_client(update, broadcast, context)
        return weighed(update, setup.aggregator)

    def _keep_and_send(self, result: LocalResult, broadcast: Tensors, context: RoundContext) -> Update:
        setup, method = self.setup, self.setup.training.method
        self.private.update(result.private)
        sums = with_zeros(result.sums, method.sum_shapes(broadcast | self.private, context))
        if setup.is_alone:
            own = {name: value.cpu().double() for name, value in sums.items()}
            self.private.update(methods_step(method, self.private, own, context))
            sums = {}
        if setup.personal_model == "local":
            self.personal.update({name: value.cpu() for name, value in result.shared.items()})
            if result.shared:  # what it trained but sent in another form is part of its model too
                for name, value in read_from(method, broadcast.keys() - result.shared.keys()).items():
                    if value.equal(broadcast[name].cpu()):  # the server fits this one, perhaps only now
                        self.personal.pop(name, None)
                    else:
                        self.personal[name] = value
        shares = setup.training.shares(self.rows, context.seed)
        return Update(self.number, len(self.rows), result.shared, shares, sums, result.losses)
