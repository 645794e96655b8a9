"""ProDA (Lu et al., CVPR 2022): the prompts describe a distribution of classifiers.

FLIP's code samples one prompt, which disables both of ProDA's terms. Here two are sampled.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.baselines.prompts.base import full_precision
from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.encoders.clip.text import Position
from fedmm.encoders.inputs import Batch
from fedmm.method import Losses, RoundContext
from fedmm.options import Size
from fedmm.task import Task

SAMPLED = 4


class ProDA(PromptFL):
    class Options(PromptFL.Options):
        prompts: Size = Field(2, description="They describe the distribution.")
        sampled: PositiveInt | None = Field(None, description="Prompts in a step; if unset, 4 or all.")
        vary_position: bool = Field(True, description="A quarter put the name in front, a quarter mid-way.")
        orthogonality_weight: float = Field(0.1, ge=0, description="Of the loss that keeps them apart.")

        @property
        def per_step(self) -> int:
            return self.sampled or min(SAMPLED, self.prompts)

        @model_validator(mode="after")
        def _steps_use_up_the_prompts(self) -> Self:
            if self.prompts % self.per_step:
                raise ValueError(
                    f"{self.prompts} prompts cannot go {self.per_step} to a step. Set method.sampled."
                )
            return self

    options: Options
    follows_objective = True

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        quarter = options.prompts // 4 * options.vary_position
        varied: list[Position] = ["front", "middle"]
        self.positions = sorted(varied * quarter) + [options.position] * (options.prompts - 2 * quarter)
        self.waiting: list[int] = []
        self.vectorises = options.per_step == options.prompts  # otherwise each client draws its own

    def enter_round(self, context: RoundContext) -> None:
        super().enter_round(context)
        self.waiting = []

    def features_of(self, prompts: Sequence[int]) -> Tensor:
        groups = groupby(sorted(prompts), self.positions.__getitem__)
        features = [
            self.encode(torch.stack([self.context[p] for p in group]), position) for position, group in groups
        ]
        return normalize(torch.cat(features), dim=-1)

    def class_features(self) -> Tensor:
        return self.features_of(range(self.options.prompts)).mean(0)

    def next_prompts(self) -> Sequence[int]:
        if (count := self.options.per_step) == self.options.prompts:
            return range(count)
        waiting = self.waiting or torch.randperm(self.options.prompts).tolist()
        self.waiting = waiting[count:]
        return waiting[:count]

    def loss(self, batch: Batch) -> Losses:
        features = self.features_of(self.next_prompts())
        images, mean = self.image_features(batch), features.mean(0)
        logits = self.logits(images, mean) + self.clip.scale**2 / 2 * spread(
            images, features - mean, batch.labels.clamp(min=0)
        )
        losses = {"cross_entropy": batch.loss(logits)}
        if self.options.prompts > 1:
            bare = normalize(self.texts(("",), self.length, "end")(self.context)[:, 0], dim=-1)
            cosines = (bare @ bare.T).abs().triu(1).sum() / (len(bare) * (len(bare) - 1) / 2)
            losses["orthogonality"] = self.options.orthogonality_weight * cosines
        return losses


def spread(images: Tensor, deviations: Tensor, labels: Tensor) -> Tensor:
    """`[B, classes]`: the prompts' variance in each class's margin over the true one, as the image sees it.

    The square is multiplied out, since its terms would fill `[B, prompts, classes, width]`.
    """
    with full_precision(images):  # they nearly cancel
        weights = images.square()
        own = weights @ deviations.square().sum(0).T
        crossed = torch.einsum("pbd,pcd->bc", weights * deviations.index_select(1, labels), deviations)
        return (own + own.gather(1, labels[:, None]) - 2 * crossed) / (len(deviations) + 1)
