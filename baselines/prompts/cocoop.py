"""CoCoOp (Zhou et al., CVPR 2022): a small network shifts the context for each image."""

from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.encoders.inputs import Batch
from fedmm.method import Task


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
        deeper = self.context.shape[1] - 1  # only the first layer's tokens are shifted
        shifts = pad(self.meta_net(images)[:, None], (0, 0, 0, deeper))
        contexts = self.context + shifts[:, None, :, None]
        classes = normalize(self.encode(contexts.flatten(end_dim=1)), dim=-1)
        return self.logits(images[:, None], classes.unflatten(0, contexts.shape[:2]).mean(1))[:, 0]
