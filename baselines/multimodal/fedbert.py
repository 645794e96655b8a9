"""FedBERT (FedMVP's supplement, 0.C.3.2): a fine-tuned BERT, and a linear layer.

It starts from the public BERT, since the released code's starting checkpoint may have seen test rows.
"""

from torch import Tensor, nn

from fedmm.baselines.multimodal.towers import Bert, FineTuned
from fedmm.encoders.inputs import Batch
from fedmm.task import Task


class FedBERT(FineTuned):
    modalities = ("text",)

    def __init__(self, options: FineTuned.Options, task: Task) -> None:
        super().__init__(options, task)
        self.bert = Bert(task.encoders).fine_tuned(options)
        self.inputs = self.bert.inputs
        self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(self.bert.width, len(task.class_names)))

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.bert(batch))
