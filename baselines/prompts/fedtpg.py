"""FedTPG (Qiu et al., ICLR 2024): a generator writes the context from the names of the classes at hand.

FLIP's code conditions on all classes, as `own_classes=false` does. The paper weighs clients equally.
A client trains among its own classes, so one with a single class learns nothing. Scoring conditions on all
the candidate classes.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import gelu

from fedmm.baselines.prompts.base import FLIP_RECIPE
from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.encoders.inputs import Batch
from fedmm.method import FixedHead, RoundContext
from fedmm.task import Task
from fedmm.utils.console import say
from fedmm.utils.devices import send

HEADS = 4


class FedTPG(PromptFL):
    """`context` holds the generator's queries."""

    class Options(PromptFL.Options):
        own_classes: bool = Field(True, description="A client trains among its own classes; false is all.")

    optim_defaults: ClassVar[dict[str, Any]] = FLIP_RECIPE | {"lr": 0.003, "weight_decay": 1e-5}

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        width, joint = self.clip.text.width, self.clip.joint_width
        self.query_norm, self.name_norm = nn.LayerNorm(width), nn.LayerNorm(joint)
        self.attention = nn.MultiheadAttention(width, HEADS, kdim=joint, vdim=joint)
        self.widen = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 8 * width))
        self.narrow = nn.Linear(4 * width, width)
        self.unheld: Tensor | None = None  # true for the classes that the client has no row of
        self.has_warned = False

    def enter_round(self, context: RoundContext) -> None:
        super().enter_round(context)
        if self.options.own_classes and (labels := context.labels):
            if len(labels) == 1 and not self.has_warned:
                say(
                    "Warning: a FedTPG client with one class learns nothing, unless method.own_classes=false."
                )
                self.has_warned = True
            unheld = torch.ones(len(self.names), dtype=torch.bool).index_fill(0, torch.tensor(labels), False)
            self.unheld = send(unheld, self.context.device)

    def contexts(self) -> Tensor:
        queries = self.query_norm(self.context.flatten(end_dim=-2))
        names = self.name_norm(self.handwritten("{}"))
        ignored = self.unheld if self.training else None
        attended, _ = self.attention(queries, names, names, key_padding_mask=ignored, need_weights=False)
        values, gates = self.widen(attended).chunk(2, dim=-1)
        return (attended + self.narrow(values * gelu(gates))).float().view_as(self.context)

    def forward(self, batch: Batch) -> Tensor:
        logits = super().forward(batch)
        if self.training and self.unheld is not None:
            return logits.masked_fill(self.unheld, -torch.inf)
        return logits

    def fixed_head(self) -> FixedHead:
        return self.head_of(self.class_features())
