"""Scoring a federation's state: each model that the scenario asks for, in turn, in the resident method."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from torch import Tensor

from fedmm.data.rows import Row
from fedmm.evaluation.inference import Inference
from fedmm.evaluation.scenarios import PersonalModel, Scenario, Stage
from fedmm.evaluation.scoring import Models
from fedmm.federation.client import LocalTraining
from fedmm.federation.state import State
from fedmm.method import Tensors
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import derive_seed
from fedmm.utils.processes import Processes


@dataclass(frozen=True)
class Examiner:
    scenario: Scenario
    stage: Stage
    local: LocalTraining
    initial_private: Tensors
    personal_model: PersonalModel | None
    processes: Processes

    def tensors_of(self, client: int | None, state: State) -> Tensors:
        return self.initial_private | state.model_of(client)

    def score(self, state: State) -> dict[str, Any]:
        method, names = self.local.method, self.stage.data.class_names
        inference = Inference(method, self.local.feed, self.local.precision)
        if self.personal_model == "adapted" and method.adapts:
            self._adapt(state)

        @lru_cache(maxsize=1)  # the resident model is overwritten only when another's turn comes
        def load(client: int | None) -> None:
            inference.load(self.tensors_of(client, state))

        def predict(client: int | None, among: range | None, rows: Sequence[Row]) -> list[int]:
            load(client)
            if among is None:
                return _choices(inference.logits(rows), len(names))
            method.use_classes([names[label] for label in among])
            choices = _choices(inference.logits(rows), len(among))
            method.use_classes([names[label] for label in self.scenario.taught(len(names))])
            return [among[choice] for choice in choices]

        return self.scenario.score(self.stage, Models(predict, state.owners), self.processes)

    def _adapt(self, state: State) -> None:
        state.personal, mine, clients = {}, [], self.stage.data.clients
        share = self.processes.share_of([client for client, rows in enumerate(clients) if rows])
        with progress("Adapting", len(share), "client", keep=False) as bar:
            for client in share:
                seed = derive_seed(self.stage.seed, "adaptation", state.round, client)
                mine.append((client, self.local.adapt(self.tensors_of(client, state), clients[client], seed)))
                bar.update()
        state.personal = dict(self.processes.gather_singly(mine))


def _choices(logits: Tensor, classes: int) -> list[int]:
    if logits.shape[1:] != (classes,):
        raise UserError(
            f"The method gives logits of shape {list(logits.shape)}. Give one for each of {classes} classes."
        )
    return logits.argmax(-1).tolist()
