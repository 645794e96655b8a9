"""Images as a backbone's pixels, and as its frozen features."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from fedmm.data.images.transforms import View
from fedmm.encoders.clip.backbone import Backbone
from fedmm.encoders.image import FromPixels, Pixels
from fedmm.utils.processes import Processes


class ClipPixels(Pixels):
    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        super().__init__(backbone.source, device)
        self.backbone = backbone

    def process(self, image: Image.Image) -> Tensor:
        return self.backbone.preprocess(image)


class ClipFeatures(FromPixels):
    """The pooled feature, and the patches' only if they are wanted. None is normalised."""

    pixels: ClipPixels

    def __init__(
        self, pixels: ClipPixels, cache_dir: Path | None, processes: Processes, patches: bool
    ) -> None:
        super().__init__(pixels.source, cache_dir, processes)
        self.pixels, self.patches, self.width = pixels, patches, pixels.backbone.joint_width

    def recipe(self) -> Mapping[str, object]:
        return {"encoder": "clip", "patches": self.patches}

    def mean_bytes(self, items: Sequence[View]) -> float:
        return 4 * (1 + self.patches * self.pixels.backbone.patches) * self.width

    def encode(self, items: Sequence[View]) -> list[Tensor]:
        return list(self.pixels.backbone.vision(self.pixels.collate(items), self.patches))
