"""MaPLe (Khattak et al., CVPR 2023): each layer's visual prompt is a projection of its text prompt.

FLIP's code has one layer of 4 tokens. This has the authors' 9 layers, starting from "a photo".
"""

from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from fedmm.baselines.prompts.base import FLIP_RECIPE, depth_within, unit
from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.encoders.inputs import Batch, Input
from fedmm.options import Size
from fedmm.task import Task


class MaPLe(PromptFL):
    class Options(PromptFL.Options):
        prompts: int = Field(1, ge=1, le=1, description="The ViT takes only one.")
        length: Size | None = None
        depth: PositiveInt | None = Field(None, description="Of both towers; null is three quarters.")
        words: str | None = "a photo"

    optim_defaults: ClassVar[dict[str, Any]] = FLIP_RECIPE | {"lr": 0.0035, "batch_size": 4}

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.vit = self.clip.require_vit(options.name)
        depth = depth_within(self.vit.layers, self.context.shape[1], "depth")
        self.couplings = nn.ModuleList(nn.Linear(self.clip.text.width, self.vit.width) for _ in range(depth))

    def image_inputs(self) -> list[Input[Any, Any]]:
        return [self.task.encoders.clip_pixels]

    def image_features(self, batch: Batch) -> Tensor:
        prompts = [couple(tokens) for couple, tokens in zip(self.couplings, self.context[0], strict=True)]
        return unit(self.vit(batch[self.inputs[0]], prompts=torch.stack(prompts).float())[:, 0], batch)
