"""Missing-aware prompts (Lee et al., CVPR 2023): a frozen ViLT, and a prompt for each kind of gap."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from fedmm.baselines.multimodal.towers import FineTuned
from fedmm.baselines.multimodal.vilt import Vilt
from fedmm.config.options import Size
from fedmm.data.rows import Row
from fedmm.encoders.inputs import Batch
from fedmm.method import Method, Task
from fedmm.utils.errors import UserError

CASES = ("complete", "no_image", "no_text")


class MissingPrompts(Method):
    class Options(FineTuned.Options):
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
        self.vilt = Vilt(task.encoders, options.gradient_checkpointing)
        self.vilt.model.pooler.requires_grad_(True)
        self.inputs, width = self.vilt.inputs, self.vilt.width
        depth = options.depth or max(self.vilt.depth // 2, 1)
        if depth > self.vilt.depth:
            raise UserError(f"method.depth is {depth}, but the ViLT has {self.vilt.depth} layers. Lower it.")
        self.prompts = nn.ParameterDict()
        for marked, case in enumerate(CASES):
            prompt = torch.zeros(depth, options.length, width)
            prompt[:, marked] = 1
            self.prompts[case] = nn.Parameter(prompt)
        self.head = nn.Sequential(
            nn.Linear(width, 2 * width),
            nn.LayerNorm(2 * width),
            nn.GELU(),
            nn.Linear(2 * width, len(task.class_names)),
        )
        self.empty_text = self.vilt.tokens.collate([""])

    def forward(self, batch: Batch) -> Tensor:
        # The paper masks nothing: an absent text is the empty string, and an absent image is all ones.
        ids, in_text = (
            own.where(batch.has_text[:, None], pad(empty, (0, own.shape[1] - empty.shape[1])))
            for own, empty in zip(batch[self.vilt.tokens], self.empty_text, strict=True)
        )
        image = self.vilt.embed_image(batch[self.vilt.pixels].where(batch.has_image[:, None, None, None], 1))
        tokens = torch.cat([self.vilt.embed_text(ids), image], 1)
        mask = pad(in_text, (0, image.shape[1]), value=True)
        cases = 1 * ~batch.has_image + 2 * ~batch.has_text
        prompts = torch.stack([self.prompts[case] for case in CASES])[cases]
        return self.head(self.vilt.encode(tokens, mask, prompts, as_prefix=self.options.kind == "attention"))

    def shares(self, rows: Sequence[Row]) -> dict[str, float]:
        cases = [f"no_{row.gap}" if row.masked else "complete" for row in rows]
        return {f"prompts.{case}": cases.count(case) / len(rows) for case in CASES}
