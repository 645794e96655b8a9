"""MMFed (Xiong et al., 2022), with the network of FedMVP's baseline: co-attention, trained by MAML.

The released code has no MAML, and attends across the batch. This attends within a row, so that no score
depends on other rows.
"""

from collections.abc import Iterator
from itertools import islice
from typing import ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import pad, pixel_unshuffle

from fedmm.baselines.multimodal.attention import Attention, feed_forward, masked_mean, sinusoids
from fedmm.baselines.multimodal.towers import FineTuned
from fedmm.encoders.image import patch_size_of
from fedmm.encoders.inputs import Batch
from fedmm.method import Losses, Method, Tensors, TrainedBy
from fedmm.options import Size
from fedmm.task import Task
from fedmm.utils.products import QuickLinear

HEADS, BLOCKS, DROPOUT = 4, 2, 0.1
SHIFTS = ((0, 0, 0, 0), (1, -1, 0, 0), (-1, 1, 0, 0), (0, 0, 1, -1), (0, 0, -1, 1))


class CoAttention(nn.Module):
    """Each stream attends to itself. Then the text's queries read the image, which takes the text's shape."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.final_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.image_self, self.text_self, self.across = (Attention(width, HEADS, DROPOUT) for _ in range(3))
        self.feed_forward = feed_forward(width)

    def forward(
        self, image: Tensor, in_image: Tensor, text: Tensor, in_text: Tensor
    ) -> tuple[Tensor, Tensor]:
        normed_image, normed_text = self.attention_norm(image), self.attention_norm(text)
        image = image + self.image_self(normed_image, normed_image, in_image)
        text = text + self.text_self(normed_text, normed_text, in_text)
        image = self.across(text, image, in_image)
        return self.final_norm(image + self.feed_forward(image)), text + self.feed_forward(text)


class MMFed(Method):
    class Options(Method.Options):
        inner_lr: float = Field(0.01, ge=0, description="Of MAML's adaptation step; 0 is plain training.")
        adaptation_steps: PositiveInt = Field(1, description="Before a personalised score; at most an epoch.")
        width: Size = Field(256, multiple_of=HEADS, description="Of the co-attention blocks.")

    options: Options
    follows_objective = True
    optim_defaults = FineTuned.optim_defaults
    trained_by: ClassVar[TrainedBy] = {
        "image": ["embed_image.", "blocks.0.image_self."],
        "text": ["embed_text."],
    }

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.pixels, self.bert = task.encoders.pixels, task.encoders.text
        self.inputs, self.adapts = [self.pixels, self.bert], options.inner_lr > 0
        self.patch_size, width = patch_size_of(self.pixels.source), options.width
        patch = 3 * len(SHIFTS) * self.patch_size**2
        self.embed_image = nn.Sequential(nn.LayerNorm(patch), QuickLinear(patch, width))
        self.embed_text = nn.Linear(self.bert.width, width)
        self.blocks = nn.ModuleList(CoAttention(width) for _ in range(BLOCKS))
        self.head = nn.Sequential(
            nn.Linear(2 * width, 4 * width), nn.ReLU(), nn.Linear(4 * width, len(task.class_names))
        )

    def representation(self, batch: Batch) -> Tensor:
        shifted = torch.cat([pad(batch[self.pixels], shift) for shift in SHIFTS], dim=1)
        image = self.embed_image(pixel_unshuffle(shifted, self.patch_size).flatten(2).mT)
        in_image = batch.has_image[:, None].expand(image.shape[:2])
        # The image is read only through the text's queries, so a masked text leaves one blank token to ask.
        text = self.embed_text(batch[self.bert].tokens) * batch.has_text[:, None, None]
        in_text = batch[self.bert].mask & batch.has_text[:, None]
        in_text[:, 0] = True

        image, text = (each + sinusoids(each.shape[1], each.shape[2], each.device) for each in (image, text))
        for block in self.blocks:
            image, text = block(image, in_image, text, in_text)
            in_image = in_text
        return masked_mean(torch.cat([image, text], dim=-1), in_text)

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.representation(batch))

    def stepped(self, batch: Batch) -> Tensors:
        """The parameters after an SGD step. Its gradient counts as a constant: first-order MAML."""
        trained = self.trained()
        gradients = torch.autograd.grad(batch.loss(self(batch)), list(trained.values()))
        return {
            name: value - self.options.inner_lr * gradient
            for (name, value), gradient in zip(trained.items(), gradients, strict=True)
        }

    def loss(self, batch: Batch) -> Losses:
        """Each half of the batch is judged by the model adapted to the other, so no row is wasted."""
        if not self.adapts or len(batch) < 2:
            return super().loss(batch)
        first, second = batch.select(slice(len(batch) // 2)), batch.select(slice(len(batch) // 2, None))
        logits = [
            functional_call(self, self.stepped(support), (query,))
            for query, support in ((first, second), (second, first))
        ]
        return {"cross_entropy": batch.loss(torch.cat(logits))}

    def adapt(self, batches: Iterator[Batch]) -> None:
        for batch in islice(batches, self.options.adaptation_steps):
            self.load_state_dict(self.stepped(batch))
