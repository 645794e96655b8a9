"""Images as a ViT's pixels, and as its frozen features."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from fedmm.data.images.transforms import View
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.inputs import Input
from fedmm.encoders.prefetcher import ImagePrefetcher
from fedmm.encoders.pretrained import Pretrained
from fedmm.utils.processes import Processes


class Pixels(Input[View, Tensor]):
    """`[B, 3, H, W]`, preprocessed as the model's own checkpoint prescribes."""

    modality = "image"

    def __init__(self, source: Pretrained, device: torch.device) -> None:
        self.source, self.device = source, device
        self.prefetcher = ImagePrefetcher(self.process, device)

    @cached_property
    def processor(self) -> Any:
        from transformers import AutoImageProcessor

        return self.source.load(AutoImageProcessor)

    def prepare(self, items: Iterable[View]) -> None:
        self.prefetcher.expect(items)

    def make_room(self) -> None:
        self.prefetcher.expect(())

    def anticipate(self, items: Sequence[View]) -> None:
        self.prefetcher.anticipate(items)

    def collate(self, items: Sequence[View]) -> Tensor:
        self.anticipate(items)
        return torch.stack([self.prefetcher[view] for view in items])

    def process(self, image: Image.Image) -> Tensor:
        return self.processor(images=image, return_tensors="pt")["pixel_values"][0]


class SquarePixels(Pixels):
    """At the model's own size. ViLT's processor would keep each picture's proportions, and pad the batch."""

    def process(self, image: Image.Image) -> Tensor:
        square = image.resize([self.source.config.image_size] * 2, Image.Resampling.BICUBIC)
        return self.processor(images=square, do_resize=False, return_tensors="pt")["pixel_values"][0]


def patch_size_of(vit: Pretrained) -> int:
    if not hasattr(vit.config, "patch_size") or not hasattr(vit.config, "hidden_size"):
        raise vit.refusal(f"it is a {vit.config.model_type} model, not a ViT")
    return vit.config.patch_size


class FromPixels(FrozenEncoder[View]):
    modality = "image"
    batch_size = 16
    pixels: Pixels

    def read_ahead(self, items: Sequence[View]) -> None:
        self.pixels.anticipate(items)


class ImageFeatures(FromPixels):
    """A ViT's class token, and its patch tokens averaged into a `grid` by `grid` map."""

    def __init__(self, source: Pretrained, cache_dir: Path, processes: Processes, grid: int) -> None:
        super().__init__(source, cache_dir, processes)
        self.grid, self.patch_size = grid, patch_size_of(source)
        self.pixels = Pixels(source, processes.device)

    def recipe(self) -> Mapping[str, object]:
        return {"encoder": "vit", "grid": self.grid}

    @cached_property
    def model(self) -> Any:
        from transformers import AutoModel

        return self.source.load_frozen(AutoModel, self.processes.device, optional=["pooler"])[0]

    def mean_bytes(self, items: Sequence[View]) -> float:
        return 4 * (1 + self.grid**2) * self.config.hidden_size

    def encode(self, items: Sequence[View]) -> list[Tensor]:
        pixels = self.pixels.collate(items)
        rows, columns = (side // self.patch_size for side in pixels.shape[2:])
        states = self.model(pixel_values=pixels).last_hidden_state
        states = states.cpu() if states.is_mps else states  # MPS cannot pool 14 cells into 4
        patches = states[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        cells = adaptive_avg_pool2d(patches, self.grid).flatten(2).mT
        return list(torch.cat([states[:, :1], cells], dim=1))
