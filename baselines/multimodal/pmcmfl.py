"""PmcmFL (Bao et al., TNNLS 2026): class prototypes stand in for a missing modality, and guide the fusion.

The paper fine-tuned BEiT-3, whereas this reads cached features. Departures from the released code:
- It fills a training gap with the true class's prototype. Here the prototypes of the classes that the present
  modality matches best are mixed, in training and at test.
- It contrasts raw dot products within the batch. Here cosines with every known class are contrasted.
- It ignores class counts. Here a prototype is the mean of the round's rows of its class.
"""

from collections import defaultdict
from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedmm.baselines.multimodal.prompted import wide_head
from fedmm.data.rows import MODALITIES, OTHER
from fedmm.encoders.inputs import Batch
from fedmm.method import LocalWork, Losses, Method, RoundContext, SentSums, Shapes, Tensors, TrainedBy
from fedmm.options import Size
from fedmm.task import Task

KINDS = (*MODALITIES, "fused")
NEVER = -1e9


class PmcmFL(Method):
    class Options(Method.Options):
        width: Size = Field(256, description="Of each modality's vector, and of the fused one.")
        matches: PositiveInt = Field(3, description="Classes whose prototypes are mixed to fill a gap.")
        contrast_weight: float = Field(0.01, ge=0, description="Of the pull towards the fused prototypes.")
        temperature: float = Field(0.07, gt=0, description="Of the matching and the contrast.")

    options: Options
    follows_objective = True
    trained_by: ClassVar[TrainedBy] = {"image": ["embed.image."], "text": ["embed.text."]}
    sent_sums = SentSums("each class's count and sum of representations", by_class=True)
    optim_defaults: ClassVar[dict[str, Any]] = {"optimizer": "adamw", "lr": 3e-4, "batch_size": 12}

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.inputs = encoders = [task.encoders.summaries(modality) for modality in MODALITIES]
        width, classes = options.width, len(task.class_names)
        self.embed = nn.ModuleDict(
            {
                each.modality: nn.Sequential(nn.Linear(each.width, width), nn.LayerNorm(width))
                for each in encoders
            }
        )
        self.fuse, self.head = nn.Linear(2 * width, width), wide_head(width, classes)
        # Only the server sets these. A class's is zero until some client has had a row for it.
        self.prototypes = nn.ParameterDict(
            {kind: nn.Parameter(torch.zeros(classes, width)) for kind in KINDS}
        )

    def vectors(self, batch: Batch) -> dict[str, Tensor]:
        own = {
            each.input_name: self.embed[each.modality](batch[each].summary).float() for each in self.inputs
        }
        shown = {modality: batch.present[modality][:, None] for modality in MODALITIES}
        filled = [
            own[each].where(shown[each], self.stand_in(each, own[OTHER[each]]) * shown[OTHER[each]])
            for each in MODALITIES
        ]
        return {**own, "fused": self.fuse(torch.cat(filled, 1)).tanh().float()}

    def stand_in(self, missing: Any, present: Tensor) -> Tensor:
        """A mix of the prototypes of the classes that the present vector is most like. No label is read."""
        wanted = self.prototypes[missing].detach()
        scores = self.likeness(present.detach(), OTHER[missing]).where(wanted.any(1), NEVER)
        best, classes = scores.topk(min(self.options.matches, len(wanted)))
        return torch.zeros_like(scores).scatter(1, classes, best.softmax(1) * (best > NEVER)) @ wanted

    def likeness(self, vectors: Tensor, kind: str) -> Tensor:
        prototypes = self.prototypes[kind].detach()
        cosines = (normalize(vectors) @ normalize(prototypes).T).float()
        return (cosines / self.options.temperature).where(prototypes.any(1), NEVER)

    def representation(self, batch: Batch) -> Tensor:
        return self.vectors(batch)["fused"]

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.representation(batch))

    def loss(self, batch: Batch) -> Losses:
        fused = self.representation(batch)
        own = batch.objective.membership(batch.labels) * self.prototypes["fused"].any(1)
        errors = -(self.likeness(fused, "fused").log_softmax(1) * own).sum(1) / own.sum(1).clamp(min=1)
        return {
            "cross_entropy": batch.loss(self.head(fused)),
            "contrast": self.options.contrast_weight * errors.mean(),
        }

    def client_update(self, work: LocalWork) -> Tensors:
        work.train()
        self.eval()
        sums: dict[str, Any] = defaultdict(int)
        with torch.no_grad():
            for batch in work.batches():
                rows = {
                    "image": batch.has_image,
                    "text": batch.has_text,
                    "fused": batch.has_image & batch.has_text,
                }
                for kind, vectors in self.vectors(batch).items():
                    members = batch.objective.membership(batch.labels) * rows[kind][:, None]
                    sums[f"{kind}/sums"] += members.T @ vectors
                    sums[f"{kind}/counts"] += members.sum(0)
        return {name: value for name, value in self.trained().items() if "prototypes." not in name} | sums

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        shapes = {kind: tuple(self.prototypes[kind].shape) for kind in KINDS}
        return {
            f"{kind}/{name}": own[:size]
            for kind, own in shapes.items()
            for name, size in (("sums", 2), ("counts", 1))
        }

    def values_returned(self, received: int) -> int:
        return received + len(KINDS) * len(self.prototypes["fused"])

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        """Each class's mean over the round's rows. One that had none keeps its prototype."""
        means = {}
        for kind in KINDS:
            old, counts = model[f"prototypes.{kind}"], sums[f"{kind}/counts"][:, None]
            means[f"prototypes.{kind}"] = (
                (sums[f"{kind}/sums"] / counts).to(old).where(counts.to(old) > 0, old)
            )
        return means
