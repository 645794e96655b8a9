"""FedMultimodal (Feng et al., KDD 2023): attention pools an image's vector and its text's GRU states.

The paper froze MobileNetV2 and MobileBERT, whereas this reads any encoders. The released code gives
CrisisMMD's test images the validation texts; here each keeps its own.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from fedmm.encoders.inputs import Batch
from fedmm.method import Method, TrainedBy
from fedmm.options import Size
from fedmm.task import Task

HEADS, SCORER, HIDDEN, DROPOUT = 6, 512, 64, 0.1


class FedMultimodal(Method):
    class Options(Method.Options):
        width: Size = Field(128, description="Of the picture's vector and the text's states.")

    options: Options
    trained_by: ClassVar[TrainedBy] = {"image": ["image_mlp."], "text": ["gru."]}
    optim_defaults: ClassVar[dict[str, Any]] = {"optimizer": "sgd", "lr": 0.05, "batch_size": 16}

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.image, self.text, width = task.encoders.summaries("image"), task.encoders.text, options.width
        self.inputs = [self.image, self.text]
        self.image_mlp = _mlp(self.image.width, width, width)
        self.gru = nn.GRU(self.text.width, width, batch_first=True)
        # A bias on the scores would cancel in the softmax.
        self.scorer = nn.Sequential(nn.Linear(width, SCORER), nn.Tanh(), nn.Linear(SCORER, HEADS, bias=False))
        self.classifier = _mlp(HEADS * width, HIDDEN, len(task.class_names))

    def representation(self, batch: Batch) -> Tensor:
        text = batch[self.text]
        states, _ = self.gru(text.tokens)  # padding comes last, so it reaches no token's state
        sequence = torch.cat([self.image_mlp(batch[self.image].summary)[:, None], states], 1)
        is_shown = torch.cat([batch.has_image[:, None], text.mask & batch.has_text[:, None]], 1)[..., None]
        scores = self.scorer(sequence).float()
        weights = scores.masked_fill(~is_shown, torch.finfo(scores.dtype).min).softmax(1) * is_shown
        return (weights.mT @ sequence.float()).flatten(1)

    def forward(self, batch: Batch) -> Tensor:
        return self.classifier(self.representation(batch))


def _mlp(given: int, hidden: int, made: int) -> nn.Module:
    return nn.Sequential(nn.Linear(given, hidden), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(hidden, made))
