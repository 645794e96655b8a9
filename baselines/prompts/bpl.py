"""Bayesian prompt learning (Derakhshani et al., ICCV 2023): predict with many randomly shifted contexts.

FLIP's code sums 4 draws' cross-entropies, with a KL weight of 1. This averages 10 draws' probabilities.
At the paper's `noise_scale` of 1, noise of deviation 1.3 drowns a context of deviation 0.011. After six
rounds on ten birds and ten flowers, validation rows score 49% and 55% at 1, and 90% and 84% at 0.02.
"""

from math import log
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedmm.baselines.prompts.base import FLIP_RECIPE
from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.encoders.inputs import Batch
from fedmm.method import FixedHead, Losses
from fedmm.options import Size
from fedmm.task import Task


class BPL(PromptFL):
    class Options(PromptFL.Options):
        length: Size | None = None
        words: str | None = "a photo of a"
        samples: Size = Field(10, description="Shifts that are drawn for a prediction or a step.")
        conditional: bool = Field(False, description="Each image has its own distribution of shifts.")
        kl_weight: float = Field(0.001, ge=0, description="Pull of that distribution towards N(0, 1).")
        noise_scale: float = Field(
            0.02, ge=0, description="Shrinks the draws, which would drown the context. The paper has 1."
        )

    optim_defaults: ClassVar[dict[str, Any]] = FLIP_RECIPE | {"batch_size": 1}

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        joint, width = self.clip.joint_width, self.clip.text.width
        if options.conditional:
            self.mean_net, self.log_variance_net = (_network(joint, width) for _ in range(2))
        else:
            self.mean, self.log_variance = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.rand(width))

    def distribution(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The shifts' mean and log variance: `[B, width]` if conditional, and otherwise `[1, width]`."""
        if self.options.conditional:
            return self.mean_net(images).float(), self.log_variance_net(images).float()
        return self.mean[None], self.log_variance[None]

    def forward(self, batch: Batch) -> Tensor:
        images = self.image_features(batch)
        return self._mean_answer(images, self._drawn_classes(images))

    def _drawn_classes(self, images: Tensor) -> Tensor:
        """`[samples, B or 1, classes, joint width]`."""
        mean, log_variance = self.distribution(images)
        # In scoring all rows get the same draws, so that a row's answer does not depend on its place.
        shape = self.options.samples, len(mean) if self.training else 1, mean.shape[1]
        deviation = self.options.noise_scale * (log_variance / 2).exp()
        return self.shifted_class_features(mean + deviation * torch.randn(shape, device=mean.device))

    def _mean_answer(self, images: Tensor, classes: Tensor) -> Tensor:
        """The logarithm of the draws' mean probabilities."""
        logits = self.logits(images.view(classes.shape[1], -1, images.shape[1]), classes).flatten(1, 2)
        return logits.log_softmax(-1).logsumexp(0) - log(len(classes))

    def fixed_head(self) -> FixedHead | None:
        if self.options.conditional:
            return None
        classes = self._drawn_classes(torch.empty(0))
        return FixedHead(
            self.features_of_pixels, lambda images: self._mean_answer(normalize(images), classes)
        )

    def loss(self, batch: Batch) -> Losses:
        mean, log_variance = self.distribution(self.image_features(batch))
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2
        return super().loss(batch) | {"divergence": self.options.kl_weight * divergence}


def _network(joint: int, width: int) -> nn.Module:
    half = joint // 2
    return nn.Sequential(
        nn.Linear(joint, half), nn.ELU(), nn.Linear(half, half), nn.ELU(), nn.Linear(half, width)
    )
