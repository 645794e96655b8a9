"""A method: each modality has its own classifier, and a gate decides how far to trust each."""

import torch
from pydantic import Field
from torch import Tensor, nn

import fedmm


class GatedFusion(fedmm.Method):
    class Options(fedmm.Method.Options):
        local_gate: bool = Field(False, description="Each client keeps its own gate.")

    def __init__(self, options: Options, task: fedmm.Task) -> None:
        super().__init__(options, task)
        self.inputs = [task.encoders.image, task.encoders.text]  # frozen, so their features are cached
        widths = [encoder.width for encoder in self.inputs]
        self.heads = nn.ModuleList(nn.Linear(width, len(task.class_names)) for width in widths)
        self.gate = nn.Parameter(torch.zeros(2))

    def forward(self, batch: fedmm.Batch) -> Tensor:
        logits = [head(batch[each].summary) for head, each in zip(self.heads, self.inputs, strict=True)]
        shown = torch.stack([batch.has_image, batch.has_text])  # a masked gap gets no say
        trust = 2 * self.gate.sigmoid()[:, None] * shown
        return (trust[..., None] * torch.stack(logits)).sum(0)

    def is_private(self, name: str) -> bool:
        return self.options.local_gate and name == "gate"
