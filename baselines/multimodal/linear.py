"""A linear probe: a head for each modality on its frozen, unit-length features. Their logits are added."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedmm.data.rows import Row
from fedmm.encoders.inputs import Batch
from fedmm.method import Method, TrainedBy, modality_shares
from fedmm.task import Task

SCALE = 4  # of the features, or the bias would learn far faster than the weights


class Linear(Method):
    needs_all_modalities = False
    vectorises = True
    trained_by: ClassVar[TrainedBy] = {"image": ["heads.image."], "text": ["heads.text."]}
    optim_defaults: ClassVar[dict[str, Any]] = {
        "optimizer": "sgd",
        "lr": 0.3,
        "momentum": 0.9,
        "weight_decay": 0.003,
        "batch_size": 16,
    }

    def __init__(self, options: Method.Options, task: Task) -> None:
        super().__init__(options, task)
        self.inputs = encoders = [task.encoders.summaries(modality) for modality in task.modalities]
        self.heads = nn.ModuleDict(
            {each.modality: nn.Linear(each.width, len(task.class_names)) for each in encoders}
        )
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: Batch) -> Tensor:
        logits = [
            self.heads[each.modality](SCALE * normalize(batch[each].summary, dim=-1))
            * batch.present[each.modality][:, None]
            for each in self.inputs
        ]
        return torch.stack(logits).sum(0)

    def shares(self, rows: Sequence[Row]) -> dict[str, float]:
        """A site without pictures must not dilute the others' picture head."""
        return modality_shares(self, rows)
