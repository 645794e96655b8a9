"""FedViT (FedMVP's supplement, 0.C.3.1): a fine-tuned ViT, and an MLP on its ImageNet outputs."""

from torch import Tensor, nn

from fedmm.baselines.multimodal.towers import FineTuned, VitWithHead
from fedmm.encoders.inputs import Batch
from fedmm.task import Task


class FedViT(FineTuned):
    modalities = ("image",)

    def __init__(self, options: FineTuned.Options, task: Task) -> None:
        super().__init__(options, task)
        self.vit = VitWithHead(task.encoders).fine_tuned(options)
        self.inputs = self.vit.inputs
        self.head = nn.Sequential(
            *(nn.Linear(self.vit.width, 768), nn.ReLU(), nn.Dropout(0.5)),
            *(nn.Linear(768, 512), nn.ReLU()),
            nn.Linear(512, len(task.class_names)),
        )

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.vit(batch))
