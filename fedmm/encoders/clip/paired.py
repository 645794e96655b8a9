"""A backbone's two towers as frozen encoders, which load it only if they have to run."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import isqrt
from pathlib import Path

from torch import Tensor

from fedmm.data.images.transforms import View
from fedmm.encoders.clip.backbone import Backbone
from fedmm.encoders.clip.images import ClipPixels
from fedmm.encoders.clip.loading import joint_width_of, load_backbone
from fedmm.encoders.clip.text import Texts
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.image import with_cells
from fedmm.encoders.inputs import Item
from fedmm.encoders.pretrained import Pretrained, unload
from fedmm.utils.processes import Processes


class _Paired(FrozenEncoder[Item]):
    batch_size = 16

    def __init__(
        self, source: Pretrained, cache_dir: Path | None, processes: Processes, grid: int = 0
    ) -> None:
        """With a `grid`, they give tokens too."""
        super().__init__(source, cache_dir, processes)
        self.grid, self.width = grid, joint_width_of(source)

    def recipe(self) -> Mapping[str, object]:
        return {"encoder": "paired", "modality": self.modality, **({"grid": self.grid} if self.grid else {})}

    def mean_bytes(self, items: Sequence[Item]) -> float:
        return 4 * (1 + self.grid**2) * self.width

    @cached_property
    def model(self) -> Backbone:
        return load_backbone(self.source, self.processes.device)

    def release(self) -> None:
        unload(self, "model", "pixels")


class PairedImages(_Paired[View]):
    modality = "image"

    @cached_property
    def pixels(self) -> ClipPixels:
        return ClipPixels(self.model, self.processes.device)

    def encode(self, items: Sequence[View]) -> list[Tensor]:
        side = isqrt(self.model.patches) if self.grid else 0
        features = self.model.vision(self.pixels.collate(items), side > 0)
        cells = features[:, 1:].mT.unflatten(2, (side, side)) if side else None
        return with_cells(features[:, 0], cells, self.grid)


class PairedTexts(_Paired[str]):
    """Only the summary is in the joint space, so it is also a text's one token."""

    modality = "text"

    def encode(self, items: Sequence[str]) -> list[Tensor]:
        tower = self.model.text
        room = len(tower.positions) - len(tower.start) - 1  # the end token is never cut
        summaries = Texts(tower, [tower.tokenize(text)[:room] for text in items], items, 0).plain()
        return list(summaries[:, None].repeat(1, 1 + self.grid, 1))
