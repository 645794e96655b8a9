"""PromptFolio (Pan et al., NeurIPS 2024): mix the class features of a global and a local prompt.

FLIP's code averages the local prompt, and gives it a share of 0.2. Here it stays on the client.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.baselines.prompts.base import FLIP_RECIPE
from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.options import Size
from fedmm.task import Task


class PromptFolio(PromptFL):
    class Options(PromptFL.Options):
        length: Size | None = 8
        local_share: float = Field(0.4, ge=0, le=1, description="Of the mix; 0 is PromptFL.")

    optim_defaults: ClassVar[dict[str, Any]] = FLIP_RECIPE | {"lr": 0.001}
    vectorises = True

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.local_context = self.new_context(options.words)

    def is_private(self, name: str) -> bool:
        return name == "local_context"

    def contexts(self) -> Tensor:
        return torch.cat([self.context, self.local_context])

    def class_features(self) -> Tensor:
        shared, own = normalize(self.encode(self.contexts()), dim=-1).unflatten(0, (2, -1)).mean(1)
        return shared.lerp(own, self.options.local_share)
