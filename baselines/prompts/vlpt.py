"""VLPT, of the empirical study: LPT's and VPT's prompts, trained together but not coupled."""

from typing import Any

from pydantic import Field, PositiveInt
from torch import Tensor

from fedmm.baselines.prompts.lpt import LPT
from fedmm.baselines.prompts.visual import VisualPrompt
from fedmm.encoders.inputs import Batch, Input
from fedmm.task import Task


class VLPT(LPT):
    class Options(LPT.Options):
        image_depth: PositiveInt | None = Field(None, description="If unset, three quarters of the ViT.")

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        vit = self.clip.require_vit(options.name)
        self.visual = VisualPrompt(vit, task.encoders, self.length, options.image_depth, "image_depth")

    def image_inputs(self) -> list[Input[Any, Any]]:
        return [self.task.encoders.clip_pixels]

    def image_features(self, batch: Batch) -> Tensor:
        return self.visual(batch)
