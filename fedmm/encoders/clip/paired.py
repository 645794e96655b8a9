"""A backbone's two towers as frozen encoders, for asking how well a picture and a text agree."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from torch import Tensor

from fedmm.data.images.transforms import View
from fedmm.encoders.clip.backbone import Backbone
from fedmm.encoders.clip.images import ClipPixels
from fedmm.encoders.clip.loading import load_backbone
from fedmm.encoders.clip.text import Texts
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.inputs import Item
from fedmm.encoders.pretrained import unload


class _Paired(FrozenEncoder[Item]):
    batch_size = 16

    def recipe(self) -> Mapping[str, object]:
        return {"encoder": "paired", "modality": self.modality}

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
        return list(self.model.vision(self.pixels.collate(items), False))


class PairedTexts(_Paired[str]):
    modality = "text"

    def encode(self, items: Sequence[str]) -> list[Tensor]:
        tower = self.model.text
        room = len(tower.positions) - len(tower.start) - 1  # the end token is never cut
        return list(Texts(tower, [tower.tokenize(text)[:room] for text in items], items, 0).plain()[:, None])
