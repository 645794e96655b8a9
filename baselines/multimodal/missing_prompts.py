"""Missing-aware prompts (Lee et al., CVPR 2023): a frozen ViLT or CLIP, and a prompt for each kind of gap.

Nothing is masked: a missing text is empty, a missing image is all ones, and an imputed row counts as
complete. Each prompt is averaged by the rows that use it. Prompting both towers of a CLIP is our adaptation.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from fedmm.baselines.multimodal.prompted import PromptedOptions, prompted_backbone, wide_head
from fedmm.data.rows import Row
from fedmm.encoders.inputs import Batch
from fedmm.method import Method
from fedmm.options import Size
from fedmm.task import Task
from fedmm.utils.errors import UserError

CASES = ("complete", "no_image", "no_text")


class MissingPrompts(Method):
    class Options(PromptedOptions):
        kind: Literal["input", "attention"] = Field("input", description="Extra tokens, or keys and values.")
        length: Size = Field(16, ge=4, multiple_of=2, description="Tokens a layer.")
        depth: PositiveInt | None = Field(None, description="Prompted layers; if unset, the first half.")

    options: Options
    optim_defaults: ClassVar[dict[str, Any]] = {
        "optimizer": "adamw",
        "lr": 1e-2,
        "batch_size": 256,
        "weight_decay": 0.02,
        "schedule": "warmup_linear",
    }

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.vilt = prompted_backbone(options, task.encoders)  # stored runs know its pooler by this name
        self.inputs, width, layers = self.vilt.inputs, self.vilt.width, self.vilt.depth
        if (depth := options.depth or max(layers // 2, 1)) > layers:
            kind = {"vilt": "ViLT", "clip": "CLIP"}[options.backbone]
            raise UserError(f"method.depth is {depth}, but the {kind} has {layers} layers. Lower it.")
        self.prompts = nn.ParameterDict()
        for marked, case in enumerate(CASES):
            prompt = torch.zeros(depth, options.length, width)
            prompt[:, marked] = 1
            self.prompts[case] = nn.Parameter(prompt)
        self.head = wide_head(self.vilt.pooled_width, len(task.class_names))

    def forward(self, batch: Batch) -> Tensor:
        cases = 1 * ~batch.has_image + 2 * ~batch.has_text
        prompts = torch.stack([self.prompts[case] for case in CASES])[cases]
        return self.head(self.vilt.read(self.vilt.embed(batch), prompts, self.options.kind == "attention"))

    def shares(self, rows: Sequence[Row]) -> dict[str, float]:
        cases = [f"no_{row.missing()[0]}" if row.missing() else "complete" for row in rows]
        return {f"prompts.{case}": cases.count(case) / len(rows) for case in CASES}
