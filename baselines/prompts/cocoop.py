"""CoCoOp (Zhou et al., CVPR 2022): a small network shifts the context for each image.

FLIP's code forces a batch size of 1, whereas this takes any.
"""

from torch import Tensor, nn

from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.encoders.inputs import Batch
from fedmm.task import Task


class CoCoOp(PromptFL):
    def __init__(self, options: PromptFL.Options, task: Task) -> None:
        super().__init__(options, task)
        joint = self.clip.joint_width
        hidden = max(1, joint // 16)
        self.meta_net = nn.Sequential(
            nn.Linear(joint, hidden), nn.ReLU(), nn.Linear(hidden, self.clip.text.width)
        )

    def forward(self, batch: Batch) -> Tensor:
        images = self.image_features(batch)
        return self.logits(images[:, None], self.shifted_class_features(self.meta_net(images)))[:, 0]
