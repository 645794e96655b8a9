"""ProGrad (Zhu et al., ICCV 2023): take no step that leads away from what zero-shot CLIP knows.

FLIP's code minimises the distillation loss. Here it is logged, and only projects the gradient.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedmm.baselines.prompts.base import Template
from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.encoders.inputs import Batch
from fedmm.method import Losses


class ProGrad(PromptFL):
    class Options(PromptFL.Options):
        projection: float = Field(1.0, ge=0, description="How much of a conflict is removed; 0 is PromptFL.")
        temperature: float = Field(1.0, gt=0, description="Of the distillation.")
        template: Template = "flip"

    follows_objective = True
    vectorises = True

    def loss(self, batch: Batch) -> Losses:
        logits, heat = self(batch), self.options.temperature
        teacher = self.logits(self.image_features(batch), self.handwritten(self.options.template))
        errors = cross_entropy(logits / heat, (teacher / heat).softmax(-1), reduction="none")
        return {
            "cross_entropy": batch.loss(logits),
            "distillation": heat**2 * batch.mean(errors),
        }

    def backward(self, losses: Losses) -> None:
        """The distillation term only steers the step. It is never descended."""
        (step,) = torch.autograd.grad(losses["cross_entropy"], self.context, retain_graph=True)
        (general,) = torch.autograd.grad(losses["distillation"], self.context)
        conflict = dot(step, general).clamp(max=0)
        along = conflict / dot(general, general).clamp(min=torch.finfo(step.dtype).tiny)
        torch.autograd.backward(self.context, step - self.options.projection * along * general)


def dot(one: Tensor, other: Tensor) -> Tensor:
    """Over a context's four dimensions, so that vectorised clients keep their own."""
    return (one * other).sum((-4, -3, -2, -1), keepdim=True)
