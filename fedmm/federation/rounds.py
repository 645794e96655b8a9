"""One round after another: sample, train, aggregate, score."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from fedmm.console import progress
from fedmm.data.rows import Row
from fedmm.encoders.inputs import chunks
from fedmm.errors import UserError
from fedmm.evaluation.scenarios import Scenario
from fedmm.evaluation.scoring import Models
from fedmm.federation.aggregator import Aggregator, Server, Update
from fedmm.federation.client import LocalTraining
from fedmm.federation.inference import Inference
from fedmm.federation.placement import place, sample_clients
from fedmm.federation.schedules import Schedule
from fedmm.federation.state import State, read_from
from fedmm.hashing import derive_seed
from fedmm.method import Tensors
from fedmm.options import Section, build
from fedmm.processes import Processes


class FederationSettings(Section):
    clients: PositiveInt = 10
    participation: float = Field(1.0, gt=0, le=1, description="Share of the clients drawn for each round.")
    rounds: PositiveInt = 50
    local_epochs: PositiveInt = 1
    score_every: PositiveInt = Field(1, description="The last round is always scored.")


@dataclass(frozen=True)
class _Report:
    """What the simulation keeps of a client's round besides its update."""

    client: int
    private: Tensors
    personal: Tensors
    losses: dict[str, float]


@dataclass
class Federation:
    settings: FederationSettings
    seed: int
    clients: Sequence[Sequence[Row]]
    local: LocalTraining
    aggregator: Aggregator
    probe: Sequence[Row]
    scenario: Scenario
    processes: Processes

    def __post_init__(self) -> None:
        self.schedule: Schedule = build("schedule", self.local.optim.schedule)
        method = self.local.method
        self.inference = Inference(method, self.local.feed, self.local.precision)
        kept = [name for name in method.trained() if self.aggregator.stays_on_client(method, name)]
        self.initial_private = read_from(method, kept)
        self.shared_names = [name for name in method.trained() if name not in self.initial_private]
        self.personal_model = self.scenario.personal_model(bool(kept) or method.adapts)
        self.trainers = self.clients
        if self.aggregator.pools_rows:
            self.trainers = [[row for rows in self.clients for row in rows]]
            self.personal_model = self.personal_model and "adapted"  # no client has a local model

    def initial_state(self) -> State:
        """Taken from the method, so only before any round has run."""
        return State(read_from(self.local.method, self.shared_names, self.processes.device))

    def run(self, state: State) -> Iterator[dict[str, Any]]:
        """Advance `state` to the last round, and yield each round's record."""
        while state.round < self.settings.rounds:
            started = time.perf_counter()
            number = state.round + 1
            self.local.method.begin_round(number, self.settings.rounds)
            record = self._train(state, number)
            state.round = number
            due = number % self.settings.score_every == 0 or number == self.settings.rounds
            scores = self._score(state) if due else dict.fromkeys(("metrics", "validation", "by_client"))
            yield {"round": number, **record, "seconds": time.perf_counter() - started, **scores}

    def _train(self, state: State, number: int) -> dict[str, Any]:
        drawn = sample_clients(len(self.trainers), self.settings.participation, self.seed, number)
        sizes = {client: len(self.trainers[client]) for client in drawn if self.trainers[client]}
        lr = self.local.optim.lr * self.schedule.factor(number, self.settings.rounds)
        mine: list[_Report] = []

        def updates() -> Iterator[Update]:
            placed = place(sizes, self.processes.count)[self.processes.rank]
            with progress(f"Round {number}", len(placed), "client", keep=False) as bar:
                for client in placed:
                    private = state.private.get(client, self.initial_private)
                    seed = derive_seed(self.seed, "client", number, client)
                    rows = self.trainers[client]
                    result = self.local.run(state.shared, private, rows, lr, seed)
                    bar.update()
                    if result.is_finite():
                        kept = result.shared if self.personal_model == "local" else {}
                        personal = {name: value.cpu() for name, value in kept.items()}
                        mine.append(_Report(client, result.private, personal, result.losses))
                        yield Update(client, len(rows), result.shared, self.local.method.shares(rows))

        state.shared = self.aggregator.aggregate(
            state, updates(), Server(self.processes, self._represent_probe)
        )
        reports = sorted(self.processes.gather(mine), key=lambda report: report.client)
        if sizes and not reports:
            raise UserError(f"Every client diverged in round {number}. Lower optim.lr, in a new output.")
        state.private.update({report.client: report.private for report in reports if report.private})
        state.personal.update({report.client: report.personal for report in reports if report.personal})
        sent = 0 if self.aggregator.pools_rows else sum(value.numel() for value in state.shared.values())
        losses = _mean_losses(reports, sizes)
        return {
            "clients": list(sizes),
            "diverged": sorted(sizes.keys() - {report.client for report in reports}),
            "lr": lr,
            "loss": sum(losses.values()) if losses else None,
            "losses": losses,
            "communicated_values": 2 * len(sizes) * sent,
        }

    def _score(self, state: State) -> dict[str, Any]:
        if self.personal_model == "adapted" and self.local.method.adapts:
            self._adapt(state)

        @lru_cache(maxsize=1)  # the resident model is overwritten only when another's turn comes
        def load(client: int | None) -> None:
            self.inference.load(self.initial_private | state.model_of(client))

        def predict(client: int | None, rows: Sequence[Row]) -> list[int]:
            load(client)
            return self.inference.logits(rows).argmax(-1).tolist()

        return self.scenario.score(Models(predict, state.owners), self.processes)

    def _adapt(self, state: State) -> None:
        state.personal, mine = {}, []
        clients = self.processes.share_of([client for client, rows in enumerate(self.clients) if rows])
        with progress("Adapting", len(clients), "client", keep=False) as bar:
            for client in clients:
                seed = derive_seed(self.seed, "adaptation", state.round, client)
                start = self.initial_private | state.model_of(client)
                mine.append((client, self.local.adapt(start, self.clients[client], seed)))
                bar.update()
        state.personal = dict(self.processes.gather(mine))

    def _represent_probe(self, shared: Tensors) -> Tensor:
        self.inference.load(shared | self.initial_private)
        batches = chunks(self.probe, self.local.optim.batch_size)
        return torch.cat([self.inference.representation(rows) for rows in batches])


def _mean_losses(reports: Sequence[_Report], sizes: dict[int, int]) -> dict[str, float]:
    rows = sum(sizes[report.client] for report in reports)
    means: dict[str, float] = {}
    for report in reports:
        for name, loss in report.losses.items():
            means[name] = means.get(name, 0.0) + loss * sizes[report.client] / rows
    return means
