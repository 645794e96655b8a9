"""Zero-shot CLIP (Radford et al., ICML 2021): hand-written prompts, and nothing to train."""

from torch import Tensor

from fedmm.baselines.prompts.base import PromptMethod, Template
from fedmm.encoders.inputs import Batch
from fedmm.task import Task


class ZeroShot(PromptMethod):
    class Options(PromptMethod.Options):
        template: Template = "flip"

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.inputs = [task.encoders.clip_features()]

    def forward(self, batch: Batch) -> Tensor:
        return self.logits(self.image_features(batch), self.handwritten(self.options.template))
