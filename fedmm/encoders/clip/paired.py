"""A backbone's two towers as frozen encoders, which load it only if they have to run."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import isqrt
from pathlib import Path
from weakref import WeakValueDictionary

from torch import Tensor
from torch.nn.functional import normalize

from fedmm.data.images.transforms import View
from fedmm.encoders.clip.backbone import Backbone
from fedmm.encoders.clip.images import ClipPixels
from fedmm.encoders.clip.loading import joint_width_of, load_backbone
from fedmm.encoders.clip.text import Texts
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.image import with_cells
from fedmm.encoders.inputs import Item
from fedmm.encoders.pretrained import Pretrained, unload
from fedmm.encoders.windows import averaged, split_evenly
from fedmm.utils.batching import chunks
from fedmm.utils.processes import Processes

SCALE = 100  # from cosines to logits, as in CLIP


def prompts_for(names: Sequence[str], template: str = "a photo of a {}.") -> list[str]:
    return [template.replace("{}", name.replace("_", " ")) for name in names]


class SharedBackbones(WeakValueDictionary[str, Backbone]):
    """By revision, those that some encoder holds. A model that reads images and texts is in memory once."""


class Paired(FrozenEncoder[Item]):
    """Its features are in the space that images and texts share."""

    batch_size = 16

    def __init__(
        self,
        source: Pretrained,
        cache_dir: Path | None,
        processes: Processes,
        grid: int = 0,
        loaded: SharedBackbones | None = None,
    ) -> None:
        """With a `grid`, they give tokens too."""
        super().__init__(source, cache_dir, processes)
        self.grid, self.width = grid, joint_width_of(source)
        self.loaded = SharedBackbones() if loaded is None else loaded

    def embed(self, texts: Sequence[str]) -> Tensor:
        """`[texts, width]`, of unit length and on the CPU: what these texts are in the same space."""
        tower = PairedTexts(self.source, self.cache_dir, self.processes, loaded=self.loaded)
        return normalize(tower.summaries_now(texts).cpu().double())

    def recipe(self) -> Mapping[str, object]:
        return {"encoder": "paired", "modality": self.modality, **({"grid": self.grid} if self.grid else {})}

    def mean_bytes(self, items: Sequence[Item]) -> float:
        return 4 * (1 + self.grid**2) * self.width

    @cached_property
    def model(self) -> Backbone:
        backbone = self.loaded.get(self.source.revision) or load_backbone(self.source, self.processes.device)
        self.loaded[self.source.revision] = backbone
        return backbone

    def release(self) -> None:
        unload(self, "model", "pixels")


class PairedImages(Paired[View]):
    modality = "image"

    @cached_property
    def pixels(self) -> ClipPixels:
        return ClipPixels(self.model, self.processes.device)

    def encode(self, items: Sequence[View]) -> list[Tensor]:
        side = isqrt(self.model.patches) if self.grid else 0
        features = self.model.vision(self.pixels.collate(items), side > 0)
        cells = features[:, 1:].mT.unflatten(2, (side, side)) if side else None
        return with_cells(features[:, 0], cells, self.grid)


class PairedTexts(Paired[str]):
    """Only the summary is in the joint space, so it is also a text's one token."""

    modality = "text"

    def recipe(self) -> Mapping[str, object]:
        case = {"lower_case": True} if self.source.lower_case else {}
        return {**super().recipe(), **case}

    def encode(self, items: Sequence[str]) -> list[Tensor]:
        tower = self.model.text
        room = len(tower.positions) - len(tower.start) - 1  # the end token is never cut
        if self.in_windows:
            windows = [split_evenly(tower.tokenize(text), room) for text in items]
            batches = chunks([window for own in windows for window in own], self.batch_size)
            return averaged(
                [Texts(tower, [*own], [""] * len(own), 0).plain() for own in batches], [*map(len, windows)]
            )
        summaries = Texts(tower, [tower.tokenize(text)[:room] for text in items], items, 0).plain()
        return list(summaries[:, None].repeat(1, 1 + self.grid, 1))
