"""VPT (Jia et al., ECCV 2022), as the empirical study has it: deep visual prompts, and a fixed text.

That text matters. In the suite `flowers-prompt-methods`, the default one gives zero-shot 83.6% and VPT 85.5%.
With `template=coop`, which also says "a type of flower", VPT scores 88.7%.
"""

from pydantic import Field, PositiveInt
from torch import Tensor

from fedmm.baselines.prompts.base import STUDY_RECIPE, PromptMethod, Template
from fedmm.baselines.prompts.visual import VisualPrompt
from fedmm.encoders.inputs import Batch
from fedmm.options import Size
from fedmm.task import Task


class VPT(PromptMethod):
    class Options(PromptMethod.Options):
        length: Size = Field(16, description="Tokens a layer.")
        depth: PositiveInt | None = Field(None, description="Prompted layers; if unset, three quarters.")
        template: Template = "a photo of a {}."

    optim_defaults = STUDY_RECIPE

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        vit = self.clip.require_vit(options.name)
        self.visual = VisualPrompt(vit, task.encoders, options.length, options.depth, "depth")
        self.inputs = [self.visual.pixels]

    def image_features(self, batch: Batch) -> Tensor:
        return self.visual(batch)

    def class_features(self) -> Tensor:
        return self.handwritten(self.options.template)
