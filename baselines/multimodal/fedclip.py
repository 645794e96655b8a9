"""FedCLIP (FedMVP's supplement, 0.C.3.3): align a ViT and a BERT with CLIP's loss, then learn the labels.

It scores at chance until its second stage. The released code multiplies by e^0.07 and keeps the contrastive
loss throughout. This divides by 0.07, as CLIP does, and has the supplement's two stages, whose lengths are
our choice. The logits are scaled up, since a classifier of unit vectors barely moves at the encoders' rate.
"""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fedmm.baselines.multimodal.towers import Bert, FineTuned, VitWithHead
from fedmm.data.rows import Row
from fedmm.encoders.inputs import Batch, row_numbers
from fedmm.method import Losses, RoundContext, TrainedBy
from fedmm.task import Task

EMBEDDING = 256


class FedCLIP(FineTuned):
    class Options(FineTuned.Options):
        contrastive_share: float = Field(0.5, ge=0, lt=1, description="Of the rounds, for the first stage.")
        contrastive_weight: float = Field(0.0, ge=0, description="In the second stage; 1 in released code.")
        temperature: float = Field(0.07, gt=0, description="Of the contrastive loss.")
        logit_scale: float = Field(25.0, gt=0, description="Ours; the paper has 1.")

    options: Options
    follows_objective = True
    trained_by: ClassVar[TrainedBy] = {"image": ["vit.", "to_text_width."], "text": ["bert."]}

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.vit = VitWithHead(task.encoders).fine_tuned(options)
        self.bert = Bert(task.encoders).fine_tuned(options)
        self.inputs, width = self.vit.inputs + self.bert.inputs, self.bert.width
        self.to_text_width = nn.Linear(self.vit.width, width)
        self.projector = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, EMBEDDING))
        self.classifier = nn.Linear(2 * EMBEDDING, len(task.class_names))
        self.aligning = False

    def enter_round(self, context: RoundContext) -> None:
        self.aligning = context.round / context.rounds <= self.options.contrastive_share

    def representation(self, batch: Batch) -> Tensor:
        """The image's unit vector, then the text's. A masked modality's is zero."""
        sides = ((self.to_text_width(self.vit(batch)), batch.has_image), (self.bert(batch), batch.has_text))
        return torch.cat(
            [normalize(self.projector(side).float()) * shown[:, None] for side, shown in sides], 1
        )

    def forward(self, batch: Batch) -> Tensor:
        return self.classify(self.representation(batch))

    def classify(self, joined: Tensor) -> Tensor:
        return self.options.logit_scale * self.classifier(joined)

    def loss(self, batch: Batch) -> Losses:
        paired = batch.present_on_host["image"] & batch.present_on_host["text"]
        can_align = paired.sum() > 1
        if self.aligning and not can_align:
            return {}
        if self.aligning:
            return {"contrastive": self.contrastive(self.representation(batch.select(paired)))}
        joined = self.representation(batch)
        losses = {"cross_entropy": batch.loss(self.classify(joined))}
        if self.options.contrastive_weight and can_align:
            pairs = joined.index_select(0, row_numbers(paired, joined.device))
            losses["contrastive"] = self.options.contrastive_weight * self.contrastive(pairs)
        return losses

    def shares(self, rows: Sequence[Row]) -> dict[str, float]:
        """In the first stage only complete pairs train, so only they give a client its weight."""
        pairs = sum(not row.missing() for row in rows)
        return dict.fromkeys(self.trained(), (pairs > 1) * pairs / len(rows)) if self.aligning else {}

    def contrastive(self, pairs: Tensor) -> Tensor:
        """Each image must pick out its own text, and each text its own image."""
        images, texts = pairs.chunk(2, dim=1)
        scores = images @ texts.T / self.options.temperature
        own = torch.arange(len(scores), device=scores.device)
        return (cross_entropy(scores, own) + cross_entropy(scores.T, own)) / 2
