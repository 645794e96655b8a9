"""FedViLT (FedMVP's supplement, 0.C.3.4): ViLT with the multi-task loss of Ma et al. (CVPR 2022).

A complete row has three cross-entropies: with the text masked (but its class token), the image, and neither.
An incomplete row has one. Images are resized to a square, as in FedMVP, and texts cut at 40 tokens.
"""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from fedmm.baselines.multimodal.towers import FineTuned
from fedmm.baselines.multimodal.vilt import Vilt
from fedmm.encoders.inputs import Batch
from fedmm.method import Losses, TrainedBy
from fedmm.task import Task
from fedmm.utils.devices import send


class FedViLT(FineTuned):
    class Options(FineTuned.Options):
        single_weight: float = Field(1.0, gt=0, description="Of each one-modality task, against 1 for both.")

    options: Options
    follows_objective = True
    trained_by: ClassVar[TrainedBy] = {"image": ["vilt.model.embeddings.patch_embeddings."]}

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.vilt = Vilt(task.encoders, options.gradient_checkpointing).requires_grad_(True)
        self.inputs = self.vilt.inputs
        self.classifier = nn.Linear(self.vilt.width, len(task.class_names))

    def forward(self, batch: Batch) -> Tensor:
        return self.classifier(self.vilt(batch))

    def loss(self, batch: Batch) -> Losses:
        """A row's loss is the weighted mean over the tasks that it can take part in."""
        image, text, single = (
            batch.present_on_host["image"],
            batch.present_on_host["text"],
            self.options.single_weight,
        )
        tasks = {
            "image_only": (batch.masking("text"), single * image),
            "text_only": (batch.masking("image"), single * text),
            "both": (batch, 1.0 * (image & text)),
        }
        total = sum(weights for _, weights in tasks.values()) * len(batch)
        return {name: self.weighted_error(view, weights / total) for name, (view, weights) in tasks.items()}

    def weighted_error(self, batch: Batch, weights: Tensor) -> Tensor:
        rows, device = weights > 0, batch.labels.device
        if not rows.any():
            return torch.zeros((), device=device)
        chosen = batch.select(rows)
        errors = chosen.errors(self(chosen))
        return (errors * send(weights[rows], device)).sum()
