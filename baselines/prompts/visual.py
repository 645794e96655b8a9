"""Deep prompts for a backbone's ViT."""

from torch import Tensor, nn

from fedmm.baselines.prompts.base import depth_within, random_prompt, unit
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.clip.backbone import VisionTransformer
from fedmm.encoders.inputs import Batch


class VisualPrompt(nn.Module):
    def __init__(
        self, vit: VisionTransformer, encoders: Encoders, length: int, depth: int | None, setting: str
    ) -> None:
        super().__init__()
        self.vit, self.pixels = vit, encoders.clip_pixels
        self.context = random_prompt(depth_within(vit.layers, depth, setting), length, vit.width)

    def forward(self, batch: Batch) -> Tensor:
        return unit(self.vit(batch[self.pixels], prompts=self.context)[:, 0], batch)
