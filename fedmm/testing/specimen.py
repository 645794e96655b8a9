"""A method under examination: its few tiny runs, each made once, and what passed inside them."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import pytest
import torch
from torch import Tensor

from fedmm import experiment
from fedmm.data.federated import FederatedData
from fedmm.data.rows import Row
from fedmm.encoders.pretrained import Pretrained
from fedmm.evaluation.inference import Inference
from fedmm.federation.aggregators.base import FedAvg, Server, Update
from fedmm.federation.examiner import Examiner
from fedmm.federation.state import State
from fedmm.method import Method, Tensors
from fedmm.runs.saved import SavedRun
from fedmm.testing.lab import Lab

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


class Watched:
    method: Method
    data: FederatedData
    before: Tensors

    def __init__(self, lab: Lab, words: Sequence[str], output: str) -> None:
        self.uploads: list[Update] = []
        self.logits: dict[int, Tensor] = {}
        self.loaded: list[torch.nn.Module] = []
        load = Pretrained.load_frozen
        assemble, aggregate, score = experiment.assemble, FedAvg.aggregate, Examiner.score

        def watch_assembly(config: Any, method: Method, loaded: Any, completed: Any, processes: Any) -> Any:
            self.method, self.data = method, completed.completion.after
            self.before = {name: value.clone() for name, value in self.tensors().items()}
            return assemble(config, method, loaded, completed, processes)

        def watch_loading(*arguments: Any, **keywords: Any) -> Any:
            found = load(*arguments, **keywords)
            self.loaded.append(found[0])
            return found

        def watch_uploads(rule: FedAvg, state: State, updates: Iterable[Update], server: Server) -> Tensors:
            self.uploads += (updates := list(updates))
            return aggregate(rule, state, updates, server)

        def watch_scoring(examiner: Examiner, state: State) -> dict[str, Any]:
            scores, inference = score(examiner, state), Inference(self.method, examiner.local.feed, "fp32")
            for client in range(len(self.data.clients)):
                inference.load(examiner.tensors_of(client, state))
                self.logits[client] = inference.logits(self.data.test).cpu()
            return scores

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(experiment, "assemble", watch_assembly)
            patch.setattr(Pretrained, "load_frozen", watch_loading)
            patch.setattr(FedAvg, "aggregate", watch_uploads)
            patch.setattr(Examiner, "score", watch_scoring)
            self.run = lab.train(*words, output=output)

    def tensors(self) -> Tensors:
        """The method's, and those of the pretrained models that it holds outside itself, as CLIP is."""
        inside = {id(module) for module in self.method.modules()}
        outside = torch.nn.ModuleList(model for model in self.loaded if id(model) not in inside)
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
        return SavedRun(self.long.run.folder)

    def logits(self, rows: Sequence[Row]) -> Tensor:
        return self.saved.logits(rows, client=0)

    def needs_training(self) -> None:
        if not self.short.method.trained():
            pytest.skip(f"{self.short.method.options.name} trains nothing")
