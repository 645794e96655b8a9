"""One round after another: sample, train, aggregate, score."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from fedmm.console import progress
from fedmm.data.rows import Row
from fedmm.encoders.inputs import chunks
from fedmm.errors import UserError
from fedmm.evaluation.scenarios import Scenario
from fedmm.federation.aggregator import Aggregator, Server, Update
from fedmm.federation.client import LocalTraining
from fedmm.federation.optim import autocast
from fedmm.federation.placement import place, sample_clients
from fedmm.federation.schedules import Schedule
from fedmm.federation.state import State, read_from, write_to
from fedmm.hashing import derive_seed, torch_seeded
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
        self.initial_shared, self.initial_private = read_from(self.local.method)

    def run(self, state: State) -> Iterator[dict[str, Any]]:
        """Advance `state` to the last round, and yield each round's record."""
        while state.round < self.settings.rounds:
            started = time.perf_counter()
            number = state.round + 1
            self.local.method.begin_round(number, self.settings.rounds)
            record = self._train(state, number)
            state.round = number
            due = number % self.settings.score_every == 0 or number == self.settings.rounds
            scores = self._score(state) if due else {"metrics": None, "validation": None}
            yield {"round": number, **record, "seconds": time.perf_counter() - started, **scores}

    def _train(self, state: State, number: int) -> dict[str, Any]:
        drawn = sample_clients(len(self.clients), self.settings.participation, self.seed, number)
        sizes = {client: len(self.clients[client]) for client in drawn if self.clients[client]}
        lr = self.local.optim.lr * self.schedule.factor(number, self.settings.rounds)
        mine: list[_Report] = []

        def updates() -> Iterator[Update]:
            placed = place(sizes, self.processes.count)[self.processes.rank]
            with progress(f"Round {number}", len(placed), "client", keep=False) as bar:
                for client in placed:
                    private = state.private.get(client, self.initial_private)
                    seed = derive_seed(self.seed, "client", number, client)
                    result = self.local.run(state.shared, private, self.clients[client], lr, seed)
                    bar.update()
                    if result.is_finite():
                        mine.append(_Report(client, result.private, result.losses))
                        yield Update(client, sizes[client], result.shared)

        state.shared = self.aggregator.aggregate(
            state, updates(), Server(self.processes, self._represent_probe)
        )
        reports = sorted(self.processes.gather(mine), key=lambda report: report.client)
        if sizes and not reports:
            raise UserError(f"Every client diverged in round {number}. Lower optim.lr, in a new output.")
        state.private.update({report.client: report.private for report in reports if report.private})
        losses = _mean_losses(reports, sizes)
        return {
            "clients": list(sizes),
            "diverged": sorted(sizes.keys() - {report.client for report in reports}),
            "lr": lr,
            "loss": sum(losses.values()) if losses else None,
            "losses": losses,
            "communicated_values": 2 * len(sizes) * sum(value.numel() for value in state.shared.values()),
        }

    def _score(self, state: State) -> dict[str, Any]:
        self._load_for_inference(state.shared)
        return self.scenario.score(self._predict, self.processes)

    def _load_for_inference(self, shared: Tensors) -> None:
        write_to(self.local.method, shared | self.initial_private)
        self.local.method.eval()

    def _predict(self, rows: Sequence[Row]) -> list[int]:
        return self._infer(self.local.method, rows).argmax(-1).tolist()

    def _represent_probe(self, shared: Tensors) -> Tensor:
        self._load_for_inference(shared)
        batches = chunks(self.probe, self.local.optim.batch_size)
        return torch.cat([self._infer(self.local.method.representation, rows) for rows in batches])

    def _infer(self, function: Any, rows: Sequence[Row]) -> Tensor:
        batch = self.local.feed.fixed_batch(rows)
        with (
            torch.no_grad(),
            torch_seeded(self.seed, "inference"),
            autocast(self.local.precision, batch.labels.device),
        ):
            output = function(batch).float()
        if not output.isfinite().all():
            raise UserError(
                "The model has diverged: its output is not finite. Lower optim.lr, in a new output."
            )
        return output


def _mean_losses(reports: Sequence[_Report], sizes: dict[int, int]) -> dict[str, float]:
    rows = sum(sizes[report.client] for report in reports)
    means: dict[str, float] = {}
    for report in reports:
        for name, loss in report.losses.items():
            means[name] = means.get(name, 0.0) + loss * sizes[report.client] / rows
    return means
