"""Images as a model's pixels, and as its frozen features."""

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
from fedmm.encoders.image_models import ImageModel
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
        return self.source.processor(images=image, return_tensors="pt")["pixel_values"][0]


class SquarePixels(Pixels):
    """At the model's own size. ViLT's processor would keep each picture's proportions, and pad the batch."""

    def process(self, image: Image.Image) -> Tensor:
        square = image.resize([self.source.config.image_size] * 2, Image.Resampling.BICUBIC)
        return self.source.processor(images=square, do_resize=False, return_tensors="pt")["pixel_values"][0]


def patch_size_of(source: Pretrained) -> int:
    size = getattr(source.config, "patch_size", None) if source.index_file == "config.json" else None
    if not isinstance(size, int):
        raise source.refusal("it is not a ViT, so it has no patch size to cut pictures by")
    return size


def with_cells(summaries: Tensor, cells: Tensor | None, grid: int) -> list[Tensor]:
    """Each summary, then its map averaged to `grid` by `grid`; or itself again, if no map has its width."""
    if not grid or cells is None or cells.shape[1] != summaries.shape[1]:
        return list(summaries[:, None].repeat(1, 2 if grid else 1, 1))
    cells = cells.cpu() if cells.is_mps else cells  # MPS cannot pool 14 cells into 4
    pooled = adaptive_avg_pool2d(cells, grid).flatten(2).mT
    return list(torch.cat([summaries[:, None].to(pooled), pooled], dim=1))


class FromPixels(FrozenEncoder[View]):
    modality = "image"
    batch_size = 16
    pixels: Pixels

    def read_ahead(self, items: Sequence[View]) -> None:
        self.pixels.anticipate(items)


class ImageFeatures(FromPixels):
    """The summary, and the model's last map averaged into `grid` by `grid` tokens, which may be none."""

    def __init__(self, reader: ImageModel, cache_dir: Path | None, processes: Processes, grid: int) -> None:
        super().__init__(reader.source, cache_dir, processes)
        self.reader, self.grid, self.width = reader, grid, reader.width
        self.pixels = Pixels(reader.source, processes.device)

    @property
    def patch_size(self) -> int:
        return patch_size_of(self.source)

    def recipe(self) -> Mapping[str, object]:
        own = {} if self.reader.is_plain_vit else {"pooling": self.reader.pooling}
        return {"encoder": "vit", "grid": self.grid, **own}

    @cached_property
    def model(self) -> Any:
        return self.reader.load(self.processes.device)

    def mean_bytes(self, items: Sequence[View]) -> float:
        return 4 * (1 + self.grid**2) * self.width

    def encode(self, items: Sequence[View]) -> list[Tensor]:
        return with_cells(*self.reader.read(self.model, self.pixels.collate(items)), self.grid)
