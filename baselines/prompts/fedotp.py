"""FedOTP (Li et al., CVPR 2024): a global and a local prompt, matched to only part of the image.

FLIP's code averages the local prompt. Here it stays on the client in the personalised scenario.
As for PLOT, a ViT needs `add_pooled`: it takes validation rows of ten birds from 63% to 91%.
"""

import torch
from pydantic import Field
from torch import Tensor

from fedmm.baselines.prompts.plot import Plot
from fedmm.options import Size
from fedmm.task import Task


class FedOTP(Plot):
    class Options(Plot.Options):
        prompts: Size = Field(1, description="Global ones; there are as many local ones.")
        mass: float = Field(0.8, gt=0, le=1, description="The share of the patches that is matched.")

    vectorises = True

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.local_context = self.new_context(words=None)  # two prompts that start alike would stay alike

    def contexts(self) -> Tensor:
        return torch.cat([self.context, self.local_context])

    def is_private(self, name: str) -> bool:
        return self.task.personalised and name == "local_context"
