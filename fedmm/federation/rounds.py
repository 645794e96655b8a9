"""One round after another: sample, train, aggregate, score."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from fedmm.config.options import Section, build
from fedmm.data.rows import Row
from fedmm.evaluation.inference import Inference
from fedmm.evaluation.scenarios import SCORES, Scenario, Stage
from fedmm.federation.aggregators.base import Aggregator, Server, Update, Updates
from fedmm.federation.client import Assignment, LocalResult, LocalTraining
from fedmm.federation.directions import compare_directions
from fedmm.federation.examiner import Examiner
from fedmm.federation.placement import place, sample_clients
from fedmm.federation.schedules import Schedule
from fedmm.federation.state import State, read_from
from fedmm.method import Tensors
from fedmm.runtimes.simulation.trainer import Cohort
from fedmm.utils import limits
from fedmm.utils.batching import chunks
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import derive_seed
from fedmm.utils.processes import Processes


class FederationSettings(Section):
    clients: int = Field(10, gt=0, le=limits.CLIENTS, description="In all, across domains too.")
    participation: float = Field(1.0, gt=0, le=1, description="Share of the clients drawn for each round.")
    rounds: PositiveInt = Field(50, description="Of training.")
    local_epochs: PositiveInt = Field(1, description="A client's passes in a round.")
    score_every: PositiveInt = Field(1, description="The last round is always scored.")
    directions: bool = Field(False, description="Log the cosines between updates of a prompt.")


@dataclass(frozen=True)
class _Report:
    """What the simulation keeps of a client's round besides its update."""

    client: int
    private: Tensors
    personal: Tensors
    prompt_tokens: Tensors
    losses: dict[str, float]


@dataclass
class Federation:
    settings: FederationSettings
    stage: Stage
    local: LocalTraining
    aggregator: Aggregator
    probe: Sequence[Row]
    scenario: Scenario
    processes: Processes
    together: int | None = None  # `speed.together`

    def __post_init__(self) -> None:
        self.cohort = Cohort(self.local, self.together)
        self.schedule: Schedule = build("schedule", self.local.optim.schedule)
        self.method = method = self.local.method
        kept = [name for name in method.trained() if self.aggregator.stays_on_client(method, name)]
        self.initial_private = read_from(method, kept)
        personal_model = self.scenario.personal_model(bool(kept) or method.adapts)
        self.trainers, self.rounds = self.stage.data.clients, self.settings.rounds
        if self.aggregator.pools_rows:
            self.trainers = [self.stage.data.train]
            personal_model = personal_model and "adapted"  # no client has a local model
        if not method.trained():
            self.trainers, self.rounds = [[]], 1  # it is scored once
        self.examiner = Examiner(
            self.scenario, self.stage, self.local, self.initial_private, personal_model, self.processes
        )

    def initial_state(self) -> State:
        """Taken from the method, so only before any round has run."""
        shared = [name for name in self.method.trained() if name not in self.initial_private]
        return State(read_from(self.method, shared, self.processes.device))

    def run(self, state: State) -> Iterator[dict[str, Any]]:
        """Advance `state` to the last round, and yield each round's record."""
        while state.round < self.rounds:
            started = time.perf_counter()
            number = state.round + 1
            self.method.begin_round(number, self.rounds)
            record = self._train(state, number)
            state.round = number
            if (share := self.method.share_in_average(number, self.rounds)) is not None:
                state.average = {
                    name: state.average.get(name, value).lerp(value, share)
                    for name, value in state.shared.items()
                }
            due = number % self.settings.score_every == 0 or number == self.rounds
            scores = self.examiner.score(state) if due else dict.fromkeys(SCORES)
            yield {"round": number, **record, "seconds": time.perf_counter() - started, **scores}

    def _train(self, state: State, number: int) -> dict[str, Any]:
        drawn = sample_clients(len(self.trainers), self.settings.participation, self.stage.seed, number)
        sizes = {client: len(self.trainers[client]) for client in drawn if self.trainers[client]}
        lr = self.local.optim.lr * self.schedule.factor(number, self.rounds)
        before = self._prompt_tokens(state.shared)
        mine: list[_Report] = []

        def updates() -> Iterator[Update]:
            placed = place(sizes, self.processes.count)[self.processes.rank]
            assignments = [
                Assignment(
                    state.private.get(client, self.initial_private),
                    self.trainers[client],
                    derive_seed(self.stage.seed, "client", number, client),
                )
                for client in placed
            ]
            with progress(f"Round {number}", len(placed), "client", keep=False) as bar:
                for client, result in zip(
                    placed, self.cohort.train(state.shared, assignments, lr), strict=True
                ):
                    bar.update()
                    if result.is_finite():
                        mine.append(self._report(client, result))
                        shares = self.method.shares(self.trainers[client])
                        yield Update(client, sizes[client], result.shared, shares)

        state.shared = self._aggregate(state, Updates(updates()))
        hold_tensors = self.initial_private or self.examiner.personal_model == "local"
        gather = self.processes.gather_singly if hold_tensors else self.processes.gather
        reports = sorted(gather(mine), key=lambda report: report.client)
        if sizes and not reports:
            raise UserError(f"Every client diverged in round {number}. Lower optim.lr, in a new output.")
        state.private.update({report.client: report.private for report in reports if report.private})
        state.personal.update({report.client: report.personal for report in reports if report.personal})
        shared_values = sum(value.numel() for value in state.shared.values())
        losses, moved = (
            _mean_losses(reports, sizes),
            {report.client: report.prompt_tokens for report in reports},
        )
        return {
            "clients": list(sizes),
            "diverged": sorted(sizes.keys() - moved.keys()),
            "lr": lr,
            "loss": sum(losses.values()) if losses else None,
            "losses": losses,
            "communicated_values": self.aggregator.values_sent(len(sizes), shared_values),
            "directions": compare_directions(before, moved, self._prompt_tokens(state.shared))
            if before
            else None,
        }

    def _aggregate(self, state: State, updates: Updates) -> Tensors:
        shared = self.aggregator.aggregate(state, updates, Server(self.processes, self._represent_probe))
        if not updates.is_spent or not isinstance(shared, dict) or shared.keys() != state.shared.keys():
            raise UserError(
                "`aggregate` must go through `updates`, and return a tensor for each in state.shared."
            )
        if not all(isinstance(value, Tensor) for value in state.server.values()):
            raise UserError("state.server is checkpointed, so it holds only tensors. Use torch.tensor.")
        return shared

    def _report(self, client: int, result: LocalResult) -> _Report:
        kept = result.shared if self.examiner.personal_model == "local" else {}
        personal = {name: value.cpu() for name, value in kept.items()}
        return _Report(client, result.private, personal, self._prompt_tokens(result.shared), result.losses)

    def _prompt_tokens(self, shared: Tensors) -> Tensors:
        tokens = self.method.prompt_tokens(shared) if self.settings.directions else {}
        return {name: value.cpu() for name, value in tokens.items()}

    def _represent_probe(self, shared: Tensors) -> Tensor:
        inference = Inference(self.method, self.local.feed, self.local.precision)
        inference.load(shared | self.initial_private)
        batches = chunks(self.probe, self.local.optim.batch_size)
        return torch.cat([inference.representation(rows) for rows in batches])


def _mean_losses(reports: Sequence[_Report], sizes: dict[int, int]) -> dict[str, float]:
    """Each term's mean over the clients that had it."""
    terms = defaultdict(list)
    for report in reports:
        for name, loss in report.losses.items():
            terms[name].append((loss, sizes[report.client]))
    return {name: fmean(*zip(*weighted, strict=True)) for name, weighted in terms.items()}
