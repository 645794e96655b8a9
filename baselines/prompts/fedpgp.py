"""FedPGP (Cui et al., ICML 2024): a client adds its own low-rank term to the global context.

FLIP's code resets the local term each round, with a temperature and a weight of 1. Here it is kept, with 0.5
for both. It anchors on the dataset's template, where the authors' code has placeholder text.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize, softplus

from fedmm.baselines.prompts.base import FLIP_RECIPE, Template, random_prompt
from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.encoders.inputs import Batch
from fedmm.method import Losses
from fedmm.options import Size
from fedmm.task import Task


class FedPGP(PromptFL):
    class Options(PromptFL.Options):
        length: Size | None = 16
        rank: Size = Field(8, description="Of the client's own term.")
        contrast_weight: float = Field(0.5, ge=0, description="Of the loss on the global context.")
        temperature: float = Field(0.5, gt=0, description="Of that loss.")
        template: Template = "coop"

    optim_defaults: ClassVar[dict[str, Any]] = FLIP_RECIPE | {"lr": 0.001}
    follows_objective = True
    vectorises = True

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        *tokens, width = self.context.shape
        self.local_left = random_prompt(*tokens, options.rank)
        self.local_right = random_prompt(*tokens[:-1], options.rank, width)

    def is_private(self, name: str) -> bool:
        return name.startswith("local_")

    def contexts(self) -> Tensor:
        return self.context + self.local_left @ self.local_right

    def max_vectorised(self) -> int:
        return max(1, super().max_vectorised() // 2)  # a step encodes the global context too

    def loss(self, batch: Batch) -> Losses:
        """The global context's features should be nearer the hand-written prompt's than the client's."""
        both = normalize(self.encode(torch.cat([self.context, self.contexts()])), dim=-1)
        shared, own = both.unflatten(0, (2, -1)).mean(1)
        margins = (shared * (own - self.handwritten(self.options.template))).sum(-1)
        return {
            "cross_entropy": batch.loss(self.logits(self.image_features(batch), own)),
            "contrast": self.options.contrast_weight * softplus(margins / self.options.temperature).mean(),
        }
