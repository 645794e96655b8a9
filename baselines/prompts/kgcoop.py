"""KgCoOp (Yao et al., CVPR 2023): keep learned class features near the hand-written prompt's."""

from pydantic import Field

from fedmm.baselines.prompts.base import Template
from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.encoders.inputs import Batch
from fedmm.method import Losses


class KgCoOp(PromptFL):
    class Options(PromptFL.Options):
        anchor_weight: float = Field(8.0, ge=0, description="Pull towards the hand-written prompt.")
        template: Template = "kgcoop"

    follows_objective = True
    vectorises = True

    def loss(self, batch: Batch) -> Losses:
        classes = self.class_features()
        drift = 1 - (classes * self.handwritten(self.options.template)).sum(-1).mean()
        return {
            "cross_entropy": batch.loss(self.logits(self.image_features(batch), classes)),
            "anchor": self.options.anchor_weight * drift,
        }
