"""A method under examination: its few tiny runs, each made once, and what passed inside them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import pytest
import torch
from torch import Tensor

from fedmm import experiment
from fedmm.assembly.saved_run import SavedRun
from fedmm.config.trust import any_code
from fedmm.data.rows import Row
from fedmm.encoders.catalog import BackboneCache
from fedmm.encoders.inputs import Batch
from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.messages import Update
from fedmm.method import RoundContext, Tensors
from fedmm.runtimes.simulation.runtime import Simulation
from fedmm.testing.lab import Killed, Lab, StoredRun
from fedmm.testing.relay import Relay

TASK = [
    "data={name: 'fedmm.testing.colours:Colours', test_fraction: 0.25}",
    "federation.clients=2",
    "optim={optimizer: adamw, momentum: 0, lr: 0.004, batch_size: 5}",
    "speed.together=1",
]
LONG = [
    "data.shots_per_client=3",  # a client with a model of its own must see every class
    "missing.ratio=0.3",
    "federation={rounds: 6, local_epochs: 3, score_every: 6}",
    "optim={lr: 0.006, weight_decay: 0}",
]
SEVERAL_LABELS = [*LONG[2:], "data.multi_label=true", "missing.ratio=0.2"]
SHORT = [
    "federation={clients: 3, rounds: 2, participation: 0.67}",
    "missing={ratio: 0.4, test_ratio: 0.4}",
    "scenario=personalised",
]
# Clients that differ in their number of steps, and in the size of their last batch.
UNEVEN = [
    "partition={name: dirichlet, alpha: 0.5, min_rows: 2}",
    "federation={clients: 3, rounds: 1, local_epochs: 2}",
    "optim={optimizer: sgd, momentum: 0.9, batch_size: 4}",
]


class Watched(Relay):
    """A run, and the runtime around its simulation that keeps what passes. It may kill the run in a round."""

    def __init__(self, lab: Lab, words: Sequence[str], output: str, fatal_round: int | None = None) -> None:
        self.uploads: list[Update] = []
        self.logits: dict[int, Tensor] = {}
        self.broadcast: Tensors = {}  # the last one
        self.backbones, self.fatal_round = BackboneCache(), fatal_round
        with suppress(Killed):
            experiment.train(lab.config(*words, output=output), self.backbones, self._around)
            self.run = StoredRun(lab.folder / output)

    def _around(self, simulation: Simulation) -> "Watched":
        self.simulation = simulation
        self.method, self.test = simulation.setup.training.method, [row for row, _ in simulation.common.test]
        self.before = {name: value.clone() for name, value in self.tensors().items()}
        return self

    def fit(self, clients: Sequence[int], broadcast: Tensors, context: RoundContext) -> Iterator[Update]:
        self.broadcast = broadcast
        for update in self.simulation.fit(clients, broadcast, context):
            self.uploads.append(update)
            yield update
        if context.round == self.fatal_round:
            raise Killed

    def evaluate(self, model: Tensors, context: RoundContext, request: Request) -> Statistics:
        statistics = self.simulation.evaluate(model, context, request)
        inference = self.simulation.setup.evaluator.inference
        for client in self.simulation.clients:
            inference.load(client.version_of(model), context)
            self.logits[client.number] = inference.logits(self.test).cpu()
        return statistics

    def tensors(self) -> Tensors:
        """The method's, and those of a CLIP, which it holds outside itself."""
        outside = torch.nn.ModuleList(backbone.model for backbone in self.backbones.held.values())
        return self.method.state_dict() | outside.state_dict(prefix="outside.")


class Specimen:
    def __init__(self, lab: Lab, name: str, settings: Sequence[str]) -> None:
        """`name` is for its folders, and `settings` are the user's, which have the last word."""
        self.lab, self.name, self.settings = lab, name, settings

    def words(self, *protocol: str) -> list[str]:
        return [*TASK, *protocol, *self.settings]

    @cached_property
    def long(self) -> Watched:
        return Watched(self.lab, self.words(*LONG), f"{self.name}-long")

    @cached_property
    def short(self) -> Watched:
        return Watched(self.lab, self.words(*SHORT), f"{self.name}-short")

    @cached_property
    def saved(self) -> SavedRun:
        return SavedRun(self.long.run.folder, trust=any_code)

    def logits(self, rows: Sequence[Row]) -> Tensor:
        return self.saved.logits(rows, client=0)

    def logits_masking(self, name: str, masked: Sequence[Row], others: Sequence[Row]) -> Tensor:
        """Of one batch, in which the `masked` rows' own values stand where a stand-in would."""
        self.logits(others)  # which puts the model in place
        inference, rows = self.saved.inference, [*masked, *others]
        inference.feed.prepare(fixed=rows)
        batch = inference.feed.fixed_batch(rows)
        is_kept = torch.arange(len(rows)) >= len(masked)
        present = {**batch.present_on_host, name: batch.present_on_host[name] & is_kept}
        changed = Batch.from_host(batch.inputs, batch.labels, present, batch.objective)
        return inference.run(inference.method, changed).cpu()

    def needs_training(self) -> None:
        if not self.short.method.trained():
            pytest.skip(f"{self.short.method.options.name} trains nothing")
