"""The server. It never sees a client's rows, labels or private tensors."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import Field, PositiveInt, field_validator
from torch import Tensor

from fedmm.evaluation.scoring import Scoring
from fedmm.federation.aggregators.base import Aggregator
from fedmm.federation.messages import Update
from fedmm.federation.optim import Optim
from fedmm.federation.probe import Probe
from fedmm.federation.round_sum import RoundSum, add_up, weighted_mean
from fedmm.federation.sampling import sample_clients
from fedmm.federation.stages import UpdateStage
from fedmm.federation.state import State
from fedmm.method import BaseMethod, Method, RoundContext, Tensors
from fedmm.options import Repeats, Section, build
from fedmm.utils import limits
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes


class FederationSettings(Section):
    clients: int = Field(10, gt=0, le=limits.CLIENTS, description="In all, across domains too.")
    participation: float = Field(1.0, gt=0, le=1, description="Share of the clients drawn for each round.")
    rounds: int = Field(50, gt=0, le=limits.ROUNDS, description="Of training.")
    local_epochs: Repeats = Field(1, description="A client's passes in a round.")
    score_every: PositiveInt = Field(1, description="The last round is always scored.")
    by_modality: bool = Field(True, description="Weigh one modality's tensors by the rows that have it.")
    directions: bool = Field(False, description="Log the cosines between updates of a prompt.")

    @field_validator("by_modality", mode="before")
    @classmethod
    def _is_yes_or_no(cls, value: Any) -> Any:
        if value is None:
            raise ValueError("it no longer depends on missing.dropout. Leave it out for true, or set false")
        return value

    def share_for(self, method: BaseMethod) -> float:
        """A fit in closed form has no later round in which to hear from the rest."""
        return self.participation if method.takes_steps else 1.0


@dataclass
class Server:
    """An aggregator's `aggregate` is given this. Only `processes` is public.

    Attributes:
        processes: Those of the launch, each of which has a copy of the server. `gather(items)` joins their
            lists, and `sum(tensor)` adds their tensors up.
    """

    state: State
    method: BaseMethod
    aggregator: Aggregator
    stages: Sequence[UpdateStage]
    scoring: Scoring
    probe: Probe
    settings: FederationSettings
    optim: Optim
    clients: int
    seed: int
    processes: Processes
    _context: RoundContext = field(init=False)  # of the exchange that is being received

    @property
    def broadcast(self) -> Tensors:
        return self.state.shared

    @property
    def model(self) -> Tensors:
        """The one to score."""
        return self.state.model_of(None)

    @property
    def rounds(self) -> int:
        return self.method.plan_rounds(self.settings.rounds)

    @property
    def last_context(self) -> RoundContext:
        """Of the round that was trained last."""
        return round_context(self.state.round, self.rounds, self.optim, self.seed)

    def rounds_left(self) -> Iterator[RoundContext]:
        for number in range(self.state.round + 1, self.rounds + 1):
            yield round_context(number, self.rounds, self.optim, self.seed)

    def exchanges(self, context: RoundContext) -> list[RoundContext]:
        return [replace(context, exchange=number) for number in range(self.method.exchanges_in(context))]

    def sample(self, context: RoundContext) -> list[int]:
        return drawn_for(context.round, self.method, self.settings, self.clients, self.seed)

    def receive(self, updates: Iterable[Update], context: RoundContext) -> RoundSum:
        """The sum of an exchange's updates, once the stages have opened it and added any noise."""
        self._context = context
        total = add_up(updates, self._average, self.prompt_tokens, self.processes)
        for stage in reversed(self.stages):
            total = stage.on_server(total, self.broadcast, context)
        return total

    def _average(self, updates: Iterable[Update]) -> Tensors:
        if not self.aggregator.needs_single_updates:
            return weighted_mean(updates, self.broadcast, self.processes)
        whole = _OnePass(replace(update, tensors=self.broadcast | update.tensors) for update in updates)
        shared = self.aggregator.aggregate(self.state, whole, self)
        whole.finish()
        return shared

    def represent_probe(self, shared: Tensors) -> Tensor:
        """The features that a model with these parameters gives the aggregator's probe rows."""
        return self.probe.represent(shared, self._context)

    def step(self, total: RoundSum, context: RoundContext) -> Tensors:
        """From the sum of a round's updates to the next broadcast."""
        state, method = self.state, self.method
        if total.logs and total.diverged == len(total.logs):
            raise UserError(
                f"Every client diverged in round {context.round}. Lower optim.lr, in a new output."
            )
        if method.is_closing(context):  # an aggregator's momentum must not move the finished model
            if total.sums:
                state.shared = state.shared | methods_step(method, state.shared, total.sums, context)
            return state.shared
        shared = total.mean
        if not self.aggregator.needs_single_updates:
            shared = self.aggregator.server_update(shared, state)
        if not isinstance(shared, dict) or shared.keys() != state.shared.keys():
            raise UserError("The aggregator must return a tensor for each in state.shared.")
        if not all(isinstance(value, Tensor) for value in state.server.values()):
            raise UserError("state.server is checkpointed, so it holds only tensors. Use torch.tensor.")
        if shared and total.logs:
            shared = shared | methods_step(method, shared, total.sums, context)
        state.shared, state.round = shared, context.round
        share = method.share_in_average(context.round, context.rounds) if isinstance(method, Method) else None
        if share is not None:
            state.average = {
                name: state.average.get(name, new).lerp(new, share) for name, new in shared.items()
            }
        return shared

    def is_scored(self, context: RoundContext) -> bool:
        return context.round % self.settings.score_every == 0

    def prompt_tokens(self, shared: Tensors) -> Tensors:
        if not self.settings.directions or not isinstance(self.method, Method):
            return {}
        tokens = self.method.prompt_tokens(shared)
        return {name: value.to("cpu", copy=True) for name, value in tokens.items()}


class _OnePass:
    """Clients train as their updates are read, so a second pass would find none, and none may be left."""

    def __init__(self, updates: Iterator[Update]) -> None:
        self.updates, self.is_begun = updates, False

    def __iter__(self) -> Iterator[Update]:
        if self.is_begun:
            raise UserError("The aggregator goes through `updates` twice. Keep them with list(updates).")
        self.is_begun = True
        return self.updates

    def finish(self) -> None:
        if not self.is_begun:
            raise UserError("`aggregate` must go through `updates`.")
        deque(self.updates, maxlen=0)


def drawn_for(
    number: int, method: BaseMethod, settings: FederationSettings, clients: int, seed: int
) -> list[int]:
    """The clients that train in that round."""
    if not method.trained():
        return []
    if method.surveys_first and number == 1:
        return list(range(clients))
    return sample_clients(clients, settings.share_for(method), seed, number)


def round_context(number: int, rounds: int, optim: Optim, seed: int) -> RoundContext:
    return RoundContext(
        number, rounds, optim.lr * build("schedule", optim.schedule).factor(number, rounds), seed
    )


def methods_step(method: BaseMethod, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
    """The tensors that the method's `server_update` changes."""
    changed = method.server_update(model, sums, context)
    if not isinstance(changed, dict) or any(
        name not in model or value.shape != model[name].shape for name, value in changed.items()
    ):
        raise UserError("`server_update` must return a dict of tensors with names and shapes from `model`.")
    return {name: value.detach().to(model[name]) for name, value in changed.items()}
