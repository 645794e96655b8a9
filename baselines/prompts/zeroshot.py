"""Zero-shot CLIP (Radford et al., ICML 2021): hand-written prompts, and nothing to train."""

from torch import Tensor

from fedmm.baselines.prompts.base import PromptMethod, Template
from fedmm.task import Task


class ZeroShot(PromptMethod):
    class Options(PromptMethod.Options):
        template: Template = "flip"

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.inputs = [task.encoders.clip_features()]

    def class_features(self) -> Tensor:
        return self.handwritten(self.options.template)
