"""The two towers of a CLIP or SigLIP model, frozen, for asking how well a picture and a text agree."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from torch import Tensor

from fedmm.data.images.transforms import View
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.image import Pixels
from fedmm.encoders.inputs import Item


class _Tower(FrozenEncoder[Item]):
    batch_size = 16

    def recipe(self) -> Mapping[str, object]:
        return {"encoder": "paired", "modality": self.modality}

    def check_kind(self) -> None:
        if self.config.model_type not in ("clip", "siglip"):
            raise self.source.refusal(f"it is a {self.config.model_type} model, not a CLIP or a SigLIP")

    @cached_property
    def model(self) -> Any:
        from transformers import AutoModel

        return self.source.load_frozen(AutoModel, self.processes.device)[0]


class ImageTower(_Tower[View]):
    modality = "image"

    @cached_property
    def pixels(self) -> Pixels:
        return Pixels(self.source, self.processes.device)

    def encode(self, items: Sequence[View]) -> list[Tensor]:
        return list(self.model.get_image_features(self.pixels.collate(items)).pooler_output[:, None])


class TextTower(_Tower[str]):
    modality = "text"

    @cached_property
    def tokenizer(self) -> Any:
        return self.source.load_tokenizer()

    def encode(self, items: Sequence[str]) -> list[Tensor]:
        # SigLIP reads its last position, so it needs the full length, unmasked. CLIP is unaffected.
        length = self.config.text_config.max_position_embeddings
        ids = self.tokenizer(
            list(items), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )["input_ids"]
        return list(self.model.get_text_features(ids.to(self.processes.device)).pooler_output[:, None])
