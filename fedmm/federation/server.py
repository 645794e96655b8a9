"""The server. It never sees a client's rows, labels or private tensors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from pydantic import Field, PositiveInt
from torch import Tensor

from fedmm.config.options import Repeats, Section, build
from fedmm.evaluation.scoring import Scoring
from fedmm.federation.inbox import Inbox, Total
from fedmm.federation.optim import Optim
from fedmm.federation.probe import Probe
from fedmm.federation.sampling import sample_clients
from fedmm.federation.state import State
from fedmm.federation.strategies import Strategy
from fedmm.method import Method, RoundContext, Tensors
from fedmm.utils import limits
from fedmm.utils.errors import UserError


class FederationSettings(Section):
    clients: int = Field(10, gt=0, le=limits.CLIENTS, description="In all, across domains too.")
    participation: float = Field(1.0, gt=0, le=1, description="Share of the clients drawn for each round.")
    rounds: int = Field(50, gt=0, le=limits.ROUNDS, description="Of training.")
    local_epochs: Repeats = Field(1, description="A client's passes in a round.")
    score_every: PositiveInt = Field(1, description="The last round is always scored.")
    by_modality: bool | None = Field(
        None, description="Weigh one modality's tensors by the rows that have it. If unset: under dropout."
    )
    directions: bool = Field(False, description="Log the cosines between updates of a prompt.")

    def share_for(self, method: Method) -> float:
        """A fit in closed form has no later round in which to hear from the rest."""
        return self.participation if method.takes_steps else 1.0


@dataclass
class Server:
    state: State
    method: Method
    strategy: Strategy
    scoring: Scoring
    probe: Probe
    settings: FederationSettings
    optim: Optim
    clients: int
    seed: int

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

    def rounds_left(self) -> Iterator[RoundContext]:
        for number in range(self.state.round + 1, self.rounds + 1):
            yield round_context(number, self.rounds, self.optim, self.seed)

    def exchanges(self, context: RoundContext) -> list[RoundContext]:
        return [replace(context, exchange=number) for number in range(self.method.exchanges)]

    def sample(self, context: RoundContext) -> list[int]:
        if not self.method.trained():
            return []
        return sample_clients(self.clients, self.settings.share_for(self.method), self.seed, context.round)

    def inbox(self, context: RoundContext) -> Inbox:
        represent = partial(self.probe.represent, context=context)
        return Inbox(self.strategy.averager(self.state, represent), self.prompt_tokens)

    def step(self, total: Total, context: RoundContext) -> Tensors:
        """From the sum of a round's updates to the next broadcast."""
        state = self.state
        if total.receipts and all(receipt.diverged for receipt in total.receipts):
            raise UserError(
                f"Every client diverged in round {context.round}. Lower optim.lr, in a new output."
            )
        for stage in reversed(self.strategy.stages):
            total = stage.on_server(total, state.shared, context)
        shared = self.strategy.aggregator.server_update(total.mean, state)
        if not isinstance(shared, dict) or shared.keys() != state.shared.keys():
            raise UserError("The aggregator must return a tensor for each in state.shared.")
        if not all(isinstance(value, Tensor) for value in state.server.values()):
            raise UserError("state.server is checkpointed, so it holds only tensors. Use torch.tensor.")
        if shared and total.receipts:
            shared = shared | methods_step(self.method, shared, total.sums, context)
        state.shared, state.round = shared, context.round
        if (share := self.method.share_in_average(context.round, context.rounds)) is not None:
            state.average = {
                name: state.average.get(name, new).lerp(new, share) for name, new in shared.items()
            }
        return shared

    def is_scored(self, context: RoundContext) -> bool:
        return context.round % self.settings.score_every == 0

    def prompt_tokens(self, shared: Tensors) -> Tensors:
        tokens = self.method.prompt_tokens(shared) if self.settings.directions else {}
        return {name: value.to("cpu", copy=True) for name, value in tokens.items()}


def round_context(number: int, rounds: int, optim: Optim, seed: int) -> RoundContext:
    return RoundContext(
        number, rounds, optim.lr * build("schedule", optim.schedule).factor(number, rounds), seed
    )


def methods_step(method: Method, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
    """The tensors that the method's `server_update` changes."""
    changed = method.server_update(model, sums, context)
    if not isinstance(changed, dict) or any(
        name not in model or value.shape != model[name].shape for name, value in changed.items()
    ):
        raise UserError("`server_update` must return a dict of tensors with names and shapes from `model`.")
    return {name: value.detach().to(model[name]) for name, value in changed.items()}
